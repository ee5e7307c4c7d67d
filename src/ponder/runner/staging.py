"""Staging a command: checking it under its run's lease, and adding it to the journal in memory."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from ponder.core.codec import dumps, encode
from ponder.core.errors import Busy, UnknownRun, UsageError, describe
from ponder.core.messages import Json
from ponder.core.outcome import Diagnostic
from ponder.core.store import Lease, RunInfo, conversations, holds_conversations, lease_name
from ponder.journal.codec import write_message
from ponder.journal.forks import fork_records
from ponder.journal.log import Journal, link
from ponder.journal.records import Answered, End, Start
from ponder.runner import leases, mailbox, successors, threads, turns
from ponder.runner.attempt import Job, rehearse, reopen, write_limits
from ponder.runner.commands import Adopt, Begin, Command, Continue, Fork, Supersede
from ponder.runner.leases import ThreadPaused
from ponder.runner.queued import requeue
from ponder.runtime import inputs
from ponder.runtime.clients import write_tools
from ponder.runtime.context import as_messages
from ponder.runtime.flow import tool_names
from ponder.runtime.inbox import Inbox, Mail, check_same
from ponder.runtime.pauses import Answers, match_answers
from ponder.runtime.tasks import read_task

PATIENCE = 5.0  # seconds to wait for the lease of a run that is going
GRACE = 1.0  # and for that of a paused run, which a new turn may be about to keep open

_CHOICES = {
    "on_pending": ("refuse", "keep", "reject"),
    "on_busy": ("reject", "queue", "steer", "interrupt"),
}
_STEERED = Diagnostic(
    "steered",
    "info",
    "The run that was going took this message in, and this is that run's outcome.",
    "Its own caller gets the same answer, so show it only once.",
)


@dataclass(eq=False)
class Staged:
    """A run with a command added to its journal, which is not stored yet."""

    journal: Journal
    answers: Answers | None = None
    news: bool = True
    """False if the command leaves the stored run as it is."""
    closed: Sequence[Journal] = ()
    """The thread's runs that were ended to make way for it, which must be stored first."""
    notes: Sequence[Diagnostic] = ()
    """For this caller alone."""


