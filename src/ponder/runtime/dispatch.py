"""The `act` effect: deciding, by policy, validation and people's answers, whether a call runs."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ponder.core.codec import as_text, decode, encode, plain
from ponder.core.errors import ToolError, UsageError, describe
from ponder.core.messages import Call, Json
from ponder.core.prompts import fill
from ponder.runtime import people, records
from ponder.runtime.chat import ToolResult
from ponder.runtime.halts import Failed, gravest
from ponder.runtime.invocation import invoke, warn
from ponder.runtime.previews import READER, reader
from ponder.runtime.records import Record, write_value
from ponder.runtime.scope import Frame, Scope, cancel, path_of
from ponder.runtime.spec import BUILT_IN
from ponder.tools import Tool


def permitted(frame: Frame, tool: Tool) -> bool:
    allow = frame.spec.policy.allow
    if any(tool.name in above.spec.policy.deny for above in frame.lineage):
        return False
    return allow is None or tool.name in allow or tool.category == BUILT_IN


async def act(
    scope: Scope, calls: Sequence[Call], tools: Mapping[str, Tool], parallel: bool
) -> list[ToolResult]:
    if parallel and len(calls) > 1:
        dispatches = [_Dispatch(scope, call, tools) for call in calls]
        results = await _together([asyncio.create_task(each.result()) for each in dispatches])
    else:
        results = [await _Dispatch(scope, call, tools).result() for call in calls]
    failed = any(result.error for result in results)
    scope.acted |= any(_was_valid(scope, result.message.ref) for result in results)
    scope.loops.see([(r.call.name, r.call.arguments, r.text) for r in results], failed=failed)
    for frame in scope.frame.lineage:
        frame.state.actions += calls
        frame.state.observations += [r.value for r in results if r.error is None]
        frame.state.errors += [r.error for r in results if r.error is not None]
    return results


def _was_valid(scope: Scope, result_key: str) -> bool:
    """Whether a call got as far as its tool, or a person's decision."""
    call, journal = records.effect_of(result_key), scope.journal
    asked = call + ":approval" in journal or call + ":started1" in journal
    return asked or "seconds" in journal[result_key]


async def _together(tasks: list[asyncio.Task[ToolResult]]) -> list[ToolResult]:
    try:
        await asyncio.wait(tasks)
    finally:
        await cancel(tasks)
    if raised := [error for task in tasks if (error := task.exception())]:
        raise gravest(raised)
    return [task.result() for task in tasks]


