"""A stored run's events, each with an id that every reader of the store gives it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import TypeVar

from ponder.core.events import Event
from ponder.core.messages import Json
from ponder.core.prompts import Prompts
from ponder.core.store import Store
from ponder.journal.history import load_history
from ponder.journal.log import Journal
from ponder.journal.views import Tracer
from ponder.server import views
from ponder.server.errors import Refusal

E = TypeVar("E", bound=Event)

IDS_PER_RECORD = 10
_STRETCH = 100  # records to trace before other requests get a turn


class Timeline:
    def __init__(self, journal: Journal, tracer: Tracer | None = None) -> None:
        self.journal = journal
        self.tracer = tracer or Tracer(journal, (), {})
        self._traced = 0

    @classmethod
    async def load(cls, store: Store, run_id: str, *, with_requests: bool = False) -> Timeline:
        """Only the requests of model calls need the history of the run's thread."""
        journal, prompts = await Journal.load(store, run_id), Prompts()
        if not with_requests:
            return cls(journal)
        past = await load_history(store, journal, prompts)
        return cls(journal, Tracer(journal, past.messages(prompts), {}, past.work()))

    async def unread(self) -> AsyncIterator[tuple[int, Event]]:
        """The events that this has not given yet, with their ids."""
        for record in self.journal.records[self._traced :]:
            events = list(self.tracer.events(record))
            self._traced += 1
            # Counted back from the last, since a stopped run's answer goes when it is resumed.
            for back, event in enumerate(events, 1 - len(events)):
                yield self._traced * IDS_PER_RECORD + back, event
            if self._traced % _STRETCH == 0:
                await asyncio.sleep(0)

    async def find(self, event_id: int, kind: type[E]) -> E:
        async for found, event in self.unread():
            if found == event_id and isinstance(event, kind):
                return event
        name = views.NAMES[kind]
        raise Refusal(404, f"Run {self.journal.run_id} has no {name} with the id {event_id}.")


def numbered(event_id: int, event: Event) -> Json:
    return {"id": event_id, **views.event(event)}
