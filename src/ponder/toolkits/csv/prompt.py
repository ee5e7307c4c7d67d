"""What the model is told before its first call. On a small model every token takes time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ponder.toolkits.csv.examples import MAX_VALUE_CHARS, examples_for
from ponder.toolkits.csv.names import listed, quote
from ponder.toolkits.csv.results import Column, Table
from ponder.toolkits.csv.suggest import without_quotes
from ponder.toolkits.query import show_cell

MAX_TABLES = 12
MAX_SCHEMA_CHARS = 1_500
MAX_CAUTIONS = 3
FIRST_ROWS = 2  # a value that is shown tends to end up in the model's WHERE clauses
MAX_EXAMPLE_CHARS = 2_500


def overview(tables: list[Table], plain: Mapping[str, str], examples: str, prefix: str) -> str:
    share = MAX_SCHEMA_CHARS // min(len(tables) or 1, MAX_TABLES)
    lines = [f"Tables for {prefix}csv_query (DuckDB SQL):"] if tables else []
    lines += [without_quotes(_signature(table, share), plain) for table in tables[:MAX_TABLES]]
    if len(tables) > MAX_TABLES:
        lines.append(f"and {len(tables) - MAX_TABLES} more; {prefix}csv_info lists them.")
    cautions = [caution for table in tables for caution in table.cautions(_in_doubt(table))]
    lines += [examples, *(without_quotes(caution, plain) for caution in cautions[:MAX_CAUTIONS])]
    return "\n".join(filter(None, lines))


def illustration(table: Table, rows: list[list[Any]], plain: Mapping[str, str]) -> str:
    """A table's first rows and some queries on it, if there is room."""
    if not rows:
        return ""
    shown = [" | ".join(show_cell(value)[:MAX_VALUE_CHARS] for value in row) for row in rows]
    pairs = examples_for(table, rows[0])
    asked = [" ".join(without_quotes(part, plain) for part in pair) for pair in pairs]
    text = "\n".join(["First rows:", *shown, *(["Examples:", *asked] if asked else [])])
    return text if len(text) <= MAX_EXAMPLE_CHARS else ""


def _signature(table: Table, budget: int) -> str:
    names = [quote(column.name) for column in table.columns]
    return f"{quote(table.name)}({listed(names, len(_within(budget, names)))})"


def _in_doubt(table: Table) -> list[Column]:
    return [column for column in table.columns if column.in_doubt]


def _within(budget: int, items: list[str]) -> list[str]:
    for index, item in enumerate(items):
        budget -= len(item) + 2
        if budget < 0:
            return items[:index]
    return items
