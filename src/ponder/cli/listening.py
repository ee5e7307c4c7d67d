"""The socket of a command that serves."""

from __future__ import annotations

import socket

from ponder.core.errors import UsageError


def listen(host: str, port: int) -> socket.socket:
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
