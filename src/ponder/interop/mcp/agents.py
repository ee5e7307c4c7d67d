"""An agent as the two tools with which an MCP client starts and continues its runs."""

from __future__ import annotations

import re
import uuid
from dataclasses import replace
from itertools import count
from typing import Any

from ponder.agent import Agent
from ponder.core.codec import as_data, as_text
from ponder.core.errors import ToolError, UnknownRun
from ponder.core.events import Event, Step, ToolProgress
from ponder.core.outcome import Outcome
from ponder.core.pauses import Pause
from ponder.interop.mcp.writing import files, text_result
from ponder.runner import stored
from ponder.runtime.spec import Listener
from ponder.tools import Tool, ToolContext, tool

# These mark what clients started, and keep clients out of the store's other threads and runs.
THREAD_PREFIX, RUN_PREFIX = "mcp:", "mcp_"

_REPORTED = ("status", "output", "stop_reason", "error", "run_id", "pauses")


def agent_tools(agent: Agent[Any]) -> list[Tool]:
    """Return the tools that start and continue an agent's runs. Neither can answer a pause."""
    name = legal_name(agent.name)[:55]
    follow_up = f"{name}_continue"

    async def start(ctx: ToolContext[Any], task: str, thread: str | None = None) -> Any:
        """
        Args:
            task: What to do, with all that is needed to do it.
            thread: Any name. Tasks with the same one share a conversation.
        """
        thread = THREAD_PREFIX + thread if thread else None
        run_id = RUN_PREFIX + uuid.uuid4().hex
        options: Any = {"deps": ctx.deps, "on_event": _progress(ctx)}
        return _report(await agent.run(task, thread=thread, run_id=run_id, **options), follow_up)

    async def go_on(ctx: ToolContext[Any], run_id: str) -> Any:
        """Get the result of a paused or failed run. This approves and answers nothing."""
        outcome = await _stored(agent, run_id)
        if outcome.status in ("paused", "error"):  # what a person has cancelled stays so
            outcome = await agent.resume(run_id, deps=ctx.deps, on_event=_progress(ctx))
        return _report(outcome, follow_up)

    about = agent.description or agent.goal or f"Hand a task to {agent.name}."
    return [
        tool(start, name=name, description=about, timeout=None),
        tool(go_on, name=follow_up, timeout=None, repeatable=True),
    ]


def legal_name(name: str) -> str:
    """A name as every model's provider takes it for a tool."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


def _progress(ctx: ToolContext[Any]) -> Listener:
    """Reports each step by its kind or its tool. Its text may be a draft, or a tool's data."""
    number = count(1)

    def hear(event: Event | Outcome[Any]) -> None:
        match event:
            case Step(type="tool_call", tool=name) | ToolProgress(tool=name):
                ctx.progress(next(number), message=f"Calling {name}")
            case Step(final=False, tool=None):
                ctx.progress(next(number), message="Thinking")

    hear.deltas = False  # type: ignore[attr-defined]
    return hear


async def _stored(agent: Agent[Any], run_id: str) -> Outcome[Any]:
    try:
        outcome = await stored.inspect(agent._store, run_id)
    except UnknownRun:
        outcome = None
    if outcome is None or outcome.agent != agent.name or not _started_by_client(outcome):
        raise ToolError(f"{agent.name} has no run {run_id!r}.")
    return outcome


def _started_by_client(outcome: Outcome[Any]) -> bool:
    if outcome.thread is None:
        return outcome.run_id.startswith(RUN_PREFIX)
    return outcome.thread.startswith(THREAD_PREFIX)


def _report(outcome: Outcome[Any], follow_up: str) -> Any:
    answer = "" if outcome.output is None else as_text(outcome.output)
    again = f'call {follow_up} with run_id "{outcome.run_id}"'
    match outcome.status:
        case "ok":
            message = answer
        case "stopped":
            message = f"Stopped before finishing ({outcome.stop_reason}). {answer}".strip()
        case "paused":
            waits = "\n".join(map(_waiting_for, outcome.pauses))
            message = (
                f"Paused: the task is not finished. It is waiting on:\n{waits}\n"
                "You can't answer these. Tell the user that whoever runs this server must. "
                f"Afterwards, {again}. Don't start the task again."
            )
        case "error" if outcome.stop_reason == "thread_paused":
            message = "Not started: an earlier task on this thread is still paused."
        case "error" if outcome.stop_reason == "busy":
            message = "This run or thread is at work already. Try again later."
        case "error":
            message = f"Failed: {outcome.error}\nTo try again from where it failed, {again}."
    data = {name: as_data(getattr(outcome, name)) for name in _REPORTED}
    data["pauses"] = [as_data(_public(pause)) for pause in outcome.pauses]
    result = text_result(message, data, error=outcome.status == "error")
    result.content += files(outcome.artifacts) if outcome.status == "ok" else []
    return result


def _public(pause: Pause) -> Pause:
    """A pause without what is for staff: a draft under review, and quotes from tools' results."""
    prompt = "a person must see it first" if pause.kind == "review" else pause.prompt
    return replace(pause, prompt=prompt, sources=())


def _waiting_for(pause: Pause) -> str:
    until = f" (until {pause.deadline:%Y-%m-%d %H:%M:%S} UTC)" if pause.deadline else ""
    return f"- {pause.kind} {pause.id}: {_public(pause).prompt}{until}"
