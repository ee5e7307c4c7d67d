"""Names that need quotes. Inside JSON, a small model seldom writes a double quote.

So it is shown plain names, and its query is put back into the real ones.
"""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ponder.toolkits.data.duck import keywords, quote
from ponder.toolkits.data.results import Column, Table
from ponder.toolkits.query import schema
from ponder.toolkits.query.schema import Schema, TableName

ONLY_TABLE = "data"
MAX_NAMES = 500

TEXT = r"'(?:[^']|'')*+'"
QUOTED = r'"(?:[^"]|"")*+"'
_PLACED_TEXT = re.compile(
    rf"(?P<before>\b(?:select|distinct|where|and|or|by)\s++|\b(?:count|sum|avg|min|max)\()?"
    rf"(?P<text>{TEXT})(?P<label>\s++as\b)?",
    re.IGNORECASE,
)
_ANY_TABLE = re.compile(rf"{TEXT}|{QUOTED}|(?P<from>\bfrom\s+table\b(?![-.]))", re.IGNORECASE)
_PLAIN = re.compile(r"[A-Za-z_]\w*|[\d.]+|\W+", re.ASCII)
_CONSTANT = re.compile(r"current_\w+|session_user|localtime(stamp)?")  # valid with no such column


def plain_names(tables: Sequence[Table], *, columns_only: bool) -> dict[str, str]:
    """Map each name that needs quotes to an unambiguous one that does not."""
    own = {table.name for table in tables}
    names = own | {column.name for table in tables for column in table.columns}
    awkward = names - own if columns_only else names
    plain = {name: _plain(name) for name in awkward if quote(name) != name}
    if len(main := own - {table.totals for table in tables}) == 1:
        plain |= dict.fromkeys(main & plain.keys(), ONLY_TABLE)  # a long name is misspelt
    meanings = {(name.lower(), plain.get(name, name).lower()) for name in names}
    uses = Counter(short for _, short in meanings)
    return {name: short for name, short in sorted(plain.items()) if short and uses[short] == 1}


def _plain(name: str) -> str:
    kept = (c if unicodedata.category(c)[0] in "LMN" else " " for c in name.replace("%", " pct "))
    word = "_".join("".join(kept).lower().split())
    if word[:1].isdigit():
        return f"c{word}"
    taken = keywords().get(word, "column_name") != "column_name" or _CONSTANT.fullmatch(word)
    return f"{word}_" if taken else word


def with_quotes(sql: str, tables: Sequence[Table], plain: Mapping[str, str]) -> str:
    """Quotes around the names that need them.

    A name that is a keyword or a number is left alone, since it may be meant as one.
    """
    names = [name for t in tables for name in (t.name, *(column.name for column in t.columns))]
    awkward = [name for name in names if not _PLAIN.fullmatch(name)]
    if len(tables) == 1 + bool(
        tables and tables[0].totals
    ):  # it also shuns an awkward name altogether
        only = f"FROM {quote(tables[0].name)}"
        sql = _ANY_TABLE.sub(lambda found: only if found["from"] else found[0], sql)
    lowered = sql.lower()
    used = {s: name for name, s in plain.items() if s != name.lower() and s in lowered}
    return _renamed(sql, {name: name for name in awkward[:MAX_NAMES]} | used)


def without_quotes(sql: str, plain: Mapping[str, str]) -> str:
    """The query in the names that the model was shown, so that it can copy it."""
    short = {quote(name): each for name, each in plain.items()}
    return re.sub(f"{TEXT}|{QUOTED}", lambda found: short.get(found[0], found[0]), sql)


def without_single_quotes(sql: str, tables: Sequence[Table]) -> str:
    """The query with `SELECT 'Order Date'` read as a column, if it has no double quote at all."""
    columns = {column.name.lower(): column.name for table in tables for column in table.columns}

    def replace(found: re.Match[str]) -> str:
        name = columns.get(found["text"][1:-1].lower())
        placed = found["before"] and not found["label"] and name and quote(name) != name
        return found["before"] + quote(name) if placed and name else found[0]

    return sql if '"' in sql else _PLACED_TEXT.sub(replace, sql)


def schema_of(tables: Sequence[Table]) -> Schema:
    """The tables as `query.offers` takes them."""
    names = {table.name: TableName(table.name, None, quote(table.name)) for table in tables}
    return {
        names[table.name]: [
            schema.Column(
                column.name,
                quote(column.name),
                references=[
                    (names[other], quote(key))
                    for other, key in links(column, table, tables)
                    if other in names
                ],
                values=column.labels,
            )
            for column in table.columns
        ]
        for table in tables
    }


def links(column: Column, table: Table, tables: Sequence[Table]) -> Iterator[Sequence[str]]:
    """What a column could be joined to: its foreign key, or a first column of the same name."""
    if column.references:
        yield column.references
    elif column.name.lower() != "id" and table.format != "SQLite":
        for other in tables:
            if other is not table and other.columns[0].name.lower() == column.name.lower():
                yield other.name, other.columns[0].name


def _renamed(sql: str, names: Mapping[str, str]) -> str:
    """The query with each key, however it is quoted, replaced by its value."""
    old = sorted(filter(str.strip, names), key=len, reverse=True)
    forms = [r"[\s_]*".join(map(re.escape, name.split())) for name in old]
    choices = [rf'("{form}"|`{form}`|\[{form}\]|(?<!\w){form}(?![\w(]))' for form in forms]

    def replace(found: re.Match[str]) -> str:
        return quote(names[old[found.lastindex - 1]]) if found.lastindex else found[0]

    return re.sub("|".join([TEXT, *choices, QUOTED]), replace, sql, flags=re.IGNORECASE)
