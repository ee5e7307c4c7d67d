"""Running a query: the one path behind every tool."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from ponder.core.errors import ToolError
from ponder.toolkits.csv import hints, suggest
from ponder.toolkits.csv.catalog import Catalog
from ponder.toolkits.csv.database import Database
from ponder.toolkits.csv.duck import Connection, duckdb, reason
from ponder.toolkits.csv.names import quote
from ponder.toolkits.csv.results import CSVResult, Table
from ponder.toolkits.csv.statement import AVERAGE_SCALE, Statement
from ponder.toolkits.query import INSTEAD

MAX_NOTES = 5
MAX_ADDED = 300  # characters of values that an offered query may bring along


@dataclass(frozen=True)
class Runner:
    database: Database
    catalog: Catalog

    def run_written(self, sql: str, limit: int) -> CSVResult:
        """A model's own query. It gets the quotes that it lacks; other mending is only offered."""
        sql = suggest.without_single_quotes(sql, self.catalog.given)
        quoted = suggest.with_quotes(sql, self.catalog.given)
        if quoted != sql and not self._binds(sql):
            sql = quoted
        try:
            return self.run(sql, limit)
        except ToolError as error:
            meant = suggest.with_real_names(self._parse(sql), self.catalog.given)
            if meant == sql or self._binds(sql) or not self._binds(meant):
                raise
            raise ToolError(f"{error}\n{INSTEAD}{meant}") from error

    def run(self, sql: str, limit: int, *, count: bool = False) -> CSVResult:
        """Up to `limit` rows. With `count`, a result that is cut off says how long it was."""
        statement = self._parse(sql)
        tables = self._tables(statement)
        named = statement.columns
        used = [(t, c) for t in tables for c in t.columns if c.name.lower() in named]
        decimals = {c.name.lower() for _, c in used if c.type.startswith("DECIMAL")}
        with self.database.session() as db:
            try:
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
            misses = hints.misses(db, used, statement.texts) if hints.is_blank(rows) else []
            notes = [*dict.fromkeys(miss.hint for miss in misses), *_offer(db, sql, misses)]
        notes += _cautions(tables, statement)
        return CSVResult(sql, columns, rows[:limit], truncated, total, notes[:MAX_NOTES])

    def _binds(self, sql: str) -> bool:
        """Whether a query can be read, and all its names exist. It is not run."""
        try:
            self._tables(self._parse(sql))
            with self.database.session() as db:
                return bool(db.sql(sql).columns)
        except (ToolError, duckdb.Error):
            return False

    def _parse(self, sql: str) -> Statement:
        try:
            sql.encode()
            with self.database.session() as db:
                return Statement(db, sql)
        except (duckdb.Error, UnicodeError) as error:
            raise ToolError(f"The query can't be read: {reason(error)}") from error

    def _tables(self, statement: Statement) -> list[Table]:
        """The tables that a query names. Any under the root are loaded now."""
        tables = {}
        for name in statement.tables:
            table = self.catalog.find(name)
            if table and self.database.get(name):
                tables[table.name] = table
            elif table:
                raise ToolError(f"That file's table is {quote(table.name)}. Use that name.")
            elif name.lower() not in statement.defined:
                raise self.catalog.unknown(name)
        return list(tables.values())


def _offer(db: Connection, sql: str, misses: list[hints.Miss]) -> list[str]:
    """The query with the nearest values, if that one finds something."""
    values = {miss.text: miss.nearest for miss in misses if miss.nearest}
    meant = suggest.with_values(sql, values)
    with suppress(duckdb.Error):
        if meant != sql and len(meant) <= len(sql) + MAX_ADDED:
            return [] if hints.is_blank(_fetch(db, meant, 2)) else [INSTEAD + meant]
    return []


def _cautions(tables: list[Table], statement: Statement) -> list[str]:
    named, star = statement.columns, statement.has_star
    # Text that is only shown can't mislead, but a converted value can.
    return [
        caution
        for table in tables
        for caution in table.cautions(
            [c for c in table.columns if c.name.lower() in named or (star and not c.is_text)],
            statement.sql,
        )
    ]


def _fetch(db: Connection, sql: str, limit: int) -> list[list[Any]]:
    return [[_short(value) for value in row] for row in db.execute(sql).fetchmany(limit)]


def _short(value: Any) -> Any:
    """Drop the zeros that pad an exact average to its full scale. 12.10 stays 12.10."""
    if isinstance(value, Decimal) and -int(value.as_tuple().exponent) >= AVERAGE_SCALE:
        return Decimal(format(value, "f").rstrip("0").removesuffix("."))
    return value
