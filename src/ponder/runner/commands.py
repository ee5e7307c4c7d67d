"""What a caller can ask a `Runner` to do, and the receipt for a command that was queued."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from ponder.core.events import Step
from ponder.core.messages import ToolSpec
from ponder.core.outcome import Diagnostic
from ponder.core.pauses import Answer, Respond
from ponder.runtime.inbox import Mail
from ponder.runtime.tasks import Attachable, Task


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
    user: str | None = None
    on_busy: str = "reject"
    attachments: Sequence[Attachable] | Attachable = ()
    after: str | None = None
    """Continue the conversation as it was after this run, or from its beginning if this is empty.
    The thread's later runs count only for their side effects. A new thread can name any run."""
    client_tools: Sequence[ToolSpec] = ()
    """Tools that the caller carries out. A call of one pauses the run until it has a result."""
    client_context: str | None = None
    """Like `context`, but from the user's own app, so the model gets it as the user's words."""
    dry_run: bool = False


@dataclass(eq=False)
class Adopt:
    """Start the run of a message from an inbox, whose sender has gone."""

    mail: Mail


@dataclass(eq=False)
class Continue:
    """Go on with a run. `answers` are by pause id."""

    run_id: str
    answers: Mapping[str, Answer] = field(default_factory=dict)
    user: str | None = None
    """The run must be this user's."""
    crashed_only: bool = False
    """Leave the run as it is if it has ended or paused."""


@dataclass(eq=False)
class Fork:
    """Start a run that shares the steps of the run `source` before `at`."""

    source: str
    at: Step | int
    result: Respond | None = None
    thread: str | None = None
    user: str | None = None
    """The source must be this user's. A fork always has the user of its source."""


@dataclass(eq=False)
class Supersede:
    """End a run, and start the one that undoes or restarts it. If that exists, go on with it."""

    run_id: str
    how: Literal["undo", "restart"]
    by: str | None = None
    user: str | None = None
    """The run must be this user's."""


Command: TypeAlias = Begin | Adopt | Continue | Fork | Supersede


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
