"""Questions and queries to show for a table, in its own names. A small model copies them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ponder.toolkits.csv.names import literal, quote
from ponder.toolkits.csv.results import Table

MAX_VALUE_CHARS = 30


def examples_for(table: Table, row: list[Any]) -> Iterator[tuple[str, str]]:
    """They ask about `row`, so each has an answer."""
    cells = {column.name: value for column, value in zip(table.columns, row, strict=True)}
    texts = [c for c in table.columns if c.is_text and _is_easy_to_copy(cells[c.name])]
    if not texts:
        return
    keyed = min(texts, key=lambda column: (column.in_doubt, bool(column.labels)))
    labelled = next((column for column in texts if column.labels), keyed)
    others = [column for column in table.columns if column is not keyed] or [keyed]
    key, label, other = (quote(column.name) for column in (keyed, labelled, others[-1]))
    value, kind = cells[keyed.name], cells[labelled.name]
    every = f"FROM {quote(table.name)}"
    this = f"{every} WHERE {key} = {literal(value)}"
    entries = f"{every} WHERE {table.totals}" if table.totals else every

    yield f"What is the {other} of {value}?", f"SELECT {other} {this}"
    yield (
        f"How many times is the {label} {kind}?",
        f"SELECT COUNT(*) {every} WHERE {label} = {literal(kind)}",
    )
    for number in [quote(column.name) for column in others if column.is_number][-1:]:
        yield f"What is the total {number}?", f"SELECT SUM({number}) {entries}"
        yield (
            f"Which {key} has the most {number}?",
            f"SELECT {key} {entries} ORDER BY {number} DESC LIMIT 1",
        )
    yield (
        f"Which {label} is the most common?",
        f"SELECT {label} {every} GROUP BY {label} ORDER BY COUNT(*) DESC LIMIT 1",
    )
    yield f"Which {key} is first?", f"SELECT {key} {every} LIMIT 1"
    yield f"Which {key} is last?", f"SELECT {key} {entries} ORDER BY rowid DESC LIMIT 1"
    yield (
        f"Which {key} comes after {value}?",
        f"SELECT {key} {every} WHERE rowid = (SELECT MIN(rowid) + 1 {this})",
    )


def _is_easy_to_copy(text: str | None) -> bool:
    return bool(text and len(text) <= MAX_VALUE_CHARS and text.isprintable() and '"' not in text)
