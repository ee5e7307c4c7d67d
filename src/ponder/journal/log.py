"""One run's records: indexed in memory, and written to the store in batches."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ponder.core.codec import decode, encode
from ponder.core.errors import UnknownRun
from ponder.core.messages import Json, Message
from ponder.core.outcome import Diagnostic
from ponder.core.pauses import Answer
from ponder.core.store import Lease, RunInfo, RunStatus, Store
from ponder.journal import codec
from ponder.journal.artifacts import Shelf
from ponder.journal.codec import effect_of, opener_of, scope_of, scope_path, within
from ponder.journal.records import (
    Admitted,
    Answered,
    Asked,
    Called,
    Cancel,
    Compacted,
    Delegated,
    Diagnosed,
    Done,
    Effect,
    End,
    Link,
    Opening,
    Received,
    Record,
    Result,
    Return,
    Rewritten,
    Shared,
    Start,
    Started,
    Superseded,
    Waiting,
    Withdrawn,
)

R = TypeVar("R", bound=Record)

# Losing one of these in a power cut could repeat a side effect, or undo what a caller was told.
_SYNCED = frozenset({Started, Answered, Received, End, Superseded})
_AFTER_A_GAP = (Opening, Cancel, Superseded)


@dataclass(slots=True, eq=False)
class CallState:
    """All that the journal holds about one tool call."""

    called: Called
    rewritten: Rewritten | None = None
    approval: Waiting | None = None
    decision: Answered | None = None
    """The answer to `approval`."""
    started: Started | None = None
    """The latest start, while the tool is running or nobody knows what came of it."""
    starts: int = 0
    doubted: bool = False
    """A person was asked whether one of its starts took effect."""
    review: Waiting | None = None
    """The pause that holds its result back."""
    questions: tuple[Waiting, ...] = ()
    """What the tool has asked so far. Each ended a start, and its answer leads to the next."""
    result: Result | None = None

    @property
    def proposed(self) -> Any:
        """The encoded arguments after hooks, which are the ones that a person approves."""
        return encode(decode(self.rewritten.arguments)) if self.rewritten else self.called.arguments

    @property
    def arguments(self) -> Json:
        """The arguments that run: the proposed ones with a person's edits."""
        return self.revised(decode(self.called.arguments))

    def revised(self, arguments: Json) -> Json:
        """The caller's own arguments after hooks and a person's edits, objects intact."""
        edits = self.decision and decode(self.decision.arguments)
        arguments = decode(self.rewritten.arguments) if self.rewritten else arguments
        return arguments | edits if edits else arguments

    @property
    def took_effect(self) -> bool:
        """Whether this call is a side effect that succeeded, is under way, or may have happened."""
        if not self.starts:
            return False
        return self.result is None or self.doubted or self.succeeded

    @property
    def succeeded(self) -> bool:
        """Whether the tool gave a value, or someone did for it, whatever a hook made of that."""
        if self.result is None:
            return False
        return self.result.error is None if self.result.succeeded is None else self.result.succeeded


