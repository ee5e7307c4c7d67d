"""Serve an agent, or some tools, to MCP clients."""

from __future__ import annotations

import asyncio
import logging
import math
import uuid
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from ponder.agent import Agent
from ponder.core import tokens
from ponder.core.errors import (
    PonderError,
    ToolError,
    UnknownOutcome,
    UsageError,
    describe_for_model,
)
from ponder.core.extras import needs
from ponder.core.messages import Json
from ponder.interop.mcp import writing
from ponder.interop.mcp.agents import agent_tools, legal_name
from ponder.interop.mcp.writing import text_result
from ponder.tools import Tool, ToolContext, Toolkit, ToolRegistry, ToolSource
from ponder.tools.live import LIVE, LiveCall, Report
from ponder.tools.registry import flatten

with needs("mcp"):
    import anyio
    import mcp_types as types
    from mcp.server import Server
    from starlette.applications import Starlette
    from starlette.datastructures import Headers
    from starlette.responses import JSONResponse
    from starlette.types import ASGIApp, Receive, Scope, Send

_NEEDS_APPROVAL = "This call needs a person's approval, which can't be given here. It did not run."
_IN_DOUBT = "It may have taken effect, or may still. Don't repeat it without checking."

_log = logging.getLogger("ponder.mcp")


async def mcp_server(
    served: Agent[Any] | ToolSource,
    /,
    *,
    deps: Any = None,
    token: str | None = None,
    annotations: Mapping[str, Mapping[str, Any]] | None = None,
) -> MCPServer:
    """Build an MCP server for an agent or for tools, to run on any of the MCP SDK's transports.

    A client can never approve a call. An agent's run pauses until a person answers through its
    store, and a direct tool call that needs approval is refused.

    Args:
        served: An agent, or anything that `Agent(tools=...)` accepts.
        deps: The value that tools read as `ToolContext.deps`.
        token: The bearer token that `streamable_http_app()` requires. By default a random one is
            generated; read it from the server's `token`.
        annotations: MCP's hints about tools, by their names, such as
            `{"stock": {"read_only_hint": True}}`. Ponder's own toolkits need none.
    """
    token = tokens.choose_token(token)
    agent = served if isinstance(served, Agent) else None
    members = list(flatten(agent_tools(served) if isinstance(served, Agent) else served))
    notes = [await member.prepare() for member in members if isinstance(member, Toolkit)]
    tools = ToolRegistry(members)
    if scoped := [tool.name for tool in tools if tool.scoped]:
        raise UsageError(f"The tool {scoped[0]} works only in a run. Serve an agent that has it.")
    if all(tool.approval is True for tool in tools):
        raise UsageError("There is nothing to serve: no tool can be called without approval.")
    named, hints = {legal_name(tool.name): tool for tool in tools}, dict(annotations or {})
    if len(named) < len(tools):
        raise UsageError("Two tools' names differ only where MCP clients take no such character.")
    if unknown := hints.keys() - {tool.name for tool in tools}:
        raise UsageError(f"annotations= names no tool {min(unknown)!r}. There are: {[*named]}")
    offered = ((name, tool) for name, tool in named.items() if tool.approval is not True)
    listed = [writing.listed(name, tool, hints.get(tool.name, {})) for name, tool in offered]
    return MCPServer(named, listed, agent, "\n\n".join(filter(None, notes)), deps, token)


