"""What a caller can ask a `Runner` to do, and the receipt for a command that was queued."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ponder.core.events import Step
from ponder.core.outcome import Diagnostic
from ponder.core.pauses import Answer, Respond
from ponder.runtime.tasks import Task


@dataclass(eq=False)
class Begin:
    """Start a run. Sent again with the same `run_id`, it stands for the run that it started."""

    task: Task
    run_id: str | None = None
    thread: str | None = None
    context: Any = None
    documents: list[Any] | None = None
    strict: bool = False
    on_pending: str = "refuse"


@dataclass(eq=False)
class Continue:
    """Go on with a run. `answers` are by pause id."""

    run_id: str
    answers: Mapping[str, Answer] = field(default_factory=dict)


@dataclass(eq=False)
class Fork:
    """Start a run that shares the steps of the run `source` before `at`."""

    source: str
    at: Step | int
    result: Respond | None = None
    thread: str | None = None


Command: TypeAlias = Begin | Continue | Fork


@dataclass(frozen=True, slots=True)
class Receipt:
    """What came of queueing a run or handing in answers."""

    run_id: str
    position: int
    """Where in the journal the events from here on begin."""
    diagnostics: list[Diagnostic]
    """An `already_answered` for each answer that came too late."""
    overruled: bool = False
    """Every answer lost to a different one that was given earlier."""
