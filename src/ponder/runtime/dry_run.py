"""A dry run: its reads run, and its writes are recorded and not made."""

from __future__ import annotations

import re
from typing import Any

from ponder.core.errors import ToolError, UsageError
from ponder.core.model import Model
from ponder.core.prompts import Prompts
from ponder.journal.records import Result
from ponder.tools import Tool, ToolContext

# Providers' tools that only look something up, or work in a sandbox.
_READS = re.compile(
    r"search|fetch|url_?context|maps|code_?(execution|interpreter)|image_generation", re.IGNORECASE
)


def holds_back(tool: Tool) -> bool:
    """Whether a tool is taken for a write. One that a person must approve may well be one."""
    return tool.is_write or (bool(tool.approval) and tool.writes is None and not tool.scoped)


def check_model(model: Model) -> None:
    """Refuse a model whose provider could make a write for it, since nothing holds that back."""
    for each in getattr(model, "provider_tools", ()):
        for kind in [each["type"]] if "type" in each else each:
            if not _READS.search(str(kind)):
                raise UsageError(
                    f"The provider of {model.name} runs the tool {kind!r} itself, so its writes "
                    "can't be held back. For a dry run or a backtest, leave it out of "
                    "provider_tools=."
                )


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
