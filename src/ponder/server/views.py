"""Runs, events and requests as the API writes them."""

from __future__ import annotations

from dataclasses import fields
from typing import Any, Literal, TypeAlias

from ponder.core import events
from ponder.core.codec import as_data
from ponder.core.messages import Json, Message
from ponder.core.model import Request
from ponder.core.pauses import ANSWERS, Answer, Pause
from ponder.core.prompts import Prompts
from ponder.journal import views
from ponder.journal.log import CallState, Journal
from ponder.journal.records import Called, Superseded

STORED: dict[type[events.Event], str] = {
    events.AgentStarted: "agent_started",
    events.AgentFinished: "agent_finished",
    events.ModelCall: "model_call",
    events.Step: "step",
    events.PauseAnswered: "pause_answered",
    events.MessageReceived: "message_received",
}
LIVE: dict[type[events.Event], str] = {
    events.TextDelta: "text_delta",
    events.ReasoningDelta: "reasoning_delta",
    events.Restart: "restart",
}
NAMES = STORED | LIVE

State: TypeAlias = Literal[
    "running",
    "waiting",
    "stopped",
    "done",
    "failed",
    "rejected",
    "given",
    "forked",
    "unknown",
    "rehearsed",
    "carried",
    "withheld",
]

_MISLEADING = ("rejected", "given", "forked", "unknown", "rehearsed", "carried", "withheld")
_OF_OUTCOME = ("engine", "output", "seconds", "usage", "pauses", "plan", "diagnostics", "sources")


def run(journal: Journal) -> Json:
    outcome, end = views.outcome(journal, Prompts(), ()), journal.end
    states = ((c.key, call_state(journal, journal.call(c.key))) for c in journal.of_kind(Called))
    return {
        **shown(journal.info()),
        **{name: _value(getattr(outcome, name)) for name in _OF_OUTCOME},
        "stop_reason": end and end.stop_reason,
        "error": end and end.error,
        "fork_of": journal.start.fork and journal.start.fork["of"],
        **succession(journal),
        "writes": _value(outcome.writes),
        "calls": {key: state for key, state in states if state in _MISLEADING},
    }


def call_state(journal: Journal, call: CallState) -> State:
    """How a tool call stands. Its steps don't say whether the tool really gave its result."""
    result, key = call.result, call.called.key
    if result is None:
        return _state_without_result(journal, call)
    if key in (journal.start.fork or {}).get("given", ()):
        return "forked"
    if result.rehearsed or result.carried:
        return "rehearsed" if result.rehearsed else "carried"
    if result.seconds is None and call.doubted:
        return "given" if result.error is None else "unknown"
    if call.decision and call.decision.answer != "approve":
        return "given" if call.decision.answer == "respond" else "rejected"
    return "done" if result.error is None else "withheld" if call.succeeded else "failed"


def _state_without_result(journal: Journal, call: CallState) -> State:
    end, decision = journal.end, call.decision
    if call.started and (end or journal.inquiry(call.started)):
        return "unknown"
    if decision and decision.answer == "reject":
        return "rejected"
    if end is None or end.status == "paused":
        return "running" if end is None else "waiting"
    if call.review:
        return "withheld"
    # A repeatable write leaves no record of its start.
    released = decision.answer == "approve" if decision else not call.approval
    return "unknown" if call.called.writes and released else "stopped"


def succession(journal: Journal) -> Json:
    """The runs that this one undoes or restarts, and the latest that do so to it."""
    start, marks = journal.start, {each.how: each.run_id for each in journal.of_kind(Superseded)}
    return {
        "dry_run": bool(start.dry_run),
        "undoes": start.undoes and start.undoes["of"],
        "undone_by": marks.get("undo"),
        "restarts": start.restarts and start.restarts["of"],
        "restarted_as": marks.get("restart"),
    }


def event(event: events.Event) -> Json:
    return {"event": NAMES[type(event)], **shown(event)}


def pause(pause: Pause) -> Json:
    return shown(pause) | {"answers": [kind.__name__.lower() for kind in ANSWERS[pause.kind]]}


def answer(answer: Answer) -> Json:
    return {"answer": type(answer).__name__.lower(), **shown(answer)}


def request(request: Request) -> Json:
    tools = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in request.tools
    ]
    return shown(request) | {"tools": tools}


def shown(instance: Any) -> Json:
    """The fields of one of Ponder's dataclasses, but for those that it keeps to itself."""
    return {name: _value(getattr(instance, name)) for name in field_names(type(instance))}


def field_names(kind: type[Any]) -> list[str]:
    return [field.name for field in fields(kind) if field.compare]


def _value(value: Any) -> Any:
    match value:
        case None | str():
            return value
        case Pause():
            return pause(value)
        case Message():
            return shown(value) | {"files": [file.name for file in value.files]}
        case [Pause() | Message(), *_]:
            return [_value(item) for item in value]
    return answer(value) if isinstance(value, Answer) else as_data(value)
