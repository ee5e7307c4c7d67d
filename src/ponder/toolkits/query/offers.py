"""Explain a database's error to the model, and suggest the query that it probably meant.

Told only which name is wrong, a small model sends the same query again. Shown a whole corrected
query, it copies that.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from sqlglot import Dialect, exp
from sqlglot.errors import SqlglotError

from ponder.toolkits.query.schema import Schema, TableName, find, no_table, outline
from ponder.toolkits.spelling import nearest

INSTEAD = "If you meant this, run it: "
MAX_OUTLINES = 1500

# As SQLite, PostgreSQL, MySQL and DuckDB put it.
_NO_TABLE = re.compile(
    r"no such table: (.+)|^(?:\w+: )?relation \"(.+)\" does not exist|Table '(.+)' doesn't exist"
)
_NO_COLUMN = re.compile(
    r"(?:no such column:|has no column named) (.+)"
    r"|column (\S+|\".+?\") (?:of relation \S+ )?does not exist"
    r"|Unknown column '(.+?)' in"
    r'|(?:Referenced column|does not have a column named) "(.+?)"(?: |$)'
)

MAX_NODES = 500


def is_about_a_name(message: str) -> bool:
    return bool(_NO_TABLE.search(message) or _NO_COLUMN.search(message)) or _is_ambiguous(message)


def explain(message: str, used: list[TableName], tables: list[TableName], known: Schema) -> str:
    """Reword an error about a name, with the nearest ones.

    The query names `used` of all the `tables`, and `known` has the columns of some.
    """
    if table := _named(_NO_TABLE, message):
        return no_table(table, tables)
    if column := _named(_NO_COLUMN, message):
        return no_column(column, used, known)
    return f"{message.rstrip('.')}. Put its table before it, as in table.column."


def parsed(sql: str, dialect: str) -> exp.Expr | None:
    with suppress(SqlglotError, RecursionError):
        return Dialect.get_or_raise(dialect).parse(sql)[0]
    return None


def _is_ambiguous(message: str) -> bool:
    return "ambiguous" in message.lower()


def _named(pattern: re.Pattern[str], message: str) -> str | None:
    found = pattern.search(message)
    return found and found[found.lastindex or 0].partition(" - should this be")[0].strip('"')


def used_in(tree: exp.Expr | None, tables: list[TableName]) -> list[TableName]:
    named = tree.find_all(exp.Table) if tree else ()
    return [t for n in named for t in find(".".join(part.name for part in n.parts), tables)[:1]]


def no_column(written: str, used: list[TableName], known: Schema) -> str:
    name = written.rpartition(".")[2]
    own = {table: known[table] for table in used if table in known}

    if not used:
        return f"No column {written}. Name a table with FROM."
    if any(name in column.values for columns in own.values() for column in columns):
        return f"No column {written}. Write a value in single quotes: '{name}'."
    if name == written and any(c.name == name for columns in own.values() for c in columns):
        return f"No column {written} in that SELECT. Give it a FROM with the column's table."
    close = nearest(name, {column.name: 0 for columns in own.values() for column in columns})
    found = [(t, c) for n in close for t in own for c in own[t] if c.name == n]
    choices = [f"{t.sql}.{c.sql}" if len(known) > 1 else c.sql for t, c in found]
    parts = [f"No column {written}" + (f"; nearest: {', '.join(choices[:3])}." if close else ".")]
    others = [
        table.sql
        for table, columns in known.items()
        if table not in own and any(c.name.casefold() == name.casefold() for c in columns)
    ]
    if others:
        parts.append(f"It is in {', '.join(others)}, which the query does not join.")
    outlines = " ".join(outline(own).splitlines())
    if not close and 0 < len(outlines) <= MAX_OUTLINES:
        parts.append(f"Columns: {outlines}. Put text values in single quotes.")
    return " ".join(parts)


class _Unclear(Exception):
    """There is no telling what was meant."""


def suggest(tree: exp.Expr, schema: Schema, dialect: str) -> str | None:
    """The query with real names, and the joins that they need. None if that is no change."""
    if tree.find(exp.With) or sum(1 for _ in tree.walk()) > MAX_NODES:
        return None
    mended = tree.copy()
    try:
        selects: dict[int, _Select] = {}
        for node in list(mended.find_all(exp.Select)):  # the outer ones come first
            outer = selects.get(id(node.parent_select))
            selects[id(node)] = _Select(node, outer, schema, dialect)
            selects[id(node)].mend()
        return None if mended == tree else mended.sql(dialect)
    except (_Unclear, SqlglotError):
        return None


class _Select:
    def __init__(
        self, node: exp.Select, outer: _Select | None, schema: Schema, dialect: str
    ) -> None:
        self.node, self.outer, self.schema, self.dialect = node, outer, schema, dialect
        self.tables: dict[str, TableName] = {}  # by what the query calls each, in lower case
        self.spelling: dict[str, str] = {}

    def mend(self) -> None:
        joins = list(self.node.args.get("joins") or ())
        for clause in filter(None, [self.node.args.get("from_"), *joins]):
            self._add_written(clause.this)
        for join in joins:
            condition = join.args.get("on")
            if condition and not all(map(self._owners, condition.find_all(exp.Column))):
                own = join.this.alias_or_name.casefold()
                earlier = list(self.tables)[: list(self.tables).index(own)]
                join.set("on", self._link(own, earlier))
        columns = [c for c in self.node.find_all(exp.Column) if c.parent_select is self.node]
        columns = [c for c in columns if not (c.is_star or self._is_alias(c))]
        for column in columns:
            if not self._is_known(column):
                self._rename(column)
        for column in columns:  # only now, since a new join can make a name ambiguous
            if len(owners := self._owners(column)) > 1:
                column.set("table", self._identifier(self.spelling[owners[0]]))

    def _add_written(self, source: exp.Expr) -> None:
        if not isinstance(source, exp.Table):
            raise _Unclear
        written = ".".join(part.name for part in source.parts)
        if not (found := find(written, list(self.schema))):
            names = {table.sql: table for table in self.schema}
            found = [names[_best(written, list(names))] if len(names) != 1 else names.popitem()[1]]
            real = exp.to_table(found[0].sql, dialect=self.dialect)
            for column in self.node.find_all(exp.Column):
                if not source.alias and column.table.casefold() == source.name.casefold():
                    column.set("table", real.this.copy())
            source.set("this", real.this)
            source.set("db", real.args.get("db"))
        self._add(found[0], (source.args.get("alias") or source).this.sql(self.dialect))

    def _add(self, table: TableName, called: str) -> str:
        key = self._identifier(called).name.casefold()
        self.tables[key], self.spelling[key] = table, called
        return key

    def _owners(self, column: exp.Column) -> list[str]:
        keys = [key for key in self.tables if column.table.casefold() in ("", key)]
        return [key for key in keys if self._has(self.tables[key], column.name)]

    def _has(self, table: TableName, name: str) -> bool:
        return any(column.name.casefold() == name.casefold() for column in self.schema[table])

    def _is_known(self, column: exp.Column) -> bool:
        return bool(self._owners(column) or (self.outer and self.outer._is_known(column)))

    def _is_alias(self, column: exp.Column) -> bool:
        aliases = {each.alias.casefold() for each in self.node.expressions}
        return not column.table and column.name.casefold() in aliases

    def _rename(self, column: exp.Column) -> None:
        """In order: the name in another joined table, a longer form of it, the name in a table
        that can be joined, and the nearest name."""
        name, named = column.name.casefold(), column.table.casefold()
        keys = sorted(self.tables, key=lambda key: key != named)
        own = {c.sql: (key, c) for key in reversed(keys) for c in self.schema[self.tables[key]]}
        exact = [sql for sql, (_, c) in own.items() if c.name.casefold() == name]
        longer = [sql for sql, (_, c) in own.items() if name in c.name.casefold()]
        if not longer and (key := self._join_owner(name, _side(column))):
            column.set("table", self._identifier(self.spelling[key]))
            return
        chosen = _best(name, exact or longer or list(own))
        column.set("this", self._identifier(chosen))
        if named:
            column.set("table", self._identifier(self.spelling[own[chosen][0]]))

    def _join_owner(self, name: str, side: str | None) -> str | None:
        """Join the closest table that has this column, along foreign keys."""
        paths: list[list[TableName]] = [[table] for table in self.tables.values()]
        seen = set(self.tables.values())
        for path in paths:
            if self._has(path[-1], name):
                for table in path[1:]:
                    source, earlier = exp.to_table(table.sql, dialect=self.dialect), [*self.tables]
                    key = self._add(table, source.this.sql(self.dialect))
                    join = exp.Join(this=source, on=self._link(key, earlier), side=side)
                    self.node.append("joins", join)
                return list(self.tables)[-1]
            near = [t for t in self.schema if t not in seen and any(self._keys(t, path[-1]))]
            seen.update(near)
            paths += [[*path, table] for table in near]
        return None

    def _link(self, key: str, others: Sequence[str]) -> exp.Expr:
        for other in others:
            for own, theirs in self._keys(self.tables[key], self.tables[other]):
                sql = f"{self.spelling[other]}.{theirs} = {self.spelling[key]}.{own}"
                return exp.condition(sql, dialect=self.dialect)
        raise _Unclear

    def _keys(self, one: TableName, other: TableName) -> Iterator[tuple[str, str]]:
        """The pairs of columns by which two tables refer to each other."""
        for column in self.schema[one]:
            yield from ((column.sql, name) for to, name in column.references if to == other)
        for column in self.schema[other]:
            yield from ((name, column.sql) for to, name in column.references if to == one)

    def _identifier(self, sql: str) -> exp.Identifier:
        return exp.parse_identifier(sql, dialect=self.dialect)


def _side(column: exp.Column) -> str | None:
    """`IS NULL` asks for the rows that have no partner, which an inner join would drop."""
    return "LEFT" if isinstance(column.parent, exp.Is) else None


def _best(name: str, names: Sequence[str]) -> str:
    if not (close := nearest(name, names, 1)):
        raise _Unclear
    return close[0]
