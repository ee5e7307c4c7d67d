"""A connection that opens when it is needed, rides out a short outage, and never meets a fork."""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakSet

from ponder.core.errors import PonderError, StoreError
from ponder.stores.database import Connection, Database
from ponder.stores.schema import migrate

T = TypeVar("T")

_sessions: WeakSet[Session] = WeakSet()
_registry = threading.Lock()
_closing = threading.Lock()  # of two that close at once, neither would remove SQLite's log


class Outage(StoreError):
    """The database is out of reach, so it is not the work that was at fault."""


class Session:
    def __init__(self, database: Database, retry_seconds: float) -> None:
        self._database = database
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
        message = f"The store at {self._database.name} failed: {' '.join(str(error).split())}"
        connected = self._connection is not None
        self.close()
        if not self._database.may_pass(error):
            raise (StoreError if connected else Outage)(message) from error
        # Patience is per outage, not per call, or each call in the queue would wait in turn.
        self._failing_since = self._failing_since or started
        if time.monotonic() - self._failing_since >= self._retry_seconds:
            raise Outage(message) from error

    def _connect(self) -> Connection:
        connection = self._database.connect()
        try:
            migrate(connection, self._database.name)
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with _closing:
                connection.close()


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
