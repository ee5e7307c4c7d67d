"""Anthropic's Messages API."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile

from ponder.core.messages import Image, Json, Message, ToolSpec
from ponder.core.model import Request
from ponder.models.anthropic_reader import AnthropicReader
from ponder.models.failures import Options
from ponder.models.remote import RemoteModel
from ponder.models.strict import ANTHROPIC, strict_form
from ponder.models.wire import Items, arrange, array, encoded

API_VERSION = "2026-10-21"
MAX_TOKENS = 16_000
_CACHED = {"type": "ephemeral"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Anthropic(RemoteModel):
    """A Claude model, or any other behind the Messages API."""

    prompt_cache: bool = True
    """Whether to ask for prompt caching. Writing the cache costs more, and reading it far less."""

    _usual_provider = "anthropic"
    _path = "/v1/messages"
    _reader = AnthropicReader
    _stale = r"signature|thinking.{0,40}block|block.{0,40}thinking"

    def _credentials(self) -> dict[str, str]:
        key = self._address.key
        return {"anthropic-version": API_VERSION} | ({"x-api-key": key} if key else {})

    def _fields(self, request: Request, options: Options, stream: bool) -> Json:
        system = list(takewhile(lambda message: message.role == "system", request.messages))
        fields: Json = {
            "max_tokens": self.max_tokens or MAX_TOKENS,
            "system": _text("\n\n".join(message.content for message in system)) or None,
            "messages": Items(self._turns(request.messages[len(system) :])),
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
        if request.tools:
            form = "messages", self.strict
            fields["tools"] = Items(encoded(tool, form, self._tool) for tool in request.tools)
            fields["tool_choice"] = _tool_choice(request, options)
        return fields

    def _tool(self, tool: ToolSpec) -> list[Json]:
        written = {"name": tool.name, "description": tool.description}
        if self.strict and (enforced := strict_form(tool.parameters, ANTHROPIC)):
            return [written | {"input_schema": enforced, "strict": True}]
        return [written | {"input_schema": {"type": "object"} | tool.parameters}]

    def _turns(self, messages: Sequence[Message]) -> Iterator[bytes]:
        """Neighbours on one side make one turn, so a batch of results travels together."""
        written = (
            (m.role == "assistant", encoded(m, self._origin, self._blocks)) for m in messages
        )
        for ours, turn in groupby((pair for pair in written if pair[1]), lambda pair: pair[0]):
            role = b"assistant" if ours else b"user"
            yield b'{"role":"%b","content":%b}' % (role, array(blocks for _, blocks in turn))

    def _blocks(self, message: Message) -> list[Json]:
        if message.role == "assistant":
            return list(_assistant(message, self._opaque(message) or []))
        content = [*map(_image, message.images), *_text(message.content)]
        if message.role != "tool":
            return content
        result: Json = {"type": "tool_result", "tool_use_id": _id(message.call_id)}
        if message.is_error:
            result["is_error"] = True
        return [result | {"content": content} if content else result]


def _assistant(message: Message, layout: list[Json]) -> Iterator[Json]:
    if not message.calls and not message.content.strip():
        return  # a turn of thinking alone is refused
    for slot, part in arrange(message, layout):
        if isinstance(part, str):
            yield from _text(part)
        elif part is not None:
            yield {
                "type": "tool_use",
                "id": _id(part.id),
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
    if isinstance(image.source, bytes):
        kind, data = image.media_type, b64encode(image.source).decode()
    elif inline := re.match(r"data:([^;,]+);base64,", image.source):
        kind, data = inline[1], image.source[inline.end() :]
    else:
        return {"type": "image", "source": {"type": "url", "url": image.source}}
    return {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}


def _id(call_id: str) -> str:
    """Other providers' ids may hold characters that this one refuses."""
    return re.sub(r"[^A-Za-z0-9_-]", lambda found: f"-{ord(found[0]):x}-", call_id)
