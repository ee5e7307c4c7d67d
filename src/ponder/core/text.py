"""Rewriting and shortening the text in values and messages."""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ponder.core.codec import decode, dumps, preserve
from ponder.core.messages import Attachment, Json, Message
from ponder.core.prompts import Prompts, fill

READ_RESULT = "read_result"
"""The name of the tool with which a model reads on in a long result."""

LARGE_PAGE = 50_000  # characters

_HOLDING_TEXT = ("object", "frame", "tuple", "map", "set", "text", "artifact")
_FIELD = re.compile(r"[A-Za-z_]+\d?")
_QUOTED = re.compile(r'"((?:[^"\\\n]|\\.)*+)("?)')  # a page of a result can end inside one


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to every string in a value, at any depth.

    That includes the keys of dicts, unless they are only letters and underscores, like a field's.

    If nothing changes, the value itself is returned. Otherwise models and dataclasses come back
    as dicts, which a hook can return as they are: Ponder gives them their type again.
    """
    if isinstance(value, str):
        return change(value)
    data = preserve(value)
    changed = _map_stored(data, change)
    return value if changed == data else decode(changed)


def _map_stored(data: Any, change: Callable[[str], str]) -> Any:
    if isinstance(data, list):
        return [_map_stored(item, change) for item in data]
    if not isinstance(data, dict):
        return change(data) if isinstance(data, str) else data
    if "$" not in data:
        return distinct(
            (key if _FIELD.fullmatch(key) else change(key), _map_stored(item, change))
            for key, item in data.items()
        )
    parts = ("v", "state") if data["$"] in _HOLDING_TEXT else ()  # a date's text is not prose
    return data | {part: _map_stored(data[part], change) for part in parts if part in data}


def distinct(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A dict in which keys that were masked alike are numbered, so that no item is lost."""
    items, seen = dict[str, Any](), Counter[str]()
    for key, item in pairs:
        seen[key] += 1
        items[key if seen[key] == 1 else f"{key} ({seen[key]})"] = item
    return items


def map_content(text: str, change: Callable[[str], str]) -> str:
    """Apply `change` to a message's text, and first to each JSON string in it that has escapes.

    In JSON a line break ends in the letter n, which would hide the start of a word from a pattern.
    """

    def unescaped(found: re.Match[str]) -> str:
        try:
            said = json.loads(f'"{found[1]}"') if "\\" in found[1] else None
        except ValueError:
            said = None
        if said is None or (changed := change(said)) == said:
            return found[0]
        return json.dumps(changed, ensure_ascii=False)[:-1] + found[2]

    return change(_QUOTED.sub(unescaped, text) if "\\" in text else text)


def map_message(message: Message, change: Callable[[str], str]) -> Message:
    """Apply `change` to a message's text, reasoning, call arguments and attachments."""
    texts = message.content, message.reasoning
    content, reasoning = (text and map_content(text, change) for text in texts)
    calls = tuple(
        replace(c, arguments=map_text(c.arguments, change), error=c.error and change(c.error))
        for c in message.calls
    )
    files = tuple(file.map_text(partial(map_content, change=change)) for file in message.files)
    images = tuple(replace(i, name=change(i.name)) if i.name else i for i in message.images)
    parts: Json = {"content": content, "reasoning": reasoning, "calls": calls}
    parts |= {"files": files, "images": images}
    if all(getattr(message, name) == part for name, part in parts.items()):
        return message  # with its cached encodings
    # The provider's own form and the stored record both hold the text as it was.
    return replace(message, **parts, opaque=None, ref="")


def clip(text: str, length: int = 6000) -> str:
    """The start of a text, with a note of how much is left out."""
    return f"{text[:length]} [{len(text) - length} more characters]" if len(text) > length else text


def preview(message: Message, size: int, prompts: Prompts) -> Message:
    """A message with a tool result, or each file, that is longer than `size` as its first page."""
    if message.files:
        if size not in message.cache:
            files = tuple(first_page(file, size, prompts) for file in message.files)
            message.cache[size] = replace(message, files=files)
        return message.cache[size]  # type: ignore[no-any-return]
    # A page that the model read on to has a footer of its own, and is not cut again.
    slack = len(prompts.preview) + 50 if message.tool == READ_RESULT else 0
    if message.role != "tool" or len(message.content) <= size + slack:
        return message
    if size not in message.cache:
        message.cache[size] = replace(message, content=page(message, 0, size, prompts))
    shortened: Message = message.cache[size]
    return shortened


def first_page(file: Attachment, size: int, prompts: Prompts) -> Attachment:
    """A file as text alone, and no more of it than a page. One that has no text stays as it is."""
    if not file.text:
        return file
    # A file stays in its thread, so it must leave a large window room for the turns that follow.
    size = min(size, max(LARGE_PAGE, size // 2))
    return replace(file, data=b"", text=page(Message("tool", file.text), 0, size, prompts))


def pageable(messages: Iterable[Message]) -> Iterator[Message]:
    """All that a model can read on in: tool results, and each file's text as if it were one."""
    for message in messages:
        yield from [message] if message.role == "tool" else ()
        yield from (Message("tool", file.text) for file in message.files if file.text)


def names_attached(message: Message) -> tuple[str, ...]:
    """The names of a message's images and files."""
    images = (image.name or "image" for image in message.images)
    return (*images, *(file.name or "attachment" for file in message.files))


def page(message: Message, start: int, size: int, prompts: Prompts) -> str:
    """One page of a result, with a footer that tells the model how to get the next."""
    text, total = message.content[start : start + size], len(message.content)
    end = start + len(text)
    if end == total:
        return text
    footer = fill(prompts.preview, start=start, end=end, size=total, id=result_id(message))
    return f"{text}\n{footer}"


def result_id(message: Message) -> str:
    """A hash of the content, so that an id from an earlier run still means the same text."""
    return "r" + hashlib.blake2b(dumps([message.content]), digest_size=4).hexdigest()
