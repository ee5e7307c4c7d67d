"""The built-in scorers, which compare answers as text, numbers, words or rows."""

from __future__ import annotations

import json
import math
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypeAlias

from ponder.core.codec import as_text, encode, plain
from ponder.core.errors import UsageError
from ponder.core.outcome import Outcome
from ponder.evals.cases import Case

Score: TypeAlias = float | tuple[float, str]
Scorer: TypeAlias = Callable[[Case, Outcome[Any]], Score | Awaitable[Score]]
"""A sync or async function that scores an outcome on a case.

It returns a bool or a number from 0 to 1, or a pair of that and a reason. Only 1 counts as right.
"""

_POINT = r"(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:[eE][-+]?\d{1,3})?|\.\d+"
_IN_TEXT = re.compile(rf"(?:(?<!\w)(-)[$€£¥]?)?({_POINT})")
_COMMA = re.compile(r"[-+]?(?:(?:\d{1,3}(?:\.\d{3})+|\d+),\d+|\d{1,3}(?:\.\d{3}){2,})")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_CITATION = re.compile(r"(?<=.)\[\d+\]")

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_VERDICTS = (["yes"], ["no"], ["noanswer"])

Rows = Sequence[Sequence[Hashable]]


def exact(case: Case, outcome: Outcome[Any]) -> bool:
    """Score by equal data, or by equal text ignoring case, spacing and a final full stop."""
    given, expected = (plain(encode(each)) for each in (outcome.output, case.expected))
    if isinstance(given, str) != isinstance(expected, str):  # a CSV file has only text
        given, expected = _as_data(given), _as_data(expected)
    return outcome.output is not None and bool(_folded(given) == _folded(expected))


def number(case: Case, outcome: Outcome[Any]) -> bool:
    """Score by the answer's last number. An expected 33.33 also accepts what rounds to it."""
    text = _CITATION.sub("", as_text(outcome.output)).replace("\u2212", "-")
    if not (found := _IN_TEXT.findall(text)):
        return False
    given, expected = Decimal("".join(found[-1]).replace(",", "")), _expected_number(case)
    last_place = int(expected.as_tuple().exponent)
    rounds_to = last_place <= -2 and abs(given - expected) <= Decimal(5).scaleb(last_place - 1)
    return rounds_to or math.isclose(given, expected, rel_tol=1e-13)


def f1(case: Case, outcome: Outcome[Any]) -> float:
    """Score by the F1 of the words in the answer and the expected one, as SQuAD does."""
    given = "" if outcome.output is None else _text(outcome.output)
    return word_f1(given, _text(case.expected))


def rows(case: Case, outcome: Outcome[Any]) -> Score:
    """Score by the rows of the last successful query, or by the answer if there was no query.

    Columns may be in any order. So may rows, unless the case's metadata sets `ordered`.
    """
    results = [s.result for s in outcome.steps if s.type == "tool_result" and s.error is None]
    tables = [each for each in results if _field(each, "columns") and _field(each, "sql")]
    if tables and _field(tables[-1], "truncated"):
        return False, "The last query's rows were cut off."
    given = _table(_field(tables[-1], "rows") if tables else outcome.output)
    ordered = as_text(case.metadata.get("ordered")).casefold() in ("true", "yes", "1")
    same = same_rows(given, _table(case.expected), ordered=ordered)
    source = "The last query gave" if tables else "No query succeeded, and the answer is"
    return same and (bool(tables) or outcome.output is not None), f"{source} {as_text(given)}"


SCORERS: dict[str, Scorer] = {each.__name__: each for each in (exact, number, f1, rows)}


def check(scorer: Scorer | None, cases: Sequence[Case]) -> None:
    """Refuse cases that a built-in scorer can't score, before anything is spent on them."""
    if scorer is None and (bare := [case.id for case in cases if case.expected_calls is None]):
        raise UsageError(f"Case {bare[0]} has no expected_calls, so it needs a scorer.")
    if scorer not in SCORERS.values():
        return
    cases = [case for case in cases if is_scored(scorer, case)]
    if lacking := [case.id for case in cases if case.expected is None]:
        raise UsageError(f"Case {lacking[0]} has no expected answer. Its field is called expected.")
    if scorer is not number:
        return
    written = [_digits(case) for case in cases]
    commas = any(_COMMA.fullmatch(each) and not _EITHER.fullmatch(each) for each in written)
    for case, digits in zip(cases, written, strict=True):
        _expected_number(case)
        if commas and isinstance(case.expected, str) and _EITHER.fullmatch(digits):
            raise UsageError(
                f"Case {case.id} expects {case.expected!r}, and others have decimal commas, so it "
                "could be read in two ways. Write them all like 1234.5."
            )


def is_scored(scorer: Scorer | None, case: Case) -> bool:
    """Whether a case's answer counts. One that expects only calls gives a built-in scorer none."""
    only_calls = case.expected is None and case.expected_calls is not None
    return scorer is not None and not (only_calls and scorer in SCORERS.values())


def _expected_number(case: Case) -> Decimal:
    digits = _digits(case)
    if re.fullmatch(f"[-+]?(?:{_POINT})", digits):
        return Decimal(digits.replace(",", ""))
    if _COMMA.fullmatch(digits):
        return Decimal(digits.replace(".", "").replace(",", "."))
    raise UsageError(f"Case {case.id} expects {case.expected!r}, which is not a number.")


def _digits(case: Case) -> str:
    text = re.sub(r"[\s$€£¥%'\u2019]", "", _text(case.expected))
    return re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", text)  # an accountant's minus


def _text(value: Any) -> str:
    return unicodedata.normalize("NFKC", as_text(value)).replace("\u2212", "-")


def _as_data(value: Any) -> Any:
    with suppress(ValueError, TypeError, RecursionError):
        text = value.strip().removesuffix(".") if isinstance(value, str) else None
        return json.loads(text.lower() if text.isalpha() else text) if text else value
    return value


def _folded(value: Any) -> Any:
    match value:
        case str():
            text = unicodedata.normalize("NFKC", value).replace("\u2019", "'")
            return " ".join(text.casefold().split()).removesuffix(".")
        case bool():
            return str(value).lower()  # or it would equal 1
        case list():
            return [_folded(item) for item in value]
        case dict():
            return {key: _folded(item) for key, item in value.items()}
    return value


def _field(result: Any, name: str) -> Any:
    return result.get(name) if isinstance(result, dict) else getattr(result, name, None)


def _table(value: Any) -> list[list[Hashable]]:
    """Convert a value to rows. A single value is one cell, and a flat list is one column."""
    value = _as_data(value)
    lines = value if isinstance(value, list | tuple) else [value]
    lines = [list(line.values()) if isinstance(line, dict) else line for line in lines]
    return [[*map(_cell, line if isinstance(line, list | tuple) else [line])] for line in lines]


def _cell(value: Any) -> Hashable:
    if isinstance(value, float | Decimal):  # sums differ in their last bits with their order
        whole = math.isfinite(value) and value == int(value)
        return int(value) if whole else float(f"{value:.12g}")
    return value if value is None or isinstance(value, int) else as_text(value)


def words(text: str) -> list[str]:
    """Split text as SQuAD does: in lower case, without ASCII punctuation or English articles."""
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
    """Return whether the rows are equal under some order of the columns. Duplicate rows count."""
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
