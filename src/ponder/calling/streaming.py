"""Telling reasoning from answer, in a whole reply and while one is being written."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from ponder.core.model import OnDelta

OPEN, CLOSE = "<think>", "</think>"
EAGER = 1024  # characters; past this, reread only after 2% of growth, so the work stays linear


def split_reasoning(text: str) -> tuple[str, str]:
    """A leading think block, and the rest. Some chat templates write the opening tag themselves."""
    text = text.strip()
    reasoning, _, rest = text.removeprefix(OPEN).partition(CLOSE)
    opened_for_it = CLOSE in text and reasoning.endswith("\n") and OPEN not in reasoning
    return (
        (reasoning.strip(), rest.strip()) if text.startswith(OPEN) or opened_for_it else ("", text)
    )


def withhold(text: str, marker: str) -> str:
    """The text, less an ending that could grow into `marker`."""
    start = text.rfind(marker[0], -len(marker))
    return text[:start] if start >= 0 and marker.startswith(text[start:]) else text


class Relay:
    """Passes a model's deltas on without their markup: no tags, labels or JSON syntax.

    `peek` finds the thought and the text in a reply that is not complete. It may guess wrong, but
    `finish` then starts over, so the deltas since the last restart always add up to the reply.
    """

    def __init__(self, peek: Callable[[str], tuple[str, str]], on_delta: OnDelta) -> None:
        self._peek, self._on_delta = peek, on_delta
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

    def finish(self, reasoning: str, thinking: str, thought: str, text: str) -> None:
        """Send the rest of the provider's reasoning, the think block, the thought and the text."""
        parts = [thinking, thought, text]
        if not all(map(str.startswith, parts, self._sent)):
            self("restart", "The reply was not what it first seemed.")
        if reasoning and not self._reasoning:
            self("reasoning", reasoning)
        self._advance(parts)

    def _clear(self) -> None:
        self._reasoning: list[str] = []
        self._pieces: list[str] = []
        self._sent = ["", "", ""]
        self._size = self._read = 0

    def _write(self, piece: str) -> None:
        self._pieces.append(piece)
        self._size += len(piece)
        if self._size < EAGER or self._size > self._read * 1.02:
            self._read, self._pieces = self._size, ["".join(self._pieces)]
            thinking, rest = split_reasoning(withhold(self._pieces[0], OPEN))
            parts = withhold(thinking, CLOSE), *self._peek(withhold(rest, CLOSE))
            self._advance([part.strip() for part in parts])

    def _advance(self, parts: list[str]) -> None:
        for index, (part, sent) in enumerate(zip(parts, self._sent, strict=True)):
            if len(part) > len(sent) and part.startswith(sent):
                self._sent[index] = part
                self._on_delta("text" if index == 2 else "reasoning", part[len(sent) :])
