"""Find totals by arithmetic alone, for those that no word marks.

A pivot table calls a subtotal East, and a grand total may be World, or a word in any language.
Such a table begins or ends with a row that the others add up to, once for each level of groups.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ponder.toolkits.data.duck import Connection, quote
from ponder.toolkits.data.results import Column

MAX_LEVELS = 5
MAX_ROWS = 200_000  # of a table with subtotals, whose numbers are all fetched


class Outline(NamedTuple):
    rows: list[int]
    """The places of the grand total and the subtotals."""
    cells: list[Any]
    """What the grand total has in the columns that are not numbers, without the NULLs."""
    digits: int
    """How many digits the totals got right. The more there are, the less it can be chance."""


def find_outline(
    db: Connection, table: str, columns: list[Column], numbers: list[Column], count: int
) -> Outline | None:
    values = [f"{quote(column.name)}::DOUBLE" for column in numbers]
    others = ", ".join(quote(column.name) for column in columns if not column.is_number)
    [sums] = db.execute(f"SELECT {', '.join(f'fsum({v})' for v in values)} FROM {table}").fetchall()
    for place in (count - 1, 0):
        row = f"FROM {table} WHERE rowid = {place}"
        [totals] = db.execute(f"SELECT {', '.join(values)} {row}").fetchall()
        levels = {at: _levels(total, sums[at]) for at, total in enumerate(totals) if total}
        depth = max(levels.values(), default=0)
        agreeing = [at for at, each in levels.items() if each == depth]
        # Beside sums, a row of totals may hold rates, or the year that it is for.
        if not depth or 2 * len(agreeing) < len(levels) or (depth > 1 and count > MAX_ROWS):
            continue
        if not _is_telling(db, table, values[agreeing[0]], totals[agreeing[0]]):
            continue
        found = {place: [totals[at] for at in agreeing]}
        if depth > 1:
            chosen = ", ".join(f"coalesce({values[at]}, 0)" for at in agreeing)
            body = f"SELECT rowid, [{chosen}] FROM {table} WHERE rowid <> {place} ORDER BY rowid"
            rows = db.execute(body).fetchall()
            if not (groups := _subtotals(rows, depth) or _subtotals(rows[::-1], depth)):
                continue
            found |= groups
        cells = db.execute(f"SELECT {others} {row}").fetchall()[0]
        distinct = {value for each in found.values() for value in each}
        return Outline(sorted(found), [c for c in cells if c is not None], _digits(distinct))
    return None


def _levels(total: float, whole: float) -> int:
    """How many times the other rows add up to this one, or 0."""
    return next((n for n in range(1, MAX_LEVELS + 1) if _same(whole - total, n * total)), 0)


def _is_telling(db: Connection, table: str, value: str, total: float) -> bool:
    """A value that is merely repeated, or is the sum of only two, says little."""
    counts = f"SELECT count_if({value} <> 0), count_if({value} = ?) FROM {table}"
    [(filled, same)] = db.execute(counts, [total]).fetchall()
    return bool(filled > 3 and same == 1)


def _subtotals(rows: Sequence[tuple[int, list[float]]], depth: int) -> dict[int, list[float]]:
    """The rows that head a group, if all the rows make groups of that depth, each after its sum."""
    found: dict[int, list[float]] = {}

    def group(place: int, values: list[float], rest: Iterator[Any], level: int) -> bool:
        if level == 1:
            return True
        found[place], sums = values, [0.0] * len(values)
        for at, own in rest:
            if any(own) and not group(at, own, rest, level - 1):
                return False
            sums = [a + b for a, b in zip(sums, own, strict=True)]
            if all(map(_same, sums, values)):
                return True
        return False

    rest = iter(rows)
    # A row of zeros fits anywhere, and changes no sum.
    is_whole = all(group(at, values, rest, depth) for at, values in rest if any(values))
    return found if is_whole and len(found) * 2 < len(rows) * (depth - 1) else {}


def _same(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-12, abs_tol=1e-9)


def _digits(values: set[float]) -> int:
    """Round numbers add up by chance, so zeros at the end don't count."""
    return sum(len(f"{abs(v):.11e}".partition("e")[0].replace(".", "").rstrip("0")) for v in values)
