"""Ponder's tools and their results, as an MCP client is told of them."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

from ponder.core.artifacts import Artifact
from ponder.core.codec import plain
from ponder.core.errors import UsageError
from ponder.core.extras import needs
from ponder.core.messages import Attachment, Image, Json
from ponder.journal.artifacts import artifacts_in
from ponder.journal.codec import result_message, write_result
from ponder.journal.records import Called
from ponder.tools import Tool

with needs("mcp"):
    import mcp_types as types

# Of the categories of Ponder's own toolkits, whose repeatable tools only read.
_READERS = ("csv", "sql", "file", "math", "date", "json", "web")


def listed(name: str, tool: Tool, given: Mapping[str, Any]) -> types.Tool:
    """A tool's entry in the list. `given` are annotations that replace those which are inferred."""
    hints: Json = {"idempotent_hint": tool.repeatable}
    if tool.category in _READERS and _is_ponders(tool):
        hints |= {"read_only_hint": not tool.is_write, "open_world_hint": tool.category == "web"}
    elif tool.writes is not None:
        hints["read_only_hint"] = not tool.is_write
    fields = types.ToolAnnotations.model_fields
    spellings = {each.alias: name for name, each in fields.items()} | {n: n for n in fields}
    if unknown := given.keys() - spellings.keys():
        raise UsageError(f"MCP has no annotation {min(unknown)!r}. It has: {', '.join(fields)}")
    hints |= {spellings[hint]: value for hint, value in given.items()}
    return types.Tool(
        name=name,
        description=tool.description,
        input_schema=tool.spec.parameters
        if tool.signature
        else {"type": "object", **tool.parameters},
        annotations=types.ToolAnnotations(**hints),
    )


def _is_ponders(tool: Tool) -> bool:
    """Your own tool can have the same category, and be harmless twice although it writes."""
    return str(getattr(tool.function, "__module__", "")).startswith("ponder.toolkits.")


def result(value: Any) -> types.CallToolResult:
    """A tool's result as the text that a model reads, with any structured data and files."""
    fields = write_result(value)
    shown = result_message(Called(tool="", arguments={}, id=""), fields)
    data, attached = plain(fields.value), [*map(_file, _attachments(value))]
    written = text_result(shown.content, data if isinstance(data, dict) and not attached else None)
    written.content += [*map(_image, shown.images), *attached, *files(artifacts_in([fields.value]))]
    return written


def text_result(
    message: str, data: Json | None = None, *, error: bool = False
) -> types.CallToolResult:
    content = types.TextContent(text=message)
    return types.CallToolResult(content=[content], structured_content=data, is_error=error)


def files(artifacts: Iterable[Artifact]) -> list[types.ContentBlock]:
    return [_file(Attachment(each.data, each.media_type, each.name)) for each in artifacts]


def _attachments(value: Any) -> Iterator[Attachment]:
    items = value if isinstance(value, list | tuple) else [value]
    return (item for item in items if isinstance(item, Attachment))


def _image(image: Image) -> types.ImageContent | types.ResourceLink:
    if isinstance(image.source, str):
        return types.ResourceLink(name="image", uri=image.source, mime_type=image.media_type)
    return types.ImageContent(data=b64encode(image.source).decode(), mime_type=image.media_type)


def _file(file: Attachment) -> types.ContentBlock:
    uri, data = f"attachment:///{quote(file.name)}", b64encode(file.data).decode()
    if file.media_type in ("image/png", "image/jpeg", "image/gif", "image/webp"):
        return types.ImageContent(data=data, mime_type=file.media_type)
    if file.media_type.startswith("audio/"):
        return types.AudioContent(data=data, mime_type=file.media_type)
    if file.text and not file.data:
        kind = file.media_type or "text/plain"
        return types.EmbeddedResource(
            resource=types.TextResourceContents(uri=uri, mime_type=kind, text=file.text)
        )
    kind = file.media_type or "application/octet-stream"
    return types.EmbeddedResource(
        resource=types.BlobResourceContents(uri=uri, mime_type=kind, blob=data)
    )
