"""A pack, and the engine that runs packs' steps around another."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from ponder.core.errors import UsageError
from ponder.core.messages import Json
from ponder.runtime import Engine, FlowStep, Run
from ponder.runtime.flow import flow_of, tool_names
from ponder.tools import Tool, ToolRegistry, ToolSource

DEFAULTABLE = ("model", "engine", "goal", "instructions", "policy", "limits", "output", "stop_when")
OF_THE_RUN = ("deps", "context", "documents", "thread")


@dataclass(frozen=True, eq=False)
class Pack:
    """Steps, tools, defaults and requirements that are added to an agent together.

    The steps are engine code. To name their work in the trace, pass `stage=` the pack's name.
    """

    name: str
    _: KW_ONLY
    before: Callable[[Run], Awaitable[None]] | None = None
    after: Callable[[Run, Any], Awaitable[object]] | None = None
    """Takes the answer, and returns the one to go on with. It does not see a stopped run's."""
    tools: ToolSource = ()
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
        requires = (self.requires,) if isinstance(self.requires, str) else tuple(self.requires)
        object.__setattr__(self, "requires", requires)
        object.__setattr__(self, "tools", tuple(ToolRegistry(self.tools).members))


@dataclass(frozen=True)
class Pipeline:
    """Each `before` in order, then the engine, then each `after` in order."""

    engine: Engine
    packs: Sequence[Pack]
    replaced: Sequence[str]

    async def __call__(self, run: Run) -> object:
        for name in self.replaced:
            why = f"The pack {name!r} was added more than once, and the last one replaced the rest."
            run.diagnose("pack_replaced", why, "To keep both, give each its own name.")
        for pack, missing in self._unmet(run):
            why = f"The pack {pack.name!r} requires {missing!r}, which this run does not have."
            remedy = (
                f"Pass {missing}= to run()." if missing in OF_THE_RUN else "Add it to the agent."
            )
            run.diagnose("missing_requirement", why, remedy, level="error")
        for pack in self.packs:
            if pack.before:
                await pack.before(run)
        answer = await self.engine(run)
        for pack in self.packs:
            if pack.after:
                answer = await pack.after(run, answer)
        return answer

    def flow(self) -> list[FlowStep]:
        before = [FlowStep(pack.name) for pack in self.packs if pack.before]
        after = [FlowStep(pack.name) for pack in self.packs if pack.after]
        return [*before, *flow_of(self.engine), *after]

    def _unmet(self, run: Run) -> list[tuple[Pack, str]]:
        if not any(pack.requires for pack in self.packs):
            return []
        present = tool_names(self.engine, run.tools) | {pack.name for pack in self.packs}
        present |= {name for name in OF_THE_RUN if getattr(run, name) is not None}
        return [
            (pack, name) for pack in self.packs for name in pack.requires if name not in present
        ]
