"""Reading a task or a history that a caller gives as a list of messages, and its attachments."""

from __future__ import annotations

import asyncio
import os
from base64 import b64decode
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from ponder.calling import settle
from ponder.core.errors import UsageError
from ponder.core.messages import Attachment, Call, Image, Message

Task: TypeAlias = str | Sequence[Message | Mapping[str, Any]]
"""Text, or messages: Ponder's own, or dicts in the form of OpenAI's Chat Completions."""

Attachable: TypeAlias = os.PathLike[str] | Attachment | Image
"""What can come with a task. Text is never taken for a path or a URL."""

MAX_ATTACHMENTS = 100  # in one task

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


async def read_task(
    task: Task, attachments: Sequence[Attachable] | Attachable, limit: int | None
) -> list[Message]:
    """A task as messages, with `attachments` on the last user message and every file read.

    Raises `UsageError` for a file that no model could read, or if all exceed `limit` bytes.
    """
    messages = read_messages(task)
    if attachments:
        asked = [i for i, message in enumerate(messages) if message.role == "user"]
        if not asked:
            raise UsageError("Attachments need a user message to come with.")
        alone = isinstance(attachments, os.PathLike | Attachment | Image | str | bytes)
        given: Any = [attachments] if alone else attachments
        last = messages[asked[-1]]
        messages[asked[-1]] = replace(last, files=(*last.files, *given))
    return await read_files(messages, limit)


async def read_files(messages: list[Message], limit: int | None = None) -> list[Message]:
    """Messages with their files read, off the event loop. Those that are images join `images`."""
    if not (files := [file for message in messages for file in message.files]):
        return messages
    if len(files) > MAX_ATTACHMENTS:
        raise UsageError(f"A task can have {MAX_ATTACHMENTS} attachments, not {len(files):,}.")
    if role := next((m.role for m in messages if m.files and m.role != "user"), None):
        raise UsageError(f"Only a user's message can have files, and this one's role is {role!r}.")

    def read_all() -> list[Message]:
        size = sum(map(_size, files))
        if limit and size > limit:
            raise UsageError(
                f"The attachments take {size:,} bytes, and the limit is {limit:,}. "
                "Send less, or raise Limits(task_bytes=)."
            )
        return [_with_files_read(message) if message.files else message for message in messages]

    try:
        return await asyncio.to_thread(read_all)
    except OSError as error:
        raise UsageError(f"Can't read the attachment {error.filename}: {error.strerror}.") from None


def _size(file: object) -> int:
    match file:
        case Attachment():
            return len(file.data or file.text or "")
        case Image():
            return len(file.source)
        case os.PathLike():
            size = Path(file).stat().st_size
            if not Path(file).is_file():  # a pipe or a device may never end
                raise UsageError(f"The attachment {os.fspath(file)} is not a file.")
            return size
    raise UsageError(
        f"An attachment is a pathlib.Path, an Attachment or an Image, not a {type(file).__name__}. "
        "Text is never opened as a path, since it may come from a user or a model."
    )


def _with_files_read(message: Message) -> Message:
    from ponder.core.files import read

    images, files, given = [*message.images], [], list[Any](message.files)
    for file in given:
        if isinstance(file, os.PathLike):
            file = Attachment(Path(file).read_bytes(), name=Path(file).name)
        if isinstance(item := read(file) if isinstance(file, Attachment) else file, Image):
            images.append(item)
        else:
            files.append(item)
    return replace(message, images=tuple(images), files=tuple(files))


def _from_dict(data: Mapping[str, Any]) -> Message:
    content = data.get("content") or ""
    parts: list[Any] = [{"text": content}] if isinstance(content, str) else content
    calls = (
        settle(Call(c["function"]["name"], c["function"].get("arguments"), c["id"]), ())
        for c in data.get("tool_calls") or ()
    )
    role: Any = _ROLES[data["role"]]
    read = [*map(_from_part, parts)]
    return Message(
        role,
        "\n".join(part for part in read if not isinstance(part, Image | Attachment)),
        tuple(calls),
        tuple(part for part in read if isinstance(part, Image)),
        files=tuple(part for part in read if isinstance(part, Attachment)),
        call_id=data.get("tool_call_id", ""),
    )


def _from_part(part: Mapping[str, Any]) -> str | Image | Attachment:
    """A content part of Chat Completions, or of the Responses API."""
    if "image_url" in part:
        url = part["image_url"]
        return Image(url if isinstance(url, str) else url["url"])
    if part.get("type") not in ("file", "input_file"):
        return part["text"]  # type: ignore[no-any-return]
    file = part.get("file", part)
    if not file.get("file_data"):
        raise UsageError("A file part needs `file_data`. Ponder fetches no file by its id or URL.")
    header, _, data = file["file_data"].rpartition(";base64,")
    try:
        content = b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise UsageError("A part's `file_data` must be base64, or a base64 data: URL.") from None
    return Attachment(content, header.removeprefix("data:"), file.get("filename") or "")
