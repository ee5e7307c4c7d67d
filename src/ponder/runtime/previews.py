"""Results too large for the context: the model gets the first page, and a tool to read on."""

from __future__ import annotations

from dataclasses import replace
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
    "Read more of a long result, from an offset or from where a text is next found.",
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
            for record in journal.of_kind("result")
            if _id(record["key"]) == id
        )
        earlier = (m for m in (*frame.history, *frame.task) if _id(m.ref) == id)
        message = next(results, None) or next(earlier, None)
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
    footer = fill(prompts.preview, start=start, end=end, size=total, id=_id(message.ref))
    return f"{text}\n{footer}"


def _slack(message: Message, prompts: Prompts) -> int:
    """A page that was read on has a footer of its own, and is not to be cut again."""
    return len(prompts.preview) + 50 if message.tool == READER.name else 0


def _id(ref: str) -> str:
    return "r" + digest(ref, size=4)
