"""The one way to start, resume and fork runs, for the library, the server and workers.

A command is first *staged*: checked under the run's lease, and added to its journal in memory.
`execute` then drives the engine at once. `accept` stores the command as queued, and whoever has
the agent calls `advance` later.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from ponder.core.codec import dumps, encode
from ponder.core.errors import Busy, StoreError, UsageError
from ponder.core.messages import Json
from ponder.core.outcome import Outcome
from ponder.core.pauses import Answer
from ponder.core.store import Lease, RunInfo, lease_name
from ponder.journal.codec import write_message
from ponder.journal.forks import fork_records
from ponder.journal.log import Journal, link
from ponder.journal.records import Start
from ponder.runtime import leases
from ponder.runtime.attempt import (
    Finish,
    Job,
    add_end,
    attempt,
    rehearse,
    reopen,
    stored_outcome,
    write_limits,
)
from ponder.runtime.commands import Begin, Command, Continue, Fork, Receipt
from ponder.runtime.context import as_messages
from ponder.runtime.events import Listeners
from ponder.runtime.frame import Brake
from ponder.runtime.halts import uninterrupted
from ponder.runtime.pauses import Answers, match_answers
from ponder.runtime.queued import NEVER, Retry, check_at_rest, due, end_or_requeue, give_up, requeue

T = TypeVar("T")

PATIENCE = 5.0  # seconds to wait for the lease of a run that is going


@dataclass(eq=False)
class _Staged:
    """A run with a command added to its journal, which is not stored yet."""

    journal: Journal
    answers: Answers | None = None
    news: bool = True
    """False if the command leaves the stored run as it is."""
    in_the_way: Journal | None = None
    """The thread's unfinished run, which must be closed first."""


