"""Taking turns. A model may serve several event loops, which asyncio's own locks can't."""

from __future__ import annotations

import asyncio
import threading
import time
from collections import deque
from concurrent.futures import Future


class Gate:
    """Admits a number of callers at once, in the order in which they came."""

    def __init__(self, places: float) -> None:
        self._free = places
        self._queue: deque[Future[None]] = deque()
        self._lock = threading.Lock()

    async def __aenter__(self) -> None:
        with self._lock:
            if self._free >= 1:
                self._free -= 1
                return
            self._queue.append(turn := Future[None]())
        try:
            await asyncio.wrap_future(turn)
        except asyncio.CancelledError:
            if not turn.cancel():  # the place was already ours
                await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        with self._lock:
            while self._queue:
                if (turn := self._queue.popleft()).set_running_or_notify_cancel():
                    turn.set_result(None)
                    return
            self._free += 1


class Pace:
    """Keeps the starts of requests evenly apart."""

    def __init__(self, per_minute: float) -> None:
        self._gap, self._next = 60 / per_minute, 0.0
        self._gate = Gate(1)

    async def wait(self) -> None:
        async with self._gate:
            await asyncio.sleep(self._next - time.monotonic())
            self._next = time.monotonic() + self._gap
