"""Threads that do a store's I/O for any number of event loops."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar

from ponder.stores.database import Connection
from ponder.stores.session import Outage, Session

T = TypeVar("T")

IDLE_SECONDS = 10.0
MAX_BATCH = 256


@dataclass(slots=True)
class Job:
    work: Callable[[Connection], Any]
    sync: bool
    future: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None


class Chore(Protocol):
    """Work that comes round every `interval` seconds, for as long as it is `needed`."""

    interval: float

    def needed(self) -> bool: ...

    def run(self, session: Session) -> None: ...


class Worker:
    """Does jobs in the order given. Its thread and connection come and go with the work."""

    def __init__(self, session: Session, chore: Chore | None = None) -> None:
        self._session = session
        self._chore = chore
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._lock = threading.Lock()
        self._serving = False

    def submit(self, work: Callable[[Connection], T], *, sync: bool = False) -> asyncio.Future[T]:
        """Queue `work`. It is done even if the future is cancelled."""
        job = Job(work, sync, asyncio.get_running_loop().create_future())
        with self._lock:
            if not self._serving:
                threading.Thread(target=self._serve, name="ponder-store", daemon=True).start()
                self._serving = True
            self._jobs.put(job)
        return job.future

    async def close(self) -> None:
        if self._serving:
            await self.submit(_close)

    def _serve(self) -> None:
        interval = self._chore.interval if self._chore else IDLE_SECONDS
        last_job = last_chore = time.monotonic()
        while True:
            jobs = self._take(timeout=last_chore + interval - time.monotonic())
            if work := [job for job in jobs if job.work is not _close]:
                self._do(work)
                last_job = time.monotonic()
            closing = len(work) < len(jobs)
            idle = time.monotonic() - last_job >= IDLE_SECONDS and not self._has_chore()
            retired = (closing or idle) and self._retire()
            _answer(jobs)
            if retired:
                return
            if time.monotonic() - last_chore >= interval:
                last_chore = time.monotonic()
                if self._chore and self._chore.needed():
                    self._chore.run(self._session)

    def _take(self, timeout: float) -> list[Job]:
        try:
            jobs = [self._jobs.get(timeout=max(timeout, 0))]
        except Empty:
            return []
        while len(jobs) < MAX_BATCH and not self._jobs.empty():
            jobs.append(self._jobs.get())
        return jobs

    def _do(self, jobs: list[Job]) -> None:
        for job in jobs:
            try:
                job.result = self._session.run(job.work)
            except Exception as error:
                job.error = error

    def _has_chore(self) -> bool:
        return self._chore is not None and self._chore.needed()

    def _retire(self) -> bool:
        self._session.close()
        with self._lock:
            self._serving = not self._jobs.empty() or self._has_chore()
            return not self._serving


class Writer(Worker):
    """Commits all the jobs that are waiting in one transaction."""

    def _do(self, jobs: list[Job]) -> None:
        try:
            self._session.run(lambda db: _commit(db, jobs))
        except Exception as error:
            if len(jobs) == 1 or isinstance(error, Outage):
                _fail(jobs, error)
            else:  # one job's fault must not fail the others, so halve until it is alone
                self._do(jobs[: len(jobs) // 2])
                self._do(jobs[len(jobs) // 2 :])


def _commit(db: Connection, jobs: list[Job]) -> None:
    with db.transaction(sync=any(job.sync for job in jobs)):
        for job in jobs:
            job.result = job.work(db)


def _fail(jobs: list[Job], error: Exception) -> None:
    for job in jobs:
        job.error = copy(error)  # each is raised with a traceback of its own
        job.error.__cause__ = error.__cause__


def _close(db: Connection) -> None:
    """Not work, but the sign that a worker should close."""


def _answer(jobs: list[Job]) -> None:
    """Wake each event loop once, however many of the jobs are its own."""
    by_loop: dict[asyncio.AbstractEventLoop, list[Job]] = {}
    for job in jobs:
        by_loop.setdefault(job.future.get_loop(), []).append(job)
    for loop, its_jobs in by_loop.items():
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(_resolve, its_jobs)


def _resolve(jobs: list[Job]) -> None:
    for job in jobs:
        if job.future.cancelled():
            continue
        if job.error:
            job.future.set_exception(job.error)
        else:
            job.future.set_result(job.result)
