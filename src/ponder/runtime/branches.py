"""Concurrent branches. Replay is instant, so the order in which they finish is recorded."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeAlias, TypeVar

from ponder.core.errors import UsageError
from ponder.journal.records import Branched, Closed, Done
from ponder.runtime.halts import Halt, Paused, Sealed, cancel, cancelling, gravest
from ponder.runtime.pauses import abandon
from ponder.runtime.scope import Pass, Scope

T = TypeVar("T")
Body: TypeAlias = Callable[[Any], Awaitable[T]]


@dataclass(frozen=True, slots=True)
class Branch(Generic[T]):
    """A finished branch. `error` is what it raised, or a `TimeoutError`."""

    name: str
    value: T | None
    error: Exception | None
    time: float
    """When it began, in seconds since the epoch."""
    seconds: float


@dataclass(slots=True, eq=False)
class _Work:
    name: str
    scope: Scope
    task: asyncio.Task[Any] | None = None
    value: Any = None
    error: Exception | None = None
    halt: BaseException | None = None
    """What kept it from finishing in this attempt."""


class Branches(Generic[T]):
    """Iterate to get each branch as it finishes; `start` adds more at any time.

    A branch that pauses holds up no other. Once only such branches are left, the iteration
    pauses too. Leaving the `async with` block cancels what is unfinished and declines what it
    waits for, but lets a tool with side effects run to its end.
    """

    def __init__(
        self, scope: Scope, limit: int | None, timeout: float | None, stage: str | None, name: str
    ) -> None:
        if (limit is not None and limit < 1) or (timeout is not None and timeout <= 0):
            raise UsageError("A limit or timeout on branches must be above 0, or None.")
        self._scope, self._journal, self._timeout = scope, scope.journal, timeout
        self._slots = asyncio.Semaphore(limit) if limit else nullcontext()
        self._key, recorded = scope.claim(Branched, name)
        if not recorded:
            self._journal.add(Branched(name=name, stage=stage), self._key)
        self._done: list[Done] = []
        while done := self._journal.get(Done, self._key, len(self._done) + 1):
            self._done.append(done)
        self._replayed = {done.branch: done for done in self._done}
        self._closed = self._journal.get(Closed, self._key) is not None
        self._work: dict[str, _Work] = {}
        self._unfinished: dict[str, _Work] = {}
        self._halts: list[BaseException] = []
        self._change = asyncio.Event()
        self._yielded = 0
        scope.branches.append(self)

    def start(self, name: str, body: Body[T]) -> None:
        """Run `body` with a Run of its own. The name must be the same on every replay."""
        if not isinstance(name, str) or name in self._work:
            raise UsageError(f"Each branch needs a name of its own, as text; {name!r} is not one.")
        if self not in self._scope.branches:
            raise UsageError("These branches are closed. Start more inside the `async with` block.")
        work = self._work[name] = _Work(name, self._scope.child(self._key, name))
        done = self._replayed.get(name)
        # What was cut short once is not run again: it might get further, or never end.
        if done and done.timed_out:
            work.error = self._timeout_error()
        elif done:
            work.scope.finished = True
            work.task = asyncio.create_task(self._run(work, body))
        elif not self._closed:
            self._unfinished[name] = work
            work.task = asyncio.create_task(self._run_and_record(work, body))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
        if self._scope.halt and not cancelling():
            raise self._scope.halt

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Branch[T]:
        with self._scope:
            while self._yielded == len(self._done):
                await self._wait_for_change()
            done = self._done[self._yielded]
            self._yielded += 1
            work = self._work.get(done.branch)
            if work is None:
                raise self._scope.mismatch(done.key, f"the branch {done.branch!r}", "not start it")
            if work.task:
                await work.task
            if work.halt:
                raise work.halt
            return Branch(work.name, work.value, work.error, done.began, done.seconds)

    async def close(self) -> None:
        """Leave nothing running. If that ends in a halt, it becomes the scope's."""
        scope = self._scope
        if self not in scope.branches:
            return
        scope.branches.remove(self)
        try:
            if self._unfinished and not cancelling():
                await self._wind_down()
        except (Halt, UsageError) as halt:
            scope.halt = gravest([scope.halt or halt, halt])
        finally:
            await cancel([work.task for work in self._work.values() if work.task])

    async def _wait_for_change(self) -> None:
        if self._closed:
            raise self._scope.mismatch(self._key, "no more branches", "wait for another")
        self._raise_mistakes()
        if len(self._halts) == len(self._unfinished):
            raise gravest(self._halts) if self._halts else StopAsyncIteration
        self._change.clear()
        if self._yielded:  # followers read the store, and the other branches may take long
            await self._scope.attempt.flush()
        await self._change.wait()

    def _raise_mistakes(self) -> None:
        """A halt waits for the other branches. A programmer's mistake does not."""
        if self._halts and not isinstance(worst := gravest(self._halts), Halt):
            raise worst

    async def _run(self, work: _Work, body: Body[T], timeout: float | None = None) -> bool:
        """True if time ran out."""
        try:
            async with asyncio.timeout(timeout) as clock:
                work.value = await work.scope.enter(body)
        except BaseException as error:
            if cancelling():
                raise
            if isinstance(error, Exception) and not isinstance(error, UsageError):
                work.error = self._timeout_error() if clock.expired() else error
                return clock.expired()
            work.halt = error
        return False

    async def _run_and_record(self, work: _Work, body: Body[T]) -> None:
        async with self._slots:
            began = time.time()
            try:
                if not self._journal.effects(work.scope.path):
                    work.scope.go_live()
                timed_out = await self._run(work, body, self._timeout)
                if timed_out:
                    abandon(work.scope, "Time ran out.")
                if not work.halt:
                    work.scope.go_live()
                    self._record(work, began, timed_out)
            except Halt as halt:
                work.halt = halt
            # While the slot is held, so that the engine can leave before the next branch begins.
            self._halts += [work.halt] if work.halt else []
            self._change.set()
            self._scope.attempt.progress.set()

    def _record(self, work: _Work, began: float, timed_out: bool) -> None:
        done = Done(
            branch=work.name,
            began=round(began, 3),
            seconds=round(time.time() - began, 3),
            timed_out=timed_out or None,
        )
        self._done.append(self._journal.add(done, self._key, len(self._done) + 1))
        del self._unfinished[work.name]

    async def _wind_down(self) -> None:
        scope, unfinished = self._scope, list(self._unfinished.values())
        if isinstance(scope.halt, Paused) or scope.mode >= Pass.REPLAY:
            await asyncio.wait([work.task for work in unfinished if work.task])
            raise gravest([*self._halts, scope.halt or Sealed()])
        for work in unfinished:
            work.scope.own_pass = Pass.WINDING_DOWN
        await asyncio.gather(*map(self._let_go, unfinished))
        self._raise_mistakes()
        if not scope.halt:  # otherwise a resumed run takes these branches up again
            for work in unfinished:
                abandon(work.scope, "It is no longer needed.")
            scope.go_live()
            self._journal.add(Closed(), self._key)

    async def _let_go(self, work: _Work) -> None:
        """Cancel a branch as soon as none of its side effects is under way."""
        assert work.task
        progress = self._scope.attempt.progress
        while self._journal.doubts(work.scope.path) and not work.task.done():
            progress.clear()
            await progress.wait()
        await cancel([work.task])

    def _timeout_error(self) -> TimeoutError:
        return TimeoutError(f"no result after {self._timeout} seconds")


async def together(tasks: list[asyncio.Task[T]]) -> list[T]:
    """The results of tasks that all run to their end. Of their errors, the gravest is raised."""
    try:
        await asyncio.wait(tasks)
    finally:
        await cancel(tasks)
    if raised := [error for task in tasks if (error := task.exception())]:
        raise gravest(raised)
    return [task.result() for task in tasks]
