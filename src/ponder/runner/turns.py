"""Taking turns on a busy thread: how a message waits, and who runs one whose sender has gone.

A sender holds the lease on its message's id while it waits, and runs the message itself when it
is first in the inbox. If that lease is free, the sender has gone, and the next to come by runs it.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

from ponder.core.errors import Busy, StoreError, UnknownRun, UsageError
from ponder.core.store import Lease, lease_name, list_runs
from ponder.journal.log import Journal
from ponder.journal.records import End, Opening
from ponder.runner import leases, threads
from ponder.runner.attempt import Job
from ponder.runner.commands import Adopt, Command, Continue
from ponder.runtime.halts import uninterrupted
from ponder.runtime.inbox import Inbox, Mail, check_same

Execute: TypeAlias = Callable[[Job, Command], Awaitable[object]]

MAX_WAITING = 1000  # messages in one inbox
MAX_CRASHES = 3  # a run that keeps killing its process must not hold its thread for good
SLOWEST = 0.1  # seconds between looks at the store


class Crashed(Busy):
    """A run of the thread lost its process, and is to be finished before the next."""

    def __init__(self, journal: Journal) -> None:
        super().__init__(f"Run {journal.run_id} has yet to be finished.")
        self.journal = journal


class Turn:
    """One message's wait for its thread."""

    def __init__(self, job: Job, mail: Mail, inbox: Inbox, execute: Execute) -> None:
        self._job, self._mail, self._inbox, self._execute = job, mail, inbox, execute
        self._lease: Lease | None = None
        self._pause = 0.005
        self.posted = False
        """The message has been in the inbox."""

    async def wait(self, busy: Busy) -> None:
        """Store the message if it may wait, and help the thread along. Then try it again."""
        mail = self._mail
        if mail.on_busy != "reject":
            await self._post()
        if await clear_the_way(self._job, self._inbox, self._execute, mail.id, busy):
            return
        if mail.on_busy == "reject":
            raise busy
        if mail.on_busy == "interrupt" and self.posted:
            await self._interrupt()
        await asyncio.sleep(self._pause)
        self._pause = min(self._pause * 2, SLOWEST)

    async def close(self) -> None:
        if self._lease:
            await uninterrupted(self._lease.release())

    async def _post(self) -> None:
        store, inbox, mail = self._job.store, self._inbox, self._mail
        if self._lease is None:
            try:
                self._lease = await store.lease(lease_name(mail.id, None), lambda: None)
            except Busy:  # the same message was sent twice, and the first sender still waits
                return
        if self.posted:
            return
        waiting = await inbox.read()
        if same := next((each for each in waiting if each.id == mail.id), None):
            check_same(same.start, mail.start, mail.id)
        elif await inbox.taker(mail.id) or await store.info(mail.id):
            return
        elif len(waiting) >= MAX_WAITING:
            raise Busy(f"Thread {mail.start.thread!r} has {MAX_WAITING} messages waiting already.")
        # Once a message is accepted, a pause that comes up before its turn can't refuse it.
        mail.on_pending = "keep" if mail.on_pending == "refuse" else mail.on_pending
        if not same:
            mail.start.at = round(time.time(), 3)
            await inbox.add(mail)
        self.posted = True

    async def _interrupt(self) -> None:
        """Stop the thread's latest run. A kept one that a person has just resumed is let be."""
        store, start = self._job.store, self._mail.start
        last = await threads.latest(store, start.thread, start.user)
        # With another run under way too, there is no telling which of them holds the lease.
        going = await list_runs(store, start.user, thread=start.thread, status="running")
        if not last or [each.run_id for each in going] != [last.run_id]:
            return
        if any(each.id == self._mail.id for each in await self._inbox.read()):
            await store.request_cancel(lease_name(last.run_id, last.thread, last.user))


async def clear_the_way(
    job: Job, inbox: Inbox, execute: Execute, own_id: str = "", busy: Busy | None = None
) -> bool:
    """Finish a crashed run, or run the first waiting message if its sender has gone.

    Returns whether there was any such thing to do.
    """
    try:
        if not isinstance(busy, Crashed):
            return await _adopt_first(job, inbox, execute, own_id)
        crashed = busy.journal
    except Crashed as found:
        crashed = found.journal
    except Busy:
        return False
    try:
        await execute(_job_for(job, crashed.opening), Continue(crashed.run_id, crashed_only=True))
    except Busy:
        return False
    except UsageError:  # it needs what this caller lacks, so the next run closes it
        await _close(job, crashed)
    return True


async def drain(job: Job, inbox: Inbox, execute: Execute) -> None:
    """Run the messages whose senders have gone, up to the first whose sender still waits."""
    with suppress(StoreError):  # they stay in the inbox
        while await clear_the_way(job, inbox, execute):
            pass


def check_finished(previous: Journal | None) -> None:
    """Raise `Crashed` if a thread's latest run, or one that it kept, is worth finishing."""
    if previous is None or previous.end or previous.opening.queued:
        return
    attempts = sum(not each.queued for each in previous.records if isinstance(each, Opening))
    if attempts - len(previous.of_kind(End)) < MAX_CRASHES:
        raise Crashed(previous)


async def _adopt_first(job: Job, inbox: Inbox, execute: Execute, own_id: str) -> bool:
    first = next(iter(await inbox.read()), None)
    if first is None or first.id == own_id:
        return False
    lease = await job.store.lease(lease_name(first.id, None), lambda: None)
    try:
        with suppress(UnknownRun, UsageError):  # it was erased, or has ended as an error
            await execute(_job_for(job, first.start), Adopt(first))
        return all(each.id != first.id for each in await inbox.read())
    finally:
        await uninterrupted(lease.release())


async def _close(job: Job, crashed: Journal) -> None:
    with suppress(Busy, UnknownRun):
        async with leases.briefly(job.store, crashed.info()) as journal:
            if not journal.end:
                leases.close(journal, "The conversation moved on.")
                await journal.flush()


def _job_for(job: Job, opening: Opening) -> Job:
    """A caller's job, for another's message: without its listeners, or settings of its own."""
    if job.own and {*job.given} != {*(opening.given or ())}:
        job = replace(job, spec=job.own, given=())
    return replace(job, listeners=[job.spec.on_event] if job.spec.on_event else [])
