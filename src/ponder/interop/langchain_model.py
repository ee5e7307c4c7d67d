"""A LangChain chat model as a Ponder model."""

from __future__ import annotations

import inspect
from base64 import b64encode
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, Literal

from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    message_chunk_to_message,
)
from langchain_core.runnables import Runnable, RunnableBinding

from ponder.core.codec import decode, encode
from ponder.core.errors import ModelError, UsageError
from ponder.core.messages import PDF, Attachment, Call, Image, Json, Message, ToolSpec
from ponder.core.model import Completion, Mode, OnDelta, Profile, Request
from ponder.interop.foreign_model import UNFINISHED, ForeignModel, finish_of
from ponder.models.formats import pdf_data, pdf_fields
from ponder.models.prices import Price, Tokens
from ponder.models.remote import Options

# LangChain passes on each provider's own words for why a reply ended.
_FINISH_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
# These always say why a reply ended. Other models may not, so their silence proves nothing.
_ALWAYS_SAY_WHY = ("openai", "anthropic")

_PARALLEL = "parallel_tool_calls"


class LangChainModel(ForeignModel):
    """Any LangChain chat model, with its own settings, retries and callbacks.

    Args:
        tool_calls: With "auto", "native" if the model can bind tools, and otherwise "text".
        context: The context window in tokens, if the model's profile doesn't give it.
        price: For `usage.cost` and `Limits(cost=)`.
        repairs: Whether to turn on every repair for small models.
        images: Whether the model sees images. By default yes, unless its profile denies it.
        pdfs: Whether PDFs are sent as they are, not as text. By default, if its profile says so.
    """

    _overflow = ContextOverflowError

    def __init__(
        self,
        model: Runnable[Any, AIMessage],
        *,
        tool_calls: Mode | Literal["auto"] = "auto",
        context: int | None = None,
        price: Price | None = None,
        repairs: bool = False,
        images: bool | None = None,
        pdfs: bool | None = None,
    ) -> None:
        if not isinstance(model, Runnable) or not hasattr(model, "bind_tools"):
            raise UsageError(f"{type(model).__name__} is not a LangChain chat model.")
        self.model: Any = model
        known = getattr(model, "profile", None) or {}
        binds = (
            inspect.unwrap(model.bind_tools).__qualname__ != BaseChatModel.bind_tools.__qualname__
        )
        if tool_calls == "auto":
            tool_calls = "native" if binds and known.get("tool_calling", True) else "text"
        elif tool_calls == "native" and not binds:
            raise UsageError(f"{type(model).__name__} can't bind tools. Use tool_calls='text'.")
        kind = getattr(model, "_llm_type", type(model).__name__)
        names = (getattr(model, field, None) for field in ("model_name", "model", "model_id"))
        name = next((name for name in names if name and isinstance(name, str)), kind)
        profile = Profile(
            tool_calls,
            known.get("max_input_tokens") if context is None else context,
            images=known.get("image_inputs", True) if images is None else images,
            pdfs=known.get("pdf_inputs", False) if pdfs is None else pdfs,
        )
        super().__init__(name, f"langchain/{kind}", profile.with_repairs(repairs), price)

    async def _attempt(
        self, request: Request, options: Options, on_delta: OnDelta | None
    ) -> Completion:
        model, messages = self._with_tools(request, options), list(self._write(request.messages))
        settings: Json = {}
        if request.stop and options.allow("stop", r"\bstop(.?sequences)?\b"):
            settings["stop"] = list(request.stop)
        if request.temperature is not None and options.allow("temperature"):
            settings["temperature"] = request.temperature
        if on_delta is None:
            return self._read(await model.ainvoke(messages, **settings))
        chunks = []
        async for chunk in model.astream(messages, **settings):
            chunks.append(chunk)
            if reasoning := _reasoning(chunk):
                on_delta("reasoning", reasoning)
            if chunk.text:
                on_delta("text", str(chunk.text))
        return self._read(chunks[0] + chunks[1:] if chunks[1:] else chunks[0])

    def _with_tools(self, request: Request, options: Options) -> Any:
        # Providers spell "none" differently, so it is said by offering no tools.
        if not request.tools or request.tool_choice == "none":
            return self.model
        settings: Json = {}
        if request.tool_choice == "required" and options.allow("tool_choice", "tool.?choice"):
            settings["tool_choice"] = "any"
        takes = inspect.signature(self.model.bind_tools).parameters
        if not request.parallel and _PARALLEL in takes and options.allow(_PARALLEL):
            settings[_PARALLEL] = False
        equipped = self.model.bind_tools([_tool(tool) for tool in request.tools], **settings)
        if isinstance(self.model, RunnableBinding) and isinstance(equipped, RunnableBinding):
            # `bind_tools` starts again from the bare model, without what was bound to it before.
            return self.model.bind(**equipped.kwargs)
        return equipped

    def _write(self, messages: Sequence[Message]) -> Iterator[BaseMessage]:
        for role, group in groupby(messages, lambda message: message.role):
            if role == "tool":
                yield from _results(list(group))
            elif role == "assistant":
                yield from map(self._reply, group)
            elif role == "system":
                yield from (SystemMessage(message.content) for message in group)
            else:
                yield from (_user(m.content, m.images, m.files) for m in group)

    def _reply(self, message: Message) -> AIMessage:
        calls = [{"name": c.name, "args": c.arguments, "id": c.id} for c in message.calls]
        fields = decode(self._original(message)) or {"content": message.content}
        return AIMessage(**fields, tool_calls=calls)

    def _read(self, reply: AIMessage) -> Completion:
        if _broke_off(reply):
            raise ModelError(UNFINISHED)
        calls, text = _calls(reply), str(reply.text)
        own = _own_form(reply)
        opaque = self._opaque(own, text, [call.id for call in calls]) if own else None
        message = Message("assistant", text, calls, reasoning=_reasoning(reply), opaque=opaque)
        return Completion(message, self._usage(_tokens(reply.usage_metadata or {})), _finish(reply))


