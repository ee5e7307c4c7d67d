"""What passes between a run and a tool while its call is under way: progress, and questions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

from ponder.core.errors import ToolError
from ponder.core.messages import Json
from ponder.core.pauses import Answer

Report: TypeAlias = Callable[[float, float | None, str], None]
"""Takes how much is done, of what total, and a message. Any thread may call it."""


@dataclass(frozen=True, slots=True)
class LiveCall:
    """The call that is under way, as an adapter to another process needs to know it."""

    function: Callable[..., Any]
    """That of the tool which was called. Only it may ask, since only it is called again."""
    report: Report
    answers: Sequence[tuple[Any, Answer]] | None = None
    """The `state` of each question so far, with its answer. None if nobody can be asked."""
    may_restart: bool = False
    """Whether to begin anew is allowed: the tool is repeatable, or a person said to retry."""


LIVE: ContextVar[LiveCall | None] = ContextVar("live", default=None)


class InputNeeded(ToolError):
    """A tool needs a person's answer. The run pauses, and then calls it again with that."""

    def __init__(self, prompt: str, options: Sequence[str], schema: Json | None, state: Any):
        super().__init__(prompt)
        self.prompt, self.options, self.schema, self.state = prompt, options, schema, state
