"""What a run is asked to do, as callers write it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from pydantic import BaseModel

from ponder.calling import settle
from ponder.core.codec import encode
from ponder.core.errors import UsageError
from ponder.core.messages import Call, Image, Json, Message
from ponder.runtime.records import write_message

Task: TypeAlias = str | Sequence[Message | Mapping[str, Any]]
"""Text, or messages: Ponder's own, or dicts in the form of OpenAI's Chat Completions."""

_ROLES = {"developer": "system"} | {role: role for role in ("system", "user", "assistant", "tool")}


def as_messages(task: Task) -> list[Message]:
    messages = read_messages(task)
    if not any(m.role == "user" and (m.content.strip() or m.images) for m in messages):
        raise UsageError("The task is empty.")
    return messages


def read_messages(task: Task) -> list[Message]:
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


def write_task(task: Task, thread: str | None, context: Any, documents: Any) -> Json:
    """The fields of a start record that say what to do."""
    if thread is not None and not (isinstance(thread, str) and thread):
        raise UsageError(f"A thread's name is text that is not empty, not {thread!r}.")
    return {
        "messages": [write_message(message) for message in as_messages(task)],
        "thread": thread,
        "context": encode(context),
        "documents": None if documents is None else encode(_as_list(documents)),
    }


def _as_list(documents: Any) -> list[Any]:
    one = isinstance(documents, str | bytes | Mapping | BaseModel)
    return list(documents) if isinstance(documents, Iterable) and not one else [documents]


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
