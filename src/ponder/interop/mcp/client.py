"""`MCPToolkit`: use an MCP server's tools, resources and prompts."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping
from functools import partial
from os import PathLike
from typing import Any, Literal, Self, TypeAlias

from ponder.core.codec import as_text, encode, plain
from ponder.core.errors import ToolError, ToolkitUnavailable, UsageError
from ponder.core.extras import needs
from ponder.core.messages import Message
from ponder.interop.mcp import reading
from ponder.interop.mcp.calls import Calls
from ponder.interop.mcp.connection import Connection
from ponder.interop.mcp.requests import Requests
from ponder.interop.mcp.transports import Address, Transport, locate, secrets_of
from ponder.tools import Tool, Toolkit, tool
from ponder.tools.live import LIVE, LiveCall

with needs("mcp"):
    import mcp_types as types
    from mcp import Client

OnRepeat: TypeAlias = Literal["refuse", "ask", "run"]


class MCPToolkit(Toolkit):
    """The tools of an MCP server, for `Agent(tools=...)`.

    The toolkit connects on first use, and stays connected until it is closed.

    Args:
        server: A URL for streamable HTTP, or a command for stdio. The command runs without a shell.
        name: What errors and questions call the server. By default, its host or its command.
        prefix: Text to add before each tool's name.
        only: The tools to use, by the server's names for them. By default, all.
        resources: Also give the model `list_resources` and `read_resource`, if there are any.
        approval: Which calls a person must approve: True for all, a list of tool names, or a
            predicate for each name.
        trusted: Treat tools that the server marks read-only or idempotent as repeatable, and
            let a side effect take a value from its results without asking a person.
        repeatable: The tools that are harmless to run twice: True for all, or a list of names.
        on_repeat: What happens when a run makes the same call of another tool again: "refuse",
            "ask" or "run", for all tools or by name. By default, a tool that the server marks
            read-only or idempotent runs again, and any other is refused.
        elicitation: Whether the server may ask the user questions, each of which pauses the run.
        required: Whether a run fails if the server can't be reached as it starts. By default it
            goes on with a warning, if the agent has other tools.
        timeout: The timeout of each tool call, in seconds.
        connect_timeout: How many seconds the server has to start and answer: 60, or with `auth`
            360, since a person may have to sign in.
        headers: HTTP headers for each request, when the server is a URL.
        auth: For OAuth, a `BrowserAuth` or another class of `mcp.client.oauth`.
        transport: "sse" for the older HTTP transport, which a URL that ends in /sse implies.
        env: Environment variables for the command. It inherits only a few, such as PATH and HOME.
        cwd: The folder in which the command runs.
    """

    def __init__(
        self,
        server: Address,
        *,
        name: str | None = None,
        prefix: str = "",
        only: Collection[str] | None = None,
        resources: bool = False,
        approval: bool | Collection[str] | Mapping[str, bool | Callable[..., bool]] = False,
        trusted: bool = False,
        repeatable: bool | Collection[str] = False,
        on_repeat: OnRepeat | Mapping[str, OnRepeat] | None = None,
        elicitation: bool = True,
        required: bool = False,
        timeout: float | None = 300,
        connect_timeout: float | None = None,
        headers: Mapping[str, str] | None = None,
        auth: Any = None,
        transport: Transport | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | PathLike[str] | None = None,
    ) -> None:
        super().__init__(prefix=prefix)
        if connect_timeout is None:
            connect_timeout = 60 if auth is None else 360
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
        self._resources, self._required = resources, required
        how = {"headers": headers, "auth": auth, "transport": transport}
        host, connect = locate(server, **how, env=env, cwd=cwd)
        calls = Calls(name or host)
        connect = partial(connect, elicitation_callback=calls.elicit if elicitation else None)
        secrets = secrets_of(server, headers or env or {})
        self._connection = Connection(name or host, connect, connect_timeout, secrets)
        self._server = Requests(self._connection, calls, timeout)
        self._listed: object = None

    async def prepare(self) -> str:
        """Connect if need be, list the tools afresh, and return the server's instructions."""
        try:
            listed, has_resources, instructions = await self._connection.request(self._survey)
        except ToolError as error:
            if self._required:
                raise
            raise ToolkitUnavailable(str(error)) from error
        if (listed, has_resources) != self._listed:
            self._check_names([found.name for found in listed])
            tools = [self._tool(found) for found in listed if self._offers(found)]
            taken = {each.name for each in tools}  # by a server that has such tools of its own
            readers = self._resource_tools() if has_resources else []
            self.tools = [*tools, *(each for each in readers if each.name not in taken)]
            self._listed = listed, has_resources
        return instructions or ""

    async def resources(self) -> list[types.Resource | types.ResourceTemplate]:
        """The server's resources, and then its templates for the URIs of more."""
        return await self._connection.request(self._server.resources)

    async def read(self, uri: str) -> Any:
        """A resource's text; or a list, if it has an `Image` or an `Attachment`."""
        return await self._server.read(uri)

    async def prompts(self) -> list[types.Prompt]:
        """The server's prompts, each with its arguments."""
        return await self._connection.request(partial(self._server.all, "prompts"))

    async def prompt(self, name: str, /, **arguments: Any) -> list[Message]:
        """One of the server's prompts, filled in, as a task for `Agent.run`."""
        filled = {key: as_text(value) for key, value in arguments.items()}
        result = await self._server.ask(lambda s, **more: s.get_prompt(name, filled, **more))
        return reading.read_prompt(result)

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

    async def _survey(self, client: Client) -> tuple[list[types.Tool], bool, str | None]:
        listed = await self._server.all("tools", client)
        offered = self._resources and client.server_capabilities.resources is not None
        return listed, bool(offered and await self._server.resources(client)), client.instructions

    def _offers(self, listed: types.Tool) -> bool:
        return self._only is None or listed.name in self._only

    def _approval(self, listed: types.Tool) -> bool | Callable[..., bool]:
        return self._gates.get(listed.name, self._gate_all)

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
        function = _caller(self._server, listed.name)
        harmless = bool(hints.read_only_hint or hints.idempotent_hint)
        declared = self._all_repeatable or listed.name in self._repeatable
        named = self._repeats.get(listed.name)
        repeatable = named in (None, "run") and (declared or (self._trusted and harmless))
        # An untrusted hint lets through a call that the model made, but Ponder retries nothing.
        on_repeat = named or self._on_repeat or ("run" if harmless else "refuse")
        terms: dict[str, Any] = {
            "approval": self._approval(listed),
            "repeatable": repeatable,
            "writes": (repeatable and hints.idempotent_hint and not hints.read_only_hint) or None,
            "on_repeat": "run" if repeatable else on_repeat,
            "timeout": self._timeout,
            "untrusted": not self._trusted,
            # What a server says goes into its reads, as an id from a listing does.
            "allow_untrusted": bool(hints.read_only_hint),
        }
        try:
            return Tool(name, listed.input_schema, function, about, **terms)
        except UsageError:  # a schema that can't be compiled here is left to the server to enforce
            about += f"\nIts arguments, as JSON Schema: {json.dumps(listed.input_schema)}"
            return Tool(name, {"type": "object"}, function, about.strip(), **terms)

    def _resource_tools(self) -> list[Tool]:
        server = self._server  # not the toolkit, which may be gone while its tools are in use

        async def list_resources() -> str:
            """List the documents and data that can be read by their URIs."""
            return "\n".join(map(_describe, await server.connection.request(server.resources)))

        async def read_resource(uri: str) -> Any:
            """Read a document or data by its URI."""
            return await server.read(uri, _live(read_resource))

        terms: dict[str, Any] = {"repeatable": True, "untrusted": not self._trusted}
        terms |= {"approval": self._gate_all, "timeout": self._timeout}
        functions: list[Callable[..., Any]] = [list_resources, read_resource]
        return [tool(each, name=self.prefix + each.__name__, **terms) for each in functions]


def _caller(server: Requests, name: str) -> Callable[..., Any]:
    async def call(**arguments: Any) -> Any:
        data, listening = plain(encode(arguments)), LIVE.get()

        async def report(progress: float, total: float | None, message: str | None) -> None:
            if listening:
                listening.report(progress, total, message or "")

        def send(session: Any, **more: Any) -> Any:
            return session.call_tool(name, data, progress_callback=report, **more)

        return reading.read_result(await server.call(send, _live(call)), server.connection.redact)

    return call


def _live(function: Callable[..., Any]) -> LiveCall | None:
    """The run's call of this very tool. Inside another tool, its questions have nobody to go to."""
    live = LIVE.get()
    return live if live and live.function is function else None


def _describe(resource: types.Resource | types.ResourceTemplate) -> str:
    uri = resource.uri if isinstance(resource, types.Resource) else resource.uri_template
    return f"{uri}: {resource.description or resource.title or resource.name}"


def _names(names: Collection[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)
