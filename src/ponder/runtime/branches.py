"""Concurrent work. Replay is instant, so the order in which branches finish is recorded."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, Self, TypeVar

from ponder.core.errors import UsageError
from ponder.runtime import people, records
from ponder.runtime.dispatch import pause_unknown
from ponder.runtime.halts import Halt, Paused, gravest
from ponder.runtime.records import Record
from ponder.runtime.scope import Scope, cancel

if TYPE_CHECKING:
    from ponder.runtime.run import Run

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Branch(Generic[T]):
    """A finished branch. `error` is what it raised, or a `TimeoutError`."""

    name: str
    value: T | None
    error: Exception | None
    time: float
    """When it began, in seconds since the epoch."""
    seconds: float


@dataclass(slots=True)
class _Ending:
    value: object = None
    error: BaseException | None = None
    began: float = 0.0
    seconds: float = 0.0
    timed_out: bool = False


class Branches(Generic[T]):
    """Iterate to get each branch as it finishes; `start` adds more at any time.

    A branch that pauses holds up no other. Once only such branches are left, the iteration
    pauses too. Leaving the `async with` block cancels what is unfinished, but lets a tool with
    side effects run to its end.
    """

    def __init__(
        self, scope: Scope, limit: int | None, timeout: float | None, stage: str | None
    ) -> None:
        if (limit is not None and limit < 1) or (timeout is not None and timeout <= 0):
            raise UsageError("A limit or timeout on branches must be above 0, or None.")
        self._scope, self._journal, self._timeout = scope, scope.journal, timeout
        self._slots = asyncio.Semaphore(limit) if limit else nullcontext()
        self._key, recorded = scope.advance("branches")
        if not recorded:
            scope.go_live()
            self._journal.add("branches", self._key, stage=stage)
        self._done: list[Record] = []
        while done := self._journal.get(f"{self._key}:done{len(self._done) + 1}"):
            self._done.append(done)
        self._recorded = {done["branch"]: done for done in self._done}
        self._names: set[str] = set()
        self._open: dict[str, tuple[Scope, asyncio.Task[_Ending] | None]] = {}
        self._ended: deque[str] = deque()
        self._halts: list[Halt] = []
        self._change = asyncio.Event()
        self._yielded = 0
        scope.branches.append(self)

    def start(self, name: str, body: Callable[[Run], Awaitable[T]]) -> None:
        """Run `body` with a Run of its own. The name must be the same on every replay."""
        if name in self._names:
            raise UsageError(f"Two branches are called {name!r}.")
        self._names.add(name)
        inner, done = self._scope.child(self._key, name), self._recorded.get(name)
        # What was cut short once must not get further on a replay.
        cut = done.get("timed_out") if done else self._key + ":closed" in self._journal
        self._open[name] = inner, None if cut else asyncio.create_task(self._run(name, inner, body))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Branch[T]:
        with self._scope.verb():
            if self._yielded == len(self._done):
                await self._record_next()
            done = self._done[self._yielded]
            self._yielded += 1
            name = done["branch"]
            if name not in self._open:
                raise self._scope.mismatch(done["key"], f"the branch {name!r}", "not start it")
            task = self._open[name][1]
            ending = await task if task else _Ending(error=self._timeout_error())
            del self._open[name]
            error = ending.error
            if error and (not isinstance(error, Exception) or isinstance(error, UsageError)):
                raise error
            value: T = ending.value  # type: ignore[assignment]
            return Branch(name, value, error, done["began"], done["seconds"])  # type: ignore[arg-type]

    async def close(self) -> None:
        unfinished, self._open = list(self._open.values()), {}
        tasks = [task for _, task in unfinished if task]
        current, closed = asyncio.current_task(), self._key + ":closed"
        if not unfinished or self._scope.halt or (current and current.cancelling()):
            return await cancel(tasks)  # a resumed run takes these branches up again
        for inner, _ in unfinished:
            inner.sealed = True
        try:
            for inner, _ in unfinished:
                await self._scope.attempt.side_effects_end(inner.path)
        finally:
            await cancel(tasks)
        if closed not in self._journal and not self._scope.replay_only:
            for inner, _ in unfinished:
                people.decline_all(self._journal, inner.path, "It is no longer needed.")
            self._journal.add("closed", closed)
        return None

    async def _record_next(self) -> None:
        while True:
            while not self._ended:
                if len(self._halts) == len(self._open):
                    raise gravest(self._halts) if self._halts else StopAsyncIteration
                if self._key + ":closed" in self._journal:
                    raise self._scope.mismatch(self._key, "no more branches", "wait for another")
                self._change.clear()
                await self._change.wait()
            name = self._ended.popleft()
            task = self._open[name][1]
            assert task
            ending = await task
            if not isinstance(ending.error, Halt):
                break
            self._halts.append(ending.error)
        if isinstance(ending.error, UsageError) or not isinstance(ending.error, Exception | None):
            raise ending.error
        self._scope.go_live()
        done = self._journal.add(
            "done",
            f"{self._key}:done{len(self._done) + 1}",
            branch=name,
            began=round(ending.began, 3),
            seconds=round(ending.seconds, 3),
            timed_out=ending.timed_out or None,
        )
        self._done.append(done)

    async def _run(self, name: str, inner: Scope, body: Callable[[Run], Awaitable[T]]) -> _Ending:
        replayed, ending = name in self._recorded, _Ending()
        async with nullcontext() if replayed else self._slots:
            ending.began = time.time()
            try:
                async with asyncio.timeout(None if replayed else self._timeout) as clock:
                    ending.value = await inner.enter(body)
            except BaseException as error:
                task = asyncio.current_task()
                if task and task.cancelling():
                    raise
                ending.error, ending.timed_out = error, clock.expired()
            if ending.timed_out:
                ending.error = abandon(inner) or self._timeout_error()
            ending.seconds = time.time() - ending.began
        if not replayed:
            self._ended.append(name)
            self._change.set()
        return ending

    def _timeout_error(self) -> TimeoutError:
        return TimeoutError(f"no result after {self._timeout} seconds")


def abandon(scope: Scope) -> Paused | None:
    """Give up on a scope that ran out of time, unless that leaves a side effect in doubt."""
    journal, paused = scope.journal, None
    for started in list(journal.of_kind("started", scope.path)):
        if records.effect_of(started["key"]) + ":result" not in journal:
            try:
                pause_unknown(scope, started)
            except Paused as pause:
                paused = pause
    if not paused:
        people.decline_all(journal, scope.path, "Time ran out.")
    return paused
