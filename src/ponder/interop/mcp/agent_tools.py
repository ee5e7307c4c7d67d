"""The two tools through which an MCP client uses an agent. Neither can answer a pause."""

from __future__ import annotations

from typing import Any

from ponder.agent import Agent
from ponder.core.codec import as_text, encode, plain
from ponder.core.errors import ToolError, UnknownRun
from ponder.core.outcome import Outcome
from ponder.core.pauses import Pause
from ponder.interop.mcp import results
from ponder.runtime import lifecycle
from ponder.tools import Tool, tool

THREAD_PREFIX = "mcp:"
"""Keeps a client out of the store's other conversations."""

_REPORTED = ("status", "output", "stop_reason", "error", "run_id", "pauses")


def agent_tools(agent: Agent[Any], deps: Any) -> list[Tool]:
    follow_up = f"{agent.name}_continue"

    async def start(task: str, thread: str | None = None) -> Any:
        """
        Args:
            task: What to do, with all that is needed to do it.
            thread: Any name. Tasks with the same one share a conversation.
        """
        thread = THREAD_PREFIX + thread if thread else None
        return _report(await agent.run(task, thread=thread, deps=deps), follow_up)

    async def go_on(run_id: str) -> Any:
        """Get the result of a paused or failed run. This approves and answers nothing."""
        outcome = await _stored(agent, run_id)
        if outcome.status in ("paused", "error"):  # what a person has cancelled stays so
            outcome = await agent.resume(run_id, deps=deps)
        return _report(outcome, follow_up)

    about = agent.description or agent.goal or f"Hand a task to {agent.name}."
    return [
        tool(start, name=agent.name, description=about, timeout=None),
        tool(go_on, name=follow_up, timeout=None, repeatable=True),
    ]


async def _stored(agent: Agent[Any], run_id: str) -> Outcome[Any]:
    try:
        outcome = await lifecycle.inspect(agent._store, run_id)
    except UnknownRun:
        outcome = None
    if outcome is None or outcome.agent != agent.name or _is_private(outcome.thread):
        raise ToolError(f"{agent.name} has no run {run_id!r}.")
    return outcome


def _is_private(thread: str | None) -> bool:
    return thread is not None and not thread.startswith(THREAD_PREFIX)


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
    data = {name: plain(encode(getattr(outcome, name))) for name in _REPORTED}
    return results.text(message, data, error=outcome.status == "error")


def _waiting_for(pause: Pause) -> str:
    until = f" (until {pause.deadline:%Y-%m-%d %H:%M:%S} UTC)" if pause.deadline else ""
    return f"- {pause.kind} {pause.id}: {pause.prompt}{until}"
