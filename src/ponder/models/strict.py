"""JSON Schemas in the subsets that providers can enforce while they decode.

A constraint that a provider lacks moves into the description. Replies are checked against the
original schema in any case.
"""

from __future__ import annotations

from typing import NamedTuple

from ponder.core.codec import dumps
from ponder.core.messages import Json
from ponder.core.schema import branches, map_children

_SHAPE = {"type", "properties", "required", "items", "anyOf", "enum", "const", "description"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_BEYOND = {"allOf", "prefixItems", "patternProperties"}


class Dialect(NamedTuple):
    keywords: set[str]
    all_required: bool


OPENAI = Dialect(_SHAPE | _BOUNDS | {"pattern", "minItems", "maxItems", "$ref", "$defs"}, True)
ANTHROPIC = Dialect(_SHAPE, False)


class _Inexpressible(Exception):
    """The strict form would refuse values that the schema allows."""


def strict_form(schema: Json, dialect: Dialect) -> Json | None:
    """A schema as a provider can enforce it, or None if it can't: an open mapping, say."""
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
