"""Find the header in the first rows of a CSV file or a sheet, as a person would.

The main clue is that a heading is text, while the column under it holds numbers or dates.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, TypeAlias

from ponder.toolkits.data.columns import MARKERS
from ponder.toolkits.data.duck import shown
from ponder.toolkits.data.readers.file import CSVFile, Unreadable
from ponder.toolkits.data.values import is_date, is_number
from ponder.toolkits.query.schema import listed

MAX_COLUMNS = 2_000
MAX_PREAMBLE_ROWS = 30
SAMPLE_ROWS = 1_000
BODY_ROWS = 40

Row: TypeAlias = list[str]
Kind: TypeAlias = Literal["", "text", "number", "date", "code"]
Spans: TypeAlias = Mapping[tuple[int, int], int]
"""The width of each merged cell, by its row and column."""

_FIGURE = re.compile(r"(?!(19|20)\d\d$)[-+($€£]*\d[\d\s.,:/%)-]*")  # a year may be a heading
_CODE = re.compile(r"\d[\d\s.,:/-]*|\S+@\S+\.\w+|https?://\S+")
_COMMENT = re.compile(r"(?:#+|//)(?:\s+(?!of\b)\S|[^\W\d]{2}|#)")  # not `#` or `# of items`
_YEAR = re.compile(r"(19|20)\d\d")
_UNIT = re.compile(r"[(\[].*[)\]]")
_IMPORT_ID = re.compile(r"""\{["']ImportId""")
_NO_NAME = ("Response", "Open-Ended Response")  # SurveyMonkey's, under a question with one answer


@dataclass(frozen=True)
class Head:
    """What stands before a table's first row of data."""

    names: Row
    """Empty, if the table has no header."""
    above: int
    """How many rows stand above the table."""
    start: int
    """The index of the first row of data."""
    kinds: list[Kind]
    """What most of the first cells of each column are."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def find_head(rows: list[Row], file: CSVFile, spans: Spans | None = None) -> Head:
    """Read the top of a table. `spans` has its merged cells, if it is in a sheet."""
    used = [at for at in range(file.skip_rows or 0, len(rows)) if filled(rows[at])]
    if not used:
        raise Unreadable("it has no rows after skip_rows=." if file.skip_rows else "it is empty.")
    given = file.skip_rows is not None
    at = used[0] if given else _table_start(rows, used)
    if not given and file.header is not False:
        at = _past_false_headers(rows, _past_comments(rows, at))
    if len(rows[at]) > MAX_COLUMNS:
        raise Unreadable(f"it has {len(rows[at]):,} columns; the limit is {MAX_COLUMNS:,}.")
    first, body = rows[at], _body(rows, at + 1)
    guess = file.header is None and not given
    if file.header is False or (guess and _is_data(first, body)):
        notes, warnings = _skipped(rows[:at])
        warnings += ["Its first row looks like data, and is kept (else set header=True)."] * guess
        return Head(
            [""] * len(first), at, at, column_kinds([first, *body], len(first)), notes, warnings
        )

    top, end = at, at + 1
    while not given and top and _groups(rows, top - 1, spans):
        top -= 1
    while end < len(rows) and _completes(rows[end - 1], rows[end], _body(rows, end + 1)):
        end += 1
    names = _joined(rows, top, end, spans)
    start = end + (0 if file.as_text is True else _descriptions(rows, end, len(names)))
    notes, warnings = _skipped(rows[:top])
    if start > end:
        skipped = f"Skipped under the header: {listed(map(shown_row, rows[end:start]), 2)}."
        (notes if _is_import_ids(rows[start - 1]) else warnings).append(skipped)
    if guess and has_figures(first) and _conforms(first, column_kinds(body, len(first))):
        warnings.append("Its header looks like data (if it is, set header=False).")
    return Head(names, top, start, column_kinds(_body(rows, start), len(names)), notes, warnings)


def filled(row: Row) -> int:
    return sum(1 for cell in row if cell.strip())


def has_figures(row: Row) -> bool:
    return any(_FIGURE.fullmatch(cell.strip()) for cell in row)


def shown_row(row: Row) -> str:
    return shown(" ".join(" ".join(row).split()), 80)


def kind_of(cell: str) -> Kind:
    cell = cell.strip()
    if not cell or cell.lower() in MARKERS:
        return ""
    if is_date(cell):
        return "date"
    if cell.isdecimal() or is_number(cell):
        return "number"
    return "code" if _CODE.fullmatch(cell) else "text"


def column_kinds(body: Sequence[Row], width: int) -> list[Kind]:
    kinds: list[Kind] = []
    for column in range(width):
        seen = Counter(filter(None, (kind_of(row[column]) for row in body if column < len(row))))
        usual = [kind for kind, count in seen.items() if count > seen.total() / 2]
        kinds.append(usual[0] if usual else "text" if seen else "")
    return kinds


def over_values(row: Row, kinds: Sequence[Kind]) -> list[str]:
    """The row's cells in those columns that hold something other than text."""
    return [
        cell.strip() for cell, kind in zip(row, kinds, strict=False) if kind not in ("", "text")
    ]


def is_heading(row: Row, kinds: Sequence[Kind]) -> bool:
    """Whether a row has names, all different, where the columns hold numbers or dates."""
    names, over = [cell.strip() for cell in row if cell.strip()], over_values(row, kinds)
    named = all(kind_of(name) == "text" for name in names) and len({*names}) == len(names)
    return named and len(names) > 1 and any(over)


def _body(rows: list[Row], start: int) -> list[Row]:
    return [row for row in rows[start : start + BODY_ROWS] if filled(row)]


def _conforms(row: Row, kinds: Sequence[Kind]) -> bool:
    pairs = zip(map(kind_of, row), kinds, strict=False)
    return all(own == usual or not (own and usual) for own, usual in pairs)


def _skipped(above: list[Row]) -> tuple[list[str], list[str]]:
    """Notes and warnings. A title is harmless, but a row with an amount may have been wanted."""
    rows = [row for row in above if filled(row)]
    said = [f"Skipped above the header: {listed(map(shown_row, rows), 3)}."] * bool(rows)
    has_amount = any(filled(row) > 2 and "number" in map(kind_of, row[1:]) for row in rows)
    return ([], said) if has_amount else (said, [])


def _table_start(rows: list[Row], used: list[int]) -> int:
    """The index of the header: past titles, export details and a row of group names."""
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
    return used[header]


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


def _past_comments(rows: list[Row], start: int) -> int:
    """Go past the lines that begin with `#`, unless the last of them is the header."""
    used = [at for at in range(start, len(rows)) if filled(rows[at])]
    count = next((n for n, at in enumerate(used) if not _COMMENT.match(rows[at][0])), 0)
    if not count:
        return start
    last, row, body = rows[used[count - 1]], rows[used[count]], _body(rows, used[count] + 1)
    is_prose = filled(last) < 2 or any(cell.startswith(" ") for cell in last)
    is_headed = is_heading(row, column_kinds(body, len(row)))
    is_header = len(last) == len(row) and not is_prose and not is_headed
    return used[count - is_header]


def _past_false_headers(rows: list[Row], start: int) -> int:
    """Go past lines that are as wide as a header, such as a balance or an account's details."""
    passed: list[Row] = []
    for at, row in enumerate(rows[start : start + MAX_PREAMBLE_ROWS], start):
        if passed and filled(row) > len(row) / 2 and not has_figures(row):
            body = _body(rows, at + 1)
            kinds = column_kinds(body, len(row))
            heads = is_heading(row, kinds) and all(over_values(row, kinds))
            if heads and _is_preamble(passed, row, kinds, body, not filled(rows[at - 1])):
                return at
        passed += [row] * bool(filled(row))
    return start


def _is_preamble(
    passed: list[Row], header: Row, kinds: list[Kind], body: list[Row], after_gap: bool
) -> bool:
    first = passed[0]
    if header in passed or sum(len(row) == len(header) for row in body) <= len(body) / 2:
        return False
    if any(
        len(row) == len(header) and has_figures(row) and _conforms(row, kinds) for row in passed
    ):
        return False  # that is data of the same table
    is_small = after_gap and len(passed) <= 3 and len(passed) < len(body)
    return has_figures(first) or len(first) < len(header) or is_small


def _is_data(first: Row, body: list[Row]) -> bool:
    """Whether a table's first row is like those under it."""
    if not body:
        return all(kind_of(cell) != "text" for cell in first) and has_figures(first)
    kinds = column_kinds(body, len(first))
    if not _conforms(first, kinds):
        return False
    if not (values := [cell for cell in over_values(first, kinds) if kind_of(cell)]):
        return not over_values(first, kinds) and _recurs(first, body)
    below = [cell for row in body for cell in over_values(row, kinds) if cell]
    if _counts_up(values) and not _counts_up(over_values(body[0], kinds)):
        return False
    if all(map(_YEAR.fullmatch, values)):
        return sum(1 for cell in below if _YEAR.fullmatch(cell)) > len(below) / 2
    # Sizes or ages can head columns of prices.
    return not all(map(str.isdecimal, values)) or len(below) < 4 or any(map(str.isdecimal, below))


def _counts_up(cells: list[str]) -> bool:
    """Whether these could be the years, months or positions that head a run of columns."""
    if not all(cell.isdecimal() and len(cell) < 5 for cell in cells):
        return False
    enough = len(cells) > 2 or (len(cells) == 2 and (cells[0] == "0" or len(cells[0]) == 4))
    return enough and {int(b) - int(a) for a, b in pairwise(cells)} in ({1}, {-1})


def _recurs(first: Row, body: list[Row]) -> bool:
    """In a table of text alone, a value of the first row that comes again is no heading."""
    others = [row for row in body if row[0] != first[0]]
    return any(
        cell.strip() and sum(row[at : at + 1] == [cell] for row in others) > 1
        for at, cell in enumerate(first)
    )


def _groups(rows: list[Row], at: int, spans: Spans | None) -> bool:
    """Whether this row has names that the headings under it need, to be told apart."""
    upper, lower = ([cell.strip() for cell in row] for row in rows[at : at + 2])
    if not any(upper[1:]) or len(upper) > len(lower):
        return False
    if any(1 < width < filled(lower) for (row, _), width in (spans or {}).items() if row == at):
        return True
    if spans and filled(upper) == 1 and any(row == at for row, _ in spans):
        return False  # a title, merged over all the columns
    names = list(filter(None, lower))
    fills_a_gap = any(up and not low for up, low in zip(upper, lower, strict=False))
    starts_over_a_name = any(up and low for up, low in zip(upper[1:], lower[1:], strict=False))
    is_needed = fills_a_gap or len({*names}) < len(names)
    return starts_over_a_name and is_needed and filled(upper) < len(lower)


def _completes(upper: Row, lower: Row, body: list[Row]) -> bool:
    """Whether `lower` names the columns that a heading in `upper` stands over as a group."""
    upper, lower = [cell.strip() for cell in upper], [cell.strip() for cell in lower]
    if not body or len(lower) != len(upper) or has_figures(lower):
        return False
    grouped = any(
        lower[at] and lower[at - 1] and upper[at - 1] and upper[at] in ("", upper[at - 1])
        for at in range(1, len(upper))
    )
    if not grouped:
        return False
    kinds = column_kinds(body, len(upper))
    lead = next(at for at, cell in enumerate(upper) if cell)
    over = [cell for cell in over_values(lower, kinds) if cell]
    is_named = len(over) > 1 and all(kind_of(cell) == "text" for cell in over)
    return is_named or (not lower[lead] and all(row[lead:] and row[lead] for row in body[:3]))


def _joined(rows: list[Row], top: int, end: int, spans: Spans | None) -> Row:
    """One name for each column, from a header of one row or several."""
    if end - top == 1:
        return rows[top]
    width = max(len(row) for row in rows[top:end])
    levels = [[cell.strip() for cell in row] + [""] * (width - len(row)) for row in rows[top:end]]
    spread = [list(_spread(levels, level, top, spans)) for level in range(len(levels) - 1)]
    lowest = ["" if name in _NO_NAME else name for name in levels[-1]]
    return [
        " ".join(dict.fromkeys(filter(None, parts))) for parts in zip(*spread, lowest, strict=True)
    ]


def _spread(levels: list[Row], level: int, top: int, spans: Spans | None) -> Iterator[str]:
    """A group's name for each column under it. With no merged cells, it runs to the next."""
    merged = {at: width for (row, at), width in (spans or {}).items() if row == top + level}
    name, until = "", 0
    for at, cell in enumerate(levels[level]):
        has_parts = any(row[at] for row in levels[level + 1 :])
        if cell or any(row[at] for row in levels[:level]):
            name, until = cell, at + merged.get(at, 1 if merged or not has_parts else MAX_COLUMNS)
        yield name if at < until and (cell or has_parts) else ""


def _descriptions(rows: list[Row], start: int, width: int) -> int:
    """How many rows under the header only describe the columns: questions, ids or units."""
    for count, row in enumerate(rows[start : start + 2], 1):
        if _is_import_ids(row):
            return count
    body = _body(rows, start + 1)
    if not body or has_figures(row := rows[start]):
        return 0
    over = over_values(row, column_kinds(body, width))
    words = [cell for cell in over if kind_of(cell) == "text"]
    if not words or any(kind_of(cell) not in ("", "text") for cell in over):
        return 0
    in_brackets = all(map(_UNIT.fullmatch, words))
    has_no_label = filled(row) == filled(over) and not row[0].strip()
    return int(in_brackets or has_no_label or 1 < len({*words}) == len(over))


def _is_import_ids(row: Row) -> bool:
    """Qualtrics writes each question's text under the header, and then a row of these."""
    return any(row) and all(_IMPORT_ID.match(cell) for cell in row if cell)
