"""Turning a database's complaint into the facts that a model needs to repair its query."""

from __future__ import annotations

import re

from sqlglot import exp

from ponder.toolkits.query import INSTEAD
from ponder.toolkits.spelling import nearest
from ponder.toolkits.sql.catalog import FEW_TABLES, Catalog, find, no_table, outline
from ponder.toolkits.sql.guard import split_explain
from ponder.toolkits.sql.source import Statement, TableName
from ponder.toolkits.sql.suggest import Schema, suggest

MAX_OUTLINES = 1500

# As SQLite, PostgreSQL and MySQL put it.
_NO_TABLE = re.compile(
    r"no such table: (.+)|^(?:\w+: )?relation \"(.+)\" does not exist|Table '(.+)' doesn't exist"
)
_NO_COLUMN = re.compile(
    r"(?:no such column:|has no column named) (.+)"
    r"|column (\S+|\".+?\") (?:of relation \S+ )?does not exist"
    r"|Unknown column '(.+?)' in"
)


async def explain_failure(
    message: str, statement: Statement, catalog: Catalog, dialect: str
) -> str:
    table, column = _named(_NO_TABLE, message), _named(_NO_COLUMN, message)
    if not (table or column or "ambiguous" in message):
        return message
    tables = await catalog.tables()
    few, used = len(tables) <= FEW_TABLES, _used(statement, tables)
    known = await catalog.outlines(tables if few else used[:FEW_TABLES] if column else [])
    if table:
        message = no_table(table, tables)
    elif column:
        message = _no_column(column, used, known)
    else:
        message = f"{message}. Put its table before it, as in table.column."
    if statement.writes or not (few and statement.tree):
        return message
    meant = suggest(statement.tree, known, dialect)
    return f"{message}\n{INSTEAD}{meant}" if meant else message


def with_strict_quotes(statement: Statement) -> Statement | None:
    """For SQLite, a dry run that fails if a name in double quotes is no column.

    SQLite reads such a name as a string, so `AVG("salry")` is quietly 0. Backticks have no such
    second meaning. Double quotes where a value would stand are left alone.
    """
    sql = split_explain(statement.sql)[1]
    letters = list(sql)
    for column in statement.tree.find_all(exp.Column) if statement.tree else ():
        start, end = column.this.meta.get("start"), column.this.meta.get("end")
        quoted = (
            start is not None and end is not None and sql[start : end + 1] == f'"{column.name}"'
        )
        if quoted and "`" not in column.name and _must_be_a_column(column):
            letters[start] = letters[end] = "`"
    strict = "".join(letters)
    return None if strict == sql else Statement(f"EXPLAIN {strict}", statement.tree)


def _must_be_a_column(column: exp.Column) -> bool:
    parent = column.parent
    if isinstance(parent, exp.Select | exp.Group | exp.Distinct):
        return True
    if isinstance(parent, exp.Add | exp.Sub | exp.Mul | exp.Div):
        return True
    takes_one = exp.Predicate | exp.AggFunc | exp.Ordered | exp.Cast | exp.Lower | exp.Upper
    return isinstance(parent, takes_one) and column.arg_key == "this"


def _named(pattern: re.Pattern[str], message: str) -> str | None:
    found = pattern.search(message)
    return found and found[found.lastindex or 0].partition(" - should this be")[0].strip('"')


def _used(statement: Statement, tables: list[TableName]) -> list[TableName]:
    named = statement.tree.find_all(exp.Table) if statement.tree else ()
    return [t for n in named for t in find(".".join(part.name for part in n.parts), tables)[:1]]


def _no_column(written: str, used: list[TableName], known: Schema) -> str:
    name = written.rpartition(".")[2]
    own = {table: known[table] for table in used if table in known}

    close = nearest(name, {column.name: 0 for columns in own.values() for column in columns})
    choices = [f"{t.sql}.{c.sql}" for n in close for t in own for c in own[t] if c.name == n]
    parts = [f"No column {written}" + (f"; nearest: {', '.join(choices[:3])}." if close else ".")]
    others = [
        table.sql
        for table, columns in known.items()
        if table not in own and any(c.name.casefold() == name.casefold() for c in columns)
    ]
    if others:
        parts.append(f"It is in {', '.join(others)}, which the query does not join.")
    outlines = " ".join(outline(table, columns) for table, columns in own.items())
    if not close and 0 < len(outlines) <= MAX_OUTLINES:
        parts.append(f"Columns: {outlines}. Put text values in single quotes.")
    return " ".join(parts)
