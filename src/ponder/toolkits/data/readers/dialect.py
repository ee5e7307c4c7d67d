"""Detect how a text file separates and quotes its cells."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from ponder.toolkits.data.readers.file import MAX_ROW_BYTES, CSVFile, Unreadable, read_lines
from ponder.toolkits.data.readers.layout import SAMPLE_ROWS, Row, filled

_SEPARATORS = "\t;|,"  # a tie goes to the one that is rarer in ordinary text
_DECLARED = re.compile(r'"?sep=([^"\r\n])"?\s*')  # a first line, for Excel
_PADDING_TAB = re.compile(r"(?:^|(?<=[,;|]))\t|\t(?=[,;|]|\r?$)|(?<=[,;|]\")\t|\t(?=\"[,;|])", re.M)


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str
    escape: str
    padded: bool = False
    """A space stands between a separator and an opening quote."""
    loose: bool = False
    """Spaces or tabs stand on either side of a quoted cell."""

    def read(self, lines: Iterable[str]) -> Iterator[tuple[int, Row]]:
        """Each row, with the number of the line that it starts on."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
        reader = csv.reader(
            self._tightened(lines) if self.loose else lines,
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

    def _tightened(self, lines: Iterable[str]) -> Iterator[str]:
        between, mark = re.escape(self.separator), re.escape(self.quote)
        pad, cell = rf"(?:(?!{between})[ \t])*+", f"{mark}(?:[^{mark}]|{mark}{mark})*+{mark}"
        padded = re.compile(rf"(?<![^{between}]){pad}({cell}){pad}(?![^{between}\r\n])")
        return (padded.sub(r"\1", line) for line in lines)


def find_dialect(file: CSVFile, encoding: str) -> tuple[Dialect, list[Row]]:
    """The file's dialect and its first rows. A line that only tells the dialect is made empty."""
    lines = list(islice(read_lines(file, encoding), SAMPLE_ROWS + (file.skip_rows or 0)))
    declared = _DECLARED.fullmatch(lines[0]) if lines else None
    separators = file.separator or (declared[1] if declared else _SEPARATORS)
    dialect = max(_dialects(file, separators, lines), key=lambda d: _evenness(d, lines, file))
    rows = [[] if is_fence(row) else row for row in _sample(dialect, lines)]
    return dialect, [[], *rows[1:]] if declared else rows


def is_fence(row: Row) -> bool:
    """Whether this is a line of the Markdown fence that text copied from a chat comes in."""
    return len(row) == 1 and re.fullmatch(r"```\w*\s*", row[0]) is not None


def _dialects(file: CSVFile, separators: str, lines: list[str]) -> Iterator[Dialect]:
    """Every dialect that the file could be in, the plainest first."""
    text = "".join(lines)
    # Exports put a tab beside a long number, so that a spreadsheet does not round it.
    unpadded = _PADDING_TAB.sub("", text)
    found = [s for s in separators if s in unpadded and s not in (file.quote, file.escape)]
    for separator in found if len(separators) > 1 else separators:
        plain = Dialect(separator, file.quote, file.escape or "")
        if file.quote and f"{separator} {file.quote}" in text:
            padded = replace(plain, padded=True)
            plain = plain if _stripped(plain, lines) == _stripped(padded, lines) else padded
        yield plain
        if file.quote and re.search(
            f"{re.escape(file.quote)}[ \t]|\t{re.escape(file.quote)}", text
        ):
            yield replace(plain, loose=True)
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
    rows = [row for row in rows if not row[0].startswith("# ")] or rows
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths or (len(rows[0]) == 1 and widths.total() < len(rows) / 2):
        return 0.5 if dialect.separator == "," and not widths and rows else 0  # a single column
    width, count = widths.most_common(1)[0]
    # Decimal commas also cut rows evenly, but they leave the header whole.
    return count + (len(rows[0]) == width) + widths.total() / len(rows) / 2
