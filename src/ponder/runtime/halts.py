"""The exceptions that unwind an engine when its run pauses, stops or fails.

They derive from BaseException, so that an engine's `except Exception` can't swallow one. None is
recorded as an effect's result: a resumed run comes to the same place and tries again.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Iterable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


class Halt(BaseException):
    """The base of the exceptions that end a scope early."""

    blocked = False
    """A pack or the provider refused the input, so it is kept from later turns."""


class Stopped(Halt):
    """A limit or a stop condition ends the work of the agent whose frame is `frame`."""

    by: object = None
    """The hook that gave the agent's output with this stop, and so need not check it."""

    def __init__(self, reason: str, frame: object, *, blocked: bool = False) -> None:
        super().__init__(reason)
        self.reason, self.frame, self.blocked = reason, frame, blocked


class HandedOff(Stopped):
    """The agent whose frame is `frame` has handed the conversation to the one called `agent`."""

    def __init__(self, agent: str, frame: object) -> None:
        super().__init__("handoff", frame)
        self.agent = agent


class Paused(Halt):
    """The scope waits on a pause, which is already in the journal."""


class Sealed(Halt):
    """A scope that may begin nothing new has come to the end of what was recorded."""


class Failed(Halt):
    """Something outside the engine broke, such as the provider, the store or a hook."""

    def __init__(self, reason: str, error: Exception, *, blocked: bool = False) -> None:
        super().__init__(reason)
        self.reason, self.error, self.blocked = reason, error, blocked


_RANKS: dict[type, int] = {HandedOff: 0, Stopped: 1, Sealed: 2, Paused: 3, Failed: 4}


def gravest(errors: Iterable[BaseException]) -> BaseException:
    """The exception to raise for several branches that each raised one.

    A pause outranks a stop, which will come up again. An ordinary exception outranks any halt.
    """
    return max(errors, key=lambda error: _RANKS.get(type(error), len(_RANKS)))


def cancelling() -> bool:
    """Whether the current task has been asked to cancel."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


async def cancel(tasks: Sequence[asyncio.Task[Any]]) -> None:
    """Cancel tasks and wait until they are gone."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def uninterrupted(work: Awaitable[T]) -> T:
    """Finish `work` however often the caller is cancelled, and only then pass that on."""
    task, cancelled = asyncio.ensure_future(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled from None if task.cancelled() else task.exception()
    return task.result()
