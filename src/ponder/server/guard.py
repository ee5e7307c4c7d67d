"""Who may talk to the server, and what a browser may do with its replies."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from urllib.parse import unquote_plus, urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ponder.server.errors import refuse

LOOPBACK = ("localhost", "127.0.0.1", "::1")
URL_TOKEN = "ponder.token"  # where in a request's scope the token from its URL is kept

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


class Guard:
    """Checking Host keeps out a site that points its own name here, and Origin any other site."""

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
    """The name or address in a Host header, without its port. None if it is malformed."""
    with suppress(ValueError):
        parts = urlsplit(f"//{host}")
        if parts.netloc == host and parts.username is None and parts.port != 0:
            return parts.hostname
    return None


def _take_token(scope: Scope) -> None:
    """The scope is changed in place, because that is where an access log reads the URL from."""
    kept = []
    for pair in scope["query_string"].decode("latin-1").split("&"):
        name, _, value = pair.partition("=")
        if name == "token":
            scope[URL_TOKEN] = unquote_plus(value)
        else:
            kept.append(pair)
    scope["query_string"] = "&".join(kept).encode("latin-1")
