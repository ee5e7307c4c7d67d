"""Noticing arguments that a model made up.

Asked something that no tool can do, a small model calls the nearest tool all the same, and invents
what that tool requires. It can't judge this for itself, but the invention shows.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ponder.calling.prompted import PLACEHOLDER
from ponder.calling.turn import Turn
from ponder.core.messages import Call, Json, Message
from ponder.core.prompts import fill

STEM = 4  # letters that two words must share, so that "Italy" grounds "Italian"

_WORD = re.compile(r"[^\W\d_]+")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_CODE = re.compile(r"[A-Z]{1,5}")  # EUR, CA, AAPL: another name for something that was said
_SPELLED = "zero one two three four five six seven eight nine ten eleven twelve"
_VALUES = {word: str(value) for value, word in enumerate(_SPELLED.split())}


def doubt(turn: Turn, calls: Sequence[Call]) -> str | None:
    """What to say of a first reply whose every call requires something that nobody has said."""
    if not calls or not turn.opening or any(message.images for message in turn.messages):
        return None
    text = "\n".join(message.content for message in turn.messages).casefold()
    said = {*_marks(text), *_initials(turn.messages)}
    schemas = {tool.name: tool.parameters for tool in turn.tools}
    found = [_unsaid(call, schemas.get(call.name, {}), text, said) for call in calls]
    names = " or ".join(dict.fromkeys(name for names in found for name in names))
    return fill(turn.prompts.made_up, names=names) if all(found) else None


def refuse_placeholder(turn: Turn, call: Call) -> Call:
    """A value that was copied from the prompt's example is wrong, however often it is sent."""
    names = " or ".join(name for name, value in call.arguments.items() if value == PLACEHOLDER)
    return Call(call.name, {}, call.id, fill(turn.prompts.made_up, names=names)) if names else call


def _unsaid(call: Call, schema: Json, text: str, said: set[str]) -> list[str]:
    fields = schema.get("properties", {})
    free = (name for name in schema.get("required", ()) if _is_free(fields.get(name)))
    marks = {name: set(_marks(call.arguments.get(name))) for name in free}
    unsaid = (name for name in marks if marks[name] and said.isdisjoint(marks[name]))
    # Some scripts have no spaces, so a word of theirs can stand anywhere.
    return [n for n in unsaid if not any(mark in text for mark in marks[n] if not mark.isascii())]


def _is_free(schema: Any) -> bool:
    """A choice from a list is the tool's own word, so nobody needs to have said it."""
    if not isinstance(schema, dict):
        return True
    return not schema.keys() & {"enum", "const", "$ref"} and _is_free(schema.get("items"))


def _marks(value: Any) -> Iterator[str]:
    """Word stems and significant digits, which survive rewording: 5% and 0.05 both give "5"."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _marks(each)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        if (text := str(value)) == PLACEHOLDER or _CODE.fullmatch(text):
            yield text[0] + "*"
            return
        for word in _WORD.findall(text.casefold()):
            yield word[:STEM]
            if word in _VALUES:
                yield _digits(_VALUES[word])
        for number in _NUMBER.findall(text):
            yield from map(_digits, [number, *number.split(",")])


def _initials(messages: Sequence[Message]) -> set[str]:
    """A code passes if a word could stand for it. A system prompt has words for every letter."""
    texts = (message.content for message in messages if message.role != "system")
    return {word[0].upper() + "*" for text in texts for word in _WORD.findall(text)}


def _digits(number: str) -> str:
    return re.sub(r"[.,]", "", number).strip("0") or "0"