class _Dispatch:
    """One call, from its position in the scope to its result."""

    def __init__(self, scope: Scope, call: Call, tools: Mapping[str, Tool]) -> None:
        self.scope, self.call, self.tools = scope, call, tools
        self.journal, self.prompts = scope.journal, scope.frame.spec.prompts
        self.tool = tools.get(call.name) or (reader(scope) if call.name == READER.name else None)
        self.arguments = encode(call.arguments)
        self.key, recorded = scope.advance("call")
        if recorded and (recorded["tool"], recorded["arguments"]) != (call.name, self.arguments):
            before = f"{recorded['tool']}({as_text(decode(recorded['arguments']))})"
            raise scope.mismatch(self.key, before, f"{call.name}({as_text(call.arguments)})")
        self.edits = people.edits(self.journal, self.key)
        self.entered = bool(recorded) and path_of(self.key, call.name) + "#1" in self.journal
        """It is a scoped tool, and has effects of its own in the journal."""

    async def result(self) -> ToolResult:
        key, attempt = self.key + ":result", self.scope.attempt
        if record := self.journal.get(key):
            await self._revisit(record)
            value = attempt.values[key] = self._value(record)
        else:
            fields = self._told(await self._settle())
            value = attempt.values[key] = self._value(fields)  # before listeners hear of it
            record = self.journal.add("result", key, **fields)
            attempt.progress.set()
            await attempt.flush()
        message = records.result_message(self.journal[self.key], record, key)
        return ToolResult(self.call, value, record.get("error"), message)

    async def _settle(self) -> Json:
        """The fields of the result: the tool's, a person's, or why it did not run."""
        scope, journal = self.scope, self.journal
        scope.attempt.tools[self.key] = self.tool
        if not self.entered:
            scope.go_live(settling=journal.doubt(self.key) is not None)
        if self.key not in journal:
            call_id = self.call.id or "call_" + records.digest(journal.run_id, self.key, size=6)
            journal.add("call", self.key, tool=self.call.name, arguments=self.arguments, id=call_id)
        # What people said comes first: it stands even if the tool has changed or gone since.
        if decided := self._ask_people():
            return decided
        try:
            tool, valid = self._admit()
        except ToolError as error:
            return self._refuse(error)
        if self._is_new() and self._needs_approval(tool, valid):
            people.ask_approval(scope, self.key)  # it pauses, since there can be no answer yet
        began = time.monotonic()
        if tool.scoped:
            fields = await self._enter(tool, valid)
        else:
            fields = await invoke(scope, self.key, tool, valid)
        return fields | {"seconds": round(time.monotonic() - began, 3)}

    def _ask_people(self) -> Json | None:
        """The result, if an answer keeps the tool from running."""
        asked, started = self.key + ":approval" in self.journal, self.journal.doubt(self.key)
        if asked and (fields := people.ask_approval(self.scope, self.key)):
            return fields
        return people.ask_about(self.scope, started) if started else None

    def _admit(self) -> tuple[Tool, Json]:
        """The tool and its valid arguments, or a `ToolError` for the model."""
        tool = self.tool if self.tool and permitted(self.scope.frame, self.tool) else None
        # These two say more than that the name is unknown: it may be cut short, or be `finish`.
        whatever_the_name = (self.prompts.cut_off, self.prompts.finish_early)
        if self.call.error and (tool or self.call.error in whatever_the_name):
            raise ToolError(self.call.error)
        if tool is None:
            prompt = self.prompts.denied_tool if self.tool else self.prompts.unknown_tool
            raise ToolError(fill(prompt, tool=self.call.name, tools=self._choices() or "none"))
        return tool, tool.validate(self._edited() or self.call.arguments)

    def _choices(self) -> str:
        usable = (name for name, tool in self.tools.items() if permitted(self.scope.frame, tool))
        return ", ".join(name for name in usable if name not in self.scope.hidden)

    def _refuse(self, error: ToolError) -> Json:
        if self.entered:
            raise self._no_longer(error)
        if self.scope.attempt.strict:
            raise Failed("invalid_call", ToolError(f"{self.call.name}: {error}")) from error
        remedy = "Check the tool's description and schema."
        warn(self.scope, self.call.name, "invalid_call", str(error), remedy)
        in_doubt = self.journal.doubt(self.key)
        return {"error": f"{self.prompts.unknown} {error}" if in_doubt else str(error)}

    def _is_new(self) -> bool:
        """Whether it needs approval is decided once, whatever the predicate says later."""
        decided = (self.key + ":approval", self.key + ":started1")
        return not (self.entered or any(key in self.journal for key in decided))

    def _needs_approval(self, tool: Tool, valid: Json) -> bool:
        gates = (gate for frame in self.scope.frame.lineage for gate in frame.spec.gates)
        try:
            return tool.needs_approval(valid) or any(gate(tool, valid) for gate in gates)
        except Exception as error:
            why = f"Its approval predicate raised {describe(error)}, so a person is asked."
            remedy = "It gets every argument by keyword; add **_."
            warn(self.scope, tool.name, "approval_failed", why, remedy)
            return True

    async def _enter(self, tool: Tool, valid: Json) -> Json:
        inner = self.scope.child(self.key, tool.name)
        try:
            fields = write_value(await inner.enter(partial(tool.function, **valid)))
        except UsageError:
            raise
        except Exception as error:
            fields = {"error": describe(error)}
        self.scope.go_live()
        return fields

    async def _revisit(self, record: Record) -> None:
        checking = self.scope.attempt.checking
        if "seconds" not in record or not (self.entered or checking):  # only a run is timed
            return
        try:
            tool, valid = self._admit()
        except ToolError as error:
            if checking:
                raise self._no_longer(error) from error
            return
        if tool.scoped:
            inner = self.scope.child(self.key, tool.name)
            await inner.revisit(inner.enter(partial(tool.function, **valid)))

    def _no_longer(self, error: ToolError) -> UsageError:
        return self.scope.mismatch(
            self.key, f"a call of {self.call.name}", f"not allow it ({error})"
        )

    def _edited(self) -> Json | None:
        return self.call.arguments | self.edits if self.edits else None

    def _value(self, fields: Json) -> Any:
        restore = self.tool.restore if self.tool else decode
        return None if "error" in fields else restore(fields.get("value"))

    def _told(self, fields: Json) -> Json:
        """Add what the model reads, where that is not just the value."""
        text, edited = fields.get("text"), self._edited()
        if "error" in fields:
            text = fill(self.prompts.error, error=fields["error"])
        if edited:
            result = as_text(plain(fields["value"])) if text is None else text
            text = fill(self.prompts.edited, arguments=as_text(edited), result=result)
        return fields | {"text": text, "arguments": encode(edited)}
