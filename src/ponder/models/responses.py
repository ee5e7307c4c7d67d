"""OpenAI's Responses API, used without state: the provider is asked to store nothing."""

from __future__ import annotations

from collections.abc import Iterator

from ponder.core.messages import Json, Message, ToolSpec
from ponder.core.model import Request
from ponder.models.failures import Options
from ponder.models.remote import RemoteModel
from ponder.models.responses_reader import ResponsesReader
from ponder.models.strict import OPENAI, strict_form
from ponder.models.wire import Items, arguments_text, arrange, encoded, image_url


class OpenAIResponses(RemoteModel):
    """A model at OpenAI or Azure OpenAI. Unlike Chat Completions, this keeps its reasoning."""

    _path = "/responses"
    _reader = ResponsesReader
    _stale = (
        r"invalid_encrypted_content|could not be (verified|decrypted)|type 'reasoning'|\brs_\w+"
    )

    def _fields(self, request: Request, options: Options, stream: bool) -> Json:
        fields: Json = {
            "input": Items(encoded(m, self._origin, self._items) for m in request.messages),
            "max_output_tokens": self.max_tokens,
            "store": False,
        }
        if options.allow("include", r"\binclude\b|encrypted.content"):
            fields["include"] = ["reasoning.encrypted_content"]
        if request.schema and options.allow_schema(request.schema, r"text\.format|response_format"):
            form = _form("schema", request.schema, strict=True)
            fields["text"] = {"format": {"type": "json_schema", "name": "reply", **form}}
        if request.tools:
            key = "responses", self.strict
            fields["tools"] = Items(encoded(tool, key, self._tool) for tool in request.tools)
            forced = request.tool_choice == "required" and options.allow("tool_choice")
            if forced or request.tool_choice == "none":
                fields["tool_choice"] = request.tool_choice
            if not request.parallel and options.allow("parallel_tool_calls"):
                fields["parallel_tool_calls"] = False
        return fields

    def _tool(self, tool: ToolSpec) -> list[Json]:
        form = _form("parameters", tool.parameters, strict=self.strict)
        return [{"type": "function", "name": tool.name, "description": tool.description, **form}]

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
            call = {"call_id": part.id, "name": part.name, "arguments": arguments_text(part)}
            yield {"type": "function_call", **slot["call"], **call}
        elif "item" in slot:
            text = {"type": "output_text", "text": part, "annotations": []}
            written = {"type": "message", "role": "assistant", "status": "completed"}
            yield written | slot["item"] | {"content": [text]}
        elif part:
            yield {"type": "message", "role": "assistant", "content": part}


def _content(message: Message) -> str | list[Json]:
    if not message.images:
        return message.content
    text: list[Json] = [{"type": "input_text", "text": message.content}] if message.content else []
    urls = map(image_url, message.images)
    return text + [{"type": "input_image", "image_url": url, "detail": "auto"} for url in urls]


def _form(key: str, schema: Json, *, strict: bool) -> Json:
    enforced = strict_form(schema, OPENAI) if strict else None
    return {key: enforced or schema, "strict": enforced is not None}