class Stager:
    """Stages one command, and holds the leases that this takes until `release`."""

    def __init__(self, job: Job, on_cancel: Callable[[], None], execute: turns.Execute) -> None:
        self.job, self._store = job, job.store
        self.queued = False
        """The command is left for a server or a worker to advance."""
        self._on_cancel, self._execute = on_cancel, execute
        self.leases: list[Lease] = []

    async def stage(self, command: Command, run_id: str) -> Staged:
        if isinstance(command, Adopt):
            return await self._adopt(command.mail)
        if isinstance(command, Continue):
            info = await leases.find(self._store, run_id, command.user)
            return await self._continue(info, command)
        if isinstance(command, Supersede):
            info = await leases.find(self._store, run_id, command.user)
            return await self._supersede(info, command)
        if command.thread is not None and not (isinstance(command.thread, str) and command.thread):
            raise UsageError(f"A thread's name is text that is not empty, not {command.thread!r}.")
        if isinstance(command, Fork):
            return await self._fork(command, run_id)
        return await self._begin(command, run_id)

    async def take(
        self, run_id: str, thread: str | None, user: str | None, patient: bool = False
    ) -> Lease:
        """Take a run's lease. If `patient`, wait for a writer that is on its way out, or died."""
        store, began, pause = self._store, time.monotonic(), 0.01
        while True:
            try:
                name = lease_name(run_id, thread, user)
                self.leases.append(await store.lease(name, self._on_cancel))
                return self.leases[-1]
            except Busy:
                if not patient:
                    raise
                run = await threads.latest(store, thread, user) or await store.info(run_id)
                going = run is not None and run.status == "running"
                if time.monotonic() - began > (PATIENCE if going else leases.LEASE_TERM):
                    raise
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.5)

    async def release(self) -> None:
        while self.leases:
            await self.leases[-1].release()
            self.leases.pop()

    # A new run

    async def _begin(self, command: Begin, run_id: str) -> Staged:
        start, named = await _start(self.job, command, self.queued), command.run_id is not None
        mail = Mail(run_id, start, command.on_busy, command.on_pending)
        if start.user is not None or mail.on_busy != "reject":
            conversations(self._store)
        if start.dry_run and start.thread:
            await threads.look_on(self._store, start, mail.on_pending)
            self._fit_to_agent(start)
        inbox = Inbox.of(self._store, start.thread, start.user) if start.thread else None
        if inbox is None or self.queued:
            return await self._open(mail, inbox, named)
        turn = turns.Turn(self.job, mail, inbox, self._execute)
        try:
            while True:
                try:
                    return await self._open(mail, inbox, named or turn.posted, turn.posted)
                except ThreadPaused:
                    raise
                except Busy as busy:
                    await self.release()
                    await turn.wait(busy)
        finally:
            await turn.close()

    async def _adopt(self, mail: Mail) -> Staged:
        start = mail.start
        staged = await self._open(mail, Inbox.of(self._store, start.thread, start.user), True, True)
        if staged.journal.start is start:
            try:
                self.job = reopen(self.job, staged.journal)
            except UsageError as error:  # the thread has the message, and the run can be resumed
                why = describe(error)
                staged.journal.add(End(status="error", stop_reason="usage_error", error=why))
                await staged.journal.flush()
                raise
        return staged

    async def _open(
        self, mail: Mail, inbox: Inbox | None, known: bool, posted: bool = False
    ) -> Staged:
        """Start a message's run. If its id may be `known`, that may have been done already."""
        store, start, queued = self._store, mail.start, self.queued
        if known and (info := await self._handled(mail, inbox)):
            return await self._again(info, mail)
        if queued:
            await threads.check_at_rest(store, start, mail.id)
            # Until the run is stored nobody can know its thread, so its own lease is held as well.
            lease = await self.take(mail.id, None, None, patient=True)
        if start.thread is not None or not queued:
            lease = await self.take(mail.id, start.thread, start.user, patient=queued)
        previous = await threads.previous(store, start, lease) if start.thread else None
        waiting = await inbox.sign_for(previous, await inbox.read()) if inbox else []
        if known and (info := await self._handled(mail, inbox)):
            await self.release()
            return await self._again(info, mail)
        if posted and all(each.id != mail.id for each in waiting):
            raise UnknownRun(f"Message {mail.id} was erased, with its user, while it waited.")
        if waiting and (waiting[0].id != mail.id or queued):
            raise Busy(f"Thread {start.thread!r} is busy: earlier messages wait for their turn.")
        staged = Staged(Journal(mail.id, (), lease))
        if previous:
            if queued:
                await threads.check_at_rest(store, start, mail.id)
            elif mail.on_busy in ("queue", "steer"):
                turns.check_finished(previous)
                for _, kept in await threads.kept_by(store, previous):
                    turns.check_finished(kept)
            staged.closed = await threads.follow(store, start, previous, mail.on_pending)
        await threads.go_back(store, start, previous)
        self._fit_to_agent(start)
        staged.journal.add(start)
        if inbox and waiting:
            check_same(waiting[0].start, start, mail.id)
            for journal in (*staged.closed, staged.journal):
                await journal.flush(sync=True)
            await inbox.remove(mail.id)
        return staged

    def _fit_to_agent(self, start: Start) -> None:
        start.speaker = start.speaker if start.speaker in self.job.spec.team else None
        start.follows = None if self.job.spec.own_memory else start.follows

    async def _handled(self, mail: Mail, inbox: Inbox | None) -> RunInfo | None:
        """The run that has a message's id, or that took the message in."""
        info = await self._store.info(mail.id)
        taker = await inbox.taker(mail.id) if inbox and not info else None
        return await self._store.info(taker) if taker else info

    async def _again(self, info: RunInfo, mail: Mail) -> Staged:
        """The run that has a message already. It is continued only if its process died."""
        journal, steered = await Journal.load(self._store, info.run_id), info.run_id != mail.id
        check_same(mail.as_taken_by(journal) if steered else journal.start, mail.start, mail.id)
        if self.queued or journal.end:
            staged = Staged(journal, news=False)
        else:
            staged = await self._continue(info, Continue(info.run_id, crashed_only=True))
        staged.notes = [_STEERED] if steered else []
        return staged

    # A stored run

    async def _continue(self, info: RunInfo, command: Continue) -> Staged:
        store, queued = self._store, self.queued

        def stage(journal: Journal) -> Staged:
            answers = match_answers(journal, command.answers)
            status = journal.end and journal.end.status
            over = status == "ok" or answers.overruled or (command.crashed_only and status)
            # A run that is queued or paused needs no word from a caller who has nothing to add.
            idle = queued and status in (None, "paused") and not (answers.fresh or self.job.given)
            return Staged(journal, answers, news=not (over or idle))

        # Reading takes no lease, so that sending the same thing twice is never refused.
        may_only_read = queued or info.status == "ok"
        if may_only_read and not (staged := stage(await Journal.load(store, info.run_id))).news:
            return staged
        lease = None
        if queued and staged.answers and staged.answers.fresh and not staged.journal.end:
            lease = await self._hand_in(staged.journal, staged.answers)
            if lease is None:
                taken = mailbox.verdict(staged.journal, staged.answers)
                return Staged(staged.journal, taken, news=False)
        lease = lease or await self._retake(info)
        staged = stage(await leases.load_for_writing(store, info.run_id, lease))
        if staged.answers and staged.answers.late and not staged.answers.fresh:
            staged.news &= not await threads.moved_on(store, info)  # it is told that it came late
        if staged.news and staged.answers:
            successors.check_not_superseded(staged.journal)
            await threads.check_may_go_on(store, info)
            await self._add_answers(staged.journal, staged.answers)
        return staged

    async def _add_answers(self, journal: Journal, answers: Answers) -> None:
        self._reopen(journal)
        for index, (pause, answer) in enumerate(answers.fresh):
            if pause.pause == "question":
                job = self.job
                answer = await inputs.screen_answer(job.spec, journal.start, job.deps, answer)
                answers.fresh[index] = pause, answer
            journal.add_answer(pause, answer)

    async def _hand_in(self, journal: Journal, answers: Answers) -> Lease | None:
        """Give answers to the writer of a run that is going. If it has none, take its lease."""
        store, run = self._store, journal.info()
        take = partial(self.take, run.run_id, run.thread, run.user)
        with suppress(Busy):
            return await take()
        if holds_conversations(store):
            await self._add_answers(trial := journal.copy(), answers)
            await rehearse(self.job, trial, answers, lenient=True)
            async with mailbox.posted(store, journal, answers.fresh):
                deadline = time.monotonic() + leases.LEASE_TERM
                while not journal.end and time.monotonic() < deadline:
                    await asyncio.sleep(0.05)
                    await journal.catch_up(store)
                    if all(journal.get(Answered, pause.key) for pause, _ in answers.fresh):
                        return None
                    with suppress(Busy):
                        return await take()
        return await self._retake(run)

    async def _retake(self, run: RunInfo) -> Lease:
        """Take a stored run's lease. A kept run waits for the turn that its thread is on."""
        store, began = self._store, time.monotonic()
        while True:
            try:
                return await self.take(run.run_id, run.thread, run.user, patient=self.queued)
            except Busy:
                last = await threads.latest(store, run.thread, run.user)
                if last is None or await threads.moved_on(store, run):
                    raise
                at_rest = last.status == "paused" and time.monotonic() - began < GRACE
                if last.run_id == run.run_id and not at_rest:
                    raise
            await asyncio.sleep(0.02)

    async def _supersede(self, info: RunInfo, command: Supersede) -> Staged:
        store, how = self._store, command.how
        lease = await self.take(info.run_id, info.thread, info.user, patient=self.queued)
        old = await leases.load_for_writing(store, info.run_id, lease)
        successors.check_may_follow(self.job, old, how, self.queued)
        last, start = await successors.latest(store, old), None
        if last and await successors.is_unfinished(store, last):
            await self.release()
            return await self._continue(last.info(), Continue(last.run_id))
        if how == "undo":
            start = await successors.undo_start(self.job, old, last)
        elif last is None:
            self.job, start = await successors.restart_start(self.job, old)
        if start is None:
            assert last
            return Staged(last, news=False)
        start.queued = self.queued or None
        mail = await successors.hand_over(store, old, last, start, command)
        await self.release()
        inbox = Inbox.of(store, start.thread, start.user) if start.thread else None
        staged = await self._open(mail, inbox, known=True)
        if how == "restart" and staged.journal.start is start:
            successors.carry_over(old, staged.journal)
        return staged

    async def _fork(self, command: Fork, run_id: str) -> Staged:
        store, thread = self._store, command.thread
        info = await leases.find(store, command.source, command.user)
        source = await Journal.load(store, info.run_id)
        records = fork_records(source, command.at, command.result, thread)
        journal = Journal(run_id, records, await self.take(run_id, thread, info.user))
        if await threads.latest(store, thread, info.user):
            raise UsageError(f"A fork needs a new thread or none, and {thread!r} is in use.")
        journal.saved = 0
        self._reopen(journal)
        return Staged(journal)

    def _reopen(self, journal: Journal) -> None:
        if not self.queued:
            self.job = reopen(self.job, journal)
        elif "limits" in self.job.given:
            given = sorted({*(journal.opening.given or ()), "limits"})
            requeue(journal, limits=write_limits(self.job.spec.limits), given=given)
        else:
            requeue(journal)


