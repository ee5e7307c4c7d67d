"""The rows that hold data, with their white space tidied.

This SQL runs on every cell of a large file, so each slow step stands behind a quick test.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from ponder.toolkits.csv.layout import Row, filled
from ponder.toolkits.csv.names import literal

_BLANKS = " \t\r\n\0\ufeff"


@dataclass(frozen=True)
class Rows:
    source: str
    header: Row
    verbatim: Collection[str]
    missing: Collection[str]

    def sql(self) -> str:
        cells = [f"c{index}" for index in range(len(self.header))]
        values = ", ".join(f"{self._value(cell)} AS {cell}" for cell in cells)
        return f"(SELECT {values} FROM {self.source} WHERE {self._is_data(cells)})"

    def _value(self, cell: str) -> str:
        untidy = f"{cell} < '!' OR strlen({cell}) <> length({cell}) OR {cell}[-1] < '!'"
        tidied = f"CASE WHEN {untidy} THEN {_tidy(cell)} ELSE {cell} END"
        value = cell if cell in self.verbatim else tidied
        if self.missing:
            return f"if({value} IN ({', '.join(map(literal, self.missing))}), NULL, {value})"
        return value

    def _is_data(self, cells: list[str]) -> str:
        """Neither empty nor a repeat of the header. The sequence counts the repeats."""
        row = _tidy_all(cells)
        test = f"list_any_value({row}) NOTNULL"
        quick = "c0 >= '!' AND c0 < '~'"
        if filled(self.header) > 1:
            header = _tidy_all([literal(heading) for heading in self.header])
            test = f"if({row} IS NOT DISTINCT FROM {header}, nextval('repeats') < 0, {test})"
            if start := self.header[0].strip(_BLANKS + "\u00a0"):
                quick += f" AND NOT starts_with(c0, {literal(start)})"
        return f"if({quick}, true, {test})"


def _tidy_all(cells: list[str]) -> str:
    return f"list_transform([{', '.join(cells)}], lambda cell: {_tidy('cell')})"


def _tidy(cell: str) -> str:
    return f"nullif(nfc_normalize(trim(replace({cell}, chr(160), ' '), {literal(_BLANKS)})), '')"
