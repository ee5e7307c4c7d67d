"""A client of A2A 1.0, over JSON-RPC or HTTP+JSON. Its errors say whether a request was taken."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from ponder.core.codec import dumps
from ponder.core.errors import ToolError, UnknownOutcome, UsageError, describe
from ponder.core.messages import Json
from ponder.core.text import clip

CARD_PATH = ".well-known/agent-card.json"
MAX_REPLY_BYTES = 64 * 2**20
TIMEOUT = 300  # seconds; a server may answer a message only once its work is done

_BINDINGS = ("JSONRPC", "HTTP+JSON")
_MAY_HAVE_RUN = (-32603, -32006)  # an internal error, and an invalid response by the agent

Headers = Mapping[str, str]


class Refused(ToolError):
    """The server turned a request down, and would do so again."""


class Unavailable(ToolError):
    """The server did not take a request, but may later."""


@dataclass(frozen=True, slots=True)
class Interface:
    """Where an agent takes requests, and in which form."""

    url: str
    binding: str = "JSONRPC"
    tenant: str = ""


class Client:
    """Calls one agent. `UnknownOutcome` means that a request may or may not have been taken."""

    def __init__(self, url: str, endpoint: str | None = None) -> None:
        self._url, self._endpoint = _http_url(url), endpoint and _http_url(endpoint)
        self.host = self._url.host_port_subcomponent
        """What messages call the server. The rest of a URL may hold a secret."""
        self._interface: Interface | None = None

    async def card(self, headers: Headers) -> Json:
        """Read the agent's card, and from it where to send requests."""
        url = self._url
        if not url.path.endswith(".json"):
            url = url.joinpath(CARD_PATH).with_query(url.query)
        try:
            card = await self._http("GET", url, headers)
        except UnknownOutcome as error:
            raise Unavailable(str(error)) from error
        except Refused as error:
            raise Refused(f"There is no agent card to read. {error}") from error
        self._interface = self._choose(card)
        return card

    async def send(self, message: Json, headers: Headers) -> Json:
        """Send a message. The reply has a "task" or a "message", and does not wait for the work."""
        soon = {"returnImmediately": True, "historyLength": 0}
        params = {"message": message, "configuration": soon}
        reply = await self._call("SendMessage", params, "message:send", headers)
        if not isinstance(reply.get("task") or reply.get("message"), dict):
            raise UnknownOutcome(f"The agent at {self.host} sent neither a task nor a message.")
        return reply

    async def get(self, task: str, headers: Headers) -> Json:
        """A task as it stands."""
        return await self._call("GetTask", {"id": task}, f"tasks/{quote(task, '')}", headers)

    async def cancel(self, task: str, headers: Headers) -> Json:
        """Ask the agent to stop a task."""
        path = f"tasks/{quote(task, '')}:cancel"
        return await self._call("CancelTask", {"id": task}, path, headers)

    def _choose(self, card: Json) -> Interface:
        listed = card.get("supportedInterfaces")
        usable = [
            Interface(str(each.get("url")), each["protocolBinding"], str(each.get("tenant") or ""))
            for each in (listed if isinstance(listed, list) else ())
            if isinstance(each, dict)
            and each.get("protocolBinding") in _BINDINGS
            and str(each.get("protocolVersion") or "1.0").split(".")[0] == "1"
        ]
        if not usable:
            raise Refused(
                f"The agent at {self.host} does not offer A2A 1.0 over JSON-RPC or HTTP+JSON."
            )
        if self._endpoint:
            chosen = next((e for e in usable if e.url == str(self._endpoint)), usable[0])
            return Interface(str(self._endpoint), chosen.binding, chosen.tenant)
        # A card must not be able to send tasks and credentials to a host of its choosing.
        if near := [each for each in usable if _origin(each.url) == _origin(self._url)]:
            return near[0]
        raise Refused(
            f"The card at {self.host} names another server, {clip(usable[0].url, 200)}. "
            "If that is right, give it as endpoint=."
        )

    async def _call(self, method: str, params: Json, path: str, headers: Headers) -> Json:
        if self._interface is None:
            await self.card(headers)
        assert self._interface
        url, tenant = URL(self._interface.url), self._interface.tenant
        if self._interface.binding == "HTTP+JSON":
            url = url.joinpath(quote(tenant, ""), path, encoded=True)
            if method == "GetTask":
                return await self._http("GET", url, headers)
            return await self._http("POST", url, headers, params)
        params = params | {"tenant": tenant} if tenant else params
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        reply = await self._http("POST", url, headers, request)
        if isinstance(result := reply.get("result"), dict):
            return result
        error = reply.get("error")
        code = error.get("code") if isinstance(error, dict) else None
        kind = UnknownOutcome if code in (None, *_MAY_HAVE_RUN) else Refused
        raise kind(f"The agent at {self.host} answered: {_reason(reply)}")

    async def _http(self, verb: str, url: URL, headers: Headers, body: Json | None = None) -> Json:
        sent = {"A2A-Version": "1.0", "Content-Type": "application/json", **headers}
        patience = aiohttp.ClientTimeout(TIMEOUT, sock_connect=15)
        # A connection for each request: on one that had gone stale, a message would be in doubt.
        try:
            async with (
                aiohttp.ClientSession(timeout=patience, trust_env=not _is_local(url)) as session,
                session.request(
                    verb, url, headers=sent, data=body and dumps(body), allow_redirects=False
                ) as response,
            ):
                reply = _parsed(await self._read(response))
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Unavailable(f"The agent at {self.host} can't be reached: {error}") from error
        except (aiohttp.ClientError, TimeoutError) as error:
            lost = f"The agent at {self.host} gave no reply: {describe(error)}"
            raise UnknownOutcome(lost) from error
        status = response.status
        if status < 300 and isinstance(reply, dict):
            return reply
        kind = Unavailable if status == 429 else Refused if 300 <= status < 500 else UnknownOutcome
        raise kind(f"The agent at {self.host} answered HTTP {status}: {_reason(reply)}")

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        body = bytearray()
        async for chunk in response.content.iter_any():
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                raise Refused(f"The agent at {self.host} sent over {MAX_REPLY_BYTES:,} bytes.")
        return bytes(body)


def _http_url(address: str) -> URL:
    if _origin(address) is None:
        raise UsageError("An A2A agent's address is an http:// or https:// URL.")
    return URL(address)


def _origin(address: str | URL) -> tuple[str, str, int | None] | None:
    try:
        url = URL(address)
    except (TypeError, ValueError):
        return None
    if url.scheme not in ("http", "https") or not url.host:
        return None
    return url.scheme, "localhost" if _is_local(url) else url.host, url.port


def _is_local(url: URL) -> bool:
    return url.host in ("localhost", "127.0.0.1", "::1")


def _parsed(body: bytes) -> Any:
    try:
        return json.loads(body, parse_float=_number)
    except (ValueError, RecursionError):
        return body.decode(errors="replace")


def _number(digits: str) -> float:
    """Protocol Buffers has only floats in its data, so order 7 arrives as 7.0."""
    return int(digits[:-2]) if digits.endswith(".0") else float(digits)


def _reason(reply: Any) -> str:
    error = reply.get("error", reply) if isinstance(reply, dict) else reply
    said = error.get("message", error) if isinstance(error, dict) else error
    return clip(str(said), 300) or "no reason given"
