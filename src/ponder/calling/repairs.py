"""Repairs for the slips of small models. Each runs only if the model's `Profile` asks for it.

Every repair here guesses at what a model meant, so it can overrule a model that was right. Three
more belong to the same family and live where they act: `text_mode` finds labels more loosely with
`recover_calls`, and the runtime reads `curb_repeats` and `hide_shortcuts`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from ponder.calling import parsing
from ponder.calling.turn import PLACEHOLDER, Reading, Turn
from ponder.core.messages import Call, Message, ToolSpec
from ponder.core.model import Profile
from ponder.core.prompts import fill

CALL_TAG = "<tool_call>"
STEM = 4  # letters that two words must share, so that "Italy" grounds "Italian"

_CALL_LIST = r'(?m)^\[\s*+\{\s*+"name"'  # as Granite writes its calls after a sentence
_QUERY = r"(?s)(?:```\w*\s*)?(?:SELECT\s.*\bFROM\s|WITH\s.*\bSELECT\s)"
_WORD = r"[^\W\d_]+"
_NUMBER = r"\d+(?:[.,]\d+)*"
_CODE = r"[A-Z]{1,5}"  # EUR, CA, AAPL: another name for something that was said
_SPELLED = "zero one two three four five six seven eight nine ten eleven twelve"
_VALUES = {word: str(value) for value, word in enumerate(_SPELLED.split())}


# Profile.recover_calls


def written_calls(
    text: str, tools: Sequence[ToolSpec], real: Mapping[str, str]
) -> tuple[str, list[Call]] | None:
    """Find the tool calls that a native model wrote as text, and the thought before them.

    Returns None if the text is an answer, and no calls if they can't be run. A call that is
    quoted as code, or that a `</think>` follows, is not a call. `real` maps the names that were
    sent to the tools' own.
    """
    text = parsing.unfence(text)
    prose = parsing.without_code(text)
    start = tag = prose.find(CALL_TAG)
    if tag < 0 and text.startswith(("{", "[")):
        start = 0
    elif tag < 0 and text.endswith("]") and (listed := re.search(_CALL_LIST, prose)):
        start = listed.start()
    if start < 0:
        return None
    written = text[start:]
    values = list(parsing.find(written))
    if "</think>" in _between(written, values):
        return None
    items = [item for value, _, _ in values for item in (value if type(value) is list else [value])]
    found = [parsing.call_from(item, flat=tag >= 0) for item in items]
    names = {*real, *(tool.name for tool in tools)}
    known = [call for call in found if call and call.name in names]
    if tag < 0 and not known:
        return None  # an answer that happens to be JSON
    return text[:start].strip(), known if len(known) == len(found) else []


def is_only_calls(text: str) -> bool:
    """Whether a reply is nothing but `<tool_call>` blocks, which its server failed to parse."""
    rest = _between(text, list(parsing.find(text, partial=True)))
    return rest != text and not re.sub("</?tool_call>", "", rest).strip()


def _between(text: str, values: Sequence[parsing.Found]) -> str:
    edges = [0, *(edge for value in values for edge in (value.start, value.end)), len(text)]
    return "".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


# Profile.recover_answers


def no_answer(turn: Turn, answer: Any, asked: Iterable[str]) -> str | None:
    """Return the correction for an answer that is only the example's "...", or only a query.

    A query may stand if any of the texts that `asked` for the answer speaks of one.
    """
    if answer in (PLACEHOLDER, [PLACEHOLDER]):
        return turn.prompts.empty
    return turn.prompts.query_as_answer if _is_unasked_query(answer, turn.tools, asked) else None


def _is_unasked_query(answer: Any, tools: Sequence[ToolSpec], asked: Iterable[str]) -> bool:
    texts = answer if isinstance(answer, list) and answer else [answer]
    return (
        all(isinstance(text, str) and re.match(_QUERY, parsing.unfence(text)) for text in texts)
        and any("SQL" in tool.description for tool in tools)
        and not any(re.search("(?i)sql|quer|select|statement", each) for each in asked)
    )


# Profile.guess_reasoning


def ends_reasoning(before: str, profile: Profile) -> bool:
    """Whether a `</think>` that was never opened ends reasoning, given the prose before it.

    Some chat templates write the opening tag themselves. A tag after a space is taken for a word
    of the sentence.
    """
    return profile.guess_reasoning and before.endswith(("\n", ".", "!", "?"))


# Profile.curb_repeats


def drop_stutter(calls: Sequence[Call], profile: Profile, limit: int) -> list[Call]:
    """Keep one of each set of equal calls in a reply of at most `limit` calls."""
    if not profile.curb_repeats or len(calls) > limit:
        return list(calls)
    return [call for index, call in enumerate(calls) if call not in calls[:index]]


# Profile.show_examples


def without_examples(first: Message, examples: Sequence[str]) -> Message:
    """Return a request's first message without the toolkits' examples, if it is the system's."""
    if first.role != "system":
        return first
    if (key := ("without", *examples)) not in first.cache:
        text = reduce(lambda text, each: text.replace(each, "", 1), examples, first.content)
        first.cache[key] = Message("system", text)
    lean: Message = first.cache[key]
    return lean


