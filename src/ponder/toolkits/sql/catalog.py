"""What the model is told about tables. Nothing is read until it is needed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from ponder.core.errors import ToolError
from ponder.toolkits.query import QueryResult, show_cell
from ponder.toolkits.spelling import nearest
from ponder.toolkits.sql.allowed import AllowList
from ponder.toolkits.sql.source import Column, Source, TableName

FEW_TABLES = 20
MAX_LISTED = 100
SAMPLES = 3
SAMPLE_LENGTH = 40


class Catalog:
    def __init__(self, source: Source, allowed: AllowList | None) -> None:
        self._source = source
        self._allowed = allowed

    async def tables(self) -> list[TableName]:
        return list(filter(await self._visible(), await self._source.tables()))

    async def columns(self, table: TableName) -> list[Column]:
        visible = await self._visible()
        return [
            replace(column, references=[pair for pair in column.references if visible(pair[0])])
            for column in await self._source.columns(table)
        ]

    async def outlines(self, tables: Sequence[TableName]) -> dict[TableName, list[Column]]:
        """The columns of each table. One that can't be read, such as a broken view, is left out."""
        found = {}
        for table in tables:
            with suppress(ToolError):
                found[table] = await self.columns(table)
        return found

    async def _visible(self) -> Callable[[TableName], bool]:
        if (allowed := self._allowed) is None:
            return lambda _: True
        default = await self._source.default_schema()
        return lambda table: allowed.has(table, default)


def find(written: str, tables: Sequence[TableName]) -> list[TableName]:
    """The tables that a name could mean, whatever its quotes and case."""
    if exact := [table for table in tables if table.sql == written]:
        return exact
    name = _bare(written)
    return [table for table in tables if _bare(table.sql) == name] or [
        table for table in tables if table.name.casefold() == name.rpartition(".")[2]
    ]


def no_table(name: str, tables: Sequence[TableName]) -> str:
    names = [table.sql for table in tables]
    if close := [table.sql for table in find(name, tables)][:3] or nearest(name, names):
        return f"No table {name}; nearest: {', '.join(close)}."
    if len(names) > FEW_TABLES:
        return f"No table {name}. List the tables with a pattern to find it."
    return f"No table {name}. Tables: {', '.join(names) or 'none'}."


def listing(tables: Sequence[TableName], pattern: str | None) -> str:
    """The names that contain `pattern`, or that match it if it has a wildcard."""
    glob = _bare(pattern or "").replace("%", "*")
    glob = glob if "*" in glob else f"*{glob}*"
    names = [
        table.sql
        for table in tables
        if fnmatchcase(_bare(table.sql), glob) or fnmatchcase(table.name.casefold(), glob)
    ]
    if not names:
        return no_table(pattern, tables) if pattern else "There are no tables."
    more = f"\n({MAX_LISTED} of {len(names):,}; narrow it with a pattern)"
    return ", ".join(names[:MAX_LISTED]) + (more if len(names) > MAX_LISTED else "")


def outline(table: TableName, columns: Sequence[Column]) -> str:
    """A table in as few tokens as will do: `Album(AlbumId, Title, ArtistId->Artist)`."""
    parts = [column.sql + "".join(_arrows(column)) for column in columns]
    return f"{table.sql}({', '.join(parts)})"


def details(table: TableName, columns: Sequence[Column], sample: QueryResult | None) -> str:
    """A table with a line for each column: its type, its keys and a few of its values."""
    values = (
        dict(zip(sample.columns, zip(*sample.rows, strict=True), strict=False)) if sample else {}
    )
    lines = [table.sql]
    for column in columns:
        words = [column.sql, column.type, "primary key" if column.primary else ""]
        words += [f"-> {target.sql}.{name}" for target, name in column.references]
        examples = _examples(values.get(column.name, ()))
        lines.append("  " + " ".join(filter(None, words)) + (examples and f", e.g. {examples}"))
    return "\n".join(lines)


def _arrows(column: Column) -> list[str]:
    return [
        f"->{target.sql}" if name == column.sql else f"->{target.sql}.{name}"
        for target, name in column.references
    ]


def _examples(values: Sequence[Any]) -> str:
    shown = dict.fromkeys(show_cell(value) for value in values if value is not None)
    cut = (text if len(text) <= SAMPLE_LENGTH else text[:SAMPLE_LENGTH] + "…" for text in shown)
    return " | ".join(list(cut)[:SAMPLES])


def _bare(name: str) -> str:
    return "".join(letter for letter in name.strip().casefold() if letter not in "\"'`[]")
