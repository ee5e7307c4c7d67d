"""Why a query found nothing: the texts that it looked for in vain, and what is there instead."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ponder.toolkits.csv.duck import Connection, duckdb
from ponder.toolkits.csv.names import listed, literal, quote, shown
from ponder.toolkits.csv.results import Column, Table
from ponder.toolkits.csv.statement import Statement

MAX_TEXTS = 3
MAX_COLUMNS = 20
MAX_ROWS_TO_SEARCH = 100_000  # for a text in columns that it was not compared with

# How like a text a cell is: Jaro-Winkler similarity, up to 1, and 2 for the very text.
_NEAR, _PART, _SAME_LETTERS, _EXACT = 0.8, 0.85, 1, 2

Place = tuple[Table, Column]


class Miss(NamedTuple):
    text: str
    hint: str
    value: str | None = None
    """The cell that was meant, if one stands out."""
    condition: str | None = None
    """What to write for `column = text`, if another value alone won't do."""


class _Cell(NamedTuple):
    likeness: float
    column: Column
    value: str


def is_blank(rows: list[list[Any]]) -> bool:
    """Over no rows, an aggregate still gives one row: of NULLs and zeros."""
    return not rows or (len(rows) == 1 and all(value in (None, 0) for value in rows[0]))


def find_misses(db: Connection, statement: Statement, tables: list[Table]) -> Iterator[Miss]:
    places = [(table, column) for table in tables for column in table.columns if column.is_text]
    with suppress(duckdb.Error):  # running out of time here must not cost the result
        for text in [text for text in statement.texts if text.strip("% ")][:MAX_TEXTS]:
            equated = statement.equated(text)
            names = equated or statement.columns
            own = [place for place in places if place[1].name.lower() in names]
            close = _closest(db, own, text)
            if close and close[0].likeness == _EXACT:
                continue
            if own and equated and not any(_holds(cell, text) for cell in close):
                small = (place for place in places if place[0].row_count <= MAX_ROWS_TO_SEARCH)
                others = _closest(db, [place for place in small if place not in own], text)
                close = [cell for cell in others if _holds(cell, text)] or close
            if close:
                yield _near_miss(text, close, equated)
            elif len(labelled := [column for _, column in own if column.labels]) == 1:
                labels = listed(map(shown, labelled[0].labels), 12)
                yield Miss(text, labelled[0].say(f"has only {labels}"))


def _closest(db: Connection, places: list[Place], text: str) -> list[_Cell]:
    cells = [
        _Cell(likeness, column, value)
        for table, column in places[:MAX_COLUMNS]
        for likeness, value in db.execute(
            "SELECT greatest(jaro_winkler_similarity(lower(strip_accents(v)), $text), "
            f"{_PART} * contains(lower(v), $text)::INT, {_EXACT} * (v = $exact)::INT), v "
            f"FROM (SELECT DISTINCT {quote(column.name)} AS v FROM {quote(table.name)}) "
            "WHERE v NOTNULL ORDER BY 1 DESC, 2 LIMIT 3",
            {"text": text.strip("% ").lower()[:200], "exact": text},
        ).fetchall()
    ]
    return sorted((c for c in cells if c.likeness >= _NEAR), key=lambda c: -c.likeness)[:3]


def _holds(cell: _Cell, text: str) -> bool:
    return cell.likeness >= _SAME_LETTERS or f" {_words(text)} " in f" {_words(cell.value)} "


def _words(text: str) -> str:
    return " ".join("".join(c if c.isalnum() else " " for c in text.lower()).split())


def _near_miss(text: str, close: list[_Cell], equated: set[str]) -> Miss:
    best = close[0]
    options = ", ".join(f"{quote(c.column.name)} = {shown(c.value, 80)}" for c in close)
    moved = bool(equated) and best.column.name.lower() not in equated
    hint = f"no value{' in that column' * moved} is {shown(text)}; nearest: {options}."
    clear = len(close) == 1 or best.likeness > close[1].likeness + 0.05
    name = quote(best.column.name)
    if best.likeness < _SAME_LETTERS and _holds(best, text):
        return Miss(text, hint, condition=f"{name} ILIKE {literal(f'%{text}%')}")
    if moved:
        return Miss(text, hint, condition=f"{name} = {literal(best.value)}")
    return Miss(text, hint, best.value if clear else None)
