"""One agent's work on one task: its tools, its packs' steps, its engine and its report."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Any

from ponder.core.codec import as_text, decode, preserve
from ponder.core.errors import (
    ToolError,
    ToolkitUnavailable,
    UnreadableReply,
    UsageError,
    describe,
    describe_for_model,
)
from ponder.core.messages import Call, Json, Message
from ponder.core.prompts import fill
from ponder.journal.codec import digest, effect_of, result_message
from ponder.journal.records import Called, Diagnosed, Result, Screened
from ponder.runtime import admission, hooks
from ponder.runtime.answers import validated
from ponder.runtime.ask import check_stop_when
from ponder.runtime.clients import tools_of
from ponder.runtime.closing import best_effort
from ponder.runtime.context import ToolResult
from ponder.runtime.flow import tool_names
from ponder.runtime.frame import Frame
from ponder.runtime.halts import Failed, HandedOff, Stopped
from ponder.runtime.hooks import Notice
from ponder.runtime.scope import Pass, Scope
from ponder.runtime.spec import (
    Hooks,
    Spec,
)
from ponder.tools import Tool, Toolkit, ToolRegistry


@dataclass(frozen=True, slots=True)
class Report:
    """How a sub-agent's work ended, as `Run.delegate` returns it. Check `status` first.

    A pause or a provider's outage gives no report: it pauses or ends the whole run.
    """

    agent: str
    """The sub-agent's name."""
    output: Any = None
    """Its answer, in its `output=` type."""
    stop_reason: str | None = None
    """Set if it stopped early, with `output` its best answer so far, or if it failed."""
    error: str | None = None
    """Why it failed."""
    exception: Exception | None = field(default=None, repr=False, compare=False)
    blocked: bool = field(default=False, repr=False)
    """A pack or the provider refused its input."""
    _scope: Scope | None = field(default=None, repr=False, compare=False)
    handoff: str | None = field(default=None, repr=False)
    """The agent that it handed the conversation to, in place of an answer."""

    @property
    def exchanges(self) -> list[Message]:
        """Every tool call that was made for this work, each followed by its result."""
        done = results(self._scope) if self._scope else ()
        return [
            m for each in done for m in (Message("assistant", calls=(each.call,)), each.message)
        ]

    @property
    def status(self) -> str:
        """One of "ok", "stopped" and "error"."""
        return "error" if self.error else "stopped" if self.stop_reason else "ok"

    @property
    def text(self) -> str:
        """The output for a model to read. Work that did not finish says so."""
        if self.error:
            return f"{self.agent} failed: {self.error}"
        answer = "" if self.output is None else as_text(self.output)
        if self.stop_reason:
            return f"{self.agent} stopped before finishing ({self.stop_reason}). {answer}".strip()
        return answer


class Ended(Exception):
    """An agent's work ends in the error of the agent that it handed the conversation to."""

    def __init__(self, report: Report) -> None:
        super().__init__(report.error)
        self.report = report


def ending(report: Report) -> Json:
    """A report as the fields of an `End` or `Return` record."""
    # The flag is always stored where `upcast` would otherwise guess it.
    blocked = report.blocked if report.stop_reason else None
    why = {"stop_reason": report.stop_reason, "error": report.error, "blocked": blocked}
    return why | {"status": report.status, "output": preserve(report.output)}


def restore_output(spec: Spec, data: Any) -> Any:
    """Give a stored output the agent's `output=` type again."""
    return spec.output.restore(data) if spec.output and data is not None else decode(data)


def results(scope: Scope) -> Iterator[ToolResult]:
    """The result of each tool call in a scope and below it, in the order that they finished."""
    journal, values = scope.journal, scope.attempt.values
    for result in journal.of_kind(Result, scope.path):
        called = journal.call(effect_of(result.key)).called
        call = Call(called.tool, decode(called.arguments), called.id)
        value = values[result.key] if result.key in values else decode(result.value)
        yield ToolResult(call, value, result.error, result_message(called, result), result.detail)


