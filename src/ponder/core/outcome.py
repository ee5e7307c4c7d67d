"""How a run ended."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from html import escape
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar

from ponder.core.artifacts import Artifact
from ponder.core.codec import as_data, as_text
from ponder.core.errors import RunError
from ponder.core.events import Event, ModelCall, Step
from ponder.core.figures import Figure
from ponder.core.messages import Json, Message
from ponder.core.passages import Passage
from ponder.core.pauses import Pause
from ponder.core.usage import Usage

T = TypeVar("T", covariant=True)
Status: TypeAlias = Literal["ok", "paused", "stopped", "error"]
WriteStatus: TypeAlias = Literal["made", "unknown", "undone", "rehearsed"]


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """Something that the developer should know about a run."""

    code: str
    """A stable word for the kind of finding, such as "context_trimmed"."""
    level: Literal["info", "warning", "error"]
    """How serious it is. In a strict run, a diagnostic of level "error" ends the run."""
    message: str
    """What happened."""
    remedy: str
    """What the developer can do about it."""


@dataclass(frozen=True, slots=True)
class PlanStep:
    """One step of a plan, with its result or error once it has run."""

    id: str
    """The id that the planner gave the step."""
    description: str
    """What the step is to do, in the planner's words."""
    status: Literal["pending", "done", "failed", "skipped"] = "pending"
    """How far the step got."""
    needs: tuple[str, ...] = ()
    """The ids of the steps that must be done before this one."""
    tool: str | None = None
    """The tool that the step calls directly, or None if an executor works on it."""
    result: Any = None
    """What the step returned, if it is done."""
    error: str | None = None
    """Why the step failed, if it did."""
    time: float | None = None
    """When it began, in seconds since the epoch."""
    seconds: float | None = None
    """How long the step took."""
    arguments: dict[str, Any] | None = None
    """Those of the tool's call, as planned: a reference to another step is not filled in."""


@dataclass(frozen=True, slots=True)
class Write:
    """A tool call that changed something, or in a dry run would have."""

    tool: str
    """The tool's name."""
    arguments: Json
    """The arguments that ran, after hooks and a person's edits."""
    agent: str
    """The agent that made the call."""
    status: WriteStatus = "made"
    """It is "unknown" if the call, or its undo, was interrupted, and "rehearsed" in a dry run."""
    reason: str | None = None
    """Why an undo has left it standing, or why its status is unknown."""


@dataclass(frozen=True, kw_only=True)
class Outcome(Generic[T]):
    """The result of running or resuming an agent. Check `status` first.

    With "ok", `output` is the answer. With "paused", answer the `pauses` through `Agent.resume`.
    With "stopped", the run ended early and `output` is the best answer so far, if there is one.
    With "error", `error` says why. A run raises only for a mistake in the calling program.
    """

    status: Status
    """How the run ended: "ok", "paused", "stopped" or "error"."""
    output: T | None = None
    """The answer; in a stopped run, the best so far."""
    stop_reason: str | None = None
    """A word for why the status is not `ok`, such as "max_steps", "loop" or "model_error"."""
    error: str | None = None
    """The error message, if the status is "error"."""
    run_id: str
    """The id with which to resume, fork or replay the run."""
    thread: str | None = None
    """The name of the run's thread, if it has one."""
    user: str | None = None
    """Whom the run belongs to."""
    agent: str
    """The name of the agent that answered, which after a handoff is the one that took over."""
    engine: str
    """The name of the agent's engine."""
    pauses: list[Pause] = field(default_factory=list)
    """The approvals and questions that the run waits for."""
    usage: Usage = field(default_factory=Usage)
    """The model calls, tokens and cost of the whole run, its sub-agents included."""
    seconds: float = 0.0
    """Time spent running; pauses don't count."""
    diagnostics: list[Diagnostic] = field(default_factory=list)
    """Warnings and notes for the developer, whatever the status."""
    sources: dict[int, Passage] = field(default_factory=dict, repr=False)
    """Retrieved passages, by the numbers that the model cites them with."""
    artifacts: list[Artifact] = field(default_factory=list, repr=False)
    """The files that tools made for the user, such as charts, sub-agents' included."""
    writes: list[Write] = field(default_factory=list, repr=False)
    """The calls that changed something, sub-agents' included. In an undo, those of the run that
    it undoes."""
    figures: list[Figure] = field(default_factory=list, repr=False)
    """Each number in the output, with the result or input that it came from."""
    trace: list[Event] = field(default_factory=list, repr=False)
    """Every event but the deltas, from the start of the run."""
    messages: list[Message] = field(default_factory=list, repr=False)
    """The conversation so far: the thread's history, then this run's part in it."""
    exception: BaseException | None = field(default=None, repr=False, compare=False)
    """What caused an error, in the process where it happened."""

    if not TYPE_CHECKING:  # or a misspelt field would pass a type check

        def __getattr__(self, name):
            """Compute a field that was left out until it is read, because it is costly."""
            if name not in vars(self).get("_deferred", ()):
                raise AttributeError(f"'Outcome' object has no attribute {name!r}")
            return vars(self).setdefault(name, self._deferred[name]())

    @property
    def steps(self) -> list[Step]:
        """The thoughts, tool calls, results and responses in the trace."""
        return [event for event in self.trace if isinstance(event, Step)]

    @property
    def model_calls(self) -> list[ModelCall]:
        """The model calls in the trace, each with its request, reply and usage."""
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
        left_out = ("artifacts", "trace", "messages", "exception")
        names = [f.name for f in fields(self) if f.name not in left_out] + ["steps", "plan"]
        data = {name: as_data(getattr(self, name)) for name in names}
        files = ((each.name, each.media_type, len(each.data)) for each in self.artifacts)
        return data | {"artifacts": [{"name": n, "media_type": t, "size": s} for n, t, s in files]}

    def _repr_html_(self) -> str | None:
        """For a notebook: the answer with its artifacts. Without any, the usual text is shown."""
        if not self.artifacts:
            return None
        lines = [] if self.status == "ok" else [f"{self.status}: {self.error or self.stop_reason}"]
        lines += [] if self.output is None else [as_text(self.output)]
        lines += [f"{each.level}: {each.message}" for each in self.diagnostics]
        text = "".join(f'<p style="white-space: pre-wrap">{escape(line)}</p>' for line in lines)
        return text + "".join(f"<p>{each._repr_html_()}</p>" for each in self.artifacts)
