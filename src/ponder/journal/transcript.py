"""What one run said and did, as later turns are told of it."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ponder.core.codec import as_text, decode
from ponder.core.messages import Call, Json, Message
from ponder.core.prompts import Prompts, fill
from ponder.core.text import clip
from ponder.journal.codec import belongs_to, read_message, result_message, result_text, scope_path
from ponder.journal.log import CallState, Journal, reworded
from ponder.journal.records import (
    Admitted,
    Asked,
    Called,
    Delegated,
    Emitted,
    Partial,
    Received,
    Result,
    Return,
    Screened,
    Waiting,
)
from ponder.journal.requests import read_screened

_SHOWN = 300  # characters of a side effect's arguments, and of its result
BRIEFEST = 80  # the same, in a note that is short of room
_WAITING = ":waiting"  # after a call's key, the reference of the message that says so


class SideEffect(NamedTuple):
    """A call to a tool that is not repeatable, in the few words that a model is told of it."""

    tool: str
    arguments: str
    result: str
    ref: str = ""
    """The reference of the message that holds its result in full."""
    calls: int = 1
    """More than 1 where old calls to one tool have been reduced to their number."""

    @property
    def is_count(self) -> bool:
        """Whether this only says how often the tool was called."""
        return not self.result and self.arguments == "..."


def condense(effects: Sequence[SideEffect], keep: int) -> list[SideEffect]:
    """At most `keep` side effects as they are, after a count of the older calls to each tool.

    Each tool keeps its latest calls, so a hundred log entries don't push out the one refund.
    """
    later, ranks, counts = Counter[str](), dict[int, int](), Counter[str]()
    for index in reversed(range(len(effects))):
        if not effects[index].is_count:
            ranks[index] = later[effects[index].tool]
            later[effects[index].tool] += 1
    kept = set(sorted(ranks, key=ranks.__getitem__)[:keep])
    for index, effect in enumerate(effects):
        if index not in kept:
            counts[effect.tool] += effect.calls
    counted = (SideEffect(tool, "...", "", calls=n) for tool, n in counts.items())
    return [*counted, *(effects[index] for index in sorted(kept))]


def side_effects(
    journal: Journal, prompts: Prompts, reader: str = "", calls: Sequence[CallState] | None = None
) -> Iterator[tuple[CallState, SideEffect]]:
    """A run's side effects that took effect or may have, those of its sub-agents included.

    Where a pack screens a sub-agent's output, its results are only for a `reader` scope inside it.
    """
    for call in journal.side_effects if calls is None else calls:
        if call.took_effect and is_for_the_user(call):
            texts = in_words(journal, call, prompts, reader)
            yield call, SideEffect(call.called.tool, *texts, ref=call.called.key + Result.suffix)


def is_for_the_user(call: CallState) -> bool:
    return call.called.tool != "save_memory" or bool(call.arguments)


def in_words(
    journal: Journal, call: CallState, prompts: Prompts, reader: str = ""
) -> tuple[str, str]:
    """A side effect's arguments and result, as the scope `reader` may be told them."""
    lacking = prompts.withheld if call.review else prompts.unknown
    result = _told(journal, call, prompts, reader) if call.result else lacking
    return _arguments(journal, call), clip(result, _SHOWN)


def waiting_calls(journal: Journal, prompts: Prompts) -> Iterator[tuple[CallState, SideEffect]]:
    """A run's tool calls that a person has yet to decide on, those of its sub-agents included."""
    for call in filter(None, map(journal.call_of, journal.open_pauses())):
        arguments, ref = _arguments(journal, call), call.called.key + _WAITING
        yield call, SideEffect(call.called.tool, arguments, prompts.waiting, ref)


def transcript(journal: Journal, prompts: Prompts, *, kept: bool = False) -> list[Message]:
    """A run's task, the tool calls of the agents that had the conversation, and its answer.

    However the run ended, every call has a result. Each message has a `ref` of its own. A `kept`
    run may still go on. There is nothing of a run whose task has not passed its guards, or
    that was restarted. An undo's calls are left out, since no model has those tools.
    """
    if not journal.is_shown or journal.was_restarted:
        return []
    between = () if journal.start.undoes else exchanges(journal, prompts, journal.speaks, kept=kept)
    return [*_task(journal), *between, *_answer(journal)]


