"""One request and its reply, in whichever mode the model needs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from ponder.calling import answers, grounding, json_mode, literals, native, text_mode
from ponder.calling.prompted import flatten
from ponder.calling.streaming import Relay, split_reasoning
from ponder.calling.turn import Reading, Turn
from ponder.core.codec import as_text
from ponder.core.messages import Message
from ponder.core.model import Completion, Mode, Model, OnDelta, Profile, Request
from ponder.core.schema import allows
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
    peek = partial(native.peek, turn) if request.mode == "native" else _MODES[request.mode].peek
    relay = Relay(peek, on_delta) if on_delta else None
    completion = await model.complete(request, relay)
    sent = completion.message
    thinking, text = split_reasoning(sent.content)
    reading = _read(turn, profile, request.mode, completion, text)
    if profile.check_arguments and (doubt := grounding.doubt(turn, reading.calls)):
        text = text or json_mode.spell("", reading.calls)  # for the trace
        reading = Reading(problem=doubt, reason="made_up")
    elif profile.check_arguments:
        checked = (grounding.refuse_placeholder(turn, call) for call in reading.calls)
        reading = replace(reading, calls=tuple(checked))
    if relay and not reading.problem:
        answer = as_text(reading.answer) if reading.done else ""
        if reading.calls and request.mode == "native" and not native.text_is_thought(turn):
            # Until the calls came, this could not be told from an answer.
            relay.finish(sent.reasoning, thinking, "", reading.thought)
        else:
            relay.finish(sent.reasoning, thinking, reading.thought, answer)
    return Exchange(reading, _message(sent, reading, thinking, text), completion.usage)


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
        if made:
            made[-1] = replace(made[-1], error=turn.prompts.cut_off)
        elif not (mode == "text" and text_mode.until_observation(text) != text):
            return Reading(problem=turn.prompts.cut_off, reason="truncated")
    if not made and mode != "native":
        return _read_prompted(turn, mode, text)
    # Its history is in labelled lines, so it may label this answer too, though it was not asked to.
    if not made and profile.tool_calls == "text":
        labelled = text_mode.read(turn, text)
        if labelled and labelled.done:
            return _typed(turn, labelled)
    return native.read(turn, text, made, recover=profile.recover_calls)


def _read_prompted(turn: Turn, mode: Mode, text: str) -> Reading:
    """Either written form is understood, whichever one was asked for."""
    if turn.output and answers.is_bare(text, turn.output):
        return Reading(done=True, answer=literals.load(text))
    is_json = literals.unfence(text).startswith(("{", "[{"))
    if not is_json and (reading := text_mode.read(turn, text)):
        return _typed(turn, reading)
    if reading := json_mode.read(turn, text if is_json else text_mode.until_observation(text)):
        return reading if allows(turn.output, "string") else _typed(turn, reading)
    if (prose := text_mode.thought_alone(text)) and turn.tool_choice == "none":
        return _typed(turn, Reading(done=True, answer=prose))
    if prose and turn.finish and mode == "text":
        return Reading(prose)
    return Reading(problem=_MODES[mode].correction(turn))


def _typed(turn: Turn, reading: Reading) -> Reading:
    """A typed answer that was written as text, as data."""
    if turn.output and isinstance(reading.answer, str):
        return replace(reading, answer=answers.from_text(reading.answer, turn.output))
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
