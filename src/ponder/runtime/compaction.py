"""What a model gets in place of all that it can't be shown.

That is a summary of old messages, a note of the side effects among them, and a tool to read on
in a long result.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial, reduce
from itertools import accumulate, chain, zip_longest
from json.encoder import encode_basestring
from operator import attrgetter
from typing import Any

from ponder.core.codec import as_text
from ponder.core.errors import ContextOverflow, ToolError, UnreadableReply, describe
from ponder.core.messages import Message, ToolSpec
from ponder.core.model import Model
from ponder.core.prompts import Prompts, fill
from ponder.core.text import READ_RESULT, clip, names_attached, page, pageable, preview, result_id
from ponder.journal.codec import effect_of, read_message, result_message, scope_path
from ponder.journal.history import EarlierRun
from ponder.journal.records import Compacted, Received, Result, Summary
from ponder.journal.transcript import BRIEFEST, SideEffect, condense
from ponder.models import Fallback
from ponder.runtime.context import (
    CHARS_PER_TOKEN,
    SMALLEST_PAGE,
    Question,
    Window,
    page_size,
    tokens,
    weight,
)
from ponder.runtime.halts import Failed, Stopped
from ponder.runtime.scope import Scope
from ponder.tools import Tool

ASSUMED_CONTEXT = 100_000  # tokens, for a model that does not say
KEPT_SIDE_EFFECTS = 200  # in a thread's summary; older ones are counted
KEPT_NAMES = 20  # of attachments, in a summary


async def make_room(scope: Scope, key: str, question: Question, room: int) -> None:
    """Cut a chat's oldest exchanges, and put a summary and a note in their place.

    It cuts deeper than it must, so that the prefix then stays the same for several turns.
    """
    window, policy = question.chat.window, scope.frame.context_policy
    summarises = policy.summarise_at is not None and not (scope.aside or question.closing)
    if policy.summarise_at is not None and not scope.aside and _start_from_earlier(scope, window):
        write_note(scope, question, room)
        if window.size <= room:
            return
    was_cut = False
    # The note grows with each cut, so one cut may not be enough.
    while window.size > room * 3 // 4 and window.cut(window.size - room * 2 // 3):
        write_note(scope, question, room)
        was_cut = True
    if was_cut:
        why = "The conversation outgrew the context, so the model was not sent all of it."
        scope.warn("context_trimmed", why, "Use a larger context, or smaller tool results.")
    if was_cut and summarises:
        inner = partial(scope.child, key, f"summary{window.cut_at}")
        if text := await _summarise(
            inner, question.models, window.summary, window.unsummarised, room
        ):
            window.summarise(text)
            record = Compacted(text=text, cut=window.cut_at)
            if scope.attempt.past.runs and _is_of_thread(window.last_cut):
                record.through, record.reader = window.last_cut, _reader_of(scope)
            scope.journal.add(record, key)
    # The latest exchange is never cut, but its results can be shown in smaller pages.
    while window.size > room and window.page > SMALLEST_PAGE:
        longest = max((len(m.content) for m in pageable(window.shown)), default=0)
        if longest <= SMALLEST_PAGE:
            break
        window.update(max(SMALLEST_PAGE, min(window.page, longest) // 2))


def _start_from_earlier(scope: Scope, window: Window) -> bool:
    """Give a chat the summary of the thread that its agent last wrote, if there is one.

    The thread's own summary is fitted to the leading agent's model, and others may have less room.
    """
    if window.summary or window.side:
        return False
    reader, past = _reader_of(scope), scope.attempt.past
    earlier = (each for run in reversed(past.runs) for each in reversed(run.summaries))
    written = chain(reversed(scope.journal.of_kind(Compacted)), earlier)
    last = next((each for each in written if each.reader == reader), None)
    return bool(last and last.through and window.start_from(last.text, last.through))


def _reader_of(scope: Scope) -> str:
    return reduce(scope_path, (frame.spec.name for frame in reversed(scope.frame.lineage)), "")


def _is_of_thread(ref: str) -> bool:
    """Whether a reference means the same message on later turns."""
    return ref.startswith("@") and not ref.startswith("@recalled/")


async def summarise_thread(scope: Scope) -> None:
    """Summarise a thread's oldest runs once its history passes the policy's share of the context.

    Whole runs go, until the rest takes half of that share.
    """
    spec, journal, history = scope.frame.spec, scope.journal, scope.attempt.past
    policy = spec.context_policy
    share = policy.summarise_at
    if share is None or not spec.models or journal.effects(""):
        return
    try:
        stated = (await spec.models[0].profile()).context
    except Exception:  # the first model call will report it, or fall back
        stated = None
    context = min(stated or ASSUMED_CONTEXT, history.window or stated or ASSUMED_CONTEXT)
    size, limit = policy.result_chars or page_size(stated), int(context * share)

    def shown(run: EarlierRun) -> list[Message]:
        return [preview(message, size, spec.prompts) for message in run.messages]

    sizes = [
        run.tokens.get(size) or run.tokens.setdefault(size, sum(map(tokens, shown(run))))
        for run in history.runs
    ]
    if sum(sizes) <= limit and not journal.of_kind(Summary):
        return
    while (excess := sum(sizes) - limit // 2) > 0:
        count = _batch(sizes, excess, room=int(context * policy.fill * 2 / 3))
        old = history.runs[:count]
        # Every sub-agent is shown the summary, so it leaves out the turns that any of them refused.
        said = [message for run in old if not run.blocked_by for message in shown(run)]
        key, through = journal.next_key(Summary), old[-1].link
        inner, room = partial(scope.child, key, through["run_id"]), int(context * policy.fill)
        text: str | None = history.summary
        text = await _summarise(inner, spec.models, history.summary, said, room) if said else text
        if text is None:
            return  # the chat is trimmed instead
        done = [*history.summarised, *(effect for run in old for effect in run.done)]
        history.summary, history.summarised = text, condense(done, KEPT_SIDE_EFFECTS)
        stored = [list(effect._replace(ref="")) for effect in history.summarised]
        journal.add(Summary(text=text, through=through, done=stored))
        del history.runs[:count], sizes[:count]


def _batch(sizes: list[int], excess: int, room: int) -> int:
    """How many runs to summarise at once: enough to be rid of the excess, if that many fit."""
    totals = list(accumulate(sizes))
    enough = next(count for count, total in enumerate(totals, 1) if total >= excess)
    return max(1, min(enough, sum(total <= room for total in totals)))


async def _summarise(
    open_scope: Callable[[], Scope],
    models: Sequence[Model],
    earlier: str,
    messages: Sequence[Message],
    room: int,
) -> str | None:
    """Ask for a summary of messages, in a request of `room` tokens. None if there is no usable one.

    A failure ends nothing: the chat is only trimmed, and an outage shows in the next model call.
    """
    whole = "\n".join(filter(None, [earlier, *map(_line, messages)])).encode(errors="replace")
    size = len(whole)

    async def write(run: Any) -> Any:
        nonlocal size
        prompt = inner.frame.spec.prompts.summarise
        left = room * 9 // 10 - sum(map(tokens, run.chat(task=prompt or "?").messages))
        size = min(size, left * CHARS_PER_TOKEN)
        if size < min(len(whole), SMALLEST_PAGE):
            return None
        # One run can be larger than the context. Its start and its end matter most.
        cut = (
            whole if len(whole) <= size else whole[: size // 2] + b"\n[...]\n" + whole[-size // 2 :]
        )
        chat = run.chat(task=f"{cut.decode(errors='ignore')}\n\n{prompt}")
        model = models[0] if len(models) == 1 else Fallback(*models)
        return (await run.ask(chat, output=str, model=model, stage="summary")).answer

    while True:
        inner = open_scope()
        inner.aside = inner.held = True
        try:
            summary = await inner.enter(write)
            if not summary:
                return None
            summary = clip(summary, room * CHARS_PER_TOKEN // 6 * len(summary) // weight(summary))
            return _with_names(summary, earlier, messages, inner.frame.spec.prompts)
        except UnreadableReply as error:
            cause: Exception = error
        except Stopped as stop:
            if stop.blocked:
                raise
            return None  # the budget is spent, so the next model call is stopped as well
        except Failed as failure:
            if failure.reason != "model_error":
                raise
            if isinstance(cause := failure.error, ContextOverflow) and size > 2000:
                size //= 2
                continue
        why = f"Old messages were left out without a summary: {describe(cause)}"
        inner.warn("summary_failed", why, "Check the model. The next cut tries again.")
        return None


def _line(message: Message) -> str:
    calls = " ".join(f"{call.name}({as_text(call.arguments)})" for call in message.calls)
    files = (as_text({"file": f.name, "text": clip(f.text or "", 1000)}) for f in message.files)
    return " ".join(filter(None, [f"{message.role}:", message.content, calls, *files]))


def _with_names(summary: str, earlier: str, messages: Sequence[Message], prompts: Prompts) -> str:
    """A summary that ends with the names of the attachments behind it, whatever a model wrote."""
    before, _, after = prompts.attached.partition("$names")
    listed = re.search(rf"\n{re.escape(before)}(\[.*\]){re.escape(after)}$", earlier)
    names: list[str] = []
    with suppress(ValueError):
        names += map(str, json.loads(listed[1])) if listed else ()
    names += (name for m in messages if m.role == "user" for name in names_attached(m))
    latest = [*dict.fromkeys(names)][-KEPT_NAMES:]
    return f"{summary}\n{fill(prompts.attached, names=as_text(latest))}" if latest else summary


# The note of side effects


def write_note(scope: Scope, question: Question, room: int | None) -> None:
    """Tell a chat of the thread's side effects that its window does not show."""
    window, prompts = question.chat.window, scope.frame.spec.prompts
    size = min(room or ASSUMED_CONTEXT, 20_000) * CHARS_PER_TOKEN // 5
    wordings = (getattr(f.spec.engine, "done_prompt", None) for f in scope.frame.lineage)
    calls = _listed(_unseen(scope, question, size), size)
    text = calls and fill(next(filter(None, wordings), prompts.done), calls=calls)
    window.set_note(text)


