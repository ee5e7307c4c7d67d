"""`MCPToolkit`: use an MCP server's tools, over stdio or streamable HTTP."""

from __future__ import annotations

import asyncio
import json
import os
import shlex
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias
from urllib.parse import urlsplit

from ponder.core.codec import encode, plain
from ponder.core.errors import ToolError, UnknownOutcome, UsageError
from ponder.core.extras import needs
from ponder.interop.content import WithData, binary, joined, readable
from ponder.interop.mcp.connection import Connect, Connection, explain
from ponder.tools import Tool, Toolkit

with needs("mcp"):
    import httpx2
    import mcp_types as types
    from mcp import Client, MCPError, StdioServerParameters
    from mcp.client.stdio import stdio_client
    from mcp.client.streamable_http import streamable_http_client

MAX_PAGES = 100

_NO_REPLY = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT, types.PARSE_ERROR)
_BARE_HTTP_ERROR = "Server returned an error response"  # the SDK's words for a proxy's 504, say

Address: TypeAlias = str | Sequence[str | os.PathLike[str]]
OnRepeat: TypeAlias = Literal["refuse", "ask", "run"]

MAX_EVENT_BYTES = 64 * 2**20  # the SDK's own limit is less than many a screenshot


class MCPToolkit(Toolkit):
    """The tools of an MCP server, for `Agent(tools=...)`.

    The toolkit connects on first use, and stays connected until it is closed.

    Args:
        server: A URL for streamable HTTP, or a command for stdio. The command runs without a shell.
        prefix: Text to add before each tool's name.
        only: The tools to use, by the server's names for them. By default, all.
        approval: Which calls a person must approve: True for all, a list of tool names, or a
            predicate for each name.
        trusted: Treat tools that the server marks read-only or idempotent as repeatable.
        repeatable: The tools that are harmless to run twice: True for all, or a list of names.
        on_repeat: What happens when a run makes the same call of another tool again: "refuse",
            "ask" or "run", for all tools or by name. By default, a tool that the server marks
            read-only or idempotent runs again, and any other is refused.
        timeout: The timeout of each tool call, in seconds.
        connect_timeout: How many seconds the server has to start and answer.
        headers: HTTP headers for each request, when the server is a URL.
        env: Environment variables for the command. It inherits only a few, such as PATH and HOME.
        cwd: The folder in which the command runs.
    """

    def __init__(
        self,
        server: Address,
        *,
        prefix: str = "",
        only: Collection[str] | None = None,
        approval: bool | Collection[str] | Mapping[str, bool | Callable[..., bool]] = False,
        trusted: bool = False,
        repeatable: bool | Collection[str] = False,
        on_repeat: OnRepeat | Mapping[str, OnRepeat] | None = None,
        timeout: float | None = 300,
        connect_timeout: float = 60,
        headers: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | PathLike[str] | None = None,
    ) -> None:
        super().__init__(prefix=prefix)
        if connect_timeout <= 0 or (timeout is not None and timeout <= 0):
            raise UsageError("An MCP server's timeouts must be above 0.")
        if not isinstance(approval, bool | Collection):
            raise UsageError('approval is True, a list of names, or {"name": predicate}.')
        self._only = None if only is None else _names(only)
        self._gate_all = approval is True
        self._gates: Mapping[str, bool | Callable[..., bool]] = {}
        if isinstance(approval, Mapping):
            self._gates = dict(approval)
        elif not isinstance(approval, bool):
            self._gates = dict.fromkeys(_names(approval), True)
        self._all_repeatable = repeatable is True
        self._repeatable = _names(() if isinstance(repeatable, bool) else repeatable)
        self._repeats = dict(on_repeat) if isinstance(on_repeat, Mapping) else {}
        self._on_repeat = None if isinstance(on_repeat, Mapping) else on_repeat
        choices = (self._on_repeat or "run", *self._repeats.values())
        if any(each not in ("refuse", "ask", "run") for each in choices):
            raise UsageError('on_repeat is "refuse", "ask" or "run", or one of those by name.')
        self._trusted, self._timeout = trusted, timeout
        self._connection = Connection(*locate(server, headers, env, cwd), connect_timeout)
        self._listed: list[types.Tool] | None = None

    async def prepare(self) -> str:
        """Connect if need be, list the tools afresh, and return the server's instructions."""
        listed, instructions = await self._connection.request(self._list)
        if listed != self._listed:
            self._check_names([found.name for found in listed])
            self.tools = [
                self._tool(t) for t in listed if self._only is None or t.name in self._only
            ]
            self._listed = listed
        return instructions or ""

    async def close(self) -> None:
        """Disconnect, and end the server if it is a command. Using the toolkit again reconnects."""
        await self._connection.close()

    async def __aenter__(self) -> Self:
        try:
            await self.prepare()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"MCPToolkit({self._connection.name!r})"

    async def _list(self, client: Client) -> tuple[list[types.Tool], str | None]:
        listed, cursor = [], None
        try:
            async with asyncio.timeout(self._timeout):
                for _ in range(MAX_PAGES):
                    page = await client.list_tools(cursor=cursor)
                    listed += page.tools
                    if not (cursor := page.next_cursor):
                        return listed, client.instructions
            why = f"there are more than {MAX_PAGES} pages"
        except Exception as error:
            why = explain(error)
        raise ToolError(f"The MCP server {self._connection.name} did not list its tools: {why}")

    def _check_names(self, names: list[str]) -> None:
        """Refuse names that the server lacks, since a typo would leave a tool without approval."""
        given = {*(self._only or ()), *self._gates, *self._repeatable, *self._repeats}
        if unknown := sorted(given - {*names}):
            raise UsageError(
                f"The MCP server {self._connection.name} has no tool {unknown[0]!r}. "
                f"It has: {', '.join(names)}"
            )

    def _tool(self, listed: types.Tool) -> Tool:
        name, about = self.prefix + listed.name, listed.description or listed.title or ""
        hints = listed.annotations or types.ToolAnnotations()
        function = _caller(self._connection, listed.name)
        harmless = bool(hints.read_only_hint or hints.idempotent_hint)
        declared = self._all_repeatable or listed.name in self._repeatable
        named = self._repeats.get(listed.name)
        repeatable = named in (None, "run") and (declared or (self._trusted and harmless))
        # An untrusted hint lets through a call that the model made, but Ponder retries nothing.
        on_repeat = named or self._on_repeat or ("run" if harmless else "refuse")
        terms: dict[str, Any] = {
            "approval": self._gates.get(listed.name, self._gate_all),
            "repeatable": repeatable,
            "on_repeat": "run" if repeatable else on_repeat,
            "timeout": self._timeout,
        }
        try:
            return Tool(name, listed.input_schema, function, about, **terms)
        except UsageError:  # a schema that can't be compiled here is left to the server to enforce
            about += f"\nIts arguments, as JSON Schema: {json.dumps(listed.input_schema)}"
            return Tool(name, {"type": "object"}, function, about.strip(), **terms)


