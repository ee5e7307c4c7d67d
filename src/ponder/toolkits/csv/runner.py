"""Running a query: the one path behind every tool."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from ponder.core.errors import ToolError
from ponder.toolkits.csv import hints
from ponder.toolkits.csv.catalog import Catalog
from ponder.toolkits.csv.database import Database
from ponder.toolkits.csv.duck import Connection, duckdb, reason
from ponder.toolkits.csv.results import CSVResult, Table
from ponder.toolkits.csv.statement import AVERAGE_SCALE, Statement

MAX_NOTES = 5


@dataclass(frozen=True)
class Runner:
    database: Database
    catalog: Catalog

    def run(self, sql: str, limit: int, *, count: bool = False) -> CSVResult:
        """Up to `limit` rows. With `count`, a result that is cut off says how long it was."""
        statement = self._parse(sql)
        tables = [self._table(name) for name in statement.tables]
        tables = list({table.name: table for table in tables}.values())
        named = statement.columns
        used = [(t, c) for t in tables for c in t.columns if c.name.lower() in named]
        with self.database.session() as db:
            try:
                decimals = {c.name.lower() for _, c in used if c.type.startswith("DECIMAL")}
                columns = db.sql(sql).columns
                rows = _fetch(db, statement.with_exact_averages(db, decimals), limit + 1)
                truncated = len(rows) > limit
                total = None if truncated else len(rows)
                if truncated and count:
                    [[total]] = _fetch(db, f"SELECT count(*) FROM ({sql})", 1)
            except duckdb.InterruptException:
                raise
            except duckdb.Error as error:
                raise ToolError(hints.explain(error, tables, [c for _, c in used])) from error
            notes = (
                hints.near_values(db, used, statement.texts) if hints.found_nothing(rows) else []
            )
        for table in tables:
            notes += table.cautions([column for owner, column in used if owner is table], sql)
        return CSVResult(sql, columns, rows[:limit], truncated, total, notes[:MAX_NOTES])

    def _parse(self, sql: str) -> Statement:
        try:
            sql.encode()
            with self.database.session() as db:
                return Statement(db, sql)
        except (duckdb.Error, UnicodeError) as error:
            raise ToolError(f"The query can't be read: {reason(error)}") from error

    def _table(self, name: str) -> Table:
        if table := self.catalog.find(name):
            return table
        raise self.catalog.unknown(name)


def _fetch(db: Connection, sql: str, limit: int) -> list[list[Any]]:
    return [[_short(value) for value in row] for row in db.execute(sql).fetchmany(limit)]


def _short(value: Any) -> Any:
    """Drop the zeros that pad an exact average to its full scale. 12.10 stays 12.10."""
    if isinstance(value, Decimal) and -int(value.as_tuple().exponent) >= AVERAGE_SCALE:
        return Decimal(format(value, "f").rstrip("0").removesuffix("."))
    return value
