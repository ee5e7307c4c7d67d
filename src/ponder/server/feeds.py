"""Server-sent events. However many clients follow a run, it is read and encoded once.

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
from contextlib import contextmanager, suppress
from dataclasses import fields
from typing import Any

from ponder.core.codec import dumps
from ponder.core.errors import PonderError
from ponder.core.events import Event, ModelCall, Restart, Step
from ponder.core.messages import Json
from ponder.core.outcome import Outcome
from ponder.core.store import Store
from ponder.runner.leases import find
from ponder.runtime.events import FASTEST, SLOWEST
from ponder.runtime.spec import Listener
from ponder.server import views
from ponder.server.errors import detail
from ponder.server.timeline import Timeline, numbered

PING_SECONDS = 15
_FRAMES_AT_ONCE = 100
_RUN_KEEPS = 1.0  # seconds for which a run's summary will do, as long as its status is the same

_log = logging.getLogger("ponder.server")


class Feeds:
    """The event streams of runs. A run has a feed while it is followed, or advanced here."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._feeds: dict[str, _Feed] = {}
        self._users: Counter[str] = Counter()
        self.closed = False

    async def stream(
        self, run_id: str, after: int, follow: bool, drafts: bool = False
    ) -> AsyncGenerator[bytes, None]:
        with self._use(run_id) as feed:
            client = _Client(after, follow, drafts)
            with feed.serving(client):
                client.done = self.closed
                while chunk := await client.next():
                    yield chunk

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

    def __init__(self, after: int, follow: bool, drafts: bool) -> None:
        self.after, self.follow, self.drafts = after, follow, drafts
        self.joined = self.done = False
        self._frames: deque[bytes] = deque()
        self._ready = asyncio.Event()

    def send(self, frames: Iterable[bytes], *, last: bool = False) -> None:
        if not self.done:
            self._frames.extend(frames)
            self.done = last
            self._ready.set()

    async def next(self) -> bytes:
        """Empty when the stream is over."""
        while not (self._frames or self.done):
            self._ready.clear()
            try:
                async with asyncio.timeout(PING_SECONDS):
                    await self._ready.wait()
            except TimeoutError:
                return b": ping\n\n"
        count = min(len(self._frames), _FRAMES_AT_ONCE)
        return b"".join(self._frames.popleft() for _ in range(count))


class _Feed:
    def __init__(self, store: Store, run_id: str) -> None:
        self.woken = asyncio.Event()
        self.drafts: dict[str, list[Event]] = {}
        """The deltas of the model calls that are under way, by their keys."""
        self._store, self._run_id = store, run_id
        self._clients: set[_Client] = set()
        self._reader: asyncio.Task[None] | None = None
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
            self.woken.set()
            return
        if not event.key or (isinstance(event, Restart) and event.key not in self.drafts):
            if self._clients:  # it corrects a finished model call, so it must not overtake that
                self._held.setdefault("", []).append(event)
                self.woken.set()
            return
        if self._clients and event.key not in self.drafts:
            self._held.setdefault(event.key, [])
            self.woken.set()
        self.drafts.setdefault(event.key, []).append(event)
        if event.key in self._held:
            self._held[event.key].append(event)
        else:
            self._send([event])

    def dismiss(self, *frames: bytes) -> None:
        for client in self._clients:
            client.send(frames, last=True)

    async def _read(self) -> None:
        try:
            reading, pause = _Reading(await Timeline.load(self._store, self._run_id)), FASTEST
            while True:
                self.woken.clear()
                grew = await self._relay(reading)
                pause = FASTEST if grew else min(pause * 2, SLOWEST)
                await asyncio.sleep(FASTEST)  # what a run has told its listeners is stored later
                # Not `wait_for`, which can swallow a cancellation and so leave two readers.
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause - FASTEST):
                        await self.woken.wait()
                if self.woken.is_set():
                    pause = FASTEST
                elif pause == SLOWEST:
                    await find(self._store, self._run_id)
        except Exception as error:
            if not isinstance(error, PonderError):
                _log.exception("The events of run %r could not be read", self._run_id)
            self.dismiss(_frame("error", {"detail": detail(error)}))

    async def _relay(self, reading: _Reading) -> bool:
        """Pass on what the store has gained. Those who were waiting before the read join after."""
        joining = [client for client in self._clients if not client.joined]
        held, state = list(self._held), reading.state
        grew = await reading.timeline.journal.catch_up(self._store)
        async for event_id, event in reading.timeline.unread():
            if isinstance(event, ModelCall) or (isinstance(event, Step) and event.final):
                self._send(self._held.pop(event.key, ()))
            frames = reading.add(event_id, event)
            for client in self._clients:
                if client.joined and event_id > client.after:
                    client.send([frames[client.drafts]])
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
        client.send(frames[client.drafts] for frames in reading.after(client.after))
        reading.report(client)
        for key, deltas in self.drafts.items():
            if key not in self._held:
                client.send(map(_live, [_restart(deltas[0]), *deltas]))

    def _send(self, deltas: Iterable[Event]) -> None:
        if joined := [client for client in self._clients if client.joined]:
            frames = list(map(_live, deltas))
            for client in joined:
                client.send(frames)


class _Reading:
    """A run's frames, as far as it has been read."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self._ids: list[int] = []
        self._frames: list[tuple[bytes, bytes]] = []
        self._run: tuple[object, float, bytes] | None = None

    @property
    def state(self) -> str | None:
        """Changes when the run starts again, pauses or ends."""
        end = self.timeline.journal.end
        return end.key if end else None

    def add(self, event_id: int, event: Event) -> tuple[bytes, bytes]:
        """An event's frame without the drafts that a pack has yet to see, and with them."""
        whole, public = _stored(event_id, event), self.timeline.tracer.without_drafts(event)
        self._ids.append(event_id)
        self._frames.append((whole if public is event else _stored(event_id, public), whole))
        return self._frames[-1]

    def after(self, event_id: int) -> list[tuple[bytes, bytes]]:
        return self._frames[bisect_right(self._ids, event_id) :]

    def report(self, client: _Client) -> None:
        """Tell a client how the run stands, and end its stream if that is all it waited for."""
        journal, now = self.timeline.journal, time.monotonic()
        if not self._run or self._run[0] != self.state or now - self._run[1] > _RUN_KEEPS:
            self._run = self.state, now, _frame("run", views.run(journal))
        status = journal.info().status
        client.send([self._run[2]], last=status == "ok" if client.follow else status != "running")


def _frame(name: str, data: Json) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), dumps(data))


def _stored(event_id: int, event: Event) -> bytes:
    return b"id: %d\n" % event_id + _frame(views.NAMES[type(event)], numbered(event_id, event))


def _live(delta: Event) -> bytes:
    return _frame(views.NAMES[type(delta)], views.event(delta))


def _restart(delta: Event) -> Restart:
    origin = {field.name: getattr(delta, field.name) for field in fields(Event)}
    return Restart(**origin, reason="The reply so far follows.")