def _caller(connection: Connection, name: str) -> Callable[..., Any]:
    async def call(**arguments: Any) -> Any:
        data = plain(encode(arguments))
        try:
            result = await connection.request(lambda client: client.call_tool(name, data))
        except ToolError:
            raise
        except Exception as error:
            if _is_refusal(error):
                raise ToolError(explain(error)) from error
            lost = f"The MCP server {connection.name} gave no result: {explain(error)}"
            raise UnknownOutcome(lost) from error
        return _read_result(result)

    return call


def _is_refusal(error: Exception) -> bool:
    """Return whether the server itself answered with this error, so the outcome is known."""
    if not isinstance(error, MCPError):
        return False
    return error.code not in _NO_REPLY and error.message != _BARE_HTTP_ERROR


def _names(names: Collection[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)


def locate(
    server: Address,
    headers: Mapping[str, str] | None,
    env: Mapping[str, str] | None,
    cwd: str | os.PathLike[str] | None,
) -> tuple[str, Connect]:
    """Return a name for the server and a function that connects to it.

    The name goes in error messages, so it omits paths and arguments, which may hold secrets.
    """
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


def _read_result(result: types.CallToolResult) -> Any:
    content, data = joined(map(_part, result.content)), result.structured_content
    if result.is_error:
        raise ToolError(readable(content or data or "The tool failed, and gave no reason."))
    if data is None:
        return content
    # Servers wrap a value that is not an object, and usually repeat it as text.
    value = data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
    return value if not content or _repeats(result, value) else WithData(content, data)


def _part(block: types.ContentBlock) -> Any:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return binary(block.data, block.mime_type)
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"{resource.uri}\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as resource):
            return binary(resource.blob, resource.mime_type, resource.uri)
    return block.model_dump_json(by_alias=True, exclude_none=True)


def _repeats(result: types.CallToolResult, value: Any) -> bool:
    """Return whether the text content only repeats the structured value, whole or item by item."""
    said = [_parsed(b.text) if isinstance(b, types.TextContent) else b for b in result.content]
    items = value if isinstance(value, list) else [value]
    return said in ([value], [_parsed(item) if isinstance(item, str) else item for item in items])


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text
