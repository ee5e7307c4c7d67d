"""Messages that lead a model from a failed query to one that works."""

from __future__ import annotations

import re

from ponder.toolkits.csv.duck import duckdb, reason
from ponder.toolkits.csv.names import listed, literal, quote
from ponder.toolkits.csv.results import Column, Table
from ponder.toolkits.spelling import nearest

_NO_COLUMN = re.compile(r'(?:Referenced column|does not have a column named) "(.+?)"(?: |$)')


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
