"""Journals that last as long as the process."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice

from ponder.core.errors import UsageError
from ponder.core.store import Lease, RunInfo, RunStatus, lease_name
from ponder.stores import refusals

KEEP = 1000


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
    ) -> list[RunInfo]:
        """List the runs that match every filter given, newest first."""
        if min(offset, limit or 0) < 0:
            raise refusals.bad_page(limit, offset)
        with self._lock:
            ids = self._runs if thread is None else self._by_lease.get(lease_name("", thread), {})
            runs = (self._runs[run_id] for run_id in reversed(ids))
            found = (r for r in runs if agent in (None, r.agent) and status in (None, r.status))
            return list(islice(found, offset, None if limit is None else offset + limit))

    async def delete(self, run_id: str) -> None:
        """Remove one run. `ponder.stores.delete` also checks its lease and removes its forks."""
        with self._lock:
            if run := self._runs.get(run_id):
                self._drop(run)
                self._drop_overdue(_lease_of(run))

    async def close(self) -> None:
        """Do nothing. The runs stay in memory."""

    def _append(self, lease: MemoryLease, run: RunInfo, seq: int, records: Sequence[str]) -> None:
        with self._lock:
            lease.check()
            stored = self._records.get(run.run_id, [])
            if not 0 <= seq <= len(stored):
                raise refusals.gap(run.run_id, seq)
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
            self._unlist(before)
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
        self._unlist(run)

    def _unlist(self, run: RunInfo) -> None:
        name = _lease_of(run)
        del self._by_lease[name][run.run_id]
        if not self._by_lease[name]:
            del self._by_lease[name]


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
    return lease_name(run.run_id, run.thread)
