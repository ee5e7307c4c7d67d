"""Adapters for LangChain's tools and retrievers."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Unpack

from langchain_core.documents import Document
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.runnables import Runnable, ensure_config
from langchain_core.tools import BaseTool, InjectedToolCallId, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool

from ponder.core.errors import ToolError, UsageError
from ponder.core.messages import Image, Json
from ponder.core.passages import Passage
from ponder.interop.content import WithData, binary, joined, readable
from ponder.tools import Tool, ToolContext
from ponder.tools.tool import ToolOptions

_BLOCKS = ("text", "image", "image_url", "audio", "video", "file")


def langchain_tool(tool: BaseTool, /, **options: Unpack[ToolOptions]) -> Tool:
    """Adapt a LangChain tool for `Agent(tools=...)`. The options are those of `@tool`."""
    if not isinstance(tool, BaseTool):
        raise UsageError(f"{type(tool).__name__} is not a LangChain tool.")
    parameters = convert_to_openai_tool(tool)["function"].get("parameters", {})
    wants_id = _check_injected(tool, parameters)
    if not isinstance(tool.args_schema, dict):  # so that a model can't fill an injected argument
        parameters = {"additionalProperties": False} | parameters
    # Given an id, a tool reports its status and artifact, but turns its value into text.
    handles = tool.handle_tool_error or tool.handle_validation_error
    as_message = wants_id or handles or tool.response_format != "content"

    async def call(_context: ToolContext[Any], **arguments: Any) -> Any:
        call_id = _context.idempotency_key if as_message else None
        try:
            return _value(await tool.arun(arguments, config=ensure_config(), tool_call_id=call_id))
        except ToolException as error:
            raise ToolError(str(error)) from error

    return Tool(tool.name, parameters, call, tool.description).replace(**options)


def langchain_retriever(
    retriever: Runnable[str, list[Document]], /
) -> Callable[[str], Awaitable[list[Passage]]]:
    """Adapt a LangChain retriever, or any runnable from a query to documents, for `RAG`."""
    if not isinstance(retriever, Runnable):
        hint = " Call its as_retriever()." if hasattr(retriever, "as_retriever") else ""
        raise UsageError(f"{type(retriever).__name__} is not a LangChain retriever.{hint}")

    async def retrieve(query: str) -> list[Passage]:
        return [
            Passage(d.page_content, str(d.metadata.get("source") or d.id or ""), dict(d.metadata))
            for d in await retriever.ainvoke(query)
        ]

    return retrieve


def _check_injected(tool: BaseTool, parameters: Json) -> bool:
    """Refuse required injected arguments, except the call's id. Return whether it takes that."""
    fields = getattr(tool.args_schema, "model_fields", {})
    hidden = {k: f for k, f in fields.items() if not {k, f.alias} & {*parameters["properties"]}}
    ids = {k for k, field in hidden.items() if any(map(_is_call_id, field.metadata))}
    if missing := [k for k, field in hidden.items() if field.is_required() and k not in ids]:
        raise UsageError(
            f"Tool {tool.name}: nothing here injects {', '.join(missing)}. "
            "Call it from a function that takes a ToolContext, and pass the value in `deps`."
        )
    return bool(ids)


def _is_call_id(mark: object) -> bool:
    return mark is InjectedToolCallId or isinstance(mark, InjectedToolCallId)


def _value(output: Any) -> Any:
    if not isinstance(output, ToolMessage):
        return _content(output)
    content = _content(output.content)
    if output.status == "error":
        raise ToolError(readable(content))
    return content if output.artifact is None else WithData(content, output.artifact)


def _content(value: Any) -> Any:
    """Convert content blocks to text and images. Return any other value unchanged."""
    items = value if isinstance(value, list) else []
    if not items or not all(isinstance(i, dict) and i.get("type") in _BLOCKS for i in items):
        return value
    parts = [_part(block) for block in HumanMessage(items).content_blocks]
    return value if None in parts else joined(parts)  # records may have a "type" of "file" too


def _part(block: Any) -> Any:
    if "base64" in block:
        return binary(block["base64"], block.get("mime_type"))
    if block["type"] == "image" and block.keys() <= {"type", "url", "mime_type", "id", "extras"}:
        return Image(block["url"], block.get("mime_type", "image/png")) if "url" in block else None
    plain = block.keys() <= {"type", "text", "id", "annotations", "extras"}
    return block.get("text") if plain else None
