"""Who advances the runs that the server takes in: this process, or workers elsewhere."""

from __future__ import annotations

import asyncio
import inspect
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, Literal, Protocol

from ponder.agent import Agent, ResumeOptions
from ponder.core.errors import Busy, StoreError, UnknownRun, describe
from ponder.core.outcome import Outcome
from ponder.core.pauses import Answer
from ponder.core.store import RunInfo, RunStatus
from ponder.runtime import lifecycle, queued
from ponder.runtime.listeners import Listener
from ponder.runtime.queued import Receipt
from ponder.runtime.scope import cancel
from ponder.runtime.settings import Job
from ponder.runtime.tasks import Task, write_task
from ponder.runtime.unattended import NEVER, due
from ponder.server.advancing import advance, log
from ponder.server.feeds import Feeds

SWEEP_SECONDS = 2.0

_UNFINISHED: tuple[RunStatus, ...] = ("running", "paused")


class Runner(Protocol):
    """`submit` and `resume` return once their work is stored, and the run goes on without them."""

    async def submit(
        self,
        task: Task,
        *,
        thread: str | None,
        run_id: str | None,
        context: Any,
        documents: Sequence[Any] | None,
        strict: bool,
        on_pending: Literal["refuse", "reject"],
    ) -> str: ...

    async def resume(self, run_id: str, answers: Mapping[str, Answer]) -> Receipt: ...

    async def cancel(self, run_id: str, *, by: str | None) -> Outcome[Any]: ...


class LocalRunner:
    """Advances whichever of an agent's runs are due: new, answered, cut off, or past a deadline.

    The store is the only queue, so a restart loses nothing, and leases let servers share it.
    """

    def __init__(self, agent: Agent[Any], feeds: Feeds, deps_for: Callable[[RunInfo], Any]) -> None:
        self._agent, self._feeds, self._deps_for = agent, feeds, deps_for
        self._job, _ = agent._job({}, ResumeOptions)
        self._store = self._job.store
        self._sweeper: asyncio.Task[None] | None = None
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._woken: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._due: dict[RunInfo, float] = {}  # by how a run was listed, so a change voids it

    async def submit(
        self,
        task: Task,
        *,
        thread: str | None,
        run_id: str | None,
        context: Any,
        documents: Sequence[Any] | None,
        strict: bool,
        on_pending: Literal["refuse", "reject"],
    ) -> str:
        run_id = run_id or lifecycle.new_id()
        opening = write_task(task, thread, context, documents) | {"strict": strict or None}
        await queued.submit(self._job, run_id, opening, on_pending=on_pending)
        self._wake(run_id)
        return run_id

    async def resume(self, run_id: str, answers: Mapping[str, Answer]) -> Receipt:
        job = await self._job_for(await lifecycle.find(self._store, run_id))
        receipt = await queued.resume(job, run_id, answers)
        self._wake(run_id)
        return receipt

    async def cancel(self, run_id: str, *, by: str | None) -> Outcome[Any]:
        return await self._agent.cancel(run_id, by=by)

    def start(self) -> None:
        if self._sweeper is None or self._sweeper.done():
            self._sweeper = _detached(self._keep_sweeping())

    async def stop(self) -> None:
        """Leave the runs for the next start, once their side effects in flight have finished."""
        sweeper, self._sweeper = self._sweeper, None
        await cancel([sweeper] if sweeper else [])
        for timer in self._timers.values():
            timer.cancel()
        self._timers.clear()
        await cancel(list(self._tasks.values()))

    def _wake(self, run_id: str, at: float = 0.0) -> None:
        if timer := self._timers.pop(run_id, None):
            timer.cancel()
        if self._sweeper is None:
            return
        if (wait := at - time.time()) <= 0:
            self._woken.add(run_id)
            if run_id not in self._tasks:
                self._tasks[run_id] = _detached(self._tend(run_id))
        elif wait < 2 * SWEEP_SECONDS:  # a later sweep will see to the rest
            self._timers[run_id] = asyncio.get_running_loop().call_later(wait, self._wake, run_id)

    async def _tend(self, run_id: str) -> None:
        try:
            while run_id in self._woken:
                self._woken.remove(run_id)
                with suppress(Busy, UnknownRun):  # another writer has it, or has deleted it
                    await self._advance(await lifecycle.find(self._store, run_id))
        except StoreError as error:
            log.warning("Run %r will be tried again: %r", run_id, describe(error))
        finally:
            self._woken.discard(run_id)
            del self._tasks[run_id]

    async def _advance(self, run: RunInfo) -> None:
        if run.agent == self._agent.name:
            with self._feeds.listening(run.run_id) as listener:
                run, at = await advance(self._store, run, partial(self._job_for, run, listener))
            if run.status in _UNFINISHED:
                self._due[run] = at
            if run.status == "paused":  # one that is still running has met a failing store
                self._wake(run.run_id, at)

    async def _job_for(self, run: RunInfo, listener: Listener | None = None) -> Job:
        deps = self._deps_for(run)
        deps = await deps if inspect.isawaitable(deps) else deps
        return self._agent._job({"deps": deps, "on_event": listener}, ResumeOptions)[0]

    async def _keep_sweeping(self) -> None:
        while True:
            began = time.monotonic()
            try:
                await self._sweep()
            except StoreError as error:
                log.warning("The store could not be searched for runs: %r", describe(error))
            # With very many paused runs, looking at them is still a small share of the time.
            await asyncio.sleep(min(max(SWEEP_SECONDS, 10 * (time.monotonic() - began)), 30))

    async def _sweep(self) -> None:
        gone = set(self._due)
        for status in _UNFINISHED:
            for run in reversed(await self._store.runs(agent=self._agent.name, status=status)):
                gone.discard(run)
                if run.status == "paused" and run not in self._due:
                    self._due[run] = await self._deadline(run)
                if run.run_id not in self._tasks:
                    self._wake(run.run_id, self._due.get(run, 0.0))
        for run in gone:
            del self._due[run]

    async def _deadline(self, run: RunInfo) -> float:
        try:
            return due(await lifecycle.load(self._store, run.run_id))
        except UnknownRun:
            return NEVER
        except StoreError:  # one journal must not hold up the others; advancing it will report it
            return 0.0


def _detached(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """A run outlives the request that began it, so it takes none of its context."""
    return asyncio.create_task(work, context=Context())
