"""The adapter for Anthropic's Messages API."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

from ponder.core.codec import dumps
from ponder.core.messages import PDF, Attachment, Call, Image, Json, Message, ToolSpec
from ponder.core.model import Completion, OnDelta, Request
from ponder.models.bodies import Items, encoded, history, turns
from ponder.models.failures import Failure, late_error
from ponder.models.formats import (
    ANTHROPIC,
    arrange,
    citations,
    inline_image,
    pdf_data,
    plain_id,
    strict_form,
)
from ponder.models.prices import Tokens
from ponder.models.remote import Delta, Options, Reader, RemoteModel, count
from ponder.models.schemas import portable

API_VERSION = "2026-10-21"
MAX_TOKENS = 16_000
MAX_CONTINUATIONS = 10
_BUDGETS = {"low": 1024, "medium": 4096, "high": 12_000}  # for models that take no effort
_CACHED = {"type": "ephemeral"}
_FINISH = {"end_turn": "stop", "max_tokens": "length", "model_context_window_exceeded": "length"}
_GROWING = ("text", "thinking", "signature", "partial_json")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Anthropic(RemoteModel):
    """A Claude model, or any other behind Anthropic's Messages API.

    The key comes from `ANTHROPIC_API_KEY` unless you pass `api_key`. `max_tokens` is 16,000 unless
    you set it, since this API requires one.
    """

    prompt_cache: bool = True
    """Whether to ask for prompt caching. Writing the cache costs more, and reading it far less."""

    _usual_provider = "anthropic"
    _path = "/v1/messages"
    _pdf_providers = ("anthropic",)
    _stale = r"signature|thinking.{0,40}block|block.{0,40}thinking"

    async def complete(self, request: Request, on_delta: OnDelta | None = None) -> Completion:
        """Send a request, with retries. A reply that pauses amid the provider's tools goes on."""
        reply = await super().complete(request, on_delta)
        for _ in range(MAX_CONTINUATIONS):
            if reply.finish != "pause_turn":
                return reply
            more = replace(request, messages=[*request.messages, reply.message])
            reply = _joined(reply, await super().complete(more, on_delta), self._origin)
        return replace(reply, finish="length") if reply.finish == "pause_turn" else reply

    @property
    def _plain_names(self) -> bool:
        return True

    def _reader(self) -> Reader:
        return AnthropicReader()

    def _credentials(self) -> dict[str, str]:
        key = self._address.key
        return {"anthropic-version": API_VERSION} | ({"x-api-key": key} if key else {})

    def _fields(self, request: Request, options: Options, stream: bool) -> Json:
        system = list(takewhile(lambda message: message.role == "system", request.messages))
        write = partial(turns, self._origin, self._blocks)
        fields: Json = self._basics(request, options, stream) | {
            "max_tokens": self.max_tokens or MAX_TOKENS,
            "system": _text("\n\n".join(message.content for message in system)) or None,
            "messages": history(request.messages[len(system) :], self._origin, write),
        }
        if self.prompt_cache and options.allow("cache_control"):
            # One mark follows the conversation. The other lets conversations share their start.
            fields["cache_control"] = _CACHED
            for block in fields["system"] or ():
                block["cache_control"] = _CACHED
        if request.stop and options.allow("stop", "stop.sequence"):
            fields["stop_sequences"] = list(request.stop)
        schema = request.schema and strict_form(request.schema, ANTHROPIC)
        if schema and options.allow_schema(schema, "output_config|output.format"):
            fields["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        if self.reasoning:
            fields["thinking"] = thinking(self.reasoning, fields["max_tokens"], options)
            if fields["thinking"]["type"] == "adaptive":
                fields.setdefault("output_config", {})["effort"] = self.reasoning
        if request.tools or self.provider_tools:
            strict = self.strict and options.allow_strict(request.tools)
            tools = (
                encoded(t, ("messages", strict), partial(_tool, strict)) for t in request.tools
            )
            fields["tools"] = Items([*map(dumps, self.provider_tools), *tools])
            fields["tool_choice"] = _tool_choice(request, options)
        return fields

    def _blocks(self, message: Message) -> list[Json]:
        if message.role == "assistant":
            return list(_assistant(message, self._opaque(message) or []))
        content = [*map(_document, message.files), *map(_image, message.images)]
        content += _text(message.content)
        if message.role != "tool":
            return content
        result: Json = {"type": "tool_result", "tool_use_id": plain_id(message.call_id)}
        if message.is_error:
            result["is_error"] = True
        return [result | {"content": content} if content else result]


def thinking(level: str, max_tokens: int, options: Options) -> Json:
    """Turn Claude's thinking on: to be steered by an effort, or in an older model with a budget."""
    if options.allow("effort", r"\b(effort|adaptive)\b"):
        return {"type": "adaptive"}
    budget = max(min(_BUDGETS[level], max_tokens * 3 // 4), 1024)
    return {"type": "enabled", "budget_tokens": budget}


def _tool(strict: bool, tool: ToolSpec) -> list[Json]:
    written = {"name": tool.name, "description": tool.description}
    schema = portable(tool, plain_names=True)
    if strict and (enforced := strict_form(schema, ANTHROPIC)):
        return [written | {"input_schema": enforced, "strict": True}]
    return [written | {"input_schema": {"type": "object"} | schema}]


def _joined(first: Completion, then: Completion, origin: str) -> Completion:
    """A paused reply and its continuation, as one."""
    head, tail = first.message, then.message
    plain = [{"text": len(tail.content)}, *[{"call": {}}] * len(tail.calls)]
    layout = [*(head.opaque or {}).get(origin, [{"text": len(head.content)}])]
    for slot in (tail.opaque or {}).get(origin, plain):
        span = {"thinking": [at + len(head.reasoning) for at in slot.get("thinking", ())]}
        layout.append(slot | span if "thinking" in slot else slot)
    message = replace(
        tail,
        content=head.content + tail.content,
        reasoning=head.reasoning + tail.reasoning,
        opaque={origin: layout},
        provider_calls=head.provider_calls + tail.provider_calls,
        citations=citations(head.citations + tail.citations),
    )
    return Completion(message, first.usage + then.usage, then.finish)


def _assistant(message: Message, layout: list[Json]) -> Iterator[Json]:
    if not (message.calls or message.content.strip() or (layout and message.provider_calls)):
        return  # a turn of thinking alone is refused
    for slot, part in arrange(message, layout):
        if isinstance(part, str):
            yield from _text(part)
        elif part is not None:
            yield {
                "type": "tool_use",
                "id": plain_id(part.id),
                "name": part.name,
                "input": part.arguments,
            }
        elif slot["type"] == "thinking":
            yield slot | {"thinking": message.reasoning[slice(*slot["thinking"])]}
        else:
            yield slot


def _tool_choice(request: Request, options: Options) -> Json | None:
    if request.tool_choice == "none":  # the tools stay, as the cache and the thinking rest on them
        return {"type": "none"}
    forced = request.tool_choice == "required" and options.allow(
        "tool_choice", "tool.choice|forced"
    )
    choice: Json = {"type": "any" if forced else "auto"}
    if not request.parallel and options.allow("disable_parallel_tool_use"):
        return choice | {"disable_parallel_tool_use": True}
    return choice if forced else None


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _image(image: Image) -> Json:
    if not (inline := inline_image(image)):
        return {"type": "image", "source": {"type": "url", "url": image.source}}
    source = {"type": "base64", "media_type": inline[0], "data": inline[1]}
    return {"type": "image", "source": source}


def _document(file: Attachment) -> Json:
    source = {"type": "base64", "media_type": PDF, "data": pdf_data(file)}
    return {"type": "document", "source": source} | ({"title": file.name} if file.name else {})


class AnthropicReader(Reader):
    """Reads a reply of the Messages API."""

    last = frozenset({"message_stop"})

    def __init__(self) -> None:
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._usage: Json = {}
        self._cited: list[Json] = []

    def feed(self, event: Json) -> Iterator[Delta]:
        if event.get("error"):
            raise late_error(event["error"])
        match event.get("type"):
            case "content_block_delta":
                yield from self._grow(event["index"], event["delta"])
            case "content_block_start":
                yield from self._open(event["index"], event["content_block"])
            case "message_start":
                self._count(event["message"])
            case "message_delta":
                self._count(event)
                self._end(event["delta"].get("stop_reason"))
            case "message":
                for index, block in enumerate(event["content"]):
                    yield from self._open(index, block)
                self._count(event)
                self._end(event.get("stop_reason") or "end_turn")

    def _open(self, index: int, block: Json) -> Iterator[Delta]:
        self._blocks[index] = block
        return self._grow(index, block)

    def _grow(self, index: int, delta: Json) -> Iterator[Delta]:
        self._cited += [delta["citation"]] if "citation" in delta else delta.get("citations") or []
        for key in _GROWING:
            if piece := delta.get(key):
                self._pieces[index, key].append(piece)
                if key in ("text", "thinking"):
                    yield "text" if key == "text" else "reasoning", piece

    def _count(self, event: Json) -> None:
        usage = self._usage
        usage |= {key: n for key, n in (event.get("usage") or {}).items() if n is not None}
        if "input_tokens" in usage:
            read = count(usage, "cache_read_input_tokens")
            written = count(usage, "cache_creation_input_tokens")
            thought = count(usage, "output_tokens_details", "thinking_tokens")
            total = count(usage, "input_tokens") + read + written
            self.tokens = Tokens(total, count(usage, "output_tokens"), read, written, thought)

    def _end(self, reason: str | None) -> None:
        if reason == "schema_enforcement_failed":
            raise Failure("the provider could not hold the reply to its schema")
        if reason:
            self.finish = _FINISH.get(reason, reason)

    def message(self, origin: str) -> Message:
        content = reasoning = ""
        calls: list[Call] = []
        layout: list[Json] = []
        served: list[Json] = []
        for index, block in self._blocks.items():
            text, thinking, signature, arguments = (
                "".join(self._pieces[index, k]) for k in _GROWING
            )
            match block["type"]:
                case "text":
                    content += text
                    layout.append({"text": len(text)})
                case "tool_use":
                    given = arguments or block.get("input", {})
                    calls.append(Call(block["name"], given, block.get("id") or ""))
                    layout.append({"call": {}})
                case "thinking":
                    span = [len(reasoning), len(reasoning := reasoning + thinking)]
                    if signature:  # without it the block was cut off, and can't go back
                        layout.append(
                            {"type": "thinking", "thinking": span, "signature": signature}
                        )
                case "server_tool_use" | "mcp_tool_use":
                    block |= {"input": json.loads(arguments)} if arguments else {}
                    served.append({"tool": block["name"], "arguments": block.get("input", {})})
                    layout.append(block)
                case kind if kind == "redacted_thinking" or kind.endswith("_tool_result"):
                    layout.append(block)
        opaque = {origin: layout} if any("type" in slot for slot in layout) else None
        return Message(
            "assistant",
            content,
            tuple(calls),
            reasoning=reasoning,
            opaque=opaque,
            provider_calls=tuple(served),
            citations=citations(self._cited),
        )
