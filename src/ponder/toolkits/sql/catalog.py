"""Decide which tables the model may use, and describe them. Nothing is read until needed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from sqlglot import Dialect, exp

from ponder.core.errors import ToolError, UsageError
from ponder.toolkits.query.result import QueryResult, show_cell
from ponder.toolkits.query.schema import (
    FEW_TABLES,
    Column,
    TableIndex,
    TableName,
    bare,
    listed,
    no_table,
    one_line,
)
from ponder.toolkits.spelling import nearest
from ponder.toolkits.sql.guard import unknown_function
from ponder.toolkits.sql.source import Source

MAX_LISTED = 100
MAX_COLUMNS = 12
SAMPLES = 3
SAMPLE_LENGTH = 40


class AllowList:
    """The allowed tables, as `table` or `schema.table`. Names match as in the database."""

    def __init__(self, names: Iterable[str], dialect: str) -> None:
        self.names = [names] if isinstance(names, str) else list(names)
        if not self.names:
            raise UsageError("tables= is empty. Name at least one, or leave it out to allow all.")
        self._dialect = Dialect.get_or_raise(dialect)
        self._keys = {
            (self._fold(schema, quoted), self._fold(name, quoted))
            for schema, _, name in (entry.rpartition(".") for entry in self.names)
            for quoted in (True, False)
        }

    def has(self, table: TableName, default_schema: str | None) -> bool:
        return self._has(self._fold(table.schema or ""), self._fold(table.name), default_schema)

    def check(self, tree: exp.Expr, default_schema: str | None) -> None:
        for parts in self._tables_in(tree):
            *schema, name = (self._fold(part.name, _is_quoted(part)) for part in parts)
            if not self._has(".".join(schema), name, default_schema):
                written = ".".join(part.name for part in parts)
                choices = ", ".join(nearest(written, self.names) or self.names[:20])
                raise ToolError(f"The table {written} is not allowed. Allowed: {choices}.")

    def _has(self, schema: str, name: str, default_schema: str | None) -> bool:
        default = {"", self._fold(default_schema or "")}
        return any((s, name) in self._keys for s in (default if schema in default else [schema]))

    def _fold(self, name: str, quoted: bool = True) -> str:
        return self._dialect.normalize_identifier(exp.Identifier(this=name, quoted=quoted)).name

    def _tables_in(self, tree: exp.Expr) -> Iterator[list[exp.Expr]]:
        for node in tree.walk():
            if isinstance(node, exp.Table) and isinstance(node.this, exp.Func):
                if unknown_function(node.this):
                    yield [node.this]
            elif isinstance(node, exp.Table) and node.parts and not self._is_cte(node):
                yield list(node.parts)
            elif isinstance(node, exp.In) and (field := node.args.get("field")):
                yield list(getattr(field, "parts", [field]))  # SQLite's `x IN table`
            elif isinstance(node, exp.Column) and _is_table_keyword(node):
                raise ToolError("Write SELECT * FROM name in place of TABLE name.")

    def _is_cte(self, table: exp.Table) -> bool:
        if table.db or _is_written_to(table):
            return False
        name = self._fold(table.name, _is_quoted(table.this))
        aliases = (cte.args["alias"].this for cte in _visible_ctes(table))
        return any(self._fold(alias.name, _is_quoted(alias)) == name for alias in aliases if alias)


def _visible_ctes(node: exp.Expr) -> Iterator[exp.CTE]:
    """A CTE hides a table only from what comes after it, and from itself if it is recursive."""
    while parent := node.parent:
        if isinstance(parent, exp.With):
            yield from parent.expressions[: (node.index or 0) + bool(parent.recursive)]
        elif not isinstance(node, exp.With):
            for child in parent.iter_expressions():
                yield from child.expressions if isinstance(child, exp.With) else ()
        node = parent


def _is_written_to(table: exp.Table) -> bool:
    target = table.parent if isinstance(table.parent, exp.Schema) else table
    return isinstance(target.parent, exp.DML | exp.DDL | exp.Into) and target.arg_key == "this"


def _is_table_keyword(column: exp.Column) -> bool:
    return column.name.upper() == "TABLE" and not column.table and not _is_quoted(column.this)


def _is_quoted(name: exp.Expr) -> bool:
    return bool(name.args.get("quoted"))


class Catalog:
    def __init__(self, source: Source, allowed: AllowList | None) -> None:
        self._source = source
        self._allowed = allowed
        self._index: TableIndex | None = None

    def forget(self) -> None:
        self._index = None

    async def listing(self, pattern: str | None) -> str:
        """The tables whose names fit the pattern. Among many, also those that have its words."""
        tables = await self.tables()
        names = _named(tables, pattern)
        more = f"\n({MAX_LISTED} of {len(names):,}; narrow it with a pattern)"
        lines = [", ".join(names[:MAX_LISTED]) + more * (len(names) > MAX_LISTED)] * bool(names)
        if pattern and len(tables) > FEW_TABLES > len(names) and not {"*", "%"} & {*pattern}:
            found = await self.outlines((await self._indexed(tables)).search(pattern))
            others = [
                f"{table.sql}({listed((column.sql for column in columns), MAX_COLUMNS)})"
                for table, columns in found.items()
                if table.sql not in names
            ]
            lines += ["With those words in a name or a comment:", *others] * bool(others)
        if not lines:
            return no_table(pattern, tables) if pattern else "There are no tables."
        return "\n".join(lines)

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

    async def _indexed(self, tables: list[TableName]) -> TableIndex:
        if self._index is None or self._index.tables != tables:
            words = await self._source.words()
            self._index = TableIndex({table: words.get(table, ()) for table in tables})
        return self._index

    async def _visible(self) -> Callable[[TableName], bool]:
        if (allowed := self._allowed) is None:
            return lambda _: True
        default = await self._source.default_schema()
        return lambda table: allowed.has(table, default)


def _named(tables: Sequence[TableName], pattern: str | None) -> list[str]:
    """The names that contain `pattern`, or that match it if it has a wildcard."""
    glob = bare(pattern or "").replace("%", "*")
    glob = glob if "*" in glob else f"*{glob}*"
    return [
        table.sql
        for table in tables
        if fnmatchcase(bare(table.sql), glob) or fnmatchcase(table.name.casefold(), glob)
    ]


def details(
    table: TableName, comment: str, columns: Sequence[Column], sample: QueryResult | None
) -> str:
    """A table with a line for each column: its type, its keys and a few of its values."""
    values = (
        dict(zip(sample.columns, zip(*sample.rows, strict=True), strict=False)) if sample else {}
    )
    lines = [table.sql + (comment and f" -- {one_line(comment)}")]
    for column in columns:
        words = [column.sql, column.type, "primary key" * column.primary]
        words += [f"references {target.sql}.{name}" for target, name in column.references]
        examples = _examples(values.get(column.name, ()))
        line = " ".join(filter(None, words)) + (examples and f", e.g. {examples}")
        lines.append(f"  {line}" + (column.remark and f" -- {column.remark}"))
    return "\n".join(lines)


def _examples(values: Sequence[Any]) -> str:
    shown = dict.fromkeys(show_cell(value) for value in values if value is not None)
    cut = (text if len(text) <= SAMPLE_LENGTH else text[:SAMPLE_LENGTH] + "…" for text in shown)
    return " | ".join(list(cut)[:SAMPLES])
