"""Reading the other runs of a thread whole, since a summary or an answer hides their sources."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from ponder.core.store import RunInfo, Store, list_runs
from ponder.journal.codec import read_records
from ponder.journal.log import Journal, is_linked


@dataclass
class Thread:
    """The runs around one, each list with the oldest first."""

    earlier: list[Journal] = field(default_factory=list)
    later: list[Journal] = field(default_factory=list)
    """Those that followed it while it was kept open."""
    has_gap: bool = False
    """Some earlier run has been deleted."""


async def read_thread(store: Store, journal: Journal) -> Thread:
    """The runs of a run's thread, and of the threads that this was forked from."""
    start, found = journal.start, {journal.run_id: journal}
    thread, first = Thread(), journal
    name, until = start.thread, math.inf
    while True:
        runs = await list_runs(store, start.user, thread=name) if name is not None else []
        runs = [r for r in runs if r.user == start.user and r.created <= until]
        ids = [run.run_id for run in runs]
        if journal.run_id in ids:
            thread.later += await _read(store, runs[: ids.index(journal.run_id)], found)
        thread.earlier[:0] = earlier = await _read(store, runs, found)
        first = earlier[0] if earlier else first
        follows = first.start.follows
        if not follows or follows["thread"] == name or follows["run_id"] in found:
            break
        name, until = follows["thread"], follows["created"]
    links = filter(None, (each.start.follows for each in found.values()))
    thread.has_gap = not all(
        link["run_id"] in found and is_linked(found[link["run_id"]], link) for link in links
    )
    return thread


async def _read(store: Store, runs: list[RunInfo], found: dict[str, Journal]) -> list[Journal]:
    """The journals of the runs that were not found before. `runs` has the newest first."""
    ids = [run.run_id for run in reversed(runs) if run.run_id not in found]
    stored: dict[str, list[str]] = {}
    if read_many := getattr(store, "read_many", None):
        for at in range(0, len(ids), 256):
            stored |= await read_many(ids[at : at + 256])
    else:
        stored = {run_id: await store.read(run_id) for run_id in ids}
    read = {i: Journal(i, read_records(i, stored[i])) for i in ids if stored.get(i)}
    found |= read
    return [*read.values()]
