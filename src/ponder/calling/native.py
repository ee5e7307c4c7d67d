"""Native mode: the provider's own function calling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ponder.calling import answers, calls, literals
from ponder.calling.names import renamed, wire_names
from ponder.calling.streaming import withhold
from ponder.calling.turn import Reading, Turn
from ponder.core.messages import Call, Json, Message, ToolSpec
from ponder.core.model import Request
from ponder.core.prompts import fill
from ponder.core.schema import sketch

_TAG = "<tool_call>"
_TEXT: Json = {"type": "string"}


class Finish(ToolSpec):
    """The tool that takes the answer. It is read here, and never runs."""


def write(turn: Turn) -> Request:
    """A typed answer travels as a call to `finish` while tools are on offer, because a server that
    enforces a response format from the first token would let no tool be called."""
    messages, tools, schema = turn.messages, turn.tools, None
    if not _can_call(turn) and turn.output is not None:
        shape = fill(turn.prompts.output, shape=sketch(turn.output, notes=True))
        messages, schema = with_system(messages, shape), answers.as_object(turn.output)
    elif _can_call(turn) and turn.tool_choice == "auto":
        tools = [*tools, *_finish(turn)]
    names = wire_names(tools)
    return Request(
        renamed(messages, names),
        [replace(tool, name=names[tool.name]) if tool.name in names else tool for tool in tools],
        tool_choice=turn.tool_choice if tools else "auto",
        parallel=turn.parallel,
        schema=schema,
        temperature=turn.temperature,
    )


def read(turn: Turn, text: str, made: Sequence[Call], *, recover: bool) -> Reading:
    tools = [*turn.tools, *_finish(turn)]
    real = {wire: name for name, wire in wire_names(tools).items()}
    if not made and turn.tools and (written := _written_calls(text, tools, real)) is not None:
        if not (written and recover):
            return Reading(problem=turn.prompts.call_as_text)
        text, made = text.partition(_TAG)[0].strip() if _TAG in text else "", written
    if made:
        made = [replace(call, name=real[call.name]) if call.name in real else call for call in made]
        return _acting(turn, text, [calls.settle(call, tools) for call in made], tools)
    if not text:
        return Reading(problem=turn.prompts.empty)
    if turn.finish and _can_call(turn):
        return Reading(text)
    return Reading(done=True, answer=answers.from_text(text, turn.output) if turn.output else text)


def text_is_thought(turn: Turn) -> bool:
    """Whether the answer comes in a call, so that the text beside it is not part of it."""
    return _can_call(turn) and bool(turn.finish or turn.output)


def peek(turn: Turn, text: str) -> tuple[str, str]:
    """The thought and the text so far. JSON waits until it is known to be neither call nor data."""
    if turn.output or (turn.tools and text.startswith(("{", "[{"))):
        return "", ""
    shown = withhold(text.partition(_TAG)[0], _TAG)
    return (shown, "") if text_is_thought(turn) else ("", shown)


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


def _can_call(turn: Turn) -> bool:
    return bool(turn.tools) and turn.tool_choice != "none"


def _finish(turn: Turn) -> list[Finish]:
    if not (turn.output or turn.finish):
        return []
    name = "finish"
    while any(tool.name == name for tool in turn.tools):
        name += "_"
    return [Finish(name, turn.prompts.finish, answers.as_object(turn.output or _TEXT))]


def _acting(turn: Turn, text: str, made: list[Call], tools: list[ToolSpec]) -> Reading:
    """An answer beside other calls was written without their results, so it is not accepted."""
    finish = next((tool.name for tool in tools if isinstance(tool, Finish)), None)
    if any(call.name != finish for call in made):
        early = turn.prompts.finish_early
        return Reading(
            text, tuple(replace(c, error=early) if c.name == finish else c for c in made)
        )
    last, output = made[-1], turn.output or _TEXT
    answer = answers.unwrapped(last.arguments, output)
    if last.error == turn.prompts.cut_off:
        return Reading(problem=last.error, reason="truncated")
    if last.error or (not turn.output and answer is last.arguments):
        shape = sketch(answers.as_object(output))
        wrong = fill(
            turn.prompts.invalid_output, problem=last.error or "it is missing", shape=shape
        )
        return Reading(problem=wrong, reason="invalid_output" if turn.output else "unreadable")
    return Reading(text, done=True, answer=answer)


def _written_calls(text: str, tools: list[ToolSpec], real: dict[str, str]) -> list[Call] | None:
    """Calls that were written as text: None if there are none, empty if they can't be run."""
    tagged = _TAG in text
    if not tagged and not literals.unfence(text).startswith(("{", "[")):
        return None
    values = literals.find(text[text.index(_TAG) :] if tagged else text)
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    found = [calls.from_object(item, flat=tagged) for item in items]
    known = [c for c in found if c and (c.name in real or calls.match(c.name, tools))]
    if not (tagged or known):
        return None  # an answer that happens to be JSON
    return known if len(known) == len(found) else []
