"""Running a tool's function, so that a side effect can never happen without a record of it."""

from __future__ import annotations

import asyncio

from ponder.core.errors import UnknownOutcome, describe
from ponder.core.messages import Json
from ponder.core.outcome import Diagnostic
from ponder.core.prompts import fill
from ponder.runtime import people
from ponder.runtime.records import Record, stable_id, write_value
from ponder.runtime.scope import Scope, cancelling
from ponder.tools import Tool, ToolContext


async def invoke(scope: Scope, key: str, tool: Tool, arguments: Json) -> Json:
    """The fields of the call's result. If there is no telling what it did, the scope pauses."""
    if tool.repeatable:
        await scope.attempt.flush()
        fields = await _call(scope, key, tool, arguments)
    else:
        started = await _announce(scope, key)
        if (fields := await _call(scope, key, tool, arguments)) is None:
            people.ask_about(scope, started)
    return fields or {"error": fill(scope.frame.spec.prompts.timeout, seconds=tool.timeout)}


async def _announce(scope: Scope, key: str) -> Record:
    """Put it on disk that the tool is about to run."""
    journal = scope.journal
    started = journal.add("started", journal.next_key(key + ":started"))
    try:
        await scope.attempt.flush()
    except BaseException:  # the record may be stored yet, and nobody need be asked about it
        journal.add("withdrawn", started["key"] + ":withdrawn")
        scope.attempt.progress.set()
        raise
    return started


async def _call(scope: Scope, key: str, tool: Tool, arguments: Json) -> Json | None:
    """None if it timed out, or can't tell whether it took effect."""
    context = _context(scope, key) if tool.takes_context else None
    try:
        async with asyncio.timeout(tool.timeout) as clock:
            return write_value(await tool.invoke(arguments, context))
    except (Exception, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and cancelling():
            raise
        if isinstance(error, UnknownOutcome) and not tool.repeatable:
            warn(
                scope, tool.name, "unknown_outcome", str(error), "Find out whether it took effect."
            )
            return None
        if not clock.expired():
            return {"error": describe(error)}
    why = f"It timed out after {tool.timeout:g} s. If it blocks a thread, it may still finish."
    warn(scope, tool.name, "tool_timeout", why, "Raise the tool's timeout.")
    return None


def _context(scope: Scope, key: str) -> ToolContext[object]:
    journal, call = scope.journal, scope.journal[key]
    # After a power cut, or with a run id that is used again, another call can have this key.
    identity = stable_id(journal.run_id, key, call["tool"], call["arguments"], size=16)
    agent, thread = scope.frame.spec.name, journal.start.get("thread")
    return ToolContext(scope.attempt.deps, identity, journal.run_id, agent, thread)


def warn(scope: Scope, tool: str, code: str, message: str, remedy: str) -> None:
    scope.attempt.diagnose(Diagnostic(code, "warning", f"{tool}: {message}", remedy))
