"""Adapters for LlamaIndex's tools and retrievers."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Unpack

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.llms import ImageBlock, TextBlock
from llama_index.core.schema import NodeWithScore
from llama_index.core.tools import AsyncBaseTool, BaseTool, ToolOutput

from ponder.core.errors import ToolError, UsageError
from ponder.core.messages import Image
from ponder.core.passages import Passage
from ponder.interop.content import binary, joined
from ponder.tools import Tool
from ponder.tools.tool import ToolOptions, call_off_loop


def llamaindex_tool(tool: BaseTool, /, **options: Unpack[ToolOptions]) -> Tool:
    """Adapt a LlamaIndex tool, such as a `QueryEngineTool`. The options are those of `@tool`."""
    if not isinstance(tool, BaseTool):
        raise UsageError(f"{type(tool).__name__} is not a LlamaIndex tool.")
    about = tool.metadata
    if getattr(tool, "requires_context", False):
        raise UsageError(
            f"Tool {about.name}: it needs a LlamaIndex workflow's Context. "
            "Write it as a function that takes a ToolContext, and pass its state in `deps`."
        )
    run = tool.acall if isinstance(tool, AsyncBaseTool) else tool

    async def call(**arguments: Any) -> Any:
        return _value(await call_off_loop(partial(run, **arguments)))

    # Closed, so that a model can't override the tool's `partial_params`.
    parameters = about.get_parameters_dict() | {"additionalProperties": False}
    name = options.get("name") or about.name or ""
    return Tool(name, parameters, call, about.description).replace(**options)


def llamaindex_retriever(retriever: BaseRetriever, /) -> Callable[[str], Awaitable[list[Passage]]]:
    """Adapt a LlamaIndex retriever for `RAG`. A node's score goes in the passage's metadata."""
    if not isinstance(retriever, BaseRetriever):
        hint = " Call its as_retriever()." if hasattr(retriever, "as_retriever") else ""
        raise UsageError(f"{type(retriever).__name__} is not a LlamaIndex retriever.{hint}")
    # The inherited `aretrieve` would run the blocking search on the event loop.
    blocks = type(retriever)._aretrieve is BaseRetriever._aretrieve
    search = retriever.retrieve if blocks else retriever.aretrieve

    async def retrieve(query: str) -> list[Passage]:
        return [_passage(found) for found in await call_off_loop(partial(search, query))]

    return retrieve


def _passage(found: NodeWithScore) -> Passage:
    node, score = found.node, {} if found.score is None else {"score": found.score}
    named = (node.metadata.get(key) for key in ("source", "file_name", "url"))
    source = next(filter(None, named), node.ref_doc_id or node.node_id)
    return Passage(node.get_content(), str(source), score | node.metadata)


def _value(output: ToolOutput) -> Any:
    if output.is_error:
        raise ToolError(output.content)
    raw = output.raw_output
    if output.content == str(raw) and not type(raw).__module__.startswith("llama_index"):
        return raw
    return joined(map(_part, output.blocks))


def _part(block: Any) -> Any:
    if isinstance(block, TextBlock):
        return block.text
    if isinstance(block, ImageBlock):
        if block.url and not (block.image or block.path):
            return Image(str(block.url), block.image_mimetype or "image/png")
        return binary(block.resolve_image().read(), block.image_mimetype)
    return block.model_dump(mode="json", exclude_none=True)
