"""`Pack`: hooks, tools and defaults that are added to an agent together."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

from ponder.core.errors import UsageError
from ponder.core.messages import Call, Json
from ponder.runtime import Ask, HookContext, Reply, Run, ToolResult
from ponder.tools import Tool, ToolRegistry, ToolSource

DEFAULTABLE = ("model", "engine", "goal", "instructions", "policy", "limits", "output", "stop_when")

AroundAsk: TypeAlias = Callable[
    [HookContext, Ask, Callable[[Ask], Awaitable[Reply]]], Awaitable[Reply]
]
AroundCall: TypeAlias = Callable[
    [HookContext, Call, Callable[[Call], Awaitable[ToolResult]]], Awaitable[object]
]


@dataclass(frozen=True, eq=False)
class Pack:
    """Hooks, tools, defaults and requirements that `Agent.use` adds to an agent together.

    `before`, `after` and `on_success` are steps of the agent that uses the pack, written like an
    engine, and run in the order of the packs. `around_ask`, `around_call`, `gate` and `on_output`
    also apply to its sub-agents, and among them the first pack is the outermost.
    """

    name: str
    """A later pack with the same name replaces this one."""
    _: KW_ONLY
    before: Callable[[Run], Awaitable[None]] | None = None
    """Runs before the engine. If it stops the run, later turns are not shown the task."""
    around_ask: AroundAsk | None = None
    """`(ctx, ask, proceed)`, around each model call. It returns a `Reply`: the one from
    `await proceed(ask)`, a changed one, or its own."""
    around_call: AroundCall | None = None
    """`(ctx, call, proceed)`, around each tool call. It returns the `ToolResult` from
    `await proceed(call)` or any value in its place, or raises `ToolError` to refuse the call."""
    after: Callable[[Run, Any], Awaitable[object]] | None = None
    """Takes the answer, or a stopped run's best so far, and returns the one to go on with."""
    on_output: Callable[[HookContext, Any], Awaitable[object]] | None = None
    """`(ctx, output)`, on every output as it leaves an agent. It returns the output to give."""
    on_success: Callable[[Run, Any], Awaitable[None]] | None = None
    """Takes the final output of a run that is about to end `ok`."""
    streams: bool = False
    """The pack hides nothing, so the model's text may be streamed before the pack has seen it."""
    tools: ToolSource = ()
    """Added to the agent's own."""
    gate: Callable[[Tool, Json], bool] | None = None
    """Whether a call needs approval, for every tool, sub-agents' too."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Settings of `Agent`, for where the agent has none of its own."""
    requires: Sequence[str] = ()
    """Names of tools or other packs, or of what a run must be given, such as "deps"."""
    reads_documents: bool = False
    """It puts a run's documents to use, so they are not shown to the model in full."""

    def __post_init__(self) -> None:
        if unknown := set(self.defaults) - set(DEFAULTABLE):
            raise UsageError(f"A pack has no default {min(unknown)!r}. It can set: {DEFAULTABLE}")
        if inspect.iscoroutinefunction(self.gate):
            raise UsageError("A pack's gate must be a plain function, not an async one.")
        for name in ("before", "around_ask", "around_call", "after", "on_output", "on_success"):
            if not callable(hook := getattr(self, name) or print):
                raise UsageError(f"A pack's {name}= takes an async function, not {hook!r}.")
        requires = (self.requires,) if isinstance(self.requires, str) else tuple(self.requires)
        object.__setattr__(self, "requires", requires)
        object.__setattr__(self, "tools", tuple(ToolRegistry(self.tools).members))
