"""What the json and text modes share: tools in the prompt, and results as user messages."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

from ponder.calling.native import with_system
from ponder.calling.turn import Turn
from ponder.core.messages import Call, Message, ToolSpec
from ponder.core.prompts import fill
from ponder.core.schema import sketch, sketch_fields

PLACEHOLDER = "..."


def transcript(
    turn: Turn, how_to_reply: Sequence[str], rewrite: Callable[[Message], str]
) -> Sequence[Message]:
    """The turn's messages as plain text, for a model that has no place for tools."""
    listing = "\n".join(map(_describe, turn.tools))
    parts = [fill(turn.prompts.tools, tools=listing)] if turn.tools else []
    parts.append("\n".join(how_to_reply))
    if turn.output:
        parts.append(fill(turn.prompts.output, shape=sketch(turn.output, notes=True)))
    return with_system(flatten(turn.messages, rewrite), "\n\n".join(parts))


def example_call(turn: Turn) -> Call:
    """A real tool, since a small model copies placeholders. So it leans towards the first one."""
    if not turn.tools:
        return Call("TOOL")
    first = turn.tools[0]
    return Call(first.name, dict.fromkeys(first.parameters.get("required", ()), PLACEHOLDER))


def example_thoughts(turn: Turn) -> tuple[str, str]:
    return (
        (turn.prompts.thought_before_call, turn.prompts.thought_before_answer)
        if turn.thought
        else ("", "")
    )


def flatten(messages: Sequence[Message], rewrite: Callable[[Message], str]) -> list[Message]:
    plain = (_plain(message, rewrite) for message in messages)
    # Some chat templates insist that the roles alternate.
    return [_merge(list(run)) for _, run in groupby(plain, key=lambda message: message.role)]


def _plain(message: Message, rewrite: Callable[[Message], str]) -> Message:
    if message.role in ("system", "user") or message.interim:
        return message
    role = "user" if message.role == "tool" else message.role
    return Message(role, rewrite(message), images=message.images)


def _merge(messages: list[Message]) -> Message:
    if len(messages) == 1:
        return messages[0]
    images = tuple(image for message in messages for image in message.images)
    return replace(messages[0], content="\n\n".join(m.content for m in messages), images=images)


def _describe(tool: ToolSpec) -> str:
    if "line" not in tool.cache:
        line = f"- {tool.name}({sketch_fields(tool.parameters, notes=True)})"
        tool.cache["line"] = f"{line}: {tool.description}" if tool.description else line
    return str(tool.cache["line"])