def exchanges(
    journal: Journal, prompts: Prompts, is_own: Callable[[str], bool], *, kept: bool = False
) -> Iterator[Message]:
    """Each reply with calls whose key `is_own`, and its results. Handoffs are left out."""
    for reply, made in _replies(journal, is_own):
        handoffs = {id_ for id_, state in made.items() if state.called.handoff}
        if handoffs:
            calls = tuple(call for call in reply.calls if call.id not in handoffs)
            reply = replace(reply, calls=calls, opaque=None, ref=f"{reply.ref}:rest")
        if reply.calls and journal.is_held(key := reply.ref.removesuffix(":rest")):
            reply = _without_drafts(journal, reply, made, f"{key}:checked")
        if reply.calls or not handoffs:
            yield reply
        for index, call in enumerate(reply.calls):
            state = made.get(call.id)
            if state and state.result:
                yield result_message(state.called, state.result)
            elif state and kept:
                ref = state.called.key + _WAITING
                yield Message("tool", prompts.waiting, call_id=call.id, tool=call.name, ref=ref)
            else:
                text, ref = _why_none(journal, state, prompts), f"{reply.ref}:unanswered{index}"
                yield Message("tool", text, call_id=call.id, tool=call.name, is_error=True, ref=ref)


def sequel(before: Journal, now: Journal, prompts: Prompts) -> list[Message]:
    """What came of a kept run after `before`: of the calls that waited, and its answer."""
    if now.was_restarted:
        return [Message("user", prompts.restarted, ref="superseded1")]
    if not (before.is_shown and now.is_shown):
        return transcript(now, prompts, kept=bool(now.open_pauses()))
    messages = []
    for waited, effect in waiting_calls(before, prompts):
        call = now.call(waited.called.key)
        # If its process died just after the approval, the call has yet to be made.
        if call.result or (call.decision and (now.end or call.starts)):
            result = _told(now, call, prompts) if call.result else _why_none(now, call, prompts)
            text = fill(
                prompts.decided,
                call=f"{effect.tool}({effect.arguments})",
                result=json.dumps(clip(result, 2000), ensure_ascii=False),
            )
            messages.append(Message("user", text, ref=call.called.key + Result.suffix))
    answer = [*_answer(now)]
    if now.end and now.end.status != "paused" and not messages:
        task = json.dumps(clip(now.info().task, _SHOWN), ensure_ascii=False)
        text = fill(prompts.resumed if answer else prompts.dropped, task=task)
        messages.append(Message("user", text, ref=f"{now.end.key}:sequel"))
    return [*messages, *answer]


def _task(journal: Journal) -> list[Message]:
    """A run's task, as the hooks and reviewers of the specialists that were handed it left it."""
    task = journal.task()
    for work in journal.of_kind(Delegated):
        if work.guarded and work.speaks and journal.speaks(work.key):
            scope = scope_path(work.key, work.agent)
            screened, admitted = journal.get(Screened, scope, "input"), journal.get(Admitted, scope)
            if screened and screened.value:
                task = read_screened(journal, task, screened.value[0])
            if admitted and admitted.reworded:
                task = reworded(
                    task, read_message(admitted.reworded, admitted.key), admitted.dropped
                )
    return task


def _without_drafts(
    journal: Journal, reply: Message, made: dict[str, CallState], ref: str
) -> Message:
    """A reply with calls, less the text that no pack has checked. A question is as it was put."""

    def checked(call: Call) -> Call:
        called = made[call.id].called if call.id in made else None
        if not (called.for_user if called else call.error):
            return call
        pauses = journal.of_kind(Waiting, scope_path(called.key, called.tool)) if called else ()
        asked = [{"question": each.prompt} for each in pauses if each.pause == "question"]
        return replace(call, arguments=asked[-1] if asked else {})

    calls = tuple(map(checked, reply.calls))
    same = calls == reply.calls and not (reply.content or reply.reasoning)
    return reply if same else Message("assistant", calls=calls, ref=ref)


