"""Serve an agent, or some tools, to MCP clients."""

from __future__ import annotations

import asyncio
import logging
import uuid
from base64 import b64encode
from importlib.metadata import version
from typing import Any

from ponder.agent import Agent
from ponder.core import tokens
from ponder.core.codec import as_data, as_text, plain
from ponder.core.errors import (
    PonderError,
    ToolError,
    UnknownOutcome,
    UnknownRun,
    UsageError,
)
from ponder.core.extras import needs
from ponder.core.messages import Image, Json
from ponder.core.outcome import Outcome
from ponder.core.pauses import Pause
from ponder.journal.codec import result_message, write_result
from ponder.journal.records import Called
from ponder.runner import stored
from ponder.tools import Tool, ToolContext, Toolkit, ToolRegistry, ToolSource, tool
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

# These mark what clients started, and keep clients out of the store's other threads and runs.
THREAD_PREFIX, RUN_PREFIX = "mcp:", "mcp_"

_REPORTED = ("status", "output", "stop_reason", "error", "run_id", "pauses")

_log = logging.getLogger("ponder.mcp")


async def mcp_server(
    served: Agent[Any] | ToolSource, /, *, deps: Any = None, token: str | None = None
) -> MCPServer:
    """Build an MCP server for an agent or for tools, to run on any of the MCP SDK's transports.

    A client can never approve a call. An agent's run pauses until a person answers through its
    store, and a direct tool call that needs approval is refused.

    Args:
        served: An agent, or anything that `Agent(tools=...)` accepts.
        deps: The value that tools read as `ToolContext.deps`.
        token: The bearer token that `streamable_http_app()` requires. By default a random one is
            generated; read it from the server's `token`.
    """
    token = tokens.choose_token(token)
    agent = served if isinstance(served, Agent) else None
    members = list(flatten(_agent_tools(served, deps) if isinstance(served, Agent) else served))
    notes = [await member.prepare() for member in members if isinstance(member, Toolkit)]
    tools = ToolRegistry(members)
    if scoped := [tool.name for tool in tools if tool.scoped]:
        raise UsageError(f"The tool {scoped[0]} works only in a run. Serve an agent that has it.")
    if all(tool.approval is True for tool in tools):
        raise UsageError("There is nothing to serve: no tool can be called without approval.")
    return MCPServer(tools, agent, "\n\n".join(filter(None, notes)), deps, token)


class MCPServer(Server[Any]):
    """The MCP SDK's `Server`, with a token for HTTP and tool calls that stop safely."""

    def __init__(
        self, tools: ToolRegistry, agent: Agent[Any] | None, notes: str, deps: Any, token: str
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
        self._listed = [_listed(tool) for tool in tools if tool.approval is not True]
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
        self, _: object, call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if self._stopped:
            return _text_result("The server is stopping, so the call did not run.", error=True)
        if not (tool := self._tools.get(call.name)):
            names = ", ".join(each.name for each in self._listed)
            missing = f"The tool {call.name!r} does not exist. The tools are: {names}"
            return _text_result(missing, error=True)
        # The SDK cancels a handler again at every await, so the call gets a task of its own.
        task = asyncio.create_task(self._execute(tool, call.arguments or {}))
        self._calls[task] = tool
        task.add_done_callback(self._calls.pop)
        try:
            await asyncio.wait([task])
        finally:
            with anyio.CancelScope(shield=True):
                await self._end(task)
        if task.cancelled():
            return _text_result(f"The server stopped during the call. {_IN_DOUBT}", error=True)
        return task.result()

    async def _end(self, task: asyncio.Task[types.CallToolResult]) -> None:
        """Cancel a call once, unless it is itself a side effect. A run protects its own."""
        if not task.done():
            if (self._agent or self._calls[task].repeatable) and not task.cancelling():
                task.cancel()
            await asyncio.wait([task])

    async def _execute(self, tool: Tool, arguments: Json) -> types.CallToolResult:
        call_id = uuid.uuid4().hex  # there is no run, and no call is ever resumed
        try:
            context = ToolContext(self._deps, call_id, call_id, self.name)
            value = await _call(tool, arguments, context)
        except PonderError as error:
            return _text_result(str(error), error=True)
        except Exception as error:  # its message may hold a password, a query or a path
            _log.exception("The tool %s failed", tool.name)
            failure = f"The tool failed with {type(error).__name__}. The server's log says why."
            return _text_result(failure, error=True)
        return value if isinstance(value, types.CallToolResult) else _write_result(value)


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


def _listed(tool: Tool) -> types.Tool:
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=tool.spec.parameters,
        annotations=types.ToolAnnotations(idempotent_hint=tool.repeatable),
    )