async def perform(scope: Scope) -> Report:
    """Run a frame's packs and engine to an answer, a stop or an error."""
    frame, name = scope.frame, scope.frame.spec.name
    if frame.spec.packs:
        hooks.inherit(scope)
    # With no time left it must still replay to its end, so it is the next new effect that stops it.
    left = (frame.budget.seconds_left or 0) if scope.mode is Pass.LIVE else 0
    try:
        async with asyncio.timeout(left if left > 0 else None) as clock:
            await _prepare(scope)
            return Report(name, await scope.enter(partial(_answer, scope)))
    except Stopped as stop:
        if stop.frame is not frame:
            raise
        if isinstance(stop, HandedOff):
            return Report(name, handoff=stop.agent)
        reason, blocked, by = stop.reason, stop.blocked, stop.by
    except Ended as ended:
        return ended.report
    except UsageError:
        raise
    except UnreadableReply as error:
        if frame.spec.output or error.reason in ("invalid_output", "refusal"):
            return Report(name, None, error.reason, str(error), error, error.reason == "refusal")
        frame.unguarded = None
        return Report(name, await _release(scope, error.text or None), error.reason)
    except Exception as error:
        if not clock.expired():
            return Report(name, None, "engine_error", _engine_error(scope, error), error)
        reason, blocked, by = "seconds", False, None
    output = await _release(scope, await best_effort(scope, reason, blocked), by)
    return Report(name, output, reason, blocked=blocked or frame.blocked)


def _engine_error(scope: Scope, error: Exception) -> str:
    """A sub-agent's error goes to a model, so its details go in a diagnostic instead."""
    detail = describe(error)
    told = describe_for_model(error) if scope.frame.parent else detail
    if told != detail:
        scope.warn("engine_error", f"{scope.frame.spec.name}: {detail}", "Check that engine.")
    return told


async def conform(frame: Frame, run: Any, value: Any) -> Any:
    """A value as the agent's `output=`, which an engine need not know about."""
    spec = frame.spec
    try:
        return validated(spec.output, value, frame.validated) if spec.output else value
    except ToolError:
        task = fill(spec.prompts.convert, task=run.task, answer=as_text(value))
        return (await run.ask(run.chat(task=task), name="conform")).answer


async def _answer(scope: Scope, run: Any) -> Any:
    frame, packs = scope.frame, scope.frame.spec.packs
    if frame.spec.check:
        frame.spec.check(run)
    journal, start = scope.journal, scope.journal.start
    admitted = await admission.admit(scope) if packs or start.verdict or start.guarded else None
    for pack in packs:
        if pack.before:
            with _step_of(pack, scope, guarding=True):
                await pack.before(run)
    if admitted and scope.mode is Pass.LIVE and not journal.admitted(scope.path):
        journal.add(admitted, scope.path)
    value = await _guard(scope, packs, await (frame.spec.lead or frame.spec.engine)(run), run)
    preserve(value)  # what can't be stored is the engine's error
    frame.state.answer, frame.unguarded = value, ()
    check_stop_when(frame)
    if scope.hooks:
        value = await hooks.screen(scope, value, partial(restore_output, frame.spec))
    for pack in packs:
        if pack.on_success:
            with _step_of(pack, scope):
                await pack.on_success(run, value)
    return value


async def guard_again(scope: Scope, run: Any, value: Any) -> Any:
    """A new answer that an `after` step wrote, as it is after the steps before that one."""
    packs, name = scope.frame.spec.packs, scope.pack
    earlier = list(takewhile(lambda pack: pack.name != name, packs)) if name else []
    try:
        return await _guard(scope, earlier, value, run)
    finally:
        scope.pack = name


async def _guard(scope: Scope, packs: Sequence[Hooks], value: Any, run: Any) -> Any:
    """An answer as it is after each pack's `after` step."""
    frame = scope.frame
    for index, pack in enumerate(packs):
        proposed = frame.state.answer
        try:
            if pack.after:
                with _step_of(pack, scope):
                    value = await pack.after(run, value)
        except Stopped:
            if frame.state.answer is not proposed:  # the step stopped with an answer of its own
                frame.unguarded = packs[index + 1 :]
            raise
    return await conform(frame, run, value) if frame.spec.output else value


@contextmanager
def _step_of(pack: Hooks, scope: Scope, *, guarding: bool = False) -> Iterator[None]:
    scope.pack, scope.guarding = pack.name, guarding
    try:
        yield
    finally:
        scope.pack, scope.guarding = "", False