def _unseen(scope: Scope, question: Question, size: int) -> list[SideEffect]:
    """The side effects to tell a chat of. Of this run's, those that can't fit are counted."""
    frame, window, attempt = scope.frame, question.chat.window, scope.attempt
    if window.side and not question.turn.tools:
        return []
    # An agent that is kept from the thread learns only what was done with its own tools.
    own = None if all(each.in_thread for each in frame.lineage) else frame.tools
    shown = set(map(attrgetter("ref"), window.shown)) - {""}
    past = () if window.side else attempt.past.side_effects()
    effects = [e for e in past if e.ref not in shown and (own is None or e.tool in own)]
    if not scope.journal.side_effects:
        return effects
    from ponder.journal.ledger import Ledger

    ledger = attempt.ledger = attempt.ledger or Ledger(scope.journal)
    ledger.update()
    in_chat = ledger.behind(map(attrgetter("ref"), question.chat.messages))
    seen = {
        entry
        for entry in ledger.behind(shown)
        if entry not in ledger.went_wrong or entry.call.called.key + Result.suffix in shown
    }
    # A side chat is told only of its own calls. An engine reports on its own work, but a planner
    # with no tools must hear of others'.
    if window.side or not (question.turn.tools or frame.parent):
        told = in_chat if window.side else in_chat | ledger.went_wrong
        entries = [e for e in told - seen if own is None or e.call.called.tool in own]
    else:
        if not question.turn.tools:
            work = ledger.behind([scope.journal.owner(scope.path + "#").key + Result.suffix])
            seen |= work - in_chat - ledger.went_wrong
        counts, entries = ledger.latest(size, own, seen)
        effects += counts
    return [*effects, *ledger.tell(entries, frame.spec.prompts, scope.path)]


