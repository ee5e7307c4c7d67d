"""Describe the tables, with example queries, in as few tokens as possible."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ponder.toolkits.data.duck import literal, quote
from ponder.toolkits.data.names import links, without_quotes
from ponder.toolkits.data.results import MAX_INFO_TABLES, Column, Table
from ponder.toolkits.query.result import show_cell
from ponder.toolkits.query.schema import foreign_keys, listed

MAX_TABLES = 12
MAX_SCHEMA_CHARS = 1_500
MAX_CAUTIONS = 3
SHOWN_ROWS = 2  # a value that is shown tends to end up in the model's WHERE clauses
MAX_EXAMPLE_CHARS = 2_500

MAX_VALUE_CHARS = 30


def overview(tables: list[Table], plain: Mapping[str, str], examples: str, prefix: str) -> str:
    """`prefix` is what goes before `query` and `info` in the tools' names."""
    share = MAX_SCHEMA_CHARS // min(len(tables) or 1, MAX_TABLES)
    lines = [f"Tables for {prefix}query (DuckDB SQL):"] if tables else []
    keys = _within(MAX_SCHEMA_CHARS, [key for table in tables[:MAX_TABLES] for key in _keys(table)])
    outline = [*(_signature(table, share) for table in tables[:MAX_TABLES]), *foreign_keys(keys)]
    lines += [without_quotes(line, plain) for line in outline]
    if len(tables) > MAX_TABLES:
        how = "lists them" if len(tables) <= MAX_INFO_TABLES else "finds them by a few words"
        lines.append(f"and {len(tables) - MAX_TABLES:,} more; {prefix}info {how}.")
    cautions = [caution for table in tables for caution in table.cautions(_in_doubt(table))]
    lines += [examples, *(without_quotes(caution, plain) for caution in cautions[:MAX_CAUTIONS])]
    return "\n".join(filter(None, lines))


def illustration(
    table: Table, rows: list[list[Any]], tables: list[Table], plain: Mapping[str, str], chart: str
) -> tuple[str, str]:
    """A table's first rows, and some queries on it to follow them, if there is room.

    `chart` is the name of the tool that draws, if there is one.
    """
    if not rows:
        return "", ""
    shown = [" | ".join(show_cell(value)[:MAX_VALUE_CHARS] for value in row) for row in rows]
    pairs = [*examples_for(table, rows[0]), *_grouped_examples(table, tables, chart)]
    asked = [" ".join(without_quotes(part, plain) for part in pair) for pair in pairs]
    whose = f" of {without_quotes(quote(table.name), plain)}" * (len(tables) > 1)
    first = "\n".join([f"First rows{whose}, by rowid:", *shown])
    queries = "\n".join(["", "Examples:", *asked]) if asked else ""
    return (first, queries) if len(first + queries) <= MAX_EXAMPLE_CHARS else ("", "")


def _signature(table: Table, budget: int) -> str:
    names = [quote(column.name) for column in table.columns]
    return f"{quote(table.name)}({listed(names, len(_within(budget, names)))})"


def _keys(table: Table) -> Iterator[str]:
    for column in (each for each in table.columns if each.references):
        target = ".".join(map(quote, column.references))
        yield f"{quote(table.name)}.{quote(column.name)} = {target}"


def _in_doubt(table: Table) -> list[Column]:
    return [column for column in table.columns if column.in_doubt]


def _within(budget: int, items: list[str]) -> list[str]:
    for index, item in enumerate(items):
        budget -= len(item) + 2
        if budget < 0:
            return items[:index]
    return items


def examples_for(table: Table, row: list[Any]) -> Iterator[tuple[str, str]]:
    """Build example questions and queries about `row`, so that each has an answer."""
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

    yield f"What is the {other} of {value}?", f"SELECT {other} {this}"
    yield (
        f"How many times is the {label} {kind}?",
        f"SELECT COUNT(*) {every} WHERE {label} = {literal(kind)}",
    )
    for number in [quote(column.name) for column in others if column.is_number][-1:]:
        order = f"GROUP BY {key} ORDER BY SUM({number})" if keyed.labels else f"ORDER BY {number}"
        yield f"What is the total {number}?", f"SELECT SUM({number}) {every}"
        yield (
            f"Which {key} has the most {number}?",
            f"SELECT {key} {every} {order} DESC LIMIT 1",
        )
    yield (
        f"Which {label} is the most common?",
        f"SELECT {label} {every} GROUP BY {label} ORDER BY COUNT(*) DESC LIMIT 1",
    )
    yield f"Which {key} is first?", f"SELECT {key} {every} LIMIT 1"
    yield f"Which {key} is last?", f"SELECT {key} {every} ORDER BY rowid DESC LIMIT 1"
    yield (
        f"Which {key} comes after {value}?",
        f"SELECT {key} {every} WHERE rowid = (SELECT MIN(rowid) + 1 {this})",
    )


def _grouped_examples(table: Table, tables: list[Table], chart: str) -> Iterator[tuple[str, str]]:
    """One example of a join and one of a chart, where the tables lend themselves to them."""
    name, others = quote(table.name), {other.name: other for other in tables}
    joins = [(c, others[to], key) for c in table.columns for to, key in links(c, table, tables)]
    for column, other, key in joins[:1]:
        own = {each.name.lower() for each in table.columns}
        for label in [
            quote(c.name) for c in other.columns if c.is_text and c.name.lower() not in own
        ][:1]:
            to = quote(other.name)
            join = f"{to} ON {name}.{quote(column.name)} = {to}.{quote(key)}"
            yield (
                f"How many {name} has each {label}?",
                f"SELECT {label}, COUNT(*) FROM {name} JOIN {join} GROUP BY {label}",
            )
    labels = [quote(column.name) for column in table.columns if column.labels]
    numbers = [quote(column.name) for column in table.columns if column.is_number]
    if chart and labels and numbers:
        label, number = labels[0], numbers[-1]
        yield (
            f"Chart the average {number} by {label}. Call {chart} with",
            f"SELECT {label}, AVG({number}) AS average FROM {name} GROUP BY {label}",
        )


def _is_easy_to_copy(text: str | None) -> bool:
    return bool(text and len(text) <= MAX_VALUE_CHARS and text.isprintable() and '"' not in text)
