"""Who advances the runs that the server takes in: this process, or workers elsewhere."""

from __future__ import annotations

import asyncio
import inspect
import logging
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from dataclasses import replace
from typing import Any, Literal, Protocol

from ponder.agent import Agent
from ponder.core.errors import Busy, StoreError, UnknownRun, UsageError, describe
from ponder.core.outcome import Outcome
from ponder.core.pauses import Answer
from ponder.core.store import RunInfo, RunStatus
from ponder.journal.log import Journal
from ponder.runner.attempt import Job
from ponder.runner.commands import Begin, Continue, Receipt, Supersede
from ponder.runner.leases import find
from ponder.runner.queued import NEVER, due
from ponder.runner.runner import Runner
from ponder.runtime.halts import cancel
from ponder.runtime.tasks import Attachable, Task
from ponder.server.feeds import Feeds

log = logging.getLogger("ponder.server")

SWEEP_SECONDS = 2.0

_UNFINISHED: tuple[RunStatus, ...] = ("running", "paused")


class Scheduler(Protocol):
    """`submit` and `resume` return once their work is stored, and the run goes on without them."""

    agent: Agent[Any]

    async def submit(
        self,
        task: Task,
        *,
        thread: str | None = ...,
        run_id: str | None = ...,
        context: Any = ...,
        documents: Sequence[Any] | None = ...,
        strict: bool = ...,
        on_pending: Literal["refuse", "keep", "reject"] = ...,
        user: str | None = ...,
        attachments: Sequence[Attachable] = ...,
    ) -> str: ...

    async def resume(self, run_id: str, answers: Mapping[str, Answer]) -> Receipt: ...

    async def cancel(self, run_id: str, *, by: str | None) -> Outcome[Any]: ...

    async def undo(self, run_id: str, *, by: str | None) -> str: ...


class LocalScheduler:
    """Advances whichever of an agent's runs are due: new, answered, cut off, or past a deadline.

    The store is the only queue, so a restart loses nothing, and leases let servers share it.
    """

    def __init__(self, agent: Agent[Any], feeds: Feeds, deps_for: Callable[[RunInfo], Any]) -> None:
        self.agent, self._feeds, self._deps_for = agent, feeds, deps_for
        self._job = Job(agent.spec, agent._store)
        self._store = self._job.store
        self._sweeper: asyncio.Task[None] | None = None
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._woken: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._due: dict[RunInfo, float] = {}  # by how a run was listed, so a change voids it

    async def submit(self, task: Task, **options: Any) -> str:
        command, job, now = Begin(task, **options), self._job, time.time()
        if any(pack.on_input for pack in job.spec.packs):  # it runs now, before there is a run
            named = command.run_id or "", command.thread, job.spec.name
            job = await self._with_deps(job, RunInfo(*named, "", "running", now, now, command.user))
        run_id = (await Runner(job).accept(command)).run_id
        self._wake(run_id)
        return run_id

    async def resume(self, run_id: str, answers: Mapping[str, Answer]) -> Receipt:
        job = await self._with_deps(self._job, await find(self._store, run_id))
        receipt = await Runner(job).accept(Continue(run_id, answers))
        self._wake(run_id)
        return receipt

    async def cancel(self, run_id: str, *, by: str | None) -> Outcome[Any]:
        return await self.agent.cancel(run_id, by=by)

    async def undo(self, run_id: str, *, by: str | None) -> str:
        job = await self._with_deps(self._job, await find(self._store, run_id))
        undo_id = (await Runner(job).accept(Supersede(run_id, "undo", by))).run_id
        self._wake(undo_id)
        return undo_id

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
                    await self._advance(await find(self._store, run_id))
        except StoreError as error:
            log.warning("Run %r will be tried again: %r", run_id, describe(error))
        finally:
            self._woken.discard(run_id)
            del self._tasks[run_id]

    async def _advance(self, run: RunInfo) -> None:
        if run.agent != self.agent.name:
            return
        with self._feeds.listening(run.run_id) as listener:
            runner = Runner(self.agent._job({"on_event": listener}))
            journal, at = await runner.advance(run.run_id, prepare=self._or_give_up)
        run = journal.info() if journal else run
        if run.status in _UNFINISHED:
            self._due[run] = at
        if run.status == "paused":  # one that is still running has met a failing store
            self._wake(run.run_id, at)

    async def _with_deps(self, job: Job, run: RunInfo) -> Job:
        deps = self._deps_for(run)
        return replace(job, deps=await deps if inspect.isawaitable(deps) else deps)

    async def _or_give_up(self, job: Job, run: RunInfo) -> Job:
        try:
            return await self._with_deps(job, run)
        except StoreError:
            raise
        except Exception as error:
            raise UsageError(describe(error)) from error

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
            for run in reversed(await self._store.runs(agent=self.agent.name, status=status)):
                gone.discard(run)
                if run.status == "paused" and run not in self._due:
                    self._due[run] = await self._deadline(run)
                if run.run_id not in self._tasks:
                    self._wake(run.run_id, self._due.get(run, 0.0))
        for run in gone:
            del self._due[run]

    async def _deadline(self, run: RunInfo) -> float:
        try:
            return due(await Journal.load(self._store, run.run_id))
        except UnknownRun:
            return NEVER
        except StoreError:  # one journal must not hold up the others; advancing it will report it
            return 0.0


def _detached(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """A run outlives the request that began it, so it takes none of its context."""
    return asyncio.create_task(work, context=Context())
