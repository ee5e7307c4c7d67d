"""What is worth knowing about a loaded table before asking it anything."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import replace

from ponder.toolkits.csv.duck import Connection, stacked
from ponder.toolkits.csv.names import literal, quote, shown
from ponder.toolkits.csv.results import Column

MAX_LABELS = 50
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totale|totaal|合計|合计|итого)\b.{0,20}")


def with_labels(db: Connection, columns: list[Column]) -> list[Column]:
    """Add the values of each text column that repeats a few, and warn of double spellings."""
    counts: dict[str, dict[str, int]] = {column.name: {} for column in columns}
    names = [column.name for column in columns if column.is_text]
    # The first rows rule out most columns cheaply.
    names = list({name: None for name, _, _ in _few_values(db, names, "(FROM t LIMIT 1000)")})
    for name, value, count in _few_values(db, names, "t"):
        counts[name][value] = count
    return [_labelled(column, counts[column.name]) for column in columns]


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


def _few_values(db: Connection, names: list[str], source: str) -> list[tuple[str, str, int]]:
    """Column, value and count, for those of the columns that have few values."""
    if not names:
        return []
    cells = stacked(f"SELECT {', '.join(map(quote, names))} FROM {source}")
    return db.execute(
        f"SELECT name, value, count(*) FROM {cells} GROUP BY name, value "
        f"QUALIFY count(*) OVER (PARTITION BY name) <= {MAX_LABELS}"
    ).fetchall()


def _labelled(column: Column, counts: dict[str, int]) -> Column:
    if len(counts) > sum(counts.values()) / 2:
        return column
    labels = sorted(counts)
    return replace(column, labels=labels, warning=column.warning or _double_spelling(labels))


def _double_spelling(labels: list[str]) -> str:
    first: dict[str, str] = {}
    for label in labels:
        key = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
        if first.setdefault(key, label) != label:
            return f"has both {shown(first[key])} and {shown(label)}"
    return ""
