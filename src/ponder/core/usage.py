"""What model calls consumed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TypeVar

N = TypeVar("N", int, Decimal)


@dataclass(frozen=True, slots=True)
class Usage:
    """The model calls, tokens and cost of some work.

    A count is None when a provider did not report it: unknown is not zero.
    """

    turns: int = 0
    input_tokens: int | None = 0
    """Cached tokens included."""
    output_tokens: int | None = 0
    """Reasoning tokens included."""
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cost: Decimal | None = None
    """In US dollars, when every model's price is known."""
    by_agent: Mapping[str, Usage] = field(default_factory=dict, repr=False)

    @property
    def total_tokens(self) -> int | None:
        """Input and output tokens together, or None if either is unknown."""
        return _sum(self.input_tokens, self.output_tokens)

    def __add__(self, other: Usage) -> Usage:
        if _NOTHING in (self, other):  # its cost is None, but not unknown
            return other if self == _NOTHING else self
        ours, theirs = self.by_agent, other.by_agent
        return Usage(
            self.turns + other.turns,
            _sum(self.input_tokens, other.input_tokens),
            _sum(self.output_tokens, other.output_tokens),
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            _sum(self.cost, other.cost),
            {a: ours.get(a, _NOTHING) + theirs.get(a, _NOTHING) for a in {**ours, **theirs}},
        )


_NOTHING = Usage()
UNREPORTED = Usage(turns=1, input_tokens=None, output_tokens=None)


def _sum(a: N | None, b: N | None) -> N | None:
    return None if a is None or b is None else a + b
