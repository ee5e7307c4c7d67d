"""What is worth knowing about a loaded table before asking it anything."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import replace

from ponder.toolkits.csv.duck import Connection
from ponder.toolkits.csv.names import literal, quote, shown
from ponder.toolkits.csv.results import Column

MAX_LABELS = 50
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totale|totaal|合計|合计|итого)\b.{0,20}")


def with_labels(db: Connection, columns: list[Column]) -> list[Column]:
    """Add the values of each text column that repeats a few, and warn of double spellings."""
    return [_with_labels(db, column) if column.is_text else column for column in columns]


def find_totals(db: Connection, columns: list[Column], rows: int) -> str:
    """If the last row is the sum of the others, the SQL condition that leaves it out."""
    if rows < 3:
        return ""
    [last] = db.execute(f"FROM t WHERE rowid = {rows - 1}").fetchall()
    cells = [(c, value) for c, value in zip(columns, last, strict=True) if value is not None]
    labels = [(c, value) for c, value in cells if c.is_text and _TOTAL.fullmatch(value.lower())]
    halves = [f"sum({quote(c.name)}) / 2 = {value}" for c, value in cells if c.is_number and value]
    if not labels or not halves:
        return ""
    name, label = quote(labels[0][0].name), literal(labels[0][1])
    test = f"SELECT ({' OR '.join(halves)}) AND count_if({name} = {label}) = 1 FROM t"
    return f"{name} IS DISTINCT FROM {label}" if db.execute(test).fetchall()[0][0] else ""


def _with_labels(db: Connection, column: Column) -> Column:
    for source in ("(FROM t LIMIT 2000)", "t"):  # the first rows rule out most columns cheaply
        name = quote(column.name)
        few = f"SELECT approx_count_distinct({name}) <= {2 * MAX_LABELS} FROM {source}"
        if not db.execute(few).fetchall()[0][0]:
            return column
    counts = db.execute(
        f"SELECT {name}, count(*) FROM t WHERE {name} NOTNULL GROUP BY 1 ORDER BY 1"
    )
    found = dict(counts.fetchall())
    if len(found) > MAX_LABELS or len(found) > sum(found.values()) / 2:
        return column
    return replace(
        column, labels=list(found), warning=column.warning or _double_spelling(list(found))
    )


def _double_spelling(labels: list[str]) -> str:
    first: dict[str, str] = {}
    for label in labels:
        key = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
        if first.setdefault(key, label) != label:
            return f"has both {shown(first[key])} and {shown(label)}"
    return ""
