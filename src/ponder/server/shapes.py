"""The response schemas for the OpenAPI document. Responses are not validated against them."""

from __future__ import annotations

import inspect
from functools import reduce
from operator import or_
from typing import Any, Literal, get_type_hints

from typing_extensions import TypedDict

from ponder.core import figures, messages, model, outcome, passages, pauses, store, usage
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

_KIN = {
    "dry_run": bool,
    **dict.fromkeys(("fork_of", "undoes", "undone_by", "restarts", "restarted_as"), str | None),
    "writes": list[outcome.Write],
}
Run = _shape(
    "Run",
    "A run's current state. Times are seconds since the epoch. `calls` has, by their keys, the "
    "calls whose steps could mislead: the tool did not give the result, or ran without one.",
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
    **_KIN,
    calls=dict[str, views.State],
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
File = _shape(
    "File", "A file to download by its `number`.", name=str, media_type=str, size=int, number=int
)
_ITEM = {"key": str, "time": float}
Said = _shape(
    "Said",
    "A message. `data` is a typed answer. `figures` has those from a call, and those from nowhere.",
    **_ITEM,
    type=Literal["message"],
    role=Literal["user", "assistant"],
    text=str,
    agent=str | None,
    data=Any,
    attachments=_many(File),
    figures=list[figures.Figure],
    pages=_many(_shape("CitedPage", "A web page that an answer cites.", url=str, title=str)),
    passages=_many(
        _shape("CitedPassage", "A passage that an answer cites.", number=int, source=str, text=str)
    ),
)
Made = _shape("Made", "The run's artifacts.", **_ITEM, type=Literal["artifacts"], files=_many(File))
Call = _shape(
    "TurnCall",
    "A tool call. `result` is a query's rows, or the start of any other result as text.",
    **_ITEM,
    type=Literal["call"],
    tool=str,
    arguments=dict[str, Any],
    state=views.State,
    result=dict[str, Any] | str | None,
    error=str | None,
)
Asked = _shape(
    "TurnPause",
    "A pause, with its answer and the time of that once it has one.",
    **_ITEM,
    type=Literal["pause"],
    pause=Pause,
    answer=bodies.Answer | None,
    answered=float | None,
)
_TURN = {
    **get_type_hints(RunInfo),
    "stop_reason": str | None,
    "error": str | None,
    **_KIN,
    "resumable": bool,
    "items": _many(Said | Call | Asked | Made),
}
Turn = _shape(
    "Turn",
    "A run as a chat shows it. A customer's has no tool calls, writes or other runs.",
    **_TURN,
)
Turns = _shape(
    "Turns",
    "A page of turns. Pass `next` as `before`.",
    turns=_many(
        _shape("ChangedTurn", "A turn that is not `known`.", **_TURN, version=str)
        | _shape("KnownTurn", "A turn that has not changed.", run_id=str, version=str)
    ),
    next=str | None,
)
Thread = _shape(
    "Thread",
    "A thread. `run_id` is its latest run, and `match` is what a search found in it.",
    thread=str,
    user=str | None,
    agent=str,
    run_id=str,
    title=str,
    status=store.RunStatus,
    updated=float,
    match=str | None,
)
Threads = _shape(
    "Threads", "A page of threads. Pass `next` as `before`.", threads=_many(Thread), next=str | None
)
Schemas = _shape(
    "Schemas",
    "A tool's JSON Schemas. Each is null where it is not known.",
    arguments=dict[str, Any] | None,
    result=dict[str, Any] | None,
)
Error = _shape("Error", "Why a request was refused.", detail=str)
