"""An agent as the runtime sees it."""

from __future__ import annotations

import inspect
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, runtime_checkable

from ponder.core.codec import dumps
from ponder.core.controls import Limits, Policy, State
from ponder.core.errors import UsageError
from ponder.core.extras import refuse_foreign
from ponder.core.messages import Json
from ponder.core.model import Model
from ponder.core.prompts import Prompts
from ponder.core.shape import Shape
from ponder.models import Fallback, resolve
from ponder.tools import Tool, Toolkit

if TYPE_CHECKING:
    from ponder.runtime.run import Run

Engine: TypeAlias = Callable[["Run"], Awaitable[object]]
ModelSource: TypeAlias = Model | Fallback | str

BUILT_IN = "built-in"
"""The category of an engine's or the runtime's own tools, which a policy need not allow."""


@dataclass(frozen=True, kw_only=True)
class Spec:
    name: str
    description: str
    skills: Sequence[str]
    engine: Engine
    engine_name: str
    models: Sequence[Model]
    """To try in order. Empty if the agent uses its parent's."""
    tools: Sequence[Tool | Toolkit]
    goal: str | None
    instructions: str | None
    policy: Policy
    limits: Limits
    stop_when: Callable[[State], bool] | None
    output: Shape | None
    retries: int
    prompts: Prompts
    gates: Sequence[Callable[[Tool, Json], bool]] = ()
    """Further reasons for a call to need approval, in sub-agents too."""
    tool_timeout: float | None = None
    """In place of each tool's own."""
    own_memory: bool = False
    """The history is the user's to load, so the thread's is not used."""

    def __post_init__(self) -> None:
        for name, kind in (("limits", Limits), ("policy", Policy), ("prompts", Prompts)):
            value = getattr(self, name)
            expect(name, value, isinstance(value, kind), f"{kind.__name__}(...)")
        expect("instructions", self.instructions, isinstance(self.instructions or "", str), "text")
        stop = self.stop_when
        plain = stop is None or (callable(stop) and not inspect.iscoroutinefunction(stop))
        expect("stop_when", stop, plain, "a plain function that is not async")


def expect(name: str, value: object, fits: bool, wanted: str) -> None:
    if not fits:
        raise UsageError(f"{name}= takes {wanted}, not {value!r}.")


@runtime_checkable
class Worker(Protocol):
    """What an engine can hand work to, besides another engine. `Agent` is one."""

    @property
    def spec(self) -> Spec: ...


def engine_name(engine: Engine) -> str:
    return str(getattr(engine, "name", None) or getattr(engine, "__name__", type(engine).__name__))


def models_of(source: ModelSource | None) -> Sequence[Model]:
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
    """None for plain text."""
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
