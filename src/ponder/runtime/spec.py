"""An agent as the runtime sees it: its engine, models, tools, hooks and settings."""

from __future__ import annotations

import inspect
import json
from collections.abc import Awaitable, Callable, Container, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol, TypeAlias, runtime_checkable

from ponder.core.codec import dumps
from ponder.core.controls import ContextPolicy, Limits, Policy, State
from ponder.core.errors import UsageError
from ponder.core.events import Event
from ponder.core.extras import refuse_foreign
from ponder.core.messages import Json
from ponder.core.model import Model
from ponder.core.outcome import Outcome
from ponder.core.prompts import Prompts
from ponder.core.shape import Shape
from ponder.models import Fallback, resolve
from ponder.tools import Tool, Toolkit

Body: TypeAlias = Callable[[Any], Awaitable[Any]]
"""An async function of a `Run`. Only run.py names that class, so that imports go one way."""

ModelSource: TypeAlias = Model | str
"""A model, or its name, such as "local" or "ollama:qwen3"."""

Listener: TypeAlias = Callable[[Event | Outcome[Any]], object]
"""A function, sync or async, that gets each new event of a run and then its outcome.

It makes model calls stream unless it has the attribute `deltas = False`. Drafts that a pack has
yet to mask or review are blanked for it unless it has the attribute `drafts = True`.
"""


class Hooks(Protocol):
    """The part of a `Pack` that the runtime calls. `Pack` documents each hook."""

    @property
    def name(self) -> str: ...
    @property
    def on_input(self) -> Callable[..., Awaitable[Any]] | None: ...
    @property
    def on_question(self) -> Callable[..., Awaitable[Any]] | None: ...
    @property
    def allow_images(self) -> bool: ...
    @property
    def gated_agents(self) -> Container[str]: ...
    @property
    def before(self) -> Callable[..., Awaitable[Any]] | None: ...
    @property
    def around_ask(self) -> Callable[..., Awaitable[Any]] | None: ...
    @property
    def around_call(self) -> Callable[..., Awaitable[Any]] | None: ...
    @property
    def gate(self) -> Callable[[Tool, Json], bool] | None: ...
    @property
    def after(self) -> Callable[..., Awaitable[Any]] | None: ...
    @property
    def on_output(self) -> Callable[..., Awaitable[Any]] | None: ...
    @property
    def on_success(self) -> Callable[..., Awaitable[Any]] | None: ...
    @property
    def tools(self) -> Any: ...
    @property
    def requires(self) -> Container[str]: ...
    @property
    def streams(self) -> bool: ...


@dataclass(frozen=True, kw_only=True)
class Spec:
    """An `Agent` with its packs and settings applied. `Agent` documents the fields."""

    name: str
    description: str
    skills: Sequence[str]
    engine: Body
    engine_name: str
    models: Sequence[Model]
    """To try in order. Empty if the agent uses its parent's."""
    tools: Sequence[Tool | Toolkit]
    goal: str | None
    instructions: str | None
    policy: Policy
    limits: Limits
    context_policy: ContextPolicy
    stop_when: Callable[[State], bool] | None
    output: Shape | None
    retries: int
    prompts: Prompts
    check_figures: bool | None = None
    on_event: Listener | None = None
    packs: Sequence[Hooks] = ()
    check: Callable[[Any], None] | None = None
    """Takes the `Run` before any work, and reports what the packs require but lack."""
    inner: bool = False
    """This is an engine at work inside an agent, so its answer is not yet the agent's output."""
    lead: Body | None = None
    """Runs in the engine's place, and gives the conversation to one agent after another."""
    team: Container[str] = ()
    """The names of the other agents that it can give it to."""
    in_team: bool = False
    """This is one of those agents, or the leader itself, at work for a `lead`."""
    handed_by: str | None = None
    """The agent that has just handed it the conversation."""
    tool_timeout: float | None = None
    """In place of each tool's own."""
    own_memory: bool = False
    """The history is the user's to load, so the thread's is not used."""
    authored: str | None = None
    """Its goal, instructions and rules as they were given, before a run added text to them."""

    def __post_init__(self) -> None:
        kinds = {"limits": Limits, "policy": Policy, "context_policy": ContextPolicy}
        for name, kind in (kinds | {"prompts": Prompts}).items():
            value = getattr(self, name)
            expect(name, value, isinstance(value, kind), f"{kind.__name__}(...)")
        expect("instructions", self.instructions, isinstance(self.instructions or "", str), "text")
        stop = self.stop_when
        plain = stop is None or (callable(stop) and not inspect.iscoroutinefunction(stop))
        expect("stop_when", stop, plain, "a plain function that is not async")
        if self.authored is None:
            told = filter(None, [self.goal, self.instructions, *self.policy.rules])
            object.__setattr__(self, "authored", "\n".join(map(str, told)))


def expect(name: str, value: object, fits: bool, wanted: str) -> None:
    """Raise a `UsageError` that says what the argument `name` takes, unless its value fits."""
    if not fits:
        raise UsageError(f"{name}= takes {wanted}, not {value!r}.")


@runtime_checkable
class Worker(Protocol):
    """What an engine can hand work to, besides another engine. `Agent` is one."""

    @property
    def spec(self) -> Spec:
        """The agent as the runtime sees it."""


def engine_name(engine: Body) -> str:
    """The name that an engine has in traces: its `name`, or that of its function or class."""
    return str(getattr(engine, "name", None) or getattr(engine, "__name__", type(engine).__name__))


def models_of(source: ModelSource | None) -> Sequence[Model]:
    """The models that a `model=` setting stands for, in the order in which to try them."""
    if source is None:
        return ()
    if isinstance(source, str):
        return (resolve(source),)
    if isinstance(source, Fallback):
        return source.models
    refuse_foreign(source)
    if not isinstance(source, Model):
        raise UsageError(f'{source!r} is not a model, or the name of one such as "local".')
    return (source,)


def shape_of(output: Any) -> Shape | None:
    """The validator for an `output=` setting. None for plain text."""
    if output is str or output is None:
        return None
    if isinstance(output, dict):
        return _shape_of_schema(dumps(output))
    return _shape_of_type(output)


@lru_cache(maxsize=256)
def _shape_of_schema(schema: bytes) -> Shape:
    return Shape(json.loads(schema))


@lru_cache(maxsize=256)
def _shape_of_type(output: Any) -> Shape:
    return Shape(output)
