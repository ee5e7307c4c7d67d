"""Run a query. Every data tool goes through here."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from ponder.core.errors import ToolError
from ponder.toolkits.data.catalog import Catalog
from ponder.toolkits.data.database import ROW_ID, Database
from ponder.toolkits.data.duck import Connection, duckdb, quote, reason
from ponder.toolkits.data.misses import (
    Miss,
    explain_types,
    find_misses,
    in_any_case,
    is_blank,
    with_numbers,
    with_values,
)
from ponder.toolkits.data.names import (
    QUOTED,
    TEXT,
    schema_of,
    with_quotes,
    without_quotes,
    without_single_quotes,
)
from ponder.toolkits.data.results import Column, CSVResult, Table
from ponder.toolkits.data.statement import AVERAGE_SCALE, Statement
from ponder.toolkits.query import offers, schema

MAX_NOTES = 5
MAX_ADDED = 300  # characters of values that an offered query may bring along

_ENDING = re.compile(rf"({TEXT}|{QUOTED}|--[^\n]*)|;(?:[\s;]|--[^\n]*+|/\*(?s:.*?)\*/)*+\Z")


@dataclass(frozen=True)
class Runner:
    database: Database
    catalog: Catalog

    def run_written(self, sql: str, limit: int) -> CSVResult:
        """Run a model's own query, adding missing quotes. Other repairs are only suggested."""
        as_columns = without_single_quotes(sql, self.catalog.named)
        is_doubtful, sql = as_columns != sql, self.quoted(sql)
        try:
            result = self.run(sql, limit)
        except ToolError as error:
            if meant := self._mended(sql, error):
                raise ToolError(f"{error}\n{self._offer(meant)}") from error
            raise
        if is_doubtful and (other := self.quoted(as_columns)) != sql and self._binds(other):
            notes = ["single quotes make a text, not a column.", self._offer(other)]
            return replace(result, notes=notes + result.notes)
        return result

    def quoted(self, sql: str) -> str:
        """Add the quotes that a query lacks. A query that is already valid keeps its meaning."""
        tables, plain = self.catalog.named, self.catalog.plain
        quoted = with_quotes(sql, tables, plain)
        as_columns = with_quotes(without_single_quotes(sql, tables), tables, plain)
        if sql == quoted == as_columns or self._binds(sql):
            return sql
        return quoted if quoted == as_columns or self._binds(quoted) else as_columns

    def run(self, sql: str, limit: int, *, count: bool = False) -> CSVResult:
        """Return up to `limit` rows. With `count`, a truncated result also has its full length."""
        statement = self._parse(sql)
        tables = self._tables(statement)
        named = statement.columns
        used = [(t, c) for t in tables for c in t.columns if c.name.lower() in named]
        decimals = {c.name.lower() for _, c in used if c.type.startswith("DECIMAL")}
        with self.database.session(numbered=ROW_ID in named) as db:
            try:
                columns = [c.replace("count_star()", "count(*)") for c in db.sql(sql).columns]
                rows = _fetch(db, statement.with_exact_averages(db, decimals), limit + 1)
                truncated = len(rows) > limit
                total = None if truncated else len(rows)
                if truncated and count:
                    [[total]] = _fetch(db, f"SELECT count(*) FROM ({sql})", 1)
            except duckdb.InterruptException:
                raise
            except duckdb.Error as error:
                raise ToolError(self._explained(error, tables, [c for _, c in used])) from error
            misses = list(find_misses(db, statement, tables)) if is_blank(rows) else []
            notes = [*dict.fromkeys(miss.hint for miss in misses)]
            notes += map(self._offer, _finds(db, sql, misses))
        notes += _cautions(tables, statement)
        return CSVResult(sql, columns, rows[:limit], truncated, total, notes[:MAX_NOTES])

    def _mended(self, sql: str, error: ToolError) -> str | None:
        tables = self.catalog.given
        strayed = (column for table in tables for column in table.columns if column.has_strays)
        if blamed := [column for column in strayed if column.say(column.warning) in str(error)]:
            meant = with_numbers(sql, blamed)
            with suppress(ToolError):
                return None if is_blank(self.run(meant, 2).rows) else meant
            return None
        if (
            self._binds(sql)
            or len(tables) > schema.FEW_TABLES
            or not (tree := offers.parsed(sql, "duckdb"))
        ):
            return None
        place = schema.Column(ROW_ID, ROW_ID)
        known = {name: [*columns, place] for name, columns in schema_of(tables).items()}
        offered = offers.suggest(tree, known, "duckdb")
        return offered if offered and self._binds(offered) else None

    def _explained(self, error: Exception, tables: list[Table], used: list[Column]) -> str:
        if not offers.is_about_a_name(reason(error)):
            return explain_types(error, used)
        given = self.catalog.given
        known = schema_of([*given[: schema.FEW_TABLES], *tables])
        return offers.explain(reason(error), list(schema_of(tables)), list(known), known)

    def _offer(self, sql: str) -> str:
        return offers.INSTEAD + without_quotes(sql, self.catalog.plain)

    def _binds(self, sql: str) -> bool:
        """Whether a query can be read, and all its names exist. It is not run."""
        try:
            self._tables(statement := self._parse(sql))
            with self.database.session(numbered=ROW_ID in statement.columns) as db:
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


def _finds(db: Connection, sql: str, misses: list[Miss]) -> list[str]:
    """The query with the nearest values, if that one finds something."""
    meant = in_any_case(with_values(sql, misses)) if misses else sql
    with suppress(duckdb.Error):
        if meant != sql and len(meant) <= len(sql) + MAX_ADDED:
            return [] if is_blank(_fetch(db, meant, 2)) else [meant]
    return []


def _cautions(tables: list[Table], statement: Statement) -> list[str]:
    named, star = statement.columns, statement.has_star
    # Text that is only shown can't mislead, but a converted value can.
    return [
        caution
        for table in tables
        for caution in table.cautions(
            [c for c in table.columns if c.name.lower() in named or (star and not c.is_text)]
        )
    ]


def _fetch(db: Connection, sql: str, limit: int) -> list[list[Any]]:
    rows = db.sql(_ENDING.sub(lambda found: found[1] or "", sql))
    cells = [_faithful(f"#{at}", kind.id) for at, kind in enumerate(rows.types, 1)]
    if any(cell.startswith("if(") for cell in cells):
        rows = rows.select(", ".join(cells))
    return [[_short(value) for value in row] for row in rows.limit(limit).fetchall()]


def _faithful(cell: str, kind: str) -> str:
    """Give as text what Python's types would change: months in an interval, and infinity."""
    if kind == "interval":
        unfit = f"year({cell}) <> 0 OR month({cell}) <> 0"
    elif kind in ("date", "timestamp"):
        unfit = f"isinf({cell})"
    else:
        return cell
    either = f"UNION(text VARCHAR, value {kind})"
    return f"if({unfit}, {cell}::VARCHAR::{either}, {cell}::{either})"


def _short(value: Any) -> Any:
    """Drop the zeros that pad an exact average to its full scale. 12.10 stays 12.10."""
    if isinstance(value, Decimal) and -int(value.as_tuple().exponent) >= AVERAGE_SCALE:
        return Decimal(format(value, "f").rstrip("0").removesuffix("."))
    return value
