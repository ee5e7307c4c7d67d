"""The hooks around a tool call. The policy and approval gates are hooks like any other."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeVar

from ponder.core.codec import dumps, preserve
from ponder.core.errors import ToolError, UsageError, describe
from ponder.core.messages import Call, Json
from ponder.core.pauses import Reject, Respond
from ponder.core.prompts import fill
from ponder.journal.codec import effect_of, result_message, result_text
from ponder.journal.log import CallState
from ponder.journal.records import Result, Waiting
from ponder.runtime import pauses
from ponder.runtime.context import ToolResult
from ponder.runtime.given import given_result, hook_result
from ponder.runtime.halts import Halt
from ponder.runtime.hooks import Link, chain, links
from ponder.runtime.scope import Interception, Scope
from ponder.tools import Tool

T = TypeVar("T")

_HELD = (
    "value",
    "error",
    "detail",
    "text",
    "seconds",
    "succeeded",
    "repeats",
    "in_doubt",
    "rehearsed",
    "carried",
)


class Pending(Protocol):
    """A tool call that has no result yet. act.py implements this."""

    scope: Scope
    key: str
    call: Call
    state: CallState

    async def run(self, tool: Tool, arguments: Json, must_ask: bool = False) -> Result: ...
    def value(self, result: Result) -> Any: ...
    def add(self, result: Result) -> Result: ...
    def denied(self) -> ToolError: ...
    def refuse(self, error: ToolError) -> Result: ...


class _Denied(ToolError):
    """A policy does not allow the tool."""


async def around_call(pending: Pending, tool: Tool, decided: Result | None) -> Result:
    """Run a tool call through its hooks. `decided` is a person's result in the tool's place."""
    scope, call, state = pending.scope, pending.call, pending.state
    prompts, shown = scope.frame.spec.prompts, list[tuple[ToolResult, Result]]()
    own: Result | None = None  # what came of the call itself
    must_ask = must_review = spent = False
    halt: Halt | None = None
    hooked = bool(links(scope, "around_call"))
    values: dict[int, bytes] = {}  # each view's value as it was shown, to notice an edit in place

    def require_approval() -> None:
        nonlocal must_ask
        must_ask = True

    def require_review() -> None:
        nonlocal must_review
        must_review = True

    def show(result: Result) -> ToolResult:
        if result.error is not None and result.text is None:
            result.text = fill(prompts.error, error=result.error)
        message = result_message(state.called, result)
        view = ToolResult(call, pending.value(result), result.error, message, result.detail)
        shown.append((view, result))
        if hooked:
            values[id(view)] = dumps(preserve(view.value))
        return view

    async def effect(changed: Call) -> ToolResult:
        nonlocal own, spent, halt
        if not (isinstance(changed, Call) and changed.name == call.name):
            raise UsageError(f"In around_call, proceed takes a call of {call.name}: {changed!r}.")
        if halt:
            raise halt
        if spent and (tool.scoped or not tool.repeatable):
            raise UsageError(f"{call.name} is not repeatable, so a hook can proceed only once.")
        spent = True  # from now, since a hook can cancel this or start another beside it
        try:
            own = decided or await pending.run(tool, changed.arguments, must_ask)
        except Halt as error:
            halt = error
            raise
        spent = own.seconds is not None
        return show(own)

    def settle(given: Any) -> ToolResult:
        if isinstance(given, _Denied):
            return show(decided or pending.refuse(pending.denied()))
        if isinstance(given, ToolError):
            ran = own and state.starts and own.error is None
            return show(Result(error=f"{prompts.withheld} {given}" if ran else str(given)))
        if given is None and shown and shown[-1][0].value is not None:
            raise UsageError("An around_call hook must return the result, or a value in its place.")
        if not isinstance(given, ToolResult):
            return show(hook_result(tool, given))
        is_view = any(given is view for view, _ in shown)
        if is_view and (not hooked or values[id(given)] == dumps(preserve(given.value))):
            return given
        failed = given.error is not None
        result = Result(error=given.error) if failed else hook_result(tool, given.value)
        # A copy with another value still has the old message, which must not be what is read.
        if all(given.message is not view.message for view, _ in shown):
            result.text = (
                None if given.text == result_text(replace(result, text=None)) else given.text
            )
        result.detail = given.detail
        return show(result)

    def as_it_went(result: Result) -> Result:
        return _in_place_of(own, result) if own and result is not own else result

    at_work = partial(
        Interception, tool=tool, require_approval=require_approval, require_review=require_review
    )
    given = replace(call, arguments=deepcopy(call.arguments)) if hooked else call
    try:
        last = await chain(scope, pending.key, _links(scope), given, effect, settle, at_work)
        if halt:  # a hook can't swallow a pause
            raise halt
        if spent and not own:  # a hook cut the tool short, as with a timeout
            if state.started:
                pauses.ask_what_happened(scope, state)  # it pauses
            pauses.abandon(scope.child(pending.key, tool.name), "A hook gave up on it.")
        result = as_it_went(next(result for view, result in shown if view is last))
        if must_review:
            held = {name: getattr(result, name) for name in _HELD}
            pause = Waiting(pause="review", prompt=result_text(result), result=held)
            return reviewed(scope, f"{pending.key}:review", pause)
    except BaseException:
        if own and state.started and not decided:  # the tool has run, and must not run again
            pending.add(as_it_went(Result(error=prompts.withheld)))
        raise
    return result


def reviewed(scope: Scope, key: str, pause: Waiting) -> Result:
    """A result that was held back, as its reviewer leaves it. Until then the scope pauses."""
    assert pause.result
    held = Result(**pause.result)
    match pauses.ask_about(scope, key, pause):
        case Reject(reason):
            result = Result(error=f"{scope.frame.spec.prompts.withheld} {reason or ''}".strip())
        case Respond(value):
            result = given_result(scope.attempt.tools.get(effect_of(key)), value)
        case _:
            return held
    return _in_place_of(held, result)


def _in_place_of(own: Result, result: Result) -> Result:
    """A hook or a reviewer changes what is told of a call, but not whether it happened."""
    succeeded = own.error is None if own.succeeded is None else own.succeeded
    result.succeeded = None if succeeded == (result.error is None) else succeeded
    result.seconds, result.repeats = own.seconds, own.repeats
    result.in_doubt, result.rehearsed, result.carried = own.in_doubt, own.rehearsed, own.carried
    return result


def _links(scope: Scope) -> list[Link]:
    """The policy, then `around_call` hooks, then gates, which so see the arguments that run."""
    policy: list[Link] = [("policy", _enforce_policy, None)] if scope.frame.policies else []
    gates = [(name, partial(_ask_first, gate), hook) for name, gate, hook in links(scope, "gate")]
    return [*policy, *links(scope, "around_call"), *gates]


async def _enforce_policy(ctx: Any, call: Call, proceed: Callable[[Call], Awaitable[T]]) -> T:
    if not ctx.permits(ctx.tool):
        raise _Denied
    return await proceed(call)


async def _ask_first(
    gate: Callable[[Tool, Json], bool],
    ctx: Any,
    call: Call,
    proceed: Callable[[Call], Awaitable[T]],
) -> T:
    try:
        arguments = ctx.tool.validate(call.arguments)
    except ToolError:
        return await proceed(call)  # which refuses it
    if needs_approval(partial(gate, ctx.tool), arguments, ctx.tool, ctx.diagnose):
        ctx.require_approval()
    return await proceed(call)


def needs_approval(
    predicate: Callable[[Json], bool], arguments: Json, tool: Tool, warn: Callable[..., None]
) -> bool:
    """What an approval predicate says of a call. One that raises counts as yes."""
    try:
        return predicate(arguments)
    except Exception as error:
        why = f"{tool.name}: Its approval predicate raised {describe(error)}, so a person is asked."
        warn("approval_failed", why, "It gets every argument by keyword; add **_.")
        return True
