"""Intervals and tests for proportions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from statistics import fmean

ALPHA = 0.05
_Z = 1.959964  # the normal quantile for 1 - ALPHA, two-sided


def wilson(correct: float, n: int) -> tuple[float, float]:
    """Return the 95% Wilson interval of a proportion, which stays valid near 0 and 1."""
    if not n:
        return 0.0, 1.0
    centre = correct + _Z**2 / 2
    margin = _Z * math.sqrt(correct * (n - correct) / n + _Z**2 / 4)
    low, high = (centre - margin) / (n + _Z**2), (centre + margin) / (n + _Z**2)
    return low if correct else 0.0, high if correct < n else 1.0


def mcnemar(wins: int, losses: int) -> float:
    """Return McNemar's exact two-sided p-value, from the cases that only one side got right."""
    n = wins + losses
    ways = accumulate(range(min(wins, losses)), lambda c, k: c * (n - k) // (k + 1), initial=1)
    return min(1.0, 2 * sum(ways) / (1 << n))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values for multiple comparisons, by Holm's method."""
    adjusted, floor = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = adjusted[index] = min(1.0, max(floor, p_values[index] * (len(p_values) - rank)))
    return adjusted


def pass_hat(tallies: Sequence[tuple[int, int]], k: int) -> float | None:
    """Return pass^k, the chance that k tries at a case are all right (Yao et al., 2024).

    Each tally is a case's right tries and all its tries. A case with fewer than k is left out.
    """
    chances = [math.comb(right, k) / math.comb(n, k) for right, n in tallies if n >= k]
    return fmean(chances) if chances else None
