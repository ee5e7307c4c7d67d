"""What a request must pass before a route sees it: the token, then the limits on its body."""

from __future__ import annotations

import json
import math
import secrets
from collections.abc import Callable, Coroutine
from decimal import Decimal
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute

from ponder.server.errors import Refusal
from ponder.server.guard import URL_TOKEN

MAX_BODY = 2**20
MAX_NESTING = 32


class CheckedRoute(APIRoute):
    """A dependency would not do for the token, since FastAPI reads the body before those."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def checked(request: Request) -> Response:
            _check_token(request)
            return await handle(_Limited(request.scope, request.receive))

        return checked


def _check_token(request: Request) -> None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":  # a URL's token is for EventSource, which can't send headers
        given = request.scope.get(URL_TOKEN, "") if request.method == "GET" else ""
    if not secrets.compare_digest(given.strip().encode(), request.app.state.token.encode()):
        why = "Send the server's token, as the header Authorization: Bearer TOKEN."
        raise Refusal(401, why, {"WWW-Authenticate": "Bearer"})


class _Limited(Request):
    async def body(self) -> bytes:
        if not hasattr(self, "_body"):
            self._body = await self._read()
        return self._body

    async def json(self) -> Any:
        try:
            data = json.loads(await self.body(), parse_float=_exact, parse_constant=_exact)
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
    """An amount that a person approved must not be rounded on its way to the tool."""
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
