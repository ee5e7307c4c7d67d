"""Connection pools, proxies and server-sent events. aiohttp is slow to import, so this is too."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Mapping
from typing import NamedTuple

import aiohttp
from yarl import URL

from ponder.core.errors import UsageError, describe
from ponder.models.failures import Broken

sessions: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}
"""The connection pool of each event loop, which all models share."""

_owners: dict[asyncio.AbstractEventLoop, object] = {}


class Endpoint(NamedTuple):
    """A URL, with the headers and the proxy for requests to it."""

    url: URL
    headers: Mapping[str, str]
    proxy: str | None


def endpoint(address: str, headers: Mapping[str, str]) -> Endpoint:
    """Check a URL and its headers, and look up its proxy."""
    url, sent = URL(address), {"content-type": "application/json", "user-agent": "ponder"}
    sent |= {name.lower(): value for name, value in headers.items()}
    if not all((name + value).isprintable() for name, value in sent.items()):
        raise UsageError("The model's key or one of its headers holds a control character.")
    if url.user and "authorization" in sent:
        raise UsageError("Give a model either a key or a URL with a user's name, not both.")
    return Endpoint(url, sent, _proxy_for(url))


async def open_session() -> aiohttp.ClientSession:
    """Open the running loop's connection pool, which closes when the loop does."""
    loop = asyncio.get_running_loop()
    _owners[loop] = owner = _own_session(loop)
    sessions[loop] = await anext(owner)
    return sessions[loop]


async def _own_session(loop: asyncio.AbstractEventLoop) -> AsyncGenerator[aiohttp.ClientSession]:
    """A loop has no hook for its end, but it does finish suspended generators before it closes."""
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(sock_connect=15),
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as session:
        try:
            yield session
        finally:
            del sessions[loop], _owners[loop]


def broken(error: aiohttp.ClientError) -> Broken:
    """Translate an aiohttp error into a failure that says whether to retry."""
    hopeless = isinstance(error, aiohttp.ClientSSLError | aiohttp.InvalidURL)
    # Most often the server had closed an idle connection, and a new one works at once.
    idle = type(error) in (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError)
    return Broken(describe(error), retry=not hopeless, eager=idle)


def _proxy_for(url: URL) -> str | None:
    """Look up a proxy once. aiohttp's `trust_env` would do so in a thread for every request."""
    if url.host in ("localhost", "127.0.0.1", "::1"):
        return None
    from urllib.request import getproxies, proxy_bypass

    if proxy_bypass(url.host_port_subcomponent or ""):
        return None
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


class EventParser:
    """A parser of server-sent events, for a stream that arrives in chunks of any size."""

    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """Take the next chunk, and return the data of each event that it completes."""
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        events = []
        for piece in chunk.splitlines(keepends=True):
            self._line.append(piece)
            if not piece.endswith((b"\n", b"\r")):
                break
            line = b"".join(self._line).rstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf")
            self._line.clear()
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif not line and self._data:
                events.append(b"\n".join(self._data))
                self._data.clear()
        return events
