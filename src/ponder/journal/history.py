"""A thread's history: what each earlier run said and did. Earlier runs are read, never replayed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ponder.core.codec import as_text, decode
from ponder.core.messages import Call, Json, Message
from ponder.core.prompts import Prompts, fill
from ponder.core.store import Store
from ponder.core.text import clip
from ponder.journal.codec import (
    belongs_to,
    effect_of,
    read_message,
    read_records,
    result_message,
    result_text,
    scope_of,
)
from ponder.journal.log import CallState, Journal, link
from ponder.journal.records import Asked, Called, Delegated, Link, Partial, Result, Return, Summary

_SHOWN = 300  # characters of a side effect's arguments, and of its result
BRIEFEST = 80  # the same, in a note that is short of room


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


@dataclass(eq=False)
class EarlierRun:
    """What one earlier run of a thread said, and the side effects that it had."""

    link: Link
    messages: list[Message]
    done: list[SideEffect]
    blocked_by: frozenset[str]
    """The sub-agents whose packs refused this run's input."""


@dataclass
class History:
    """The earlier runs of a thread, the oldest of them as a summary."""

    runs: list[EarlierRun] = field(default_factory=list)
    """Oldest first, from where the summary leaves off."""
    summary: str = ""
    summarised: list[SideEffect] = field(default_factory=list)
    """The side effects of the runs that the summary stands for."""
    window: int | None = None
    """The size in tokens of a request that the model refused as too long, in the run before."""

    def messages(self, prompts: Prompts, agent: str = "") -> list[Message]:
        """The conversation so far, without the turns that the packs of `agent` blocked."""
        runs = (run for run in self.runs if agent not in run.blocked_by)
        messages = [message for run in runs for message in run.messages]
        if self.summary:
            text = fill(prompts.summary, summary=self.summary)
            messages.insert(0, Message("system", text, ref="@summary"))
        return messages

    def side_effects(self) -> list[SideEffect]:
        """Every side effect of the earlier runs, the oldest first."""
        return [*self.summarised, *(effect for run in self.runs for effect in run.done)]


async def load_history(store: Store, journal: Journal, prompts: Prompts) -> History:
    """Walk back from a run through those that it follows, as far as the latest summary reaches."""
    history, reader = History(), _Reader(store)
    summary, covered = _summary(journal), False
    refusals = _Refusals()
    seen, previous = {journal.run_id}, journal.start.follows
    while previous:
        covered = covered or (summary is not None and previous == summary.through)
        if summary and covered and summary.done is not None:
            break  # an older summary has no side effects, so the runs behind it are read for them
        earlier = await reader.read(previous)
        if earlier.run_id in seen or not earlier.records or link(earlier.info()) != previous:
            through = summary.through if summary and not covered else None
            previous = await _before_deleted(store, previous, through, seen)
        else:
            # A run of format 1 was shown refused turns, and its stored requests count on that.
            later = refusals if journal.start.format > 1 else None
            run = _earlier_run(earlier, previous, prompts, later)
            refusals.count(earlier)
            if covered:
                history.summarised[:0] = run.done
            else:
                history.runs.append(run)
            if len(seen) == 1:
                windows = (ask.window for ask in earlier.of_kind(Asked) if ask.window)
                history.window = min(windows, default=None)
            summary, previous = summary or _summary(earlier), earlier.start.follows
        seen.add(earlier.run_id)
    history.runs.reverse()
    if summary:
        history.summary = summary.text
        history.summarised += (SideEffect(*stored) for stored in summary.done or ())
    return history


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
    journal: Journal, prompts: Prompts, reader: str = ""
) -> Iterator[tuple[CallState, SideEffect]]:
    """A run's side effects that took effect or may have, those of its sub-agents included.

    Where a pack screens a sub-agent's output, its results are only for a `reader` scope inside it.
    """
    for call in journal.side_effects:
        tool, arguments = call.called.tool, call.arguments
        if call.took_effect and (tool, arguments) != ("save_memory", {}):  # no act for the user
            result = result_text(call.result) if call.result else prompts.unknown
            outer = (r for r in journal.enclosing(call.called.key) if isinstance(r, Delegated))
            screened = (each.key for each in outer if each.held or _was_blocked(journal, each))
            if call.result and not all(belongs_to(reader, key) for key in screened):
                result = prompts.withheld
            texts = clip(_in_brief(arguments), _SHOWN), clip(result, _SHOWN)
            yield call, SideEffect(tool, *texts, ref=call.called.key + Result.suffix)