def _listed(effects: Sequence[SideEffect], size: int) -> str:
    """One line for each side effect, in about `size` characters at most.

    What does not fit first loses its details, and then each tool's oldest are only counted.
    """
    whole = [_entry(effect, 400) for effect in effects]
    if weight(text := "\n".join(whole)) <= size:
        return text
    calls: dict[str, list[int]] = {effect.tool: [] for effect in effects}
    for index, effect in enumerate(effects):
        if effect.result or not effect.is_count:
            calls[effect.tool].append(index)
    # Each tool keeps its latest calls, so a hundred log entries don't push out the one refund.
    lines, left = dict[int, str](), size - sum(len(tool) + 24 for tool in calls)
    for index in chain.from_iterable(zip_longest(*map(reversed, calls.values()))):
        if index is not None:
            line = whole[index]
            line = line if len(line) <= BRIEFEST else _entry(effects[index], BRIEFEST)
            if (left := left - weight(line) - 1) < 0 and lines:
                break
            lines[index] = line
    counts = dict.fromkeys(calls, 0)
    for index, effect in enumerate(effects):
        if index not in lines:
            counts[effect.tool] += effect.calls
    counted = (_entry(SideEffect(tool, "...", "", calls=n), 0) for tool, n in counts.items() if n)
    return "\n".join([*counted, *(lines[index] for index in sorted(lines))])


def _entry(effect: SideEffect, length: int) -> str:
    tool, arguments, result, _, calls = effect
    if not result and effect.is_count:
        return f"{tool}: {calls} earlier calls"
    # Quoted, so that a result's own lines can't pass for further entries or for the user's words.
    return f"{tool}({arguments[:length]}): {encode_basestring(result[:length])}"


# Reading on in a long result

_READER = ToolSpec(
    READ_RESULT,
    Prompts.read_result,
    {
        "type": "object",
        "properties": {
            "id": {"type": "string"},
            "offset": {"type": "integer"},
            "find": {"type": "string"},
        },
        "required": ["id"],
        "additionalProperties": False,
    },
)


@lru_cache(maxsize=8)
def reader_spec(description: str) -> ToolSpec:
    """The definition of the `read_result` tool, with the agent's wording."""
    return replace(_READER, description=description)


def reader(scope: Scope) -> Tool:
    """The tool that reads on, over this run's results and those in its thread."""

    async def read(id: str, offset: int = 0, find: str = "") -> str:
        journal, frame = scope.journal, scope.frame
        results = (
            result_message(journal.call(effect_of(result.key)).called, result)
            for result in reversed(journal.of_kind(Result))
        )
        heard = (read_message(r.message, r.key) for r in journal.of_kind(Received) if frame.hears)
        chat = frame.question.chat.messages if frame.question else ()
        known = pageable(chain(results, frame.history, frame.task, heard, chat))
        message = next((m for m in known if result_id(m) == id), None)
        if message is None:
            raise ToolError(f"No result has the id {id!r}.")
        start = message.content.find(find, max(offset, 0))
        if not 0 <= start < len(message.content):
            raise ToolError(f"Nothing found: the result has {len(message.content)} characters.")
        return page(message, start, scope.page, frame.spec.prompts)

    return Tool(READ_RESULT, _READER.parameters, read, repeatable=True, role="engine")
