"""The interface between the SQL tools and whatever runs their statements."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from sqlglot import exp

from ponder.toolkits.query.result import QueryResult
from ponder.toolkits.query.schema import Column, TableName

CONNECTION_LOST = "The connection was lost, so the change may or may not have been made."


@dataclass(frozen=True)
class Statement:
    """One statement that the guard let through. `tree` is None if it was not parsed."""

    sql: str
    tree: exp.Expr | None
    writes: bool = False


class Source(Protocol):
    """Runs statements and lists tables. Each method reports a failure as a `ToolError`.

    A write whose connection is lost raises `UnknownOutcome` instead.
    """

    dialect: str
    """As sqlglot names it; empty if unknown."""
    enforced: bool
    """Whether the database itself stops writes and slow queries."""

    async def run(self, statement: Statement, max_rows: int) -> QueryResult: ...

    async def default_schema(self) -> str | None: ...

    async def tables(self) -> list[TableName]: ...

    async def columns(self, table: TableName) -> list[Column]: ...

    async def comment(self, table: TableName) -> str: ...

    async def words(self) -> dict[TableName, list[str]]:
        """The comments and column names of every table, for a search."""
