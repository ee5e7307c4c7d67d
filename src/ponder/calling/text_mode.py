"""Text mode, in which a reply is made of Thought, Action, Action Input and Final Answer lines.

A label starts a line and is outside any code fence. With `loose`, which is the `recover_calls`
repair, it may also follow a sentence or stand in a fence.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ponder.calling import parsing
from ponder.calling.turn import Reading, Turn
from ponder.core.codec import as_text
from ponder.core.messages import Call, Message
from ponder.core.prompts import fill

STOP = ("\nObservation:",)

_FENCE = re.compile(r"^[ \t]*+(?:```(?![^\n`]*+`)|~~~)", re.MULTILINE)
_LABEL = re.compile(
    r"(?:^[ \t#*]{0,8}(thought|action[ _]input|action|observation|final answer)"
    r"|(?<=[.!] )((?-i:Action|Final Answer))|(?<= )((?-i:Action Input)))"
    r"(?: ?\d{1,3})?\*{0,2}:(?:\*\*)?(?:\s*+(?=\{))?",
    re.IGNORECASE | re.MULTILINE,
)
_INLINE = re.compile(r"([^\s(\[]+) ?[(\[](.*)[)\]]", re.DOTALL)  # stock({"sku": "A1"}), stock[A1]


def instructions(turn: Turn) -> list[str]:
    """Return the lines of the system prompt that say how to reply."""
    call, answer = examples(turn)
    how = [fill(turn.prompts.text_call, example=call)] if turn.tools else []
    how += [turn.prompts.text_thought] if turn.finish else []
    return [*how, fill(turn.prompts.text_answer, example=answer)]


def rewrite(turn: Turn, message: Message) -> str:
    """Return an earlier reply or a tool result as the text that this mode sends."""
    if message.role == "tool":
        return f"Observation: {message.content}"
    if message.calls:
        return spell(message.content, message.calls)
    return spell("", answer=message.content)


def spell(thought: str, made: Sequence[Call] = (), answer: Any = None) -> str:
    """Return a reply as a model should write it."""
    lines = [f"Thought: {thought}"] if thought else []
    lines += [f"Action: {call.name}\nAction Input: {as_text(call.arguments)}" for call in made]
    lines += [f"Final Answer: {as_text(answer)}"] if answer is not None else []
    return "\n".join(lines)


def read(text: str, loose: bool) -> Reading | None:
    """Parse a reply up to the first Observation, which is invented. Calls are not yet settled."""
    thoughts: list[str] = []
    made: list[Call] = []
    action = None
    for label, body in _sections(parsing.unfence(text), loose):
        if label == "observation" or (label == "final answer" and made):
            break
        if label == "final answer":
            return Reading("\n".join(thoughts), done=True, answer=body) if body else None
        if label == "thought" and body:
            thoughts.append(body)
        elif label == "action" and (action := _action(body)):
            made.append(action)
        elif label == "action input" and action:
            made[-1], action = Call(action.name, body), None
    return Reading("\n".join(thoughts), tuple(made)) if made else None


def starts_with_label(text: str) -> bool:
    """Whether a reply is in this mode's form from its first word."""
    return bool(_LABEL.match(parsing.unfence(text)))


def until_observation(text: str, loose: bool) -> str:
    """Return the text up to where the model should have stopped for a tool result."""
    found = (label for label in _labels(text, loose) if _name(label) == "observation")
    return text[: next((label.start() for label in found), None)]


def thought_alone(text: str, loose: bool) -> str:
    """Return the text without its labels if it holds only thoughts, and otherwise ""."""
    sections = list(_sections(text, loose))
    if text.startswith("{") or any(label != "thought" for label, _ in sections):
        return ""
    return "\n".join(body for _, body in sections).strip()


def peek(text: str, loose: bool) -> tuple[str, str]:
    """Return the thought and the answer in a partial reply."""
    if text.startswith(("`", "{")):  # fenced, or JSON after all: it is read once it is whole
        return "", ""
    thoughts: list[str] = []
    for label, body in _sections(text, loose):
        if label == "final answer":
            return "\n".join(thoughts), body.rstrip("`") if body.strip("*") else ""
        if label != "thought":
            return "\n".join(thoughts), ""
        thoughts += [body] if body else []
    return "\n".join(thoughts)[: -len("### **Final Answer 1**")], ""  # the end may become a label


def _sections(text: str, loose: bool) -> Iterator[tuple[str, str]]:
    name, start = "thought", 0
    for label in _labels(text, loose):
        yield name, _body(text[start : label.start()], loose)
        name, start = _name(label), label.end()
    yield name, _body(text[start:], loose)


def _labels(text: str, loose: bool) -> Iterator[re.Match[str]]:
    """Yield the labels of a reply. One inside an action's JSON or inside the answer is text."""
    name, position, fences = "", 0, 0
    while label := _LABEL.search(text, position):
        fences += len(_FENCE.findall(text, position, label.start()))
        position = label.end()
        if not loose and (fences % 2 or label[2] or (label[3] and name != "action")):
            continue
        yield label
        name = _name(label)
        if name == "final answer":
            return
        if name.startswith("action") and text.startswith("{", position):
            position = parsing.closing(text, position) or len(text)


def _name(label: re.Match[str]) -> str:
    return label[label.lastindex or 1].casefold().replace("_", " ")


def _body(text: str, loose: bool) -> str:
    """Strip a section, and remove the end of a fence that began in an earlier one."""
    text = text.strip()
    return text.removesuffix("```").strip() if loose and text.count("```") % 2 else text


def _action(body: str) -> Call | None:
    if body.startswith(("{", "```")):
        return next(filter(None, (parsing.call_from(f.value) for f in parsing.find(body))), None)
    if (body.split() or [""])[0].strip("*`.,").lower() in parsing.NO_ACTION:
        return None
    if inline := _INLINE.fullmatch(body):
        return Call(inline[1], inline[2])
    name, _, rest = body.partition("\n")
    return Call(name.strip(" *`\r"), rest if rest.lstrip().startswith(("{", "```")) else "")


def examples(turn: Turn) -> tuple[str, str]:
    """Return an example of a call and one of an answer."""
    before_call, before_answer = turn.example_thoughts()
    return spell(before_call, [turn.example_call()]), spell(before_answer, answer="...")