def _was_blocked(journal: Journal, work: Delegated) -> bool:
    ended = journal.get(Return, work.key)
    return bool(ended and ended.blocked)


def _in_brief(arguments: Json) -> str:
    """Long arguments with the shortest first, so that a cut takes prose and leaves the ids."""
    if len(text := as_text(arguments)) <= BRIEFEST:
        return text
    return as_text(dict(sorted(arguments.items(), key=lambda item: len(as_text(item[1])))))


def transcript(journal: Journal, prompts: Prompts) -> list[Message]:
    """A run's task, its own agent's tool calls and its answer.

    However the run ended, every call has a result. Each message has a `ref` of its own.
    """
    messages = journal.task()
    for reply, made in _exchanges(journal):
        messages.append(reply)
        for index, call in enumerate(reply.calls):
            state = made.get(call.id)
            if state and state.result:
                messages.append(result_message(state.called, state.result))
            else:
                text, ref = _why_none(journal, state, prompts), f"{reply.ref}:unanswered{index}"
                messages.append(
                    Message("tool", text, call_id=call.id, tool=call.name, is_error=True, ref=ref)
                )
    return [*messages, *_answer(journal)]


class _Refusals:
    """Counts, from the newest run back, the turns in a row that were refused outright.

    One refusal is blamed on its own turn. After two, the cause is likelier to lie in the history:
    in input that no model has accepted yet, or in an image that has since expired.
    """

    def __init__(self) -> None:
        self.by_anyone = self.by_provider = self._without_images = 0
        self.blames_images = False

    def count(self, journal: Journal) -> None:
        end, replies = journal.end, _replies(journal)
        if any(ask.reason != "refusal" for ask in replies):
            self.by_anyone = self.by_provider = self._without_images = 0
        elif end and (end.blocked or replies):
            self.by_anyone += 1
            if replies or end.stop_reason == "model_error":
                self.by_provider += 1
                self._without_images += not any(message.images for message in journal.task())
                self.blames_images |= self._without_images >= 2


def _replies(journal: Journal) -> list[Asked]:
    return [ask for ask in journal.of_kind(Asked) if ask.stage != "summary"]


def _earlier_run(
    journal: Journal, named: Link, prompts: Prompts, later: _Refusals | None
) -> EarlierRun:
    said = transcript(journal, prompts)
    done = [effect for _, effect in side_effects(journal, prompts)]
    blocking = [journal[effect_of(each.key)] for each in journal.of_kind(Return) if each.blocked]
    if later:
        said, done = _screened(journal, said, done, [each.key for each in blocking], later, prompts)
    prefix = f"@{journal.run_id}/"
    return EarlierRun(
        named,
        [replace(message, ref=prefix + message.ref) for message in said],
        [effect._replace(ref=prefix + effect.ref) for effect in done],
        frozenset(each.agent for each in blocking if isinstance(each, Delegated)),
    )


def _screened(
    journal: Journal,
    said: list[Message],
    done: list[SideEffect],
    blocking: list[str],
    later: _Refusals,
    prompts: Prompts,
) -> tuple[list[Message], list[SideEffect]]:
    """A run's messages and side effects, without what was refused or may have caused a refusal."""
    end, replies = journal.end, _replies(journal)
    # An engine may have caught a refusal, and ended for a reason of its own.
    refused = any(ask.reason == "refusal" for ask in replies)
    blocked = bool(end and (end.blocked or (refused and end.status != "ok")))
    in_doubt = bool(blocking) or end is None or end.output is None
    if blocked := blocked or (in_doubt and later.by_provider >= 2):
        # The last tool results were refused; or, if the model never got as far, the task.
        calling = [i for i, m in enumerate(said) if m.calls and journal.get(Asked, m.ref)]
        said = said[: calling[-1]] if calling else []
    if later.blames_images:
        said = [_without_images(message, prompts) for message in said]
    shown = {message.ref for message in said}

    def screen(effect: SideEffect) -> SideEffect:
        # A result that only a script saw reaches a model first in the note, on a later turn.
        untried = later.by_anyone and not any(effect.ref in ask.sent for ask in replies)
        suspect = blocked or untried or any(belongs_to(effect.ref, key) for key in blocking)
        if effect.ref in shown or not suspect:
            return effect
        arguments = "" if later.by_provider > 2 else effect.arguments
        return effect._replace(arguments=arguments, result=prompts.withheld)

    return said, [*map(screen, done)]


