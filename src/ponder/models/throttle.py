"""Limits on the requests that runs make to one model: how many at once, and how often.

A model may serve several event loops, so these can't be built on asyncio's own locks.
"""

from __future__ import annotations

import asyncio
import random
import threading
import time
from asyncio import sleep
from collections import deque
from concurrent.futures import Future

FIRST_GAP, MAX_GAP = 0.025, 2.0
"""The seconds between requests after a first rate limit, and after many."""


class Gate:
    """A first-come, first-served semaphore that works across event loops."""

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


class Throttle:
    """Spaces out one model's requests, and holds them all back when one meets a rate limit.

    After a rate limit, requests leave one queue in order, a random gap apart. The gap doubles
    with each further limit and shrinks with each success, so it settles near the provider's rate.
    """

    def __init__(self, per_minute: float | None) -> None:
        self._least = 60 / per_minute if per_minute else 0.0
        self._gap = self._next = self._slowed = 0.0
        self._queue, self._waiting = Gate(1), set[object]()
        self._fruitful = 0  # the latest round in which the provider served a request
        self.rounds = 0
        """How many rounds of requests have met a rate limit."""
        self.under_way: dict[object, float] = {}
        """When each open request was sent. Callers keep this and `served` up to date."""
        self.served = 0.0
        """When the latest reply was complete."""
        self.active = bool(per_minute)
        """Whether requests must call `wait` before they start and `succeeded` afterwards."""

    async def wait(self) -> None:
        """Wait until the next request may start."""
        self._waiting.add(caller := object())
        try:
            async with self._queue:
                until = 0.0
                while until != self._next:  # another refusal may put it off during the sleep
                    until = self._next
                    await sleep(max(0.0, until - time.monotonic()))
                gap = max(self._least, self._gap * random.uniform(0.5, 1.5))
                self._next = time.monotonic() + gap
        finally:
            self._waiting.remove(caller)

    def refused(self, sent: float, rounds: int) -> int:
        """Count a rate limit, and return how many retries the call that met it has used up.

        The request left at `sent`, and its call began when `self.rounds` was `rounds`. A retry
        counts against every waiting call, but only while the provider serves none of them.
        """
        if sent > self._slowed:  # requests that left together are one round
            if self.served > self._slowed or min([sent, *self.under_way.values()]) < self._slowed:
                self._fruitful = self.rounds
            self.rounds, self._slowed = self.rounds + 1, time.monotonic()
            self._gap = min(max(2 * self._gap, FIRST_GAP), MAX_GAP)
        return max(0, self.rounds - max(self._fruitful, rounds) - 1)

    def hold(self, delay: float) -> None:
        """Hold every request back for `delay` seconds, plus jitter."""
        self._next = max(self._next, time.monotonic() + delay * random.uniform(1, 1.1))
        self.active = True

    def release(self) -> None:
        """Let the queue make its last attempts without delay, once retrying has proved useless."""
        self._gap, self._next = 0.0, min(self._next, time.monotonic() + self._least)

    def succeeded(self) -> None:
        """Speed up again: gently while requests are queued, and quickly once none is."""
        self._gap *= 0.98 if self._waiting else 0.5
        if self._gap < FIRST_GAP / 10 and not self._waiting and self._next <= time.monotonic():
            self._gap, self.active = 0.0, bool(self._least)
