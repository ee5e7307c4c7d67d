"""Reading a Chat Completions reply, in each of the forms that servers give it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from ponder.core.messages import Call, Json, Message
from ponder.models.failures import late_error
from ponder.models.formats import citations
from ponder.models.prices import Tokens
from ponder.models.remote import Delta, Reader, count

_FINISH = {"content_filter": "refusal", "max_tokens": "length", "model_length": "length"}
_FINISH |= dict.fromkeys(("safety", "recitation", "prohibited_content", "sensitive"), "refusal")
_FAILED = {"error", "abort", "insufficient_system_resource"}
_FAILED |= {"function_call_filter", "malformed_function_call"}
_CACHED = ("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens")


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

    def __init__(self, on_ollama: Callable[[], object] = lambda: None) -> None:
        self._on_ollama = on_ollama
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._drafts: list[_Draft] = []
        self._by_index: dict[int | None, _Draft] = {}
        self._by_id: dict[str, _Draft] = {}
        self._opaque: Json = {}
        self._cited: list[Json] = []
        self._refused = False

    def feed(self, event: Json) -> Iterator[Delta]:
        if event.get("error") or event.get("object") == "error":
            raise late_error(event.get("error") or event)
        if event.get("system_fingerprint") == "fp_ollama":
            self._on_ollama()
        self._count(event.get("usage") or (event.get("x_groq") or {}).get("usage"))
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            self._count(None if event.get("usage") else choice.get("usage"))  # as Moonshot has it
            whole = "delta" not in choice and "message" in choice
            yield from self._read(choice["message"] if whole else choice.get("delta") or {}, whole)
            finish = choice.get("finish_reason") or ("stop" if whole else None)
            # Gemini adds its reason, as in "content_filter: PROHIBITED_CONTENT".
            word = finish.partition(":")[0].lower() if isinstance(finish, str) else None
            if choice.get("error") or word in _FAILED:
                raise late_error(choice.get("error") or f"the model ended with {finish!r}")
            if finish:
                self.finish = "refusal" if self._refused else _FINISH.get(word or "", finish)

    def _count(self, usage: Json | None) -> None:
        if usage and usage.get("prompt_tokens") is not None:
            self.tokens = _tokens(usage)
            if isinstance(cost := usage.get("cost"), int | float):
                # With a key of one's own, the model's provider sends a bill as well.
                details = (usage.get("is_byok") and usage.get("cost_details")) or {}
                upstream = details.get("upstream_inference_cost") or 0
                self.cost = Decimal(str(cost)) + Decimal(str(upstream))

    def _read(self, delta: Json, whole: bool) -> Iterator[Delta]:
        for name in ("reasoning_content", "reasoning"):
            if isinstance(thought := delta.get(name), str):
                if thought or not self._reasoning:
                    self._opaque["reasoning_field"] = name
                if thought:
                    self._reasoning.append(thought)
                    yield "reasoning", thought
                    break
        for part in delta["content"] if isinstance(delta.get("content"), list) else ():
            if part.get("type") == "thinking":
                self._reasoning.append(thought := _text(part["thinking"]))
                yield "reasoning", thought
        self._cited += [each.get("url_citation") or {} for each in delta.get("annotations") or ()]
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
            citations=citations(self._cited),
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
        or max(count(usage, name) for name in _CACHED),
        count(usage, "prompt_tokens_details", "cache_write_tokens"),
        count(usage, "completion_tokens_details", "reasoning_tokens") or unlisted,
    )