async def _start(job: Job, command: Begin, queued: bool) -> Start:
    for name, choices in _CHOICES.items():
        if getattr(command, name) not in choices:
            raise UsageError(f"{name} is one of {choices}, not {getattr(command, name)!r}.")
    if command.on_busy != "reject" and command.thread is None:
        raise UsageError("on_busy= is for the messages of a thread. Give a thread= too.")
    if command.dry_run and command.on_busy != "reject":
        raise UsageError("A dry run takes no turn in its thread, so it takes no on_busy=.")
    if command.user is not None:
        leases.check_user(command.user)
    given = command.task
    if command.attachments or not isinstance(given, str):
        given = await read_task(given, command.attachments, job.spec.limits.task_bytes)
    messages = as_messages(given)
    task: Json = {
        "messages": [write_message(message) for message in messages],
        "context": encode(command.context),
        "documents": encode(command.documents),
    }
    if command.client_tools:
        taken = tool_names(job.spec.lead or job.spec.engine, job.spec.tools)
        task["client_tools"] = encode(write_tools(command.client_tools, taken))
    task |= {"client_context": command.client_context} if command.client_context else {}
    if (limit := job.spec.limits.task_bytes) and (size := len(dumps(task))) > limit:
        raise UsageError(
            f"The task takes {size:,} bytes with its context and documents, and the limit is "
            f"{limit:,}. Send less, or raise Limits(task_bytes=)."
        )
    flags: Json = {"strict": command.strict or None, "queued": queued or None}
    flags["dry_run"] = {"thread": command.thread} if command.dry_run else None
    start = Start(**job.settings(), **task, **flags, thread=command.thread, user=command.user)
    if command.after is not None:
        source = command.after and await leases.find(job.store, command.after, command.user)
        start.after = link(source) if source else {}
    return await inputs.screen(job.spec, start, job.deps) if job.spec.packs else start
