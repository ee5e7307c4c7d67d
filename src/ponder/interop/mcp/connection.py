"""The link to one MCP server.

The SDK's client must be closed by the task that opened it, and dies with its event loop. So each
client is held by a task of its own on one background loop, and any task on any loop can use it.
"""

from __future__ import annotations

import asyncio
import atexit
import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, suppress
from contextvars import Context
from functools import cache
from typing import Any, TypeAlias, TypeVar

from ponder.core.errors import ToolError, describe
from ponder.core.extras import needs
from ponder.core.redaction import redact

with needs("mcp"):
    import httpx2
    from mcp import Client, MCPError
    from mcp.client.oauth import OAuthError
    from mcp_types import METHOD_NOT_FOUND, PARSE_ERROR
    from mcp_types.version import MODERN_PROTOCOL_VERSIONS

T = TypeVar("T")
Connect: TypeAlias = Callable[[], AbstractAsyncContextManager[Client]]

EXIT_WAIT = 10  # seconds; by then the SDK has killed a server that would not leave

BARE_HTTP_ERRORS = ("Server returned an error response", "Not Found")
"""The SDK's words for an HTTP error that is not the server's own, such as a proxy's 504."""

_ADVICE = {
    401: " It wants a token or a sign-in.",
    404: " Check the URL's path.",
    405: " Check the URL's path, and whether the server speaks the older SSE transport.",
}

_starting = threading.Lock()


class Connection:
    """Opens a session on first use, and reconnects when the session has died."""

    def __init__(self, name: str, connect: Connect, timeout: float, secrets: list[str]) -> None:
        self.name, self._connect, self._timeout = name, connect, timeout
        self._secrets = secrets
        self._session: _Session | None = None

    def redact(self, text: str) -> str:
        """Remove from an error the credentials that the server was given, which it may quote."""
        return redact(text, self._secrets)

    async def request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        """Call `send` with a connected client. `ToolError` means that nothing could be sent."""

        async def when_connected() -> T:
            return await send(await self._client())

        return await _in_background(when_connected())

    async def close(self) -> None:
        if self._session and self._session.pid == os.getpid():
            await _in_background(self._session.close())

    async def _client(self) -> Client:
        """Return a client that has just answered a ping.

        A call sent into a dead session would have an unknown outcome, and pause the run.
        """
        session = self._session
        if session and session.pid == os.getpid() and not await session.answers():
            await session.close()
        if not (self._session and self._session.usable):
            self._session = _Session(self._connect, self._timeout, self)
        session = self._session
        await session.settled.wait()
        if session.client is None:
            why = self.redact(session.problem)
            raise ToolError(f"The MCP server {self.name} can't be reached: {why}")
        return session.client


class _Session:
    """One client's connection. It closes, at the latest, when `owner` is garbage collected."""

    def __init__(self, connect: Connect, timeout: float, owner: object) -> None:
        self.client: Client | None = None
        self.problem = "it was closed"
        self.settled = asyncio.Event()
        self.pid = os.getpid()
        self._stopped = asyncio.Event()
        self._task = asyncio.create_task(self._hold(connect, timeout), context=Context())
        self._task.add_done_callback(self._ended)
        self._orphaned = weakref.finalize(owner, self._stop_from_any_thread)
        _home().sessions.add(self)

    @property
    def usable(self) -> bool:
        """Whether the session is open in this process. A forked child lacks its thread."""
        return self.pid == os.getpid() and not self._stopped.is_set()

    async def answers(self) -> bool:
        """Ping the server. A session that is still opening counts as answering."""
        if not (self.client and self.usable):
            return self.usable
        version, session = self.client.protocol_version, self.client.session
        try:
            modern = version in MODERN_PROTOCOL_VERSIONS
            await (session.send_discover(version) if modern else session.send_ping())
        except Exception as error:
            return isinstance(error, MCPError) and error.code == METHOD_NOT_FOUND
        return True

    async def close(self) -> None:
        self._stop()
        await asyncio.wait([self._task])

    async def _hold(self, connect: Connect, timeout: float) -> None:
        try:
            async with asyncio.timeout(timeout) as clock, connect() as self.client:
                clock.reschedule(None)
                self.settled.set()
                await self._stopped.wait()
        except Exception as error:
            self.problem = f"no answer in {timeout:g} s" if clock.expired() else explain(error)

    def _stop(self) -> None:
        if not (self.client or self._stopped.is_set()):
            self._task.cancel()
        self._stopped.set()

    def _stop_from_any_thread(self) -> None:
        if self.pid == os.getpid():
            self._task.get_loop().call_soon_threadsafe(self._stop)

    def _ended(self, _: object) -> None:
        self.client = None
        self._stopped.set()
        self.settled.set()
        self._orphaned.detach()
        _home().sessions.discard(self)


class _Home:
    """The background loop, and the sessions that are open on it."""

    def __init__(self, pid: int) -> None:
        self.loop, self._pid = asyncio.new_event_loop(), pid
        self.sessions: set[_Session] = set()
        threading.Thread(target=self.loop.run_forever, name="ponder-mcp", daemon=True).start()
        atexit.register(self._exit)

    def _exit(self) -> None:
        async def close_all() -> None:
            await asyncio.gather(*(session.close() for session in self.sessions))

        if self._pid == os.getpid():
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(close_all(), self.loop).result(EXIT_WAIT)


_home_of = cache(_Home)


def _home() -> _Home:
    with _starting:
        return _home_of(os.getpid())


async def _in_background(work: Coroutine[Any, Any, T]) -> T:
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, _home().loop))


def answered(status: int) -> str:
    return f"it answered HTTP {status}.{_ADVICE.get(status, '')}"


def explain(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, OAuthError):
        return f"signing in failed. {error}"
    if isinstance(error, httpx2.HTTPStatusError):  # its own words have the whole URL
        return answered(error.response.status_code)
    if isinstance(error, MCPError) and error.code == PARSE_ERROR:
        return "a message to or from it was not in MCP's form. Check that it is an MCP server."
    return error.message if isinstance(error, MCPError) else describe(error)
