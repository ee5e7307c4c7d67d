"""What the protocols' routes share: errors in each one's own form, and server-sent events."""

from __future__ import annotations

import json
import logging
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable
from contextlib import aclosing
from typing import Annotated, Any, Protocol

from fastapi import APIRouter, Query, Request, Response

from ponder.core.codec import dumps
from ponder.core.messages import Json
from ponder.server import errors
from ponder.server.feeds import PING
from ponder.server.intake import CheckedRoute
from ponder.server.protocols.replies import Part
from ponder.server.reading import EventStream

AgentName = Annotated[str | None, Query(description="The agent's name; by default, the first.")]

DONE = b"data: [DONE]\n\n"

_log = logging.getLogger("ponder.server")


class Writer(Protocol):
    """Puts a reply into one protocol's events."""

    def open(self) -> Iterable[Json]: ...

    def write(self, part: Part) -> Iterable[Json]: ...

    def fail(self, status: int, why: str) -> Iterable[Json]: ...


def protocol_router(refuse: Callable[[int, str], Response]) -> APIRouter:
    """A router whose errors are what `refuse` makes of their status and message."""

    class Route(CheckedRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def handled(request: Request) -> Response:
                try:
                    return await handle(request)
                except Exception as error:
                    response = refuse(*await _explain(request, error))
                    response.headers.update(getattr(error, "headers", None) or {})
                    return response

            return handled

    return APIRouter(route_class=Route, include_in_schema=False)


def event_stream(
    request: Request,
    reply: AsyncGenerator[list[Part], None],
    writer: Writer,
    *,
    last: bytes = b"",
    headers: dict[str, str] | None = None,
) -> EventStream:
    """A reply as server-sent events. A client that leaves only stops reading: the run goes on."""

    async def frames() -> AsyncGenerator[bytes, None]:
        yield _frames(writer.open())
        try:
            async with aclosing(reply):
                async for parts in reply:
                    yield _frames(each for part in parts for each in writer.write(part)) or PING
        except Exception as error:
            yield _frames(writer.fail(*await _explain(request, error)))
        yield last

    return EventStream(frames(), headers={"X-Accel-Buffering": "no", **(headers or {})})


async def _explain(request: Request, error: Exception) -> tuple[int, str]:
    """The status and message that the server's own API would give."""
    reply = await errors.explain(request, error)
    if reply.status_code == 500:
        _log.error("A request to %s failed", request.url.path, exc_info=error)
    return reply.status_code, json.loads(bytes(reply.body))["detail"]


def _frames(events: Iterable[Json]) -> bytes:
    return b"".join(b"data: %s\n\n" % dumps(event) for event in events)
