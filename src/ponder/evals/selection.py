"""Choose stored runs by agent, date, user and sample, and find their places in their threads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import date, datetime, time
from os import PathLike
from typing import Any, TypedDict, cast

from ponder.agent import Agent
from ponder.core.errors import UsageError
from ponder.core.store import RunInfo, Store, lease_name, list_runs
from ponder.journal.codec import digest
from ponder.journal.log import Journal
from ponder.runner.leases import check_user
from ponder.stores import open_store
from ponder.stores.reading import read_only


class Filters(TypedDict, total=False):
    """Which of a store's runs to take. By default, all that have the agent's name."""

    since: date | None
    until: date | None
    """When a run began. A date is a whole day, and with no time zone, times are local."""
    user: str | None
    thread: str | None
    runs: Collection[str] | None
    """The runs with these ids."""
    sample: int | None
    """So many of the matching runs, at random. The same `seed` gives the same ones."""
    seed: int
    agent_name: str | None
    """The name that the agent had in these runs, if it has another now."""


@dataclass(frozen=True, eq=False)
class Place:
    """One run, as a turn of its conversation."""

    thread: Sequence[RunInfo]
    """All the runs of its thread, the oldest first; or the run alone."""
    position: int

    @property
    def info(self) -> RunInfo:
        return self.thread[self.position]


@asynccontextmanager
async def opened(store: Store | str | PathLike[str]) -> AsyncIterator[Store]:
    """A store for a block. One that is opened here is closed, or its threads would stay."""
    if not isinstance(store, str | PathLike):
        yield store
        return
    own = open_store(store)
    try:
        yield own
    finally:
        await own.close()


@asynccontextmanager
async def open_for_reading(
    agent: Agent[Any], store: Store | str | PathLike[str] | None
) -> AsyncIterator[Store]:
    """The store with the old runs: the one that is given, or else the agent's own."""
    view = read_only(cast(Store, agent.store) if store is None else store)
    try:
        yield view
    finally:
        await view.close()


async def select(store: Store, name: str, filters: Filters) -> list[Place]:
    """The matching runs, thread by thread and the oldest first. Raises if there is none."""
    if unknown := filters.keys() - Filters.__optional_keys__:
        raise TypeError(f"Unexpected keyword argument {min(unknown)!r}")
    user, thread, sample = filters.get("user"), filters.get("thread"), filters.get("sample")
    name, ids = filters.get("agent_name") or name, filters.get("runs")
    since, until = _moment(filters.get("since"), time.min), _moment(filters.get("until"), time.max)
    check_user(user)
    if sample is not None and sample < 1:
        raise UsageError("A sample is at least 1 turn.")
    listed = await list_runs(store, user)
    wanted = None if ids is None else {ids} if isinstance(ids, str) else set(ids)
    if wanted and (unknown := wanted - {run.run_id for run in listed}):
        raise UsageError(f"The store has no run {min(unknown)!r}.")
    threads: dict[str, list[RunInfo]] = defaultdict(list)
    for run in reversed(listed):
        threads[lease_name(run.run_id, run.thread, run.user)].append(run)
    places = [
        Place(runs, position)
        for runs in threads.values()
        for position, run in enumerate(runs)
        if run.agent == name
        and thread in (None, run.thread)
        and (wanted is None or run.run_id in wanted)
        and (since is None or run.created >= since)
        and (until is None or run.created <= until)
    ]
    # By a hash, so that a store which has grown meanwhile gives much the same sample.
    drawn = sorted(places, key=lambda each: digest(filters.get("seed", 0), each.info.run_id))
    chosen: set[Place] = set()
    for place in drawn:
        if len(chosen) != sample and await _is_a_turn(store, place.info):
            chosen.add(place)
    if not chosen:
        raise UsageError(_why_none(listed, name, user))
    return [place for place in places if place in chosen]


async def _is_a_turn(store: Store, run: RunInfo) -> bool:
    """Forks, dry runs and undos are someone's work on a turn, and a restart is the same turn."""
    start = (await Journal.load(store, run.run_id)).start
    return not (start.fork or start.dry_run or start.undoes or start.restarts)


def _moment(when: date | None, edge: time) -> float | None:
    if when is None:
        return None
    if not isinstance(when, date):
        raise UsageError(f"since= and until= take a date or a datetime, not {when!r}.")
    return (when if isinstance(when, datetime) else datetime.combine(when, edge)).timestamp()


def _why_none(listed: Sequence[RunInfo], name: str, user: str | None) -> str:
    names = sorted({run.agent for run in listed})
    if not names:
        return "The store has no runs" + ("." if user is None else f" of the user {user!r}.")
    if name in names:
        return f"None of the runs of {name!r} matches the filters."
    return (
        f"The store has no runs of an agent called {name!r}, only of: {', '.join(names[:20])}. "
        "If yours was renamed, give its old name with --agent-name or agent_name."
    )
