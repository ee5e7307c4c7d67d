"""JSON Schemas: tidying them for a model, and holding what the model writes to them."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from ponder.core.codec import decode, dumps, encode, plain
from ponder.core.errors import ToolError, UsageError
from ponder.core.messages import Json

_NAMED = {"properties", "patternProperties", "dependencies", "$defs", "definitions"}
_NESTED = {"anyOf", "oneOf", "allOf", "not", "if", "then", "else", "propertyNames", "contains"}
_NESTED |= {"items", "prefixItems", "additionalItems", "additionalProperties"}
_CLUTTER = {"title", "$ref", "$defs", "definitions", "$id", "$schema", "discriminator"}
_KINDS = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
MAX_PROBLEMS = 5


class Shape:
    """A Python type or a JSON Schema, as something that values are checked against."""

    def __init__(self, source: Any) -> None:
        self.source = source
        if isinstance(source, dict):
            self._check = _schema_check(self.schema)
            return
        try:
            self._adapter = TypeAdapter(source)
        except PydanticUserError as error:
            raise UsageError(f"{source!r} can't be validated: {error.message}") from error
        self._check = self._type_check

    @cached_property
    def schema(self) -> Json:
        if isinstance(self.source, dict):
            return tidy(self.source)
        try:
            return tidy(self._adapter.json_schema())
        except PydanticUserError as error:
            raise UsageError(f"{self.source!r} has no JSON Schema: {error.message}") from error

    def validate(self, value: Any) -> Any:
        """Convert what a model wrote, or raise a `ToolError` that tells it what is wrong."""
        return self._check(coerce(value, self.schema))

    def restore(self, data: Any) -> Any:
        """A value from the journal, as this type if it fits, and else as it was stored."""
        value = decode(data)
        if not isinstance(self.source, dict):
            with suppress(ToolError, TypeError):
                return self._check(value)
        return value

    def _type_check(self, value: Any) -> Any:
        try:
            return self._adapter.validate_python(value)
        except ValidationError as error:
            # A strict type takes a date or an enum from JSON text, but not from a Python string.
            with suppress(ValidationError):
                return self._adapter.validate_json(dumps(plain(encode(value))))
            raise _problems((e["loc"], e["msg"]) for e in error.errors()) from error


def _schema_check(schema: Json) -> Callable[[Any], Any]:
    import fastjsonschema

    try:
        validate = fastjsonschema.compile(
            _draft_7(schema), use_default=False, use_formats=False, fast_fail=False
        )
    except (fastjsonschema.JsonSchemaException, re.error, TypeError, AttributeError) as error:
        raise UsageError(f"Not a valid JSON Schema: {error}") from error

    def check(value: Any) -> Any:
        try:
            validate(plain(encode(value)))
        except fastjsonschema.JsonSchemaException as error:
            found = (e.message.removeprefix("data.") for e in getattr(error, "errors", [error]))
            raise _problems(((), text.removeprefix("data ")) for text in found) from error
        return value

    return check


def _draft_7(schema: Json) -> Json:
    """The validator knows tuples only by their older keywords."""
    schema = map_children(schema, _draft_7)
    if "prefixItems" in schema:
        schema |= {"items": schema["prefixItems"], "additionalItems": schema.get("items", True)}
    return schema


def _problems(found: Iterable[tuple[Iterable[object], str]]) -> ToolError:
    lines = [f"{'.'.join(map(str, path))}: {text[:200]}".removeprefix(": ") for path, text in found]
    if len(lines) > MAX_PROBLEMS:
        lines[MAX_PROBLEMS:] = [f"and {len(lines) - MAX_PROBLEMS} more"]
    return ToolError("; ".join(lines))


def map_children(schema: Json, change: Callable[[Json], Json]) -> Json:
    """A copy of a schema in which `change` has been applied to each direct subschema."""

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
    """Drop titles and inline references. Recursive ones stay, under `$defs` at the root."""
    kept: dict[str, str] = {}

    def inline(node: Json, within: tuple[str, ...] = ()) -> Json:
        ref = node.get("$ref")
        node = {k: v for k, v in node.items() if k not in _CLUTTER}
        node = map_children(node, lambda child: inline(child, within))
        if ref is None:
            return node
        if ref in within:
            return {"$ref": "#/$defs/" + kept.setdefault(ref, _name(ref)), **node}
        return inline(_follow(schema, ref), (*within, ref)) | node

    tidied, definitions = inline(schema), dict[str, Json]()
    while missing := [ref for ref, name in kept.items() if name not in definitions]:
        definitions[kept[missing[0]]] = inline(_follow(schema, missing[0]), tuple(kept))
    return tidied | {"$defs": definitions} if definitions else tidied


def _name(ref: str) -> str:
    return ref.rpartition("/")[2].replace("#", "Root")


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
    """The alternatives that a schema allows, each with at most one type."""
    if options := schema.get("anyOf") or schema.get("oneOf"):
        base = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf")}
        return [
            b for option in options if isinstance(option, dict) for b in branches(base | option)
        ]
    if isinstance(schema.get("type"), list):
        return [schema | {"type": kind} for kind in schema["type"]]
    return [schema]


def coerce(value: Any, schema: Any) -> Any:
    """Undo a model's slips in typing, where the schema leaves no doubt: "2" for 2, 2 for "2"."""
    if not isinstance(schema, dict) or type(value) not in _KINDS:
        return value
    options = branches(schema)
    if not any(_fits(value, option) for option in options):
        value = next((v for v in _readings(value) if any(_fits(v, o) for o in options)), value)
    fitting = [option for option in options if _fits(value, option)]
    if len(fitting) != 1:
        return value
    if isinstance(value, list):
        return [coerce(item, fitting[0].get("items")) for item in value]
    if isinstance(value, dict):
        fields, required = fitting[0].get("properties", {}), fitting[0].get("required", ())
        return {
            key: coerce(item, fields.get(key))
            for key, item in value.items()
            if item is not None or key in required or _nullable(fields.get(key))
        }
    return value


def _fits(value: Any, schema: Json) -> bool:
    kind, wanted = _KINDS[type(value)], schema.get("type")
    return wanted in (None, kind) or (kind, wanted) == ("integer", "number")


def _nullable(schema: Any) -> bool:
    return not isinstance(schema, dict) or any(_fits(None, option) for option in branches(schema))


def _readings(value: Any) -> list[Any]:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            read = json.loads(value)
            return [read] if not isinstance(read, float) or math.isfinite(read) else []
    elif type(value) is float and value.is_integer():
        return [int(value), str(value)]
    elif type(value) in (int, float):
        return [str(value)]
    return []


def sketch(schema: Any, *, notes: bool = False) -> str:
    """A schema as a short type expression, which costs a small model far fewer tokens."""
    if not isinstance(schema, dict):
        return "any"
    return " | ".join(dict.fromkeys(_sketch(option, notes) for option in branches(schema)))


def sketch_fields(schema: Json, *, notes: bool = False) -> str:
    """An object's fields, as in `query: string, limit?: integer`."""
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
        return _name(schema["$ref"])
    if schema.get("properties"):
        return "{" + sketch_fields(schema, notes=notes) + "}"
    if schema.get("type") == "array":
        return f"[{sketch(schema.get('items'), notes=notes)}]"
    return str(schema.get("format") or schema.get("type", "any"))
