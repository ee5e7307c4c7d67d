"""Explain a failed or empty query, and suggest the query that the model probably meant."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ponder.toolkits.csv.database import ROW_ID
from ponder.toolkits.csv.duck import Connection, duckdb, listed, literal, quote, reason, shown
from ponder.toolkits.csv.results import Column, Table
from ponder.toolkits.csv.statement import Statement
from ponder.toolkits.spelling import nearest

_NO_COLUMN = re.compile(r'(?:Referenced column|does not have a column named) "(.+?)"(?: |$)')

MAX_TEXTS = 3
MAX_COLUMNS = 20
MAX_ROWS_TO_SEARCH = 100_000  # for a text in columns that it was not compared with

# How like a text a cell is: Jaro-Winkler similarity, up to 1, and 2 for the very text.
_NEAR, _PART, _SAME_LETTERS, _EXACT = 0.8, 0.85, 1, 2

Place = tuple[Table, Column]

MAX_NAMES = 500

_TEXT = r"'(?:[^']|'')*+'"
_QUOTED = r'"(?:[^"]|"")*+"'
_PLACED_TEXT = re.compile(
    rf"(?P<before>\b(?:select|distinct|where|and|or|by)\s++|\b(?:count|sum|avg|min|max)\()?"
    rf"(?P<text>{_TEXT})",
    re.IGNORECASE,
)
_COMPARED_TEXT = re.compile(
    rf"(?P<equals>(?:{_QUOTED}|\b\w++)\s*+=\s*+)?(?P<text>{_TEXT})|{_QUOTED}"
)
_ANY_TABLE = re.compile(rf"{_TEXT}|{_QUOTED}|(?P<from>\bfrom\s+table\b(?![-.]))", re.IGNORECASE)
_BEFORE_TABLE = re.compile(r"\b(?:from|join)\s+$", re.IGNORECASE)
_PLAIN = re.compile(r"[A-Za-z_]\w*|[\d.]+|\W+", re.ASCII)


def explain(error: Exception, tables: list[Table], used: list[Column]) -> str:
    message = reason(error)
    if missing := _NO_COLUMN.search(message):
        return no_column(missing[1], tables)
    if "VARCHAR" in message or "convert string" in message:
        message = message.removesuffix(" You might need to add explicit type casts.")
        if doubts := [column for column in used if column.in_doubt]:
            return f"{doubts[0].say(doubts[0].warning)} {way_round(doubts[0])} ({message})"
    if isinstance(error, duckdb.ConversionException) or "type" in message:
        types = listed((column.heading for column in used), 10)
        return f"{message.rstrip('.')}. Types: {types}." if types else message
    return message


def no_column(name: str, tables: list[Table]) -> str:
    columns = [column for table in tables for column in table.columns]
    if not columns:
        return f"No column {quote(name[:100])}. Name a table with FROM."
    if any(name in column.labels for column in columns):
        return f"No column {quote(name)}. Write a value in single quotes: {literal(name)}."
    names = list(dict.fromkeys(column.name for column in columns))
    if name in names:
        owners = [t for t in tables if any(column.name == name for column in t.columns)]
        return f"Column {quote(name)} is only in {listed((quote(t.name) for t in owners), 5)}."
    if close := nearest(name, names):
        return f"No column {quote(name[:100])}; nearest: {', '.join(map(quote, close))}."
    return f"No column {quote(name[:100])}. Columns: {listed(map(quote, names), 30)}."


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


def with_quotes(sql: str, tables: Sequence[Table], plain: Mapping[str, str]) -> str:
    """Quotes around the names that need them: inside JSON, a small model seldom writes any.

    A name that is a keyword or a number is left alone, since it may be meant as one.
    """
    names = [name for t in tables for name in (t.name, *(column.name for column in t.columns))]
    awkward = [name for name in names if not _PLAIN.fullmatch(name)]
    if len(tables) == 1:  # it also shuns an awkward name altogether
        only = f"FROM {quote(tables[0].name)}"
        sql = _ANY_TABLE.sub(lambda found: only if found["from"] else found[0], sql)
    lowered = sql.lower()
    used = {s: name for name, s in plain.items() if s != name.lower() and s in lowered}
    return _renamed(sql, {name: name for name in awkward[:MAX_NAMES]} | used)


def without_quotes(sql: str, plain: Mapping[str, str]) -> str:
    """The query in the names that the model was shown, so that it can copy it."""
    short = {quote(name): each for name, each in plain.items()}
    return re.sub(f"{_TEXT}|{_QUOTED}", lambda found: short.get(found[0], found[0]), sql)


def without_single_quotes(sql: str, tables: Sequence[Table]) -> str:
    """`SELECT 'Order Date'` is valid, but with no double quote anywhere it means a column."""
    columns = {column.name.lower(): column.name for table in tables for column in table.columns}

    def replace(found: re.Match[str]) -> str:
        name = columns.get(found["text"][1:-1].lower())
        placed = found["before"] and name and quote(name) != name
        return found["before"] + quote(name) if placed and name else found[0]

    return sql if '"' in sql else _PLACED_TEXT.sub(replace, sql)


def with_real_names(statement: Statement, tables: Sequence[Table]) -> str:
    """Each name that no table or column has, replaced by the nearest."""
    own = [table.name for table in tables]
    columns = [column.name for table in tables for column in table.columns]
    known = {name.lower() for name in own + columns} | statement.defined | statement.aliases
    known.add(ROW_ID)
    unknown = [name for name in statement.columns if name not in known][:MAX_NAMES]
    close = {name: nearest(name, columns, 1) for name in sorted(unknown)}
    sql = _renamed(statement.sql, {name: real[0] for name, real in close.items() if real})
    missing = {*map(str.lower, statement.tables)} - {*map(str.lower, own), *statement.defined}
    close = {name: own if len(own) == 1 else nearest(name, own, 1) for name in sorted(missing)}
    return _renamed(sql, {name: real[0] for name, real in close.items() if real}, tables=True)


def with_values(sql: str, misses: Sequence[Miss]) -> str:
    by_literal = {literal(miss.text): miss for miss in misses}

    def replace(found: re.Match[str]) -> str:
        miss, equals = by_literal.get(found["text"]), found["equals"] or ""
        if miss and miss.condition and equals:
            return miss.condition
        return equals + literal(miss.value) if miss and miss.value else found[0]

    return _COMPARED_TEXT.sub(replace, sql)


def in_any_case(sql: str) -> str:
    return re.sub(rf"(?i)({_TEXT}|{_QUOTED})|\bLIKE\b", lambda found: found[1] or "ILIKE", sql)


def with_numbers(sql: str, columns: Sequence[Column]) -> str:
    names = {quote(column.name).lower() for column in columns}

    def replace(found: re.Match[str]) -> str:
        return f"to_number({found[0]})" if found[0].lower() in names else found[0]

    return re.sub(rf"{_TEXT}|{_QUOTED}|\w++(?!\()", replace, sql)


def _renamed(sql: str, names: Mapping[str, str], *, tables: bool = False) -> str:
    """The query with each key, however it is quoted, replaced by its value. With `tables`, only
    where a table stands, since a column may have the same name."""
    old = sorted(filter(str.strip, names), key=len, reverse=True)
    forms = [r"[\s_]*".join(map(re.escape, name.split())) for name in old]
    choices = [rf'("{form}"|`{form}`|\[{form}\]|(?<!\w){form}(?![\w(]))' for form in forms]

    def replace(found: re.Match[str]) -> str:
        start, end = found.span()
        placed = sql.startswith(".", end) or _BEFORE_TABLE.search(sql, max(start - 40, 0), start)
        wanted = found.lastindex and (placed or not tables)
        return quote(names[old[(found.lastindex or 0) - 1]]) if wanted else found[0]

    return re.sub("|".join([_TEXT, *choices, _QUOTED]), replace, sql, flags=re.IGNORECASE)
