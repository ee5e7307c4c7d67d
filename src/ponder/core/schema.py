"""JSON Schemas: tidying, combining and abbreviating them."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Iterable
from typing import Any

from ponder.core.codec import dumps
from ponder.core.errors import UsageError
from ponder.core.messages import Json

MAX_REPEATED = 2000  # bytes; copies of copies of larger parts would grow exponentially

KINDS = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
"""JSON Schema's name for each of Python's JSON types."""

_NAMED = {"properties", "patternProperties", "dependencies", "dependentSchemas"}
_NAMED |= {"$defs", "definitions"}
_NESTED = {"anyOf", "oneOf", "allOf", "not", "if", "then", "else", "propertyNames", "contains"}
_NESTED |= {"items", "prefixItems", "additionalItems", "additionalProperties"}
_NESTED |= {"unevaluatedItems", "unevaluatedProperties"}
_CLUTTER = {"title", "$ref", "$defs", "definitions", "$id", "$schema", "discriminator"}


def map_children(schema: Json, change: Callable[[Json], Json]) -> Json:
    """Return a copy of a schema in which `change` has been applied to each direct subschema."""

    def apply(child: Any) -> Any:
        return change(child) if isinstance(child, dict) else child

    copy = dict(schema)
    for key, value in schema.items():
        if key in _NAMED and isinstance(value, dict):
            copy[key] = {name: apply(child) for name, child in value.items()}
        elif key in _NESTED:
            copy[key] = list(map(apply, value)) if isinstance(value, list) else apply(value)
    return copy


def tidy(schema: Json) -> Json:
    """Return a schema without titles, and with its references inlined.

    A reference stays if it is recursive or would repeat a large part. Its target then goes under
    `$defs` at the root.
    """
    inlined: dict[str, Json | None] = {}  # None while it is being inlined
    kept: dict[str, str] = {}

    def inline(node: Json) -> Json:
        own = map_children({k: v for k, v in node.items() if k not in _CLUTTER}, inline)
        return target(str(node["$ref"])) | own if "$ref" in node else own

    def target(ref: str) -> Json:
        if ref not in inlined:
            inlined[ref] = None
            inlined[ref] = part = inline(_follow(schema, ref))
            return part
        if (seen := inlined[ref]) is not None and len(dumps(seen)) <= MAX_REPEATED:
            return seen
        name = ref.rpartition("/")[2].replace("#", "Root")
        name += str(len(kept)) if name in kept.values() else ""
        return {"$ref": "#/$defs/" + kept.setdefault(ref, name)}

    tidied = inline(schema)
    return tidied | {"$defs": {kept[ref]: inlined[ref] for ref in kept}} if kept else tidied


def _follow(root: Json, ref: str) -> Json:
    document, *path = ref.split("/")
    try:
        node = {"#": root}[document]
        for part in path:
            key: Any = part.replace("~1", "/").replace("~0", "~")
            node = node[int(key) if isinstance(node, list) else key]
    except (LookupError, ValueError, TypeError) as error:
        raise UsageError(f"The $ref {ref!r} does not point to a part of its schema.") from error
    return node if isinstance(node, dict) else {}


def branches(schema: Json) -> list[Json]:
    """Return the alternatives that a schema allows, each with at most one type."""
    if options := schema.get("anyOf") or schema.get("oneOf"):
        base = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf")}
        return [
            b for option in options if isinstance(option, dict) for b in branches(base | option)
        ]
    if isinstance(schema.get("type"), list):
        return [schema | {"type": kind} for kind in schema["type"]]
    return [schema]


def allows(schema: Any, kind: str) -> bool:
    """Return whether a schema may take a value of this JSON type."""
    kinds = (None, kind, "number") if kind == "integer" else (None, kind)
    return not isinstance(schema, dict) or any(b.get("type") in kinds for b in branches(schema))


def embed(fields: dict[str, Json]) -> Json:
    """Return the schema of an object that has exactly these fields."""
    schemas, definitions = _hoist(fields.values())
    return {
        "type": "object",
        "properties": dict(zip(fields, schemas, strict=True)),
        "required": list(fields),
        "additionalProperties": False,
    } | definitions


def any_of(options: list[Json]) -> Json:
    """Return a schema that allows what any one of these allows."""
    schemas, definitions = _hoist(options)
    return options[0] if len(options) == 1 else {"anyOf": schemas} | definitions


def array_of(item: Json, **bounds: int) -> Json:
    """Return the schema of an array of such items. `bounds` are keywords such as `maxItems`."""
    (schema,), definitions = _hoist([item])
    return {"type": "array", "items": schema, **bounds} | definitions


def _hoist(schemas: Iterable[Json]) -> tuple[list[Json], Json]:
    """References start from the root, so definitions move up with each level of nesting."""
    copies, found = [], dict[str, Json]()
    for schema in schemas:
        own = schema.get("$defs", {})
        if any(found.get(name, part) != part for name, part in own.items()):
            schema = _renamed(schema, f"_{zlib.crc32(dumps(own)):08x}")
        copies.append({key: value for key, value in schema.items() if key != "$defs"})
        found |= schema.get("$defs", {})
    return copies, {"$defs": found} if found else {}


def _renamed(schema: Json, suffix: str) -> Json:
    copy = map_children(schema, lambda child: _renamed(child, suffix))
    if "$ref" in copy:
        copy["$ref"] += suffix
    if "$defs" in copy:
        copy["$defs"] = {name + suffix: part for name, part in copy["$defs"].items()}
    return copy


def sketch(schema: Any, *, notes: bool = False) -> str:
    """Write a schema as a short type expression, which takes far fewer tokens than its JSON."""
    if not isinstance(schema, dict):
        return "any"
    return " | ".join(dict.fromkeys(_sketch(option, notes) for option in branches(schema)))


def sketch_fields(schema: Json, *, notes: bool = False) -> str:
    """Write an object's fields, as in `query: string, limit?: integer`."""
    fields = []
    for name, field in schema.get("properties", {}).items():
        mark = "" if name in schema.get("required", ()) else "?"
        kind = sketch(field, notes=notes)
        note = field.get("description") if notes and isinstance(field, dict) else None
        fields.append(
            f"{name}{mark}: {kind.removesuffix(' | null') if mark else kind}"
            + (f" ({note.rstrip('.')})" if note else "")
        )
    return ", ".join(fields)


def _sketch(schema: Json, notes: bool) -> str:
    if "enum" in schema or "const" in schema:
        values = schema.get("enum", [schema.get("const")])
        return " | ".join(json.dumps(value, ensure_ascii=False) for value in values)
    if "$ref" in schema:
        return str(schema["$ref"]).rpartition("/")[2]
    if schema.get("properties"):
        return "{" + sketch_fields(schema, notes=notes) + "}"
    if "allOf" in schema:
        return " & ".join(sketch(part, notes=notes) for part in schema["allOf"])
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"{{string: {sketch(values, notes=notes)}}}"
    if "prefixItems" in schema:
        return f"[{', '.join(sketch(item, notes=notes) for item in schema['prefixItems'])}]"
    if schema.get("type") == "array":
        return f"[{sketch(schema.get('items'), notes=notes)}]"
    return str(schema.get("format") or schema.get("type", "any"))