def _replies(
    journal: Journal, is_own: Callable[[str], bool]
) -> list[tuple[Message, dict[str, CallState]]]:
    """Each reply with calls, and those of its calls that were made, in whichever scope.

    A message that the user sent meanwhile stands among them, with no calls.
    """
    replies: list[tuple[Message, dict[str, CallState]]] = []
    wanted: dict[tuple[str, str], dict[str, CallState]] = {}
    for record in journal.records:
        key = record.key
        if isinstance(record, Asked) and "calls" in record.message:
            reply, made = read_message(record.message, key), dict[str, CallState]()
            wanted |= {(call.id, call.name): made for call in reply.calls}
            replies += [(reply, made)] if is_own(key) else []
        elif isinstance(record, Called):
            if (asked := wanted.pop((record.id, record.tool), None)) is not None:
                asked[record.id] = journal.call(key)
            elif is_own(key):  # the engine made this call itself
                call = Call(record.tool, decode(record.arguments), record.id)
                reply = Message("assistant", calls=(call,), ref=key)
                replies.append((reply, {call.id: journal.call(key)}))
        elif isinstance(record, Received) and record.id and is_own(key):
            replies.append((read_message(record.message, key), {}))
    return replies


def _told(journal: Journal, call: CallState, prompts: Prompts, reader: str = "") -> str:
    assert call.result
    outer = (each for each in journal.enclosing(call.called.key) if isinstance(each, Delegated))
    screened = (each.key for each in outer if _screens(journal, each))
    is_open = all(belongs_to(reader, key) for key in screened) and _is_admitted(journal, call)
    return result_text(call.result) if is_open else prompts.withheld


def _screens(journal: Journal, work: Delegated) -> bool:
    """Whether a sub-agent's packs keep what it has read from those above it."""
    ended = journal.get(Return, work.key)
    return bool(((work.held or work.masks) and not work.speaks) or (ended and ended.blocked))


def _is_admitted(journal: Journal, call: CallState) -> bool:
    """False for the call of a `before` step, until the task that it may quote has passed."""
    work = journal.owner(call.called.key)
    return journal.admitted(scope_path(work.key, work.agent) if work is not journal.start else "")


def _arguments(journal: Journal, call: CallState) -> str:
    return clip(_in_brief(call.arguments), _SHOWN) if _is_admitted(journal, call) else ""


def _in_brief(arguments: Json) -> str:
    """Long arguments with the shortest first, so that a cut takes prose and leaves the ids."""
    if len(text := as_text(arguments)) <= BRIEFEST:
        return text
    return as_text(dict(sorted(arguments.items(), key=lambda item: len(as_text(item[1])))))


def _why_none(journal: Journal, call: CallState | None, prompts: Prompts) -> str:
    if call is None:
        return prompts.not_run
    if call.review:
        return prompts.withheld
    if any(belongs_to(effect.called.key, call.called.key) for effect in journal.side_effects):
        return prompts.unknown
    if call.decision and call.decision.answer == "reject":
        return fill(prompts.declined, reason=call.decision.reason or "")
    return prompts.not_run


def _answer(journal: Journal) -> Iterator[Message]:
    said = (r for r in reversed(journal.records) if isinstance(r, Asked | Called | Partial))
    last, end = next((r for r in said if journal.speaks(r.key)), None), journal.end
    if journal.start.undoes and (report := journal.get(Emitted, tag=1)):
        yield Message("assistant", report.content, ref=report.key)
    elif end and end.output is not None:
        text = as_text(decode(end.output))
        reply = read_message(last.message, last.key) if isinstance(last, Asked) else None
        # The model's own message has the reasoning that its provider may want back.
        same = reply and reply.content == text and not (reply.calls or reply.interim)
        same = same and reply and not (reply.reasoning and journal.is_held(reply.ref))
        yield reply if reply and same else Message("assistant", text, ref=end.key)
    elif isinstance(last, Partial):
        yield Message("assistant", last.text, ref=last.key)