class Journal:
    """A run's records, in order. Without a lease it is a private copy that is never stored."""

    def __init__(self, run_id: str, stored: Sequence[Record] = (), lease: Lease | None = None):
        self.run_id, self.lease = run_id, lease
        self.records: list[Record] = []
        self.saved = len(stored)
        """How many of the records are in the store."""
        self.on_add: Callable[[Record], None] | None = None
        self.openings: list[int] = []
        """The position at which each attempt begins."""
        self.side_effects: list[CallState] = []
        """The calls to tools that are not repeatable, in the order in which they started."""
        self.setbacks = 0
        """How often work that may hold side effects has failed, stopped or been given up."""
        self.undone: set[str] = set()
        """The calls that this run has reversed, as their undos refer to them."""
        self._by_key: dict[str, Record] = {}
        self._by_kind: dict[type, list[Any]] = defaultdict(list)
        self._effects: dict[str, list[Effect]] = defaultdict(list)
        self._calls: dict[str, CallState] = {}
        self._doubts: dict[str, CallState] = {}
        self._open_pauses: dict[str, Waiting] = {}
        self._compactions: dict[str, Compacted] = {}
        self._title: str | None = None
        self._shelf = Shelf(self.records)
        self._lock = asyncio.Lock()
        for record in stored:
            self._append(record)

    @classmethod
    async def load(cls, store: Store, run_id: str, lease: Lease | None = None) -> Journal:
        """Read a run from the store. Raises `UnknownRun` if it is not there."""
        if lines := await store.read(run_id):
            return cls(run_id, codec.read_records(run_id, lines), lease)
        raise unknown_run(run_id)

    async def catch_up(self, store: Store) -> bool:
        """Add the records that another writer has stored, and say whether there were any."""
        lines = await store.read(self.run_id, len(self.records))
        for record in codec.read_records(self.run_id, lines, self.records):
            self._append(record)
        return bool(lines)

    def copy(self, length: int | None = None) -> Journal:
        return Journal(self.run_id, self.records[:length])

    # Writing

    def add(self, record: R, under: str = "", tag: object = "") -> R:
        """Add a record, which `flush` stores.

        Its key is `under`, the suffix of its kind, and `tag` or else that kind's next number.
        """
        stem = under + record.suffix
        record.key = self._next_key(stem) if record.numbered and not tag else f"{stem}{tag}"
        record.at = int(time.time() * 1000) / 1000
        self._append(record)
        if self.on_add:
            self.on_add(record)
        return record

    def add_approval(self, call: CallState, **fields: Any) -> Waiting:
        return self.add(Waiting(pause="approval", **fields), call.called.key + ":approval")

    def inquiry(self, started: Started) -> Waiting | None:
        """The pause that asks a person whether an interrupted tool call took effect."""
        return self.get(Waiting, started.key + ":unknown")

    def add_inquiry(self, started: Started) -> Waiting:
        return self.add(Waiting(pause="unknown_outcome"), started.key + ":unknown")

    def add_answer(self, pause: Waiting, answer: Answer) -> Answered:
        return self.add(Answered(**codec.write_answer(answer)), pause.key)

    def add_discarded(self, ask: Asked, key: str) -> None:
        """Record a model call whose reply a hook threw away, so that its usage still counts."""
        self.add(ask, self._next_key(key + ":discarded"))

    def diagnose(self, found: Diagnostic) -> None:
        """Add a diagnostic, unless the run has the same one already."""
        if not self.has_diagnostic(found):
            fields = {"level": found.level, "message": found.message, "remedy": found.remedy}
            tag = codec.digest(found.code, found.message)
            self.add(Diagnosed(code=found.code, **fields), tag=tag)  # type: ignore[arg-type]

    def intern(self, value: Any) -> str:
        """The key of the one record that holds this JSON value, however often it is used."""
        tag = codec.digest(value)
        return (self.get(Shared, tag=tag) or self.add(Shared(value=value), tag=tag)).key

    def ref(self, message: Message) -> str:
        """A reference to a message, which is stored first if no record holds it yet."""
        return message.ref or self.intern(codec.write_message(message))

    async def flush(self, *, sync: bool = False) -> None:
        """Store what has been added, and make sure that this writer still holds the lease."""
        if self.lease is None:
            return
        if self.saved < len(self.records):
            async with self._lock:
                if batch := self.records[self.saved :]:  # or another branch has just stored it
                    lines = [self._shelf.without_copies(r, codec.write_record(r)) for r in batch]
                    sync = sync or not _SYNCED.isdisjoint(map(type, batch))
                    await self.lease.append(self.info(), self.saved, lines, sync=sync)
                    self.saved += len(batch)
        self.lease.check()

    # Looking up

    def __getitem__(self, key: str) -> Record:
        return self._by_key[key]

    def __contains__(self, key: str) -> bool:
        return key in self._by_key

    def get(self, kind: type[R], under: str = "", tag: object = "") -> R | None:
        """The record that `add` would have filed with these arguments, if there is one."""
        record = self._by_key.get(f"{under}{kind.suffix}{tag}")
        return record if isinstance(record, kind) else None

    def next_key(self, kind: type[Record]) -> str:
        """The key that the run's next record of a numbered kind will get."""
        return self._next_key(kind.suffix)

    def of_kind(self, kind: type[R], scope: str = "") -> Sequence[R]:
        """The records of one kind, in a scope and below it."""
        found: Sequence[R] = self._by_kind.get(kind, ())
        return [record for record in found if within(record.key, scope)] if scope else found

    def effects(self, scope: str) -> Sequence[Effect]:
        """A scope's own effects, without those of the scopes below it."""
        return self._effects.get(scope, ())

    def call(self, key: str) -> CallState:
        return self._calls[key]

    def call_of(self, record: Record) -> CallState | None:
        """The tool call that a record belongs to, if it belongs to one."""
        return self._calls.get(effect_of(record.key))

    def doubts(self, scope: str = "") -> list[CallState]:
        """The side effects in a scope that have started and have no result."""
        return [call for key, call in self._doubts.items() if within(key, scope)]

    def open_pauses(self, scope: str = "") -> list[Waiting]:
        return [pause for key, pause in self._open_pauses.items() if within(key, scope)]

    def compaction(self, ask: str) -> Compacted | None:
        """The last summary that was written to make room for a model call."""
        return self._compactions.get(ask)

    def has_diagnostic(self, found: Diagnostic) -> bool:
        return self.get(Diagnosed, tag=codec.digest(found.code, found.message)) is not None

    def closing_key(self, scope: str) -> str:
        """The key of the model call for a stopped agent's best answer.

        It depends on how far the work got, so a resumed run that gets further writes a new one.
        """
        asks = self.of_kind(Asked, scope)
        return f"{scope}#closing{sum('#closing' not in ask.key for ask in asks)}"

    def enclosing(self, key: str) -> Iterator[Record]:
        """The effects that a key lies inside, the innermost first."""
        while key := opener_of(scope_of(key)):
            if key in self._by_key:
                yield self._by_key[key]

    def owner(self, key: str) -> Delegated | Start:
        """The record that began the work of the agent that a key belongs to."""
        return next((r for r in self.enclosing(key) if isinstance(r, Delegated)), self.start)

    def speaks(self, key: str) -> bool:
        """Whether a key is part of the conversation itself, and not of the work behind it."""
        return all(isinstance(r, Delegated) and r.speaks for r in self.enclosing(key))

    def admitted(self, scope: str = "") -> bool:
        """Whether the task of the agent whose main scope this is has passed all that guards it."""
        began = self.owner(scope + "#")
        guarded = began.guarded or (began is self.start and self.start.verdict)
        return not guarded or scope + Admitted.suffix in self._by_key

    def is_held(self, key: str) -> bool:
        """Whether what a model wrote at a key is a draft, which a pack or a person must pass."""
        above = (r.held for r in self.enclosing(key) if isinstance(r, Delegated))
        return bool(self.start.held or self.opening.held or any(above))

    # The run as a whole

    @property
    def is_shown(self) -> bool:
        """Whether later turns may see its task: each agent that had the conversation took it."""
        had = (each for each in self.of_kind(Delegated) if each.speaks and self.speaks(each.key))
        return self.admitted() and all(self.admitted(scope_path(r.key, r.agent)) for r in had)

    @property
    def start(self) -> Start:
        return self.records[0]  # type: ignore[return-value]

    @property
    def opening(self) -> Opening:
        """The record that began the latest attempt."""
        return self.records[self.openings[-1]]  # type: ignore[return-value]

    @property
    def end(self) -> End | None:
        """How the last attempt ended. None while it runs, or if it crashed."""
        last = self.records[-1]
        if isinstance(last, Superseded):
            last = next(r for r in reversed(self.records) if not isinstance(r, Superseded))
        return last if isinstance(last, End) else None

    @property
    def was_restarted(self) -> bool:
        return any(mark.how == "restart" for mark in self.of_kind(Superseded))

    @property
    def thread(self) -> str | None:
        """The thread that engines and tools are told of. A dry run only looks on at it."""
        return self.start.dry_run.get("thread") if self.start.dry_run else self.start.thread

    @property
    def speaker(self) -> str:
        """The agent that has the conversation."""
        for each in reversed(self.of_kind(Delegated)):
            if each.speaks and not scope_of(each.key):
                return each.agent
        return self.start.speaker or self.start.agent

    @property
    def failing_since(self) -> float | None:
        """When the outage began that the run is queued for, unless a model has answered since."""
        for record in reversed(self.records):
            if isinstance(record, Asked):
                return None
            if isinstance(record, Opening) and record.queued:
                return record.failing_since
        return None

    def task(self) -> list[Message]:
        """The run's task, as a reviewer has left it."""
        task = [codec.read_message(m, f"start:{i}") for i, m in enumerate(self.start.messages)]
        if self.start.verdict and (admitted := self.get(Admitted)) and admitted.reworded:
            return reworded(
                task, codec.read_message(admitted.reworded, admitted.key), admitted.dropped
            )
        return task

    @property
    def title(self) -> str:
        """The text of the task, for listings and traces. None of it while it awaits review."""
        if "review" not in (self.start.verdict or ()):
            return str(self.start.messages[-1].get("content", ""))
        return self.task()[-1].content if self.admitted() else ""

    def seconds(self, since: float = 0.0) -> float:
        """Time spent running after `since`. The gaps between attempts don't count."""
        total, previous = 0.001, since  # times are rounded, and a spent limit must stay spent
        for record in self.records:
            if record.at > previous:
                total += 0 if isinstance(record, _AFTER_A_GAP) else record.at - previous
                previous = record.at
        return total

    def info(self) -> RunInfo:
        start, end = self.start, self.end
        if self._title is None or start.verdict:
            task = self.title[:200]
            self._title = task.encode(errors="replace").decode().replace("\0", " ")
        # However it ended, a run that waits for someone is to be listed, and kept, as paused.
        status: RunStatus = "running" if not end else "paused" if self._open_pauses else end.status
        created, updated = start.fork["at"] if start.fork else start.at, self.records[-1].at
        return RunInfo(
            self.run_id,
            start.thread,
            start.agent,
            self._title,
            status,
            created,
            updated,
            start.user,
        )

    def _next_key(self, stem: str) -> str:
        number = 1
        while f"{stem}{number}" in self._by_key:
            number += 1
        return f"{stem}{number}"

    def _append(self, record: Record) -> None:
        key = record.key
        self.records.append(record)
        self._by_key[key] = record
        self._by_kind[type(record)].append(record)
        if isinstance(record, Effect):
            scope, _, number = key.rpartition("#")
            if number.isdigit():
                self._effects[scope].append(record)
        if isinstance(record, Called):
            self._calls[key] = CallState(record)
        elif not isinstance(record, (Asked, Shared)):
            self._index(record, self._calls.get(effect_of(key)))

    def _index(self, record: Record, call: CallState | None) -> None:
        match record:
            case Started() if call:
                self.side_effects += [] if call.starts else [call]
                call.started, call.starts = record, call.starts + 1
                self._doubts[call.called.key] = call
            case Result() if call:
                call.result, call.started = record, None
                self._doubts.pop(call.called.key, None)
                self.setbacks += record.error is not None and not call.starts
                if call.called.undoes and call.succeeded:
                    self.undone.add(call.called.undoes)
            case Withdrawn() if call:
                call.started, call.starts = None, call.starts - 1
                self._doubts.pop(call.called.key, None)
                if not call.starts:
                    self.side_effects.remove(call)
            case Rewritten() if call:
                call.rewritten = record
            case Waiting():
                self._open_pauses[record.key] = record
                if call and record.pause == "approval":
                    call.approval = record
                elif call and record.pause == "review":
                    call.review, call.started = record, None
                    self._doubts.pop(call.called.key, None)
                elif call and record.pause == "question":
                    call.questions, call.started = (*call.questions, record), None
                    self._doubts.pop(call.called.key, None)
                elif call:
                    call.doubted = True
            case Answered():
                pause = self._open_pauses.pop(record.key.removesuffix(record.suffix), None)
                if call and pause is call.approval:
                    call.decision = record
            case Opening():
                self.openings.append(len(self.records) - 1)
            case Return():
                self.setbacks += record.status != "ok"
            case Done():
                self.setbacks += bool(record.timed_out)
            case Compacted():
                self._compactions[effect_of(record.key)] = record


def reworded(
    task: Sequence[Message], message: Message, dropped: Sequence[int] | None = None
) -> list[Message]:
    """A task with another message in the place of its last user message, and of those `dropped`."""
    last = max(i for i, each in enumerate(task) if each.role == "user")
    earlier = (each for at, each in enumerate(task[:last]) if at not in (dropped or ()))
    return [*earlier, message, *task[last + 1 :]]


def link(run: RunInfo) -> Link:
    named = {"run_id": run.run_id, "thread": run.thread, "created": run.created}
    return named if run.user is None else named | {"user": run.user}


def is_linked(journal: Journal, named: Link) -> bool:
    """Whether a journal is that of the run which a link names."""
    return bool(journal.records) and link(journal.info()).items() <= named.items()


def unknown_run(run_id: str) -> UnknownRun:
    return UnknownRun(
        f"The store has no run {run_id!r}. To keep runs, also across processes, give the "
        'agent a store, such as store="sqlite:///runs.db".'
    )
