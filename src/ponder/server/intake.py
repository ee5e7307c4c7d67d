"""The checks that a request passes before its route: Host, Origin, caller and body size."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Collection, Coroutine
from contextlib import suppress
from decimal import Decimal
from typing import Any
from urllib.parse import unquote_plus, urlsplit

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ponder.server.errors import Refusal, refuse

LOOPBACK = ("localhost", "127.0.0.1", "::1")

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}

MAX_BODY = 32 * 2**20  # for attachments, and for clients that send the whole history
MAX_VALUES = 2**19
MAX_NESTING = 32


class Guard:
    """ASGI middleware that checks Host and Origin, and adds security headers.

    The Host check stops DNS rebinding, and the Origin check stops cross-site requests.
    """

    def __init__(self, app: ASGIApp, hosts: Collection[str], origins: Collection[str]) -> None:
        self._app = app
        self._hosts = {*LOOPBACK, *hosts}
        self._origins = origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        _take_token(scope)
        objection = self._objection(scope)
        await (refuse(403, objection) if objection else self._app)(scope, receive, send_guarded)

    def _objection(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        reached_at = (scope.get("server") or LOOPBACK)[0]
        if host_name(host) not in {*self._hosts, reached_at}:
            return (
                f"This server does not answer to the name {host!r}. "
                "Allow it with --allow-host, or with hosts= in Python."
            )
        if origin not in (None, f"http://{host}", f"https://{host}", *self._origins):
            return f"This server takes no requests from pages at {origin!r}."
        return None


def host_name(host: str) -> str | None:
    """Return the name or address in a Host header without its port, or None if it is malformed."""
    with suppress(ValueError):
        parts = urlsplit(f"//{host}")
        if parts.netloc == host and parts.username is None and parts.port != 0:
            return parts.hostname
    return None


def _take_token(scope: Scope) -> None:
    """Move `?token=` out of the query string, in place, so that access logs don't record it.

    It is for EventSource, which can't send headers, so only a GET gets it as its header.
    """
    kept = []
    for pair in scope["query_string"].split(b"&"):
        name, _, value = pair.partition(b"=")
        if name != b"token":
            kept.append(pair)
        elif scope["method"] == "GET":
            headers = MutableHeaders(scope=scope)
            if not headers.get("authorization", "").lower().startswith("bearer "):
                token = unquote_plus(value.decode("latin-1"), "latin-1")
                headers["authorization"] = f"Bearer {token}"
    scope["query_string"] = b"&".join(kept)


class CheckedRoute(APIRoute):
    """A route that finds out who is calling first, and then checks the body's size and nesting.

    A FastAPI dependency can't do this, since FastAPI reads the body before it runs those.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def checked(request: Request) -> Response:
            request = _Limited(request.scope, request.receive)
            request.state.caller = await request.app.state.identify(request)
            return await handle(request)

        return checked


class _Limited(Request):
    async def body(self) -> bytes:
        if not hasattr(self, "_body"):
            self._body = await self._read()
        return self._body

    async def json(self) -> Any:
        body = await self.body()
        if sum(map(body.count, (b",", b"[", b"{"))) > MAX_VALUES:  # parsing holds up every stream
            raise Refusal(413, f"The body has more than {MAX_VALUES:,} commas and brackets.")
        try:
            data = json.loads(body, parse_float=_exact, parse_constant=_exact)
            if _nesting(data) <= MAX_NESTING:
                return data
        except RecursionError:
            pass
        except (ValueError, ArithmeticError) as error:
            raise Refusal(422, f"The body can't be read as JSON: {error}") from error
        raise Refusal(422, f"The body is nested more than {MAX_NESTING} levels deep.")

    async def _read(self) -> bytes:
        too_large = Refusal(413, f"The body is larger than {MAX_BODY:,} bytes.")
        if int(self.headers.get("content-length", 0)) > MAX_BODY:
            raise too_large
        body = bytearray()
        async for chunk in self.stream():
            body += chunk
            if len(body) > MAX_BODY:
                raise too_large
        media_type = self.headers.get("content-type", "").partition(";")[0].strip().lower()
        if body and media_type != "application/json":
            raise Refusal(415, "Send the body as Content-Type: application/json.")
        return bytes(body)


def _exact(digits: str) -> float | Decimal:
    """Parse a JSON number, as a `Decimal` if a float would round an amount that was approved."""
    number, exact = float(digits), Decimal(digits)
    if not math.isfinite(number) or (exact and not number):
        raise ValueError(f"the number {digits[:30]} is out of range")
    return number if Decimal(repr(number)) == exact else exact


def _nesting(data: Any) -> int:
    depth, level = 0, [data]
    while level := [item for item in level if isinstance(item, list | dict)]:
        depth += 1
        level = [x for item in level for x in (item.values() if isinstance(item, dict) else item)]
    return depth