async def _release(scope: Scope, output: Any, by: object = None) -> Any:
    """The output of stopped work, once it has passed the same guards as an answer.

    Where a guard can't do its work, as when the budget is spent, the output is withheld.
    """
    frame, spec = scope.frame, scope.frame.spec
    if isinstance(output, Notice) and output.checked:
        return _told(frame, output)
    packs = spec.packs if frame.unguarded is None else frame.unguarded
    try:
        if output is not None and not isinstance(output, Notice) and any(p.after for p in packs):
            inner = scope.child(f"{scope.path}{Screened.suffix}{digest(preserve(output))}", "after")
            output = await inner.enter(partial(_guard, inner, packs, output))
        return await hooks.screen(scope, _told(frame, output), partial(restore_output, spec), by)
    except Stopped as stop:
        if stop.frame is not frame:
            raise
        return _told(frame, frame.state.answer) if isinstance(frame.state.answer, Notice) else None
    except UsageError:
        raise
    except Exception as error:
        why = f"The best answer so far was withheld, because a pack raised {describe(error)}"
        scope.warn("closing_failed", why, "Check that pack.")
        return None


def _told(frame: Frame, output: Any) -> Any:
    if isinstance(output, Notice):
        return None if frame.spec.output else output.text
    return output


async def _prepare(scope: Scope) -> None:
    """Gather the frame's tools, and what its toolkits have to tell the model."""
    frame, spec = scope.frame, scope.frame.spec
    toolkits = [member for member in spec.tools if isinstance(member, Toolkit)]
    away: list[ToolkitUnavailable] = []
    for toolkit in toolkits:
        try:
            note = await toolkit.prepare()
        except ToolkitUnavailable as error:
            away.append(error)
            continue
        except UsageError:
            raise
        except Exception as error:
            raise Failed("toolkit_error", error) from error
        if note and (not toolkit.tools or any(map(frame.permits, toolkit.tools))):
            frame.notes.append(note)
            if examples := toolkit.small_model_examples:
                frame.examples.append(examples)
            if first := next((tool for tool in toolkit.tools if tool.untrusted), None):
                scope.attempt.described[f"the toolkit with {first.name}"] = note
    if away:
        _do_without(scope, away)
    tools = (
        t for t in (ToolRegistry(spec.tools) if toolkits else spec.tools) if isinstance(t, Tool)
    )
    timeout = spec.tool_timeout
    frame.tools = {tool.name: tool.replace(timeout=timeout) if timeout else tool for tool in tools}
    for tool in (each for each in frame.tools.values() if each.untrusted):
        scope.attempt.described[tool.name] = [tool.description, tool.parameters]
    if frame.speaks and scope.journal.start.client_tools:
        offered = tools_of(scope.journal.start)
        frame.tools |= {tool.name: tool for tool in offered if tool.name not in frame.tools}
    idle = _for_users(frame) if scope.journal.start.user is None else ()
    frame.permitted = [
        t for t in frame.tools.values() if frame.permits(t) and t.function not in idle
    ]
    frame.open_catalog(scope.attempt)
    if not spec.inner and (unknown := {*(spec.policy.allow or ())} - {*frame.tools}):
        known = tool_names(spec.lead or spec.engine, list(frame.tools.values()))
        for name in sorted(unknown - known):
            why = f"The policy allows {name!r}, but {spec.name} has no such tool."
            scope.warn("unknown_tool", why, "Check the name.")


def _do_without(scope: Scope, away: Sequence[ToolkitUnavailable]) -> None:
    """Go on without some toolkits, unless they are all that there is or the work may need them."""
    journal, spec, code = scope.journal, scope.frame.spec, "toolkit_unavailable"
    began_so = any(each.code == code for each in journal.of_kind(Diagnosed))
    if len(away) == len(spec.tools) or (journal.of_kind(Called, scope.path) and not began_so):
        raise Failed("toolkit_error", away[0])
    for error in away:
        if journal.start.strict:
            raise Failed("toolkit_error", error)
        scope.warn(code, f"{error} The run went on without it.", "Check that server.")
        scope.frame.notes.append(fill(spec.prompts.unavailable, error=str(error)))


def _for_users(frame: Frame) -> list[object]:
    """The functions of the tools whose packs require a user."""
    packs = (p for each in frame.lineage for p in each.spec.packs if "user" in p.requires)
    return [tool.function for pack in packs for tool in ToolRegistry(pack.tools)]
