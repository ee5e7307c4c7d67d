"""Runs, events and requests as the API writes them."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

from ponder.core import events
from ponder.core.codec import as_data
from ponder.core.messages import Json, Message
from ponder.core.model import Request
from ponder.core.pauses import ANSWERS, Answer, Pause
from ponder.core.prompts import Prompts
from ponder.journal import views
from ponder.journal.log import Journal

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

_OF_OUTCOME = ("engine", "output", "seconds", "usage", "pauses", "plan", "diagnostics", "sources")


def run(journal: Journal) -> Json:
    outcome, end = views.outcome(journal, Prompts(), ()), journal.end
    return {
        **shown(journal.info()),
        **{name: _value(getattr(outcome, name)) for name in _OF_OUTCOME},
        "stop_reason": end and end.stop_reason,
        "error": end and end.error,
        "fork_of": journal.start.fork and journal.start.fork["of"],
    }


def event(event: events.Event) -> Json:
    return {"event": NAMES[type(event)], **shown(event)}


def pause(pause: Pause) -> Json:
    return shown(pause) | {"answers": [kind.__name__.lower() for kind in ANSWERS[pause.kind]]}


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
    if isinstance(value, Answer):
        return {"answer": type(value).__name__.lower(), **shown(value)}
    return as_data(value)
