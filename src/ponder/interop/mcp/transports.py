"""Opening a client of an MCP server: over stdio, streamable HTTP, or the older SSE."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, TypeAlias
from urllib.parse import parse_qsl, unquote, urlsplit

from ponder.core.errors import ToolError, UsageError
from ponder.core.extras import needs
from ponder.core.redaction import secrets_in
from ponder.interop.mcp.connection import BARE_HTTP_ERRORS, answered, explain

with needs("mcp"):
    import httpx2
    import mcp_types as types
    from mcp import Client, StdioServerParameters
    from mcp.client.sse import sse_client
    from mcp.client.stdio import stdio_client
    from mcp.client.streamable_http import streamable_http_client

Address: TypeAlias = str | Sequence[str | os.PathLike[str]]
Transport: TypeAlias = Literal["http", "sse"]
Open: TypeAlias = Callable[..., AbstractAsyncContextManager[Client]]
"""Takes further options for the SDK's `Client`."""

MAX_EVENT_BYTES = 64 * 2**20  # the SDK's own limit is less than many a screenshot
SHORTEST_SECRET = 8  # a shorter value, as in USE_AUTH=true, is a word that an error may need


def locate(
    server: Address,
    *,
    headers: Mapping[str, str] | None,
    auth: Any,
    transport: Transport | None,
    env: Mapping[str, str] | None,
    cwd: str | os.PathLike[str] | None,
) -> tuple[str, Open]:
    """Return a name for the server and a function that connects to it.

    The name goes in error messages, so it omits paths and arguments, which may hold secrets.
    """
    if isinstance(server, str) and server.lower().startswith(("http://", "https://")):
        if env is not None or cwd is not None:
            raise UsageError("env= and cwd= are for a server that is a command, not a URL.")
        if not isinstance(auth, httpx2.Auth | None):
            raise UsageError("auth= takes one of mcp.client.oauth's classes. A token is a header.")
        if transport not in (None, "http", "sse"):
            raise UsageError(f'transport is "http" or "sse", not {transport!r}.')
        url = urlsplit(server)
        is_older = transport == "sse" or (not transport and url.path.rstrip("/").endswith("/sse"))
        over = _over_sse if is_older else _over_http
        return url.netloc.rpartition("@")[2], partial(over, server, headers, auth)
    for name, given in (("headers", headers), ("auth", auth), ("transport", transport)):
        if given is not None:
            raise UsageError(f"{name}= is for a server that is a URL, not a command.")
    command, *args = _words(server)
    parameters = StdioServerParameters(
        command=command, args=args, env=dict(env or {}), cwd=None if cwd is None else Path(cwd)
    )
    return Path(command).name, partial(_over_stdio, parameters)


def secrets_of(server: Address, named: Mapping[str, str]) -> list[str]:
    """The credentials in a server's URL or arguments, and in its headers or variables."""
    is_url = isinstance(server, str) and server.lower().startswith(("http://", "https://"))
    words = [str(server)] if is_url else _words(server)
    found = secrets_in(named.items())
    for word, following in pairwise([*words, ""]):
        name, equals, value = word.partition("=")
        if word.startswith("-"):
            found += secrets_in([(name, value if equals else following)])
    for word in (*words, *map(str, named.values())):
        with suppress(ValueError):
            if (url := urlsplit(word)).netloc:
                found += [unquote(url.password or ""), *secrets_in(parse_qsl(url.query))]
                found += re.findall(r"[^/]{20,}", url.path)  # a hosted server's key is often there
    return [each for each in found if len(each) >= SHORTEST_SECRET]


def _words(server: Address) -> list[str]:
    try:
        given = shlex.split(server, posix=os.name != "nt") if isinstance(server, str) else server
        words = [os.fspath(word) for word in given]
    except (TypeError, ValueError) as error:
        raise UsageError(f"An MCP server is a URL or a command: {error}") from error
    if not words or "://" in words[0]:
        raise UsageError("An MCP server is an http:// or https:// URL, or a command.")
    return words


def _over_stdio(parameters: StdioServerParameters, **options: Any) -> Client:
    # The child inherits standard error itself: in a notebook, `sys.stderr` is not a real file.
    return _client(stdio_client(parameters, errlog=None), **options)  # type: ignore[arg-type]


def _over_sse(url: str, headers: Mapping[str, str] | None, auth: Any, **options: Any) -> Client:
    idle = 24 * 3600  # seconds; each call has its tool's timeout
    limits: dict[str, Any] = {"sse_read_timeout": idle, "max_sse_event_size": MAX_EVENT_BYTES}
    return _client(sse_client(url, dict(headers or {}), 30, auth=auth, **limits), **options)


@asynccontextmanager
async def _over_http(
    url: str, headers: Mapping[str, str] | None, auth: Any, **options: Any
) -> AsyncIterator[Client]:
    status = 0

    async def note(response: httpx2.Response) -> None:
        nonlocal status
        status = response.status_code if response.request.method == "POST" else status

    patience = httpx2.Timeout(30, read=None)  # each call has its tool's timeout
    async with httpx2.AsyncClient(
        headers=headers, auth=auth, timeout=patience, event_hooks={"response": [note]}
    ) as http:
        transport = streamable_http_client(
            url,
            http_client=http,
            max_sse_event_size=MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        )
        try:
            async with _client(transport, **options) as client:
                yield client
        except Exception as error:
            if status >= 300 and explain(error) in BARE_HTTP_ERRORS:
                raise ToolError(answered(status)) from error
            raise


def _client(transport: Any, **options: Any) -> Client:
    about = types.Implementation(name="ponder", version=version("ponder-agents"))
    # A result that misses its schema is still the result of a call that ran.
    return Client(transport, cache=None, validate_tool_results=False, client_info=about, **options)
