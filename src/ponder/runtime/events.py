"""Getting a run's events to those who listen: as they happen, or from the store."""

from __future__ import annotations

import asyncio
import inspect
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from ponder.core.codec import as_text, decode, loads
from ponder.core.errors import UsageError
from ponder.core.events import Event, ReasoningDelta, Restart, TextDelta, ToolProgress
from ponder.core.messages import Json
from ponder.core.outcome import Outcome
from ponder.core.prompts import Prompts
from ponder.core.store import Store
from ponder.journal.codec import belongs_to
from ponder.journal.history import load_history
from ponder.journal.log import Journal, unknown_run
from ponder.journal.records import Asked, Called, End, Record
from ponder.journal.views import Tracer
from ponder.runtime.context import Question
from ponder.runtime.frame import Attempt
from ponder.runtime.halts import cancel
from ponder.runtime.spec import Listener

FASTEST, SLOWEST = 0.02, 0.5  # seconds between looks at the store

_log = logging.getLogger("ponder")


class Listeners:
    """Tells listeners of a live run. One that raises is logged; it can't break the run."""

    def __init__(self, listeners: Sequence[Listener]) -> None:
        self._listeners = [(listener, "") for listener in listeners]
        """Each with the key of the sub-agent that it listens to; empty for the whole run."""
        self._tracer: Tracer | None = None
        self._awaiting: asyncio.Queue[Awaitable[object]] = asyncio.Queue()
        self._task: asyncio.Task[None] | None = None
        self._answer: tuple[Json, list[str]] | None = None
        """The origin and the text so far of the model call that is streamed as the answer."""

    @property
    def wants_deltas(self) -> bool:
        """Whether model calls should stream."""
        return any(getattr(listener, "deltas", True) for listener, _ in self._listeners)

    def follow(self, attempt: Attempt, since: int) -> None:
        """Report the journal's records from position `since` on, and the model's deltas."""
        journal = attempt.journal
        self._tracer = Tracer(journal, attempt.history, attempt.values, attempt.past.work())
        for record in journal.records[since:]:
            self._on_add(record)
        journal.on_add, attempt.audience = self._on_add, self

    def add(self, listener: Listener, key: str) -> None:
        """Let a sub-agent's listener hear its work, unless it would hear that anyway."""
        if not any(each == listener and _covers(at, key) for each, at in self._listeners):
            self._listeners.append((listener, key))

    def delta(self, key: str, question: Question, kind: str, text: str) -> None:
        """Report a piece of a model's reply, or that the pieces so far are withdrawn."""
        origin = self._origin(key, question.stage)
        if kind == "restart":
            self._answer = None if self._answer and self._answer[0]["key"] == key else self._answer
            self.tell(Restart(**origin, reason=text))
        elif kind == "text":
            if question.final:
                if not (self._answer and self._answer[0]["key"] == key):
                    self._withdraw("Another answer follows.")
                self._answer = self._answer or (origin, [])
                self._answer[1].append(text)
            self.tell(TextDelta(**origin, text=text, final=question.final))
        else:
            self.tell(ReasoningDelta(**origin, text=text))

    def progress(self, call: Called, done: float, total: float | None, message: str) -> None:
        """Report how far a tool call has got."""
        origin = self._origin(call.key)
        self.tell(ToolProgress(**origin, tool=call.tool, done=done, total=total, message=message))

    def tell(self, event: Event | Outcome[Any]) -> None:
        """Give an event to each listener that it concerns."""
        public = event
        if self._tracer and isinstance(event, Event):
            public = self._tracer.without_drafts(event)
        for listener, key in self._listeners:
            if key and not (isinstance(event, Event) and _covers(key, event.key)):
                continue
            try:
                result = listener(event if getattr(listener, "drafts", False) else public)
                if inspect.isawaitable(result):
                    self._awaiting.put_nowait(result)
                    self._task = self._task or asyncio.create_task(self._await_in_order())
            except Exception:
                _log.exception("An event listener raised")

    async def close(self, *, wait: bool) -> None:
        """Stop calling async listeners; with `wait`, once they have had every event."""
        if self._task is None:
            return
        try:
            if wait:
                await self._awaiting.join()
        finally:
            await cancel([self._task])
            while not self._awaiting.empty():
                if inspect.iscoroutine(left := self._awaiting.get_nowait()):
                    left.close()

    def _on_add(self, record: Record) -> None:
        assert self._tracer
        if isinstance(record, Asked) and self._answer and self._answer[0]["key"] == record.key:
            if "calls" in record.message or "interim" in record.message:
                self._withdraw("That text was not the answer.")
        elif isinstance(record, End) and self.wants_deltas:
            if record.output is not None:
                self._complete_answer(decode(record.output))
            elif record.stop_reason != "cancelled":  # what was cut short stays, as in the thread
                self._withdraw("The run has no answer yet.")
        for event in self._tracer.events(record):
            self.tell(event)

    def _complete_answer(self, output: Any) -> None:
        """Stream the answer in one piece, unless it is what has been streamed as the answer."""
        answer, typed = as_text(output), not isinstance(output, str)
        streamed = "".join(self._answer[1]) if self._answer else ""
        forms = [streamed.strip()]
        with suppress(ValueError):  # a typed answer is the same however its JSON is spaced
            forms += [as_text(loads(streamed))] if typed and forms[0][:1] in "{[" else []
        if answer.strip() not in forms:
            self._withdraw("The answer follows.")
            origin = self._origin("")
            self.tell(TextDelta(**origin, text=answer, final=True))

    def _withdraw(self, reason: str) -> None:
        if self._answer:
            origin, self._answer = self._answer[0], None
            self.tell(Restart(**self._origin(origin["key"], origin["stage"]), reason=reason))

    def _origin(self, key: str, stage: str | None = None) -> Json:
        assert self._tracer
        return self._tracer.origin(key, stage) | {"time": time.time()}

    async def _await_in_order(self) -> None:
        while True:
            pending = await self._awaiting.get()
            try:
                await pending
            except (Exception, asyncio.CancelledError):
                if self._task and self._task.cancelling():
                    raise
                _log.exception("An event listener raised")
            self._awaiting.task_done()


