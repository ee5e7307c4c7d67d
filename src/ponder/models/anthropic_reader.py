"""Reading a reply of the Messages API."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ponder.core.messages import Call, Json, Message
from ponder.models.failures import Failure, late_error
from ponder.models.prices import Tokens
from ponder.models.wire import Delta, Reader, count

_FINISH = {"end_turn": "stop", "max_tokens": "length", "model_context_window_exceeded": "length"}
_GROWING = ("text", "thinking", "signature", "partial_json")


class AnthropicReader(Reader):
    last = frozenset({"message_stop"})

    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._usage: Json = {}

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
                case "redacted_thinking":
                    layout.append(block)
        opaque = {origin: layout} if any("type" in slot for slot in layout) else None
        return Message("assistant", content, tuple(calls), reasoning=reasoning, opaque=opaque)
