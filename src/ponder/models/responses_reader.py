"""Reading a reply of the Responses API."""

from __future__ import annotations

from collections.abc import Iterator

from ponder.core.messages import Call, Json, Message
from ponder.models.failures import late_error
from ponder.models.prices import Tokens
from ponder.models.wire import Delta, Reader, count


class ResponsesReader(Reader):
    last = frozenset({"response.completed", "response.incomplete", "response.failed"})

    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []

    def feed(self, event: Json) -> Iterator[Delta]:
        if event.get("error") or event.get("type") == "error":
            raise late_error(event.get("error") or event)
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                yield "text", event["delta"]
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                yield "reasoning", event["delta"]
            case "response.reasoning_summary_part.added" if event.get("summary_index"):
                yield "reasoning", "\n\n"
            case "response.output_item.done":
                self._items.append(event["item"])
            case kind if kind in self.last:
                self._end(event["response"])
            case None if "output" in event:
                self._end(event)
                yield "reasoning", "".join(map(_thought, self._items))
                yield "text", "".join(map(_text, self._items))

    def _end(self, response: Json) -> None:
        status = response.get("status") or "completed"
        if status not in ("completed", "incomplete"):
            raise late_error(response.get("error") or f"the response is {status}")
        done = {item["id"]: item for item in self._items if item.get("id")}
        self._items = [done.get(i.get("id"), i) for i in response.get("output") or self._items]
        if usage := response.get("usage"):
            self.tokens = Tokens(
                count(usage, "input_tokens"),
                count(usage, "output_tokens"),
                count(usage, "input_tokens_details", "cached_tokens"),
                count(usage, "input_tokens_details", "cache_write_tokens"),
                count(usage, "output_tokens_details", "reasoning_tokens"),
            )
        filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
        if filtered or any("refusal" in part for item in self._items for part in _parts(item)):
            self.finish = "refusal"
        else:
            self.finish = "stop" if status == "completed" else "length"

    def message(self, origin: str) -> Message:
        calls: list[Call] = []
        layout: list[Json] = []
        for item in self._items:
            kept = {key: item[key] for key in ("id", "phase") if item.get(key)}
            match item["type"]:
                case "message":
                    layout.append({"text": len(_text(item)), "item": kept})
                case "function_call":
                    calls.append(
                        Call(item["name"], item.get("arguments"), item.get("call_id") or "")
                    )
                    layout.append({"call": kept})
                case "reasoning" if item.get("encrypted_content") or item.get("content"):
                    layout.append({k: v for k, v in item.items() if v is not None})
        while layout and "type" in layout[-1]:  # reasoning that was cut off before it led anywhere
            layout.pop()
        needed = any("type" in slot or "phase" in slot.get("item", ()) for slot in layout)
        return Message(
            "assistant",
            "".join(map(_text, self._items)),
            tuple(calls),
            reasoning="".join(map(_thought, self._items)),
            opaque={origin: layout} if needed else None,
        )


def _parts(item: Json) -> list[Json]:
    return (item.get("content") or []) if item["type"] == "message" else []


def _text(item: Json) -> str:
    return "".join(part.get("text") or part.get("refusal") or "" for part in _parts(item))


def _thought(item: Json) -> str:
    if item["type"] != "reasoning":
        return ""
    return "\n\n".join(part["text"] for part in item.get("summary") or item.get("content") or ())
