"""A file's cells, as text that SQL can select from."""

from __future__ import annotations

import csv
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from ponder.toolkits.csv.file import CSVFile, Unreadable
from ponder.toolkits.csv.layout import MAX_ROW_BYTES, Layout, filled, is_fence, read_lines
from ponder.toolkits.csv.names import literal


@dataclass(frozen=True)
class Cells:
    """`source` goes after FROM. It has the columns c0, c1 and so on, and no header."""

    source: str
    warnings: list[str] = field(default_factory=list)


def in_place(file: CSVFile, layout: Layout) -> Cells | None:
    """The file itself, if DuckDB's fast and strict reader may be able to take it as it is."""
    dialect = layout.dialect
    if file.path is None or layout.encoding not in ("utf-8", "utf-8-sig") or layout.above:
        return None
    path = Path(file.path).expanduser().absolute()
    is_pattern = any(mark in str(path) for mark in "*?[")
    if dialect.escape or dialect.padded or is_pattern or not str(path).isprintable():
        return None
    if any("\n" in cell or "\r" in cell for cell in layout.first):
        return None  # DuckDB takes the first line break for the file's kind, even inside quotes
    return Cells(_read_csv(path, len(layout.first), dialect.separator, dialect.quote, file.header))


def rewritten(file: CSVFile, layout: Layout, target: Path) -> Cells:
    """A regular UTF-8 copy of the table. A row that can't be placed is reported by its line."""
    width, short, first_short = len(layout.first), 0, 0
    rows = layout.dialect.read(read_lines(file, layout.encoding))
    with target.open("w", encoding="utf-8", newline="") as out:
        writer = csv.writer(out, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerow(range(width))  # a header that can't mislead DuckDB about line ends
        for line, row in islice(rows, len(layout.above) + file.header, None):
            if len(row) <= 1 and (not filled(row) or is_fence(row)):
                continue
            if len(row) > width and filled(row[width:]):
                raise Unreadable(
                    f"line {line:,} has {len(row)} fields, but the first row has {width}. Quote "
                    f"values that hold {layout.dialect.separator!r}, or pass separator=, escape= "
                    "or skip_rows=."
                )
            if len(row) < width and filled(row) and filled(layout.first[len(row) :]):
                short, first_short = short + 1, first_short or line
            writer.writerow(row if len(row) == width else (row + [""] * width)[:width])
    warning = (
        f"{short:,} row(s) have too few fields, first on line {first_short:,}; the rest are NULL."
    )
    return Cells(_read_csv(target, width, ",", '"', True), [warning] if short else [])


def _read_csv(path: Path, width: int, separator: str, quote: str, header: bool) -> str:
    columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(width))
    return (
        f"read_csv({literal(str(path))}, columns = {{{columns}}}, header = {header}, "
        f"delim = {literal(separator)}, quote = {literal(quote)}, escape = {literal(quote)}, "
        "auto_detect = false, strict_mode = true, compression = 'none', "
        f"hive_partitioning = false, max_line_size = {MAX_ROW_BYTES}, "
        f"buffer_size = {2 * MAX_ROW_BYTES})"
    )
