"""Whether two answers are the same, as words or as rows."""

from __future__ import annotations

import string
from collections import Counter
from collections.abc import Hashable, Sequence

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_VERDICTS = (["yes"], ["no"], ["noanswer"])

Rows = Sequence[Sequence[Hashable]]


def words(text: str) -> list[str]:
    """In lower case, without ASCII punctuation or English articles, as SQuAD compares answers."""
    return [
        w for w in text.lower().translate(_NO_PUNCTUATION).split() if w not in ("a", "an", "the")
    ]


def word_f1(given: str, expected: str) -> float:
    ours, theirs = words(given), words(expected)
    if ours == theirs:
        return float(bool(ours) or given.lower().split() == expected.lower().split())
    if ours in _VERDICTS or theirs in _VERDICTS:  # there is no half of a yes
        return 0.0
    return 2 * (Counter(ours) & Counter(theirs)).total() / (len(ours) + len(theirs))


def same_rows(given: Rows, expected: Rows, *, ordered: bool = False) -> bool:
    """Whether the rows are equal under some order of the columns. Repeated rows count."""
    if len(given) != len(expected) or len({len(row) for row in (*given, *expected)}) > 1:
        return False
    ours, theirs = list(zip(*given, strict=True)), list(zip(*expected, strict=True))
    if ordered:
        return Counter(ours) == Counter(theirs)

    def extends(chosen: list[tuple[Hashable, ...]], left: Counter[tuple[Hashable, ...]]) -> bool:
        so_far = theirs[: len(chosen)]
        if Counter(zip(*chosen, strict=True)) != Counter(zip(*so_far, strict=True)):
            return False
        return not left or any(extends([*chosen, each], left - Counter([each])) for each in left)

    return extends([], Counter(ours))
