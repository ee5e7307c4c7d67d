"""A thread's history: what each earlier run said and did. Earlier runs are read, never replayed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ponder.core.codec import as_text, decode
from ponder.core.messages import Call, Message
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


class SideEffect(NamedTuple):
    """A call to a tool that is not repeatable, in the few words that a model is told of it."""

    tool: str
    arguments: str
    result: str
    ref: str = ""
    """The reference of the message that holds its result in full."""
    calls: int = 1
    """More than 1 where old calls to one tool have been reduced to their number."""


@dataclass(frozen=True)
class EarlierRun:
    link: Link
    messages: list[Message]
    done: list[SideEffect]
    blocked_by: frozenset[str]
    """The sub-agents whose packs refused this run's input."""


@dataclass
class History:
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
        return [*self.summarised, *(effect for run in self.runs for effect in run.done)]


async def load_history(store: Store, journal: Journal, prompts: Prompts) -> History:
    """Walk back from a run through those that it follows, as far as the latest summary reaches."""
    history, reader = History(), _Reader(store)
    summary, covered = _summary(journal), False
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
            run = _earlier_run(earlier, previous, prompts)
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
    """The last `keep` side effects as they are, after a count of the older calls to each tool."""
    old, counts = max(len(effects) - keep, 0), Counter[str]()
    for effect in effects[:old]:
        counts[effect.tool] += effect.calls
    return [*(SideEffect(tool, "...", "", calls=n) for tool, n in counts.items()), *effects[old:]]


def side_effects(journal: Journal, prompts: Prompts) -> Iterator[tuple[CallState, SideEffect]]:
    """A run's side effects that took effect or may have, those of its sub-agents included."""
    for call in journal.side_effects:
        tool, arguments = call.called.tool, call.arguments
        if call.took_effect and (tool, arguments) != ("save_memory", {}):  # no act for the user
            result = result_text(call.result) if call.result else prompts.unknown
            texts = clip(as_text(arguments), _SHOWN), clip(result, _SHOWN)
            yield call, SideEffect(tool, *texts, ref=call.called.key + Result.suffix)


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


def _earlier_run(journal: Journal, named: Link, prompts: Prompts) -> EarlierRun:
    said = transcript(journal, prompts)
    done = [effect for _, effect in side_effects(journal, prompts)]
    if journal.end and journal.end.blocked:
        # The last tool results were refused; or, if the model never got as far, the task.
        calling = [i for i, m in enumerate(said) if m.calls and not m.ref.startswith("start:")]
        said = said[: calling[-1]] if calling else []
        shown = {message.ref for message in said}
        done = [e if e.ref in shown else e._replace(result=prompts.withheld) for e in done]
    blocking = (journal[effect_of(end.key)] for end in journal.of_kind(Return) if end.blocked)
    prefix = f"@{journal.run_id}/"
    return EarlierRun(
        named,
        [replace(message, ref=prefix + message.ref) for message in said],
        [effect._replace(ref=prefix + effect.ref) for effect in done],
        frozenset(each.agent for each in blocking if isinstance(each, Delegated)),
    )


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
