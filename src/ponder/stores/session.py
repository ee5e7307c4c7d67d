"""A SQL store's connections, and the threads that use them on behalf of event loops."""

from __future__ import annotations

import asyncio
import atexit
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

from ponder.core.errors import PonderError, StoreError
from ponder.stores.migrations import migrate
from ponder.stores.tables import Connection, Database

T = TypeVar("T")

IDLE_SECONDS = 10.0
MAX_BATCH = 256
MAX_DIRECT = 64  # direct writes in a row; only the thread's commits checkpoint SQLite's log

_sessions: WeakSet[Session] = WeakSet()
_registry = threading.Lock()
_closing = threading.Lock()  # of two that close at once, neither would remove SQLite's log


class Outage(StoreError):
    """The database can't be reached, so no one statement is at fault."""


class Session:
    """A connection that opens on first use, retries through an outage, and closes at a fork."""

    def __init__(self, database: Database, retry_seconds: float) -> None:
        self.database = database
        self.has_deleted = False  # and the database's log may still hold the text
        self._retry_seconds = retry_seconds
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._failing_since: float | None = None
        with _registry:
            _sessions.add(self)

    def run(self, work: Callable[[Connection], T]) -> T:
        """Do `work`, which must be safe to repeat: a commit can land and its answer be lost."""
        pause = 0.01
        while True:
            started = time.monotonic()
            try:
                return self._attempt(work)
            except PonderError:
                self._failing_since = None
                raise
            except Exception as error:
                self._raise_unless_passing(error, started)
            time.sleep(pause)
            pause = min(pause * 2, 0.25)

    def try_now(self, work: Callable[[Connection], Any]) -> bool:
        """Commit `work` on the calling thread, and return False if that can't be done at once."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            db = self._connection
            if db is None or db.is_stale():
                return False
            with db.transaction(sync=False, direct=True):
                work(db)
        except Exception:  # the writer thread tries again, and reports what goes wrong
            return False
        finally:
            self._lock.release()
        return True

    def read_now(self, work: Callable[[Connection], T]) -> T | None:
        """Do a small read on the calling thread, and return None if it would have to wait."""
        if not (self.database.is_local and self._lock.acquire(blocking=False)):
            return None
        try:
            db = self._connection
            return None if db is None or db.is_stale() else work(db)
        except Exception:  # the reader thread tries again, and reports what goes wrong
            return None
        finally:
            self._lock.release()

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _attempt(self, work: Callable[[Connection], T]) -> T:
        with self._lock:
            if self._connection and self._connection.is_stale():
                self._disconnect()
            result = work(self._connection or self._connect())
        self._failing_since = None
        return result

    def _raise_unless_passing(self, error: Exception, started: float) -> None:
        message = f"The store at {self.database.name} failed: {' '.join(str(error).split())}"
        connected = self._connection is not None
        self.close()
        if not self.database.may_pass(error):
            raise (StoreError if connected else Outage)(message) from error
        # Patience is per outage, not per call, or each call in the queue would wait in turn.
        self._failing_since = self._failing_since or started
        if time.monotonic() - self._failing_since >= self._retry_seconds:
            raise Outage(message) from error

    def _connect(self) -> Connection:
        connection = self.database.connect()
        try:
            migrate(connection, self.database.name)
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            if self.has_deleted:
                with suppress(Exception):  # it must close, even if it is broken
                    connection.clear_log()
            with _closing:
                connection.close()


@dataclass(slots=True)
class Job:
    """Work that is queued for a thread, with the future that gets its result."""

    work: Callable[[Connection], Any]
    sync: bool
    future: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None


class Chore(Protocol):
    """Periodic work, done every `interval` seconds for as long as it is `needed`."""

    interval: float

    def needed(self) -> bool: ...

    def run(self, session: Session) -> None: ...


class IOThread:
    """Runs queued work in order. The thread and its connection close when they are idle."""

    def __init__(self, session: Session, chore: Chore | None = None) -> None:
        self.session = session
        self._chore = chore
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._lock = threading.Lock()
        self._serving = False
        self._unfinished = 0

    def submit(self, work: Callable[[Connection], T], *, sync: bool = False) -> asyncio.Future[T]:
        """Queue `work`. It is done even if the future is cancelled."""
        job = Job(work, sync, asyncio.get_running_loop().create_future())
        with self._lock:
            if not self._serving:
                threading.Thread(target=self._serve, name="ponder-store", daemon=True).start()
                self._serving = True
            self._unfinished += 1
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
            with self._lock:
                self._unfinished -= len(jobs)
            _answer(jobs)
            if retired:
                return
            if time.monotonic() - last_chore >= interval:
                last_chore = time.monotonic()
                if self._chore and self._chore.needed():
                    self._chore.run(self.session)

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
                job.result = self.session.run(job.work)
            except Exception as error:
                job.error = error

    def _has_chore(self) -> bool:
        return self._chore is not None and self._chore.needed()

    def _retire(self) -> bool:
        self.session.close()
        self.session.has_deleted = False  # closing made the last attempt to clear the log
        with self._lock:
            self._serving = not self._jobs.empty() or self._has_chore()
            return not self._serving


class Writer(IOThread):
    """Commits all the jobs that are waiting in one transaction."""

    _direct = 0

    def try_now(self, work: Callable[[Connection], Any]) -> bool:
        """Commit `work` without the thread, if that needs no wait. Returns whether it did.

        An unflushed commit to a local file takes less time than handing it over and back.
        """
        with self._lock:
            idle = self._serving and not self._unfinished  # earlier work must be written first
        if not (idle and self.session.database.is_local) or self._direct >= MAX_DIRECT:
            return False
        self._direct += 1
        return self.session.try_now(work)

    def _do(self, jobs: list[Job]) -> None:
        self._direct = 0
        try:
            self.session.run(lambda db: _commit(db, jobs))
        except Exception as error:
            if len(jobs) == 1 or isinstance(error, Outage):
                fail(jobs, error)
            else:  # one job's fault must not fail the others, so halve until it is alone
                self._do(jobs[: len(jobs) // 2])
                self._do(jobs[len(jobs) // 2 :])


def _commit(db: Connection, jobs: list[Job]) -> None:
    with db.transaction(sync=any(job.sync for job in jobs)):
        for job in jobs:
            job.result = job.work(db)


def fail(jobs: list[Job], error: Exception) -> None:
    for job in jobs:
        job.error = copy(error)  # each is raised with a traceback of its own
        job.error.__cause__ = error.__cause__


def _close(db: Connection) -> None:
    """A job with this as its work tells the thread to close."""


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


@atexit.register
def _close_all() -> None:
    for session in list(_sessions):
        if session._lock.acquire(timeout=2):
            session._disconnect()
            session._lock.release()


_forking: list[Session] = []


def _before_fork() -> None:
    # A child that merely inherits an open SQLite file believes that it holds the parent's locks.
    _registry.acquire()
    _forking.extend(_sessions)
    for session in _forking:
        session._lock.acquire()
        session._disconnect()


def _after_fork() -> None:
    while _forking:
        _forking.pop()._lock.release()
    _registry.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
