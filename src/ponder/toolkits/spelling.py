"""Suggest the nearest names when a model asks for one that does not exist."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


def nearest(name: str, names: Iterable[str], limit: int = 3) -> list[str]:
    """Return the names most like `name`, best first, ignoring case, spaces and underscores."""
    wanted = _letters(name)
    scores = {known: _likeness(wanted, _letters(known)) for known in names}
    close = [known for known, score in scores.items() if score >= 0.6]
    return sorted(close, key=lambda known: -scores[known])[:limit]


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name[:200].casefold()))


def _likeness(one: str, other: str) -> float:
    ratio = difflib.SequenceMatcher(None, one, other).ratio()
    contained = min(len(one), len(other)) > 1 and (one in other or other in one)
    return max(ratio, 0.6 + ratio / 4) if contained else ratio
