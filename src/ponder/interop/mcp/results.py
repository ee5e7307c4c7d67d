"""Tool results, from MCP's form and into it."""

from __future__ import annotations

import json
from base64 import b64encode
from contextlib import suppress
from typing import Any

from ponder.core.codec import plain
from ponder.core.errors import ToolError
from ponder.core.extras import needs
from ponder.core.messages import Image, Json
from ponder.interop.content import WithData, binary, joined, readable
from ponder.runtime import records

with needs("mcp"):
    import mcp_types as types


def read(result: types.CallToolResult) -> Any:
    content, data = joined(map(_part, result.content)), result.structured_content
    if result.is_error:
        raise ToolError(readable(content or data or "The tool failed, and gave no reason."))
    if data is None:
        return content
    # Servers wrap a value that is not an object, and usually repeat it as text.
    value = data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
    return value if not content or _repeats(result, value) else WithData(content, data)


def write(value: Any) -> types.CallToolResult:
    """What a Ponder model would be shown, with the value itself as data if it is an object."""
    fields = records.write_value(value)
    shown = records.result_message({"id": "", "tool": ""}, fields, "")
    data = plain(fields["value"])
    result = text(shown.content, data if isinstance(data, dict) else None)
    result.content += map(_image, shown.images)
    return result


def text(message: str, data: Json | None = None, *, error: bool = False) -> types.CallToolResult:
    content = types.TextContent(text=message)
    return types.CallToolResult(content=[content], structured_content=data, is_error=error)


def _part(block: types.ContentBlock) -> Any:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return binary(block.data, block.mime_type)
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"{resource.uri}\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as resource):
            return binary(resource.blob, resource.mime_type, resource.uri)
    return block.model_dump_json(by_alias=True, exclude_none=True)


def _repeats(result: types.CallToolResult, value: Any) -> bool:
    """Whether the content says just what the data does, whole or item by item."""
    said = [_parsed(b.text) if isinstance(b, types.TextContent) else b for b in result.content]
    items = value if isinstance(value, list) else [value]
    return said in ([value], [_parsed(item) if isinstance(item, str) else item for item in items])


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _image(image: Image) -> types.ImageContent | types.ResourceLink:
    if isinstance(image.source, str):
        return types.ResourceLink(name="image", uri=image.source, mime_type=image.media_type)
    return types.ImageContent(data=b64encode(image.source).decode(), mime_type=image.media_type)
