"""A dry run: its reads run, and its writes are recorded and not made."""

from __future__ import annotations

from typing import Any

from ponder.core.errors import ToolError
from ponder.core.prompts import Prompts
from ponder.journal.records import Result
from ponder.tools import Tool, ToolContext


def holds_back(tool: Tool) -> bool:
    """Whether a tool is taken for a write. One that a person must approve may well be one."""
    return tool.is_write or (bool(tool.approval) and tool.writes is None and not tool.scoped)


def rehearsed(prompts: Prompts) -> Result:
    return Result(value=prompts.rehearsed, rehearsed=True)


class Watchful(ToolContext[Any]):
    """The context of a repeatable tool that does not say whether it writes.

    Only a write needs an idempotency key, so the tool is stopped as it asks for that.
    """

    stopped = False

    def __getattribute__(self, name: str) -> Any:
        if name == "idempotency_key":
            object.__setattr__(self, "stopped", True)
            raise ToolError("A dry run makes no writes.")
        return super().__getattribute__(name)