async def _call(tool: Tool, arguments: Json, context: ToolContext[Any]) -> Any:
    valid = tool.validate(arguments)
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


def _agent_tools(agent: Agent[Any], deps: Any) -> list[Tool]:
    """Return the tools that start and continue an agent's runs. Neither can answer a pause."""
    follow_up = f"{agent.name}_continue"

    async def start(task: str, thread: str | None = None) -> Any:
        """
        Args:
            task: What to do, with all that is needed to do it.
            thread: Any name. Tasks with the same one share a conversation.
        """
        thread = THREAD_PREFIX + thread if thread else None
        run_id = RUN_PREFIX + uuid.uuid4().hex
        return _report(await agent.run(task, thread=thread, run_id=run_id, deps=deps), follow_up)

    async def go_on(run_id: str) -> Any:
        """Get the result of a paused or failed run. This approves and answers nothing."""
        outcome = await _stored(agent, run_id)
        if outcome.status in ("paused", "error"):  # what a person has cancelled stays so
            outcome = await agent.resume(run_id, deps=deps)
        return _report(outcome, follow_up)

    about = agent.description or agent.goal or f"Hand a task to {agent.name}."
    return [
        tool(start, name=agent.name, description=about, timeout=None),
        tool(go_on, name=follow_up, timeout=None, repeatable=True),
    ]


async def _stored(agent: Agent[Any], run_id: str) -> Outcome[Any]:
    try:
        outcome = await stored.inspect(agent._store, run_id)
    except UnknownRun:
        outcome = None
    if outcome is None or outcome.agent != agent.name or not _started_by_client(outcome):
        raise ToolError(f"{agent.name} has no run {run_id!r}.")
    return outcome


def _started_by_client(outcome: Outcome[Any]) -> bool:
    if outcome.thread is None:
        return outcome.run_id.startswith(RUN_PREFIX)
    return outcome.thread.startswith(THREAD_PREFIX)


def _report(outcome: Outcome[Any], follow_up: str) -> Any:
    answer = "" if outcome.output is None else as_text(outcome.output)
    again = f'call {follow_up} with run_id "{outcome.run_id}"'
    match outcome.status:
        case "ok":
            message = answer
        case "stopped":
            message = f"Stopped before finishing ({outcome.stop_reason}). {answer}".strip()
        case "paused":
            waits = "\n".join(map(_waiting_for, outcome.pauses))
            message = (
                f"Paused: the task is not finished. It is waiting on:\n{waits}\n"
                "You can't answer these. Tell the user that whoever runs this server must. "
                f"Afterwards, {again}. Don't start the task again."
            )
        case "error" if outcome.stop_reason == "thread_paused":
            message = "Not started: an earlier task on this thread is still paused."
        case "error" if outcome.stop_reason == "busy":
            message = "This run or thread is at work already. Try again later."
        case "error":
            message = f"Failed: {outcome.error}\nTo try again from where it failed, {again}."
    data = {name: as_data(getattr(outcome, name)) for name in _REPORTED}
    return _text_result(message, data, error=outcome.status == "error")


def _waiting_for(pause: Pause) -> str:
    until = f" (until {pause.deadline:%Y-%m-%d %H:%M:%S} UTC)" if pause.deadline else ""
    prompt = "a person must see it first" if pause.kind == "review" else pause.prompt
    return f"- {pause.kind} {pause.id}: {prompt}{until}"


def _write_result(value: Any) -> types.CallToolResult:
    """Convert a tool's result to the text that a model reads, with any structured data."""
    fields = write_result(value)
    shown = result_message(Called(tool="", arguments={}, id=""), fields)
    data = plain(fields.value)
    result = _text_result(shown.content, data if isinstance(data, dict) else None)
    result.content += map(_image, shown.images)
    return result


def _text_result(
    message: str, data: Json | None = None, *, error: bool = False
) -> types.CallToolResult:
    content = types.TextContent(text=message)
    return types.CallToolResult(content=[content], structured_content=data, is_error=error)


def _image(image: Image) -> types.ImageContent | types.ResourceLink:
    if isinstance(image.source, str):
        return types.ResourceLink(name="image", uri=image.source, mime_type=image.media_type)
    return types.ImageContent(data=b64encode(image.source).decode(), mime_type=image.media_type)
