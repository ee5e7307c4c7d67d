"""Blocking calls, which drive the same async code on one background loop per process."""

from __future__ import annotations

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from ponder.core.errors import UsageError

P = ParamSpec("P")
T = TypeVar("T")

_starting = threading.Lock()


def blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """The blocking form of an async function. It works inside a running loop too."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        with _starting:
            loop, thread = _background(os.getpid())
        if threading.current_thread() is thread:
            raise UsageError(f"An async tool can't block: use `await {function.__name__}(...)`.")
        began, ended = threading.Event(), threading.Event()

        async def call() -> T:
            began.set()
            try:
                return await function(*args, **kwargs)
            finally:
                ended.set()

        future = asyncio.run_coroutine_threadsafe(call(), loop)
        try:
            # A signal that lands on another thread is handled only once this one wakes.
            while not future.done():
                with suppress(TimeoutError, CancelledError):
                    future.exception(0.1)
            return future.result()
        except KeyboardInterrupt:
            future.cancel()
            while began.is_set() and not ended.wait(0.1):  # a second Ctrl-C gives up waiting
                pass  # for the run to finish the side effects that it began, and store them
            raise

    return wrapper


@cache
def _background(pid: int) -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    """Keyed by process, because a forked child has the loop but not its thread."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=_serve, args=(loop,), name="ponder", daemon=True)
    thread.start()

    @atexit.register
    def close() -> None:
        if os.getpid() == pid:
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(_wind_down(), loop).result(5)

    return loop, thread


async def _wind_down() -> None:
    """As `asyncio.run` ends: closing the loop's generators closes its connection pools."""
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
    await asyncio.get_running_loop().shutdown_asyncgens()


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # a tool's: its own caller gets it
            loop.run_forever()
