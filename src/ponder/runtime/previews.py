"""Results too large for the context: the model gets the first page, and a tool to read on."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING

from ponder.core.errors import ToolError
from ponder.core.messages import Message, ToolSpec
from ponder.core.prompts import Prompts, fill
from ponder.runtime.records import digest, effect_of, result_message
from ponder.runtime.spec import BUILT_IN
from ponder.tools import Tool

if TYPE_CHECKING:
    from ponder.runtime.scope import Scope

SMALLEST_PAGE, LARGEST_PAGE = 200, 24_000  # characters

READER = ToolSpec(
    "read_result",
    Prompts.read_result,
    {
        "type": "object",
        "properties": {
            "id": {"type": "string"},
            "offset": {"type": "integer"},
            "find": {"type": "string"},
        },
        "required": ["id"],
        "additionalProperties": False,
    },
)


@lru_cache(maxsize=8)
def reader_spec(description: str) -> ToolSpec:
    return replace(READER, description=description)


def page_size(context: int | None) -> int:
    """About a sixth of the context."""
    return min(LARGEST_PAGE, context // 2) if context else LARGEST_PAGE


def preview(message: Message, page: int, prompts: Prompts) -> Message:
    if message.role != "tool" or len(message.content) <= page + _slack(message, prompts):
        return message
    if page not in message.cache:
        message.cache[page] = replace(message, content=_page(message, 0, page, prompts))
    shortened: Message = message.cache[page]
    return shortened


def reader(scope: Scope) -> Tool:
    """The tool that reads on, over this run's results and those in its thread."""

    async def read(id: str, offset: int = 0, find: str = "") -> str:
        journal, frame = scope.journal, scope.frame
        results = (
            result_message(journal[effect_of(record["key"])], record, record["key"])
            for record in reversed(list(journal.of_kind("result")))
        )
        known = chain(results, frame.history, frame.task)
        message = next((m for m in known if m.role == "tool" and _id(m) == id), None)
        if message is None:
            raise ToolError(f"No result has the id {id!r}.")
        start = message.content.find(find, max(offset, 0))
        if not 0 <= start < len(message.content):
            raise ToolError(f"Nothing found: the result has {len(message.content)} characters.")
        return _page(message, start, scope.page, frame.spec.prompts)

    return Tool(READER.name, READER.parameters, read, repeatable=True, category=BUILT_IN)


def _page(message: Message, start: int, size: int, prompts: Prompts) -> str:
    text, total = message.content[start : start + size], len(message.content)
    end = start + len(text)
    if end == total:
        return text
    footer = fill(prompts.preview, start=start, end=end, size=total, id=_id(message))
    return f"{text}\n{footer}"


def _slack(message: Message, prompts: Prompts) -> int:
    """A page that was read on has a footer of its own, and is not to be cut again."""
    return len(prompts.preview) + 50 if message.tool == READER.name else 0


def _id(message: Message) -> str:
    """By content, so that an id from an earlier run of the thread still means the same text."""
    return "r" + digest(message.content, size=4)
