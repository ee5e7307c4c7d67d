"""A supervisor's workers, and the state about them that concurrent runs share."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from ponder.core.errors import UsageError
from ponder.runtime import Worker


class Team:
    """It can change while runs are under way, so an engine reads it through `run.once`."""

    def __init__(self, workers: Iterable[Worker] = ()) -> None:
        self._workers: dict[str, Worker] = {}
        self._away: set[str] = set()
        self._load = Counter[str]()
        self._last_turn: dict[str, int] = {}
        self._turns = 0
        self._lock = threading.Lock()
        for worker in workers:
            self.register(worker)

    def register(self, worker: Worker) -> None:
        if not isinstance(worker, Worker):
            raise UsageError(f"A worker is an Agent, and {worker!r} is not.")
        if self.match(worker.spec.name):
            raise UsageError(f"Two workers are called {worker.spec.name!r}. Give each a name=.")
        self._workers = self._workers | {worker.spec.name: worker}

    def set_available(self, name: str, available: bool) -> None:
        """An unavailable worker gets no new task. It still finishes those that it has."""
        (self._away.discard if available else self._away.add)(self[name].spec.name)

    def available(self) -> list[str]:
        return [name for name in self._workers if name not in self._away]

    def match(self, name: str) -> str | None:
        """The worker's own name, for one that differs only in case or spacing."""
        wanted = name.strip().casefold()
        return next((known for known in self._workers if known.strip().casefold() == wanted), None)

    def next_up(self, names: Sequence[str], *, by_load: bool) -> str:
        """Whoever has waited longest for a turn; with `by_load`, among the least busy."""
        with self._lock:
            name = min(names, key=lambda n: (by_load * self._load[n], self._last_turn.get(n, 0)))
            self._turns += 1
            self._last_turn[name] = self._turns
            return name

    @contextmanager
    def busy(self, names: Iterable[str]) -> Iterator[None]:
        taken = Counter(names)
        with self._lock:
            self._load += taken
        try:
            yield
        finally:
            with self._lock:
                self._load -= taken

    def __getitem__(self, name: str) -> Worker:
        if (known := self.match(name)) is None:
            raise UsageError(f"No worker is called {name!r}. There are: {', '.join(self._workers)}")
        return self._workers[known]

    def __iter__(self) -> Iterator[Worker]:
        return iter(self._workers.values())
