"""How a file is laid out: its encoding, its dialect, and where its table starts."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import TextIO

from ponder.core.extras import needs
from ponder.toolkits.csv.file import CSVFile, Unreadable

MAX_ROW_BYTES = 2_000_000
MAX_COLUMNS = 2_000
MAX_PREAMBLE_ROWS = 30
SAMPLE_LINES = 1_000
_CHUNK = 1 << 18
_SEPARATORS = "\t;|,"  # a tie goes to the one that is rarer in ordinary text
_FIGURE = re.compile(r"(?!(19|20)\d\d$)[-+($€£]*\d[\d\s.,:/%)-]*")  # a year may be a heading

Row = list[str]


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str
    escape: str
    padded: bool = False
    """A space stands between a separator and an opening quote."""

    def read(self, lines: Iterable[str]) -> Iterator[tuple[int, Row]]:
        """Each row, with the number of the line that it starts on."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
        reader = csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape or None,
            skipinitialspace=self.padded,
            strict=True,
        )
        line = 1
        try:
            for row in reader:
                yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise Unreadable(
                f"the row on line {line:,} has a quote that is stray or never closed ({error}). "
                "Repair it, or pass quote='' if quotes are ordinary characters in this file."
            ) from error


@dataclass(frozen=True)
class Layout:
    encoding: str
    dialect: Dialect
    above: list[Row]
    """The rows above the table."""
    first: Row
    """The table's first row, which is its header if it has one."""


def find_layout(file: CSVFile) -> Layout:
    encoding = "utf-8" if isinstance(file.data, str) else file.encoding or _detect_encoding(file)
    encoding = codecs.lookup(encoding).name
    lines = list(islice(read_lines(file, encoding), SAMPLE_LINES + (file.skip_rows or 0)))
    declared = re.fullmatch(r'"?sep=([^"\r\n])"?\s*', lines[0]) if lines else None  # for Excel
    separators = file.separator or (declared[1] if declared else _SEPARATORS)
    dialect = max(_dialects(file, separators, lines), key=lambda d: _evenness(d, lines, file))
    rows = _sample(dialect, lines)
    start = file.skip_rows
    if start is None:
        start = _table_start(rows, 1 if declared or (lines and is_fence(lines[:1])) else 0)
    for index, (_, row) in enumerate(dialect.read(read_lines(file, encoding))):
        if index >= start and filled(row):
            if len(row) > MAX_COLUMNS:
                raise Unreadable(f"it has {len(row):,} columns; the limit is {MAX_COLUMNS:,}.")
            return Layout(encoding, dialect, (rows + [[]] * index)[:index], row)
    raise Unreadable("it has no rows after skip_rows=." if file.skip_rows else "it is empty.")


def read_lines(file: CSVFile, encoding: str) -> Iterator[str]:
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    with io.TextIOWrapper(file.open(), codec, newline="") as text:
        try:
            yield from _bounded_lines(text)
        except UnicodeError as error:
            raise Unreadable(f"it is not {encoding} text ({error}). Pass encoding=.") from error


def filled(row: Row) -> int:
    return sum(1 for cell in row if cell.strip())


def is_fence(row: Row) -> bool:
    """Whether this is a line of the Markdown fence that text copied from a chat comes in."""
    return len(row) == 1 and re.fullmatch(r"```\w*\s*", row[0]) is not None


def has_figures(row: Row) -> bool:
    return any(_FIGURE.fullmatch(cell.strip()) for cell in row)


def _bounded_lines(text: TextIO) -> Iterator[str]:
    while line := text.readline(MAX_ROW_BYTES):
        if len(line) == MAX_ROW_BYTES:
            raise Unreadable(f"it has a line of more than {MAX_ROW_BYTES:,} characters.")
        yield line


