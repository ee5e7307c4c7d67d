"""The adapter for Chat Completions, the API of OpenAI that most other servers also offer."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from dataclasses import fields as fields_of
from hashlib import sha256
from typing import TYPE_CHECKING

from ponder.core.codec import dumps, loads
from ponder.core.messages import Image, Json, Message, ToolSpec
from ponder.core.model import Completion, OnDelta, Profile, Request
from ponder.models.bodies import Items, array, encoded, history
from ponder.models.chat_reader import ChatReader
from ponder.models.failures import Failure
from ponder.models.formats import OPENAI, UNSIGNED, image_url, pdf_fields, strict_form
from ponder.models.providers import ask, probe
from ponder.models.remote import Options, Reader, RemoteModel
from ponder.models.schemas import portable
from ponder.models.settings import Settings

if TYPE_CHECKING:
    from ponder.models.ollama import Ollama

_UNSIGNED = {"google": {"thought_signature": UNSIGNED}}


@dataclass(slots=True)
class _Server:
    """Whether the server is Ollama, which truncates what comes through this API."""

    ollama: Ollama | None = None
    """Takes over if it is."""
    suspected: bool = False
    """A reply had Ollama's fingerprint, which a proxy may also have passed on."""
    asked: bool = False

    def suspect(self) -> None:
        self.suspected = True


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OpenAIChat(RemoteModel):
    """A model on any server with Chat Completions: vLLM, llama.cpp, OpenRouter, Mistral, Groq.

    Give the model's name on that server, and either a `base_url` or a `provider` preset. For a
    small model, add `repairs=True`.
    """

    send_reasoning: bool | None = None
    """Whether to send reasoning back with its tool calls. With None, only to its own provider."""

    _peer: _Server = field(default_factory=_Server, init=False)

    _path = "/chat/completions"
    _login = "azure"
    _pdf_providers = ("openai", "openrouter")
    _stale = (
        r"(invalid|corrupted).{0,20}signature|signature.{0,20}(invalid|not valid)|encrypted.content"
    )

    async def profile(self) -> Profile:
        """Describe the model. The first call may ask a self-hosted server what it can do."""
        profile = await super().profile()
        return await self._peer.ollama.profile() if self._peer.ollama else profile

    async def complete(self, request: Request, on_delta: OnDelta | None = None) -> Completion:
        """Send a request, with retries. Raises `ModelError` once they are used up."""
        if self._address.provider == "ollama":
            await self.profile()
        peer = self._peer
        if ollama := peer.ollama:
            return await ollama.complete(request, on_delta)
        reply = await super().complete(request, on_delta)
        if peer.suspected and not (peer.asked or self._address.prices):
            with suppress(Failure):
                await self._look_for_ollama()
        if not peer.ollama:
            return reply
        if on_delta is not None:
            on_delta("restart", "The server is Ollama, which may have cut the request short.")
        again = await peer.ollama.complete(request, on_delta)
        return replace(again, usage=reply.usage + again.usage)

    def _wants_probe(self) -> bool:
        return self._address.provider == "ollama" or super()._wants_probe()

    async def _probe(self) -> Profile:
        if self._address.provider != "ollama" and (found := await probe(self._fetch)):
            return found
        await self._look_for_ollama()
        return Profile()

    async def _look_for_ollama(self) -> None:
        if self._address.provider != "ollama":
            shown = await ask(self._fetch, "/api/show", dumps({"model": self.name}))
            if "capabilities" not in (shown or ()):
                self._peer.asked = True
                return
        from ponder.models.ollama import Ollama

        settings = {each.name: getattr(self, each.name) for each in fields_of(Settings)}
        settings |= {"base_url": self._address.base.geturl(), "api_key": self._address.key}
        self._peer.ollama = self._peer.ollama or Ollama(**settings)

    @property
    def _plain_names(self) -> bool:
        return self._is_claude

    @property
    def _is_claude(self) -> bool:
        return bool((claude := self._address.preset.claude) and re.match(claude, self.name))

    def _reader(self) -> Reader:
        return ChatReader(self._peer.suspect)

    def _fields(self, request: Request, options: Options, stream: bool) -> Json:
        fields = self._basics(request, options, stream)
        fields["messages"] = self._messages(request.messages, options)
        if self._is_claude and options.allow("cache_control"):
            _mark_for_caching(fields["messages"])
        if self.reasoning and self._address.preset.nests_effort:
            fields["reasoning"] = {"effort": self.reasoning}
        else:
            fields["reasoning_effort"] = self.reasoning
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
        if (request.tools or self.provider_tools) and request.tool_choice != "none":
            key = "chat", self.strict, self._plain_names
            tools = (encoded(tool, key, self._tool) for tool in request.tools)
            fields["tools"] = Items([*self._own_tools(request), *tools])
            if request.tool_choice == "required" and options.allow("tool_choice", "tool.choice"):
                fields["tool_choice"] = "required"
            if not request.parallel and options.allow("parallel_tool_calls"):
                fields["parallel_tool_calls"] = False
        return fields

    def _tool(self, tool: ToolSpec) -> list[Json]:
        form = _form("parameters", portable(tool, plain_names=self._plain_names), self.strict)
        function = {"name": tool.name, "description": tool.description, **form}
        return [{"type": "function", "function": function}]

    def _messages(self, messages: Sequence[Message], options: Options) -> Items:
        sign = not options.allow("unsigned calls", "missing.{0,20}thought.signature")
        preset, reason = self._address.preset, self.send_reasoning
        if reason is None and not options.allow("reasoning", _UNWANTED_REASONING):
            reason = False
        elif reason is None:
            lacks = not options.allow("no reasoning", _MISSING_REASONING)
            reason = preset.always_reasoning or lacks or None
        short = preset.short_ids or not options.allow("long ids", "with a length of 9")
        form = f"{self._origin} {sign} {reason} {short}"  # text, whose hash is kept

        def write(message: Message) -> list[Json]:
            message = _with_short_ids(message) if short else message
            if message.role == "assistant":
                return [_assistant(message, self._opaque(message) or {}, sign, reason)]
            if message.role == "tool":
                return [
                    {"role": "tool", "tool_call_id": message.call_id, "content": message.content}
                ]
            return [{"role": message.role, "content": _content(message)}]

        def convert(messages: Sequence[Message]) -> list[bytes]:
            items: list[bytes] = []
            images: list[bytes] = []  # a tool message holds only text, so these follow its batch
            for message in messages:
                if images and message.role != "tool":
                    items.append(b'{"role":"user","content":%b}' % array(images))
                    images = []
                items.append(message.cache.get(form) or encoded(message, form, write))
                if message.images and message.role == "tool":
                    images.append(encoded(message, "chat images", _result_images))
            return [*items, b'{"role":"user","content":%b}' % array(images)] if images else items

        return history(messages, form, convert)


