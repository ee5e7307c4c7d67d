"""What happens in a run, as a stream, a listener and a trace see it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from ponder.core.messages import Message
from ponder.core.model import Request
from ponder.core.pauses import Answer, Pause
from ponder.core.usage import Usage

StepType: TypeAlias = Literal[
    "thought", "plan", "tool_call", "tool_result", "provider_call", "reflection", "response"
]


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """What all events have in common: where in the run they happened, and when."""

    run_id: str
    """The id of the run that the event belongs to."""
    key: str
    """The place in the journal. A model call and its deltas share one, as do a tool's call and
    result, and a sub-agent's start and finish."""
    parent: str
    """The key of the sub-agent that this happened in; empty for the run's own agent."""
    agent: str
    """The name of the agent that was at work."""
    engine: str
    """The name of that agent's engine, such as "react" or "plan"."""
    stage: str | None
    """The engine's name for this part of its work, such as "route", if it gave one."""
    time: float
    """When it began, in seconds since the epoch."""
    seconds: float = 0.0
    """How long it took. This is 0 for an event that has no duration."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TextDelta(Event):
    """A piece of text, as the model writes it."""

    text: str
    """The characters that follow those of the previous delta with the same key."""
    final: bool = False
    """This is part of the run's answer, not of a plan, summary, critique or sub-agent's draft.
    Once the deltas that a `Restart` withdrew are dropped, the final ones add up to the answer."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ReasoningDelta(Event):
    """A piece of a thought, or of the model's own reasoning."""

    text: str
    """The characters that follow those of the previous delta with the same key."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Restart(Event):
    """Discard the deltas with this key: the reply failed, was unusable or was not the answer."""

    reason: str
    """Why the deltas were withdrawn, in a sentence."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolProgress(Event):
    """How far a tool call has got, as its tool says. Like a delta, it is not stored."""

    tool: str
    """The name of the tool."""
    done: float
    """How much is done, in a unit of the tool's choice."""
    total: float | None = None
    """How much there is to do, if the tool knows."""
    message: str = ""
    """What it is doing. It is empty where a pack checks what tools or the agent say."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelCall(Event):
    """A finished model call."""

    model: str
    """The name of the model that replied. With a `Fallback`, it is the member's name."""
    message: Message
    """The model's reply."""
    usage: Usage
    """The tokens and cost of this call alone."""
    problem: str | None = None
    """Why the reply could not be used."""
    _request: Callable[[], Request] = field(repr=False, compare=False)

    @property
    def request(self) -> Request:
        """What the model was sent, put together again from the journal."""
        return self._request()


@dataclass(frozen=True, slots=True, kw_only=True)
class Step(Event):
    """One step of a run: a thought, plan, tool call, tool result, reflection or response."""

    type: StepType
    """The kind of step, which decides which of the other fields are set."""
    content: str
    """The step as text."""
    usage: Usage | None = None
    """The usage of the model calls that led to this step and to no earlier one."""
    final: bool = False
    """Whether this response is the run's answer, as opposed to a draft or a sub-agent's."""
    tool: str | None = None
    """The name of the tool, in a tool call or a tool result."""
    arguments: dict[str, Any] | None = None
    """The arguments of the tool call."""
    result: Any = None
    """A tool's own value, or the data that goes with another kind of step."""
    error: str | None = None
    """Why a tool call failed. It can have details that the model was not told."""


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentStarted(Event):
    """A run has started or resumed (its key is empty), or work was handed to a sub-agent."""

    task: str
    """The text of the task."""
    thread: str | None = None
    """The name of the run's thread, if it has one."""
    speaks: bool = False
    """This is one of several agents with handoffs, and it now has the conversation."""
    attachments: tuple[str, ...] = ()
    """Where a run starts: the names of its task's images and files."""


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentFinished(Event):
    """The end of what an `AgentStarted` began. A sub-agent that pauses has not finished."""

    status: str
    """How the work ended, in the words of `Outcome.status`."""
    stop_reason: str | None = None
    """Why the status is not "ok", in the words of `Outcome.stop_reason`."""
    error: str | None = None
    """The error message, if the status is "error"."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PauseAnswered(Event):
    """A pause got its answer, from a person or from its default."""

    pause: Pause
    """What the run was waiting for."""
    answer: Answer
    """The answer that it got."""


@dataclass(frozen=True, slots=True, kw_only=True)
class MessageReceived(Event):
    """The run took in a message that was sent with `on_busy="steer"`."""

    text: str
    """The message, as the model is sent it."""
