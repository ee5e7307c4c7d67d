"""Messages that lead a model from a failed or empty query to one that works."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any, NamedTuple

from ponder.toolkits.csv.duck import Connection, duckdb, reason
from ponder.toolkits.csv.names import listed, literal, quote, shown
from ponder.toolkits.csv.results import Column, Table
from ponder.toolkits.spelling import nearest

_NO_COLUMN = re.compile(r'(?:Referenced column|does not have a column named) "(.+?)"(?: |$)')
_MAX_LOOKUPS = 3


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


def is_blank(rows: list[list[Any]]) -> bool:
    """Over no rows, an aggregate still gives one row: of NULLs and zeros."""
    return not rows or (len(rows) == 1 and all(value in (None, 0) for value in rows[0]))


class Miss(NamedTuple):
    """A text that a query looked for in vain."""

    text: str
    hint: str
    nearest: str | None = None


def misses(db: Connection, used: list[tuple[Table, Column]], texts: list[str]) -> list[Miss]:
    places = [(table, column) for table, column in used if column.is_text][:20]
    wanted = [text for text in texts if text.strip("% ")][:_MAX_LOOKUPS]
    with suppress(duckdb.Error):  # running out of time here must not cost the result
        return [miss for text in wanted if places and (miss := _near(db, places, text))]
    return []


def _near(db: Connection, places: list[tuple[Table, Column]], text: str) -> Miss | None:
    found = [
        (score, column, value)
        for table, column in places
        for score, value in db.execute(
            f"SELECT greatest(jaro_winkler_similarity(lower(strip_accents(v)), $text), "
            f"0.85 * contains(lower(v), $text)::INT) + (v = $exact)::INT, v "
            f"FROM (SELECT DISTINCT {quote(column.name)} AS v FROM {quote(table.name)}) "
            "WHERE v NOTNULL ORDER BY 1 DESC, 2 LIMIT 3",
            {"text": text.strip("% ").lower()[:200], "exact": text},
        ).fetchall()
    ]
    close = sorted((item for item in found if item[0] >= 0.8), key=lambda item: -item[0])[:3]
    if any(value == text for _, _, value in close):
        return None
    if close:
        options = ", ".join(f"{quote(c.name)} = {shown(value, 80)}" for _, c, value in close)
        clear = len(close) == 1 or close[0][0] > close[1][0] + 0.05
        hint = f"no value is {shown(text)}; nearest: {options}."
        return Miss(text, hint, close[0][2] if clear else None)
    labelled = [column for _, column in places if column.labels]
    if len(labelled) == 1:
        return Miss(text, labelled[0].say(f"has only {listed(map(shown, labelled[0].labels), 12)}"))
    return None
