"""The table allow-list."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from sqlglot import Dialect, exp

from ponder.core.errors import ToolError, UsageError
from ponder.toolkits.spelling import nearest
from ponder.toolkits.sql.guard import unknown_function
from ponder.toolkits.sql.source import TableName


class AllowList:
    """Names are `table` or `schema.table`, and match as they would in the database."""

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
