"""Putting an ASGI app on a port, until the command is signalled."""

from __future__ import annotations

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from ponder.cli.options import option
from ponder.core.errors import UsageError

if TYPE_CHECKING:
    from starlette.types import ASGIApp


HOST = "127.0.0.1"
STALL_SECONDS = 0.5  # at shutdown, how long a client has to finish sending or reading
REQUEST_SECONDS = 5  # at shutdown, how long the server has to work out a reply

Token = Annotated[
    str | None, option("What callers must send; else $PONDER_TOKEN, or a new one.", "TEXT")
]


def listen(host: str, port: int) -> socket.socket:
    """Open a listening socket, or raise `UsageError` with the reason."""
    if not host:
        raise UsageError("--host is empty. To listen on every address, give 0.0.0.0.")
    if not 0 <= port <= 65_535:
        raise UsageError(f"Can't listen on port {port}. A port is a number from 0 to 65535.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listening = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        raise UsageError(f"Can't listen on port {port} of {host}. {error}") from error
    # asyncio leaves this off for a socket made here, and each reply would wait 40 ms for an ACK.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


async def serve_http(
    app: ASGIApp, listening: socket.socket, wind_down: Callable[[], Awaitable[None]]
) -> None:
    """Serve until cancelled. Then call `wind_down`, and drop the clients that hold up the exit."""
    import uvicorn

    config = uvicorn.Config(app, log_config=None, access_log=False, server_header=False, ws="none")
    web = uvicorn.Server(config)
    serving = asyncio.create_task(web.serve([listening]))
    with suppress(asyncio.CancelledError):
        return await asyncio.shield(serving)
    web.should_exit = True
    await wind_down()
    deadline = time.monotonic() + REQUEST_SECONDS
    # uvicorn's own timeout would cancel each request, and log a traceback for it.
    while not (await asyncio.wait([serving], timeout=STALL_SECONDS))[0]:
        connection: Any
        for connection in list(web.server_state.connections):
            request = connection.cycle
            waits_for_client = not request or request.more_body or request.response_started
            if waits_for_client or time.monotonic() > deadline:
                connection.transport.abort()
    await serving
