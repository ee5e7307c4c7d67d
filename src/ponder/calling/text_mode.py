"""Text mode: Thought, Action, Action Input and Observation lines."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from ponder.calling import calls, literals
from ponder.calling.prompted import transcript
from ponder.calling.turn import Reading, Turn
from ponder.core.codec import as_text
from ponder.core.messages import Call, Message
from ponder.core.model import Request
from ponder.core.prompts import fill

_LABEL = re.compile(
    r"(?:^[ \t#*]{0,8}(thought|action[ _]input|action|observation|final answer)"
    r"|(?<=[.!] )((?-i:Action|Final Answer))|(?<= )((?-i:Action Input)))"
    r"(?: ?\d{1,3})?\*{0,2}:(?:\*\*(?=\s))?",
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
    for label, body in _sections(literals.unfence(text)):
        if label == "observation" or (label == "final answer" and made):
            break
        if label == "final answer":
            return Reading("\n".join(thoughts), done=True, answer=body) if body else None
        body = body.removesuffix("```").strip() if body.count("```") % 2 else body
        if label == "thought" and body:
            thoughts.append(body)
        elif label == "action" and (action := _action(body)):
            made.append(action)
        elif label == "action input" and made:
            made[-1] = Call(made[-1].name, body)
    return calls.acting("\n".join(thoughts), made, turn.tools) if made else None


def thought_alone(text: str) -> str:
    """The text, if it holds nothing but thoughts."""
    sections = list(_sections(text))
    if any(label != "thought" for label, _ in sections):
        return ""
    return "\n".join(body for _, body in sections).strip()


def correction(turn: Turn) -> str:
    call, answer = _examples(turn)
    return fill(turn.prompts.unreadable, call=call, answer=answer)


def peek(text: str) -> tuple[str, str]:
    thoughts: list[str] = []
    for label, body in _sections(text):
        if label == "final answer":
            return "\n".join(thoughts), body
        if label != "thought":
            return "\n".join(thoughts), ""
        thoughts += [body] if body else []
    return "\n".join(thoughts)[: -len("**Final Answer 1**")], ""  # the end may become a label


def _sections(text: str) -> Iterator[tuple[str, str]]:
    label, start = "thought", 0
    for found in _LABEL.finditer(text):
        yield label, text[start : found.start()].strip()
        label, start = found[found.lastindex or 1].lower().replace("_", " "), found.end()
        if label == "final answer":  # it runs to the end, whatever it contains
            break
    yield label, text[start:].strip()


def _action(body: str) -> Call | None:
    if body.startswith(("{", "```")):
        return next(filter(None, map(calls.from_object, literals.find(body))), None)
    if body.partition(" ")[0].strip(" *`.,").lower() in calls.NO_ACTION:
        return None
    if inline := _INLINE.fullmatch(body):
        return Call(inline[1], inline[2])
    return Call(body.partition("\n")[0].strip(" *`"), "")


def _examples(turn: Turn) -> tuple[str, str]:
    thought = "..." if turn.thought else ""
    return spell(thought, [Call("TOOL", {"PARAMETER": "VALUE"})]), spell(thought, answer="...")