class MCPServer(Server[Any]):
    """The MCP SDK's `Server`, with a token for HTTP and tool calls that stop safely."""

    def __init__(
        self,
        tools: Mapping[str, Tool],
        listed: list[types.Tool],
        agent: Agent[Any] | None,
        notes: str,
        deps: Any,
        token: str,
    ) -> None:
        super().__init__(
            agent.name if agent else "ponder",
            version=version("ponder-agents"),
            instructions=notes or None,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        self.token = token
        self._tools, self._agent, self._deps = tools, agent, deps
        self._listed = listed
        self._calls: dict[asyncio.Task[types.CallToolResult], Tool] = {}
        self._stopped = False

    def streamable_http_app(self, **options: Any) -> Starlette:
        """Return the SDK's ASGI app, which here refuses any request that lacks `token`.

        With `auth=` and `token_verifier=`, the SDK's own authentication applies instead.
        """
        app = super().streamable_http_app(**options)
        if not (options.get("auth") and options.get("token_verifier")):
            app.add_middleware(_RequireToken, token=self.token)
        return app

    async def stop(self) -> None:
        """Refuse new calls, cancel those under way, and wait for their side effects to finish."""
        self._stopped = True
        await asyncio.gather(*map(self._end, list(self._calls)))

    async def _list_tools(self, *_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=self._listed)

    async def _call_tool(
        self, request: Any, call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if self._stopped:
            return text_result("The server is stopping, so the call did not run.", error=True)
        if not (tool := self._tools.get(call.name)):
            names = ", ".join(each.name for each in self._listed)
            missing = f"The tool {call.name!r} does not exist. The tools are: {names}"
            return text_result(missing, error=True)
        # The SDK cancels a handler again at every await, so the call gets a task of its own.
        progress = _Progress(request.session)
        task = asyncio.create_task(self._execute(tool, call.arguments or {}, progress.report))
        self._calls[task] = tool
        task.add_done_callback(self._calls.pop)
        try:
            await progress.relay(task)
        finally:
            with anyio.CancelScope(shield=True):
                await self._end(task)
        if task.cancelled():
            return text_result(f"The server stopped during the call. {_IN_DOUBT}", error=True)
        return task.result()

    async def _end(self, task: asyncio.Task[types.CallToolResult]) -> None:
        """Cancel a call once, unless it is itself a side effect. A run protects its own."""
        if not task.done():
            if (self._agent or self._calls[task].repeatable) and not task.cancelling():
                task.cancel()
            await asyncio.wait([task])

    async def _execute(self, tool: Tool, arguments: Json, report: Report) -> types.CallToolResult:
        call_id = uuid.uuid4().hex  # there is no run, and no call is ever resumed
        LIVE.set(LiveCall(tool.function, report))
        try:
            context = ToolContext(self._deps, call_id, call_id, self.name, _report=report)
            value = await _call(tool, arguments, context)
        except PonderError as error:
            return text_result(str(error), error=True)
        except Exception as error:  # its message may hold a password, a query or a path
            _log.exception("The tool %s failed", tool.name)
            cause = describe_for_model(error).replace("the trace", "the server's log")
            return text_result(f"The tool failed with {cause}", error=True)
        return value if isinstance(value, types.CallToolResult) else writing.result(value)


class _RequireToken:
    """ASGI middleware that answers 401 to a request without the bearer token."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            header = Headers(scope=scope).get("authorization", "")
            if not tokens.has_token(self._token, header):
                app = JSONResponse({"detail": tokens.MISSING}, 401, tokens.CHALLENGE)
        await app(scope, receive, send)


class _Progress:
    """Passes a call's progress on to its client, in order, from whichever thread reports it."""

    def __init__(self, session: Any) -> None:
        self._session, self._loop = session, asyncio.get_running_loop()
        self._waiting: asyncio.Queue[tuple[float, float | None, str] | None] = asyncio.Queue()

    def report(self, done: float, total: float | None, message: str) -> None:
        with suppress(RuntimeError):  # a tool that timed out can outlive the loop
            self._loop.call_soon_threadsafe(self._waiting.put_nowait, (done, total, message))

    async def relay(self, call: asyncio.Task[Any]) -> None:
        """Returns once the call has ended and all that it reported is sent."""
        call.add_done_callback(lambda _: self._waiting.put_nowait(None))
        last = -math.inf
        while news := await self._waiting.get():
            done, total, message = news
            if done > last:  # as the protocol demands
                last = done
                await self._session.report_progress(done, total, message or None)


async def _call(tool: Tool, arguments: Json, context: ToolContext[Any]) -> Any:
    valid = tool.validate(arguments)
    tool = tool.for_call(valid)
    if _needs_approval(tool, valid):
        raise ToolError(_NEEDS_APPROVAL)
    try:
        async with asyncio.timeout(tool.timeout) as clock:
            return await tool.invoke(valid, context)
    except (TimeoutError, UnknownOutcome) as error:
        why = str(error) if isinstance(error, UnknownOutcome) else "It timed out."
        why = f"It timed out after {tool.timeout:g} s." if clock.expired() else why
        raise ToolError(why if tool.repeatable else f"{why} {_IN_DOUBT}") from error


def _needs_approval(tool: Tool, valid: Json) -> bool:
    try:
        return tool.needs_approval(valid)
    except Exception:  # as in a run, a predicate that can't decide lets nothing through
        return True
