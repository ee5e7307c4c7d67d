"""How hooks are inherited, chained around an effect, and applied to an output or a question.

Hooks run only around live effects. What they return is journaled, and a replay skips them.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

from ponder.core.codec import as_text, decode, preserve
from ponder.core.errors import ModelError, ToolError, UsageError
from ponder.core.pauses import Reject, Respond
from ponder.core.shape import Shape
from ponder.journal.codec import digest
from ponder.journal.records import Screened, Waiting
from ponder.runtime.frame import Frame
from ponder.runtime.halts import Failed, Stopped
from ponder.runtime.pauses import ask_about
from ponder.runtime.scope import Hook, Interception, Scope
from ponder.runtime.spec import Hooks

T = TypeVar("T")
Link: TypeAlias = tuple[str, Callable[..., Any], Hook | None]
"""One place in a chain: its name, its function, and the pack's hook that it comes from."""

TURNED_DOWN = "A reviewer turned the answer down."

_INHERITED: Any = ("on_input", "around_ask", "around_call", "gate", "on_question", "on_output")


@dataclass(frozen=True, slots=True)
class Notice:
    """Text in the place of an answer: there is none, and the model must not make one up."""

    text: str | None
    checked: bool = False
    """It is Ponder's own word that a review has ended, which no hook need see."""


def inherit(scope: Scope) -> None:
    """Add the hooks of a scope's own agent to those of the agents above it."""
    frame, known = scope.frame, {id(hook.pack) for hook in scope.hooks}
    for pack in frame.spec.packs:
        if id(pack) not in known:
            scope.hooks += tuple(Hook(p, pack, frame) for p in _INHERITED if getattr(pack, p))
        scope.held |= holds_drafts([pack]) or masks([pack])


def holds_drafts(packs: Sequence[Hooks]) -> bool:
    """Whether a pack changes the answer only after the model's own words have been journaled."""
    return any(not p.streams and (p.after or p.on_question or p.on_output) for p in packs)


def masks(packs: Sequence[Hooks]) -> bool:
    """Whether a pack may keep from the model what the journal holds."""
    return any(pack.around_ask and not pack.streams for pack in packs)


def links(scope: Scope, point: str) -> list[Link]:
    """The hooks at one point, the outermost first."""
    return [(_name(h), getattr(h.pack, point), h) for h in scope.hooks if h.point == point]


def _name(hook: Hook) -> str:
    return f"{hook.pack.name}.{hook.point}.{len(hook.owner.lineage)}"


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


async def screen(
    scope: Scope, output: Any, restore: Callable[[Any], Any], but: object = None
) -> Any:
    """Pass an agent's output through the `on_output` hooks, except the one `but`.

    `restore` gives stored data its type.
    """
    frame = scope.frame
    hooks = [each for each in scope.hooks if each.point == "on_output" and each is not but]
    if frame.spec.in_team:  # its answer is the leader's, whose hooks get it there
        hooks = [each for each in hooks if each.owner is frame]
    if not hooks or output is None or frame.spec.inner:
        return output
    return await _screened(scope, hooks, output, frame.spec.output, restore)


async def screen_question(scope: Scope, texts: Sequence[str]) -> Sequence[str]:
    """Pass a question and each of its options through the `on_question` hooks."""
    if not (hooks := [each for each in scope.hooks if each.point == "on_question"]):
        return texts
    return [as_text(await _screened(scope, hooks, text, None, decode)) for text in texts]


async def _screened(
    scope: Scope,
    hooks: Sequence[Hook],
    output: Any,
    shape: Shape | None,
    restore: Callable[[Any], Any],
) -> Any:
    """What hooks, the innermost first, and then any reviewer make of text for the user.

    It is journaled under a hash, since a stopped run that is resumed ends with another output.
    """
    journal, given, point = scope.journal, preserve(output), hooks[0].point
    tag = digest(given) if point == "on_output" else digest(given, point)
    if (record := journal.get(Screened, scope.path, tag)) is None:
        scope.go_live()
        data, key, record = given, f"{scope.path}{Screened.suffix}{tag}", Screened()
        require_review = partial(setattr, record, "review", True)
        for hook in reversed(hooks):
            at_work = Interception(hook.owner, scope.frame, require_review=require_review)
            inner = _aside(scope, key, _name(hook), hook, at_work)
            inner.guarding = False
            data = await _applied(inner, hook, output if data is given else restore(data))
            if shape and data != given and type(restore(data)) is not type(output):
                data = _conformed(shape, data, f"The on_output hook of {hook.pack.name!r}")
        record.value = None if data == given else [data]
        journal.add(record, scope.path, tag)
    output = output if record.value is None else restore(record.value[0])
    pause = Waiting(pause="review", prompt=as_text(output)) if record.review else None
    match pause and ask_about(scope, f"{record.key}:review", pause):
        case Respond(value):
            return restore(_conformed(shape, preserve(value), "A reviewer")) if shape else value
        case Reject():
            scope.frame.state.answer = Notice(TURNED_DOWN, checked=True)
            raise Stopped("rejected", scope.frame)
    return output


async def _applied(scope: Scope, hook: Hook, value: Any) -> Any:
    function, proposed = getattr(hook.pack, hook.point), hook.owner.state.answer
    try:
        data = preserve(await scope.enter(lambda context: function(context, value)))
    except Stopped as stop:
        stop.by = hook if hook.owner.state.answer is not proposed else None
        raise
    except UsageError:
        raise
    except Exception as error:
        raise Failed("hook_error", error) from error
    if data is None:
        raise UsageError(f"The {hook.point} hook of {hook.pack.name!r} must return an output.")
    return data


def _conformed(shape: Shape, data: Any, who: str) -> Any:
    try:
        return preserve(shape.validate(decode(data)))
    except ToolError as error:
        why = f"{who} returned what does not fit output=. {error}"
        raise UsageError(why) from error
