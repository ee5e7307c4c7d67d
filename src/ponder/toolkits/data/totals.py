"""Find the rows of a loaded table that only add up its other rows.

A row is a total if it is labelled as one, or has no label at all, and is the sum of a run of
rows above or below it. Either alone is not enough: Total is also an oil company. Where no
label tells, `outline.py` looks for sums that are too exact to be chance.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ponder.toolkits.data.duck import Connection, literal, matches, quote, shown, stacked
from ponder.toolkits.data.outline import find_outline
from ponder.toolkits.data.results import Column

MAX_TOTALS = 200_000
MAX_NUMBER_COLUMNS = 30
SEARCHED_ROWS = 20_000  # at either end, for a sign that the table has totals
NEIGHBOURS = 200  # how many subtotals a total of them may reach back over
SURE_DIGITS = 4  # of a sum with no label: fewer come out right by chance too often

# These patterns are read both by Python and by DuckDB, and are for text in lower case.
_WORD = (
    "(?:(?:grand|sub|sous|eind)[- ]?)?tota(?:l|ls|le|li|les|al|ux|lt)|sum|summ?a|soma|jumlah"
    "|(?:zwischen|gesamt)?summe|(?:ins)?gesamt|gesamtergebnis|razem|celkem|yhteensä|összesen"
    "|toplam|overall|average|mean"
)
_UNSPACED = (
    "合計|合计|小計|小计|総計|总计|總計|集計|汇总|합계|소계|총계|총합계"
    "|общий итог|итого|всего|всього|σύνολο|المجموع|الإجمالي"
)
_ALONE = f"[ *(]*(?:{_WORD}|{_UNSPACED}|all)[ :.*)]*"
_ANYWHERE = (
    f"(?:.{{0,60}}[^a-z])?(?:{_WORD})(?:[^a-z].{{0,60}})?|.{{0,60}}(?:{_UNSPACED}).{{0,60}}|all"
)


class Totals(NamedTuple):
    rows: list[int]
    """Their places in the table, from 0."""
    warning: str = ""


def is_total_label(cell: str) -> bool:
    return re.fullmatch(_ANYWHERE, cell.strip().lower()) is not None


def find_totals(db: Connection, table: str, columns: list[Column], count: int) -> Totals:
    numbers = [column for column in columns if column.is_number][:MAX_NUMBER_COLUMNS]
    if count < 2 or not (numbers or any(column.in_doubt for column in columns)):
        return Totals([])
    labelled = _by_label(db, table, columns, numbers, count)
    if labelled.rows or not 0 < len(numbers) < len(columns):
        return labelled
    return _by_outline(db, table, columns, numbers, count) or labelled


def _by_outline(
    db: Connection, table: str, columns: list[Column], numbers: list[Column], count: int
) -> Totals | None:
    if not (outline := find_outline(db, table, columns, numbers, count)):
        return None
    label, *more = outline.cells or [""]
    if not isinstance(label, str):  # an entry with its date, such as the payment of a bill
        return None
    is_marked = not label or re.fullmatch(_ALONE, label.lower())
    has_groups = len(outline.rows) > 1
    if (is_marked and has_groups) or (outline.digits >= SURE_DIGITS and not more):
        return Totals(outline.rows)
    if outline.digits < 2:
        return None
    said = f"The row {shown(label)} is the sum of the others, so it may be a total."
    return Totals([], f"{said} It is kept as data.")


def _by_label(
    db: Connection, table: str, columns: list[Column], numbers: list[Column], count: int
) -> Totals:
    ends = f"(FROM {table} WHERE rowid < {SEARCHED_ROWS} UNION ALL FROM {table} "
    ends += f"WHERE rowid >= {max(count - SEARCHED_ROWS, SEARCHED_ROWS)})"
    texts = ", ".join(quote(column.name) for column in columns if column.is_text)
    labelled = (
        texts
        and db.execute(
            f"SELECT DISTINCT name FROM {stacked(f'SELECT {texts} FROM {ends}')} "
            f"WHERE {_has('value', _ANYWHERE)} ORDER BY name"
        ).fetchall()
    )
    blank = " AND ".join(
        f"{quote(c.name)} ISNULL" for c in columns if c is columns[0] or not c.is_number
    )
    if not labelled and not db.execute(f"SELECT 1 FROM {ends} WHERE {blank} LIMIT 1").fetchall():
        return Totals([])

    def label(pattern: str, where: str = "true") -> str:
        names = (quote(name) for (name,) in labelled or ())
        cases = "".join(f"WHEN {_has(n, pattern)} THEN {n} " for n in names)
        return f"CASE WHEN NOT ({where}) THEN NULL {cases} WHEN {blank} THEN '' END"

    doubted: list[_Mark] = []
    # Names such as Colgate Total spoil the widest reading, so narrower ones are tried after it.
    for sql in (label(_ANYWHERE), label(_ALONE), label(_ANYWHERE, f"rowid = {count - 1}")):
        ledger = _read(db, table, numbers, sql, count)
        proven, unproven = ledger.judged()
        doubted += [mark for mark in unproven if mark.is_plain or (mark.is_last and mark.label)]
        if proven:
            return Totals([mark.row for mark in proven], _doubt(unproven))
    return Totals([], _doubt(doubted))


def _has(cell: str, pattern: str) -> str:
    """SQL for whether a cell is such a label. The quick search for a word rules out most."""
    word = f"regexp_matches(lower({cell}), {literal(f'{_WORD}|{_UNSPACED}|^all')})"
    return f"if({word}, {matches(f'lower({cell})', pattern)}, false)"


def _doubt(marks: list[_Mark]) -> str:
    if not (label := next((mark.label for mark in marks if mark.label), None)):
        return ""
    return f"A row labelled {shown(label)} is not the sum of other rows, so it is kept as data."


class _Mark(NamedTuple):
    """A row that may be a total, and what the other rows before it come to."""

    row: int
    label: str
    is_last: bool
    values: tuple[float | None, ...]
    seen: int
    sums: tuple[float, ...]

    @property
    def is_plain(self) -> bool:
        return re.fullmatch(_ALONE, self.label.lower()) is not None and self.label.lower() != "all"


def _read(db: Connection, table: str, numbers: list[Column], label: str, count: int) -> _Ledger:
    values = [f"{quote(column.name)}::DOUBLE" for column in numbers]
    running = [
        f"coalesce(sum(v[{at + 1}]) FILTER (label ISNULL) OVER w, 0)" for at in range(len(values))
    ]
    rows = db.execute(
        f"SELECT at_row, label, v, count(*) FILTER (label ISNULL) OVER w, [{', '.join(running)}] "
        f"FROM (SELECT rowid AS at_row, {label} AS label, [{', '.join(values)}] AS v FROM {table}) "
        "WINDOW w AS (ORDER BY at_row ROWS UNBOUNDED PRECEDING) "
        f"QUALIFY label NOTNULL OR at_row = {count - 1} ORDER BY at_row LIMIT {MAX_TOTALS + 1}"
    ).fetchall()
    marks = [_Mark(at, said, at == count - 1, v, seen, sums) for at, said, v, seen, sums in rows]
    start = _Mark(-1, "", False, (), 0, (0.0,) * len(numbers))
    places = (re.search(r",\s*(\d+)\)", column.type) for column in numbers)
    steps = [
        10.0 ** -int(found[1]) if found else float("INT" in column.type)
        for found, column in zip(places, numbers, strict=True)
    ]
    found = [mark for mark in marks if mark.label is not None] if marks[-1].is_last else []
    return _Ledger(found, start, marks[-1], steps)


@dataclass(frozen=True)
class _Ledger:
    marks: list[_Mark]
    start: _Mark
    end: _Mark
    steps: list[float]
    """The last digit of each column, by which rounding can put a total out."""

    def judged(self) -> tuple[list[_Mark], list[_Mark]]:
        """The marks that are totals, and the others. None is one, unless most are."""
        spans: list[int] = []
        for index in range(len(self.marks)):
            spans.append(self._span(index))
            if index == NEIGHBOURS and spans.count(0) > NEIGHBOURS / 2:
                spans += [0] * (len(self.marks) - len(spans))  # these are no subtotals
                break
        proven = [mark for mark, span in zip(self.marks, spans, strict=True) if span]
        rest = [mark for mark, span in zip(self.marks, spans, strict=True) if not span]
        if self._cover_all(self.marks) or self._cover_all(rest):  # listed apart from their rows
            return self.marks, []
        is_placed = len(proven) > 1 or any(m.is_plain or m.is_last or not m.row for m in proven)
        is_enough = max(spans, default=0) > 1 or (
            self.end.seen == 1 and all(m.is_plain for m in proven)
        )
        if is_placed and is_enough and len(proven) >= 2 * len(rest):
            return proven, rest
        return [], self.marks

    def _span(self, index: int) -> int:
        """How many rows next to a mark it adds up, or 0."""
        mark = self.marks[index]
        above = [*reversed(self.marks[max(0, index - NEIGHBOURS) : index]), self.start]
        below = [*self.marks[index + 1 : index + NEIGHBOURS], self.end]
        for other in above + below * bool(mark.label):
            if (span := abs(mark.seen - other.seen)) and self._adds_up(mark, other, span):
                return span
        return 0

    def _adds_up(self, mark: _Mark, other: _Mark, span: int) -> bool:
        sign = 1 if other.seen < mark.seen else -1
        share = span if re.search("average|mean", mark.label.lower()) else 1
        sums = [sign * (a - b) / share for a, b in zip(mark.sums, other.sums, strict=True)]
        agree = list(self._agreeing(mark.values, sums, span))
        if len(agree) > 1 and mark.values[0] == mark.row + 1:
            del agree[0]  # a rank: 1 and 2 make 3
        # Beside sums, a row of totals may hold rates, or the year that it is for.
        return any(agree) and (mark.is_plain or 2 * sum(agree) >= len(agree))

    def _cover_all(self, marks: list[_Mark]) -> bool:
        is_listed = len(marks) > 1 or any(mark.is_plain for mark in marks)  # or sorted among them
        if not (is_listed and len(marks) < self.end.seen and all(mark.label for mark in marks)):
            return False
        columns = zip(*(mark.values for mark in marks), strict=True)
        sums = tuple(math.fsum(filter(None, column)) for column in columns)
        agree = list(self._agreeing(sums, list(self.end.sums), 0))
        return any(agree) and (2 * sum(agree) >= len(agree) if marks[1:] else all(agree))

    def _agreeing(
        self, values: tuple[float | None, ...], sums: list[float], span: int
    ) -> Iterator[bool]:
        all_zero = not any(values)
        for value, expected, step in zip(values, sums, self.steps, strict=True):
            if value or (all_zero and value is not None):
                rounding = min(step * (span + 1) / 2, abs(value) / 1000) if span else 0
                yield math.isclose(value, expected, rel_tol=1e-9, abs_tol=rounding + 1e-6)
