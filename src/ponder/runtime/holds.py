"""Being the one writer of a run, and giving way when someone cancels it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from ponder.core.store import Lease, Store, lease_name

T = TypeVar("T")


class Hold:
    """A lease, and the way by which a request to cancel reaches its holder."""

    lease: Lease

    def __init__(self) -> None:
        self._cancelled = False
        self._clock: asyncio.Timeout | None = None

    def cancel(self) -> None:
        if self._clock and not self._cancelled:
            self._clock.reschedule(0)
        self._cancelled = True

    async def unless_cancelled(self, work: Callable[[], Awaitable[T]]) -> T | None:
        if self._cancelled:
            return None
        clock = self._clock = asyncio.timeout(None)
        try:
            async with clock:
                return await work()
        except TimeoutError:
            if clock.expired():
                return None
            raise
        finally:
            self._clock = None


@asynccontextmanager
async def holding(store: Store, run_id: str, thread: str | None) -> AsyncIterator[Hold]:
    hold, loop = Hold(), asyncio.get_running_loop()

    def on_cancel() -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(hold.cancel)

    hold.lease = await store.lease(lease_name(run_id, thread), on_cancel)
    try:
        yield hold
    finally:
        await uninterrupted(hold.lease.release())


async def uninterrupted(work: Awaitable[T]) -> T:
    """See `work` through, however often the caller is cancelled, and only then pass that on."""
    task, cancelled = asyncio.ensure_future(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled from None if task.cancelled() else task.exception()
    return task.result()
