"""Json mode, in which each reply is one JSON object, under a schema that the server enforces."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from ponder.calling import parsing, repairs
from ponder.calling.turn import PLACEHOLDER, Reading, Turn
from ponder.core.codec import as_text, encode, plain
from ponder.core.messages import Call, Json, Message
from ponder.core.model import Profile
from ponder.core.prompts import fill
from ponder.core.schema import any_of, array_of, embed

# A small model that is left unbounded may go on until the token limit.
MAX_CALLS = 12
MAX_THOUGHT = 400


def instructions(turn: Turn) -> list[str]:
    """Return the lines of the system prompt that say how to reply."""
    call, answer = examples(turn)
    how = [fill(turn.prompts.json_call, example=call)] if turn.tools else []
    how += [turn.prompts.json_no_call] if turn.tools and turn.parallel else []
    how += [turn.prompts.json_thought] if turn.finish else []
    return [*how, fill(turn.prompts.json_answer, example=answer)]


def rewrite(turn: Turn, message: Message) -> str:
    """Return an earlier reply or a tool result as the text that this mode sends."""
    if message.role == "tool":
        result = fill(turn.prompts.result, tool=message.tool, result=message.content)
        return result if message.is_error else f"{result}\n{turn.after_result}".strip()
    if message.calls:
        return spell(message.content, message.calls, parallel=turn.parallel)
    return spell("", answer=message.content)


def spell(
    thought: str, made: Sequence[Call] = (), answer: Any = None, parallel: bool = True
) -> str:
    """Return a reply as a model should write it."""
    data: Json = {"thought": thought} if thought else {}
    if len(made) == 1 and not parallel:
        data |= {"action": made[0].name, "action_input": made[0].arguments}
    elif made:
        data["calls"] = [{"name": call.name, "arguments": call.arguments} for call in made]
    elif answer is not None:
        data["answer"] = answer
    return json.dumps(plain(encode(data)), ensure_ascii=False)


def read(turn: Turn, profile: Profile, text: str) -> Reading | None:
    """Return the first JSON value in the text that is a reply, with its calls not yet settled.

    Without repairs, a call must be the whole reply, since one amid prose may be an example.
    """
    values = list(parsing.find(text))
    for found in values:
        if reading := _reading(turn, profile, found.value):
            if reading.calls:
                whole = parsing.unfence(text) == text[found.start : found.end]
                return reading if whole or profile.recover_calls else None
            alone = len(values) == 1 and parsing.stands_alone(text, found)
            return reading if alone or profile.recover_answers else None
    return None


def peek(text: str) -> tuple[str, str]:
    """Return the thought and the answer in a partial reply."""
    if not text.startswith(("{", "```")):  # an object after prose may be part of the reasoning
        return "", ""
    with suppress(ValueError):
        data = from_json(text[text.index("{") :].encode(), allow_partial="trailing-strings")
        thought, answer = data.get("thought"), data.get("answer")
        return _text(thought), _text(answer)
    return "", ""


def _reading(turn: Turn, profile: Profile, data: Any) -> Reading | None:
    if isinstance(data, list):
        data = {"calls": data}
    thought = as_text(data.get("thought") or "").strip()
    listed = data.get("calls") or data.get("tool_calls") or [data]
    found = [parsing.call_from(item) for item in (listed if isinstance(listed, list) else [listed])]
    made = [call for call in found if call and call.name.lower() not in parsing.NO_ACTION]
    if made and len(made) == len(found):
        return Reading(thought, tuple(repairs.drop_stutter(made, profile, MAX_CALLS)))
    for key in ("answer", "final_answer"):
        if key in data and (data[key] is not None or turn.output):
            return Reading(thought, done=True, answer=data[key])
    return Reading(thought) if thought and turn.finish else None


def examples(turn: Turn) -> tuple[str, str]:
    """Return an example of a call and one of an answer."""
    before_call, before_answer = turn.example_thoughts()
    # Shown one call, a small model makes one, however many the task needs.
    made = [_example_call(turn)] * (2 if turn.parallel and not turn.thought else 1)
    call = spell(before_call, made, parallel=turn.parallel)
    return call, spell(before_answer, answer="...")


def schema(turn: Turn) -> Json:
    """Return the JSON Schema of every reply that this turn allows."""
    thought = {"thought": {"type": "string", "maxLength": MAX_THOUGHT}}
    lead = thought if turn.thought else {}
    options = []
    if turn.can_call:
        options += [embed(lead | fields) for fields in _calling(turn)]
    answer = {"answer": turn.output or {"type": "string"}}
    if not options:
        options.append(embed(lead | answer))
    elif turn.tool_choice == "auto":
        if turn.parallel:
            options.append(embed(lead | {"calls": {"type": "array", "maxItems": 0}} | answer))
        # Free to begin with the answer, it guesses one. So at first it must pass the calls.
        if not (turn.parallel and turn.opening):
            options.append(embed(lead | answer))
    if turn.finish and turn.tool_choice == "auto":
        options.append(embed(thought))
    return any_of(options)


def _example_call(turn: Turn) -> Call:
    """Shown one tool of several, a model favours it, and a trained one can do without."""
    is_neutral = turn.tool_trained and len(turn.tools) > 1
    return Call("TOOL", {"NAME": PLACEHOLDER}) if is_neutral else turn.example_call()


def _calling(turn: Turn) -> list[dict[str, Json]]:
    name, arguments = ("name", "arguments") if turn.parallel else ("action", "action_input")
    each = [
        {name: {"const": tool.name}, arguments: _closed(tool.parameters)} for tool in turn.tools
    ]
    if not turn.parallel:
        return each
    return [{"calls": array_of(any_of(list(map(embed, each))), minItems=1, maxItems=MAX_CALLS)}]


def _closed(parameters: Json) -> Json:
    """Forbid extra parameters, which a constrained decoder would otherwise invent."""
    return {"additionalProperties": False} | parameters if parameters["properties"] else parameters


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""