def _covers(listened: str, key: str) -> bool:
    return not listened or belongs_to(key, listened)


async def stream(
    start: Callable[[Listener], Awaitable[Outcome[Any]]],
) -> AsyncIterator[Event | Outcome[Any]]:
    """A run's events, then its outcome. Leaving early cancels the run."""
    events: asyncio.Queue[Event | Outcome[Any] | None] = asyncio.Queue()
    task = asyncio.ensure_future(start(events.put_nowait))
    task.add_done_callback(lambda _: events.put_nowait(None))
    try:
        while isinstance(event := await events.get(), Event):
            yield event
        yield await task
    finally:
        await cancel([task])


# Following a run that another process writes. Deltas are not stored, so there are none.


async def follow(
    store: Store, journal: Journal, position: int = 0, *, past_pauses: bool = False
) -> AsyncGenerator[Event, None]:
    """The events of a run's records from `position` on, while keeping `journal` up to date.

    It stops when the run has ended or paused; with `past_pauses`, only when it has ended.
    """
    if not isinstance(position, int) or position < 0:
        raise UsageError(f"A position is a whole number from 0 up, not {position!r}.")
    prompts = Prompts()
    past = await load_history(store, journal, prompts)
    tracer, traced = Tracer(journal, past.messages(prompts), {}, past.work()), 0
    while True:
        for record in journal.records[traced:]:
            events = list(tracer.events(record))  # of earlier records too: usage carries over
            traced += 1
            for event in events if traced > position else ():
                yield tracer.without_drafts(event)
        if _at_rest(journal, past_pauses):
            return
        await _grow(store, journal)


async def wait(store: Store, journal: Journal, *, past_pauses: bool = False) -> None:
    """Keep `journal` up to date until `follow` would stop."""
    while not _at_rest(journal, past_pauses):
        await _grow(store, journal)


def _at_rest(journal: Journal, past_pauses: bool) -> bool:
    return journal.end is not None and not (past_pauses and journal.end.status == "paused")


async def _grow(store: Store, journal: Journal) -> None:
    """Wait until the store has more records, and add them. Raises if the run is deleted."""
    pause = FASTEST
    while True:
        await asyncio.sleep(pause)
        if await journal.catch_up(store):
            return
        if pause == SLOWEST and not await store.info(journal.run_id):
            raise unknown_run(journal.run_id)
        pause = min(pause * 2, SLOWEST)
