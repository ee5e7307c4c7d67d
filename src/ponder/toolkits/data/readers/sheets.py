"""Read a workbook's sheets: .xlsx, .xlsm, .xlsb, .xls and .ods."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ponder.core.extras import needs
from ponder.toolkits.data.duck import shown
from ponder.toolkits.data.readers.cells import Bench, Cells
from ponder.toolkits.data.readers.file import CSVFile, Unreadable
from ponder.toolkits.data.readers.grid import Lines, copy_table
from ponder.toolkits.data.readers.layout import SAMPLE_ROWS, Head, Row, filled, find_head, kind_of
from ponder.toolkits.data.readers.workbook import Merge, inspect_workbook
from ponder.toolkits.query.schema import listed

with needs("data"):
    import python_calamine as calamine

UNCALCULATED = (
    "Its formulas have no saved results, so they read as empty or 0. "
    "Open the workbook in a spreadsheet program and save it."
)


def read_sheets(bench: Bench, path: Path, file: CSVFile) -> list[Cells]:
    """A table for each visible sheet that has cells."""
    inside = inspect_workbook(path)
    tables, hidden = [], []
    try:
        # Given a stream, it goes by the content and not by a suffix that may be wrong.
        with path.open("rb") as stream, calamine.CalamineWorkbook.from_filelike(stream) as book:
            for about in book.sheets_metadata:
                if about.visible != calamine.SheetVisibleEnum.Visible:
                    hidden.append(about.name)
                elif about.typ == calamine.SheetTypeEnum.WorkSheet:
                    cells = _read_sheet(bench, book, about.name, file, inside.merges)
                    warnings = [UNCALCULATED] * (about.name in inside.uncalculated)
                    tables += [replace(c, warnings=[*warnings, *c.warnings]) for c in cells]
    except calamine.PasswordError as error:
        raise Unreadable("it has a password. Save a copy without one.") from error
    except calamine.CalamineError as error:
        raise Unreadable(f"it is not a workbook that can be read ({error}).") from error
    if not tables:
        raise Unreadable("its visible sheets are empty.")
    left_out = [f"Hidden sheets are left out: {listed(map(shown, hidden), 5)}."] * bool(hidden)
    return [replace(cells, notes=[*cells.notes, *left_out]) for cells in tables]


def _read_sheet(
    bench: Bench, book: Any, name: str, file: CSVFile, known: dict[str, list[Merge]] | None
) -> list[Cells]:
    sheet = book.get_sheet_by_name(name, load_merged_cells=known is None)
    if sheet.start is None:
        return []
    left, pointed = sheet.start[1], set[int]()
    ranges = sheet.merged_cell_ranges if known is None else known.get(name, [])
    merges = [
        ((top, a - left), (bottom, b - left)) for (top, a), (bottom, b) in ranges if a >= left
    ]
    rows = _rows(sheet, pointed)
    sample = list(islice(rows, sheet.start[0] + SAMPLE_ROWS + (file.skip_rows or 0)))
    if not any(map(filled, sample[file.skip_rows :])):
        return []
    spans = {start: end[1] - start[1] + 1 for start, end in merges if end[1] > start[1]}
    try:
        head = find_head(sample, file, spans)
    except Unreadable as error:
        raise Unreadable(f"in the sheet {shown(name)}, {error}") from error
    lines = islice(enumerate(chain(sample, rows), 1), head.start, None)
    cells = copy_table(bench, _filled_down(lines, merges, head), head, file, {"format": "sheet"})
    below = [replace(other, pointed=pointed) for other in cells.below]
    return [replace(cells, part=name, pointed=pointed, below=below)]


def _rows(sheet: Any, pointed: set[int]) -> Iterator[Row]:
    """The rows as text, from the sheet's first. Adds the columns with fractions to `pointed`."""
    for row in sheet.iter_rows(preserve_errors=True):
        pointed.update(at for at, cell in enumerate(row) if type(cell) is float and cell % 1)
        yield [cell if type(cell) is str else _text(cell) for cell in row]


def _text(value: Any) -> str:
    match value:
        case bool():
            return str(value).upper()
        case float():  # a spreadsheet shows 15 digits, which hides that 0.1 + 0.2 is not 0.3
            return format(Decimal(f"{value:.15g}"), "f")
        case timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' * (value < timedelta())}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        case calamine.CellError():
            return value.value
    return str(value)


def _filled_down(lines: Lines, merges: list[Merge], head: Head) -> Lines:
    """Repeat a label that is merged over several rows. An amount stays on one, to count once."""
    starts = defaultdict(list)
    for (top, column), (bottom, _) in merges:
        if bottom > top:
            starts[top + 1].append((column, bottom + 1))
    # Numbers before the first column of text, such as a year or an order's, are labels too.
    labels = next((at for at, kind in enumerate(head.kinds) if kind == "text"), 0) or 1
    running: dict[int, tuple[str, int]] = {}
    for line, row in lines:
        running = {column: each for column, each in running.items() if line <= each[1]}
        for column, (value, _) in running.items():
            row[column] = value
        for column, last in starts.get(line, ()):
            if column < len(row) and (column < labels or kind_of(row[column]) != "number"):
                running[column] = row[column], last
        yield line, row
