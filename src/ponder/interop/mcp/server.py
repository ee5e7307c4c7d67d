"""An agent, or some tools, as an MCP server."""

from __future__ import annotations

import asyncio
import uuid
from importlib.metadata import version
from typing import Any

from ponder.agent import Agent
from ponder.core.errors import ToolError, UnknownOutcome, UsageError, describe
from ponder.core.extras import needs
from ponder.core.messages import Json
from ponder.interop.mcp import results
from ponder.interop.mcp.agent_tools import agent_tools
from ponder.tools import Tool, ToolContext, Toolkit, ToolRegistry, ToolSource
from ponder.tools.registry import flatten

with needs("mcp"):
    import mcp_types as types
    from mcp.server import Server

_NEEDS_APPROVAL = "This call needs a person's approval, which can't be given here. It did not run."
_IN_DOUBT = "It may have taken effect, or may still. Don't repeat it without checking."


async def mcp_server(served: Agent[Any] | ToolSource, /, *, deps: Any = None) -> Server[Any]:
    """The MCP SDK's server for an agent, or for whatever `tools=` takes.

    No client can approve a call. An agent's run pauses until a person answers through its store;
    a tool's call that needs approval is refused.
    """
    name = served.name if isinstance(served, Agent) else "ponder"
    members = list(flatten(agent_tools(served, deps) if isinstance(served, Agent) else served))
    notes = [await member.prepare() for member in members if isinstance(member, Toolkit)]
    tools = ToolRegistry(members)
    if scoped := [tool.name for tool in tools if tool.scoped]:
        raise UsageError(f"The tool {scoped[0]} works only in a run. Serve an agent that has it.")
    listed = [_listed(tool) for tool in tools if tool.approval is not True]
    if not listed:
        raise UsageError("There is nothing to serve: no tool can be called without approval.")

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listed)

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if call.name not in tools:
                names = ", ".join(tool.name for tool in listed)
                raise ToolError(f"The tool {call.name!r} does not exist. The tools are: {names}")
            call_id = uuid.uuid4().hex  # there is no run, and no call is ever resumed
            context = ToolContext(deps, call_id, call_id, name)
            value = await _call(tools[call.name], call.arguments or {}, context)
        except Exception as error:
            return results.text(describe(error), error=True)
        return value if isinstance(value, types.CallToolResult) else results.write(value)

    return Server(
        name,
        version=version("ponder-agents"),
        instructions="\n\n".join(filter(None, notes)) or None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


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
        why = f"It timed out after {tool.timeout:g} s." if clock.expired() else describe(error)
        raise ToolError(why if tool.repeatable else f"{why} {_IN_DOUBT}") from error


def _needs_approval(tool: Tool, valid: Json) -> bool:
    try:
        return tool.needs_approval(valid)
    except Exception:  # as in a run, a predicate that can't decide lets nothing through
        return True
