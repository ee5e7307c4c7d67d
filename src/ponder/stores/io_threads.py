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
class Errand:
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


class IOThread:
    """Does errands in the order given. Its thread and connection come and go with the work."""

    def __init__(self, session: Session, chore: Chore | None = None) -> None:
        self._session = session
        self._chore = chore
        self._errands: SimpleQueue[Errand] = SimpleQueue()
        self._lock = threading.Lock()
        self._serving = False

    def submit(self, work: Callable[[Connection], T], *, sync: bool = False) -> asyncio.Future[T]:
        """Queue `work`. It is done even if the future is cancelled."""
        errand = Errand(work, sync, asyncio.get_running_loop().create_future())
        with self._lock:
            if not self._serving:
                threading.Thread(target=self._serve, name="ponder-store", daemon=True).start()
                self._serving = True
            self._errands.put(errand)
        return errand.future

    async def close(self) -> None:
        if self._serving:
            await self.submit(_close)

    def _serve(self) -> None:
        interval = self._chore.interval if self._chore else IDLE_SECONDS
        last_errand = last_chore = time.monotonic()
        while True:
            errands = self._take(timeout=last_chore + interval - time.monotonic())
            if work := [errand for errand in errands if errand.work is not _close]:
                self._do(work)
                last_errand = time.monotonic()
            closing = len(work) < len(errands)
            idle = time.monotonic() - last_errand >= IDLE_SECONDS and not self._has_chore()
            retired = (closing or idle) and self._retire()
            _answer(errands)
            if retired:
                return
            if time.monotonic() - last_chore >= interval:
                last_chore = time.monotonic()
                if self._chore and self._chore.needed():
                    self._chore.run(self._session)

    def _take(self, timeout: float) -> list[Errand]:
        try:
            errands = [self._errands.get(timeout=max(timeout, 0))]
        except Empty:
            return []
        while len(errands) < MAX_BATCH and not self._errands.empty():
            errands.append(self._errands.get())
        return errands

    def _do(self, errands: list[Errand]) -> None:
        for errand in errands:
            try:
                errand.result = self._session.run(errand.work)
            except Exception as error:
                errand.error = error

    def _has_chore(self) -> bool:
        return self._chore is not None and self._chore.needed()

    def _retire(self) -> bool:
        self._session.close()
        with self._lock:
            self._serving = not self._errands.empty() or self._has_chore()
            return not self._serving


class Writer(IOThread):
    """Commits all the errands that are waiting in one transaction."""

    def _do(self, errands: list[Errand]) -> None:
        try:
            self._session.run(lambda db: _commit(db, errands))
        except Exception as error:
            if len(errands) == 1 or isinstance(error, Outage):
                _fail(errands, error)
            else:  # one errand's fault must not fail the others, so halve until it is alone
                self._do(errands[: len(errands) // 2])
                self._do(errands[len(errands) // 2 :])


def _commit(db: Connection, errands: list[Errand]) -> None:
    with db.transaction(sync=any(errand.sync for errand in errands)):
        for errand in errands:
            errand.result = errand.work(db)


def _fail(errands: list[Errand], error: Exception) -> None:
    for errand in errands:
        errand.error = copy(error)  # each is raised with a traceback of its own
        errand.error.__cause__ = error.__cause__


def _close(db: Connection) -> None:
    """Not work, but the sign that a thread should close."""


def _answer(errands: list[Errand]) -> None:
    """Wake each event loop once, however many of the errands are its own."""
    by_loop: dict[asyncio.AbstractEventLoop, list[Errand]] = {}
    for errand in errands:
        by_loop.setdefault(errand.future.get_loop(), []).append(errand)
    for loop, its_errands in by_loop.items():
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(_resolve, its_errands)


def _resolve(errands: list[Errand]) -> None:
    for errand in errands:
        if errand.future.cancelled():
            continue
        if errand.error:
            errand.future.set_exception(errand.error)
        else:
            errand.future.set_result(errand.result)
