"""A supervisor's workers, and the state about them that concurrent runs share."""

from __future__ import annotations

import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from ponder.core.errors import UsageError
from ponder.core.words import terms
from ponder.runtime import Worker


class Team:
    """A supervisor's workers, with their availability, turns and load.

    Give several supervisors one `Team` to share that state. It can change while runs are under
    way, so an engine of your own must read it through `run.once`.
    """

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
        """Add a worker. Its name must differ from the others' in more than case."""
        if not isinstance(worker, Worker):
            raise UsageError(f"A worker is an Agent, and {worker!r} is not.")
        if worker.spec.name in self:
            raise UsageError(f"Two workers are called {worker.spec.name!r}. Give each a name=.")
        self._workers = self._workers | {worker.spec.name: worker}

    def set_available(self, name: str, available: bool) -> None:
        """Set whether a worker gets new tasks. Either way it finishes those that it has."""
        (self._away.discard if available else self._away.add)(self[name].spec.name)

    def available(self) -> list[str]:
        """The names of the workers that can take a new task."""
        return [name for name in self._workers if name not in self._away]

    def next_up(self, names: Sequence[str], *, by_load: bool) -> str:
        """Give a turn to the worker who has waited longest; with `by_load`, of the least busy."""
        with self._lock:
            name = min(names, key=lambda n: (by_load * self._load[n], self._last_turn.get(n, 0)))
            self._turns += 1
            self._last_turn[name] = self._turns
            return name

    @contextmanager
    def busy(self, name: str) -> Iterator[None]:
        """Count a task towards a worker's load for the length of a `with` block."""
        with self._lock:
            self._load[name] += 1
        try:
            yield
        finally:
            with self._lock:
                self._load[name] -= 1

    def __contains__(self, name: str) -> bool:
        return match_name(name, self._workers) is not None

    def __getitem__(self, name: str) -> Worker:
        if (known := match_name(name, self._workers)) is None:
            raise UsageError(f"No worker is called {name!r}. There are: {', '.join(self._workers)}")
        return self._workers[known]

    def __iter__(self) -> Iterator[Worker]:
        return iter(self._workers.values())


def match_name(name: str, names: Iterable[str]) -> str | None:
    """The one of `names` that differs from `name` only in case or spacing."""
    wanted = name.strip().casefold()
    return next((known for known in names if known.strip().casefold() == wanted), None)


def by_skill(task: str, skills: Mapping[str, Sequence[str]]) -> list[str]:
    """The fewest workers, chosen greedily, who cover each skill whose words are in the task."""
    words = _stems(task)
    offers = {
        name: {stems for stems in map(_stems, own) if stems and stems <= words}
        for name, own in skills.items()
    }
    chosen = []
    while any(offers.values()):
        chosen.append(max(offers, key=lambda name: len(offers[name])))
        offers = {name: offer - offers[chosen[-1]] for name, offer in offers.items()}
    return chosen


def _stems(text: str) -> frozenset[str]:
    return frozenset(re.sub(r"(?<=\w{3})(ing|ed|es|e|(?<!s)s)$", "", word) for word in terms(text))
