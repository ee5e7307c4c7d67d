"""Holding a side effect whose argument came only from untrusted text."""

from __future__ import annotations

from collections.abc import Awaitable
from dataclasses import asdict
from itertools import chain
from typing import TYPE_CHECKING, TypeVar

from ponder.core.errors import StoreError
from ponder.core.messages import Json
from ponder.journal.log import CallState
from ponder.journal.records import Called
from ponder.provenance.marks import MARKED_SINCE
from ponder.runtime.flow import reachable
from ponder.runtime.halts import Failed
from ponder.runtime.scope import Scope
from ponder.tools import Tool

if TYPE_CHECKING:
    from ponder.provenance.tracing import Case, Tracer

T = TypeVar("T")


def response(scope: Scope) -> str:
    """What the policies say to do about such a call. The strictest one counts."""
    chosen = {frame.spec.policy.on_untrusted for frame in scope.frame.lineage}
    strictest = next((each for each in ("refuse", "ask", "allow") if each in chosen), "ask")
    return "refuse" if strictest == "ask" and not scope.may_pause else strictest


async def doubted(scope: Scope, call: CallState, tool: Tool) -> list[str]:
    """The arguments for which a call may not simply be made."""
    if not tool.is_write or tool.role or scope.journal.start.format < MARKED_SINCE:
        return []
    tracer = _tracer(scope)
    if not await _stored(tracer.is_exposed()) or response(scope) == "allow":
        return []
    return await _stored(tracer.untrusted(_case(scope, call, tool)))


async def sources(scope: Scope, call: CallState, tool: Tool) -> list[Json]:
    """Where a call's arguments came from, as the record of its pause has it."""
    origins = await _stored(_tracer(scope).origins(_case(scope, call, tool)))
    return [{name: v for name, v in asdict(each).items() if v is not None} for each in origins]


async def words(scope: Scope, call: CallState, tool: Tool, text: str) -> list[str]:
    """The words of a text that came only from untrusted text."""
    return await _stored(_tracer(scope).untrusted_words(_case(scope, call, tool), text))


def _tracer(scope: Scope) -> Tracer:
    if (attempt := scope.attempt).tracer is None:
        from ponder.provenance.tracing import Tracer

        frames = scope.frame.lineage
        found = (reachable(f.spec.lead or f.spec.engine, [*f.tools.values()]) for f in frames)
        tools = (each for each in chain.from_iterable(found) if isinstance(each, Tool))
        attempt.tracer = Tracer(attempt.journal, attempt.store, tools, attempt.described)
    return attempt.tracer


def _case(scope: Scope, call: CallState, tool: Tool) -> Case:
    from ponder.provenance.tracing import Case

    instructions = "\n".join(frame.spec.authored or "" for frame in scope.frame.lineage)
    outer = next(scope.journal.enclosing(call.called.key), None)
    runner = scope.attempt.tools.get(outer.key) if outer else None
    script = outer if isinstance(outer, Called) and runner and runner.role == "engine" else None
    return Case(call, tool, instructions, script)


async def _stored(reading: Awaitable[T]) -> T:
    try:
        return await reading
    except StoreError as error:
        raise Failed("store_error", error) from error
