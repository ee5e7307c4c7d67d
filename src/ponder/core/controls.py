"""Ways to steer a run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from ponder.core.errors import UsageError
from ponder.core.messages import Call


@dataclass(frozen=True, kw_only=True)
class Limits:
    """One budget for a run and all the work nested in it. None is no limit."""

    turns: int | None = None
    """Model calls. One more may follow, to write the best answer so far."""
    tokens: int | None = None
    cost: Decimal | float | None = None
    """US dollars."""
    seconds: float | None = None
    """Time spent running; pauses don't count."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not (isinstance(value, int | float | Decimal) and value > 0):
                raise UsageError(f"Limits({name}={value!r}): give a number above 0, or None.")


@dataclass(frozen=True, kw_only=True)
class Policy:
    """`rules` are told to the model. `allow` and `deny` name tools, and are enforced."""

    rules: Sequence[str] = ()
    allow: Sequence[str] | None = None
    """The only tools that this agent may call."""
    deny: Sequence[str] = ()
    """Tools that neither this agent nor its sub-agents may call."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is None:
                continue
            items = [value] if isinstance(value, str) or callable(value) else value
            names = (getattr(item, "name", getattr(item, "__name__", item)) for item in items)
            object.__setattr__(self, name, tuple(names))


@dataclass
class State:
    """What `stop_when` sees: all that an agent and its sub-agents have done so far."""

    steps: int = 0
    """The model's usable replies."""
    thoughts: list[str] = field(default_factory=list)
    actions: list[Call] = field(default_factory=list)
    observations: list[Any] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    answer: Any = None
    """The candidate answer, if there is one yet."""
