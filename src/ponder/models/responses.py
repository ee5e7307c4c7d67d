"""The adapter for OpenAI's Responses API. It asks the provider to store nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ponder.core.codec import dumps
from ponder.core.messages import Call, Json, Message, ToolSpec
from ponder.core.model import Request
from ponder.models.bodies import Items, encoded, history
from ponder.models.failures import late_error
from ponder.models.formats import OPENAI, arrange, citations, image_url, pdf_fields, strict_form
from ponder.models.prices import Tokens
from ponder.models.remote import Delta, Options, Reader, RemoteModel, count
from ponder.models.schemas import portable

_ASKED = ("queries", "code", "name", "arguments")  # where the provider's tools have their input


class OpenAIResponses(RemoteModel):
    """A model at OpenAI or Azure OpenAI, through the Responses API.

    Unlike `OpenAIChat`, it carries a model's encrypted reasoning from one step to the next. The
    key comes from `OPENAI_API_KEY` unless you pass `api_key`.
    """

    _path = "/responses"
    _pdf_providers = ("openai", "azure", "azure-entra", "openrouter")
    _login = "azure"
    _stale = (
        r"invalid_encrypted_content|could not be (verified|decrypted)|type 'reasoning'|\brs_\w+"
    )

    def _reader(self) -> Reader:
        return ResponsesReader()

    def _fields(self, request: Request, options: Options, stream: bool) -> Json:
        fields = self._basics(request, options, stream) | {
            "input": history(request.messages, self._origin, self._input),
            "max_output_tokens": self.max_tokens,
            "store": False,
            "reasoning": self.reasoning and {"effort": self.reasoning},
        }
        if options.allow("include", r"\binclude\b|encrypted.content"):
            fields["include"] = ["reasoning.encrypted_content"]
        if request.schema and options.allow_schema(request.schema, r"text\.format|response_format"):
            form = _form("schema", request.schema, strict=True)
            fields["text"] = {"format": {"type": "json_schema", "name": "reply", **form}}
        if request.tools or self.provider_tools:
            tools = (
                encoded(tool, ("responses", self.strict), self._tool) for tool in request.tools
            )
            fields["tools"] = Items([*map(dumps, self.provider_tools), *tools])
            forced = request.tool_choice == "required" and options.allow("tool_choice")
            if forced or request.tool_choice == "none":
                fields["tool_choice"] = request.tool_choice
            if not request.parallel and options.allow("parallel_tool_calls"):
                fields["parallel_tool_calls"] = False
        return fields

    def _tool(self, tool: ToolSpec) -> list[Json]:
        form = _form("parameters", portable(tool), strict=self.strict)
        return [{"type": "function", "name": tool.name, "description": tool.description, **form}]

    def _input(self, messages: Sequence[Message]) -> list[bytes]:
        return [encoded(message, self._origin, self._items) for message in messages]

    def _items(self, message: Message) -> list[Json]:
        if message.role == "assistant":
            return list(_assistant(message, self._opaque(message) or []))
        content = _content(message)
        if message.role == "tool":
            return [{"type": "function_call_output", "call_id": message.call_id, "output": content}]
        return [{"role": message.role, "content": content}]


def _assistant(message: Message, layout: list[Json]) -> Iterator[Json]:
    if not message.calls and not message.content:
        return  # reasoning is refused without the item that followed it
    for slot, part in arrange(message, layout):
        if part is None:
            yield slot
        elif not isinstance(part, str):
            arguments = dumps(part.arguments).decode()
            call = {"call_id": part.id, "name": part.name, "arguments": arguments}
            yield {"type": "function_call", **slot["call"], **call}
        elif "item" in slot:
            text = {"type": "output_text", "text": part, "annotations": []}
            written = {"type": "message", "role": "assistant", "status": "completed"}
            yield written | slot["item"] | {"content": [text]}
        elif part:
            yield {"type": "message", "role": "assistant", "content": part}


def _content(message: Message) -> str | list[Json]:
    if not (message.images or message.files):
        return message.content
    text: list[Json] = [{"type": "input_text", "text": message.content}] if message.content else []
    urls = map(image_url, message.images)
    images = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in urls]
    return [{"type": "input_file", **pdf_fields(file)} for file in message.files] + text + images


def _form(key: str, schema: Json, *, strict: bool) -> Json:
    enforced = strict_form(schema, OPENAI) if strict else None
    return {key: enforced or schema, "strict": enforced is not None}


class ResponsesReader(Reader):
    """Reads a reply of the Responses API."""

    last = frozenset({"response.completed", "response.incomplete", "response.failed"})

    def __init__(self) -> None:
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
        served: list[Json] = []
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
                case kind if kind.endswith("_call"):
                    asked = item.get("action") or {k: item[k] for k in _ASKED if item.get(k)}
                    served.append({"tool": kind.removesuffix("_call"), "arguments": asked})
                    layout.append({k: v for k, v in item.items() if v is not None})
        while layout and "type" in layout[-1]:  # reasoning that was cut off before it led anywhere
            layout.pop()
        parts = (part for item in self._items for part in _parts(item))
        needed = any("type" in slot or "phase" in slot.get("item", ()) for slot in layout)
        return Message(
            "assistant",
            "".join(map(_text, self._items)),
            tuple(calls),
            reasoning="".join(map(_thought, self._items)),
            opaque={origin: layout} if needed else None,
            provider_calls=tuple(served),
            citations=citations(a for part in parts for a in part.get("annotations") or ()),
        )


def _parts(item: Json) -> list[Json]:
    return (item.get("content") or []) if item["type"] == "message" else []


def _text(item: Json) -> str:
    return "".join(part.get("text") or part.get("refusal") or "" for part in _parts(item))


def _thought(item: Json) -> str:
    if item["type"] != "reasoning":
        return ""
    return "\n\n".join(part["text"] for part in item.get("summary") or item.get("content") or ())
