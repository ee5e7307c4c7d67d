"""Find the text columns that repeat a few values, and any value that is spelt in two ways."""

from __future__ import annotations

import unicodedata
from dataclasses import replace

from ponder.toolkits.data.duck import Connection, quote, shown, stacked
from ponder.toolkits.data.results import Column

MAX_LABELS = 50


def with_labels(db: Connection, table: str, columns: list[Column]) -> list[Column]:
    """Add the values of each text column that repeats a few, and warn of double spellings."""
    counts: dict[str, dict[str, int]] = {column.name: {} for column in columns}
    names = [column.name for column in columns if column.is_text]
    # The first rows rule out most columns cheaply.
    names = list(
        {name: None for name, _, _ in _few_values(db, names, f"(FROM {table} LIMIT 1000)")}
    )
    for name, value, count in _few_values(db, names, table):
        counts[name][value] = count
    return [_labelled(column, counts[column.name]) for column in columns]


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
