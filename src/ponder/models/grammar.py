"""Compact JSON from llama.cpp.

The grammar that it makes from a schema allows indentation and a fence, on which a small model
spends up to half its tokens. Its other grammar engine, llguidance, can forbid them.
"""

from __future__ import annotations

from ponder.core.codec import dumps
from ponder.core.messages import Json
from ponder.core.schema import map_children

_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_NOTES = {"description", "default", "examples", "title", "deprecated"}
_KNOWN = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "enum"}
_KNOWN |= {"const", "minItems", "maxItems", "minLength", "maxLength", "minimum", "maximum"}


class _Unsure(Exception):
    """llama.cpp decodes with no constraint at all, and no error, if llguidance refuses a schema."""


def one_line_grammar(schema: Json) -> str | None:
    """A grammar for a schema that uses only the plainest keywords. None for any other."""
    try:
        guided = _plain(schema) | {"x-guidance": _LAYOUT}
    except _Unsure:
        return None
    return "%llguidance {}\nstart: %json " + dumps(guided).decode()


def _plain(schema: Json) -> Json:
    node = {key: value for key, value in schema.items() if key not in _NOTES}
    if node.keys() - _KNOWN or node.get("enum") == [] or isinstance(node.get("items"), list):
        raise _Unsure
    if "properties" in node:  # left open, a small model adds fields until it is cut off
        if "anyOf" in node or not node["properties"].keys() >= set(node.get("required", ())):
            raise _Unsure
        node.setdefault("additionalProperties", False)
    return map_children(node, _plain)
