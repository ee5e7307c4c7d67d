"""The adapter for Chat Completions, the API of OpenAI that most other servers also offer."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ponder.core.codec import dumps
from ponder.core.messages import Call, Image, Json, Message, ToolSpec
from ponder.core.model import Request
from ponder.models.failures import late_error
from ponder.models.formats import OPENAI, image_url, pdf_fields, strict_form
from ponder.models.prices import Tokens
from ponder.models.remote import (
    Delta,
    Items,
    Options,
    Reader,
    RemoteModel,
    array,
    count,
    encoded,
    history,
)

_FINISH = {"content_filter": "refusal", "max_tokens": "length", "model_length": "length"}
_FAILED = ("error", "abort", "insufficient_system_resource")

# What Gemini takes in place of a signature, on a call that another model made.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OpenAIChat(RemoteModel):
    """A model on any server with Chat Completions: Ollama, vLLM, llama.cpp, OpenRouter, Gemini.

    Give the model's name on that server, and either a `base_url` or a `provider` preset. For a
    small model, add `repairs=True`.
    """

    send_reasoning: bool | None = None
    """Whether to send reasoning back with its tool calls. With None, only to its own provider."""

    _path = "/chat/completions"
    _pdf_providers = ("openai", "openrouter")
    _stale = (
        r"(invalid|corrupted).{0,20}signature|signature.{0,20}(invalid|not valid)|encrypted.content"
    )

    def _reader(self) -> Reader:
        return ChatReader()

    def _fields(self, request: Request, options: Options, stream: bool) -> Json:
        fields: Json = {"messages": self._messages(request.messages, options)}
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

    def _messages(self, messages: Sequence[Message], options: Options) -> Items:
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


@dataclass(slots=True)
class _Draft:
    """A tool call whose pieces are still arriving."""

    id: str = ""
    name: str = ""
    pieces: list[Any] = field(default_factory=list)
    extra: Json | None = None

    def call(self) -> Call:
        whole = [piece for piece in self.pieces if not isinstance(piece, str)]
        return Call(self.name, whole[-1] if whole else "".join(self.pieces), self.id)


class ChatReader(Reader):
    """Reads a Chat Completions reply. Servers differ most in how they split up tool calls."""

    def __init__(self) -> None:
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._drafts: list[_Draft] = []
        self._by_index: dict[int | None, _Draft] = {}
        self._by_id: dict[str, _Draft] = {}
        self._opaque: Json = {}
        self._refused = False

    def feed(self, event: Json) -> Iterator[Delta]:
        if event.get("error") or event.get("object") == "error":
            raise late_error(event.get("error") or event)
        if (usage := event.get("usage")) and usage.get("prompt_tokens") is not None:
            self.tokens = _tokens(usage)
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            whole = "delta" not in choice and "message" in choice
            yield from self._read(choice["message"] if whole else choice.get("delta") or {}, whole)
            finish = choice.get("finish_reason") or ("stop" if whole else None)
            if choice.get("error") or finish in _FAILED:
                raise late_error(choice.get("error") or f"the model ended with {finish!r}")
            if finish:
                self.finish = "refusal" if self._refused else _FINISH.get(finish, finish)

    def _read(self, delta: Json, whole: bool) -> Iterator[Delta]:
        for name in ("reasoning_content", "reasoning"):
            if isinstance(thought := delta.get(name), str):
                if thought or not self._reasoning:
                    self._opaque["reasoning_field"] = name
                if thought:
                    self._reasoning.append(thought)
                    yield "reasoning", thought
                    break
        self._refused |= bool(delta.get("refusal"))
        if text := _text(delta.get("content") or delta.get("refusal") or ""):
            self._text.append(text)
            yield "text", text
        for detail in delta.get("reasoning_details") or ():
            _add_detail(self._opaque.setdefault("reasoning_details", []), detail, whole)
        if extra := delta.get("extra_content"):
            self._opaque["extra_content"] = extra
        for fragment in delta.get("tool_calls") or ():
            self._add_fragment(fragment, whole)

    def _add_fragment(self, fragment: Json, whole: bool) -> None:
        function = fragment.get("function") or {}
        index, id_, name = fragment.get("index"), fragment.get("id"), function.get("name")
        arguments = function.get("arguments")
        draft = (self._by_id.get(id_ or "") if index is None else None) or self._by_index.get(index)
        if draft is None and index is None and self._drafts:
            draft = self._drafts[-1]
        if whole or draft is None or _starts_another(draft, index, id_, name, arguments):
            self._drafts.append(draft := _Draft())
        draft.id, draft.name = draft.id or id_ or "", draft.name or name or ""
        draft.extra = fragment.get("extra_content") or draft.extra
        if arguments not in (None, ""):
            draft.pieces.append(arguments)
        self._by_index[index] = draft
        if id_:
            self._by_id[id_] = draft

    def message(self, origin: str) -> Message:
        opaque = self._opaque
        if not self._drafts or "reasoning_details" in opaque:
            opaque.pop("reasoning_field", None)
        if any(draft.extra for draft in self._drafts):
            opaque["calls"] = [draft.extra for draft in self._drafts]
        return Message(
            "assistant",
            "".join(self._text),
            tuple(draft.call() for draft in self._drafts),
            reasoning="".join(self._reasoning),
            opaque={origin: opaque} if opaque else None,
        )


def _starts_another(draft: _Draft, index: Any, id_: Any, name: Any, arguments: Any) -> bool:
    """Whether a piece begins a new call. Indexes, ids and names may be missing or repeated."""
    if not name or not draft.name:
        return False
    if name != draft.name or (id_ and draft.id and id_ != draft.id):
        return True
    if isinstance(arguments, dict):
        return bool(draft.pieces)
    # In one JSON text, "{" never follows a finished object.
    return str(arguments).startswith("{") and _is_whole(draft.call().arguments)


def _is_whole(arguments: Any) -> bool:
    if not isinstance(arguments, str):
        return True
    try:
        return arguments.rstrip().endswith("}") and isinstance(json.loads(arguments), dict)
    except (ValueError, RecursionError):
        return False


def _add_detail(details: list[Json], detail: Json, whole: bool) -> None:
    """Join the pieces of a reasoning block, which OpenRouter wants back as one."""
    key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
    last = details[-1] if details else {}
    if whole or not key or any(last.get(k) != detail.get(k) for k in ("type", "index")):
        details.append(detail)
    else:
        text = (last.get(key) or "") + (detail.get(key) or "")
        last |= {k: v for k, v in detail.items() if v} | {key: text}


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part.get("type") == "text")


def _tokens(usage: Json) -> Tokens:
    read, written = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
    # Gemini counts its thinking in the total alone.
    unlisted = max(0, count(usage, "total_tokens") - read - written)
    return Tokens(
        read,
        written + unlisted,
        count(usage, "prompt_tokens_details", "cached_tokens")
        or count(usage, "prompt_cache_hit_tokens"),
        count(usage, "prompt_tokens_details", "cache_write_tokens"),
        count(usage, "completion_tokens_details", "reasoning_tokens") or unlisted,
    )