def _without_images(message: Message, prompts: Prompts) -> Message:
    if not message.images:
        return message
    return replace(message, images=(), content=f"{message.content}\n{prompts.no_image}".strip())


def _exchanges(journal: Journal) -> list[tuple[Message, dict[str, CallState]]]:
    """Each reply with calls, and those of its calls that were made, in whichever scope."""
    exchanges: list[tuple[Message, dict[str, CallState]]] = []
    wanted: dict[tuple[str, str], dict[str, CallState]] = {}
    for record in journal.records:
        key = record.key
        if isinstance(record, Asked) and "calls" in record.message:
            reply, made = read_message(record.message, key), dict[str, CallState]()
            wanted |= {(call.id, call.name): made for call in reply.calls}
            exchanges += [] if scope_of(key) else [(reply, made)]
        elif isinstance(record, Called):
            if (asked := wanted.pop((record.id, record.tool), None)) is not None:
                asked[record.id] = journal.call(key)
            elif not scope_of(key):  # the engine made this call itself
                call = Call(record.tool, decode(record.arguments), record.id)
                reply = Message("assistant", calls=(call,), ref=key)
                exchanges.append((reply, {call.id: journal.call(key)}))
    return exchanges


def _why_none(journal: Journal, call: CallState | None, prompts: Prompts) -> str:
    if call is None:
        return prompts.not_run
    if any(belongs_to(effect.called.key, call.called.key) for effect in journal.side_effects):
        return prompts.unknown
    if call.decision and call.decision.answer == "reject":
        return fill(prompts.declined, reason=call.decision.reason or "")
    return prompts.not_run


def _answer(journal: Journal) -> Iterator[Message]:
    said = (r for r in reversed(journal.records) if isinstance(r, Asked | Called | Partial))
    last, end = next((r for r in said if not scope_of(r.key)), None), journal.end
    if end and end.output is not None:
        text = as_text(decode(end.output))
        reply = read_message(last.message, last.key) if isinstance(last, Asked) else None
        # The model's own message has the reasoning that its provider may want back.
        same = reply and reply.content == text and not (reply.calls or reply.interim)
        yield reply if reply and same else Message("assistant", text, ref=end.key)
    elif isinstance(last, Partial):
        yield Message("assistant", last.text, ref=last.key)


def _summary(journal: Journal) -> Summary | None:
    summaries = journal.of_kind(Summary)
    return summaries[-1] if summaries else None


async def _before_deleted(
    store: Store, deleted: Link, summarised: Link | None, seen: set[str]
) -> Link | None:
    earliest = summarised["created"] if summarised else 0
    for run in await store.runs(thread=deleted["thread"]):
        if earliest <= run.created <= deleted["created"] and run.run_id not in seen:
            return link(run)
    return None


class _Reader:
    """Reads a thread's runs newest first, in growing pages if the store has `read_many`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lines: dict[str, list[str]] = {}
        self._listed = Counter[str]()
        self._singly = 2  # most threads are short, and a page costs two queries

    async def read(self, run: Link) -> Journal:
        run_id, self._singly = run["run_id"], self._singly - 1
        if self._singly < 0 and run["thread"] is not None and run_id not in self._lines:
            await self._read_page(run_id, run["thread"])
        lines = self._lines.pop(run_id, None) or await self._store.read(run_id)
        return Journal(run_id, read_records(run_id, lines))

    async def _read_page(self, run_id: str, thread: str) -> None:
        while read_many := getattr(self._store, "read_many", None):
            offset = self._listed[thread]
            size = min(max(16, offset), 256)
            ids = [
                r.run_id for r in await self._store.runs(thread=thread, limit=size, offset=offset)
            ]
            self._listed[thread] += len(ids)
            if run_id in ids:
                self._lines |= await read_many(ids[ids.index(run_id) :])
            if run_id in ids or not ids:
                return
