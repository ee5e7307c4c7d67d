"""Following runs. However many clients follow one, it is read and encoded once.

An event with an id always comes from the store, so a crash can't take back what a client has
seen, and any server can go on from that id. Only deltas come straight from a run.
"""

from __future__ import annotations

import asyncio
import logging
import time
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, TypeAlias

from ponder.core.codec import dumps
from ponder.core.errors import PonderError
from ponder.core.events import Event, ModelCall, Restart, Step
from ponder.core.messages import Json
from ponder.core.outcome import Outcome
from ponder.core.store import Store
from ponder.journal.log import Journal
from ponder.runner.leases import find
from ponder.runtime.events import FASTEST, SLOWEST
from ponder.runtime.spec import Listener
from ponder.server import views
from ponder.server.errors import detail
from ponder.server.timeline import Timeline, numbered

PING_SECONDS = 15
PING = b": ping\n\n"
_UPDATES_AT_ONCE = 100
_RUN_KEEPS = 1.0  # seconds for which a run's summary will do, as long as its status is the same

_log = logging.getLogger("ponder.server")


@dataclass(eq=False)
class Entry:
    """An event of a run. A stored one has an id, and a delta has none."""

    event: Event
    id: int | None = None
    held: bool = False
    """It comes from an agent whose words a pack or a person must pass."""

    @cached_property
    def frame(self) -> bytes:
        name = views.NAMES[type(self.event)]
        if self.id is None:
            return _frame(name, views.event(self.event))
        return b"id: %d\n" % self.id + _frame(name, numbered(self.id, self.event))


@dataclass(eq=False)
class Standing:
    """How a run stood once the entries before this had happened. Its journal has the drafts."""

    journal: Journal

    @cached_property
    def frame(self) -> bytes:
        return _frame("run", views.run(self.journal))


Update: TypeAlias = Entry | Standing