# Profile.check_arguments


def check_arguments(turn: Turn, reading: Reading) -> Reading:
    """Send back a first reply whose every call has a required argument that nobody mentioned.

    Asked for something that no tool can do, a small model calls the nearest tool and invents its
    arguments. If it then leaves one blank, it has no value, and that reply is sent back too.
    A value that was copied from the prompt's example is refused on any turn.
    """
    last = turn.messages[-1]
    was_doubted = last.role == "user" and last.is_error
    if doubt := (_left_blank if was_doubted else _doubt)(turn, reading.calls):
        return Reading(problem=doubt, reason="made_up")
    return replace(reading, calls=tuple(_refuse_placeholder(turn, c) for c in reading.calls))


def _doubt(turn: Turn, calls: Sequence[Call]) -> str | None:
    if not calls or not turn.opening or any(m.images or m.files for m in turn.messages):
        return None
    text = "\n".join(message.content for message in turn.messages).casefold()
    said = {*_marks(text), *_initials(turn.messages)}
    tools = {tool.name: tool for tool in turn.tools}
    found = [_unsaid(c, tools[c.name], text, said) if c.name in tools else [] for c in calls]
    return _question(turn, found)


def _left_blank(turn: Turn, calls: Sequence[Call]) -> str | None:
    doubted = set(re.findall(r"[\w-]+", turn.messages[-1].content))
    found = [[k for k, v in call.arguments.items() if v == "" and k in doubted] for call in calls]
    return _question(turn, found) if turn.tool_choice == "auto" else None


def _question(turn: Turn, found: Sequence[Sequence[str]]) -> str | None:
    """Word a doubt, if every call has arguments that were `found` wanting."""
    names = " or ".join(dict.fromkeys(name for names in found for name in names))
    return fill(turn.prompts.made_up, names=names) if found and all(found) else None


def _refuse_placeholder(turn: Turn, call: Call) -> Call:
    names = " or ".join(name for name, value in call.arguments.items() if value == PLACEHOLDER)
    return Call(call.name, {}, call.id, fill(turn.prompts.made_up, names=names)) if names else call


def _unsaid(call: Call, tool: ToolSpec, text: str, said: set[str]) -> list[str]:
    fields, required = tool.parameters.get("properties", {}), tool.parameters.get("required", ())
    free = (name for name in required if name not in tool.worded and _is_free(fields.get(name)))
    marks = {name: set(_marks(call.arguments.get(name))) for name in free}
    unsaid = (name for name in marks if marks[name] and said.isdisjoint(marks[name]))
    # Some scripts have no spaces, so a word of theirs can stand anywhere.
    return [n for n in unsaid if not any(mark in text for mark in marks[n] if not mark.isascii())]


def _is_free(schema: Any) -> bool:
    """Whether a parameter takes free values. Nobody needs to have mentioned an enum's value."""
    if not isinstance(schema, dict):
        return True
    return not schema.keys() & {"enum", "const", "$ref"} and _is_free(schema.get("items"))


def _marks(value: Any) -> Iterator[str]:
    """Yield word stems and significant digits, which survive rewording: 5% and 0.05 give "5"."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _marks(each)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        if (text := str(value)) == PLACEHOLDER or re.fullmatch(_CODE, text):
            yield text[0] + "*"
            return
        for word in re.findall(_WORD, text.casefold()):
            yield word[:STEM]
            if word in _VALUES:
                yield _digits(_VALUES[word])
        for number in re.findall(_NUMBER, text):
            yield from map(_digits, [number, *number.split(",")])


def _initials(messages: Sequence[Message]) -> set[str]:
    """Return the initials that a code may start with. A system prompt would supply them all."""
    texts = (message.content for message in messages if message.role != "system")
    return {word[0].upper() + "*" for text in texts for word in re.findall(_WORD, text)}


def _digits(number: str) -> str:
    return re.sub(r"[.,]", "", number).strip("0") or "0"
