"""A tool's parameters in the form that every provider accepts.

The form may allow more than the tool's own schema, against which arguments are still checked.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from ponder.core.codec import Number
from ponder.core.messages import Call, Json, Message, ToolSpec
from ponder.core.schema import branches, map_children

_PLAIN = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def portable(tool: ToolSpec, *, plain_names: bool = False) -> Json:
    """The parameters as one object. With `plain_names`, each has a name in plain ASCII."""
    schema = _with_items(_flat(tool.parameters))
    if names := plain_names and _renamed(tool):
        schema["properties"] = {
            names.get(name, name): _known_as(field, name) if name in names else field
            for name, field in schema["properties"].items()
        }
        schema["required"] = [names.get(name, name) for name in schema.get("required", ())]
    return schema


def with_own_names(reply: Message, tools: Sequence[ToolSpec]) -> Message:
    """A reply whose calls have their tools' own names for the parameters that were renamed."""
    called = {call.name for call in reply.calls}
    names = {tool.name: _renamed(tool) for tool in tools if tool.name in called}
    if not any(names.values()):
        return reply
    return replace(reply, calls=tuple(_own(c, names.get(c.name, {})) for c in reply.calls))


def _own(call: Call, names: dict[str, str]) -> Call:
    own, given = {plain: name for name, plain in names.items()}, call.arguments
    try:
        given = json.loads(given, parse_float=Number) if isinstance(given, str) else given
        return replace(call, arguments={own.get(name, name): v for name, v in given.items()})
    except (ValueError, RecursionError, AttributeError):  # whoever reads the call will say so
        return call


def _renamed(tool: ToolSpec) -> dict[str, str]:
    if "plain names" not in tool.cache:
        fields, names = _flat(tool.parameters).get("properties", {}), dict[str, str]()
        for name in (name for name in fields if not _PLAIN.fullmatch(name)):
            plain = stem = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("_")[:56] or "field"
            while plain in fields or plain in names.values():
                plain = f"{stem}_{len(plain) + len(names)}" if plain == stem else f"{plain}_"
            names[name] = plain
        tool.cache["plain names"] = names
    renamed: dict[str, str] = tool.cache["plain names"]
    return renamed


def _known_as(field: Json | bool, name: str) -> Json:
    field = field if isinstance(field, dict) else {}
    return field | {"description": f"{name}: {field.get('description', '')}".rstrip(": ")}


def _flat(schema: Json) -> Json:
    """Merge the alternatives at a schema's root, which no provider takes there."""
    if not schema.keys() & {"oneOf", "anyOf", "allOf"}:
        return schema
    flat = {key: value for key, value in schema.items() if key not in ("oneOf", "anyOf", "allOf")}
    always = [flat, *(_flat(part) for part in schema.get("allOf", ()) if isinstance(part, dict))]
    choices: Json = {key: schema[key] for key in ("oneOf", "anyOf") if key in schema}
    options = [*map(_flat, branches(choices))] if choices else []
    fields: dict[str, list[Json]] = {}
    for part in [*always, *options]:
        for name, field in part.get("properties", {}).items():
            forms = fields.setdefault(name, [])
            forms += [] if field in forms else [field]
    needs = [option.get("required", []) for option in options]
    required = [name for part in always for name in part.get("required", ())]
    required += [name for name in fields if needs and all(name in each for each in needs)]
    if len({*map(frozenset, needs)}) > 1:
        sets = "; ".join(", ".join(each) or "none" for each in needs)
        flat["description"] = f"{flat.get('description', '')} Give one of these: {sets}.".lstrip()
    merged = {name: f[0] if len(f) == 1 else {"anyOf": f} for name, f in fields.items()}
    return flat | {"type": "object", "properties": merged, "required": [*dict.fromkeys(required)]}


def _with_items(schema: Json) -> Json:
    """Give each array the `items` that OpenAI and Gemini insist on, which a tuple lacks."""
    schema = map_children(schema, _with_items)
    is_array = any(each.get("type") == "array" for each in branches({"type": schema.get("type")}))
    if is_array and not isinstance(schema.get("items"), dict):
        places = schema.get("prefixItems") or schema.get("items") or []
        places = places if isinstance(places, list) else []
        kinds = [each for at, each in enumerate(places) if each not in places[:at]]
        schema["items"] = {"anyOf": kinds} if len(kinds) > 1 else next(iter(kinds), {})
    return schema
