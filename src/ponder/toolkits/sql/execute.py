"""Run statements through the user's own function."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any

from sqlglot import exp

from ponder.core.errors import ToolError, UnknownOutcome, describe
from ponder.toolkits.query.result import QueryResult
from ponder.toolkits.query.schema import Column, TableName
from ponder.toolkits.sql.source import CONNECTION_LOST, Statement
from ponder.tools.tool import call_off_loop

MAX_TABLES = 100_000

Rows = tuple[list[str], list[list[Any]]]

_PASSWORD = re.compile(r"(://[^\s:/]*:(?=\S*@)|\bpassword=)(?:\S*(?=@)|\S+)", re.IGNORECASE)
_DISCONNECTED = re.compile(
    r"(lost|closed the|terminating) connection|gone away|unexpected eof|eof detected|broken pipe"
    r"|connection (was |is |has been )?(lost|closed|reset|terminated)|link failure",
    re.IGNORECASE,
)
_SQLITE_TABLES = (
    "SELECT NULL AS table_schema, name FROM sqlite_master "
    "WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite_%' ORDER BY name"
)
_STANDARD_TABLES = (
    "SELECT table_schema, table_name FROM information_schema.tables WHERE LOWER(table_schema) "
    "NOT IN ('information_schema', 'pg_catalog', 'performance_schema', 'mysql', 'sys') "
    "ORDER BY table_schema, table_name"
)


class Execute:
    enforced = False

    def __init__(self, function: Callable[[str], Any], dialect: str, known: list[str]) -> None:
        """`known` names the tables, if the user did; otherwise the database is asked."""
        self.dialect = dialect
        self._function = function
        self._known = known

    async def run(self, statement: Statement, max_rows: int) -> QueryResult:
        columns, rows = await self._call(statement.sql, max_rows + 1, writes=statement.writes)
        columns = columns or _column_names(statement.tree, rows)
        return QueryResult(statement.sql, columns, rows[:max_rows], len(rows) > max_rows)

    async def default_schema(self) -> str | None:
        return None

    async def tables(self) -> list[TableName]:
        if self._known:
            return [self._table_name(*entry.rpartition(".")[::2]) for entry in self._known]
        sql = _SQLITE_TABLES if self.dialect == "sqlite" else _STANDARD_TABLES
        _, rows = await self._call(sql, MAX_TABLES)
        return [self._table_name(*row) for row in rows]

    async def columns(self, table: TableName) -> list[Column]:
        sql = exp.select("*").from_(table.sql, dialect=self.dialect).limit(1).sql(self.dialect)
        names, _ = await self._call(sql, 1)
        return [Column(name, self._quoted(name)) for name in names]

    async def comment(self, table: TableName) -> str:
        return ""

    async def words(self) -> dict[TableName, list[str]]:
        return {}

    async def _call(self, sql: str, count: int, *, writes: bool = False) -> Rows:
        def in_thread() -> Any:  # a cursor must be read in the thread that made it
            value = self._function(sql)
            return value if inspect.isawaitable(value) else _read(value, count)

        try:
            return _read(await call_off_loop(in_thread), count)
        except Exception as error:
            message = _PASSWORD.sub(r"\1***", describe(error))
            if writes and _lost_contact(error):
                raise UnknownOutcome(f"{CONNECTION_LOST} {message}") from error
            raise ToolError(message) from error

    def _table_name(self, schema: str | None, name: str) -> TableName:
        sql = ".".join(self._quoted(part) for part in (schema, name) if part)
        return TableName(name, schema or None, sql)

    def _quoted(self, name: str) -> str:
        return exp.to_identifier(name).sql(self.dialect)


def _lost_contact(error: Exception) -> bool:
    """Whether an error means that the database's reply never came. Drivers share no such type."""
    if isinstance(error, UnknownOutcome | ConnectionError | TimeoutError | EOFError):
        return not isinstance(error, ConnectionRefusedError)
    return bool(getattr(error, "connection_invalidated", False) or _DISCONNECTED.search(str(error)))


def _read(value: Any, count: int) -> Rows:
    """Column names, where there are any, and up to `count` rows of what a function returned."""
    names: Iterable[Any] = []
    match value:
        case None:
            return [], []
        case int():
            return ["rows_changed"], [[value]]
        case str() | bytes() if (records := _from_json(value)) is not None:
            return _read(records, count)
        case str() | bytes():
            return ["result"], [[value]]
        case QueryResult():
            names, value = value.columns, value.rows
        case tuple([[*first], [*rows]]) if _are_names(first) and all(map(_is_row, rows[:1])):
            names, value = first, rows
        case {"rows": Iterable() as given} | {"columns": _, "data": Iterable() as given}:
            names, value = value.get("columns", []), given
        case Mapping():
            value = [value]
        case _ if hasattr(value, "itertuples"):  # a pandas frame
            names, value = value.columns, value.itertuples(index=False, name=None)
        case _ if hasattr(value, "description"):  # a DB-API cursor
            if value.description is None:
                return ["rows_changed"], [[max(value.rowcount, 0)]]
            names, value = [column[0] for column in value.description], value.fetchmany(count)
    rows = list(islice(value, count))
    columns = [str(name) for name in names] or _fields(rows)
    return columns, [_cells(row, columns) for row in rows]


def _from_json(text: str | bytes) -> Any:
    """The rows in JSON or JSON Lines, or None for any other text."""
    read = partial(json.loads, parse_float=Decimal)
    with suppress(ValueError):
        return found if isinstance(found := read(text), list | dict) else None
    with suppress(ValueError):
        lines = [read(line) for line in text.splitlines() if line.strip()]
        return lines if lines and all(isinstance(line, list | dict) for line in lines) else None
    return None


def _are_names(items: list[Any]) -> bool:
    return all(isinstance(item, str) for item in items)


def _is_row(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _fields(rows: list[Any]) -> list[str]:
    if rows and isinstance(rows[0], Mapping):  # a record may leave out its NULLs
        return list({name: None for row in rows for name in row})
    row = rows[0] if rows else ()
    return list(row.keys() if hasattr(row, "keys") else getattr(row, "_fields", ()))


def _cells(row: Any, columns: list[str]) -> list[Any]:
    if isinstance(row, Mapping):
        return [row.get(name) for name in columns]
    return list(row) if _is_row(row) else [row]


def _column_names(tree: exp.Expr | None, rows: list[list[Any]]) -> list[str]:
    """For rows that came without names, those in the query."""
    selected = tree.selects if isinstance(tree, exp.Query) else []
    if rows and (len(selected) != len(rows[0]) or any(item.is_star for item in selected)):
        return [f"column{number + 1}" for number in range(len(rows[0]))]
    return [i.alias_or_name if isinstance(i, exp.Alias | exp.Column) else i.sql() for i in selected]
