"""A CSV file and its options, and detecting its encoding, dialect and header row."""

from __future__ import annotations

import codecs
import csv
import io
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Literal, TextIO, TypedDict

from ponder.core.errors import UsageError
from ponder.core.extras import needs

MAX_ROW_BYTES = 2_000_000
MAX_COLUMNS = 2_000
MAX_PREAMBLE_ROWS = 30
SAMPLE_LINES = 1_000
_CHUNK = 1 << 18
_SEPARATORS = "\t;|,"  # a tie goes to the one that is rarer in ordinary text
_FIGURE = re.compile(r"(?!(19|20)\d\d$)[-+($€£]*\d[\d\s.,:/%)-]*")  # a year may be a heading

Row = list[str]


class Unreadable(Exception):
    """A file can't be read. The message goes to whoever named it: the programmer or the model."""


class CSVOptions(TypedDict, total=False):
    separator: str | None
    encoding: str | None
    quote: str
    escape: str | None
    skip_rows: int | None
    header: bool
    decimal: Literal[".", ","] | None
    day_first: bool | None
    missing: Collection[str]
    as_text: bool | Collection[str]


@dataclass(frozen=True)
class CSVFile:
    """One CSV file for `CSVToolkit`, with its own table name and reading options.

    Give a path, or the content as `data`. Each option that you leave out is detected from the
    content.
    """

    path: str | os.PathLike[str] | None = None
    _: KW_ONLY
    data: str | bytes | None = field(default=None, repr=False)
    name: str | None = None
    """The table's name. By default it is the file's stem, or `data`."""
    separator: str | None = None
    encoding: str | None = None
    quote: str = '"'
    """Empty if quotes are ordinary characters."""
    escape: str | None = None
    """What stands before a literal separator or quote. Empty for nothing."""
    skip_rows: int | None = None
    """How many rows stand above the header, empty ones included."""
    header: bool = True
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    missing: Collection[str] = ()
    """Values to read as NULL, in any column."""
    as_text: bool | Collection[str] = False
    """Columns to keep exactly as they are written; True for all."""

    def __post_init__(self) -> None:
        if (self.path is None) == (self.data is None):
            raise UsageError("A CSV file needs either a path or data=.")
        if not isinstance(self.path, str | os.PathLike | None):
            raise UsageError("Name a CSV file by its path, or pass its content as data=.")
        if not isinstance(self.data, str | bytes | None):
            raise UsageError(f"data= takes text or bytes, not {type(self.data).__name__}.")
        if isinstance(self.data, str) and self.encoding:
            raise UsageError("encoding= applies to files and bytes; this data is already text.")
        self._check_options()

    def _check_options(self) -> None:
        marks = [mark for mark in (self.separator, self.quote, self.escape) if mark]
        if self.separator == "" or any(len(mark) > 1 or mark in "\r\n" for mark in marks):
            raise UsageError("separator=, quote= and escape= each take one character.")
        if len(set(marks)) < len(marks):
            raise UsageError("separator=, quote= and escape= must differ from each other.")
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"decimal= must be '.' or ',', not {self.decimal!r}.")
        if (self.skip_rows or 0) < 0:
            raise UsageError("skip_rows= can't be negative.")
        if isinstance(self.missing, str) or isinstance(self.as_text, str):
            raise UsageError("missing= and as_text= take a list of strings, not one string.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise UsageError(f"Python knows no text encoding called {self.encoding!r}.") from error

    @property
    def table(self) -> str:
        """The name that the file has in SQL."""
        return self.name or ("data" if self.path is None else Path(self.path).stem)

    @property
    def label(self) -> str:
        """What to call the file in a message."""
        return "the CSV data" if self.path is None else os.fspath(self.path)

    def open(self) -> BinaryIO:
        """Open the file, or the data that was given in its place, for reading."""
        if self.path is not None:
            path = Path(self.path).expanduser()
            if path.is_dir():
                raise Unreadable("it is a folder. Name the files in it, or pass it as root=.")
            if path.exists() and not path.is_file():  # a pipe can be read only once
                raise Unreadable("it is not a regular file. Pass its content as data=.")
            return path.open("rb")
        return io.BytesIO(self.data.encode() if isinstance(self.data, str) else self.data or b"")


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
    """Score how well a dialect splits the lines, by the rows that have the most common width."""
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