class Runner:
    """Carries out one command for a job. It holds the leases, so use a new one for each."""

    def __init__(self, job: Job) -> None:
        self.job, self.store = job, job.store
        self._brake, self._leases = Brake(), list[Lease]()
        self._listeners: Listeners | None = None
        self._outcome: Outcome[Any] | None = None

    async def execute(self, command: Command) -> Outcome[Any]:
        """Stage a command and drive the run until it ends or pauses, under one lease.

        A busy thread or a failing store gives an outcome too. If the caller is cancelled, side
        effects that have begun are finished first, and no other begins.
        """
        run_id = _run_id(command)

        async def work() -> Outcome[Any]:
            try:
                staged = await self._stage(command, run_id, queued=False)
                if staged.in_the_way:
                    await leases.close(staged.in_the_way, "The conversation moved on.")
                if staged.news:
                    outcome = await self._attempt(staged.journal, staged.answers)
                else:
                    outcome = await stored_outcome(self.job, staged.journal)
                if staged.answers and staged.answers.late:
                    outcome = replace(
                        outcome, diagnostics=outcome.diagnostics + staged.answers.late
                    )
            except StoreError as error:
                thread = None if isinstance(command, Continue) else command.thread
                outcome = await leases.refusal(self.job.spec, self.store, run_id, thread, error)
            self._outcome = outcome
            return outcome

        return await self._guarded(work)

    async def accept(
        self, command: Command, announce: Callable[[str], Awaitable[None]] | None = None
    ) -> Receipt:
        """Check a command and store it as queued. It calls no model and no tool.

        `announce` gives the run's id to whoever is to advance it. It is called after the lease is
        taken and before anything is written, so they find either all of the write or a writer that
        can no longer make it, wherever this process dies. If it raises, nothing is stored.
        """
        run_id = _run_id(command)

        async def work() -> Receipt:
            staged = await self._stage(command, run_id, queued=True)
            journal, answers = staged.journal, staged.answers or Answers()
            receipt = Receipt(run_id, journal.saved, answers.late, answers.overruled)
            if staged.news and answers.fresh:
                await rehearse(self.job, journal, answers, lenient=True)
            done = journal.end is not None and journal.end.status == "ok"
            if announce and not (isinstance(command, Continue) and (done or answers.overruled)):
                await announce(run_id)
            if staged.in_the_way:
                await leases.close(staged.in_the_way, "The conversation moved on.")
            if staged.news:
                await journal.flush(sync=True)
                self._leases[0].check()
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

        async def work() -> tuple[Journal | None, float]:
            if (info := await self.store.info(run_id)) is None and patient:
                await self._take(run_id, None, patient)  # its client holds this until it is stored
                info = await self.store.info(run_id)
            if info is None or info.status == "ok" or await leases.moved_on(self.store, info):
                return None, NEVER
            await self._release()
            lease = await self._take(run_id, info.thread, patient)
            journal, began = await leases.load_for_writing(self.store, run_id, lease), time.time()
            if await leases.moved_on(self.store, info):
                return None, NEVER
            if due(journal) > began:
                return journal, due(journal)
            try:
                self.job = reopen(await prepare(self.job, info) if prepare else self.job, journal)
                self._outcome = await self._attempt(journal, None, partial(end_or_requeue, retry))
            except UsageError as error:
                return await give_up(await Journal.load(self.store, run_id, lease), error), NEVER
            if isinstance(self._outcome.exception, StoreError):
                raise self._outcome.exception
            return journal, due(journal, after=began)

        return await self._guarded(work)

    # Staging

    async def _stage(self, command: Command, run_id: str, queued: bool) -> _Staged:
        if isinstance(command, Continue):
            return await self._stage_continue(run_id, command.answers, queued)
        if command.thread is not None and not (isinstance(command.thread, str) and command.thread):
            raise UsageError(f"A thread's name is text that is not empty, not {command.thread!r}.")
        if isinstance(command, Begin):
            return await self._stage_begin(command, run_id, queued)
        source = await Journal.load(self.store, command.source)
        records = fork_records(source, command.at, command.result, command.thread)
        journal = Journal(run_id, records, await self._take(run_id, command.thread))
        if await leases.latest(self.store, command.thread):
            raise UsageError(
                f"A fork needs a new thread or none, and {command.thread!r} is in use."
            )
        journal.saved = 0
        self._reopen(journal, queued)
        return _Staged(journal)

    async def _stage_begin(self, command: Begin, run_id: str, queued: bool) -> _Staged:
        store, thread, start = self.store, command.thread, _start(self.job, command, queued)
        if command.run_id is not None and await store.info(run_id):
            return await self._stage_again(run_id, start, queued)
        if queued:
            await check_at_rest(store, thread, run_id)
            # Until the run is stored nobody can know its thread, so its own lease is held as well.
            lease = await self._take(run_id, None, patient=True)
        if thread is not None or not queued:
            lease = await self._take(run_id, thread, patient=queued)
        if command.run_id is not None and await store.info(run_id):
            await self._release()
            return await self._stage_again(run_id, start, queued)
        staged = _Staged(Journal(run_id, (), lease))
        if thread is not None and (last := await leases.latest(store, thread)):
            if queued:
                await check_at_rest(store, thread, run_id)
            staged.in_the_way = await leases.in_the_way(store, last, lease, command.on_pending)
            start.follows = None if self.job.spec.own_memory else link(last)
        staged.journal.add(start)
        return staged

    async def _stage_again(self, run_id: str, start: Start, queued: bool) -> _Staged:
        """The run that has this id already. It is continued only if its process died."""
        journal = await Journal.load(self.store, run_id)
        for name in ("agent", "thread", "messages", "context", "documents"):
            if getattr(journal.start, name) != getattr(start, name):
                what = "task" if name == "messages" else name
                raise UsageError(f"Run {run_id} exists, with another {what}. Use a new run_id.")
        if queued or journal.end:
            return _Staged(journal, news=False)
        return await self._stage_continue(run_id, {}, queued, crashed_only=True)

    async def _stage_continue(
        self, run_id: str, given: Mapping[str, Answer], queued: bool, crashed_only: bool = False
    ) -> _Staged:
        def stage(journal: Journal) -> _Staged:
            answers, status = match_answers(journal, given), journal.end and journal.end.status
            over = status == "ok" or answers.overruled or (crashed_only and status is not None)
            # A run that is queued or paused needs no word from a caller who has nothing to add.
            idle = queued and status in (None, "paused") and not (answers.fresh or self.job.given)
            return _Staged(journal, answers, news=not (over or idle))

        info = await leases.find(self.store, run_id)
        # Reading takes no lease, so that sending the same thing twice is never refused.
        may_only_read = queued or info.status == "ok"
        if may_only_read and not (staged := stage(await Journal.load(self.store, run_id))).news:
            return staged
        lease = await self._take(run_id, info.thread, patient=queued)
        staged = stage(await leases.load_for_writing(self.store, run_id, lease))
        if staged.news and staged.answers:
            await leases.check_is_latest(self.store, info)
            self._reopen(staged.journal, queued)
            for pause, answer in staged.answers.fresh:
                staged.journal.add_answer(pause, answer)
        return staged

    def _reopen(self, journal: Journal, queued: bool) -> None:
        if not queued:
            self.job = reopen(self.job, journal)
        elif "limits" in self.job.given:
            given = sorted({*(journal.opening.given or ()), "limits"})
            requeue(journal, limits=write_limits(self.job.spec.limits), given=given)
        else:
            requeue(journal)

    # Holding leases, and letting go

    async def _attempt(
        self, journal: Journal, answers: Answers | None, finish: Finish = add_end
    ) -> Outcome[Any]:
        return await attempt(self.job, journal, self._brake, self._audience, answers, finish)

    async def _take(self, run_id: str, thread: str | None, patient: bool = False) -> Lease:
        """Take a run's lease. If `patient`, wait for a writer that is on its way out, or died."""
        loop, began, pause = asyncio.get_running_loop(), time.monotonic(), 0.01

        def on_cancel() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self._brake.pull, "request")

        while True:
            try:
                self._leases.append(await self.store.lease(lease_name(run_id, thread), on_cancel))
                return self._leases[-1]
            except Busy:
                if not patient:
                    raise
                run = await leases.latest(self.store, thread) or await self.store.info(run_id)
                going = run is not None and run.status == "running"
                if time.monotonic() - began > (PATIENCE if going else leases.LEASE_TERM):
                    raise
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.5)

    async def _release(self) -> None:
        while self._leases:
            await self._leases[-1].release()
            self._leases.pop()

    async def _guarded(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do `work` in a task of its own, which only the brake cancels, and release its leases."""

        async def released() -> T:
            try:
                return await work()
            finally:
                self._brake.phase = "ending"
                await self._release()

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


def _run_id(command: Command) -> str:
    run_id = None if isinstance(command, Fork) else command.run_id
    if not (run_id is None or (isinstance(run_id, str) and run_id)):
        raise UsageError(f"A run id is text that is not empty, not {run_id!r}.")
    return run_id or os.urandom(10).hex()


def _start(job: Job, command: Begin, queued: bool) -> Start:
    if command.on_pending not in ("refuse", "reject"):
        raise UsageError(f'on_pending is "refuse" or "reject", not {command.on_pending!r}.')
    task: Json = {
        "messages": [write_message(message) for message in as_messages(command.task)],
        "context": encode(command.context),
        "documents": encode(command.documents),
    }
    if (limit := job.spec.limits.task_bytes) and (size := len(dumps(task))) > limit:
        raise UsageError(
            f"The task takes {size:,} bytes with its context and documents, and the limit is "
            f"{limit:,}. Send less, or raise Limits(task_bytes=)."
        )
    flags: Json = {"strict": command.strict or None, "queued": queued or None}
    return Start(**job.settings(), **task, **flags, thread=command.thread)
