"""`Guard`: plain functions that check what goes into an agent, its tools, and out to the user."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

from ponder.core.codec import as_text, preserve
from ponder.core.errors import PonderError, ToolError, UsageError
from ponder.core.messages import Call, Json
from ponder.core.text import READ_RESULT
from ponder.core.verbatim import edited, verbatim
from ponder.packs.pack import Pack
from ponder.runtime import HookContext, ToolResult
from ponder.runtime.inputs import InputContext
from ponder.tools import Tool
from ponder.tools.tool import call_off_loop

Checks: TypeAlias = Callable[..., Any] | Sequence[Callable[..., Any]]

CANT_HELP = "Sorry, I can't help with that."
BLOCKED = "A guard blocked the result."
NOT_ALLOWED = "This call is not allowed, so it did not run."


@dataclass(frozen=True, slots=True)
class Block:
    """A guard's verdict that a text or a call must go no further."""

    message: str | None = None
    """What the user is told in the place of an answer, or the model in the place of a result."""


@dataclass(frozen=True, slots=True)
class Review:
    """A guard's verdict that a person must decide. The run pauses until one has."""


@dataclass(frozen=True, slots=True)
class GuardContext:
    """The first argument of a guard that takes two."""

    source: str
    """What is checked. For `input`: "message", "answer", "history", "context", "document" or
    "file". For `output`: "output" or "question". Otherwise "call" or "result"."""
    agent: str
    """The name of the agent at work."""
    user: str | None
    """Whom the run belongs to."""
    thread: str | None
    """The run's thread, if it has one."""
    deps: Any
    """The `deps=` that the caller passed."""
    tool: Tool | None = None
    """The tool of a call or a result."""


class Guard(Pack):
    """A pack that checks an agent's input, output, tool calls and tool results.

    Each guard is a function, sync or async, of the text, or of a `GuardContext` and the text. A
    value that is not text comes as JSON. It returns None to pass that, other text to replace it,
    `Block()` or `Review()`. If it raises, nothing passes. A list of guards runs in order.

    Args:
        input: Checks all that a user sends, before it is stored.
        output: Checks each answer and each question, of sub-agents too, before anyone sees it.
        call: Checks each tool call before it runs. It takes a `Call` with validated arguments,
            and to replace it returns a `Call`, or a dict of the arguments to change.
        result: Checks each tool's result or error, before it is stored.
        allow_images: Let in images and scans, which `input` can't read and otherwise blocks.
        name: Its name in `explain` and in errors.
    """

    replaces = False  # a second guard must not switch the first one off

    def __init__(
        self,
        *,
        input: Checks = (),
        output: Checks = (),
        call: Checks = (),
        result: Checks = (),
        allow_images: bool = False,
        name: str = "guard",
    ) -> None:
        given = {"input": input, "output": output, "call": call, "result": result}
        inputs, outputs, calls, results = (_Checks(*each) for each in given.items())
        if not (inputs or outputs or calls or results):
            raise UsageError("A Guard needs a function as input=, output=, call= or result=.")
        super().__init__(
            name,
            on_input=partial(_on_input, inputs) if inputs else None,
            allow_images=allow_images,
            around_call=partial(_around_call, calls, results) if calls or results else None,
            on_question=partial(_on_output, outputs, "question") if outputs else None,
            on_output=partial(_on_output, outputs, "output") if outputs else None,
        )


class _Checks(list[Callable[..., Any]]):
    """The guards at one place."""

    def __init__(self, place: str, given: Checks) -> None:
        super().__init__(given if isinstance(given, list | tuple) else [given])  # type: ignore[list-item]
        self._place = place
        if strange := [each for each in self if not callable(each) or isinstance(each, type)]:
            raise UsageError(f"A Guard's {place}= takes functions, not {strange[0]!r}.")
        self._take_context = [*map(_takes_context, self)]

    async def apply(
        self, context: GuardContext, value: Any, review: Callable[[], None]
    ) -> Any | Block:
        """A text or a call as the guards leave it, or the first `Block`."""
        for check, takes_context in zip(self, self._take_context, strict=True):
            who = f"The {self._place} guard {getattr(check, '__name__', type(check).__name__)}"
            try:
                given = await call_off_loop(partial(check, *[context] * takes_context, value))
            except Exception as error:  # its message may quote the text, and would be stored
                raise PonderError(f"{who} raised {type(error).__name__}.") from error
            given = given() if given is Block or given is Review else given
            if isinstance(given, Block):
                return given
            if isinstance(given, Review):
                review()
            elif isinstance(value, Call) and isinstance(given, Mapping):
                value = replace(value, arguments={**value.arguments, **given})
            elif isinstance(given, str if isinstance(value, str) else Call):
                value = given
            elif given is not None:  # such as a bool, of which either could mean "blocked"
                kind = "text" if isinstance(value, str) else "a Call"
                raise UsageError(
                    f"{who} must return None, {kind}, Block() or Review(), "
                    f"not {type(given).__name__}."
                )
        return value