def _detect_encoding(file: CSVFile) -> str:
    with needs("data"):
        import chardet
    with file.open() as stream:
        sample = stream.read(_CHUNK)
        if sample.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise Unreadable("it is a workbook or an archive, not text. Save the sheet as CSV.")
        # ASCII says nothing, and a large file's first accent may be far down.
        while sample.isascii() and b"\0" not in sample and (more := stream.read(_CHUNK)):
            sample = more
        sample += stream.readline(_CHUNK)
    if sample.isascii() and b"\0" not in sample:
        return "utf-8"
    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(sample, encoding_era=era, prefer_superset=True, max_bytes=len(sample))
    if not found["encoding"]:
        raise Unreadable("it does not look like text. If it is, pass encoding=.")
    return found["encoding"]


def _dialects(file: CSVFile, separators: str, lines: list[str]) -> Iterator[Dialect]:
    """Every dialect that the file could be in, the plainest first."""
    text = "".join(lines)
    found = [s for s in separators if s in text and s not in (file.quote, file.escape)]
    for separator in found if len(separators) > 1 else separators:
        plain = Dialect(separator, file.quote, file.escape or "")
        if file.quote and f"{separator} {file.quote}" in text:
            padded = replace(plain, padded=True)
            plain = plain if _stripped(plain, lines) == _stripped(padded, lines) else padded
        yield plain
        if file.escape is None and (f"\\{separator}" in text or '\\"' in text):
            yield replace(plain, escape="\\")
    if len(separators) > 1:
        yield Dialect(",", file.quote, file.escape or "")


def _sample(dialect: Dialect, lines: list[str]) -> list[Row]:
    rows = []
    with suppress(Unreadable):  # a wrong guess, or a sample that ends inside a cell
        for _, row in dialect.read(lines):
            rows.append(row)
    return rows


def _stripped(dialect: Dialect, lines: list[str]) -> list[Row]:
    return [[cell.strip() for cell in row] for row in _sample(dialect, lines)]


def _evenness(dialect: Dialect, lines: list[str], file: CSVFile) -> float:
    """How well a dialect cuts the lines into a table: by the rows of the most common width."""
    rows = [row for row in _sample(dialect, lines)[file.skip_rows :] if filled(row)]
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths or (len(rows[0]) == 1 and widths.total() < len(rows) / 2):
        return 0.5 if dialect.separator == "," and not widths and rows else 0  # a single column
    width, count = widths.most_common(1)[0]
    # Decimal commas also cut rows evenly, but they leave the header whole.
    return count + (len(rows[0]) == width) + widths.total() / len(rows) / 2


def _table_start(rows: list[Row], start: int) -> int:
    """The index of the header: past titles, export details and a row of group names."""
    used = [index for index in range(start, len(rows)) if filled(rows[index])]
    table = [rows[index] for index in used]
    span, header = max(map(filled, table), default=0), 0
    for at in range(1, min(len(table), MAX_PREAMBLE_ROWS)):
        if span < 2 or filled(table[at - 1]) > max(2, span / 2):
            break  # a full row is never part of a preamble
        after_gap = used[at] - used[at - 1] > 1
        if filled(table[at]) > span / 2 and _is_better_header(table, at, header, after_gap):
            header = at
            if filled(table[at]) == span:
                break
    return used[header] if used else start


def _is_better_header(table: list[Row], at: int, so_far: int, after_gap: bool) -> bool:
    row, header, above, below = table[at], table[so_far], table[:at], table[at + 1 : at + 20]
    if all(filled(title) == 1 for title in above) and (header[0].strip() or len(row) > 2):
        return after_gap or (bool(below) and not has_figures(row)) or len(header) == len(row) > 2
    if has_figures(row) or row == header:
        return False
    heads_figures = sum(len(r) == len(row) and has_figures(r) for r in below) > len(below) / 2
    if filled(row) > filled(header):
        return after_gap or (heads_figures and filled(row) > 2)
    # Over a table of two columns, details look like data, but for a title or their colons.
    are_details = filled(header) == 1 or header[0].rstrip().endswith(":")
    return after_gap and heads_figures and are_details
