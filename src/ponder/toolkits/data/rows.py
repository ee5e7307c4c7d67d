"""The SQL that picks a source's rows of data, and tidies their cells."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from ponder.toolkits.data.duck import literal, matches
from ponder.toolkits.data.readers.cells import Cells
from ponder.toolkits.data.readers.layout import filled

RESET = "CREATE OR REPLACE TEMP SEQUENCE repeats"
REPEATS = "SELECT nextval('repeats') - 1"

_BLANKS = " \t\r\n\0\ufeff"
_WRAPPED = """^="([^"]*)"$"""  # how an export stops a spreadsheet from dropping leading zeros
_NARROW = "0123456789.,-/:"
_WIDE = "".join(chr(ord(c) + 0xFEE0) for c in _NARROW)  # as East Asian keyboards type figures


@dataclass(frozen=True)
class Rows:
    """This SQL runs on every cell of a large file, so a quick test guards each slow step."""

    cells: Cells
    verbatim: Collection[int]
    """The columns that are not tidied."""
    without: Collection[int] = ()
    """The places of rows to leave out."""

    def sql(self) -> str:
        values = ", ".join(f"{self._value(at)} AS c{at}" for at in range(len(self.cells.header)))
        rows = f"(SELECT {values} FROM {self.cells.source} WHERE {self._is_data()})"
        if not self.without:
            return rows
        numbered = f"(SELECT *, row_number() OVER () - 1 AS place FROM {rows})"
        return f"(FROM {numbered} WHERE place NOT IN ({', '.join(map(str, self.without))}))"

    def _value(self, at: int) -> str:
        cell, missing = f"c{at}", self.cells.file.missing
        untidy = f"{cell} < '!' OR strlen({cell}) <> length({cell}) OR {cell}[-1] < '!'"
        tidied = f"CASE WHEN {untidy} OR prefix({cell}, '=') THEN {_tidy(cell)} ELSE {cell} END"
        value = cell if at in self.verbatim else tidied
        if missing and self.cells.types.get(at, "VARCHAR") == "VARCHAR":
            return f"if({value} IN ({', '.join(map(literal, missing))}), NULL, {value})"
        return value

    def _is_data(self) -> str:
        """Neither empty nor a repeat of the header. The sequence counts the repeats."""
        if not self.cells.is_grid:
            return "true"
        headings = self.cells.header[: len(self.cells.header) - len(self.cells.types)]
        row = _tidy_all([f"c{at}" for at in range(len(headings))])
        test = f"list_any_value({row}) NOTNULL"
        quick = "c0 >= '!' AND c0 < '~'"
        if filled(headings) > 1:
            header = _tidy_all([literal(heading) for heading in headings])
            test = f"if({row} IS NOT DISTINCT FROM {header}, nextval('repeats') < 0, {test})"
            if start := headings[0].strip(_BLANKS + "\u00a0"):
                quick += f" AND NOT starts_with(c0, {literal(start)})"
        return f"if({quick}, true, {test})"


def _tidy_all(cells: list[str]) -> str:
    return f"list_transform([{', '.join(cells)}], lambda cell: {_tidy('cell')})"


def _tidy(cell: str) -> str:
    trimmed = f"trim(replace({cell}, chr(160), ' '), {literal(_BLANKS)})"
    text = f"nfc_normalize(regexp_replace({trimmed}, {literal(_WRAPPED)}, '\\1'))"
    narrow = f"translate({trimmed}, '{_WIDE}', '{_NARROW}')"
    return f"nullif(if({matches(trimmed, f'[{_WIDE}]+')}, {narrow}, {text}), '')"
