"""Sending a request and reading its reply over HTTP. It is imported late, as aiohttp is slow to."""

from __future__ import annotations

import asyncio
import json
import re
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Container, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from ponder.core.codec import Number, loads
from ponder.core.errors import UsageError, describe
from ponder.models.failures import Broken, Failure, refusal
from ponder.models.framing import Parser, parser_for

MAX_REPLY_BYTES = 256 * 2**20
LINGER = 0.25  # seconds to wait after the last event for the body's end, which frees the connection
BATCH = 80_000  # bytes; joining a long history whole would allocate megabytes on each step

_OBJECT_ARGUMENTS = re.compile(rb'(?:input|arguments|args)"\s*:\s*\{\s*"')
_HEARTBEATS = ("ping", "keepalive")  # these show a live connection, not progress

_sessions: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}
"""The connection pool of each event loop, which all models share."""

_owners: dict[asyncio.AbstractEventLoop, object] = {}


class Endpoint(NamedTuple):
    """A URL, with the headers and the proxy for requests to it."""

    url: URL
    headers: Mapping[str, str]
    proxy: str | None

    async def send(
        self,
        body: Sequence[bytes],
        timeout: Callable[[], float],
        take: Callable[[Any], None],
        stream: bool = False,
        last: Container[object] = (),
    ) -> None:
        """POST the pieces of a body with commas between them, or GET if there are none.

        `take` gets each event of the reply, up to one whose type is in `last`, or its whole body.
        `timeout` gives the seconds to wait for the next.
        """
        loop, headers = asyncio.get_running_loop(), self.headers
        if (size := sum(map(len, body)) + len(body) - 1) > BATCH:
            headers = {**headers, "content-length": str(size)}
        try:
            session = _sessions.get(loop) or await _open_session()
            async with asyncio.timeout(timeout()):
                response = await session.request(
                    "POST" if body else "GET",
                    self.url,
                    data=_batches(body, size) if size > BATCH else b",".join(body) or None,
                    headers=headers,
                    proxy=self.proxy,
                    allow_redirects=False,  # a redirect would carry the key to another host
                )
            async with response:  # leaving before the end of the body closes the connection
                kind = response.headers.get("content-type", "").lower()
                if response.status < 300 and (parser := parser_for(kind, stream)):
                    return await _read_events(response, parser, timeout, take, last)
                chunks, deadline = [], loop.time() + timeout()
                while chunk := await _read(response, deadline):
                    chunks.append(chunk)
        except aiohttp.ClientError as error:
            raise _broken(error) from None
        except TimeoutError:
            raise Broken(f"nothing arrived for {timeout():g} s") from None
        if response.status >= 300:
            raise refusal(response.status, response.headers, b"".join(chunks))
        return take(_parse(b"".join(chunks)))


def endpoint(address: str, headers: Mapping[str, str]) -> Endpoint:
    """Check a URL and its headers, and look up its proxy."""
    url, sent = URL(address), {"content-type": "application/json", "user-agent": "ponder"}
    sent |= {name.lower(): value for name, value in headers.items()}
    if not all((name + value).isprintable() for name, value in sent.items()):
        raise UsageError("The model's key or one of its headers holds a control character.")
    if url.user and "authorization" in sent:
        raise UsageError("Give a model either a key or a URL with a user's name, not both.")
    return Endpoint(url, sent, _proxy_for(url))


async def _open_session() -> aiohttp.ClientSession:
    """Open the running loop's connection pool, which closes when the loop does."""
    loop = asyncio.get_running_loop()
    _owners[loop] = owner = _own_session(loop)
    _sessions[loop] = await anext(owner)
    return _sessions[loop]


async def _own_session(loop: asyncio.AbstractEventLoop) -> AsyncGenerator[aiohttp.ClientSession]:
    """A loop has no hook for its end, but it does finish suspended generators before it closes."""
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, socket_factory=_kept_alive),
        timeout=aiohttp.ClientTimeout(sock_connect=15),
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as session:
        try:
            yield session
        finally:
            del _sessions[loop], _owners[loop]


def _kept_alive(address: aiohttp.AddrInfoType) -> socket.socket:
    """A model may think for half an hour. Probes tell that from a connection that has gone."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_KEEPIDLE"):
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 20)
    return made


def _broken(error: aiohttp.ClientError) -> Broken:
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


async def _batches(pieces: Sequence[bytes], size: int) -> AsyncIterator[bytes]:
    count = len(pieces) * BATCH // size + 1
    for start in range(0, len(pieces), count):
        batch = pieces[start : start + count]
        yield b",".join([b"", *batch] if start else batch)


# Reading a reply


async def _read_events(
    response: aiohttp.ClientResponse,
    parser: Parser,
    timeout: Callable[[], float],
    take: Callable[[Any], None],
    last: Container[object],
) -> None:
    now = asyncio.get_running_loop().time
    deadline = now() + timeout()
    while chunk := await _read(response, deadline):
        for data in filter(None, parser.feed(chunk)):
            event = None if data == b"[DONE]" else _parse(data)
            kind = str(event.get("type")) if isinstance(event, dict) else ""
            if event is not None and kind not in _HEARTBEATS:
                take(event)
                deadline = now() + timeout()
            if event is None or kind in last:
                deadline = now() + LINGER
                with suppress(TimeoutError):
                    while await _read(response, deadline):
                        pass
                return


async def _read(response: aiohttp.ClientResponse, deadline: float) -> bytes:
    if response.content.total_bytes > MAX_REPLY_BYTES:
        raise Failure(f"the reply is longer than {MAX_REPLY_BYTES:,} bytes", retry=False)
    if response.content.is_eof():
        return response.content.read_nowait()
    async with asyncio.timeout_at(deadline):
        return await response.content.readany()


def _parse(data: bytes) -> Any:
    try:
        if _OBJECT_ARGUMENTS.search(data):  # a float would lose the digits of 3.10
            return json.loads(data.decode(errors="replace"), parse_float=Number)
        return loads(data)
    except (ValueError, RecursionError):
        raise Failure(f"the reply is not JSON: {data.decode(errors='replace')}") from None
