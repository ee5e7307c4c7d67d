"""The query that a model probably meant."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from ponder.toolkits.csv.database import ROW_ID
from ponder.toolkits.csv.misses import Miss
from ponder.toolkits.csv.names import literal, quote
from ponder.toolkits.csv.results import Column, Table
from ponder.toolkits.csv.statement import Statement
from ponder.toolkits.spelling import nearest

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
