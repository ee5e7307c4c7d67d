"""How a run ended."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from ponder.core.codec import encode, plain
from ponder.core.deferred import Deferred
from ponder.core.errors import RunError
from ponder.core.events import Event, ModelCall, Step
from ponder.core.messages import Json, Message
from ponder.core.passages import Passage
from ponder.core.pauses import Pause
from ponder.core.usage import Usage

T = TypeVar("T", covariant=True)
Status: TypeAlias = Literal["ok", "paused", "stopped", "error"]


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """Something that the developer should know about a run."""

    code: str
    level: Literal["info", "warning", "error"]
    message: str
    remedy: str


@dataclass(frozen=True, slots=True)
class PlanStep:
    id: str
    description: str
    status: Literal["pending", "done", "failed", "skipped"] = "pending"
    needs: tuple[str, ...] = ()
    tool: str | None = None
    result: Any = None
    error: str | None = None
    time: float | None = None
    """When it began, in seconds since the epoch."""
    seconds: float | None = None


@dataclass(frozen=True, kw_only=True)
class Outcome(Generic[T]):
    status: Status
    output: T | None = None
    """The answer; in a stopped run, the best so far."""
    stop_reason: str | None = None
    """A word for why the status is not `ok`, such as "max_steps", "loop" or "model_error"."""
    error: str | None = None
    run_id: str
    thread: str | None = None
    agent: str
    engine: str
    pauses: list[Pause] = field(default_factory=list)
    usage: Deferred[Usage] = field(default=Deferred(Usage))
    seconds: float = 0.0
    """Time spent running; pauses don't count."""
    diagnostics: list[Diagnostic] = field(default_factory=list)
    sources: dict[int, Passage] = field(default_factory=dict, repr=False)
    """Retrieved passages, by the numbers that the model cites them with."""
    trace: Deferred[list[Event]] = field(default=Deferred(list), repr=False)
    """Every event but the deltas, from the start of the run."""
    messages: Deferred[list[Message]] = field(default=Deferred(list), repr=False)
    """The conversation so far: the thread's history, then this run's part in it."""
    exception: BaseException | None = field(default=None, repr=False, compare=False)
    """What caused an error, in the process where it happened."""

    @property
    def steps(self) -> list[Step]:
        return [event for event in self.trace if isinstance(event, Step)]

    @property
    def model_calls(self) -> list[ModelCall]:
        return [event for event in self.trace if isinstance(event, ModelCall)]

    @property
    def plan(self) -> list[PlanStep]:
        """Each planned step as it last stood. With nested plans, the outermost."""
        updates = [s for s in self.steps if s.type == "plan" and isinstance(s.result, list)]
        rows = {
            row["id"]: row for s in updates if s.parent == updates[0].parent for row in s.result
        }
        return [PlanStep(**row | {"needs": tuple(row.get("needs", ()))}) for row in rows.values()]

    @property
    def answers(self) -> dict[str, Any]:
        """The last answer of each sub-agent, by its name. An engine that is handed work, such as
        a plan's executor, goes by the name of its agent."""
        responses = (s for s in self.steps if s.type == "response" and s.parent)
        return {step.agent: step.result for step in responses}

    def results(self, tool: str) -> list[Any]:
        """What a tool returned, each time that it succeeded, sub-agents' calls included."""
        found = (s for s in self.steps if s.type == "tool_result" and s.tool == tool)
        return [step.result for step in found if step.error is None]

    def raise_for_status(self) -> Outcome[T]:
        """Raise `RunError` unless the status is `ok`."""
        if self.status != "ok":
            why = self.error or self.stop_reason
            raise RunError(f"Run {self.run_id} is {self.status}: {why}", self) from self.exception
        return self

    def to_dict(self) -> Json:
        """The outcome as plain JSON data, with `steps` and `plan` in place of the trace."""
        left_out = ("trace", "messages", "exception")
        names = [f.name for f in fields(self) if f.name not in left_out] + ["steps", "plan"]
        return {name: plain(encode(getattr(self, name))) for name in names}
