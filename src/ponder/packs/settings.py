"""Typed defaults for one part of an agent. A field that is None leaves that setting alone."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from typing import Any, Literal, TypeAlias

from ponder.core.codec import as_text
from ponder.core.errors import UsageError
from ponder.core.messages import Call, Message
from ponder.core.prompts import fill
from ponder.packs.pack import Pack
from ponder.runtime import Engine, FlowStep, ModelSource, Run, engine_name
from ponder.runtime.flow import flow_of
from ponder.tools import tool
from ponder.tools.tool import call_off_loop

SYNTHESIS = "Results:\n$results\n\nDraft: $answer\n\nWrite the final answer."
RESULT_LENGTH = 6000


@dataclass(frozen=True, kw_only=True)
class Planning:
    """Options of the agent's engine. One that the engine lacks raises `UsageError`.

    If the engine has a planner, `model` and `prompt` are the planner's.
    """

    max_steps: int | None = None
    parallel: bool | None = None
    max_parallel: int | None = None
    max_replans: int | None = None
    step_timeout: float | None = None
    model: ModelSource | None = None
    prompt: str | None = None

    def applied_to(self, engine: Any) -> Engine:
        """Return a copy of an engine with these options."""
        changes = _given(self)
        if is_dataclass(planner := getattr(engine, "planner", None)):
            stage = {name: changes.pop(name) for name in ("model", "prompt") if name in changes}
            changes["planner"] = replace(planner, **stage)  # type: ignore[type-var]
        known = {field.name for field in fields(engine)} if is_dataclass(engine) else set()
        if unknown := changes.keys() - known:
            raise UsageError(f"The engine {engine_name(engine)} has no setting {min(unknown)!r}.")
        configured: Engine = replace(engine, **changes) if changes else engine
        return configured


@dataclass(frozen=True, kw_only=True)
class Tooling:
    """Settings for all of an agent's tools.

    `timeout`, in seconds, replaces each tool's own. `allow` and `deny` replace the policy's.
    """

    timeout: float | None = None
    allow: Sequence[str] | None = None
    deny: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.timeout is not None and not self.timeout > 0:
            raise UsageError(f"Tooling(timeout={self.timeout!r}): it must be above 0.")


@dataclass(frozen=True, kw_only=True)
class Memory:
    """Your own history, in place of the thread's. Both functions may be sync or async."""

    load: Callable[[str | None], Any] | None = None
    """Takes the thread's name, and returns the earlier messages."""
    save: Callable[[str | None, list[Message]], Any] | None = None
    """Takes the thread's name, and the task and answer of a run that has ended `ok`."""

    def packs(self) -> list[Pack]:
        """Return the pack that calls these functions, or none if neither is set."""
        before, keep = self.load and self._recall, self.save and self._keep
        return [Pack("memory", before=before, on_success=keep)] if before or keep else []

    async def _recall(self, run: Run) -> None:
        assert self.load
        await run.recall(partial(self.load, run.thread))

    async def _keep(self, run: Run, answer: object) -> None:
        async def save_memory() -> None:
            assert self.save
            messages = [*run.messages, Message("assistant", as_text(answer))]
            await call_off_loop(partial(self.save, run.thread, messages))

        # As a tool, it is never run twice; in a branch, it is no part of the conversation.
        saving = [replace(tool(save_memory, on_repeat="run"), role="engine")]
        ((result,),) = await run.gather(
            lambda branch: branch.act([Call("save_memory")], tools=saving), stage="memory"
        )
        if result.error:
            why = f"The conversation was not saved: {result.detail or result.error}"
            run.diagnose("memory_unsaved", why, "Check the save function.", level="error")


@dataclass(frozen=True, kw_only=True)
class Finalising:
    """Where the answer comes from.

    With "synthesise" the model writes it, as it does by default; a `prompt` or `model` adds a
    last call for that. With "last_result" it is the last successful tool result, untouched.
    """

    mode: Literal["synthesise", "last_result"] | None = None
    prompt: str | None = None
    model: ModelSource | None = None

    def __post_init__(self) -> None:
        if self.mode not in (None, "synthesise", "last_result"):
            raise UsageError(f'mode is "synthesise" or "last_result", not {self.mode!r}.')

    def applied_to(self, engine: Engine) -> Engine:
        """Return an engine that ends with this step."""
        if self.mode == "last_result":
            return _Finalised(engine, _last_result)
        return _Finalised(engine, self._synthesise) if self.prompt or self.model else engine

    async def _synthesise(self, run: Run, answer: object) -> object:
        chat, results = run.chat(), "\n".join(each.text[:RESULT_LENGTH] for each in run.results)
        chat.add(fill(self.prompt or SYNTHESIS, results=results, answer=as_text(answer)))
        return (await run.ask(chat, model=self.model, stage="finalise")).answer


@dataclass(frozen=True)
class _Finalised:
    """An engine with one more step, which turns its answer into the agent's."""

    engine: Engine
    finalise: Callable[[Run, object], Awaitable[object]]

    async def __call__(self, run: Run) -> object:
        return await self.finalise(run, await self.engine(run))

    @property
    def done_prompt(self) -> str:
        return getattr(self.engine, "done_prompt", "")

    def flow(self) -> list[FlowStep]:
        return [*flow_of(self.engine), FlowStep("finalise")]


Settings: TypeAlias = Planning | Tooling | Memory | Finalising
"""What `Agent.configure` and a run's `overrides=` take."""


def merge(layers: Iterable[Settings]) -> dict[type, Any]:
    """One of each kind, in which a later layer's fields outrank an earlier one's."""
    merged: dict[type, Any] = {kind: kind() for kind in (Planning, Tooling, Memory, Finalising)}
    for layer in layers:
        if type(layer) not in merged:
            raise UsageError(f"{layer!r} is not one of Planning, Tooling, Memory and Finalising.")
        merged[type(layer)] = replace(merged[type(layer)], **_given(layer))
    return merged


async def _last_result(run: Run, answer: object) -> object:
    if results := run.results:
        return results[-1].value
    why = "No tool gave a result, so the answer is the model's."
    run.diagnose("no_result", why, 'Try Functions(tool_choice="required").')
    return answer


def _given(settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in vars(settings).items() if value is not None}
