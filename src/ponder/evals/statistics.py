"""How sure a score is, and whether two scores differ."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate

ALPHA = 0.05
_Z = 1.959964  # the normal quantile for 1 - ALPHA, two-sided


def wilson(correct: int, n: int) -> tuple[float, float]:
    """The 95% interval of a proportion (Wilson, 1927), which stays sound near 0 and 1."""
    if not n:
        return 0.0, 1.0
    centre = correct + _Z**2 / 2
    margin = _Z * math.sqrt(correct * (n - correct) / n + _Z**2 / 4)
    low, high = (centre - margin) / (n + _Z**2), (centre + margin) / (n + _Z**2)
    return low if correct else 0.0, high if correct < n else 1.0


def mcnemar(wins: int, losses: int) -> float:
    """The exact two-sided p-value, from the cases that only one side got right."""
    n = wins + losses
    ways = accumulate(range(min(wins, losses)), lambda c, k: c * (n - k) // (k + 1), initial=1)
    return min(1.0, 2 * sum(ways) / (1 << n))


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values adjusted so that many tests together are wrong no more often than one is."""
    adjusted, floor = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = adjusted[index] = min(1.0, max(floor, p_values[index] * (len(p_values) - rank)))
    return adjusted
