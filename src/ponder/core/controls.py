"""Ways to steer a run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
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
        kinds = {"cost": (int, float, Decimal), "seconds": (int, float)}
        for name, value in vars(self).items():
            fits = type(value) in kinds.get(name, (int,))
            if value is not None and not (fits and float(value) > 0):
                number = "a number" if name in kinds else "a whole number"
                raise UsageError(f"Limits({name}={value!r}): give {number} above 0, or None.")


@dataclass(frozen=True, kw_only=True)
class Policy:
    """`rules` are told to the model. `allow` and `deny` name tools, and are enforced.

    A tool, its function, an agent or a toolkit may stand in for a name.
    """

    rules: Sequence[str] = ()
    allow: Sequence[Any] | None = None
    """The only tools that this agent may call."""
    deny: Sequence[Any] = ()
    """Tools that neither this agent nor its sub-agents may call."""

    def __post_init__(self) -> None:
        rules = (self.rules,) if isinstance(self.rules, str) else tuple(self.rules or ())
        object.__setattr__(self, "rules", rules)
        object.__setattr__(self, "deny", tuple(_names(self.deny or ())))
        if self.allow is not None:
            object.__setattr__(self, "allow", tuple(_names(self.allow)))


def _names(tools: Any) -> Iterator[str]:
    """What names no tool is refused, since denying it would silently deny nothing."""
    name = getattr(tools, "name", None) or getattr(tools, "__name__", None)
    members = getattr(tools, "tools", None) or tools
    if isinstance(tools, str):
        yield tools
    elif name and (callable(tools) or hasattr(tools, "as_tool")):
        yield name
    elif isinstance(members, Iterable):
        for member in members:
            yield from _names(member)
    elif hasattr(tools, "prepare"):
        raise UsageError(
            f"A policy takes the names of tools, and {tools!r} has none yet. "
            "Give the names, or first `await toolkit.prepare()`."
        )
    else:
        raise UsageError(f"A policy takes the names of tools, and {tools!r} has none.")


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
