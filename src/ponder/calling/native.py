"""Native mode: the provider's own function calling."""

from __future__ import annotations

import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ponder.calling import calls, literals
from ponder.calling.turn import Reading, Turn
from ponder.core.messages import Call, Json, Message, ToolSpec
from ponder.core.model import Request
from ponder.core.prompts import fill
from ponder.core.schema import embed, sketch

_LEGAL = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_TAG = "<tool_call>"


def write(turn: Turn) -> Request:
    """A typed answer travels as a call to `finish` while tools are on offer, because a server that
    enforces a response format from the first token would let no tool be called."""
    if not turn.tools or turn.tool_choice == "none":
        shape = turn.output and fill(turn.prompts.output, shape=sketch(turn.output, notes=True))
        messages, schema = with_system(turn.messages, shape or ""), turn.output
        tools, choice = turn.tools, "none" if turn.tools else "auto"
    else:
        messages, schema = turn.messages, None
        tools, choice = [*turn.tools, *_finish(turn)], turn.tool_choice
    names = _wire_names(tools)
    return Request(
        [_renamed(message, names) if message.calls else message for message in messages],
        [replace(tool, name=names[tool.name]) if tool.name in names else tool for tool in tools],
        tool_choice=choice,  # type: ignore[arg-type]
        parallel=turn.parallel,
        schema=schema and _as_object(schema),
        temperature=turn.temperature,
    )


def read(turn: Turn, text: str, made: Sequence[Call], *, recover: bool) -> Reading:
    finish = _finish(turn)
    tools = [*turn.tools, *finish]
    real = {wire: name for name, wire in _wire_names(tools).items()}
    if not made and turn.tools and (written := _written_calls(text, tools, real)) is not None:
        if not (written and recover):
            return Reading(problem=turn.prompts.call_as_text)
        text, made = text.partition(_TAG)[0].strip() if _TAG in text else "", written
    made = [replace(call, name=real[call.name]) if call.name in real else call for call in made]
    finishes = [call for call in made if finish and call.name == finish[0].name]
    if finishes and len(finishes) == len(made) and not finishes[-1].error:
        return Reading(text, done=True, answer=_finished(finishes[-1].arguments, turn.output))
    if made:
        early = turn.prompts.finish_early
        made = [replace(c, error=c.error or early) if c in finishes else c for c in made]
        return Reading(text, tuple(calls.settle(call, tools) for call in made))
    if not text:
        return Reading(problem=turn.prompts.empty)
    if turn.finish and turn.tools and turn.tool_choice != "none":
        return Reading(text)
    return Reading(done=True, answer=_unwrapped(text, turn.output) if turn.output else text)


def peek(text: str) -> tuple[str, str]:
    return "", withhold(text.partition(_TAG)[0], _TAG)


def withhold(text: str, marker: str) -> str:
    """The text, less an ending that could grow into `marker`."""
    start = text.rfind(marker[0], -len(marker))
    return text[:start] if start >= 0 and marker.startswith(text[start:]) else text


def with_system(messages: Sequence[Message], addition: str) -> Sequence[Message]:
    """The messages, with more text at the end of the system prompt."""
    if not addition:
        return messages
    if not messages or messages[0].role != "system":
        return [Message("system", addition), *messages]
    system = messages[0]
    if addition not in system.cache:
        system.cache[addition] = Message("system", f"{system.content}\n\n{addition}")
    return [system.cache[addition], *messages[1:]]


def _finish(turn: Turn) -> list[ToolSpec]:
    if not (turn.output or turn.finish):
        return []
    name = "finish"
    while any(tool.name == name for tool in turn.tools):
        name += "_"
    return [ToolSpec(name, turn.prompts.finish, _as_object(turn.output or {"type": "string"}))]


def _as_object(schema: Json) -> Json:
    """Providers want an object at the root of a schema."""
    return schema if schema.get("type") == "object" else embed({"answer": schema})


def _finished(arguments: Any, output: Json | None) -> Any:
    return _unwrapped(arguments, output or {"type": "string"})


def _unwrapped(value: Any, output: Json) -> Any:
    if isinstance(value, str):
        try:
            value = literals.load(value)
        except ValueError:
            with suppress(StopIteration):
                value = next(found for found in literals.find(value) if _likely(found, output))
    wrapped = output.get("type") != "object" and isinstance(value, dict) and "answer" in value
    return value["answer"] if wrapped else value


def _likely(found: Any, output: Json) -> bool:
    return isinstance(found, dict) or output.get("type") == "array"


def _written_calls(text: str, tools: list[ToolSpec], real: dict[str, str]) -> list[Call] | None:
    """Calls that were written as text: None if there are none, empty if they can't be run."""
    tagged = _TAG in text
    if not tagged and not literals.unfence(text).startswith(("{", "[")):
        return None
    values = literals.find(text[text.index(_TAG) :] if tagged else text)
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    found = [calls.from_object(item) for item in items]
    known = [
        call for call in found if call and (call.name in real or calls.match(call.name, tools))
    ]
    if not tagged and not (
        known and {"arguments", "parameters"} & set(items[found.index(known[0])])
    ):
        return None  # an answer that happens to be JSON
    return known if len(known) == len(found) else []


def _wire_names(tools: Sequence[ToolSpec]) -> dict[str, str]:
    """A distinct legal name for each tool whose own would be refused."""
    names: dict[str, str] = {}
    for tool in tools:
        if not _LEGAL.fullmatch(tool.name):
            names[tool.name] = _legal(tool.name, {*names.values(), *(t.name for t in tools)})
    return names


def _legal(name: str, taken: set[str]) -> str:
    legal = re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name)
    if len(legal) > 64 or legal in taken:
        return f"{legal[:55]}_{zlib.crc32(ascii(name).encode()):08x}"
    return legal


def _renamed(message: Message, names: dict[str, str]) -> Message:
    if "legal" not in message.cache:
        message.cache["legal"] = all(_LEGAL.fullmatch(call.name) for call in message.calls)
    if message.cache["legal"]:
        return message
    made = (replace(c, name=names.get(c.name) or _legal(c.name, set())) for c in message.calls)
    return replace(message, calls=tuple(made))
