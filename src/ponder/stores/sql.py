"""A store in any SQL database."""

from __future__ import annotations

import math
import os
from collections.abc import Callable

from ponder.core.errors import UsageError
from ponder.core.store import Lease, RunInfo, RunStatus
from ponder.stores import journals, refusals
from ponder.stores.database import Database
from ponder.stores.io_threads import IOThread
from ponder.stores.leases import Keeper
from ponder.stores.session import Session

LEASE_SECONDS = 30.0
RETRY_SECONDS = 15.0


class SQLStore:
    """One thread writes and renews leases. Another reads, so a read never waits for a commit."""

    def __init__(self, database: Database, lease_seconds: float, retry_seconds: float) -> None:
        if not 0 < lease_seconds < math.inf:
            raise UsageError(f"lease_seconds must be finite and above 0, not {lease_seconds}.")
        if not retry_seconds >= 0:
            raise UsageError(f"retry_seconds must be 0 or more, not {retry_seconds}.")
        self._database = database
        self._lease_seconds = lease_seconds
        self._retry_seconds = retry_seconds
        self._by_pid: dict[int, tuple[Keeper, IOThread]] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._database.name!r})"

    async def lease(self, name: str, on_cancel: Callable[[], None]) -> Lease:
        return await self._keeper.take(name, on_cancel)

    async def request_cancel(self, name: str) -> None:
        await self._keeper.request_cancel(name)

    async def info(self, run_id: str) -> RunInfo | None:
        return await self._reader.submit(lambda db: journals.info(db, run_id))

    async def read(self, run_id: str, start: int = 0) -> list[str]:
        return await self._reader.submit(lambda db: journals.read(db, run_id, start))

    async def runs(
        self,
        *,
        thread: str | None = None,
        agent: str | None = None,
        status: RunStatus | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[RunInfo]:
        refusals.check_page(limit, offset)
        return await self._reader.submit(
            lambda db: journals.runs(db, thread, agent, status, limit, offset)
        )

    async def delete(self, run_id: str) -> None:
        await self._keeper.writer.submit(lambda db: journals.delete(db, run_id))

    async def close(self) -> None:
        """Let go of connections and threads. Leases that are still held go on being renewed."""
        await self._reader.close()
        await self._keeper.writer.close()

    @property
    def _keeper(self) -> Keeper:
        return self._threads()[0]

    @property
    def _reader(self) -> IOThread:
        return self._threads()[1]

    def _threads(self) -> tuple[Keeper, IOThread]:
        """A forked child gets its own: the parent's threads and leases do not come with it."""
        if threads := self._by_pid.get(os.getpid()):
            return threads
        writing, reading = (Session(self._database, self._retry_seconds) for _ in range(2))
        threads = Keeper(writing, self._lease_seconds), IOThread(reading)
        return self._by_pid.setdefault(os.getpid(), threads)
