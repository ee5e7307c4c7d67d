"""Getting events to those who want them."""

from __future__ import annotations

import asyncio
import inspect
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from ponder.core.events import Event, ReasoningDelta, Restart, TextDelta
from ponder.core.outcome import Outcome
from ponder.runtime.records import Record
from ponder.runtime.scope import Attempt, cancel
from ponder.runtime.views import Tracer

Listener: TypeAlias = Callable[[Event | Outcome[Any]], object]
"""Sync or async. It gets each new event, never a replayed one, and then the outcome.

A listener makes model calls stream, unless it has the attribute `deltas = False`.
"""

_log = logging.getLogger("ponder")


class Audience:
    """A listener that raises is logged; it can't break a run."""

    def __init__(self, listeners: Sequence[Listener]) -> None:
        self._listeners = listeners
        self._task: asyncio.Task[None] | None = None

    @cached_property
    def _awaiting(self) -> asyncio.Queue[Awaitable[object]]:
        return asyncio.Queue()

    def follow(self, attempt: Attempt, since: int) -> None:
        """Report the journal's records from position `since` on, and the model's deltas."""
        if not self._listeners:
            return
        tracer = Tracer(attempt.journal, attempt.history, attempt.values)

        def on_add(record: Record) -> None:
            for event in tracer.events(record):
                self.tell(event)

        def on_delta(key: str, stage: str | None, kind: str, text: str) -> None:
            base = tracer.origin(key, stage)
            base["time"] = time.time()
            if kind == "restart":
                self.tell(Restart(**base, reason=text))
            else:
                self.tell((TextDelta if kind == "text" else ReasoningDelta)(**base, text=text))

        for record in attempt.journal.records[since:]:
            on_add(record)
        attempt.journal.on_add = on_add
        if any(getattr(listener, "deltas", True) for listener in self._listeners):
            attempt.on_delta = on_delta

    def tell(self, event: Event | Outcome[Any]) -> None:
        for listener in self._listeners:
            try:
                if inspect.isawaitable(result := listener(event)):
                    self._awaiting.put_nowait(result)
                    self._task = self._task or asyncio.create_task(self._await_in_order())
            except Exception:
                _log.exception("An event listener raised")

    async def close(self, *, wait: bool) -> None:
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
