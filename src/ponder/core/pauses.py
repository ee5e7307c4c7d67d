"""What a run can wait for, and the answers that let it go on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Any, Literal, TypeAlias

from ponder.core.errors import UsageError
from ponder.core.origins import Origin

PauseKind: TypeAlias = Literal["approval", "question", "review", "wait", "unknown_outcome"]


@dataclass(frozen=True, slots=True)
class Pause:
    """Something that a run waits for. Answer it with `agent.resume(run_id, {id: answer})`."""

    id: str
    run_id: str
    agent: str
    kind: PauseKind
    prompt: str
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    options: tuple[str, ...] = ()
    """Suggested answers to a question."""
    deadline: datetime | None = None
    """After this, resuming without an answer goes on with the default."""
    user: str | None = None
    """Whom the run belongs to."""
    thread: str | None = None
    """The run's thread, if it has one."""
    staff: bool = True
    """False for what the run's own user may answer: a question, or a tool's `approver="user"`."""
    sources: tuple[Origin, ...] = ()
    """For the approval of a tool call: where each value in its arguments came from."""
    schema: dict[str, Any] | None = None
    """For a question that is a form, as an MCP server's can be: the JSON Schema of the answer."""


@dataclass(frozen=True, slots=True)
class Approve:
    """Approve a tool call or a review. Any `arguments` replace the call's own of those names."""

    arguments: Mapping[str, Any] | None = None
    _: KW_ONLY
    by: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.arguments, Mapping | None):
            raise UsageError(f"Approve takes a dict of arguments, not {self.arguments!r}, and by=.")


@dataclass(frozen=True, slots=True)
class Reject:
    """Decline a tool call, a review or a question. The model is told so, with the reason."""

    reason: str | None = None
    _: KW_ONLY
    by: str | None = None


@dataclass(frozen=True, slots=True)
class Respond:
    """Answer a question, replace what is under review, or stand in for a tool's result."""

    value: Any
    _: KW_ONLY
    by: str | None = None


@dataclass(frozen=True, slots=True)
class Retry:
    """Run a tool again although its first attempt may have taken effect."""

    _: KW_ONLY
    by: str | None = None


Answer: TypeAlias = Approve | Reject | Respond | Retry

ANSWERS: dict[PauseKind, tuple[type[Answer], ...]] = {
    "approval": (Approve, Reject, Respond),
    "question": (Respond, Reject),
    "review": (Approve, Reject, Respond),
    "wait": (Approve,),
    "unknown_outcome": (Retry, Respond, Reject),
}