_UNWANTED_REASONING = r"^(?!.*(missing|passed back)).*(reasoning_(content|details)|[.']reasoning\b)"
_MISSING_REASONING = r"reasoning_content.{0,60}(missing|passed back)|missing.{0,20}reasoning_"


def _with_short_ids(message: Message) -> Message:
    def short(id_: str) -> str:
        fits = re.fullmatch("[A-Za-z0-9]{9}", id_)
        return id_ if fits else sha256(id_.encode(errors="replace")).hexdigest()[:9]

    calls = tuple(replace(call, id=short(call.id)) for call in message.calls)
    return replace(message, calls=calls, call_id=short(message.call_id))


def _mark_for_caching(messages: Items) -> None:
    """One mark follows the conversation. The other lets conversations share their start."""
    for at in {0, len(messages) - 1} if messages else ():
        message = loads(messages[at])
        if content := message["content"]:
            parts = _parts(content, ()) if isinstance(content, str) else content
            parts[-1]["cache_control"] = {"type": "ephemeral"}
            messages[at] = dumps(message | {"content": parts})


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
            "function": {"name": c.name, "arguments": dumps(c.arguments).decode()},
        }
        for c in message.calls
    ]
    for call, extra in zip(calls, extras, strict=False):
        if extra:
            call["extra_content"] = extra
    return written | {"content": message.content or None, "tool_calls": calls}


def _content(message: Message) -> str | list[Json]:
    if not (message.images or message.files):
        return message.content
    files: list[Json] = [{"type": "file", "file": pdf_fields(file)} for file in message.files]
    return files + _parts(message.content, message.images)


def _parts(text: str, images: Sequence[Image]) -> list[Json]:
    parts: list[Json] = [{"type": "text", "text": text}] if text else []
    return parts + [{"type": "image_url", "image_url": {"url": image_url(i)}} for i in images]


def _result_images(result: Message) -> list[Json]:
    return _parts(f"From {result.tool} (call {result.call_id}):", result.images)


def _form(key: str, schema: Json, strict: bool) -> Json:
    enforced = strict_form(schema, OPENAI) if strict else None
    return {key: enforced, "strict": True} if enforced else {key: schema}
