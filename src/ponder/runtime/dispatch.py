"""The `act` effect: policy, validation, approval, and running each call at most once."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import count
from typing import Any

from ponder.core.codec import as_text, decode, encode, plain
from ponder.core.errors import ToolError, UnknownOutcome, UsageError, describe
from ponder.core.messages import Call, Json
from ponder.core.outcome import Diagnostic
from ponder.core.pauses import Approve, Reject, Respond
from ponder.core.prompts import fill
from ponder.runtime import people, records
from ponder.runtime.chat import ToolResult
from ponder.runtime.halts import Failed, Halt, gravest
from ponder.runtime.previews import READER, reader
from ponder.runtime.records import Record, write_value
from ponder.runtime.scope import Frame, Scope, cancel
from ponder.runtime.spec import BUILT_IN
from ponder.tools import Tool, ToolContext


def permitted(frame: Frame, tool: Tool) -> bool:
    allow = frame.spec.policy.allow
    if any(tool.name in above.spec.policy.deny for above in frame.lineage):
        return False
    return allow is None or tool.name in allow or tool.category == BUILT_IN


async def act(
    scope: Scope, calls: Sequence[Call], tools: Mapping[str, Tool], parallel: bool
) -> list[ToolResult]:
    """A call that pauses or fails does not hold up the calls beside it."""
    dispatches = [_Dispatch(scope, call, tools) for call in calls]
    if parallel and len(dispatches) > 1:
        results = await _together([asyncio.create_task(each.result()) for each in dispatches])
    else:
        results = [await each.result() for each in dispatches]
    failed = any(result.error for result in results)
    scope.acted |= not failed
    scope.loops.see([(r.call.name, r.call.arguments, r.text) for r in results], failed=failed)
    for frame in scope.frame.lineage:
        frame.state.actions += calls
        frame.state.observations += [r.value for r in results if r.error is None]
        frame.state.errors += [r.error for r in results if r.error is not None]
    return results


async def _together(tasks: list[asyncio.Task[ToolResult]]) -> list[ToolResult]:
    try:
        await asyncio.wait(tasks)
    finally:
        await cancel(tasks)
    raised = [error for task in tasks if (error := task.exception())]
    if halts := [error for error in raised if isinstance(error, Halt)]:
        raise next((error for error in raised if error not in halts), gravest(halts))
    return [task.result() for task in tasks]


def pause_unknown(scope: Scope, started: Record) -> Any:
    """Ask what to do about a call that began and never finished."""
    call = scope.journal[records.effect_of(started["key"])]
    prompt = f"{call['tool']} was started but gave no result. It may have run, or may still finish."
    key = started["key"] + ":unknown"
    arguments = started.get("arguments", call["arguments"])
    return people.wait(
        scope, key, "unknown_outcome", prompt, tool=call["tool"], arguments=arguments
    )


class _Dispatch:
    """One call, from its position in the scope to its result."""

    def __init__(self, scope: Scope, call: Call, tools: Mapping[str, Tool]) -> None:
        self.scope, self.call, self.tools = scope, call, tools
        self.journal, self.prompts = scope.journal, scope.frame.spec.prompts
        self.tool = tools.get(call.name) or (reader(scope) if call.name == READER.name else None)
        self.arguments = encode(call.arguments)
        self.edited: Json | None = None
        self.key, recorded = scope.advance("call")
        if recorded and (recorded["tool"], recorded["arguments"]) != (call.name, self.arguments):
            before = f"{recorded['tool']}({as_text(decode(recorded['arguments']))})"
            raise scope.mismatch(self.key, before, f"{call.name}({as_text(call.arguments)})")

    async def result(self) -> ToolResult:
        key, tool = self.key + ":result", self.tool
        record = self.journal.get(key)
        if record is None:
            fields = await self._settle()
            record = self.journal.add("result", key, **self._told(fields))
            await self.scope.attempt.flush()
        elif tool and tool.scoped:
            inner = self.scope.child(self.key, tool.name)
            await inner.revisit(self._enter(inner, tool, self.call.arguments))
        value = (
            None if "error" in record else (tool.restore if tool else decode)(record.get("value"))
        )
        self.scope.attempt.values[key] = value
        message = records.result_message(self.journal[self.key], record, key)
        return ToolResult(self.call, value, record.get("error"), message)

    async def _settle(self) -> Json:
        """The fields of the result: the tool's, a person's, or why it did not run."""
        if self.key not in self.journal:
            self.scope.go_live()
            call_id = self.call.id or "call_" + records.digest(
                self.journal.run_id, self.key, size=6
            )
            self.journal.add(
                "call", self.key, tool=self.call.name, arguments=self.arguments, id=call_id
            )
        for tries in count(1):
            started = self.journal.get(f"{self.key}:started{tries}")
            if started is None:
                break
            match pause_unknown(self.scope, started):
                case Respond(value):
                    return write_value(value)
                case Reject(reason):
                    return {"error": f"{self.prompts.unknown} {reason or ''}".strip()}
        try:
            tool = self._admit()
            valid = tool.validate(self.call.arguments)
            match self._approval(tool, valid):
                case Reject(reason):
                    return {"error": fill(self.prompts.declined, reason=reason or "")}
                case Respond(value):
                    return write_value(value)
                case Approve(arguments) if arguments:
                    self.edited = self.call.arguments | dict(arguments)
                    valid = tool.validate(self.edited)
        except ToolError as error:
            if self.scope.attempt.strict:
                raise Failed("invalid_call", ToolError(f"{self.call.name}: {error}")) from error
            self._diagnose("invalid_call", str(error), "Check the tool's description and schema.")
            return {"error": str(error)}
        began = time.monotonic()
        fields = await self._run(tool, valid, f"{self.key}:started{tries}")
        return fields | {"seconds": round(time.monotonic() - began, 3)}

    def _admit(self) -> Tool:
        frame = self.scope.frame
        if self.tool is None or not permitted(frame, self.tool):
            names = ", ".join(name for name, tool in self.tools.items() if permitted(frame, tool))
            why = "is not allowed" if self.tool else "does not exist"
            raise ToolError(f"The tool {self.call.name!r} {why}. The tools are: {names or 'none'}")
        if self.call.error:
            raise ToolError(self.call.error)
        self.scope.attempt.tools[self.key] = self.tool
        return self.tool

    def _approval(self, tool: Tool, valid: Json) -> object:
        key = self.key + ":approval"
        # Once asked for, an approval stays needed, whatever the predicate says by now.
        if key not in self.journal and not self._needs_approval(tool, valid):
            return None
        prompt = f"Approve {tool.name}({as_text(self.call.arguments)})?"
        return people.wait(
            self.scope, key, "approval", prompt, tool=tool.name, arguments=self.arguments
        )

    def _needs_approval(self, tool: Tool, valid: Json) -> bool:
        gates = (gate for frame in self.scope.frame.lineage for gate in frame.spec.gates)
        try:
            return tool.needs_approval(valid) or any(gate(tool, valid) for gate in gates)
        except Exception as error:
            why = f"Its approval predicate raised {describe(error)}, so a person is asked."
            self._diagnose("approval_failed", why, "It gets every argument by keyword; add **_.")
            return True

    async def _run(self, tool: Tool, valid: Json, started: str) -> Json:
        attempt = self.scope.attempt
        if tool.scoped:
            try:
                inner = self.scope.child(self.key, tool.name)
                return write_value(
                    await self._enter(inner, tool, self.edited or self.call.arguments)
                )
            except UsageError:
                raise
            except Exception as error:
                return {"error": describe(error)}
        self.scope.go_live()
        if not tool.repeatable:
            self.journal.add("started", started, arguments=encode(self.edited))
        with nullcontext() if tool.repeatable else attempt.side_effect(self.key):
            await attempt.flush()
            fields = await self._invoke(tool, valid)
        if fields is None and not tool.repeatable:
            pause_unknown(self.scope, self.journal[started])
        return fields or {"error": fill(self.prompts.timeout, seconds=tool.timeout)}

    async def _invoke(self, tool: Tool, valid: Json) -> Json | None:
        """None if it timed out, or can't tell whether it took effect."""
        context = ToolContext(
            self.scope.attempt.deps,
            records.digest(self.journal.run_id, self.key, size=16),
            self.journal.run_id,
            self.scope.frame.spec.name,
            self.journal.start.get("thread"),
        )
        try:
            async with asyncio.timeout(tool.timeout) as clock:
                return write_value(await tool.invoke(valid, context))
        except (Exception, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            if isinstance(error, UnknownOutcome) and not tool.repeatable:
                self._diagnose("unknown_outcome", str(error), "Find out whether it took effect.")
                return None
            if not clock.expired():
                return {"error": describe(error)}
        why = f"It timed out after {tool.timeout:g} s. If it blocks a thread, it may still finish."
        self._diagnose("tool_timeout", why, "Raise the tool's timeout.")
        return None

    async def _enter(self, inner: Scope, tool: Tool, arguments: Json) -> Any:
        return await inner.enter(partial(tool.function, **tool.validate(arguments)))

    def _told(self, fields: Json) -> Json:
        """Add what the model reads, where that is not just the value."""
        text = fields.get("text")
        if "error" in fields:
            text = fill(self.prompts.error, error=fields["error"])
        if self.edited is not None:
            result = as_text(plain(fields["value"])) if text is None else text
            text = fill(self.prompts.edited, arguments=as_text(self.edited), result=result)
        return fields | {"text": text, "arguments": encode(self.edited)}

    def _diagnose(self, code: str, message: str, remedy: str) -> None:
        diagnostic = Diagnostic(code, "warning", f"{self.call.name}: {message}", remedy)
        self.scope.attempt.diagnose(diagnostic)
