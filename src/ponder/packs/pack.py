"""`Pack`: hooks, tools and defaults that are added to an agent together."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, TypeAlias

from ponder.core.controls import ToolNames
from ponder.core.errors import UsageError
from ponder.core.messages import Call, Json
from ponder.runtime import Ask, HookContext, Reply, Run, ToolResult
from ponder.runtime.inputs import InputContext
from ponder.tools import Tool, ToolRegistry, ToolSource

DEFAULTABLE = ("model", "engine", "goal", "instructions", "policy", "limits", "output", "stop_when")
_STEPS = ("before", "after", "on_success")
_ASYNC = (*_STEPS, "on_input", "around_ask", "around_call", "on_question", "on_output")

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
    engine, and run in the order of the packs. `around_ask`, `around_call`, `gate`, `on_question`
    and `on_output` also apply to its sub-agents, and among them the first pack is the outermost.
    """

    replaces: ClassVar[bool] = True

    name: str
    """A later pack with the same name replaces this one."""
    _: KW_ONLY
    on_input: Callable[[InputContext, str], Awaitable[str]] | None = None
    """`(ctx, text)`, on each text that a user sends, before it is stored. It returns the text."""
    allow_images: bool = False
    """Let in the images and scans that `on_input` can't read. By default they block the input."""
    before: Callable[[Run], Awaitable[None]] | None = None
    """Runs before the engine. Until it has ended, later turns are not shown the task."""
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
    on_question: Callable[[HookContext, str], Awaitable[str]] | None = None
    """`(ctx, text)`, on a question for the user and on each of its options. It returns the text."""
    on_success: Callable[[Run, Any], Awaitable[None]] | None = None
    """Takes the final output of a run that is about to end `ok`."""
    streams: bool = False
    """The pack hides nothing, so the model's text may be streamed before the pack has seen it."""
    tools: ToolSource = ()
    """Added to the agent's own."""
    gate: Callable[[Tool, Json], bool] | None = None
    """Whether a call needs approval, for every tool, sub-agents' too."""
    gated_agents: Sequence[str] = ()
    """The names of the sub-agents that get work only once a person has approved it."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Settings of `Agent`, for where the agent has none of its own."""
    requires: Sequence[str] = ()
    """Names of tools or other packs, or of what a run must be given, such as "deps".
    If it requires "user", a run that has none is not offered its tools."""
    reads_documents: bool = False
    """It puts a run's documents to use, so they are not shown to the model in full."""

    def __post_init__(self) -> None:
        if unknown := set(self.defaults) - set(DEFAULTABLE):
            raise UsageError(f"A pack has no default {min(unknown)!r}. It can set: {DEFAULTABLE}")
        if inspect.iscoroutinefunction(self.gate):
            raise UsageError("A pack's gate must be a plain function, not an async one.")
        for name in _ASYNC:
            if not callable(hook := getattr(self, name) or print):
                raise UsageError(f"A pack's {name}= takes an async function, not {hook!r}.")
        for name in ("requires", "gated_agents"):
            object.__setattr__(self, name, ToolNames.of(getattr(self, name)))
        object.__setattr__(self, "tools", tuple(ToolRegistry(self.tools).members))
