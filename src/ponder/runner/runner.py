"""The one way to start, resume and fork runs, for the library, the server and workers.

A command is first *staged*: checked under the run's lease, and added to its journal in memory.
`execute` then drives the engine at once. `accept` stores the command as queued, and whoever has
the agent calls `advance` later.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from ponder.core.errors import InputUnchecked, StoreError, UsageError
from ponder.core.outcome import Outcome
from ponder.core.store import RunInfo, Store
from ponder.journal.log import Journal
from ponder.runner import leases, threads, turns
from ponder.runner.attempt import (
    Finish,
    Job,
    add_end,
    attempt,
    rehearse,
    reopen,
    stored_outcome,
)
from ponder.runner.commands import Adopt, Begin, Command, Continue, Fork, Receipt, Supersede
from ponder.runner.queued import NEVER, Retry, due, end_or_requeue, give_up
from ponder.runner.staging import Stager
from ponder.runtime.events import Listeners
from ponder.runtime.frame import Brake
from ponder.runtime.halts import uninterrupted
from ponder.runtime.inbox import Inbox
from ponder.runtime.pauses import Answers

T = TypeVar("T")


class Runner:
    """Carries out one command for a job. It holds the leases, so use a new one for each."""

    def __init__(self, job: Job) -> None:
        self.store, self._brake, self._loop = job.store, Brake(), asyncio.get_running_loop()
        self._stager = Stager(job, self._on_cancel, _for_another)
        self._listeners: Listeners | None = None
        self._outcome: Outcome[Any] | None = None
        self._run_id = ""

    @property
    def job(self) -> Job:
        return self._stager.job

    async def execute(self, command: Begin | Continue | Fork | Supersede) -> Outcome[Any]:
        """Stage a command and drive the run until it ends or pauses, under one lease.

        A busy thread or a failing store gives an outcome too. If the caller is cancelled, side
        effects that have begun are finished first, and no other begins.
        """

        async def work() -> Outcome[Any]:
            try:
                return await self._carry_out(command)
            except (StoreError, InputUnchecked) as error:
                thread = getattr(command, "thread", None)
                where = self._run_id or getattr(command, "run_id", ""), thread, command.user
                self._outcome = await leases.refusal(self.job.spec, self.store, *where, error)
                return self._outcome

        outcome = await self._guarded(work)
        inbox = outcome.thread and Inbox.of(self.store, outcome.thread, outcome.user)
        if inbox and not isinstance(outcome.exception, StoreError):
            await turns.drain(self.job, inbox, _for_another)
        return outcome

    async def accept(
        self, command: Command, announce: Callable[[str], Awaitable[None]] | None = None
    ) -> Receipt:
        """Check a command and store it as queued. It calls no model and no tool.

        `announce` gives the run's id to whoever is to advance it. It is called after the lease is
        taken and before anything is written, so they find either all of the write or a writer that
        can no longer make it, wherever this process dies. If it raises, nothing is stored.
        """
        self._stager.queued = True

        async def work() -> Receipt:
            staged = await self._stager.stage(command, await _run_id(self.store, command))
            journal, answers = staged.journal, staged.answers or Answers()
            run_id = journal.run_id
            receipt = Receipt(run_id, journal.saved, answers.late, answers.overruled)
            if staged.news and answers.fresh:
                await rehearse(self.job, journal, answers, lenient=True)
            done = journal.end is not None and journal.end.status == "ok"
            if announce and not (isinstance(command, Continue) and (done or answers.overruled)):
                await announce(run_id)
            for closed in staged.closed:
                await closed.flush()
            if staged.news:
                await journal.flush(sync=True)
                self._stager.leases[0].check()
            return receipt

        return await self._guarded(work)

    async def advance(
        self,
        run_id: str,
        *,
        patient: bool = False,
        retry: Retry | None = None,
        prepare: Callable[[Job, RunInfo], Awaitable[Job]] | None = None,
    ) -> tuple[Journal | None, float]:
        """Drive a stored run if it is due. Returns its journal, and when it is due again.

        Cancelling this leaves the run queued. `StoreError` means that it should be tried again.

        Args:
            patient: Wait for another writer's lease, where the default raises `Busy` at once.
            retry: Which of a model's failures leave the run queued, where they would end it.
            prepare: Completes the job, such as with `deps`, once the run turns out to be due.
        """

        stager = self._stager

        async def work() -> tuple[Journal | None, float]:
            if (info := await self.store.info(run_id)) is None and patient:
                await stager.take(run_id, None, None, patient)  # its client holds this at first
                info = await self.store.info(run_id)
            if info is None or info.status == "ok" or await threads.moved_on(self.store, info):
                return None, NEVER
            await stager.release()
            lease = await stager.take(run_id, info.thread, info.user, patient)
            journal, began = await leases.load_for_writing(self.store, run_id, lease), time.time()
            if await threads.moved_on(self.store, info):
                return None, NEVER
            if due(journal) > began:
                return journal, due(journal)
            try:
                stager.job = reopen(await prepare(self.job, info) if prepare else self.job, journal)
                self._outcome = await self._attempt(journal, None, partial(end_or_requeue, retry))
            except UsageError as error:
                return await give_up(await Journal.load(self.store, run_id, lease), error), NEVER
            if isinstance(self._outcome.exception, StoreError):
                raise self._outcome.exception
            return journal, due(journal, after=began)

        return await self._guarded(work)

    async def _carry_out(self, command: Command) -> Outcome[Any]:
        self._run_id = await _run_id(self.store, command)
        staged = await self._stager.stage(command, self._run_id)
        for closed in staged.closed:
            await closed.flush()
        if staged.news:
            outcome = await self._attempt(staged.journal, staged.answers)
        else:
            outcome = await stored_outcome(self.job, staged.journal)
        if notes := [*staged.notes, *(staged.answers.late if staged.answers else ())]:
            outcome = replace(outcome, diagnostics=outcome.diagnostics + notes)
        self._outcome = outcome
        return outcome

    def _on_cancel(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._brake.pull, "request")

    async def _attempt(
        self, journal: Journal, answers: Answers | None, finish: Finish = add_end
    ) -> Outcome[Any]:
        return await attempt(self.job, journal, self._brake, self._audience, answers, finish)

    async def _guarded(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do `work` in a task of its own, which only the brake cancels, and release its leases."""

        async def released() -> T:
            try:
                return await work()
            finally:
                self._brake.phase = "ending"
                await self._stager.release()

        task, cancelled = asyncio.create_task(released()), False
        self._brake.task = task
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            cancelled = True
            self._brake.pull("caller")
            with suppress(Exception):
                await uninterrupted(task)
            raise
        finally:
            if self._listeners or self.job.listeners:
                if self._outcome:  # only now, so that a listener can resume the run at once
                    self._audience().tell(self._outcome)
                await self._audience().close(wait=not cancelled)

    def _audience(self) -> Listeners:
        self._listeners = self._listeners or Listeners(self.job.listeners)
        return self._listeners


async def _run_id(store: Store, command: Command) -> str:
    if isinstance(command, Adopt):
        return command.mail.id
    run_id = None if isinstance(command, Fork) else command.run_id
    if not (run_id is None or (isinstance(run_id, str) and run_id)):
        raise UsageError(f"A run id is text that is not empty, not {run_id!r}.")
    return await leases.stored_id(store, run_id, command.user) if run_id else os.urandom(10).hex()


async def _for_another(job: Job, command: Command) -> None:
    """Carry out a command for a sender who has gone. Raises `Busy` if it has to wait."""
    runner = Runner(job)
    await runner._guarded(lambda: runner._carry_out(command))
