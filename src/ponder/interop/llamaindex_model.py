"""A LlamaIndex LLM as a Ponder model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal

from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    DocumentBlock,
    ImageBlock,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
)
from llama_index.core.llms import LLM
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.tools import FunctionTool, ToolMetadata

from ponder.core.codec import dumps
from ponder.core.errors import ContextOverflow, ModelError, UsageError
from ponder.core.messages import PDF, Call, Image, Json, Message, ToolSpec
from ponder.core.model import Completion, Mode, OnDelta, Profile, Request
from ponder.interop.foreign_model import UNFINISHED, ForeignModel, finish_of
from ponder.models.formats import pdf_fields
from ponder.models.prices import Price, Tokens
from ponder.models.remote import Options
from ponder.models.schemas import portable

_FINISH_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_HOLDERS = {"choices", "delta", "message", "response", "usage", "usage_metadata"}
_HOLDERS |= {f"{side}_tokens_details" for side in ("prompt", "completion", "input", "output")}


class LlamaIndexModel(ForeignModel):
    """Any LlamaIndex LLM, with its own settings, retries and callbacks.

    Args:
        tool_calls: With "auto", "native" for a function-calling model, and otherwise "text".
        context: The context window in tokens, in place of the one in the model's metadata.
        price: For `usage.cost` and `Limits(cost=)`.
        repairs: Whether to turn on every repair for small models.
        images: Whether the model sees images.
        pdfs: Whether PDFs are sent as they are, not as text.
    """

    _overflow = ContextOverflow  # LlamaIndex has none of its own

    def __init__(
        self,
        model: LLM,
        *,
        tool_calls: Mode | Literal["auto"] = "auto",
        context: int | None = None,
        price: Price | None = None,
        repairs: bool = False,
        images: bool = True,
        pdfs: bool = False,
    ) -> None:
        if not isinstance(model, LLM):
            raise UsageError(f"{type(model).__name__} is not a LlamaIndex LLM.")
        self.model: Any = model
        known = model.metadata
        calls = isinstance(model, FunctionCallingLLM) and known.is_function_calling_model
        if tool_calls == "auto":
            tool_calls = "native" if calls else "text"
        elif tool_calls == "native" and not calls:
            raise UsageError(f"{type(model).__name__} can't call tools. Use tool_calls='text'.")
        if context is None and known.context_window > 0:
            context = known.context_window
        profile = Profile(tool_calls, context, images=images, pdfs=pdfs).with_repairs(repairs)
        super().__init__(known.model_name, f"llamaindex/{model.class_name()}", profile, price)

    async def _attempt(
        self, request: Request, options: Options, on_delta: OnDelta | None
    ) -> Completion:
        model, messages = self.model, list(self._write(request.messages))
        settings: Json = {"messages": messages}
        whole, streamed = model.achat, model.astream_chat
        if request.tools and request.tool_choice != "none":
            whole, streamed = model.achat_with_tools, model.astream_chat_with_tools
            settings = {
                "tools": [
                    FunctionTool(lambda: None, _Described.of(tool)) for tool in request.tools
                ],
                "chat_history": messages,
                "allow_parallel_tool_calls": request.parallel,
                "tool_required": request.tool_choice == "required"
                and options.allow("tool_choice", "tool.?choice"),
            }
        if request.temperature is not None and options.allow("temperature"):
            settings["temperature"] = request.temperature
        if on_delta is None:
            reply = await whole(**settings)
            return self._read(reply, [*_leaves(reply)])
        reply, leaves = None, list[tuple[str, Any]]()
        async for reply in await streamed(**settings):  # each has all of the message so far
            if thought := reply.additional_kwargs.get("thinking_delta"):
                on_delta("reasoning", thought)
            if reply.delta:
                on_delta("text", reply.delta)
            leaves += _leaves(reply)
        # OpenAI's form has this field in each chunk, and fills it in the last.
        ends = [value for name, value in leaves if name == "finish_reason"]
        if reply is None or (ends and not any(ends)):
            raise ModelError(UNFINISHED)
        return self._read(reply, leaves)

    def _write(self, messages: Sequence[Message]) -> Iterator[ChatMessage]:
        for role, group in groupby(messages, lambda message: message.role):
            batch = list(group)
            if role == "assistant":
                yield from map(self._reply, batch)
            elif role != "tool":
                yield from (ChatMessage(role=role, blocks=_blocks(each)) for each in batch)
            else:  # many providers take only text in a result, so its images follow
                for result in batch:
                    answers = {"tool_call_id": result.call_id, "name": result.tool}
                    yield ChatMessage(
                        role="tool", content=result.content, additional_kwargs=answers
                    )
                for result in (each for each in batch if each.images):
                    about = Message("user", f"From {result.tool}:", images=result.images)
                    yield ChatMessage(role="user", blocks=_blocks(about))

    def _reply(self, message: Message) -> ChatMessage:
        thoughts = [ThinkingBlock(**block) for block in self._original(message) or ()]
        calls = [
            ToolCallBlock(tool_call_id=c.id, tool_name=c.name, tool_kwargs=c.arguments)
            for c in message.calls
        ]
        return ChatMessage(role="assistant", blocks=[*thoughts, *_blocks(message), *calls])

    def _read(self, reply: ChatResponse, leaves: list[tuple[str, Any]]) -> Completion:
        blocks, text = reply.message.blocks, reply.message.content or ""
        # Not `get_tool_calls_from_response`, which completes cut-off JSON into plausible values.
        made = (block for block in blocks if isinstance(block, ToolCallBlock))
        calls = tuple(Call(c.tool_name, c.tool_kwargs or {}, c.tool_call_id or "") for c in made)
        thoughts = [block for block in blocks if isinstance(block, ThinkingBlock)]
        kept = [block.model_dump(mode="json") for block in thoughts]
        message = Message(
            "assistant",
            text,
            calls,
            reasoning="".join(block.content or "" for block in thoughts),
            opaque=self._opaque(kept, text, [call.id for call in calls]) if kept else None,
        )
        finish = finish_of(value for name, value in leaves if name in _FINISH_FIELDS)
        return Completion(message, self._usage(_tokens(dict(leaves))), finish)


@dataclass
class _Described(ToolMetadata):
    """A tool with a JSON Schema, where LlamaIndex expects a pydantic class."""

    schema: Json = field(default_factory=dict)

    @classmethod
    def of(cls, tool: ToolSpec) -> _Described:
        return cls(tool.description, tool.name, schema=portable(tool))

    def get_parameters_dict(self) -> Json:
        return dict(self.schema)

    @property
    def fn_schema_str(self) -> str:
        return dumps(self.schema).decode()


def _blocks(message: Message) -> list[Any]:
    files = [
        DocumentBlock(data=file.data, document_mimetype=PDF, title=pdf_fields(file)["filename"])
        for file in message.files
    ]
    text = [TextBlock(text=message.content)] if message.content else []
    return [*files, *text, *map(_image, message.images)]


def _image(image: Image) -> ImageBlock:
    if isinstance(image.source, str):
        return ImageBlock(url=image.source)
    return ImageBlock(image=image.source, image_mimetype=image.media_type)


def _leaves(reply: ChatResponse) -> Iterator[tuple[str, Any]]:
    """The counts and finish reasons in the provider's own reply, which LlamaIndex leaves raw."""
    level: list[Any] = [reply.raw, reply.additional_kwargs, reply.message.additional_kwargs]
    while level:
        parts = [
            each if isinstance(each, Mapping) else getattr(each, "__dict__", {}) for each in level
        ]
        found = [(name, value) for part in parts for name, value in part.items()]
        yield from ((n, v) for n, v in found if n in _FINISH_FIELDS or type(v) is int)
        inner = (value for name, value in found if name in _HOLDERS)
        level = [item for each in inner for item in (each if isinstance(each, list) else [each])]


def _tokens(counts: Json) -> Tokens:
    def count(*names: str) -> int:
        return next((counts[name] for name in names if counts.get(name)), 0)

    apart = count("cache_read_input_tokens"), count("cache_creation_input_tokens")
    return Tokens(
        count("prompt_tokens", "input_tokens", "prompt_token_count") + sum(apart),
        count("completion_tokens", "output_tokens", "candidates_token_count"),
        apart[0] or count("cached_tokens"),
        apart[1],
        count("reasoning_tokens"),
    )
