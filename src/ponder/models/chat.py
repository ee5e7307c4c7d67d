"""The Chat Completions API, as OpenAI and the many servers that follow it speak it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ponder.core.messages import Image, Json, Message, ToolSpec
from ponder.core.model import Request
from ponder.models.chat_reader import ChatReader
from ponder.models.failures import Options
from ponder.models.remote import RemoteModel
from ponder.models.strict import OPENAI, strict_form
from ponder.models.wire import Items, arguments_text, array, encoded, image_url

# What Gemini takes in place of a signature, on a call that another model made.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OpenAIChat(RemoteModel):
    """A model on any server with Chat Completions: Ollama, vLLM, llama.cpp, OpenRouter, Gemini."""

    send_reasoning: bool | None = None
    """Whether reasoning goes back with the calls it led to. By default, to where it came from."""

    _path = "/chat/completions"
    _reader = ChatReader
    _stale = (
        r"(invalid|corrupted).{0,20}signature|signature.{0,20}(invalid|not valid)|encrypted.content"
    )

    def _fields(self, request: Request, options: Options, stream: bool) -> Json:
        fields: Json = {"messages": Items(self._messages(request.messages, options))}
        if self.max_tokens:
            usual = options.allow("max_tokens", "max_completion_tokens")
            fields["max_tokens" if usual else "max_completion_tokens"] = self.max_tokens
        if request.stop and options.allow("stop"):
            fields["stop"] = list(request.stop)
        if stream and options.allow("stream_options", "stream_options|include_usage"):
            fields["stream_options"] = {"include_usage": True}
        if request.schema and options.allow_schema(request.schema, "response_format"):
            form = _form("schema", request.schema, self.strict)
            fields["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "reply", **form},
            }
        # Some servers have no tool_choice, so "none" is said by offering no tools.
        if request.tools and request.tool_choice != "none":
            fields["tools"] = Items(
                encoded(t, ("chat", self.strict), self._tool) for t in request.tools
            )
            if request.tool_choice == "required" and options.allow("tool_choice", "tool.choice"):
                fields["tool_choice"] = "required"
            if not request.parallel and options.allow("parallel_tool_calls"):
                fields["parallel_tool_calls"] = False
        return fields

    def _tool(self, tool: ToolSpec) -> list[Json]:
        form = _form("parameters", tool.parameters, self.strict)
        function = {"name": tool.name, "description": tool.description, **form}
        return [{"type": "function", "function": function}]

    def _messages(self, messages: Sequence[Message], options: Options) -> Iterator[bytes]:
        sign = not options.allow("unsigned calls", "missing.{0,20}thought.signature")
        reason = self.send_reasoning
        if reason is None and not options.allow("reasoning", _UNWANTED_REASONING):
            reason = False
        form = f"{self._origin} {sign} {reason}"  # text, whose hash is kept

        def write(message: Message) -> list[Json]:
            if message.role == "assistant":
                return [_assistant(message, self._opaque(message) or {}, sign, reason)]
            if message.role == "tool":
                return [
                    {"role": "tool", "tool_call_id": message.call_id, "content": message.content}
                ]
            return [{"role": message.role, "content": _content(message.content, message.images)}]

        # A tool message holds only text, so its images follow the whole batch of results.
        shown: list[bytes] = []
        for message in messages:
            if shown and message.role != "tool":
                yield b'{"role":"user","content":%b}' % array(shown)
                shown = []
            yield message.cache.get(form) or encoded(message, form, write)
            if message.images and message.role == "tool":
                shown.append(encoded(message, "chat images", _result_images))
        if shown:
            yield b'{"role":"user","content":%b}' % array(shown)


_UNWANTED_REASONING = r"^(?!.*(missing|passed back)).*(reasoning_(content|details)|[.']reasoning\b)"


def _assistant(message: Message, opaque: Json, sign: bool, reason: bool | None) -> Json:
    written: Json = {"role": "assistant", "content": message.content}
    if reason is not False and "reasoning_details" in opaque:
        written["reasoning_details"] = opaque["reasoning_details"]
    if "extra_content" in opaque:
        written["extra_content"] = opaque["extra_content"]
    if not message.calls:
        return written
    if reason or (reason is None and "reasoning_field" in opaque):
        written[opaque.get("reasoning_field", "reasoning_content")] = message.reasoning
    extras = opaque.get("calls") or ([_UNSIGNED] if sign else [])
    calls: list[Json] = [
        {
            "id": c.id,
            "type": "function",
            "function": {"name": c.name, "arguments": arguments_text(c)},
        }
        for c in message.calls
    ]
    for call, extra in zip(calls, extras, strict=False):
        if extra:
            call["extra_content"] = extra
    return written | {"content": message.content or None, "tool_calls": calls}


def _content(text: str, images: Sequence[Image]) -> str | list[Json]:
    return _parts(text, images) if images else text


def _parts(text: str, images: Sequence[Image]) -> list[Json]:
    parts: list[Json] = [{"type": "text", "text": text}] if text else []
    return parts + [{"type": "image_url", "image_url": {"url": image_url(i)}} for i in images]


def _result_images(result: Message) -> list[Json]:
    return _parts(f"From {result.tool} (call {result.call_id}):", result.images)


def _form(key: str, schema: Json, strict: bool) -> Json:
    enforced = strict_form(schema, OPENAI) if strict else None
    return {key: enforced, "strict": True} if enforced else {key: schema}
