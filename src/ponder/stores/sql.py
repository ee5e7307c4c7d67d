"""A store in any SQL database."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable
from typing import TypeVar

from ponder.core.errors import UsageError
from ponder.core.store import Lease, RunInfo, RunStatus
from ponder.stores import items, refusals, tables
from ponder.stores.leases import Keeper, revoke
from ponder.stores.scrubbing import Scrubber
from ponder.stores.session import IOThread, Session
from ponder.stores.tables import Connection, Database

T = TypeVar("T")

LEASE_SECONDS = 30.0
RETRY_SECONDS = 15.0


class SQLStore:
    """What the SQLite and PostgreSQL stores share.

    One thread writes and renews leases. Another reads, so a read never waits for a commit.
    A third runs only while an erased user's text is cleared from the files.
    """

    def __init__(self, database: Database, lease_seconds: float, retry_seconds: float) -> None:
        if not 0 < lease_seconds < math.inf:
            raise UsageError(f"lease_seconds must be finite and above 0, not {lease_seconds}.")
        if not retry_seconds >= 0:
            raise UsageError(f"retry_seconds must be 0 or more, not {retry_seconds}.")
        self._database = database
        self._lease_seconds = lease_seconds
        self._retry_seconds = retry_seconds
        self._by_pid: dict[int, tuple[Keeper, IOThread, Scrubber]] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._database.name!r})"

    async def lease(self, name: str, on_cancel: Callable[[], None]) -> Lease:
        """Take the lease on a run or thread, or raise `Busy` if another writer holds it."""
        return await self._keeper.take(name, on_cancel)

    async def request_cancel(self, name: str) -> None:
        """Ask the holder of a lease, if there is one, to stop its run."""
        await self._keeper.request_cancel(name)

    async def info(self, run_id: str) -> RunInfo | None:
        """Return a run as a listing shows it, or None if the store has no such run."""
        return await self._reader.submit(lambda db: tables.read_info(db, run_id))

    async def read(self, run_id: str, start: int = 0) -> list[str]:
        """Return a run's records in order, from position `start`. An unknown run has none."""
        return await self._reader.submit(lambda db: tables.read_records(db, run_id, start))

    async def read_many(self, run_ids: Iterable[str]) -> dict[str, list[str]]:
        """Return several runs' records by run id, in one query. An unknown run has none."""
        wanted = list(run_ids)
        return await self._reader.submit(lambda db: tables.read_journals(db, wanted))

    async def _alike(self, run: RunInfo) -> list[tuple[RunInfo, str]]:
        """The runs with this one's agent and task, each with its first record. For upkeep."""
        return await self._reader.submit(lambda db: tables.list_alike(db, run))

    async def runs(
        self,
        *,
        thread: str | None = None,
        agent: str | None = None,
        status: RunStatus | None = None,
        limit: int | None = None,
        offset: int = 0,
        user: str | None = None,
    ) -> list[RunInfo]:
        """List the runs that match every filter given, newest first."""
        refusals.check_page(limit, offset)
        only_latest = thread is not None and (agent, status, limit, offset) == (None, None, 1, 0)
        read = self._glance if only_latest else self._reader.submit
        return await read(
            lambda db: tables.list_runs(db, user, thread, agent, status, limit, offset)
        )

    async def threads(
        self,
        *,
        user: str | None = None,
        agent: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[RunInfo]:
        """List each thread's latest run, newest first, if it matches every filter given."""
        refusals.check_page(limit, offset)
        return await self._reader.submit(
            lambda db: tables.list_threads(db, user, agent, limit, offset)
        )

    async def count(self, thread: str, user: str | None = None) -> int:
        """Return how many runs a thread has."""
        return await self._glance(lambda db: tables.count_runs(db, user, thread))

    async def items(
        self, user: str | None, space: str, keys: Iterable[str] | None = None
    ) -> dict[str, str]:
        """Return a space's items, or those with `keys`, in the order they were first stored."""
        wanted = None if keys is None else list(keys)
        if self._reader.session.read_now(lambda db: items.is_empty(db, user, space)):
            return {}
        return await self._reader.submit(lambda db: items.read(db, user, space, wanted))

    async def put(self, user: str | None, space: str, key: str, value: str) -> None:
        """Store an item and flush it to disk. It replaces one with the same key."""
        await self._keeper.writer.submit(
            lambda db: items.put(db, user, space, key, value), sync=True
        )

    async def remove(self, user: str | None, space: str, keys: Iterable[str]) -> None:
        """Remove items, if they exist."""
        if doomed := list(keys):
            await self._delete(lambda db: items.remove(db, user, space, doomed), sync=True)

    async def delete(self, run_id: str) -> None:
        """Remove one run. `ponder.stores.delete` also checks its lease and removes its forks."""

        def work(db: Connection) -> None:
            items.remove_steered(db, run_id)
            tables.delete_runs(db, "run_id", run_id)

        await self._delete(work, sync=False)

    async def erase(self, user: str) -> None:
        """Remove a user's runs and items, and clear their text from the database's files.

        A writer of one of their runs loses its lease. If this raises `StoreError`, call it again.
        """

        def work(db: Connection) -> list[str]:
            tokens = revoke(db, user)
            tables.delete_runs(db, "user_id", user)
            items.remove_all(db, user)
            return tokens

        for token in await self._delete(work, sync=True):
            if lease := self._keeper.leases.get(token):
                lease.end()
        await self._scrubber.scrub()

    async def close(self) -> None:
        """Close connections and threads. Leases that are still held go on being renewed."""
        await self._reader.close()
        await self._scrubber.close()
        await self._keeper.writer.close()

    async def _glance(self, work: Callable[[Connection], T]) -> T:
        """Do a read that in a local file takes less time than handing it to the thread."""
        found = self._reader.session.read_now(work)
        return await self._reader.submit(work) if found is None else found

    async def _delete(self, work: Callable[[Connection], T], *, sync: bool) -> T:
        """Commit `work`, and have the text that it deletes cleared from the log soon after."""
        writer = self._keeper.writer

        def noted(db: Connection) -> T:
            writer.session.has_deleted = True
            return work(db)

        return await writer.submit(noted, sync=sync)

    @property
    def _keeper(self) -> Keeper:
        return self._threads()[0]

    @property
    def _reader(self) -> IOThread:
        return self._threads()[1]

    @property
    def _scrubber(self) -> Scrubber:
        return self._threads()[2]

    def _threads(self) -> tuple[Keeper, IOThread, Scrubber]:
        """A forked child gets its own: the parent's threads and leases do not come with it."""
        if threads := self._by_pid.get(os.getpid()):
            return threads
        patience = self._retry_seconds
        writing, reading, scrubbing = (Session(self._database, patience) for _ in range(3))
        threads = (
            Keeper(writing, self._lease_seconds),
            IOThread(reading),
            Scrubber(scrubbing, patience),
        )
        return self._by_pid.setdefault(os.getpid(), threads)
