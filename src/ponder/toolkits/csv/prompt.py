"""What the model is told before its first call.

On a small model every token takes time, and a value shown here ends up in its WHERE clauses.
"""

from __future__ import annotations

from ponder.toolkits.csv.names import listed, quote
from ponder.toolkits.csv.results import Column, Table

MAX_TABLES = 12
MAX_SCHEMA_CHARS = 1_500
MAX_CAUTIONS = 3


def overview(tables: list[Table], prefix: str) -> str:
    share = MAX_SCHEMA_CHARS // min(len(tables) or 1, MAX_TABLES)
    lines = [f"Tables for {prefix}csv_query (DuckDB SQL):"] if tables else []
    lines += [_signature(table, share) for table in tables[:MAX_TABLES]]
    if len(tables) > MAX_TABLES:
        lines.append(f"and {len(tables) - MAX_TABLES} more; {prefix}csv_info lists them.")
    cautions = [caution for table in tables for caution in table.cautions(_in_doubt(table))]
    return "\n".join(lines + cautions[:MAX_CAUTIONS])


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
