"""Reaching an MCP server: by starting its command, or over streamable HTTP."""

from __future__ import annotations

import os
import shlex
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import urlsplit

from ponder.core.errors import UsageError
from ponder.core.extras import needs
from ponder.interop.mcp.connection import Connect

with needs("mcp"):
    import httpx2
    from mcp import Client, StdioServerParameters
    from mcp.client.stdio import stdio_client
    from mcp.client.streamable_http import streamable_http_client

Address: TypeAlias = str | Sequence[str | os.PathLike[str]]

MAX_EVENT_BYTES = 64 * 2**20  # the SDK's own limit is less than many a screenshot


def locate(
    server: Address,
    headers: Mapping[str, str] | None,
    env: Mapping[str, str] | None,
    cwd: str | os.PathLike[str] | None,
) -> tuple[str, Connect]:
    """How to connect, and a name for messages. Paths and arguments may hold secrets; it doesn't."""
    if isinstance(server, str) and server.lower().startswith(("http://", "https://")):
        if env is not None or cwd is not None:
            raise UsageError("env= and cwd= are for a server that is a command, not a URL.")
        return urlsplit(server).netloc.rpartition("@")[2], partial(_over_http, server, headers)
    if headers is not None:
        raise UsageError("headers= is for a server that is a URL, not a command.")
    command, *args = _words(server)
    parameters = StdioServerParameters(
        command=command, args=args, env=dict(env or {}), cwd=None if cwd is None else Path(cwd)
    )
    return Path(command).name, partial(_over_stdio, parameters)


def _words(server: Address) -> list[str]:
    try:
        given = shlex.split(server, posix=os.name != "nt") if isinstance(server, str) else server
        words = [os.fspath(word) for word in given]
    except (TypeError, ValueError) as error:
        raise UsageError(f"An MCP server is a URL or a command: {error}") from error
    if not words or "://" in words[0]:
        raise UsageError("An MCP server is an http:// or https:// URL, or a command.")
    return words


def _over_stdio(parameters: StdioServerParameters) -> Client:
    # The child inherits standard error itself: in a notebook, `sys.stderr` is not a real file.
    return _client(stdio_client(parameters, errlog=None))  # type: ignore[arg-type]


@asynccontextmanager
async def _over_http(url: str, headers: Mapping[str, str] | None) -> AsyncIterator[Client]:
    patience = httpx2.Timeout(30, read=None)  # each call has its tool's timeout
    async with httpx2.AsyncClient(headers=headers, timeout=patience) as http:
        transport = streamable_http_client(
            url,
            http_client=http,
            max_sse_event_size=MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        )
        async with _client(transport) as client:
            yield client


def _client(transport: Any) -> Client:
    # A result that misses its schema is still the result of a call that ran.
    return Client(transport, cache=None, validate_tool_results=False)
