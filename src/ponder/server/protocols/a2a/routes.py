"""The routes of A2A: each agent's card, and its JSON-RPC endpoint."""

from __future__ import annotations

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import ValidationError

from ponder.core.codec import dumps
from ponder.core.errors import PonderError
from ponder.core.messages import Json
from ponder.server.access import Access, Served
from ponder.server.errors import Refusal, Reply, is_from_operator
from ponder.server.feeds import PING
from ponder.server.intake import CheckedRoute
from ponder.server.protocols.a2a import forms, views
from ponder.server.protocols.a2a.forms import Code, Fault
from ponder.server.protocols.a2a.methods import Methods, Stream, no_push

CARD = "/.well-known/agent-card.json"

_log = logging.getLogger("ponder.server")

router = APIRouter(include_in_schema=False)
_calls = APIRouter(route_class=CheckedRoute)


@router.get(CARD)
@router.get("/a2a/{agent}" + CARD)
async def a2a_card(request: Request) -> Reply:
    """A client reads a card to learn how to sign in, so a stranger gets one that says only that."""
    name = request.path_params.get("agent")
    url = _url(request).removesuffix(CARD) + ("/a2a" if name is None else "")
    try:
        caller = await request.app.state.identify(request)
    except Refusal as refusal:
        if refusal.status_code != 401:
            raise
        return Reply(views.card(None, url))
    return Reply(views.card(Access(request.app.state.service, caller).agent(name), url))


@_calls.post("/a2a")
@_calls.post("/a2a/{agent}")
async def a2a_call(served: Served, request: Request) -> Response:
    call_id = None
    try:
        body = await _body(request)
        call_id = body.get("id") if isinstance(body, dict) else None
        result = await _dispatch(served, request, body)
        if isinstance(result, dict):
            return Reply({"jsonrpc": "2.0", "id": call_id, "result": result})
        first = await anext(result)  # a refusal comes before the stream
        frames = _frames(request, call_id, first, result)
        unbuffered = {"X-Accel-Buffering": "no"}
        return StreamingResponse(frames, headers=unbuffered, media_type="text/event-stream")
    except Exception as error:
        status, reply = _failure(request, call_id, error)
        return Reply(reply, status, error.headers if isinstance(error, Refusal) else None)


router.include_router(_calls)


async def _body(request: Request) -> Any:
    try:
        return await request.json()
    except Refusal as refusal:
        if refusal.status_code == 422:
            raise Fault(Code.PARSE_ERROR, refusal.detail) from refusal
        raise


async def _dispatch(served: Access, request: Request, body: Any) -> Json | Stream:
    try:
        call = forms.Envelope.model_validate(body)
    except ValidationError as error:
        why = 'A request is one object, with "jsonrpc": "2.0", a "method" and "params".'
        raise Fault(Code.INVALID_REQUEST, why) from error
    version = request.headers.get("a2a-version") or request.query_params.get("A2A-Version") or "0.3"
    if version.split(".")[:2] != ["1", "0"]:
        why = f"This agent speaks A2A 1.0, not {version}. Send the header A2A-Version: 1.0."
        raise Fault(Code.VERSION_NOT_SUPPORTED, why)
    agent = served.agent(request.path_params.get("agent"))
    methods, params = Methods(served, agent), call.params
    if params.get("tenant"):
        raise Fault(Code.INVALID_PARAMS, "There are no tenants. Each agent is at /a2a/NAME.")
    match call.method:
        case "SendMessage":
            return await methods.send(forms.Send.model_validate(params))
        case "SendStreamingMessage":
            return methods.stream(forms.Send.model_validate(params))
        case "GetTask":
            return await methods.get(forms.OfTask.model_validate(params))
        case "ListTasks":
            return await methods.list_tasks(forms.Listing.model_validate(params))
        case "CancelTask":
            return await methods.cancel(forms.OfTask.model_validate(params))
        case "SubscribeToTask":
            return methods.subscribe(forms.OfTask.model_validate(params))
        case "GetExtendedAgentCard":
            return views.card(agent, _url(request))
        case method if "PushNotificationConfig" in method:
            raise no_push()
    raise Fault(Code.METHOD_NOT_FOUND, f"A2A 1.0 has no method {call.method!r}.")


async def _frames(
    request: Request, call_id: Any, first: list[Json], rest: Stream
) -> AsyncGenerator[bytes, None]:
    def frames(events: list[Json]) -> bytes:
        replies = ({"jsonrpc": "2.0", "id": call_id, "result": event} for event in events)
        return b"".join(b"data: %s\n\n" % dumps(reply) for reply in replies) or PING

    async with aclosing(rest):
        yield frames(first)
        try:
            async for events in rest:
                yield frames(events)
        except Exception as error:
            yield b"data: %s\n\n" % dumps(_failure(request, call_id, error)[1])


def _failure(request: Request, call_id: Any, error: Exception) -> tuple[int, Json]:
    if not isinstance(error, PonderError | Refusal | ValidationError):
        _log.error("An A2A request failed", exc_info=error)
    status, told = forms.explain(error, for_operator=is_from_operator(request))
    return status, {"jsonrpc": "2.0", "id": call_id, "error": told}


def _url(request: Request) -> str:
    return str(request.url.replace(query=""))
