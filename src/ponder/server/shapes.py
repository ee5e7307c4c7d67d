"""The response schemas for the OpenAPI document. Responses are not validated against them."""

from __future__ import annotations

import inspect
from functools import reduce
from operator import or_
from typing import Any, Literal, get_type_hints

from typing_extensions import TypedDict

from ponder.core import messages, model, outcome, passages, pauses, store, usage
from ponder.server import bodies, callers, views


def _shape(name: str, about: str, /, **fields: Any) -> Any:
    shape: Any = TypedDict(name, fields)  # type: ignore[misc]
    shape.__doc__ = about
    return shape


def _like(kind: type[Any], name: str = "", /, **others: Any) -> Any:
    """Build a schema from one of Ponder's dataclasses, with the fields in `others` replaced."""
    hints, about = get_type_hints(kind), inspect.getdoc(kind) or ""
    own = {field: hints[field] for field in views.field_names(kind)}
    generated = about.startswith(f"{kind.__name__}(")
    return _shape(name or kind.__name__, "" if generated else about, **own | others)


def _many(item: Any) -> Any:
    return list[item]


def _event(kind: type[Any], name: str) -> Any:
    own = {field: _PARTS[field] for field in views.field_names(kind) if field in _PARTS}
    return _like(kind, event=Literal[name], **own, **{"id": int} if kind in views.STORED else {})


RunInfo = _like(store.RunInfo)
Pause = _like(pauses.Pause, answers=list[Literal["approve", "reject", "respond", "retry"]])
Message = _like(messages.Message, images=list[str], files=list[str])
Tool = _like(messages.ToolSpec, "Tool")
Request = _like(model.Request, messages=_many(Message), tools=_many(Tool))

_PARTS = {"pause": Pause, "message": Message, "answer": bodies.Answer}
Event = reduce(or_, [_event(kind, name) for kind, name in views.STORED.items()])
Delta = reduce(or_, [_event(kind, name) for kind, name in views.LIVE.items()])

Run = _shape(
    "Run",
    "A run's current state. Times are seconds since the epoch.",
    **get_type_hints(RunInfo),
    engine=str,
    output=Any,
    stop_reason=str | None,
    error=str | None,
    seconds=float,
    usage=usage.Usage,
    pauses=_many(Pause),
    plan=list[outcome.PlanStep],
    diagnostics=list[outcome.Diagnostic],
    sources=dict[str, passages.Passage],
    fork_of=str | None,
)
Pending = _shape(
    "Pending",
    "An open pause. `agent` is the one that paused: `run_agent` or one of its sub-agents.",
    **get_type_hints(Pause),
    run_agent=str,
    task=str,
    since=float,
)
Agent = _shape(
    "Agent", "The agent that is served.", name=str, description=str, engine=str, tools=list[str]
)
Info = _shape(
    "Info",
    "The server's version and agents, and who you are. `agent` is the first; a viewer has none.",
    viewer=bool,
    version=str,
    agent=Agent | None,
    agents=_many(Agent),
    caller=_like(callers.Caller),
)
Runs = _shape(
    "Runs", "A page of runs. Pass `next` as `offset`.", runs=_many(RunInfo), next=int | None
)
Pauses = _shape(
    "Pauses",
    "A page of open pauses. Pass `next` as `offset`.",
    pauses=_many(Pending),
    next=int | None,
)
Events = _shape(
    "Events", "A page of events. Pass `next` as `after`.", events=_many(Event), next=int | None
)
Error = _shape("Error", "Why a request was refused.", detail=str)
