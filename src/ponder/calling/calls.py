"""From a call as a model wrote it to one that names a tool and has a dict of arguments."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ponder.calling import answers, literals
from ponder.calling.turn import Reading
from ponder.core.codec import as_text
from ponder.core.messages import Call, Json, ToolSpec
from ponder.core.schema import allows, sketch_fields

NO_ACTION = {"", "none", "null", "n/a"}
_ANSWERING = {"final answer", "final_answer", "finish", "answer"}
_NAME_KEYS = ("action", "tool", "name")
_ARGUMENT_KEYS = ("arguments", "action_input", "parameters", "args", "input")
_OBJECT = re.compile(r"(?:`++(?:json)?\s*+)?\{")
_KEYWORD = re.compile(r"(\w++)\s*+=")


def from_object(data: Any, *, flat: bool = True) -> Call | None:
    """The call that a JSON object stands for, in any of the usual spellings.

    With `flat`, the arguments may stand beside the name, or be left out.
    """
    if not isinstance(data, dict):
        return None
    if isinstance(data.get("function"), dict):
        data = data["function"]
    label = next((key for key in _NAME_KEYS if isinstance(data.get(key), str)), None)
    inner = next((key for key in _ARGUMENT_KEYS if key in data), None)
    if label is None or not (inner or flat):
        return None
    rest = {key: data[key] for key in data if key not in (label, "thought")}
    return Call(data[label], data[inner] if inner else rest)


def acting(thought: str, made: Sequence[Call], tools: Sequence[ToolSpec]) -> Reading:
    """Written calls as a reading. Some models give their answer as if it were a call."""
    name, answer = made[0].name, made[0].arguments
    answering = len(made) == 1 and name.lower() in _ANSWERING and not match(name, tools)
    if not answering or answer in ("", {}, None):
        return Reading(thought, tuple(settle(call, tools) for call in made))
    if isinstance(answer, str):
        return Reading(thought, done=True, answer=answers.from_text(answer, {"type": "string"}))
    return Reading(thought, done=True, answer=answers.unwrapped(answer, {}))


def match(name: str, tools: Sequence[ToolSpec]) -> ToolSpec | None:
    """The tool with this name, or else the only one that differs just in case or markup."""
    for tool in tools:
        if tool.name == name:
            return tool
    close = [tool for tool in tools if tool.name.lower() == name.strip(" *`'\"[]").lower()]
    return close[0] if len(close) == 1 else None


def settle(call: Call, tools: Sequence[ToolSpec]) -> Call:
    """Resolve the name and read the arguments. An unknown name is left for dispatch to answer."""
    tool = match(call.name, tools)
    name, schema = (tool.name, tool.parameters) if tool else (call.name, {})
    if call.error:
        return Call(name, {}, call.id, call.error)
    with suppress(ValueError):
        return Call(name, _arguments(literals.shallow(call.arguments), schema), call.id)
    error = f"The arguments must be one JSON object, {{{sketch_fields(schema)}}}"
    with suppress(ValueError):
        error += f", but they were: {as_text(call.arguments)[:200]}"
    return Call(name, {}, call.id, error)


def _arguments(value: Any, schema: Json) -> Json:
    fields, required = schema.get("properties", {}), schema.get("required")
    if isinstance(value, str):
        value = _read(literals.unfence(value), fields)
    if isinstance(value, str) and value.lstrip().startswith("{"):  # encoded twice
        with suppress(ValueError):
            value = literals.load(value)
    if isinstance(value, dict):
        return value
    if value in (None, "") or (not required and str(value).lower() in NO_ACTION):
        return {}
    only = required or list(fields)
    if len(only) != 1 or (isinstance(value, list) and not allows(fields.get(only[0]), "array")):
        raise ValueError("not an object")
    return {only[0]: value}


def _read(text: str, fields: Json) -> Any:
    """Arguments that were written as text. A bare number stays text: 1.10 may be a version."""
    with suppress(ValueError):
        value = literals.load(text)
        return text if isinstance(value, int | float) else value
    if (keyword := _KEYWORD.match(text)) and keyword[1] in fields:  # sku="A1", count=2
        return literals.load(f"{{{text}}}")
    if not _OBJECT.match(text):
        return text
    found = [value for value in literals.find(text) if isinstance(value, dict)]
    if not found or any(other != found[0] for other in found):
        raise ValueError("not one object")
    return found[0]
