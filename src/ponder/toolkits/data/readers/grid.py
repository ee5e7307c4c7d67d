"""Copy the rows of a CSV file or a sheet, and tell where its table ends.

What stands under a table, such as a legend or a second table, would otherwise be summed with it.
"""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, islice, pairwise
from typing import Any, TypeAlias

from ponder.toolkits.data.readers.cells import Bench, Cells, read_csv
from ponder.toolkits.data.readers.file import CSVFile, Unreadable
from ponder.toolkits.data.readers.layout import (
    SAMPLE_ROWS,
    Head,
    Row,
    filled,
    find_head,
    has_figures,
    is_heading,
    kind_of,
    over_values,
    shown_row,
)
from ponder.toolkits.data.totals import is_total_label
from ponder.toolkits.query.schema import listed

MAX_FOOTER_ROWS = 50
MAX_TABLES_BELOW = 20

Lines: TypeAlias = Iterator[tuple[int, Row]]

_NOTE = re.compile(
    r"# |[*†©]|\(\d+ rows?|(notes?|sources?|legend|quelle)\s*:"
    r"|(generated|exported|printed|end of) ",
    re.IGNORECASE,
)


def copy_table(
    bench: Bench, lines: Lines, head: Head, file: CSVFile, details: Mapping[str, Any]
) -> Cells:
    """Copy the numbered rows of data to regular CSV, and any tables under them likewise."""
    tables: list[Cells] = []
    while True:
        ends = file.as_text is not True and len(tables) < MAX_TABLES_BELOW
        body = _Body(lines, head, ends)
        tables.append(_copied(bench, body, file, details))
        if not body.next_table:
            return replace(tables[0], below=tables[1:])
        sample = [*body.next_table, *islice(body.lines, SAMPLE_ROWS)]
        head = find_head([row for _, row in sample], replace(file, skip_rows=0, header=True))
        head, lines = _widened(head, sample), chain(sample[head.start :], body.lines)


def may_be_note(row: Row) -> bool:
    """A quick test for a row that could begin the notes under a table with no gap before it."""
    return not any(row[1:]) or _NOTE.match(row[0]) is not None


def _widened(head: Head, sample: list[tuple[int, Row]]) -> Head:
    """A legend is free text, so its rows may be longer than its first."""
    width = max(len(row) for _, row in sample)
    return replace(head, names=head.names + [""] * (width - len(head.names)))


def _copied(bench: Bench, body: _Body, file: CSVFile, details: Mapping[str, Any]) -> Cells:
    head, target = body.head, bench.new_path(".csv")
    width, short = len(head.names), list[int]()
    with target.open("w", encoding="utf-8", newline="") as out:
        writer = csv.writer(out, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerow(range(width))  # a header that can't mislead DuckDB about line ends
        for line, row in body:
            if len(row) > width and filled(row[width:]):
                raise Unreadable(
                    f"line {line:,} has {len(row)} fields, but the first row has {width}. Quote "
                    f"values that hold {details['separator']!r}, or pass separator=, escape= "
                    "or skip_rows=."
                )
            if len(row) < width and (filled(head.names[len(row) :]) or not any(head.names)):
                short.append(line)
            writer.writerow(row if len(row) == width else (row + [""] * width)[:width])
    notes, warnings = [*head.notes], [*head.warnings]
    if short:
        warnings.append(
            f"{len(short):,} row(s) have too few fields, first on line {short[0]:,}; "
            "the rest are NULL."
        )
    if skipped := [row for _, row in body.skipped]:
        could_be_data = any(filled(row) > 1 and not _NOTE.match(row[0]) for row in skipped)
        said = f"Skipped as notes: {listed(map(shown_row, skipped), 5)}."
        (warnings if could_be_data else notes).append(said)
    details = {**details, "skip_rows": head.above}
    source = read_csv(target, width)
    return Cells(source, head.names, file, details, "", notes, warnings, is_grid=True)


@dataclass
class _Body:
    """Yields a table's rows of data. Rows that don't fit it wait, to see if any data follows."""

    lines: Lines
    head: Head
    may_end: bool
    skipped: list[tuple[int, Row]] = field(default_factory=list)
    next_table: list[tuple[int, Row]] = field(default_factory=list)

    def __iter__(self) -> Lines:
        first = list(islice(self.lines, 20))
        self.lines = chain(first, self.lines)
        empty = [not filled(row) for _, row in first]
        is_double_spaced = len(first) > 4 and all(a or b for a, b in pairwise(empty))
        waiting: list[tuple[int, Row]] = []
        gap, end = False, (0, list[str]())
        for (line, row), following in pairwise(chain(self.lines, [end])):
            if not "".join(row).strip():
                gap = not is_double_spaced
                continue
            apart, gap = gap or bool(waiting), False
            if self.may_end and (apart or may_be_note(row)):
                if apart and self._begins_table(row, following[1]):
                    self.next_table = [(line, row), following]
                    break
                if not self._fits(row, apart) and len(waiting) < MAX_FOOTER_ROWS:
                    waiting.append((line, row))
                    continue
                self.skipped += [each for each in waiting if each[1][0].startswith("# ")]
                yield from (each for each in waiting if not each[1][0].startswith("# "))
                waiting = []
            yield line, row
        self.skipped += waiting

    def _fits(self, row: Row, apart: bool) -> bool:
        kinds = self.head.kinds
        if len(kinds) == 1 and not _NOTE.match(row[0]):
            return True
        if has_figures(row) and any(map(is_total_label, row)):
            return True  # it is set aside later, if it adds up
        if "text" in map(kind_of, over_values(row, kinds)) or filled(row[len(kinds) :]):
            return self._is_repeat(row)
        is_remark = filled(row) == 1 and "text" in map(kind_of, row)
        return not (is_remark and (apart or _NOTE.match(row[0])))

    def _begins_table(self, row: Row, following: Row) -> bool:
        if not filled(following) or self._is_repeat(row) or _NOTE.match(row[0]):
            return False
        kinds = self.head.kinds
        # A narrower table may stand under columns of text, and then its numbers give it away.
        has_strays = ("number", "text") in zip(map(kind_of, following), kinds, strict=False)
        below = [kind_of(cell) for cell in following] if has_strays else kinds
        return is_heading(row, kinds) or (
            is_heading(row, below) and not any(over_values(following, kinds))
        )

    def _is_repeat(self, row: Row) -> bool:
        names = [cell.strip(" \ufeff") for cell in row if cell.strip()]
        return names == [name.strip() for name in self.head.names if name.strip()]
