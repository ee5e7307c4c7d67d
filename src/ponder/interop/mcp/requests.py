"""Requests to an MCP server, whose failures say whether the outcome is known."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from ponder.core.errors import ToolError, UnknownOutcome
from ponder.core.extras import needs
from ponder.interop.mcp import reading
from ponder.interop.mcp.calls import Calls
from ponder.interop.mcp.connection import BARE_HTTP_ERRORS, Connection, explain
from ponder.tools.live import LiveCall

with needs("mcp"):
    import mcp_types as types
    from mcp import Client, MCPError
    from mcp.client.oauth import OAuthError

MAX_PAGES = 100

_NO_REPLY = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT, types.PARSE_ERROR)


class Requests:
    def __init__(self, connection: Connection, calls: Calls, timeout: float | None) -> None:
        self.connection, self._calls, self._timeout = connection, calls, timeout

    async def all(self, kind: str, client: Client) -> list[Any]:
        """Every page of the server's "tools", "prompts", "resources" or "resource_templates"."""
        listed: list[Any] = []
        cursor, why = None, f"there are more than {MAX_PAGES} pages"
        try:
            async with asyncio.timeout(self._timeout):
                for _ in range(MAX_PAGES):
                    page = await getattr(client, f"list_{kind}")(cursor=cursor)
                    listed += getattr(page, kind)
                    if not (cursor := page.next_cursor):
                        return listed
        except Exception as error:
            if _is_refusal(error) and getattr(error, "code", None) == types.METHOD_NOT_FOUND:
                return listed
            why = self._explain(error)
        raise ToolError(f"The MCP server {self.connection.name} did not list its {kind}: {why}")

    async def resources(self, client: Client) -> list[types.Resource | types.ResourceTemplate]:
        return await self.all("resources", client) + await self.all("resource_templates", client)

    async def read(self, uri: str, live: LiveCall | None = None) -> Any:
        result = await self.ask(lambda session, **more: session.read_resource(uri, **more), live)
        return reading.read_resource(result)

    async def ask(self, send: Callable[..., Awaitable[Any]], live: LiveCall | None = None) -> Any:
        """A request that changes nothing, so that any failure is a plain one."""
        try:
            async with asyncio.timeout(self._timeout):
                return await self.call(send, live)
        except UnknownOutcome as error:
            raise ToolError(str(error)) from error
        except TimeoutError:
            why = f"The MCP server {self.connection.name} gave no result in {self._timeout:g} s."
            raise ToolError(why) from None

    async def call(self, send: Callable[..., Awaitable[Any]], live: LiveCall | None) -> Any:
        """`send` takes the SDK's session, and the options with which a question is answered."""

        async def sending(client: Client, **more: Any) -> Any:
            try:
                return await send(client.session, allow_input_required=True, **more)
            except MCPError as error:
                if error.code != types.HEADER_MISMATCH:
                    raise
            await self.all("tools", client)  # a new session learns here which headers they need
            return await send(client.session, allow_input_required=True, **more)

        try:
            return await self.connection.request(
                lambda client: self._calls.make(partial(sending, client), live)
            )
        except (ToolError, UnknownOutcome):
            raise
        except Exception as error:
            if _is_refusal(error):
                raise ToolError(self._explain(error)) from error
            lost = f"The MCP server {self.connection.name} gave no result: {self._explain(error)}"
            raise UnknownOutcome(lost) from error

    def _explain(self, error: Exception) -> str:
        return self.connection.redact(explain(error))


def _is_refusal(error: Exception) -> bool:
    """Return whether the server itself turned the request down, so the outcome is known."""
    if not isinstance(error, MCPError):
        return isinstance(error, OAuthError)
    return error.code not in _NO_REPLY and error.message != BARE_HTTP_ERRORS[0]
