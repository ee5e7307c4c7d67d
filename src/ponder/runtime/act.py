"""The `act` effect: deciding whether a tool call may run, running it, and recording its result.

A tool that is not repeatable never runs without a record of its start on disk.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ponder.core.codec import Stored, as_text, decode, dumps, encode, preserve
from ponder.core.errors import (
    ToolError,
    UnknownOutcome,
    UsageError,
)
from ponder.core.messages import Call, Json
from ponder.core.pauses import Answer
from ponder.core.prompts import fill
from ponder.core.text import READ_RESULT, clip
from ponder.core.withheld import is_whole
from ponder.journal import codec
from ponder.journal.codec import scope_path
from ponder.journal.log import CallState
from ponder.journal.records import Called, Result, Rewritten, Started, UndoData, Withdrawn
from ponder.journal.writes import idempotency_key
from ponder.provenance.marks import mark
from ponder.runtime import dry_run, given, live, pauses, restarts, untrusted
from ponder.runtime.branches import together
from ponder.runtime.call_hooks import around_call, needs_approval, reviewed
from ponder.runtime.compaction import reader
from ponder.runtime.context import ToolResult
from ponder.runtime.halts import Failed, HandedOff, Sealed, cancelling
from ponder.runtime.repeats import file_call, index_calls
from ponder.runtime.scope import Pass, Scope
from ponder.tools import Tool, ToolContext
from ponder.tools.likeness import alike
from ponder.tools.live import InputNeeded, Report


async def act(
    scope: Scope, calls: Sequence[Call], tools: Mapping[str, Tool], parallel: bool
) -> list[ToolResult]:
    """The results of tool calls, in call order, from the journal or from running them."""
    if parallel and len(calls) > 1:
        made = [_ToolCall(scope, call, tools) for call in calls]
        results = await together([asyncio.create_task(each.result()) for each in made])
    else:
        made, results = [], []
        for call in calls:
            made.append(_ToolCall(scope, call, tools))
            results.append(await made[-1].result())
    step, failed, polling = [], False, True
    for each, result in zip(made, results, strict=True):
        state = each.state
        assert state.result
        # To the loop watch, a call that was refused as a repeat gave its earlier result again.
        earlier = state.result.repeats and scope.journal.call(state.result.repeats).result
        text = codec.result_text(earlier) if earlier else result.text
        step.append((each.call.name, each.call.arguments, text))
        failed |= result.error is not None and not earlier
        polling &= result.error is None and each.tool is not None and each.tool.may_repeat
        ran = bool(state.approval or state.starts) or state.result.seconds is not None
        scope.acted |= ran and not (each.tool and each.tool.role == "search")
    scope.loops.see(step, failed=failed, polling=polling)
    for frame in () if scope.aside else scope.frame.lineage:
        frame.state.actions += calls
        frame.state.observations += [r.value for r in results if r.error is None]
        frame.state.errors += [r.error for r in results if r.error is not None]
    for each, result in zip(made, results, strict=True):
        if each.state.called.handoff and result.error is None:
            raise HandedOff(result.value, next(f for f in scope.frame.lineage if f.spec.in_team))
    return results


class _ToolCall:
    """One tool call, from its place in the scope to its result."""

    state: CallState
    read_back: Any
    """The result as the journal has it, which is what an engine gets, so that a replay agrees."""
    returned: tuple[Result, Any] | None = None
    """The record of what the tool returned in this attempt, and that very object."""
    answers: Sequence[tuple[Any, Answer]] = ()
    """To the questions that the tool has asked in this call."""

    def __init__(self, scope: Scope, call: Call, tools: Mapping[str, Tool]) -> None:
        self.scope, self.call, self.tools = scope, call, tools
        self.journal, self.prompts = scope.journal, scope.frame.spec.prompts
        self.tool = tools.get(call.name) or (reader(scope) if call.name == READ_RESULT else None)
        self.arguments = encode(call.arguments)
        self.key, self.recorded = scope.claim(Called, call.name)
        self.entered = self.under_way = False
        if self.recorded:
            if self.recorded.arguments != self.arguments:
                before = f"{call.name}({as_text(decode(self.recorded.arguments))})"
                raise scope.mismatch(self.key, before, f"{call.name}({as_text(call.arguments)})")
            self.state = self.journal.call(self.key)
            # A scoped tool that has effects of its own in the journal is replayed from the top.
            self.entered = bool(self.journal.effects(scope_path(self.key, call.name)))
        scope.attempt.tools[self.key] = self.tool

    async def result(self) -> ToolResult:
        attempt = self.scope.attempt
        if self.recorded and (record := self.state.result):
            if self.tool and self.tool.options_for:  # the loop watch must see what it saw live
                with suppress(ToolError):
                    self.tool = self.tool.for_call(self.tool.validate(self.state.arguments))
            if record.unchecked:  # a fork is made without its tools, so this is the first chance
                given.check_forked(self.tool, record)
            await self._revisit(record)
            attempt.values[record.key] = self.read_back = self.value(record)
        else:
            try:
                record = self.add(await self._settle())
                await attempt.flush()
            finally:
                if self.under_way:
                    attempt.brake.finish_side_effect()
        message = codec.result_message(self.state.called, record)
        return ToolResult(self.call, self.read_back, record.error, message, record.detail)

    def value(self, result: Result) -> Any:
        restore = self.tool.restore if self.tool else decode
        return None if result.error is not None else restore(result.value)

    def add(self, result: Result) -> Result:
        """Record the result, with what the model reads where that is not just the value."""
        state, attempt = self.state, self.scope.attempt
        if result.error is not None and result.text is None:
            result.text = fill(self.prompts.error, error=result.error)
        if state.rewritten or (state.decision and state.decision.arguments):
            result.arguments = encode(state.arguments)
        if state.decision and state.decision.arguments:
            edited, text = as_text(state.arguments), codec.result_text(result)
            result.text = fill(self.prompts.edited, arguments=edited, result=text)
        value = self.read_back = self.value(result)
        record, own = self.returned or (None, None)
        # The caller and listeners take no part in a replay, so they can have what was not stored.
        if record is result and _is_copy(value, own) and not is_whole(value):
            value = own
        attempt.values[self.key + Result.suffix] = value  # before listeners hear
        self.journal.add(result, self.key)
        attempt.progress.set()
        return result

    async def _settle(self) -> Result:
        """The tool's result, a person's, or why the tool did not run."""
        scope, call, tool = self.scope, self.call, self.tool
        if not self.entered:
            scope.go_live(settling=self.recorded is not None and self.state.started is not None)
        if self.recorded is None:
            call_id = call.id or "call_" + codec.digest(self.journal.run_id, self.key, size=6)
            called = Called(tool=call.name, arguments=self.arguments, id=call_id)
            called.handoff = True if tool and tool.role == "handoff" else None
            early = call.error == self.prompts.finish_early
            called.for_user = True if early or (tool and tool.role == "question") else None
            called.trust = mark(tool)
            called.writes = True if tool and tool.repeatable and tool.is_write else None
            called.undoes = getattr(tool and tool.function, "undoes", None)
            self.journal.add(called, self.key)
            self.state = self.journal.call(self.key)
        # What people said comes first: it stands even if the tool has changed or gone since.
        state = self.state
        if state.review:
            return reviewed(scope, state.review.key, state.review)
        decided = pauses.ask_approval(scope, state) if state.approval else None
        decided = decided or (pauses.ask_what_happened(scope, state) if state.started else None)
        if state.questions and not decided:
            self.answers = await live.answers(scope, state)
        if tool is None or call.error:
            return decided or self.refuse(self._unusable())
        if scope.hooks or scope.frame.policies:
            if not (self.entered and scope.mode >= Pass.REPLAY):
                return await around_call(self, tool, decided)
            if not scope.frame.permits(tool):
                raise self._no_longer(self.denied())
        return decided or await self.run(tool, call.arguments)

    async def run(self, tool: Tool, arguments: Json, must_ask: bool = False) -> Result:
        """Validate the call, get it approved if need be, and run the tool."""
        scope, state = self.scope, self.state
        # Once a person has seen the arguments or the tool has begun, they are settled.
        is_new = not (self.entered or state.approval or state.starts)
        hooked = state.rewritten or arguments is not self.call.arguments
        if is_new and hooked and encode(arguments) != state.proposed:
            self.journal.add(Rewritten(arguments=preserve(arguments)), self.key)
        try:
            valid = tool.validate(state.revised(self.call.arguments))
        except ToolError as error:
            return self.refuse(error)
        tool = self.tool = tool.for_call(valid)
        start = self.journal.start
        is_restarted = start.restarts and not state.starts
        if is_restarted and (
            made := restarts.carried(self.journal, state, tool, valid, self.prompts)
        ):
            return made
        # This may read the store, so it comes before the check for repeats, which must not wait.
        doubted = await untrusted.doubted(scope, state, tool) if is_new else []
        if doubted and untrusted.response(scope) == "refuse":
            return self._refuse_untrusted(doubted)
        others = scope.attempt.elsewhere or scope.attempt.past.waiting
        if is_new and others and (refusal := self._made_elsewhere(tool, valid)):
            return Result(error=refusal)
        is_guarded = not (tool.may_repeat or tool.scoped or state.starts)
        if is_guarded and (repeat := await self._check_repeat(tool, valid)):
            return repeat
        if start.dry_run and dry_run.holds_back(tool):
            if doubted:
                self._warn_untrusted("It would wait for a person", doubted)
            return dry_run.rehearsed(self.prompts)
        if is_restarted and is_new and (doubt := restarts.doubt(scope, state, tool)):
            await self._ask_first(tool, prompt=doubt)
        may_ask = is_new and (must_ask or doubted or tool.approval)
        if may_ask and (must_ask or doubted or self._needs_approval(tool, valid)):
            approver = "user" if tool.approver == "user" and not must_ask else None
            await self._ask_first(tool, approver=approver)
        began = time.monotonic()
        result = await (self._enter if tool.scoped else self._invoke)(tool, valid)
        result.seconds = round(time.monotonic() - began, 3)
        return result

    async def _ask_first(self, tool: Tool, **fields: Any) -> None:
        """Pause for a person to approve the call."""
        sources = await untrusted.sources(self.scope, self.state, tool)
        pauses.ask_approval(self.scope, self.state, sources=sources or None, **fields)

    def _needs_approval(self, tool: Tool, valid: Json) -> bool:
        predicate = partial(tool.needs_approval, context=self._context())
        return needs_approval(predicate, valid, tool, self.scope.warn)

    # Refusing

    def denied(self) -> ToolError:
        permits, hidden = self.scope.frame.permits, self.scope.hidden
        tools, catalog = list(filter(permits, self.tools.values())), self.scope.frame.catalog
        shown = catalog.narrow(tools) if catalog else tools
        usable = [tool.name for tool in shown if tool.name not in hidden]
        prompt = self.prompts.denied_tool if self.tool else self.prompts.unknown_tool
        return ToolError(fill(prompt, tool=self.call.name, tools=", ".join(usable) or "none"))

    def _unusable(self) -> ToolError:
        # These two say more than that the name is unknown: it may be cut short, or be `finish`.
        whatever_the_name = self.call.error in (self.prompts.cut_off, self.prompts.finish_early)
        known = self.tool is not None and self.scope.frame.permits(self.tool)
        return ToolError(self.call.error) if known or whatever_the_name else self.denied()

    def refuse(self, error: ToolError) -> Result:
        """The result of an invalid call. In a strict run it ends the run."""
        if self.entered:
            raise self._no_longer(error)
        if self.journal.start.strict:
            raise Failed("invalid_call", ToolError(f"{self.call.name}: {error}")) from error
        self._warn("invalid_call", str(error), "Check the tool's description and schema.")
        doubt = f"{self.prompts.unknown} " if self.state.started else ""
        return Result(error=f"{doubt}{error}", detail=given.validator_fault(error))

    def _refuse_untrusted(self, arguments: Sequence[str]) -> Result:
        self._warn_untrusted("It was not run", arguments)
        return Result(error=fill(self.prompts.untrusted, arguments=", ".join(arguments)))

    def _warn_untrusted(self, what: str, arguments: Sequence[str]) -> None:
        why = f"{what}, since only untrusted text gives its {', '.join(arguments)}."
        self._warn("untrusted_argument", why, "If that is safe, use allow_untrusted= on the tool.")

    def _no_longer(self, error: ToolError) -> UsageError:
        recorded = f"a call of {self.call.name}"
        return self.scope.mismatch(self.key, recorded, f"not allow it ({error})")

    async def _check_repeat(self, tool: Tool, valid: Json) -> Result | None:
        """Refuse a side effect that the run has made before, or ask a person about it."""
        state, earlier = self.state, self._same_call(tool, valid)
        if earlier is None or (state.approval and state.approval.prompt):
            return None
        if tool.on_repeat == "ask" and not state.approval:
            again = f"This run has called {tool.name}({as_text(state.arguments)}). Call it again?"
            await self._ask_first(tool, prompt=again)
        remedy = 'If repeats are normal, declare the tool repeatable=True or on_repeat="run".'
        self._warn("repeated_call", "The same call was made again, and was not run.", remedy)
        text = clip(codec.result_text(earlier.result)) if earlier.result else self.prompts.under_way
        return Result(error=fill(self.prompts.repeated, result=text), repeats=earlier.called.key)

    def _made_elsewhere(self, tool: Tool, valid: Json) -> str | None:
        """Why not to make a call that another open run of the thread has made, or has pending."""
        attempt = self.scope.attempt
        index = index_calls(tool, [*attempt.elsewhere, *(call for call, _ in attempt.past.waiting)])
        same = file_call(index, self.state, tool.defaults | valid)
        if any(call.result for call in same):
            return None if tool.may_repeat else self.prompts.made_meanwhile
        return self.prompts.waiting if same else None

    def _same_call(self, tool: Tool, valid: Json) -> CallState | None:
        """An earlier call whose arguments are the same, as written or as the tool reads them."""
        attempt, journal = self.scope.attempt, self.journal
        if (index := attempt.made.get(tool.name)) is None:
            index = attempt.made[tool.name] = index_calls(tool, journal.side_effects)
        for other in file_call(index, self.state, tool.defaults | valid):
            stands = other.took_effect and other.called.key not in journal.undone
            rehearsed = other.result and other.result.rehearsed
            if (stands or rehearsed) and self._is_same_tool(tool, other.called.key):
                return other
        return None

    def _is_same_tool(self, tool: Tool, other: str) -> bool:
        """Two agents can have different tools of one name, and the default name names no agent."""
        ours, theirs = self.journal.owner(self.key), self.journal.owner(other)
        by_name = ours.agent != "agent" or tool.name not in self.scope.frame.tools
        if ours is theirs or (by_name and ours.agent == theirs.agent):
            return True
        return alike((self.scope.attempt.tools.get(other) or tool).function, tool.function)

    # Running

    async def _invoke(self, tool: Tool, valid: Json) -> Result:
        """Run the tool's function. If there is no telling what it did, the scope pauses."""
        is_retry = self.state.started is not None
        await (self.scope.attempt.flush() if tool.repeatable else self._announce())
        stand_in = self.scope.attempt.stand_in
        if stand_in and (result := stand_in.result(tool, self.state)):
            return result
        is_watched = (self.journal.start.dry_run or stand_in) and tool.writes is None
        kind = dry_run.Watchful if is_watched else ToolContext
        line = live.Line(self.scope, self.state)
        context = self._context(kind, line.report) if tool.takes_context else None
        try:
            async with asyncio.timeout(tool.timeout) as clock:
                with line.open(tool, self.answers, is_retry):
                    return self._stored(await tool.invoke(valid, context))
        except InputNeeded as needed:
            await live.ask(self.scope, self.state, needed)  # it pauses
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and cancelling():
                raise
            if isinstance(context, dry_run.Watchful) and context.stopped:
                return dry_run.rehearsed(self.prompts)
            if isinstance(error, UnknownOutcome) and not tool.repeatable:
                self._warn("unknown_outcome", str(error), "Find out whether it took effect.")
            elif clock.expired():
                why = f"It timed out after {tool.timeout:g} s. If it blocks a thread, it may go on."
                self._warn("tool_timeout", why, "Raise the tool's timeout.")
            else:
                doubt = tool.is_write and isinstance(error, UnknownOutcome)
                return replace(given.failure(error), in_doubt=doubt or None)
        finally:  # also after a timeout, since a person may yet say that it took effect
            if context and context.undo_data and not self.journal.get(UndoData, self.key):
                with suppress(Exception):  # the tool has run, so this must not fail its call
                    self.journal.add(UndoData(value=preserve(context.undo_data)), self.key)
        if not tool.repeatable:
            pauses.ask_what_happened(self.scope, self.state)  # it pauses
        why = fill(self.prompts.timeout, seconds=tool.timeout)
        return Result(error=why, in_doubt=tool.is_write or None)

    async def _announce(self) -> None:
        """Put it on disk that the tool is about to run."""
        attempt = self.scope.attempt
        started = self.journal.add(Started(), self.key)
        attempt.brake.under_way += not self.under_way
        self.under_way = True
        try:
            await attempt.flush()
            if attempt.brake.cause:
                raise Sealed
        except BaseException:  # the record may be stored yet, and nobody need be asked about it
            self.journal.add(Withdrawn(), started.key)
            attempt.progress.set()
            raise

    def _context(
        self, kind: type[ToolContext[Any]] = ToolContext, report: Report | None = None
    ) -> ToolContext[object]:
        journal, attempt = self.journal, self.scope.attempt
        identity = idempotency_key(journal, self.state)
        where = journal.run_id, self.scope.frame.spec.name, journal.thread, journal.start.user
        assert self.tool
        trace = partial(untrusted.words, self.scope, self.state, self.tool)
        return kind(attempt.deps, identity, *where, attempt.store, _trace=trace, _report=report)

    async def _enter(self, tool: Tool, valid: Json) -> Result:
        inner = self.scope.child(self.key, tool.name)
        try:
            value = await inner.enter(partial(tool.function, **valid))
            result = self._stored(tool.accept(value, valid))
        except UsageError:
            raise
        except Exception as error:
            result = given.failure(error)
        self.scope.go_live()
        return result

    def _stored(self, value: Any) -> Result:
        result, limit = codec.write_result(value), self.scope.frame.limit("result_bytes")
        if limit and len(dumps([result.value, result.text])) > limit:
            why = f"Its result is larger than {limit:,} bytes, and was dropped."
            self._warn("result_too_large", why, "Return less, or raise Limits(result_bytes=).")
            return Result(error=fill(self.prompts.too_large, limit=limit), succeeded=True)
        if self.tool and self.tool.signature and self.tool.signature.returns:
            self.returned = result, value.value if isinstance(value, Stored) else value
        return result

    async def _revisit(self, record: Result) -> None:
        """Replay a finished scoped tool. In a check, also see that the call would still run."""
        tool, checking = self.tool, self.scope.mode is Pass.CHECK
        if record.seconds is None or not (self.entered or checking):
            return
        try:
            if tool is None or not self.scope.frame.permits(tool):
                raise self.denied()
            valid = tool.validate(self.state.revised(self.call.arguments))
        except ToolError as error:
            if checking:
                raise self._no_longer(error) from error
            return
        if tool.scoped:
            inner = self.scope.child(self.key, tool.name)
            await inner.revisit(inner.enter(partial(tool.function, **valid)))

    def _warn(self, code: str, message: str, remedy: str) -> None:
        self.scope.warn(code, f"{self.call.name}: {message}", remedy)


def _is_copy(value: Any, original: Any) -> bool:
    return value is not original and type(value) is type(original)
