"""Telling reasoning from answer, in a whole reply and while one is being written."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from ponder.calling.native import withhold
from ponder.core.model import OnDelta

OPEN, CLOSE = "<think>", "</think>"
EAGER = 4096  # characters; past this, reread only after 1% of growth, so the work stays linear


def split_reasoning(text: str) -> tuple[str, str]:
    """A leading think block, and the rest."""
    text = text.strip()
    if not text.startswith(OPEN):
        return "", text
    reasoning, _, rest = text.removeprefix(OPEN).partition(CLOSE)
    return reasoning.strip(), rest.strip()


class Relay:
    """Passes a model's deltas on without their markup: no tags, labels or JSON syntax."""

    def __init__(self, peek: Callable[[str], tuple[str, str]], on_delta: OnDelta) -> None:
        self._peek, self._on_delta = peek, on_delta
        self._pieces: list[str] = []
        self._sent = ["", "", ""]
        self._size = self._read = 0

    def __call__(self, kind: Literal["text", "reasoning", "restart"], text: str) -> None:
        if kind != "text":
            if kind == "restart":
                self._pieces, self._sent, self._size, self._read = [], ["", "", ""], 0, 0
            return self._on_delta(kind, text)
        self._pieces.append(text)
        self._size += len(text)
        if self._size < EAGER or self._size > self._read * 1.01:
            self._read = self._size
            reasoning, rest = split_reasoning(withhold("".join(self._pieces), OPEN))
            self.advance(withhold(reasoning, CLOSE), *self._peek(rest))
        return None

    def advance(self, *parts: str) -> None:
        """Send what is new in the think block, the thought and the text."""
        for index, part in enumerate(map(str.strip, parts)):
            sent = self._sent[index]
            if len(part) > len(sent) and part.startswith(sent):
                self._sent[index] = part
                self._on_delta("text" if index == 2 else "reasoning", part[len(sent) :])
