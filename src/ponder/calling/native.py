"""Native mode, in which tool calls travel in the provider's own function-calling fields."""

from __future__ import annotations

import re
import zlib
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import partial

from ponder.calling import parsing, repairs
from ponder.calling.parsing import TEXT
from ponder.calling.repairs import CALL_TAG
from ponder.calling.turn import Reading, Turn
from ponder.core.messages import Call, Message, ToolSpec
from ponder.core.model import LONG_HISTORY, Profile, Request, convert_history
from ponder.core.prompts import fill
from ponder.core.schema import sketch

_LEGAL = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_LIST_TAG = "<|tool_call|>"  # Granite's, before a list of calls


class Finish(ToolSpec):
    """The extra tool through which a model gives its answer. It is parsed here, and never runs."""


def write(turn: Turn) -> Request:
    """Write a request.

    While tools are on offer, a typed answer travels as a call to `finish`, because a server that
    enforces a response format from the first token would let no tool be called.
    """
    messages, tools, schema = turn.messages, turn.tools, None
    if turn.output is not None and not turn.can_call:
        shape = fill(turn.prompts.output, shape=sketch(turn.output, notes=True))
        messages, schema = with_system(messages, shape), parsing.as_object(turn.output)
    elif text_is_thought(turn) and turn.tool_choice == "auto":
        tools = [*tools, _finish(turn)]
    if names := _wire_names(tools):
        tools = [replace(tool, name=names.get(tool.name, tool.name)) for tool in tools]
    if len(messages) < LONG_HISTORY:
        messages = _renamed(names, messages)
    else:
        messages = convert_history(messages, ("names", *names.items()), partial(_renamed, names))
    choice = ("none" if turn.repeating else turn.tool_choice) if tools else "auto"
    return Request(messages, [*tools], choice, turn.parallel, schema, (), turn.temperature)


def read(turn: Turn, profile: Profile, text: str, made: Sequence[Call]) -> Reading:
    """Interpret a reply's text and native calls. Text is a call only with `recover_calls`."""
    finish = _finish(turn) if turn.output or turn.finish else None
    tools = [*turn.tools, finish] if finish else turn.tools
    real = {wire: name for name, wire in _wire_names(tools).items()}
    if turn.tools and not made:
        text = _usual_tag(text)
        if not profile.recover_calls:
            if text.startswith(CALL_TAG) and repairs.is_only_calls(text):
                return Reading(problem=turn.prompts.call_as_text)
        elif written := repairs.written_calls(text, tools, real):
            text, made = written
            if not made:
                return Reading(problem=turn.prompts.call_as_text)
    if made:
        if real:
            made = [replace(call, name=real.get(call.name, call.name)) for call in made]
        calls = tuple([parsing.settle(call, tools) for call in made])
        return _with_finish(turn, text, calls, finish.name) if finish else Reading(text, calls)
    if not text:
        return Reading(problem=turn.prompts.empty)
    if turn.finish and turn.can_call:
        return Reading(text)
    answer = parsing.answer_from(text, turn.output) if turn.output else text
    return Reading(done=True, answer=answer)


def text_is_thought(turn: Turn) -> bool:
    """Whether the answer comes in a call to `finish`, so that text is never the answer."""
    return bool(turn.finish or turn.output) and turn.can_call


def peek(turn: Turn, profile: Profile, text: str) -> tuple[str, str]:
    """Return the thought and the answer in a partial reply, less what may become a call or data."""
    if turn.output:
        return "", ""
    if turn.tools and _LIST_TAG.startswith(text[: len(_LIST_TAG)]):
        return "", ""
    if turn.tools and profile.recover_calls:
        if text.startswith(("{", "[{")):
            return "", ""
        text = withhold(text.partition(CALL_TAG)[0], CALL_TAG)
    elif turn.tools and CALL_TAG.startswith(text[: len(CALL_TAG)]):
        return "", ""
    return (text, "") if text_is_thought(turn) else ("", text)


def withhold(text: str, marker: str) -> str:
    """Return the text without an ending that could grow into `marker`."""
    start = text.rfind(marker[0], -len(marker))
    return text[:start] if start >= 0 and marker.startswith(text[start:]) else text


def with_system(messages: Sequence[Message], addition: str) -> Sequence[Message]:
    """Return the messages with more text at the end of the system prompt."""
    if not addition:
        return messages
    if not messages or messages[0].role != "system":
        return [Message("system", addition), *messages]
    system = messages[0]
    if addition not in system.cache:
        system.cache[addition] = Message("system", f"{system.content}\n\n{addition}")
    return [system.cache[addition], *messages[1:]]


def _usual_tag(text: str) -> str:
    return CALL_TAG + text.removeprefix(_LIST_TAG) if text.startswith(_LIST_TAG) else text


def _finish(turn: Turn) -> Finish:
    name = "finish"
    while any(tool.name == name for tool in turn.tools):
        name += "_"
    return Finish(name, turn.prompts.finish, parsing.as_object(turn.output or TEXT))


def _with_finish(turn: Turn, text: str, made: Sequence[Call], finish: str) -> Reading:
    """Read calls that may include `finish`, which is refused if it comes beside other calls."""
    if any(call.name != finish for call in made):
        early = turn.prompts.finish_early
        return Reading(
            text, tuple(replace(c, error=early) if c.name == finish else c for c in made)
        )
    last, output = made[-1], turn.output or TEXT
    answer = parsing.unwrapped(last.arguments, output)
    if last.error == turn.prompts.cut_off:
        return Reading(problem=last.error, reason="truncated")
    if last.error or (not turn.output and answer is last.arguments):
        shape = sketch(parsing.as_object(output))
        wrong = fill(
            turn.prompts.invalid_output, problem=last.error or "it is missing", shape=shape
        )
        return Reading(problem=wrong, reason="invalid_output" if turn.output else "unreadable")
    return Reading(text, done=True, answer=answer)


def _wire_names(tools: Sequence[ToolSpec]) -> dict[str, str]:
    """Map each tool name that a provider would refuse to a distinct one that it accepts."""
    names: dict[str, str] = {}
    for tool in tools:
        if not _LEGAL.fullmatch(tool.name):
            taken = {*names.values(), *(each.name for each in tools)}
            names[tool.name] = _legal(tool.name, taken)
    return names


def _renamed(names: dict[str, str], messages: Sequence[Message]) -> list[Message]:
    """Give every call in the messages a legal name, even if its tool is no longer on offer."""
    renamed = []
    for message in messages:
        for call in message.calls:
            if not _LEGAL.fullmatch(call.name):
                calls = (
                    replace(c, name=names.get(c.name) or _legal(c.name)) for c in message.calls
                )
                renamed.append(replace(message, calls=tuple(calls)))
                break
        else:
            renamed.append(message)
    return renamed


def _legal(name: str, taken: Container[str] = ()) -> str:
    legal = re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name)
    while len(legal) > 64 or legal in taken:
        legal = f"{legal[:55]}_{zlib.crc32(ascii(name + legal).encode()):08x}"
    return legal
