"""What an MCP server returns, as Ponder's values and messages."""

from __future__ import annotations

import json
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby
from typing import Any

from ponder.core.errors import ToolError
from ponder.core.extras import needs
from ponder.core.files import MAX_NAME
from ponder.core.messages import Attachment, Image, Message
from ponder.interop.content import WithData, binary, joined, readable

with needs("mcp"):
    import mcp_types as types


def read_result(result: types.CallToolResult, redact: Callable[[str], str]) -> Any:
    """A tool's value. Raises `ToolError` if the server marked it as an error."""
    content, data = joined(map(_part, result.content)), result.structured_content
    if result.is_error:
        raise ToolError(redact(readable(content or data or "The tool failed, and gave no reason.")))
    if data is None:
        return content
    # Servers wrap a value that is not an object, and usually repeat it as text.
    value = data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
    return value if not content or _repeats(result, value) else WithData(content, data)


def read_resource(result: types.ReadResourceResult) -> Any:
    """A resource's text or bytes. Of several, as in a folder, each text comes after its URI."""
    match result.contents:
        case [types.TextResourceContents(text=text)]:
            return text
        case [types.BlobResourceContents(mime_type=str(kind), blob=blob)] if kind[:5] == "text/":
            return b64decode(blob).decode("utf-8-sig", "replace")
    return joined(_part(types.EmbeddedResource(resource=each)) for each in result.contents)


def read_prompt(result: types.GetPromptResult) -> list[Message]:
    """A prompt as a task. MCP has a message for each piece, and here those of a turn are one."""
    messages = []
    for role, turn in groupby(result.messages, lambda each: each.role):
        blocks = [each.content for each in turn]
        parts = [_attached(b) if role == "user" else readable(_part(b)) for b in blocks]
        text = "\n\n".join(part for part in parts if isinstance(part, str))
        images = tuple(part for part in parts if isinstance(part, Image))
        files = tuple(part for part in parts if isinstance(part, Attachment))
        messages.append(Message(role, text, images=images, files=files))
    return messages


def _attached(block: types.ContentBlock) -> Any:
    """A resource in a prompt is a file, so that its text is not taken for the user's own."""
    match block:
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            kind, name = resource.mime_type or "text/plain", resource.uri[-MAX_NAME:]
            return Attachment(b"", kind, name, resource.text)
    return _part(block)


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
    """Return whether the text content only repeats the structured value, whole or item by item."""
    said = [_parsed(b.text) if isinstance(b, types.TextContent) else b for b in result.content]
    items = value if isinstance(value, list) else [value]
    return said in ([value], [_parsed(item) if isinstance(item, str) else item for item in items])


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text
