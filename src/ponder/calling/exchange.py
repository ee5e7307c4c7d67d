"""One request and its reply, in whichever mode the model needs."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from ponder.calling import json_mode, literals, native, text_mode
from ponder.calling.prompted import flatten
from ponder.calling.streaming import Relay, split_reasoning
from ponder.calling.turn import Reading, Turn
from ponder.core.codec import as_text
from ponder.core.messages import Message
from ponder.core.model import Completion, Mode, Model, OnDelta, Profile, Request
from ponder.core.usage import Usage

_MODES = {"native": native, "json": json_mode, "text": text_mode}


@dataclass(frozen=True, slots=True)
class Exchange:
    reading: Reading
    message: Message
    """The reply as the conversation keeps it, the same in every mode."""
    usage: Usage


async def exchange(
    model: Model, profile: Profile, turn: Turn, on_delta: OnDelta | None
) -> Exchange:
    request = write_request(turn, profile.tool_calls)
    relay = on_delta and Relay(_MODES[request.mode].peek, on_delta)
    completion = await model.complete(request, relay)
    thinking, text = split_reasoning(completion.message.content)
    reading = _read(turn, profile, request.mode, completion, text)
    if isinstance(relay, Relay) and not reading.problem:
        answer = as_text(reading.answer) if reading.done else ""
        if request.mode == "native":
            relay.advance(thinking, "", reading.thought or answer)
        else:
            relay.advance(thinking, reading.thought, answer)
    return Exchange(
        reading, _message(completion.message, reading, thinking, text), completion.usage
    )


def write_request(turn: Turn, mode: Mode) -> Request:
    if turn.as_json:
        request = json_mode.write(turn)
    elif mode == "native" or turn.tools:
        request = _MODES[mode].write(turn)
    else:  # with no tool to call, a model does best in its own words
        rewrite = partial(_calls_only, turn, mode)
        request = native.write(replace(turn, messages=flatten(turn.messages, rewrite)))
    return replace(request, schema=None) if mode == "text" else request


def _calls_only(turn: Turn, mode: Mode, message: Message) -> str:
    if message.role == "assistant" and not message.calls:
        return message.content
    return str(_MODES[mode].rewrite(turn, message))


def _read(turn: Turn, profile: Profile, mode: Mode, completion: Completion, text: str) -> Reading:
    made = list(completion.message.calls)
    if completion.finish == "refusal":
        return Reading(problem="The provider withheld the reply.", reason="refusal")
    if completion.finish == "length":
        if not made:
            return Reading(problem=turn.prompts.cut_off, reason="truncated")
        made[-1] = replace(made[-1], error=turn.prompts.cut_off)
    if made or mode == "native":
        labelled = profile.tool_calls == "text" and not made and text_mode.read(turn, text)
        if labelled and labelled.done:
            return _typed(turn, labelled)
        return native.read(turn, text, made, recover=profile.recover_calls)
    first, second = (json_mode, text_mode) if mode == "json" else (text_mode, json_mode)
    if reading := first.read(turn, text) or second.read(turn, text):
        return _typed(turn, reading)
    if turn.finish and mode == "text" and (thought := text_mode.thought_alone(text)):
        return Reading(thought)
    return Reading(problem=first.correction(turn))


def _typed(turn: Turn, reading: Reading) -> Reading:
    """A typed answer that was written inside text, as data."""
    if turn.output and turn.output.get("type") != "string" and isinstance(reading.answer, str):
        with suppress(StopIteration):
            return replace(reading, answer=next(literals.find(reading.answer)))
    return reading


def _message(sent: Message, reading: Reading, thinking: str, text: str) -> Message:
    if reading.calls:
        content = reading.thought
    else:
        content = as_text(reading.answer) if reading.done else text
    return Message(
        "assistant",
        content,
        reading.calls,
        reasoning=sent.reasoning or thinking,
        # The provider's own form holds its calls, so it can't go back once they have changed.
        opaque=sent.opaque if len(sent.calls) == len(reading.calls) else None,
        interim=not (reading.calls or reading.done),
    )
