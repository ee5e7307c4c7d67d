"""From a call as a model wrote it to one that names a tool and has a dict of arguments."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ponder.calling import literals
from ponder.calling.turn import Reading
from ponder.core.codec import as_text
from ponder.core.messages import Call, Json, ToolSpec
from ponder.core.schema import sketch_fields

NO_ACTION = {"", "none", "null", "n/a"}
_ANSWERING = {"final answer", "final_answer", "finish", "answer"}
_NAME_KEYS = ("name", "action", "tool")
_ARGUMENT_KEYS = ("arguments", "action_input", "parameters", "args", "input")


def from_object(data: Any) -> Call | None:
    """The call that a JSON object stands for, in any of the usual spellings."""
    if not isinstance(data, dict):
        return None
    name = next((data[key] for key in _NAME_KEYS if isinstance(data.get(key), str)), None)
    if name is None:
        return None
    rest = {key: data[key] for key in data if key not in (*_NAME_KEYS, "thought", "type", "id")}
    return Call(name, next((data[key] for key in _ARGUMENT_KEYS if key in data), rest))


def acting(thought: str, made: Sequence[Call], tools: Sequence[ToolSpec]) -> Reading:
    """Written calls as a reading. Some models give their answer as if it were a call."""
    name, answer = made[0].name, made[0].arguments
    if len(made) == 1 and name.lower() in _ANSWERING and answer != "" and not match(name, tools):
        wrapped = isinstance(answer, dict) and list(answer) == ["answer"]
        return Reading(thought, done=True, answer=answer["answer"] if wrapped else answer)
    return Reading(thought, tuple(settle(call, tools) for call in made))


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
    try:
        return Call(name, _arguments(call.arguments, schema), call.id)
    except ValueError:
        error = (
            f"The arguments must be one JSON object, {{{sketch_fields(schema)}}}, "
            f"but they were: {as_text(call.arguments)[:200]}"
        )
        return Call(name, {}, call.id, error)


def _arguments(value: Any, schema: Json) -> Json:
    written = value
    for _ in range(2):  # some models encode them twice
        if isinstance(value, str):
            value = _read(value)
    if isinstance(value, dict):
        return value
    if value is None or value == "" or (value == "None" and not schema.get("required")):
        return {}
    fields = schema.get("properties", {})
    only = schema.get("required") or list(fields)
    if len(only) != 1 or (isinstance(value, list) and fields[only[0]].get("type") != "array"):
        raise ValueError("not an object")
    if isinstance(written, str) and not isinstance(value, str | list):
        value = literals.unfence(written)  # the schema decides whether 1.10 is a number
    return {only[0]: value}


def _read(text: str) -> Any:
    text = literals.unfence(text)
    with suppress(ValueError):
        return literals.load(text)
    if not text.lstrip("`json \n").startswith("{"):
        return text
    found = list(literals.find(text))
    if not found or any(other != found[0] for other in found if isinstance(other, dict)):
        raise ValueError("not one object")
    return found[0]
