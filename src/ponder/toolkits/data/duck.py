"""Connect to DuckDB safely, and write names, text and casts in its SQL.

Connections have extension downloads and access to Python variables turned off.
"""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeAlias

from ponder.core.extras import needs

with needs("data"):
    import duckdb as duckdb  # the other modules import it from here

Connection: TypeAlias = duckdb.DuckDBPyConnection


def connect(path: Path | None = None, **settings: str) -> Connection:
    off = ("autoinstall_known_extensions", "autoload_known_extensions")
    config = dict.fromkeys((*off, "python_enable_replacements"), "false") | settings
    connection = duckdb.connect(path or ":memory:", config={**config})
    connection.execute("SET enable_progress_bar = false; SET GLOBAL TimeZone = 'UTC'")
    return connection


def stacked(select: str) -> str:
    """A query's cells as rows of `name` and `value`, without the NULLs.

    On a wide table, one aggregate over these takes far less time and memory than one a column.
    """
    return f"(UNPIVOT ({select}) ON COLUMNS(*)) AS cells(name, value)"


def reason(error: Exception) -> str:
    """Return the first line of DuckDB's error. The rest repeats the query or lists overloads."""
    return str(error).partition("\n")[0].split(" Error: ", 1)[-1][:300]


def quote(name: str) -> str:
    """Write a name for SQL, in quotes only if needed, since a small model copies what it sees."""
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and not _is_reserved(name):
        return name
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    quoted = "'" + text.replace("'", "''") + "'"
    return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in text else quoted


def shown(text: str, limit: int = 40) -> str:
    """Shorten a value from a file to one line, for a message."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: limit + 1])
    return literal(text if len(text) <= limit else text[:limit] + "…")


def tidy_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("\0", " ").split())


def column_names(header: list[str]) -> list[str]:
    """A name for every column: `column3` for an empty heading, `qty_2` for a second `qty`."""
    headings = [tidy_name(cell) for cell in header]
    written = {heading.lower() for heading in headings}
    names: dict[str, str] = {}
    for position, heading in enumerate(headings, 1):
        name = base = heading or f"column{position}"
        copy = 1
        while name.lower() in names or (name != heading and name.lower() in written):
            copy += 1
            name = f"{base}_{copy}"
        names[name.lower()] = name
    return list(names.values())


@cache
def keywords() -> dict[str, str]:
    """DuckDB's keywords, each with its category."""
    with connect() as connection:
        found = connection.execute("SELECT keyword_name, keyword_category FROM duckdb_keywords()")
        return dict(found.fetchall())


def _is_reserved(name: str) -> bool:
    return keywords().get(name.lower(), "unreserved") != "unreserved"


@dataclass(frozen=True)
class Cast:
    """Converts a column's text to values. `sql` gives NULL for a cell that does not fit."""

    type: str
    sql: str
    note: str = ""
    """What was done to the text."""
    warning: str = ""
    """What could make an answer wrong."""
    unit: str = ""
    as_printed: str = ""
    """SQL for whether a cell is sure to fit if it is spelt as DuckDB prints its value."""


def matches(cell: str, pattern: str) -> str:
    return f"regexp_full_match({cell}, {literal(pattern)})"
