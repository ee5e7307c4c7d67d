"""JSON mode: one object a turn, under a schema that the server enforces while decoding."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic_core import from_json

from ponder.calling import calls, literals
from ponder.calling.prompted import example_call, example_thoughts, transcript
from ponder.calling.turn import Reading, Turn
from ponder.core.codec import as_text, encode, plain
from ponder.core.messages import Call, Json, Message
from ponder.core.model import Request
from ponder.core.prompts import fill
from ponder.core.schema import any_of, array_of, embed

# A small model that is left unbounded may go on until the token limit.
MAX_CALLS = 12
MAX_THOUGHT = 400


def write(turn: Turn) -> Request:
    call, answer = _examples(turn)
    how = [fill(turn.prompts.json_call, example=call)] if turn.tools else []
    how += [turn.prompts.json_no_call] if turn.tools and turn.parallel else []
    how += [turn.prompts.json_thought] if turn.finish else []
    how += [fill(turn.prompts.json_answer, example=answer)]
    messages = transcript(turn, how, partial(rewrite, turn))
    return Request(messages, schema=_schema(turn), temperature=turn.temperature, mode="json")


def rewrite(turn: Turn, message: Message) -> str:
    if message.role == "tool":
        result = fill(turn.prompts.result, tool=message.tool, result=message.content)
        return result if message.is_error else f"{result}\n{turn.prompts.after_result}".strip()
    if message.calls:
        return spell(message.content, message.calls, parallel=turn.parallel)
    return spell("", answer=message.content)


def spell(
    thought: str, made: Sequence[Call] = (), answer: Any = None, parallel: bool = True
) -> str:
    """A reply as a model should write it."""
    data: Json = {"thought": thought} if thought else {}
    if len(made) == 1 and not parallel:
        data |= {"action": made[0].name, "action_input": made[0].arguments}
    elif made:
        data["calls"] = [{"name": call.name, "arguments": call.arguments} for call in made]
    elif answer is not None:
        data["answer"] = answer
    return json.dumps(plain(encode(data)), ensure_ascii=False)


def read(turn: Turn, text: str) -> Reading | None:
    """The first object in the text that is a reply."""
    return next(filter(None, (_reading(turn, data) for data in literals.find(text))), None)


def correction(turn: Turn) -> str:
    call, answer = _examples(turn)
    return fill(turn.prompts.unreadable, call=call, answer=answer)


def peek(text: str) -> tuple[str, str]:
    with suppress(ValueError):
        data = from_json(text[text.index("{") :].encode(), allow_partial="trailing-strings")
        thought, answer = data.get("thought"), data.get("answer")
        return _text(thought), _text(answer)
    return "", ""


def _reading(turn: Turn, data: Any) -> Reading | None:
    if isinstance(data, list):
        data = {"calls": data}
    thought = as_text(data.get("thought") or "").strip()
    listed = data.get("calls") or data.get("tool_calls") or [data]
    found = [calls.from_object(item) for item in (listed if isinstance(listed, list) else [listed])]
    made = [call for call in found if call and call.name.lower() not in calls.NO_ACTION]
    if made and len(made) == len(found):
        if len(made) <= MAX_CALLS:  # a small model stutters, and a side effect must not
            made = [call for index, call in enumerate(made) if call not in made[:index]]
        return calls.acting(thought, made, turn.tools)
    for key in ("answer", "final_answer"):
        if key in data and (data[key] is not None or turn.output):
            return Reading(thought, done=True, answer=data[key])
    return Reading(thought) if thought and turn.finish else None


def _examples(turn: Turn) -> tuple[str, str]:
    before_call, before_answer = example_thoughts(turn)
    # Shown one call, a small model makes one, however many the task needs.
    made = [example_call(turn)] * (2 if turn.parallel and not turn.thought else 1)
    call = spell(before_call, made, parallel=turn.parallel)
    return call, spell(before_answer, answer="...")


def _schema(turn: Turn) -> Json:
    thought = {"thought": {"type": "string", "maxLength": MAX_THOUGHT}}
    lead = thought if turn.thought else {}
    options = []
    # Left free, a small model repeats a call that worked until it runs out of steps.
    if turn.tools and turn.tool_choice != "none" and not turn.repeating:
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


def _calling(turn: Turn) -> list[dict[str, Json]]:
    name, arguments = ("name", "arguments") if turn.parallel else ("action", "action_input")
    each = [
        {name: {"const": tool.name}, arguments: _closed(tool.parameters)} for tool in turn.tools
    ]
    if not turn.parallel:
        return each
    return [{"calls": array_of(any_of(list(map(embed, each))), minItems=1, maxItems=MAX_CALLS)}]


def _closed(parameters: Json) -> Json:
    """Left open, a schema lets the decoder invent parameters."""
    return {"additionalProperties": False} | parameters if parameters["properties"] else parameters


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""
