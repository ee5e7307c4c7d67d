"""How hooks are inherited, chained around an effect, and applied to an output.

Hooks run only around live effects. What they return is journaled, and a replay skips them.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

from ponder.core.codec import decode, preserve
from ponder.core.errors import ModelError, ToolError, UsageError
from ponder.core.shape import Shape
from ponder.journal.codec import digest
from ponder.journal.records import Screened
from ponder.runtime.frame import Frame
from ponder.runtime.halts import Failed
from ponder.runtime.scope import Hook, Interception, Scope
from ponder.runtime.spec import Hooks

T = TypeVar("T")
Link: TypeAlias = tuple[str, Callable[..., Any], Hook | None]
"""One place in a chain: its name, its function, and the pack's hook that it comes from."""


def inherit(scope: Scope) -> None:
    """Add the hooks of a scope's own agent to those of the agents above it."""
    frame, known = scope.frame, {id(hook.pack) for hook in scope.hooks}
    for pack in frame.spec.packs:
        points: Any = ("around_ask", "around_call", "gate", "on_output")
        if id(pack) not in known:
            scope.hooks += tuple(Hook(p, pack, frame) for p in points if getattr(pack, p))
        scope.held |= not pack.streams and bool(pack.around_ask or pack.after or pack.on_output)


def holds_drafts(packs: Sequence[Hooks]) -> bool:
    """Whether a pack changes the answer only after the model's own words have been journaled."""
    return any(not pack.streams and (pack.after or pack.on_output) for pack in packs)


def links(scope: Scope, point: str) -> list[Link]:
    """The hooks at one point, the outermost first."""
    return [
        (f"{hook.pack.name}.{point}.{len(hook.owner.lineage)}", getattr(hook.pack, point), hook)
        for hook in scope.hooks
        if hook.point == point
    ]


async def chain(
    scope: Scope,
    key: str,
    hooks: Sequence[Link],
    value: Any,
    effect: Callable[[Any], Awaitable[T]],
    settle: Callable[[Any], T],
    interception: Callable[[Frame, Frame], Interception] = Interception,
) -> T:
    """Run `effect(value)` inside hooks. `settle` turns what a hook returns, or a `ToolError`
    that it raises, into the kind of result that the effect gives."""
    if not hooks:
        return await effect(value)
    (name, function, hook), escaped = hooks[0], list[BaseException]()
    at_work = interception(hook.owner if hook else scope.frame, scope.frame)
    context = scope.attempt.make_run(_aside(scope, key, name, hook, at_work))

    async def proceed(changed: Any) -> T:
        try:
            result = await chain(scope, key, hooks[1:], changed, effect, settle, interception)
        except Exception as error:
            escaped.append(error)
            raise
        # What the hook does from here on is about this result, so no later try may replay it.
        await context._scope.tidy()
        context._scope = _aside(scope, key, f"{name}.{len(scope.journal.records)}", hook, at_work)
        context._scope.may_pause = False
        return result

    try:
        try:
            return settle(await function(context, value, proceed))
        except ToolError as error:
            return settle(error)
    except Exception as error:
        if error in escaped or isinstance(error, UsageError | ModelError):
            raise
        raise Failed("hook_error", error) from error
    finally:
        await context._scope.tidy()


def _aside(scope: Scope, key: str, name: str, hook: Hook | None, at_work: Interception) -> Scope:
    inner = scope.child(key, name)
    inner.hooks = tuple(other for other in scope.hooks if other is not hook)
    inner.aside, inner.guarding, inner.interception = True, True, at_work
    return inner


async def screen(scope: Scope, output: Any, restore: Callable[[Any], Any]) -> Any:
    """Pass an agent's output through the `on_output` hooks, the innermost first.

    The result is journaled under a hash of the output, since a stopped run that is resumed ends
    with another. `restore` gives stored data its type.
    """
    hooks, journal = links(scope, "on_output"), scope.journal
    if scope.frame.spec.in_team:  # its answer is the leader's, whose hooks get it there
        hooks = [link for link in hooks if link[2] and link[2].owner is scope.frame]
    if not hooks or output is None or scope.frame.spec.inner:
        return output
    given = preserve(output)
    tag = digest(given)
    if (record := journal.get(Screened, scope.path, tag)) is None:
        scope.go_live()
        data, key = given, f"{scope.path}{Screened.suffix}{tag}"
        for name, function, hook in reversed(hooks):
            assert hook
            inner = _aside(scope, key, name, hook, Interception(hook.owner, scope.frame))
            inner.guarding = False
            value = output if data is given else restore(data)
            try:
                data = preserve(await inner.enter(partial(_apply, function, value)))
            except UsageError:
                raise
            except Exception as error:
                raise Failed("hook_error", error) from error
            if data is None:
                raise UsageError(f"The on_output hook of {hook.pack.name!r} must return an output.")
            shape = scope.frame.spec.output
            if shape and data != given and type(restore(data)) is not type(output):
                data = _conformed(shape, data, hook.pack.name)
        record = journal.add(Screened(value=None if data == given else [data]), scope.path, tag)
    return output if record.value is None else restore(record.value[0])


def _conformed(shape: Shape, data: Any, pack: str) -> Any:
    try:
        return preserve(shape.validate(decode(data)))
    except ToolError as error:
        why = f"The on_output hook of {pack!r} returned what does not fit output=. {error}"
        raise UsageError(why) from error


async def _apply(function: Callable[..., Awaitable[Any]], value: Any, context: Any) -> Any:
    return await function(context, value)
