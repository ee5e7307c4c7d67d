"""Names and text, as SQL must write them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from functools import cache

from ponder.toolkits.csv.duck import connect


def quote(name: str) -> str:
    """A name, in quotes only if it needs them: a small model copies what it sees."""
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and not _is_reserved(name):
        return name
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    quoted = "'" + text.replace("'", "''") + "'"
    return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in text else quoted


def shown(text: str, limit: int = 40) -> str:
    """A value from a file, made short and one line long for a message."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: limit + 1])
    return literal(text if len(text) <= limit else text[:limit] + "…")


def listed(items: Iterable[str], limit: int) -> str:
    every = list(items)
    more = [f"and {len(every) - limit:,} more"] if len(every) > limit else []
    return ", ".join(every[:limit] + more)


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
