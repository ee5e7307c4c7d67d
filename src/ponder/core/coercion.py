"""Undoing a model's slips in typing, where the schema leaves no doubt: "2" for 2, 2 for "2"."""

from __future__ import annotations

import json
import math
from contextlib import suppress
from itertools import chain, repeat
from typing import Any

from ponder.core.codec import encode
from ponder.core.messages import Json
from ponder.core.schema import allows, branches

KINDS = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


def coerce(value: Any, schema: Json) -> Any:
    """A copy of the value, as near to the schema's types as can be. It is not validated."""
    return _coerce(value, schema, schema.get("$defs", {}))


def _coerce(value: Any, schema: Any, definitions: Json) -> Any:
    kind, stated = KINDS.get(type(value)), schema.get("type") if isinstance(schema, dict) else None
    if kind is None or (kind == stated and kind not in ("array", "object")):
        return value
    options = [
        definitions.get(option["$ref"].rpartition("/")[2], {}) if "$ref" in option else option
        for option in branches(schema if isinstance(schema, dict) else {})
    ]

    def fitting(candidate: Any) -> list[Json]:
        return [option for option in options if allows(option, KINDS[type(candidate)])]

    if not fitting(value):
        value = next(filter(fitting, _readings(value)), value)
    if not isinstance(value, list | dict):
        return value
    only = found[0] if len(found := fitting(value)) == 1 else {}
    if isinstance(value, list):
        schemas = chain(only.get("prefixItems", ()), repeat(only.get("items")))
        return [_coerce(item, next(schemas), definitions) for item in value]
    fields, other = only.get("properties", {}), only.get("additionalProperties")
    return {
        key: _coerce(item, fields.get(key, other), definitions)
        for key, item in value.items()
        # Models write null for a field that they mean to leave out.
        if item is not None or key in only.get("required", ()) or allows(fields.get(key), "null")
    }


def _readings(value: Any) -> list[Any]:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            encode(read := json.loads(value))  # refuses what is nested too deeply to store
            if not isinstance(read, float):
                return [read]
            return [read, *_readings(read)] if math.isfinite(read) else []
    elif type(value) is float and value.is_integer():
        return [int(value), str(value)]
    elif type(value) in (int, float):
        return [str(value)]
    return []
