"""`ponder show`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import fields
from typing import Annotated, Any

from rich.text import Text

from ponder.cli import setups, terminal
from ponder.cli.options import AgentName, AsJson, RunId, StoreUrl, option
from ponder.cli.pauses import describe
from ponder.cli.terminal import labelled
from ponder.console import summary
from ponder.core.blocking import blocking
from ponder.core.codec import as_text, encode, plain
from ponder.core.errors import UsageError
from ponder.core.events import AgentStarted, Event, ModelCall, PauseAnswered, Step
from ponder.core.messages import Json
from ponder.core.model import Request
from ponder.core.outcome import Outcome
from ponder.runtime import lifecycle
from ponder.runtime.records import write_answer, write_message

_LABELS = {
    "tool_call": "call",
    "tool_result": "result",
    "reflection": "review",
    "response": "reply",
}


def show(
    run: RunId,
    request: Annotated[int | None, option("Show what model call N was sent.", "N")] = None,
    as_json: AsJson = False,
    agent: AgentName = None,
    store: StoreUrl = None,
) -> None:
    """Show a stored run, step by step."""
    outcome = blocking(lifecycle.inspect)(setups.store_of(run, store, agent), run)
    sent = None if request is None else _request_data(_request(outcome, request))
    if as_json:
        terminal.say_json(sent or outcome.to_dict())
        return
    for line in _request_lines(sent) if sent else _run_lines(outcome):
        terminal.say(line)


def _run_lines(outcome: Outcome[Any]) -> Iterator[Text]:
    facts = [outcome.run_id, outcome.agent, outcome.engine, outcome.thread]
    yield labelled("run", " · ".join(filter(None, facts)))
    calls = 0
    for position, event in enumerate(outcome.trace):
        calls += isinstance(event, ModelCall)
        if line := _line(event, calls, first=position == 0):
            label, text, style = line
            inside = event.parent or (isinstance(event, AgentStarted) and event.key)
            yield labelled(label, f"{event.agent}: {text}" if inside else text, style)
    yield from map(describe, outcome.pauses)
    yield summary(outcome)


def _line(event: Event, calls: int, *, first: bool) -> tuple[str, str, str] | None:
    match event:
        case AgentStarted() if first or event.key:
            return "task", event.task, "magenta"
        case AgentStarted():
            return "resumed", "", "dim"
        case ModelCall():
            facts = [f"call {calls}", event.model, f"{event.seconds:.1f} s", event.problem]
            return "model", " · ".join(filter(None, facts)), "dim"
        case PauseAnswered():
            details = write_answer(event.answer)
            verb, by = details.pop("answer"), details.pop("by")
            said = "".join(f": {as_text(plain(v))}" for v in details.values() if v is not None)
            return (
                "pause",
                f"{event.pause.prompt}\n{verb} by {by or 'someone'}{said}",
                "yellow",
            )
        case Step(error=str(error)):
            return "error", error, "red"
        case Step():
            label = "answer" if event.final else _LABELS.get(event.type, event.type)
            return label, event.content, "cyan"
    return None


def _request(outcome: Outcome[Any], number: int) -> Request:
    calls = outcome.model_calls
    if not 1 <= number <= len(calls):
        raise UsageError(f"There is no model call {number}. The run made {len(calls)}.")
    return calls[number - 1].request


def _request_data(request: Request) -> Json:
    data = {field.name: getattr(request, field.name) for field in fields(request)}
    data["messages"] = [
        plain(write_message(message))
        | ({"calls": plain(encode(message.calls))} if message.calls else {})
        for message in request.messages
    ]
    data["tools"] = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in request.tools
    ]
    return data


def _request_lines(data: Json) -> Iterator[Text]:
    for message in data["messages"]:
        rest = {name: value for name, value in message.items() if name not in ("role", "content")}
        parts = [message.get("content"), json.dumps(rest, ensure_ascii=False) if rest else None]
        yield labelled(message["role"], "\n".join(filter(None, parts)), "cyan")
    for tool in data["tools"]:
        yield labelled("offered", json.dumps(tool, ensure_ascii=False))
    rest = {name: value for name, value in data.items() if name not in ("messages", "tools")}
    yield labelled("settings", json.dumps(rest, ensure_ascii=False))
