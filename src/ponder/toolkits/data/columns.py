"""Infer each column's type from its values. An ambiguous column stays text."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from ponder.toolkits.data.duck import Cast, literal, shown
from ponder.toolkits.data.readers.file import CSVFile
from ponder.toolkits.data.values import (
    day_orders,
    decimal_marks,
    is_date,
    is_number,
    needs_order,
    read_dates,
    read_numbers,
    undecided_dates,
    undecided_numbers,
)
from ponder.toolkits.query.schema import listed

T = TypeVar("T")

# These mean "no value" only among numbers or dates: in a column of text, NA may be Namibia.
MARKERS = {
    *("na", "n/a", "#n/a", "n.a.", "nan", "null", "none", "\\n"),
    *("-", "--", "\u2013", "\u2014"),
}
_IDENTIFIER = re.compile(
    r"(^|[\W_])(id|ip|zip|postcode|code|phone|tel|fax|sku|ssn|isbn|version)$", re.IGNORECASE
)
_DAY = re.compile(r"(^|[\W_])(date|datum|day|created|updated|due)($|[\W_])", re.IGNORECASE)


@dataclass(frozen=True)
class Evidence:
    """Some of a column's values, with repeats and without the empty ones."""

    name: str
    cell: str
    seen: list[str]
    pointed: bool = False
    """Whether its numbers were stored as numbers, and so have a point whatever the language."""

    @cached_property
    def markers(self) -> list[str]:
        return sorted({value for value in self.seen if value.lower() in MARKERS})

    @cached_property
    def values(self) -> list[str]:
        return [value for value in dict.fromkeys(self.seen) if value not in self.markers]

    @cached_property
    def marks(self) -> set[str]:
        return decimal_marks(self.values)

    @cached_property
    def orders(self) -> set[bool]:
        return day_orders(self.values)

    @property
    def is_identifier(self) -> bool:
        plain = all(re.fullmatch(r"-?\d+(\.0)?", value) for value in self.values)
        return not plain and _IDENTIFIER.search(self.name) is not None

    @property
    def is_missing(self) -> str:
        """SQL that tells whether a cell has no value."""
        return " OR ".join(
            [f"{self.cell} ISNULL", *(f"{self.cell} = {literal(m)}" for m in self.markers)]
        )


def read_columns(columns: list[Evidence], file: CSVFile, separator: str) -> list[Cast]:
    """Infer every column's type. One program wrote the file, so clear columns settle the rest."""
    mark = _agreed([c.marks for c in columns if not (c.is_identifier or c.pointed)])
    order = _agreed([column.orders for column in columns])
    return [_read(column, file, separator, mark, order) for column in columns]


def as_text(column: Evidence, stray: str) -> Cast:
    return Cast("VARCHAR", column.cell, warning=f"is text, because it holds {shown(stray)}")


def _agreed(possible: list[set[T]]) -> T | None:
    proven = {choice for choices in possible if len(choices) == 1 for choice in choices}
    return proven.pop() if len(proven) == 1 else None


def _read(
    column: Evidence, file: CSVFile, separator: str, mark: str | None, order: bool | None
) -> Cast:
    if not column.values:  # nothing to go by yet: any other value must be looked at
        return Cast("VARCHAR", f"CASE WHEN {column.is_missing} THEN {column.cell} END")
    if column.is_identifier:
        return Cast("VARCHAR", column.cell)
    if column.orders:
        cast = _dates(column, file.day_first, order)
    elif column.marks:
        cast = _numbers(column, "." if column.pointed else file.decimal, mark, separator)
    else:
        return _text(column)
    if not column.markers:
        return cast
    if cast.type == "VARCHAR":
        kept = f"if({column.is_missing}, {column.cell}, {cast.sql})"
        return cast if cast.sql == column.cell else replace(cast, sql=kept)
    note = f"has NULL for {listed(map(shown, column.markers), 5)}"
    return replace(cast, note=" and ".join(filter(None, [cast.note, note])))


def _numbers(column: Evidence, given: str | None, elsewhere: str | None, separator: str) -> Cast:
    cell, values = column.cell, column.values
    if given and given not in column.marks:
        return as_text(column, next(v for v in values if given not in decimal_marks([v])))
    example = next((value for value in values if "." in value or "," in value), None)
    if given or len(column.marks) == 1 or example is None:
        mark = given or (max(column.marks) if example else elsewhere or ".")
        cast = read_numbers(cell, values, mark)
        if _DAY.search(column.name) and all(re.fullmatch(r"[2-6]\d{4}", v) for v in values):
            warning = "may hold spreadsheet day numbers; DATE '1899-12-30' + n::INT is the date"
            return replace(cast, warning=warning)
        return cast
    if not elsewhere and separator != ",":
        return undecided_numbers(cell, example)
    cast = read_numbers(cell, values, elsewhere or ".")
    if cast.type == "VARCHAR":
        return cast
    role = "decimals" if (elsewhere or ".") in example else "thousands"
    guess = f"takes the mark in {shown(example)} to be for {role}"
    if elsewhere:
        return replace(cast, note=f"{guess}, as other columns show")
    return replace(cast, warning=f"{guess} (else set decimal=',')")


def _dates(column: Evidence, given: bool | None, elsewhere: bool | None) -> Cast:
    cell, values = column.cell, column.values
    if given is not None and given not in column.orders:
        return as_text(column, next(v for v in values if given not in day_orders([v])))
    example = next(filter(needs_order, values), None)
    if given is not None or len(column.orders) == 1 or example is None:
        return read_dates(cell, values, max(column.orders) if given is None else given)
    if elsewhere is None:
        return undecided_dates(cell, values, example)
    cast = read_dates(cell, values, elsewhere)
    return replace(cast, note=f"{cast.note}, as other columns show")


def _text(column: Evidence) -> Cast:
    """Keep a column as text, with a warning if it is mostly numbers or dates and so sorts oddly."""
    if any(re.fullmatch(r"0\d+", value) for value in column.values):
        return Cast("VARCHAR", column.cell)
    for kind, fits in (("numbers", is_number), ("dates", is_date)):
        strays = dict.fromkeys(value for value in column.values if not fits(value))
        if not strays:
            return Cast("VARCHAR", column.cell, warning=f"is text, as its {kind} mix two styles")
        counted = [value in strays for value in column.seen if value not in column.markers]
        if sum(counted) <= len(counted) / 2:
            return as_text(column, next(iter(strays)))
    return Cast("VARCHAR", column.cell)
