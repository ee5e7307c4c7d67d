"""Separating a model's `<think>` block from the reply that follows it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ponder.calling import parsing, repairs, text_mode
from ponder.calling.turn import Turn
from ponder.core.model import Mode, Profile
from ponder.core.schema import allows

OPEN, CLOSE = "<think>", "</think>"
MAX_BLOCKS = 8  # each costs a scan of the rest

# A tag in quotation marks or single backticks is being talked about.
_UNQUOTED = r"""</think>(?!(?<="</think>)"|(?<='</think>)'|(?<=[^`]`</think>)`(?!`))"""


def split_reasoning(
    text: str, turn: Turn, mode: Mode, profile: Profile, *, partial: bool
) -> tuple[str, str]:
    """Return a reply's reasoning and the rest. `partial` says that the reply is not complete.

    Some chat templates write `<think>` themselves, so a `</think>` may come with no opening tag.
    It then ends reasoning wherever a correct reply could not hold it.
    """
    text, position = text.strip(), 0
    if opened := text.startswith(OPEN):
        first = re.search(_UNQUOTED, text) or (None if partial else re.search(CLOSE, text))
        if first is None:
            mentioned = mode == "native" and text.startswith(OPEN + " ") and not partial
            return ("", text) if mentioned else (text.removeprefix(OPEN).strip(), "")
        position = first.end()
    if mode == "native":
        position = position if opened else _end_in_prose(text, turn, profile, partial)
    else:
        for _ in range(MAX_BLOCKS):
            if not (length := _end_in_form(text[position:], profile, partial)):
                break
            position += length
        else:
            position = text.rindex(CLOSE) + len(CLOSE)
    reasoning = text[:position].removeprefix(OPEN).removesuffix(CLOSE)
    return reasoning.strip(), text[position:].strip()


def _end_in_form(text: str, profile: Profile, partial: bool) -> int:
    """Return where reasoning ends in json or text mode, or 0. Only an answer may hold the tag."""
    tag = next(_tags(text, partial), None)
    if tag is None:
        return 0
    before = text_mode.read(text[: tag.end()], profile.recover_calls)
    if not (before and before.done) or parsing.unfence(text).startswith(("{", "[{")):
        return tag.end()
    # The answer was only rehearsed if a tag that is not code has another reply after it.
    prose = parsing.without_code(text, partial=partial)
    again = re.search(r"(?i)</think>(?=[\s#*]*+(?:\{|(?:thought|action|final answer)\**:))", prose)
    return again.end() if again else 0


def _end_in_prose(text: str, turn: Turn, profile: Profile, partial: bool) -> int:
    """Return where reasoning ends in a native reply, or 0. Prose may hold the tag anywhere."""
    prose = parsing.without_code(text, partial=partial)
    tag = next((tag for tag in _tags(text, partial) if prose.startswith(CLOSE, tag.start())), None)
    if tag is None or OPEN in prose[: tag.start()]:
        return 0
    named = re.findall(r'"(?:name|action|tool)"\s*:\s*"([^"]*)"', prose[: tag.start()])
    rehearsed = any(tool.name in named for tool in turn.tools)
    typed = not allows(turn.output, "string")
    ends = rehearsed or typed or repairs.ends_reasoning(text[: tag.start()], profile)
    return tag.end() if ends else 0


def _tags(text: str, partial: bool) -> Iterator[re.Match[str]]:
    """Yield each closing tag that is neither quoted nor part of a JSON value."""
    if CLOSE not in text:
        return
    values = parsing.find(text, partial=partial)
    value = next(values, None)
    for tag in re.finditer(_UNQUOTED, text):
        while value and value.end <= tag.start():
            value = next(values, None)
        if not value or tag.start() < value.start:
            yield tag
