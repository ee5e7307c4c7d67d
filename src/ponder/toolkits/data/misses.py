"""Explain a query that failed or found nothing because of its values, and offer better ones."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ponder.toolkits.data.duck import Connection, duckdb, literal, quote, reason, shown
from ponder.toolkits.data.names import QUOTED, TEXT
from ponder.toolkits.data.results import Column, Table
from ponder.toolkits.data.statement import Statement
from ponder.toolkits.query.schema import listed

MAX_TEXTS = 3
MAX_COLUMNS = 20
MAX_ROWS_TO_SEARCH = 100_000  # for a text in columns that it was not compared with

# How like a text a cell is: Jaro-Winkler similarity, up to 1, and 2 for the very text.
_NEAR, _PART, _SAME_LETTERS, _EXACT = 0.8, 0.85, 1, 2

Place = tuple[Table, Column]

_COMPARED_TEXT = re.compile(rf"(?P<equals>(?:{QUOTED}|\b\w++)\s*+=\s*+)?(?P<text>{TEXT})|{QUOTED}")


def explain_types(error: Exception, used: list[Column]) -> str:
    message = reason(error)
    if "VARCHAR" in message or "convert string" in message:
        message = message.removesuffix(" You might need to add explicit type casts.")
        if doubts := [column for column in used if column.in_doubt]:
            return f"{doubts[0].say(doubts[0].warning)} {way_round(doubts[0])} ({message})"
    if isinstance(error, duckdb.ConversionException) or "type" in message:
        types = listed((column.heading for column in used), 10)
        return f"{message.rstrip('.')}. Types: {types}." if types else message
    return message


def way_round(column: Column) -> str:
    name = quote(column.name)
    if "day_first" in column.warning:
        return f"If you know the order, query with strptime({name}, format); else say so."
    if "decimal=" in column.warning:
        return f"If you know the decimal mark, query with to_number({name}, mark); else say so."
    return f"In SQL, to_number({name}) or try_strptime({name}, format) skips what does not fit."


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
    """Return whether a result is empty. An aggregate over no rows gives NULLs and zeros."""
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


def with_values(sql: str, misses: Sequence[Miss]) -> str:
    by_literal = {literal(miss.text): miss for miss in misses}

    def replace(found: re.Match[str]) -> str:
        miss, equals = by_literal.get(found["text"]), found["equals"] or ""
        if miss and miss.condition and equals:
            return miss.condition
        return equals + literal(miss.value) if miss and miss.value else found[0]

    return _COMPARED_TEXT.sub(replace, sql)


def in_any_case(sql: str) -> str:
    return re.sub(rf"(?i)({TEXT}|{QUOTED})|\bLIKE\b", lambda found: found[1] or "ILIKE", sql)


def with_numbers(sql: str, columns: Sequence[Column]) -> str:
    names = {quote(column.name).lower() for column in columns}

    def replace(found: re.Match[str]) -> str:
        return f"to_number({found[0]})" if found[0].lower() in names else found[0]

    return re.sub(rf"{TEXT}|{QUOTED}|\w++(?!\()", replace, sql)
