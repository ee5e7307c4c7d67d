"""Caching a tool's results."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import inspect
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping, Set
from typing import Any

from ponder.core.errors import UsageError
from ponder.core.objects import is_model
from ponder.tools.signature import USER, context_parameter
from ponder.tools.tool import Tool, call_off_loop
from ponder.tools.tool import tool as as_tool


def cached(
    tool: Callable[..., Any],
    *,
    ttl: float | None = None,
    key: Callable[..., Any] | None = None,
    max_size: int = 1024,
) -> Tool:
    """Return a copy of a tool that caches its results in memory. Errors are not cached.

    Identical calls that overlap share one execution, which goes on while any of them waits. The
    copy is `repeatable`, so cache only a tool that is harmless to run twice.

    Each `user=` has results of their own. A tool that takes a `ToolContext` may answer each caller
    differently, so its results stay within one run. To share them more widely, give `key` the
    context parameter by name, and return what tells callers apart.

    Args:
        tool: A tool or a typed function.
        ttl: Seconds until a result expires. With None, it stays until it is evicted.
        key: Takes the tool's arguments by keyword. Calls for which it returns the same are the
            same call. By default, all the arguments must be equal.
        max_size: How many results to keep. The least recently used goes first.
    """
    inner = as_tool(tool)
    if inner.scoped:
        raise UsageError(f"Tool {inner.name} takes a Run and may pause, so it can't be cached.")
    if max_size < 1 or (ttl is not None and ttl <= 0):
        raise UsageError("cached() needs ttl and max_size above 0.")
    cache = _Cache(ttl or math.inf, max_size)
    identify = _identifier(inner, key)

    @functools.wraps(inner.function, updated=())
    async def call(*args: Any, **kwargs: Any) -> Any:
        async def execute() -> Any:
            async with asyncio.timeout(inner.timeout):  # or new callers could keep a hung one alive
                value = await call_off_loop(functools.partial(inner.function, *args, **kwargs))
                once = isinstance(value, Iterator)
                return await call_off_loop(lambda: list(value)) if once else value

        return await cache.get(identify(args, kwargs), execute)

    return dataclasses.replace(inner, function=call, repeatable=True, on_repeat="run")


@dataclasses.dataclass
class _Flight:
    """A call in progress, and how many callers wait for it."""

    task: asyncio.Task[Any]
    waiting: int = 0


class _Cache:
    def __init__(self, ttl: float, max_size: int) -> None:
        self._ttl = ttl
        self._max_size = max_size
        self._results: OrderedDict[Hashable, tuple[float, Any]] = OrderedDict()
        self._flights: dict[Hashable, _Flight] = {}
        self._lock = threading.Lock()  # loops in several threads may share the results

    async def get(self, key: Hashable, execute: Callable[[], Awaitable[Any]]) -> Any:
        with self._lock:
            expires, value = self._results.get(key, (-math.inf, None))
            if time.monotonic() < expires:
                self._results.move_to_end(key)
                return value
        place = (asyncio.get_running_loop(), key)
        flight = self._flights.get(place)
        if flight is None or flight.task.done():
            flight = self._flights[place] = _Flight(asyncio.create_task(self._fill(key, execute)))
        flight.waiting += 1
        try:
            await asyncio.wait([flight.task])  # unlike a plain await, cancelling this spares it
            return flight.task.result()
        finally:
            flight.waiting -= 1
            if not flight.waiting:
                if self._flights.get(place) is flight:
                    del self._flights[place]
                flight.task.cancel()
                await asyncio.gather(flight.task, return_exceptions=True)

    async def _fill(self, key: Hashable, execute: Callable[[], Awaitable[Any]]) -> Any:
        value = await execute()
        with self._lock:
            self._results[key] = (time.monotonic() + self._ttl, value)
            self._results.move_to_end(key)
            if len(self._results) > self._max_size:
                self._results.popitem(last=False)
        return value


def _identifier(
    tool: Tool, key: Callable[..., Any] | None
) -> Callable[[tuple[Any, ...], dict[str, Any]], Hashable]:
    context = context_parameter(tool.function)
    key_sees_context = key is not None and context in inspect.signature(key).parameters

    def identify(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
        names = inspect.signature(tool.function).parameters if args else ()
        arguments = dict(zip(names, args, strict=False)) | kwargs
        scope: Hashable = None if key_sees_context else USER.get()
        if context and not key_sees_context:
            given = arguments.pop(context)
            scope = (given.user, given.run_id, given.thread, id(given.deps))
        return scope, _frozen(key(**arguments) if key else arguments)

    return identify


def _frozen(value: Any) -> tuple[object, ...]:
    """A cache key. It is stricter than `==`, for which 1 is True and time zones don't count."""
    if isinstance(value, Mapping):
        return dict, frozenset(map(_frozen, value.items()))
    if isinstance(value, Set):
        return set, frozenset(map(_frozen, value))
    if isinstance(value, list | tuple) or is_model(type(value)):
        return type(value), tuple(map(_frozen, value))
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return type(value), tuple(_frozen(getattr(value, field.name)) for field in fields)
    return type(value), repr(value), value if isinstance(value, Hashable) else None
