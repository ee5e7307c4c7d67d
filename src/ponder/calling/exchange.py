"""One request to a model and its reply, in whichever calling mode the model needs.

The json and text modes and the parser of `<think>` blocks are imported when first needed, since a
hosted model needs none of them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Literal

from ponder.calling import native, parsing, repairs
from ponder.calling.native import withhold
from ponder.calling.turn import Reading, Turn
from ponder.core.codec import as_text
from ponder.core.messages import Message
from ponder.core.model import Completion, Mode, Model, OnDelta, Profile, Request
from ponder.core.usage import Usage

EAGER = 1024  # characters; past this, a stream is reparsed only after 2% of growth, to stay linear

_files, _images = attrgetter("files"), attrgetter("images")


@dataclass(slots=True)
class Exchange:
    """The result of one model call."""

    reading: Reading
    """What the reply means."""
    message: Message
    """The reply as the conversation stores it, which is the same in every calling mode."""
    usage: Usage


async def exchange(
    model: Model, profile: Profile, turn: Turn, on_delta: OnDelta | None
) -> Exchange:
    """Send a turn to a model and parse its reply. `on_delta` gets the reply without its markup."""
    if any(map(_files, turn.messages)) or (not profile.images and any(map(_images, turn.messages))):
        from ponder.calling.attachments import check

        check(model.name, profile, turn)
    request = write_request(turn, profile.tool_calls, profile.pdfs)
    mode = request.mode
    relay = _Relay(turn, profile, mode, on_delta) if on_delta else None
    completion = await model.complete(request, relay)
    sent = completion.message
    thinking, text = _split(sent.content, turn, mode, profile, completion.finish == "length")
    reading = _read(turn, profile, mode, completion, text)
    if reading.done and type(reading.answer) is not str:
        answer = parsing.keep_digits(reading.answer, turn.output or parsing.TEXT)
        reading = replace(reading, answer=answer)
    if profile.check_arguments and (calls := reading.calls):
        reading = repairs.check_arguments(turn, reading)
        if reading.problem and not text:  # the trace should show what was doubted
            from ponder.calling.json_mode import spell

            text = spell("", calls)
    if relay and not reading.problem:
        relay.finish(sent.reasoning, thinking, reading)
    return Exchange(reading, _message(sent, reading, thinking, text), completion.usage)


def write_request(turn: Turn, mode: Mode, pdfs: bool = True) -> Request:
    """Write a turn as a request for a model whose calling mode is `mode`."""
    if any(map(_files, turn.messages)):
        from ponder.calling.attachments import inline

        turn = inline(turn, pdfs)
    if mode == "native" and not turn.as_json:
        return native.write(turn)
    from ponder.calling import prompted

    return prompted.write(turn, mode)


def _split(text: str, turn: Turn, mode: Mode, profile: Profile, partial: bool) -> tuple[str, str]:
    if "think>" not in text:
        return "", text.strip()
    from ponder.calling.reasoning import split_reasoning

    return split_reasoning(text, turn, mode, profile, partial=partial)


def _read(turn: Turn, profile: Profile, mode: Mode, completion: Completion, text: str) -> Reading:
    made, cut_off = completion.message.calls, completion.finish == "length"
    if completion.finish == "refusal":
        return Reading(problem="The provider withheld the reply.", reason="refusal")
    if made:
        if cut_off:
            made = (*made[:-1], replace(made[-1], error=turn.prompts.cut_off))
        return native.read(turn, profile, text, made)
    if mode == "native" and profile.tool_calls != "text" and not cut_off:
        return native.read(turn, profile, text, ())
    from ponder.calling import prompted

    if cut_off and not (mode == "text" and prompted.ran_on(profile, text)):
        return Reading(problem=turn.prompts.cut_off, reason="truncated")
    if mode != "native":
        return prompted.read(turn, profile, mode, text)
    return prompted.labelled_answer(turn, profile, text) or native.read(turn, profile, text, ())


def _message(sent: Message, reading: Reading, thinking: str, text: str) -> Message:
    if reading.calls:
        text = reading.thought
    elif reading.done:
        text = _answer_text(reading)
    return Message(
        "assistant",
        text,
        reading.calls,
        reasoning=sent.reasoning or thinking,
        # The provider's own form holds its calls, so it can't go back once they have changed.
        opaque=sent.opaque if len(sent.calls) == len(reading.calls) else None,
        interim=not (reading.calls or reading.done),
        provider_calls=sent.provider_calls,
        citations=sent.citations,
    )


def _answer_text(reading: Reading) -> str:
    return reading.answer if type(reading.answer) is str else as_text(reading.answer)


class _Relay:
    """Passes a model's deltas on without their markup: no tags, labels or JSON syntax.

    A partial reply can be misjudged. The relay then sends a restart, so the deltas since the last
    restart always add up to the reply.
    """

    def __init__(self, turn: Turn, profile: Profile, mode: Mode, on_delta: OnDelta) -> None:
        self._turn, self._profile, self._mode, self._on_delta = turn, profile, mode, on_delta
        self._clear()

    def __call__(self, kind: Literal["text", "reasoning", "restart"], text: str) -> None:
        if kind == "text":
            self._write(text)
            return
        if kind == "restart":
            self._clear()
        else:
            self._reasoning.append(text)
        self._on_delta(kind, text)

    def finish(self, reasoning: str, thinking: str, reading: Reading) -> None:
        """Send what is left of the provider's reasoning, the think block and the parsed reply."""
        parts = [thinking, reading.thought, _answer_text(reading) if reading.done else ""]
        if reading.calls and self._mode == "native" and not native.text_is_thought(self._turn):
            parts[1:] = "", reading.thought  # until the calls came, it looked like an answer
        if not all(map(str.startswith, parts, self._sent)):
            self._restart()
        if reasoning and not self._reasoning:
            self("reasoning", reasoning)
        self._advance(parts)

    def _clear(self) -> None:
        self._reasoning: list[str] = []
        self._pieces: list[str] = []
        self._sent = ["", "", ""]  # the think block, the thought and the answer
        self._size = self._read = 0

    def _restart(self) -> None:
        self._sent = ["", "", ""]
        self._on_delta("restart", "The reply was not what it first seemed.")
        if self._reasoning:
            self._on_delta("reasoning", "".join(self._reasoning))

    def _write(self, piece: str) -> None:
        self._pieces.append(piece)
        self._size += len(piece)
        if self._size >= EAGER and self._size <= self._read * 1.02:
            return
        self._read, self._pieces = self._size, ["".join(self._pieces)]
        text = withhold(self._pieces[0], "<think>")
        thinking, rest = _split(text, self._turn, self._mode, self._profile, True)
        if thinking and not self._sent[0] and any(self._sent):
            self._restart()  # a late `</think>` shows that all of it was reasoning
        parts = withhold(thinking, "</think>"), *self._peek(withhold(rest, "</think>"))
        self._advance([part.strip() for part in parts])

    def _peek(self, text: str) -> tuple[str, str]:
        if self._mode == "native":
            return native.peek(self._turn, self._profile, text)
        from ponder.calling import prompted

        return prompted.peek(self._profile, self._mode, text)

    def _advance(self, parts: list[str]) -> None:
        for index, (part, sent) in enumerate(zip(parts, self._sent, strict=True)):
            if len(part) > len(sent) and part.startswith(sent):
                self._sent[index] = part
                self._on_delta("text" if index == 2 else "reasoning", part[len(sent) :])
