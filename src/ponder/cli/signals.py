"""Turn SIGTERM and Ctrl-C into the cancellation of a command's work."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

from ponder.cli import terminal
from ponder.core.blocking import blocking

T = TypeVar("T")

STOPPING = "\nStopping. A side effect that has begun will finish. Another signal quits at once."

_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Terminated(SystemExit):
    """The process got SIGTERM. Unlike Ctrl-C, this always ends the command."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


INTERRUPTIONS = (KeyboardInterrupt, Terminated)


def until_signal(work: Callable[[], Awaitable[T]], notice: str | None = STOPPING) -> T:
    """Run `work` on the background loop, and return its result.

    The first signal prints `notice`, cancels the work, and waits for it to end, however long that
    takes. Then it raises `KeyboardInterrupt` or `Terminated`. A second signal kills the process,
    and its runs recover as they do after a crash.
    """
    received: Future[int] = Future()

    def on_signal(number: int, _: object) -> None:
        for each in _SIGNALS:
            signal.signal(each, signal.SIG_DFL)
        received.set_result(number)

    async def supervise() -> T | None:
        task = asyncio.ensure_future(work())

        def cancel(_: object) -> None:
            if task.cancel() and notice:
                terminal.note(notice, "yellow")

        asyncio.wrap_future(received).add_done_callback(cancel)
        await asyncio.wait([task])
        return None if task.cancelled() and received.done() else task.result()

    usual = {number: signal.signal(number, on_signal) for number in _SIGNALS}
    try:
        result = blocking(supervise)()
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
    if received.done():
        raise Terminated if received.result() == signal.SIGTERM else KeyboardInterrupt
    return result  # type: ignore[return-value]  # only a signal leaves no result
