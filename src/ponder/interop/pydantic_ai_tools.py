"""The adapter for Pydantic AI's tools."""

from __future__ import annotations

import asyncio
import inspect
from contextlib import nullcontext
from typing import Any, Unpack
from weakref import WeakValueDictionary

import pydantic_ai as ai
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed

from ponder.core.errors import ToolError, UsageError
from ponder.core.messages import Image, Json
from ponder.interop.content import WithData, binary, joined
from ponder.tools import Tool, ToolContext
from ponder.tools.tool import ToolOptions

_sequential: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # a lock for each run


def pydantic_ai_tool(tool: ai.Tool[Any], /, **options: Unpack[ToolOptions]) -> Tool:
    """Adapt a Pydantic AI tool for `Agent(tools=...)`. Its `RunContext` has the run's `deps`.

    The options are those of `@tool`. `approval` and `timeout` default to the tool's own.
    """
    if not isinstance(tool, ai.Tool):
        hint = " Wrap it in pydantic_ai.Tool(...)." if inspect.isroutine(tool) else ""
        raise UsageError(f"{type(tool).__name__} is not a Pydantic AI tool.{hint}")

    async def call(_context: ToolContext[Any], **arguments: Any) -> Any:
        context = ai.RunContext(
            deps=_context.deps,
            model=None,  # type: ignore[arg-type]
            usage=ai.RunUsage(),
            tool_name=tool.name,
            tool_call_id=_context.idempotency_key,
            tool_call_approved=adapted.needs_approval(arguments),
            run_id=_context.run_id,
            conversation_id=_context.thread,
        )
        try:
            lock = _sequential.setdefault(_context.run_id, asyncio.Lock())
            async with lock if tool.sequential else nullcontext():
                return _value(await _run(tool, arguments, context))
        except (ModelRetry, ToolFailed) as error:
            raise ToolError(error.message) from error
        except ApprovalRequired as error:
            raise ToolError("This call needs approval, but the tool has no approval=.") from error
        except CallDeferred as error:
            raise ToolError("The tool deferred its result, which only Pydantic AI can.") from error

    own: ToolOptions = {"approval": tool.requires_approval}
    if tool.timeout is not None:
        own["timeout"] = tool.timeout
    schema = tool.function_schema.json_schema
    adapted = Tool(tool.name, schema, call, tool.description or "").replace(**own | options)
    return adapted


async def _run(tool: ai.Tool[Any], arguments: Json, context: ai.RunContext[Any]) -> Any:
    # Either hook may be what keeps this user from this call.
    if await tool.prepare_tool_def(context) is None:
        raise ToolError(f"The tool {tool.name!r} is not available in this run.")
    valid = tool.function_schema.validator.validate_python(arguments)
    if tool.args_validator and inspect.isawaitable(check := tool.args_validator(context, **valid)):
        await check
    return await tool.function_schema.call(valid, context)


def _value(returned: Any) -> Any:
    if isinstance(returned, ai.ToolReturn):
        extra = [returned.content] if isinstance(returned.content, str) else returned.content
        value = returned.return_value
        content = joined(map(_part, [value, *extra])) if extra else _value(value)
        return content if returned.metadata is None else WithData(content, returned.metadata)
    if isinstance(returned, list) and any(_part(item) is not item for item in returned):
        return joined(map(_part, returned))
    return _part(returned)


def _part(item: Any) -> Any:
    if isinstance(item, ai.BinaryContent):
        return binary(item.data, item.media_type)
    return Image(item.url) if isinstance(item, ai.ImageUrl) else item