def _takes_context(check: Callable[..., Any]) -> bool:
    try:
        parameters = inspect.signature(check).parameters.values()
    except ValueError:  # some built-in functions have no signature
        return False
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) > 1


def _context(
    ctx: InputContext | HookContext, source: str, tool: Tool | None = None
) -> GuardContext:
    return GuardContext(source, ctx.agent, ctx.user, ctx.thread, ctx.deps, tool)


async def _on_input(checks: _Checks, ctx: InputContext, text: str) -> str:
    passed = await checks.apply(_context(ctx, ctx.source), text, ctx.require_review)
    if isinstance(passed, Block):
        ctx.stop("blocked", notice=passed.message or CANT_HELP)
    return str(passed)


async def _on_output(checks: _Checks, source: str, ctx: HookContext, output: Any) -> Any:
    passed = await checks.apply(_context(ctx, source), verbatim(output), ctx.require_review)
    if isinstance(passed, Block):
        ctx.stop("blocked", notice=passed.message or CANT_HELP)
    changed = edited(output, passed)
    if isinstance(changed, str) and not isinstance(output, str) and ctx.output is not str:
        ctx.stop("blocked", notice=CANT_HELP)  # what is left of it no longer has its type
    return changed


async def _around_call(
    calls: _Checks,
    results: _Checks,
    ctx: HookContext,
    call: Call,
    proceed: Callable[[Call], Awaitable[ToolResult]],
) -> ToolResult:
    result = await proceed(await _checked_call(calls, ctx, call) if calls else call)
    # The runtime's own tools give the names of agents and tools, or pages of a checked result.
    if not results or ctx.tool.role in ("handoff", "search") or call.name == READ_RESULT:
        return result
    return await _checked_result(results, ctx, result)


async def _checked_call(checks: _Checks, ctx: HookContext, call: Call) -> Call:
    """Guards see what the tool would get. What they leave alone goes on as it was written."""
    tool = ctx.tool

    def read() -> Json:
        return deepcopy(tool.defaults) | tool.validate(deepcopy(call.arguments))

    before, shown = preserve(read()), replace(call, arguments=read())
    passed = await checks.apply(_context(ctx, "call", tool), shown, ctx.require_approval)
    if isinstance(passed, Block):
        raise ToolError(passed.message or NOT_ALLOWED)
    kept = {k: v for k, v in call.arguments.items() if k in passed.arguments or k not in before}
    changed = {k: v for k, v in passed.arguments.items() if [preserve(v)] != [before.get(k, ...)]}
    return replace(call, name=passed.name, arguments=kept | changed)


async def _checked_result(checks: _Checks, ctx: HookContext, result: ToolResult) -> ToolResult:
    async def check(value: Any) -> Any:
        if value is None:
            return None
        context = _context(ctx, "result", ctx.tool)
        passed = await checks.apply(context, verbatim(value), ctx.require_review)
        if isinstance(passed, Block):
            raise ToolError(passed.message or BLOCKED)
        return edited(value, passed)

    if result.error is not None:
        error, detail = await check(result.error), await check(result.detail)
        same = (error, detail) == (result.error, result.detail)
        return result if same else replace(result, error=error, detail=detail)
    value, message = await check(result.value), result.message
    if result.text != as_text(result.value):  # it has a text of its own for the model
        message = replace(message, content=await check(result.text))
    if value is result.value and message.content == result.text:
        return result
    return replace(result, value=value, message=message)
