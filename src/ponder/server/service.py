"""What all requests share: the store, the agents, and the count of each user's runs."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Annotated, Any
from weakref import WeakValueDictionary

from fastapi import Path

from ponder.agent import Agent
from ponder.core.store import RunInfo, Store, list_runs
from ponder.journal.codec import read_records
from ponder.journal.records import Start
from ponder.server.errors import Refusal
from ponder.server.feeds import Feeds
from ponder.server.inbox import Inbox
from ponder.server.scheduler import Scheduler

RunId = Annotated[str, Path(description="A run's id.")]

RUN = "/runs/{run_id:path}"  # an id that a program chose can have a slash in it

_ORIGINS_KEPT = 100_000  # runs


class Service:
    """Routes reach this through an `Access`, which knows what their caller may do."""

    def __init__(
        self,
        store: Store,
        feeds: Feeds,
        agents: Mapping[str, Agent[Any]],
        schedulers: Mapping[str, Scheduler],
        concurrent_runs: int | None,
    ) -> None:
        self.store, self.feeds, self.inbox = store, feeds, Inbox(store)
        self.agents, self.schedulers = agents, schedulers
        self.quota = Quota(store, concurrent_runs) if concurrent_runs else None
        self._lines: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self._origins: dict[tuple[str, float], str | None] = {}

    async def fork_of(self, run: RunInfo) -> str | None:
        """The id of the run that a fork was taken from. A listing lacks it, so it is read once."""
        key = run.run_id, run.created
        if key not in self._origins:
            first = read_records(run.run_id, (await self.store.read(run.run_id))[:1])
            forks = (each.fork for each in first if isinstance(each, Start))
            if len(self._origins) > _ORIGINS_KEPT:
                self._origins.clear()
            self._origins[key] = next((fork["of"] for fork in forks if fork), None)
        return self._origins[key]

    def line(self, user: str | None, thread: str | None) -> asyncio.Lock:
        """What the messages that wait for a thread queue on, so that they keep their order."""
        return self._lines.setdefault((user, thread), asyncio.Lock())


class Quota:
    """The limit on one user's concurrent runs. The store counts those of other servers too."""

    def __init__(self, store: Store, most: int) -> None:
        self._store, self._most = store, most
        self._starting: dict[str, list[str]] = defaultdict(list)

    @asynccontextmanager
    async def starting(self, user: str, run_id: str) -> AsyncIterator[None]:
        """Hold a place for a run until the store lists it, or refuse the request."""
        starting = self._starting[user]
        ahead = set(starting)
        starting.append(run_id)
        try:
            going = await list_runs(self._store, user, status="running", limit=self._most + 1)
            if len(ahead | {run.run_id for run in going} | {run_id}) > self._most:
                why = f"You have {self._most} runs going. Wait for one to end, or cancel it."
                raise Refusal(429, why, {"Retry-After": "1"})
            yield
        finally:
            starting.remove(run_id)
            if not starting:
                del self._starting[user]
