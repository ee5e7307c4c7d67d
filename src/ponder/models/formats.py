"""Forms that several providers need: strict JSON Schemas, data URLs and ordered reply blocks."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ponder.core.codec import dumps
from ponder.core.errors import UsageError
from ponder.core.messages import PDF, Attachment, Call, Image, Json, Message
from ponder.core.schema import branches, map_children

_SHAPE = {"type", "properties", "required", "items", "anyOf", "enum", "const", "description"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_BEYOND = {"allOf", "prefixItems", "patternProperties"}

UNSIGNED = "skip_thought_signature_validator"
"""What Gemini takes in place of a signature, on a call that another model made."""


class Dialect(NamedTuple):
    """The subset of JSON Schema that a provider can enforce while it decodes."""

    keywords: set[str]
    all_required: bool


OPENAI = Dialect(_SHAPE | _BOUNDS | {"pattern", "minItems", "maxItems", "$ref", "$defs"}, True)
ANTHROPIC = Dialect(_SHAPE, False)


class _Inexpressible(Exception):
    """The strict form would refuse values that the schema allows."""


def strict_form(schema: Json, dialect: Dialect) -> Json | None:
    """Rewrite a schema in a provider's dialect, or return None if that would refuse valid values.

    A constraint that the dialect lacks moves into the description. Replies are still validated
    against the original schema.
    """
    if dialect.all_required and (schema.get("type") != "object" or len(branches(schema)) > 1):
        return None
    try:
        return _convert(schema, dialect)
    except _Inexpressible:
        return None


def _convert(schema: Json, dialect: Dialect) -> Json:
    node = {"anyOf" if key == "oneOf" else key: value for key, value in schema.items()}
    if "$ref" in node and "$ref" in dialect.keywords:
        return {"$ref": node["$ref"]}
    kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    if (
        not node.keys() & {"type", "anyOf", "enum", "const"}
        or node.keys() & _BEYOND
        or node.pop("additionalProperties", False) is not False
        or ("object" in kinds and "properties" not in node)
        or ("array" in kinds and not isinstance(node.get("items"), dict))
        or not all(isinstance(field, dict) for field in node.get("properties", {}).values())
    ):
        raise _Inexpressible
    kept = dialect.keywords | ({"format"} if node.get("format") in _FORMATS else set())
    if moved := {key: node.pop(key) for key in list(node) if key not in kept}:
        node["description"] = f"{node.get('description', '')} {dumps(moved).decode()}".lstrip()
    node = map_children(node, lambda child: _convert(child, dialect))
    if "object" in kinds:
        node["additionalProperties"] = False
        if dialect.all_required:
            required, fields = node.get("required", ()), node["properties"]
            node["properties"] = {k: v if k in required else _or_null(v) for k, v in fields.items()}
            node["required"] = list(fields)
    return node


def _or_null(schema: Json) -> Json:
    if any(option.get("type") == "null" for option in branches(schema)):
        return schema
    return {"anyOf": [schema, {"type": "null"}]}


def arrange(message: Message, layout: list[Json]) -> Iterator[tuple[Json, str | Call | None]]:
    """Yield a reply's text, tool calls and reasoning blocks in the order in which they came.

    A slot of the layout is `{"text": length}`, `{"call": {...}}`, or a block of the provider's
    own, which is paired with None. The text may have been trimmed or rewritten since.
    """
    texts = sum("text" in slot for slot in layout)
    layout = layout + [{"call": {}}] * (len(message.calls) - sum("call" in s for s in layout))
    if not texts:
        first_call = next((i for i, slot in enumerate(layout) if "call" in slot), len(layout))
        layout.insert(first_call, {"text": 0})
    intact = sum(slot.get("text", 0) for slot in layout) == len(message.content)
    rest, calls = message.content, iter(message.calls)
    for slot in layout:
        if "text" in slot:
            length = slot["text"] if intact else len(rest)
            yield slot, rest[:length]
            rest = rest[length:]
        elif "call" not in slot:
            yield slot, None
        elif call := next(calls, None):
            yield slot, call


def image_url(image: Image) -> str:
    """Return an image's URL, or a `data:` URL that holds its bytes."""
    if isinstance(image.source, str):
        return image.source
    return f"data:{image.media_type};base64,{b64encode(image.source).decode()}"


def inline_image(image: Image) -> tuple[str, str] | None:
    """Return an image's media type and its bytes as base64, or None if it is only a link."""
    if isinstance(image.source, bytes):
        return image.media_type, b64encode(image.source).decode()
    inline = re.match(r"data:([^;,]+);base64,", image.source)
    return (inline[1], image.source[inline.end() :]) if inline else None


def plain_id(call_id: str) -> str:
    """Escape the characters of another provider's call id that some APIs refuse."""
    return re.sub(r"[^A-Za-z0-9_-]", lambda found: f"-{ord(found[0]):x}-", call_id)


def citations(cited: Iterable[Json]) -> tuple[Json, ...]:
    """Return the `url` and `title` of each page that a reply cites, once."""
    titles = {each["url"]: each.get("title") or "" for each in cited if each.get("url")}
    return tuple({"url": url, "title": title} for url, title in titles.items())


def pdf_data(file: Attachment) -> str:
    """Return a PDF's bytes as base64."""
    if file.media_type != PDF or not file.data:
        raise UsageError(f"The files of a Request must be PDFs, and {file.name!r} is not one.")
    return b64encode(file.data).decode()


def pdf_fields(file: Attachment) -> Json:
    """Return a PDF as both of OpenAI's APIs take it. They tell its type by its name."""
    name = file.name if file.name.lower().endswith(".pdf") else f"{file.name or 'attachment'}.pdf"
    return {"filename": name, "file_data": f"data:{PDF};base64,{pdf_data(file)}"}
