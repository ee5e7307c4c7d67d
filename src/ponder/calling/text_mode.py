"""Text mode: Thought, Action, Action Input and Observation lines."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from ponder.calling import calls, literals
from ponder.calling.prompted import example_call, example_thoughts, transcript
from ponder.calling.turn import Reading, Turn
from ponder.core.codec import as_text
from ponder.core.messages import Call, Message
from ponder.core.model import Request
from ponder.core.prompts import fill

_LABEL = re.compile(
    r"(?:^[ \t#*]{0,8}(thought|action[ _]input|action|observation|final answer)"
    r"|(?<=[.!] )((?-i:Action|Final Answer))|(?<= )((?-i:Action Input)))"
    r"(?: ?\d{1,3})?\*{0,2}:(?:\*\*)?(?:\s*+(?=\{))?",
    re.IGNORECASE | re.MULTILINE,
)
_INLINE = re.compile(r"([^\s(\[]+) ?[(\[](.*)[)\]]", re.DOTALL)  # stock({"sku": "A1"}), stock[A1]


def write(turn: Turn) -> Request:
    call, answer = _examples(turn)
    how = [fill(turn.prompts.text_call, example=call)] if turn.tools else []
    how += [turn.prompts.text_thought] if turn.finish else []
    how += [fill(turn.prompts.text_answer, example=answer)]
    messages = transcript(turn, how, partial(rewrite, turn))
    return Request(messages, stop=("\nObservation:",), temperature=turn.temperature, mode="text")


def rewrite(turn: Turn, message: Message) -> str:
    if message.role == "tool":
        return f"Observation: {message.content}"
    if message.calls:
        return spell(message.content, message.calls)
    return spell("", answer=message.content)


def spell(thought: str, made: Sequence[Call] = (), answer: Any = None) -> str:
    """A reply as a model should write it."""
    lines = [f"Thought: {thought}"] if thought else []
    lines += [f"Action: {call.name}\nAction Input: {as_text(call.arguments)}" for call in made]
    lines += [f"Final Answer: {as_text(answer)}"] if answer is not None else []
    return "\n".join(lines)


def read(turn: Turn, text: str) -> Reading | None:
    """Read up to the first Observation: from there on, the model is making things up."""
    thoughts: list[str] = []
    made: list[Call] = []
    action = None
    for label, body in _sections(literals.unfence(text)):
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
    return calls.acting("\n".join(thoughts), made, turn.tools) if made else None


def until_observation(text: str) -> str:
    """The text up to where the model should have stopped for a result."""
    found = (label for label in _labels(text) if _name(label) == "observation")
    return text[: next((label.start() for label in found), None)]


def thought_alone(text: str) -> str:
    """The text, if it holds nothing but thoughts."""
    sections = list(_sections(text))
    if text.startswith("{") or any(label != "thought" for label, _ in sections):
        return ""
    return "\n".join(body for _, body in sections).strip()


def correction(turn: Turn) -> str:
    call, answer = _examples(turn)
    return fill(turn.prompts.unreadable, call=call, answer=answer)


def peek(text: str) -> tuple[str, str]:
    if text.startswith(("`", "{")):  # fenced, or JSON after all: it is read once it is whole
        return "", ""
    thoughts: list[str] = []
    for label, body in _sections(text):
        if label == "final answer":
            return "\n".join(thoughts), body.rstrip("`") if body.strip("*") else ""
        if label != "thought":
            return "\n".join(thoughts), ""
        thoughts += [body] if body else []
    return "\n".join(thoughts)[: -len("### **Final Answer 1**")], ""  # the end may become a label


def _sections(text: str) -> Iterator[tuple[str, str]]:
    name, start = "thought", 0
    for label in _labels(text):
        yield name, _body(text[start : label.start()])
        name, start = _name(label), label.end()
    yield name, _body(text[start:])


def _labels(text: str) -> Iterator[re.Match[str]]:
    """Those inside an action's JSON or inside the answer are only text."""
    position = 0
    while label := _LABEL.search(text, position):
        yield label
        name, position = _name(label), label.end()
        if name == "final answer":
            return
        if name.startswith("action") and text.startswith("{", position):
            position = literals.closing(text, position) or len(text)


def _name(label: re.Match[str]) -> str:
    return label[label.lastindex or 1].casefold().replace("_", " ")


def _body(text: str) -> str:
    """Without the end of a fence that began in an earlier section."""
    text = text.strip()
    return text.removesuffix("```").strip() if text.count("```") % 2 else text


def _action(body: str) -> Call | None:
    if body.startswith(("{", "```")):
        return next(filter(None, map(calls.from_object, literals.find(body))), None)
    if (body.split() or [""])[0].strip("*`.,").lower() in calls.NO_ACTION:
        return None
    if inline := _INLINE.fullmatch(body):
        return Call(inline[1], inline[2])
    name, _, rest = body.partition("\n")
    return Call(name.strip(" *`\r"), rest if rest.lstrip().startswith(("{", "```")) else "")


def _examples(turn: Turn) -> tuple[str, str]:
    before_call, before_answer = example_thoughts(turn)
    return spell(before_call, [example_call(turn)]), spell(before_answer, answer="...")
