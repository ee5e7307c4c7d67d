"""Journals that last as long as the process."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Reversible, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from ponder.core.errors import UsageError
from ponder.core.store import Lease, RunInfo, RunStatus, lease_name
from ponder.stores import refusals

KEEP = 1000
STEERED = "steered"  # the space whose items each name a run, and go with it


class MemoryStore:
    """A store in this process's memory, for tests and for runs that need not outlive it.

    By default it keeps every thread until you delete it, and the latest 1,000 runs that have no
    thread. With `keep`, it keeps only that many runs in all, so threads forget their early turns.
    It never drops a run that is paused or being written, nor the rest of that run's thread.
    """

    def __init__(self, *, keep: int | None = None) -> None:
        if keep is not None and keep < 0:
            raise UsageError(f"keep is a number of runs, so it can't be {keep}.")
        self._keep = KEEP if keep is None else keep
        self._keeps_threads = keep is None
        self._lock = threading.Lock()
        self._runs: dict[str, RunInfo] = {}
        self._records: dict[str, list[str]] = {}
        self._leases: dict[str, MemoryLease] = {}
        self._by_lease: dict[str, dict[str, None]] = {}  # ordered sets of run ids
        self._by_user: dict[str, dict[str, None]] = {}
        self._items: dict[str | None, dict[str, dict[str, str]]] = {}  # by user, space and key
        self._recent: OrderedDict[str, None] = OrderedDict()
        self._overdue: dict[str, list[str]] = {}  # by lease: no longer recent, but still needed

    async def lease(self, name: str, on_cancel: Callable[[], None]) -> Lease:
        """Take the lease on a run or thread, or raise `Busy` if another writer holds it."""
        lease = MemoryLease(self, name, on_cancel)
        with self._lock:
            if self._leases.setdefault(name, lease) is not lease:
                raise refusals.busy(name)
        return lease

    async def request_cancel(self, name: str) -> None:
        """Ask the holder of a lease, if there is one, to stop its run."""
        if lease := self._leases.get(name):
            lease.on_cancel()

    async def info(self, run_id: str) -> RunInfo | None:
        """Return a run as a listing shows it, or None if the store has no such run."""
        return self._runs.get(run_id)

    async def read(self, run_id: str, start: int = 0) -> list[str]:
        """Return a run's records in order, from position `start`. An unknown run has none."""
        with self._lock:
            return self._records.get(run_id, [])[max(start, 0) :]

    async def read_many(self, run_ids: Iterable[str]) -> dict[str, list[str]]:
        """Return several runs' records by run id. An unknown run has none."""
        with self._lock:
            return {run_id: [*self._records.get(run_id, ())] for run_id in run_ids}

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
        with self._lock:
            runs = self._newest(user, thread)
            found = (r for r in runs if agent in (None, r.agent) and status in (None, r.status))
            return _page(found, limit, offset)

    async def threads(
        self,
        *,
        user: str | None = None,
        agent: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[RunInfo]:
        """List each thread's latest run, newest first, if it matches every filter given."""
        with self._lock:
            runs = (r for r in self._newest(user) if r.thread is not None)
            latest = (r for r in runs if r is next(self._newest(r.user, r.thread)))
            return _page((r for r in latest if agent in (None, r.agent)), limit, offset)

    async def count(self, thread: str, user: str | None = None) -> int:
        """Return how many runs a thread has."""
        return len(self._by_lease.get(lease_name("", thread, user), ()))

    async def items(
        self, user: str | None, space: str, keys: Iterable[str] | None = None
    ) -> dict[str, str]:
        """Return a space's items, or those with `keys`, in the order they were first stored."""
        wanted = None if keys is None else set(keys)
        with self._lock:
            items = self._space(user, space)
            if wanted is None:
                return items.copy()
            found = items.keys() & wanted
            return {key: items[key] for key in (items if len(found) > 1 else found) if key in found}

    async def put(self, user: str | None, space: str, key: str, value: str) -> None:
        """Store an item. It replaces one with the same key."""
        with self._lock:
            self._items.setdefault(user, {}).setdefault(space, {})[key] = value

    async def remove(self, user: str | None, space: str, keys: Iterable[str]) -> None:
        """Remove items, if they exist."""
        doomed = list(keys)
        with self._lock:
            self._remove(user, space, doomed)

    async def erase(self, user: str) -> None:
        """Remove a user's runs and items. A writer of one of their runs loses its lease."""
        with self._lock:
            self._items.pop(user, None)
            runs, threads = [*self._newest(user)], lease_name("", "", user)
            names = {name for name in self._leases if name.startswith(threads)}
            for name in names.union(map(_lease_of, runs)):
                self._leases.pop(name, None)
                self._overdue.pop(name, None)
            for run in runs:
                self._drop(run)

    async def delete(self, run_id: str) -> None:
        """Remove one run. `ponder.stores.delete` also checks its lease and removes its forks."""
        with self._lock:
            if run := self._runs.get(run_id):
                self._drop(run)
                self._drop_overdue(_lease_of(run))

    async def close(self) -> None:
        """Do nothing. The runs stay in memory."""

    def _newest(self, user: str | None, thread: str | None = None) -> Iterator[RunInfo]:
        ids: Reversible[str] = self._runs
        if thread is not None:
            ids = self._by_lease.get(lease_name("", thread, user), {})
        elif user is not None:
            ids = self._by_user.get(user, {})
        return map(self._runs.__getitem__, reversed(ids))

    def _space(self, user: str | None, space: str) -> dict[str, str]:
        return self._items.get(user, {}).get(space, {})

    def _remove(self, user: str | None, space: str, keys: list[str]) -> None:
        for key in keys:
            _discard(self._items.get(user, {}), space, key)
        if not self._items.get(user):
            self._items.pop(user, None)

    def _append(self, lease: MemoryLease, run: RunInfo, seq: int, records: Sequence[str]) -> None:
        with self._lock:
            lease.check()
            stored = self._records.get(run.run_id, [])
            if not 0 <= seq <= len(stored):
                raise refusals.gap(run.run_id, seq)
            if self._runs.get(run.run_id, run).user != run.user:
                raise refusals.foreign(run.run_id)
            resent = stored[seq : seq + len(records)]
            if resent != list(records[: len(resent)]):
                raise refusals.conflict(run.run_id)
            stored.extend(records[len(resent) :])
            self._records[run.run_id] = stored
            self._put(run)
            lease.written[run.run_id] = None

    def _put(self, run: RunInfo) -> None:
        before = self._runs.get(run.run_id)
        if before and before.created != run.created:
            run = replace(run, created=before.created)
        self._runs[run.run_id] = run
        if before and before.thread == run.thread:
            return
        if before:
            _discard(self._by_lease, _lease_of(before), run.run_id)
        elif run.user is not None:
            self._by_user.setdefault(run.user, {})[run.run_id] = None
        self._by_lease.setdefault(_lease_of(run), {})[run.run_id] = None

    def _release(self, lease: MemoryLease) -> None:
        # Runs count from here on, so that a crowd of live ones pushes no conversation out.
        with self._lock:
            if self._leases.get(lease.name) is not lease:
                return
            del self._leases[lease.name]
            for run_id in filter(self._runs.__contains__, lease.written):
                if self._keeps_threads and self._runs[run_id].thread is not None:
                    continue
                self._recent[run_id] = None
                self._recent.move_to_end(run_id)
            self._drop_overdue(lease.name)
            while len(self._recent) > self._keep:
                run_id, _ = self._recent.popitem(last=False)
                name = _lease_of(self._runs[run_id])
                self._overdue.setdefault(name, []).append(run_id)
                self._drop_overdue(name)

    def _drop_overdue(self, name: str) -> None:
        if name not in self._overdue or name in self._leases:
            return
        if any(self._runs[run_id].status == "paused" for run_id in self._by_lease.get(name, ())):
            return
        for run_id in self._overdue.pop(name):
            if run_id in self._runs and run_id not in self._recent:
                self._drop(self._runs[run_id])

    def _drop(self, run: RunInfo) -> None:
        del self._runs[run.run_id], self._records[run.run_id]
        self._recent.pop(run.run_id, None)
        _discard(self._by_lease, _lease_of(run), run.run_id)
        if run.user is not None:
            _discard(self._by_user, run.user, run.run_id)
        if steered := self._space(run.user, STEERED):
            self._remove(run.user, STEERED, [key for key in steered if steered[key] == run.run_id])


class MemoryLease:
    """A lease that never expires, since the store can't outlive its holder's process."""

    def __init__(self, store: MemoryStore, name: str, on_cancel: Callable[[], None]) -> None:
        self._store = store
        self.name = name
        self.on_cancel = on_cancel
        self.written: dict[str, None] = {}

    async def append(self, run: RunInfo, seq: int, records: Sequence[str], *, sync: bool) -> None:
        self._store._append(self, run, seq, records)

    def check(self) -> None:
        if self._store._leases.get(self.name) is not self:
            raise refusals.lost(self.name)

    async def release(self) -> None:
        self._store._release(self)


def _lease_of(run: RunInfo) -> str:
    return lease_name(run.run_id, run.thread, run.user)


def _page(runs: Iterator[RunInfo], limit: int | None, offset: int) -> list[RunInfo]:
    refusals.check_page(limit, offset)
    return list(islice(runs, offset, None if limit is None else offset + limit))


def _discard(groups: dict[str, dict[str, Any]], name: str, member: str) -> None:
    """Take a member from its group, and the group with it if that was the last."""
    groups.get(name, {}).pop(member, None)
    if not groups.get(name):
        groups.pop(name, None)
