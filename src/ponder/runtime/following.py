"""Following a stored run while another process writes it. Deltas are not stored, so none comes."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncGenerator

from ponder.core.errors import UsageError
from ponder.core.events import Event
from ponder.core.prompts import Prompts
from ponder.core.store import Store
from ponder.runtime import history, lifecycle
from ponder.runtime.journal import Journal
from ponder.runtime.records import FORMAT
from ponder.runtime.views import Tracer

FASTEST, SLOWEST = 0.02, 0.5  # seconds between looks at the store


async def follow(
    store: Store, run: str | Journal, position: int = 0, *, past_pauses: bool = False
) -> AsyncGenerator[tuple[int, list[Event]], None]:
    """The events of each record from `position` on, with the position to go on from after them.

    It stops when the run has ended or paused; with `past_pauses`, only when it has ended.
    `run` is an id, or a loaded journal, which is then kept up to date.
    """
    if not isinstance(position, int) or position < 0:
        raise UsageError(f"A position is a whole number from 0 up, not {position!r}.")
    journal, prompts = await lifecycle.load(store, run) if isinstance(run, str) else run, Prompts()
    past = await history.load(store, journal, prompts)
    tracer, traced = Tracer(journal, past.messages(prompts), {}), 0
    while True:
        for record in journal.records[traced:]:
            events = list(tracer.events(record))  # of earlier records too: usage carries over
            traced += 1
            if events and traced > position:
                yield traced, events
        if at_rest(journal, past_pauses):
            return
        await grow(store, journal)


async def wait(store: Store, run_id: str, *, past_pauses: bool = False) -> Journal:
    """A run's journal, once `follow` would stop."""
    journal = await lifecycle.load(store, run_id)
    while not at_rest(journal, past_pauses):
        await grow(store, journal)
    return journal


def at_rest(journal: Journal, past_pauses: bool) -> bool:
    return journal.end is not None and not (past_pauses and journal.end["status"] == "paused")


async def grow(store: Store, journal: Journal) -> None:
    """Wait until the store has more records, and add them. Raises if the run is deleted."""
    pause = FASTEST
    while True:
        await asyncio.sleep(pause)
        if await catch_up(store, journal):
            return
        if pause == SLOWEST:
            await lifecycle.find(store, journal.run_id)
        pause = min(pause * 2, SLOWEST)


async def catch_up(store: Store, journal: Journal) -> bool:
    """Add the records that the store has gained, and say whether there were any."""
    lines = await store.read(journal.run_id, len(journal.records))
    for record in map(json.loads, lines):
        if record.get("format", 0) > FORMAT:
            await lifecycle.load(store, journal.run_id)  # which refuses it, in the usual words
        journal.add(record["kind"], record["key"], **record)
    return bool(lines)
