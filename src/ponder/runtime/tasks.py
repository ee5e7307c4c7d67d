"""Reading a task or a history that a caller gives as a list of messages."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from ponder.calling import settle
from ponder.core.errors import UsageError
from ponder.core.messages import Call, Image, Message

Task: TypeAlias = str | Sequence[Message | Mapping[str, Any]]
"""Text, or messages: Ponder's own, or dicts in the form of OpenAI's Chat Completions."""

_ROLES = {"developer": "system"} | {role: role for role in ("system", "user", "assistant", "tool")}


def read_messages(task: Task) -> list[Message]:
    """A task or a history as Ponder's messages. Raises `UsageError` if it has another form."""
    if isinstance(task, str | Message | Mapping):
        task = [Message("user", task) if isinstance(task, str) else task]
    try:
        messages = [each if isinstance(each, Message) else _from_dict(each) for each in task]
    except (KeyError, TypeError, AttributeError) as error:
        raise UsageError(
            'A task is text, or a list of messages such as {"role": "user", "content": "Hello"}.'
        ) from error
    tools: dict[str, str] = {}  # by call id: imported results don't say which tool they are from
    for index, message in enumerate(messages):
        tools |= {call.id: call.name for call in message.calls}
        if message.role == "tool" and not message.tool:
            messages[index] = replace(message, tool=tools.get(message.call_id, ""))
    return messages


def _from_dict(data: Mapping[str, Any]) -> Message:
    content = data.get("content") or ""
    parts: list[Any] = [{"text": content}] if isinstance(content, str) else content
    calls = (
        settle(Call(c["function"]["name"], c["function"].get("arguments"), c["id"]), ())
        for c in data.get("tool_calls") or ()
    )
    role: Any = _ROLES[data["role"]]
    return Message(
        role,
        "\n".join(part["text"] for part in parts if "image_url" not in part),
        tuple(calls),
        tuple(Image(part["image_url"]["url"]) for part in parts if "image_url" in part),
        call_id=data.get("tool_call_id", ""),
    )
