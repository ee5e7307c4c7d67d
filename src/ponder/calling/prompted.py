"""Requests and replies for a model without native tool calls, in json or text mode.

Tools are listed in the system prompt, and tool results go back as user messages.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from ponder.calling import json_mode, native, parsing, text_mode
from ponder.calling.turn import Reading, Turn
from ponder.core.messages import Json, Message, ToolSpec
from ponder.core.model import Mode, Profile, Request, convert_history
from ponder.core.prompts import fill
from ponder.core.schema import allows, sketch, sketch_fields

_FORMS = {"json": json_mode, "text": text_mode}
_ANSWERING = {"final answer", "final_answer", "finish", "answer"}


def write(turn: Turn, mode: Mode) -> Request:
    """Write a request for a model whose calling mode is `mode`, or for a turn with `as_json`."""
    if turn.as_json or (turn.tools and mode == "json"):
        schema = None if mode == "text" else json_mode.schema(turn)
        messages = _transcript(turn, "json")
        return Request(messages, schema=schema, temperature=turn.temperature, mode="json")
    if turn.tools:
        messages = _transcript(turn, "text")
        stop = text_mode.STOP if turn.stop else ()
        return Request(messages, stop=stop, temperature=turn.temperature, mode="text")
    # With no tool to call, a model does best in its own words.
    request = native.write(replace(turn, messages=_flatten(turn, mode, answers=False)))
    return replace(request, schema=None) if mode == "text" else request


def read(turn: Turn, profile: Profile, mode: Mode, text: str) -> Reading:
    """Parse a reply to a request in `mode`. A reply in the other mode's form is understood too."""
    if turn.output and _is_bare(text, turn.output):
        return Reading(done=True, answer=parsing.load(text))
    loose = profile.recover_calls
    is_json = parsing.unfence(text).startswith(("{", "[{"))
    labelled = not is_json and (loose or mode == "text" or text_mode.starts_with_label(text))
    if labelled and (reading := text_mode.read(text, loose)):
        return _typed(turn, _settled(turn, reading))
    written = text if is_json else text_mode.until_observation(text, loose)
    if reading := json_mode.read(turn, profile, written):
        reading = _settled(turn, reading)
        return reading if allows(turn.output, "string") else _typed(turn, reading)
    if (prose := text_mode.thought_alone(text, loose)) and turn.tool_choice == "none":
        return _typed(turn, Reading(done=True, answer=prose))
    if prose and turn.finish and mode == "text":
        return Reading(prose)
    call, answer = _FORMS[mode].examples(turn)
    return Reading(problem=fill(turn.prompts.unreadable, call=call, answer=answer))


def labelled_answer(turn: Turn, profile: Profile, text: str) -> Reading | None:
    """Parse a `Final Answer:` that a text-mode model wrote from habit, on a turn with no tools."""
    if not (profile.recover_answers or text_mode.starts_with_label(text)):
        return None
    reading = text_mode.read(text, profile.recover_calls)
    reading = reading and _settled(turn, reading)
    return _typed(turn, reading) if reading and reading.done else None


def ran_on(profile: Profile, text: str) -> bool:
    """Whether a text-mode reply finished its call and went on to invent the result.

    This is a repair, since reasoning that was cut off before its `</think>` looks the same.
    """
    cut = text_mode.until_observation(text, profile.recover_calls)
    return profile.recover_calls and cut != text and "</think>" not in text


def peek(profile: Profile, mode: Mode, text: str) -> tuple[str, str]:
    """Return the thought and the answer in a partial reply."""
    return json_mode.peek(text) if mode == "json" else text_mode.peek(text, profile.recover_calls)


def _settled(turn: Turn, reading: Reading) -> Reading:
    """Parse the calls' arguments. A lone call to `finish`, which is no tool, is the answer."""
    if not (made := reading.calls):
        return reading
    name, answer = made[0].name, made[0].arguments
    is_tool = any(tool.name.lower() == name.lower() for tool in turn.tools)
    if len(made) > 1 or is_tool or name.lower() not in _ANSWERING or answer in ("", {}, None):
        return Reading(reading.thought, tuple(parsing.settle(call, turn.tools) for call in made))
    if isinstance(answer, str):
        return Reading(reading.thought, done=True, answer=parsing.answer_from(answer, parsing.TEXT))
    return Reading(reading.thought, done=True, answer=parsing.unwrapped(answer, {}))


def _typed(turn: Turn, reading: Reading) -> Reading:
    if turn.output and isinstance(reading.answer, str):
        answer = parsing.answer_from(reading.answer, turn.output, declared=True)
        return replace(reading, answer=answer)
    return reading


def _is_bare(text: str, output: Json) -> bool:
    """Whether a reply is just the object that was asked for, with no envelope around it."""
    with suppress(ValueError):
        value = parsing.load(text)
        fields = output.get("properties", {}).keys() - {"thought", "answer", "calls", "action"}
        return isinstance(value, dict) and bool(value) and value.keys() <= fields
    return False


def _transcript(turn: Turn, mode: Mode) -> Sequence[Message]:
    """Return the turn's messages as plain text, with the tools in the system prompt."""
    listing = "\n".join(map(_describe, turn.tools))
    parts = [fill(turn.prompts.tools, tools=listing)] if turn.tools else []
    parts.append("\n".join(_FORMS[mode].instructions(turn)))
    if turn.output:
        parts.append(fill(turn.prompts.output, shape=sketch(turn.output, notes=True)))
    return native.with_system(_flatten(turn, mode, answers=True), "\n\n".join(parts))


def _flatten(turn: Turn, mode: Mode, *, answers: bool) -> list[Message]:
    """Rewrite calls and results as text. With `answers`, earlier answers get the mode's form."""
    form = mode, answers, turn.parallel, turn.prompts.result, turn.after_result

    def rewrite(message: Message) -> str:
        if message.role == "assistant" and not (message.calls or answers):
            return message.content
        return str(_FORMS[mode].rewrite(turn, message))

    def convert(messages: Sequence[Message]) -> list[Message]:
        plain = (_plain(message, form, rewrite) for message in messages)
        # Some chat templates insist that the roles alternate.
        return [_merge(list(run)) for _, run in groupby(plain, key=lambda message: message.role)]

    return convert_history(turn.messages, form, convert)


def _plain(message: Message, form: Hashable, rewrite: Callable[[Message], str]) -> Message:
    if message.role in ("system", "user") or message.interim:
        return message
    plain: Message | None = message.cache.get(form)
    if plain is None:
        role = "user" if message.role == "tool" else message.role
        plain = message.cache[form] = Message(role, rewrite(message), images=message.images)
    return plain


def _merge(messages: list[Message]) -> Message:
    if len(messages) == 1:
        return messages[0]
    images = tuple(image for message in messages for image in message.images)
    files = tuple(file for message in messages for file in message.files)
    content = "\n\n".join(message.content for message in messages)
    return replace(messages[0], content=content, images=images, files=files)


def _describe(tool: ToolSpec) -> str:
    if "line" not in tool.cache:
        line = f"- {tool.name}({sketch_fields(tool.parameters, notes=True)})"
        tool.cache["line"] = f"{line}: {tool.description}" if tool.description else line
    return str(tool.cache["line"])