def _tool(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _results(results: list[Message]) -> Iterator[BaseMessage]:
    """Yield tool results and then their images, as many providers take only text in a result."""
    for result in results:
        status = "error" if result.is_error else "success"
        yield ToolMessage(
            result.content, tool_call_id=result.call_id, name=result.tool, status=status
        )
    for result in results:
        if result.images:
            yield _user(f"From {result.tool} (call {result.call_id}):", result.images)


def _user(text: str, images: Sequence[Image], files: Sequence[Attachment] = ()) -> HumanMessage:
    if not (images or files):
        return HumanMessage(text)
    blocks: list[str | Json] = [{"type": "text", "text": text}] if text else []
    return HumanMessage([*map(_pdf, files), *blocks, *map(_image, images)])


def _pdf(file: Attachment) -> Json:
    name = pdf_fields(file)["filename"]
    return {
        "type": "file",
        "base64": pdf_data(file),
        "mime_type": PDF,
        "extras": {"filename": name},
    }


def _image(image: Image) -> Json:
    if isinstance(image.source, str):
        return {"type": "image", "url": image.source}
    data = b64encode(image.source).decode()
    return {"type": "image", "base64": data, "mime_type": image.media_type}


def _calls(reply: AIMessage) -> tuple[Call, ...]:
    # A stream's `tool_calls` complete cut-off JSON into plausible values, so take the raw text.
    streamed = isinstance(reply, AIMessageChunk) and reply.tool_call_chunks
    made: Sequence[Any] = streamed or [*reply.tool_calls, *reply.invalid_tool_calls]
    return tuple(Call(call["name"] or "", call["args"] or {}, call["id"] or "") for call in made)


def _reasoning(reply: AIMessage) -> str:
    blocks = reply.content_blocks
    found = "".join(block.get("reasoning", "") for block in blocks if block["type"] == "reasoning")
    return found or reply.additional_kwargs.get("reasoning_content") or ""


def _own_form(reply: AIMessage) -> Any:
    """Return the parts of a reply where providers keep signatures and reasoning, if it has any."""
    whole = message_chunk_to_message(reply)
    extras = {k: v for k, v in whole.additional_kwargs.items() if v and k != "tool_calls"}
    if isinstance(whole.content, str) and not extras:
        return None
    wanted = ("id", "model_name", "model_provider", "output_version")
    metadata = {k: v for k, v in whole.response_metadata.items() if k in wanted}
    fields = {"content": whole.content, "additional_kwargs": extras, "response_metadata": metadata}
    return encode(fields | {"id": whole.id})


def _tokens(usage: Any) -> Tokens:
    cached = usage.get("input_token_details") or {}
    return Tokens(
        usage.get("input_tokens", 0),
        usage.get("output_tokens", 0),
        cached.get("cache_read") or 0,
        cached.get("cache_creation") or 0,
        (usage.get("output_token_details") or {}).get("reasoning") or 0,
    )


def _broke_off(reply: AIMessage) -> bool:
    """Whether a stream closed early, which LangChain takes for a complete reply."""
    metadata = reply.response_metadata
    ended = any(field in metadata for field in (*_FINISH_FIELDS, "status"))
    return not ended and metadata.get("model_provider") in _ALWAYS_SAY_WHY


def _finish(reply: AIMessage) -> str:
    metadata = reply.response_metadata
    words = [*map(metadata.get, _FINISH_FIELDS)]
    words.append((metadata.get("incomplete_details") or {}).get("reason"))
    return "refusal" if reply.additional_kwargs.get("refusal") else finish_of(words)
