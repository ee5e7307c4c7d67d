"""HTTP for every adapter. It is imported on first use, because aiohttp is slow to load."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Container, Mapping
from contextlib import aclosing, suppress
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from ponder.core.codec import loads
from ponder.core.errors import UsageError, describe
from ponder.models.failures import Broken, Failure, refusal
from ponder.models.sse import EventParser

MAX_REPLY_BYTES = 256 * 2**20
LINGER = 0.25
"""Seconds to wait, after the last event, for the end of the body, which frees the connection."""

_HEARTBEATS = ("ping", "keepalive")  # these show a live connection, not progress
_pools: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, object]] = {}


class Endpoint:
    """One URL. `timeout` is the longest wait for the reply, or for the next event in it."""

    def __init__(self, url: str, headers: Mapping[str, str], timeout: float) -> None:
        self._url, self._timeout = URL(url), timeout
        self._headers = {"content-type": "application/json", "user-agent": "ponder"}
        self._headers |= {name.lower(): value for name, value in headers.items()}
        if not all((name + value).isprintable() for name, value in self._headers.items()):
            raise UsageError("The model's key or one of its headers holds a control character.")
        if self._url.user and "authorization" in self._headers:
            raise UsageError("Give a model either a key or a URL with a user's name, not both.")
        self._proxy = _proxy_for(self._url)

    async def fetch(self, body: bytes | None = None) -> Any:
        """POST a body, or GET without one, and give the JSON that comes back."""
        replies = [reply async for reply in self.exchange(body)]
        return replies[0] if replies else None

    async def exchange(
        self, body: bytes | None, *, stream: bool = False, last: Container[object] = ()
    ) -> AsyncGenerator[Any]:
        """Yield the events of a reply up to one whose type is in `last`, or else its whole body."""
        try:
            # Leaving this block before the end of the body closes the connection.
            async with await self._send(body) as response:
                kind = response.content_type
                if response.status >= 300:
                    raise refusal(response.status, response.headers, await self._body(response))
                if kind == "text/event-stream" or (stream and "json" not in kind):
                    async with aclosing(self._events(response, last)) as events:
                        async for event in events:
                            yield event
                else:
                    yield _parse(await self._body(response))
        except aiohttp.ClientError as error:
            raise _broken(error) from None
        except TimeoutError:
            raise Broken(f"nothing arrived for {self._timeout:g} s") from None

    async def _send(self, body: bytes | None) -> aiohttp.ClientResponse:
        async with asyncio.timeout(self._timeout):
            return await (await _session()).request(
                "GET" if body is None else "POST",
                self._url,
                data=body,
                headers=self._headers,
                proxy=self._proxy,
                allow_redirects=False,  # a redirect would carry the key to another host
            )

    async def _events(
        self, response: aiohttp.ClientResponse, last: Container[object]
    ) -> AsyncGenerator[Any]:
        parser, deadline = EventParser(), self._deadline()
        while chunk := await _read(response, deadline):
            for data in filter(None, parser.feed(chunk)):
                event = None if data == b"[DONE]" else _parse(data)
                kind = str(event.get("type")) if isinstance(event, dict) else ""
                if event is not None and kind not in _HEARTBEATS:
                    yield event
                    deadline = self._deadline()
                if event is None or kind in last:
                    await _linger(response)
                    return

    async def _body(self, response: aiohttp.ClientResponse) -> bytes:
        chunks, deadline = [], self._deadline()
        while chunk := await _read(response, deadline):
            chunks.append(chunk)
        return b"".join(chunks)

    def _deadline(self) -> float:
        return asyncio.get_running_loop().time() + self._timeout


def _broken(error: aiohttp.ClientError) -> Broken:
    hopeless = isinstance(error, aiohttp.ClientSSLError | aiohttp.InvalidURL)
    # Most often the server had closed an idle connection, and a new one works at once.
    idle = type(error) in (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError)
    return Broken(describe(error), retry=not hopeless, eager=idle)


async def _read(response: aiohttp.ClientResponse, deadline: float) -> bytes:
    if response.content.total_bytes > MAX_REPLY_BYTES:
        raise Failure(f"the reply is longer than {MAX_REPLY_BYTES:,} bytes", retry=False)
    if response.content.is_eof():
        return response.content.read_nowait()
    async with asyncio.timeout_at(deadline):
        return await response.content.readany()


async def _linger(response: aiohttp.ClientResponse) -> None:
    deadline = asyncio.get_running_loop().time() + LINGER
    with suppress(TimeoutError, aiohttp.ClientError):
        while await _read(response, deadline):
            pass


def _parse(data: bytes) -> Any:
    try:
        return loads(data)
    except (ValueError, RecursionError):
        raise Failure(f"the reply is not JSON: {data.decode(errors='replace')}") from None


def _proxy_for(url: URL) -> str | None:
    """aiohttp's `trust_env` would look this up in a thread for every request."""
    if url.host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(
        url.host_port_subcomponent or ""
    ):
        return None
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


async def _session() -> aiohttp.ClientSession:
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        owner = _own_pool(loop)
        _pools[loop] = await anext(owner), owner
    return _pools[loop][0]


async def _own_pool(loop: asyncio.AbstractEventLoop) -> AsyncGenerator[aiohttp.ClientSession]:
    """A loop has no hook for its end, but it does finish suspended generators before it closes."""
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(sock_connect=15),
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as session:
        try:
            yield session
        finally:
            del _pools[loop]