class Feeds:
    """The event streams of runs. A run has a feed while it is followed, or advanced here."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._feeds: dict[str, _Feed] = {}
        self._users: Counter[str] = Counter()
        self.closed = False

    async def follow(
        self, run_id: str, after: int = 0, *, until_ok: bool = False, drafts: bool = False
    ) -> AsyncGenerator[list[Update], None]:
        """A run's stored events after the id `after`, how it stands, and then all that happens.

        Each list has what is ready; an empty one means that nothing has happened for a while.
        The last update is the `Standing` of a run that has ended or paused, unless the server is
        stopping. Raises what kept the run from being read, such as `UnknownRun`.

        Args:
            until_ok: Go on past a pause, a stop or an error.
            drafts: Include the text that a pack has yet to mask or a person to review.
        """
        with self._use(run_id) as feed:
            client = _Client(after, until_ok, drafts)
            with feed.serving(client):
                client.done = self.closed
                while (updates := await client.next()) is not None:
                    yield updates

    async def stream(
        self, run_id: str, after: int, follow: bool, drafts: bool = False
    ) -> AsyncGenerator[bytes, None]:
        """What `follow` gives, as server-sent events."""
        try:
            async with aclosing(self.follow(run_id, after, until_ok=follow, drafts=drafts)) as feed:
                async for updates in feed:
                    yield b"".join(update.frame for update in updates) or PING
        except Exception as error:
            yield _frame("error", {"detail": detail(error, for_operator=True)})

    @contextmanager
    def listening(self, run_id: str) -> Iterator[Listener]:
        with self._use(run_id) as feed:
            try:
                yield feed.hear
            finally:
                feed.drafts.clear()
                feed.woken.set()

    def close(self) -> None:
        """End every stream, so that the server can stop. Their clients will come back."""
        self.closed = True
        for feed in self._feeds.values():
            feed.dismiss()

    @contextmanager
    def _use(self, run_id: str) -> Iterator[_Feed]:
        self._users[run_id] += 1
        try:
            yield self._feeds.setdefault(run_id, _Feed(self._store, run_id))
        finally:
            self._users[run_id] -= 1
            if not self._users[run_id]:
                del self._users[run_id], self._feeds[run_id]


class _Client:
    """What one connection has yet to be sent. A slow one holds up nobody else."""

    def __init__(self, after: int, until_ok: bool, drafts: bool) -> None:
        self.after, self.until_ok, self.drafts = after, until_ok, drafts
        self.joined = self.done = False
        self._updates: deque[Update] = deque()
        self._error: Exception | None = None
        self._ready = asyncio.Event()

    def send(
        self, updates: Iterable[Update], *, last: bool = False, error: Exception | None = None
    ) -> None:
        if not self.done:
            self._updates.extend(updates)
            self.done, self._error = last, error
            self._ready.set()

    async def next(self) -> list[Update] | None:
        """None when the stream is over."""
        while not (self._updates or self.done):
            self._ready.clear()
            try:
                async with asyncio.timeout(PING_SECONDS):
                    await self._ready.wait()
            except TimeoutError:
                return []
        if self._error and not self._updates:
            raise self._error
        count = min(len(self._updates), _UPDATES_AT_ONCE)
        return [self._updates.popleft() for _ in range(count)] or None


class _Feed:
    def __init__(self, store: Store, run_id: str) -> None:
        self.woken = asyncio.Event()
        self.drafts: dict[str, list[Event]] = {}
        """The deltas of the model calls that are under way, by their keys."""
        self._store, self._run_id = store, run_id
        self._clients: set[_Client] = set()
        self._reader: asyncio.Task[None] | None = None
        self._hurry = asyncio.Event()  # a reply's first delta or its end waits for the next read
        self._held: dict[str, list[Event]] = {}  # deltas that must not overtake stored events

    @contextmanager
    def serving(self, client: _Client) -> Iterator[None]:
        self._clients.add(client)
        self.woken.set()
        if self._reader is None or self._reader.done():
            self._reader = asyncio.create_task(self._read())
        try:
            yield
        finally:
            self._clients.remove(client)
            if not self._clients:
                self._reader.cancel()
                self._reader = None
                self._held.clear()

    def hear(self, event: Event | Outcome[Any]) -> None:
        if isinstance(event, Outcome) or type(event) not in views.LIVE:
            if isinstance(event, ModelCall):
                self.drafts.pop(event.key, None)
            elif isinstance(event, Outcome):
                self._hurry.set()
            self.woken.set()
            return
        if not event.key or (isinstance(event, Restart) and event.key not in self.drafts):
            if self._clients:  # it corrects a finished model call, so it must not overtake that
                self._held.setdefault("", []).append(event)
                self.woken.set()
            return
        if self._clients and event.key not in self.drafts:
            self._held.setdefault(event.key, [])
            self._hurry.set()
            self.woken.set()
        self.drafts.setdefault(event.key, []).append(event)
        if event.key in self._held:
            self._held[event.key].append(event)
        else:
            self._send([event])

    def dismiss(self, error: Exception | None = None) -> None:
        for client in self._clients:
            client.send((), last=True, error=error)

    async def _read(self) -> None:
        try:
            reading, pause = _Reading(await Timeline.load(self._store, self._run_id)), FASTEST
            while True:
                self.woken.clear()
                self._hurry.clear()
                grew = await self._relay(reading)
                pause = FASTEST if grew else min(pause * 2, SLOWEST)
                await _wait(self._hurry, FASTEST)  # what a run tells its listeners is stored later
                await _wait(self.woken, pause - FASTEST)
                if self.woken.is_set():
                    pause = FASTEST
                elif pause == SLOWEST:
                    await find(self._store, self._run_id)
        except Exception as error:
            if not isinstance(error, PonderError):
                _log.exception("The events of run %r could not be read", self._run_id)
            self.dismiss(error)

    async def _relay(self, reading: _Reading) -> bool:
        """Pass on what the store has gained. Those who were waiting before the read join after."""
        joining = [client for client in self._clients if not client.joined]
        held, state = list(self._held), reading.state
        grew = await reading.timeline.journal.catch_up(self._store)
        async for event_id, event in reading.timeline.unread():
            if isinstance(event, ModelCall) or (isinstance(event, Step) and event.final):
                self._send(self._held.pop(event.key, ()))
            entries = reading.add(event_id, event)
            for client in self._clients:
                if client.joined and event_id > client.after:
                    client.send([entries[client.drafts]])
        if reading.state != state:
            for client in self._clients:
                if client.joined:
                    reading.report(client)
        for client in joining:
            self._join(client, reading)
        for key in held:
            self._send(self._held.pop(key, ()))
        return grew

    def _join(self, client: _Client, reading: _Reading) -> None:
        client.joined = True
        client.send(entries[client.drafts] for entries in reading.after(client.after))
        reading.report(client)
        for key, deltas in self.drafts.items():
            if key not in self._held:
                client.send(map(Entry, [_restart(deltas[0]), *deltas]))

    def _send(self, deltas: Iterable[Event]) -> None:
        if joined := [client for client in self._clients if client.joined]:
            entries = list(map(Entry, deltas))
            for client in joined:
                client.send(entries)


class _Reading:
    """A run's entries, as far as it has been read."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self._ids: list[int] = []
        self._entries: list[tuple[Entry, Entry]] = []
        self._run: tuple[object, float, Standing] | None = None

    @property
    def state(self) -> str | None:
        """Changes when the run starts again, pauses or ends."""
        end = self.timeline.journal.end
        return end.key if end else None

    def add(self, event_id: int, event: Event) -> tuple[Entry, Entry]:
        """An event's entry without the drafts that a pack has yet to see, and with them."""
        held = self.timeline.journal.is_held(event.key)
        whole, public = Entry(event, event_id, held), self.timeline.tracer.without_drafts(event)
        self._ids.append(event_id)
        self._entries.append((whole if public is event else Entry(public, event_id, held), whole))
        return self._entries[-1]

    def after(self, event_id: int) -> list[tuple[Entry, Entry]]:
        return self._entries[bisect_right(self._ids, event_id) :]

    def report(self, client: _Client) -> None:
        """Tell a client how the run stands, and end its stream if that is all it waited for."""
        journal, now = self.timeline.journal, time.monotonic()
        if not self._run or self._run[0] != self.state or now - self._run[1] > _RUN_KEEPS:
            self._run = self.state, now, Standing(journal.copy())
        status = journal.info().status
        last = status == "ok" if client.until_ok else status != "running"
        client.send([self._run[2]], last=last)


async def _wait(event: asyncio.Event, seconds: float) -> None:
    # Not `wait_for`, which can swallow a cancellation and so leave two readers.
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def _frame(name: str, data: Json) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), dumps(data))


def _restart(delta: Event) -> Restart:
    origin = {field.name: getattr(delta, field.name) for field in fields(Event)}
    return Restart(**origin, reason="The reply so far follows.")
