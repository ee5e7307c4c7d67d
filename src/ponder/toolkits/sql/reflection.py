"""Read a database's tables, columns, keys and comments."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from sqlalchemy import Connection, Inspector, inspect, text
from sqlalchemy.engine.reflection import ObjectKind
from sqlalchemy.types import NullType, TypeEngine
from sqlglot import exp
from sqlglot.errors import SqlglotError

from ponder.toolkits.query.schema import Column, TableName

_SYSTEM_SCHEMAS = {"information_schema", "performance_schema", "mysql", "sys"}
_KEEPS_CASE = {"sqlite", "mysql", "mariadb", "mssql"}
_PARTITIONS = text(
    "SELECT nspname, relname FROM pg_catalog.pg_class JOIN pg_catalog.pg_namespace AS n "
    "ON n.oid = relnamespace WHERE relispartition"
)
_COMMENTED = re.compile(r"""^[ \t,]*("[^"]+"|\S+)(?:'[^'\n]*'|[^'\n])*?--(.*)""", re.MULTILINE)
_DEFINITION = text("SELECT sql FROM sqlite_master WHERE type = 'table' AND name = :name")


def read_tables(connection: Connection) -> list[TableName]:
    """Every table and view, by name alone, with the default schema's first."""
    inspector = inspect(connection)
    found = []
    for schema in _schemas(inspector):
        names = inspector.get_table_names(schema) + inspector.get_view_names(schema)
        with suppress(NotImplementedError):
            names += inspector.get_materialized_view_names(schema)
        found += [_table_name(connection, schema, name) for name in sorted(names)]
    if connection.dialect.name != "postgresql":
        return found
    # A partition's rows are its parent's too, so listing both invites counting them twice.
    partitions = {_table_name(connection, *row) for row in connection.execute(_PARTITIONS)}
    return [table for table in found if table not in partitions]


def read_columns(table: TableName, connection: Connection) -> list[Column]:
    inspector = inspect(connection)
    primary = inspector.get_pk_constraint(table.name, table.schema)["constrained_columns"]
    references = defaultdict(list)
    for key in inspector.get_foreign_keys(table.name, table.schema):
        target = _table_name(connection, key["referred_schema"], key["referred_table"])
        for own, other in zip(key["constrained_columns"], key["referred_columns"], strict=False):
            references[own].append((target, _quoted(connection, other)))
    checked, written = dict(_checked_values(inspector, table)), _sqlite_comments(connection, table)
    return [
        Column(
            name=column["name"],
            sql=_quoted(connection, column["name"]),
            type=_type_name(connection, column["type"]),
            primary=column["name"] in primary,
            references=references[column["name"]],
            values=_enum_values(column["type"]) or checked.get(column["name"].lower(), []),
            comment=column.get("comment") or written.get(column["name"], ""),
        )
        for column in inspector.get_columns(table.name, table.schema)
    ]


def read_comment(table: TableName, connection: Connection) -> str:
    if not connection.dialect.supports_comments:
        return ""
    return inspect(connection).get_table_comment(table.name, table.schema)["text"] or ""


def read_words(connection: Connection) -> dict[TableName, list[str]]:
    """Every table's comments and column names, in a few queries however many tables there are."""
    inspector, words = inspect(connection), defaultdict[TableName, list[str]](list)
    # Only SQLite keeps views that are broken, and one would fail the rest.
    kind = ObjectKind.TABLE if connection.dialect.name == "sqlite" else ObjectKind.ANY
    for schema in _schemas(inspector):
        for (_, name), columns in inspector.get_multi_columns(schema, kind=kind).items():
            said = [f"{column['name']} {column.get('comment') or ''}" for column in columns]
            words[_table_name(connection, schema, name)] += said
        if connection.dialect.supports_comments:
            for (_, name), comment in inspector.get_multi_table_comment(schema, kind=kind).items():
                words[_table_name(connection, schema, name)].append(comment["text"] or "")
    return words


def _enum_values(kind: TypeEngine[object]) -> list[str]:
    return list(getattr(getattr(kind, "item_type", kind), "enums", ()))


def _checked_values(inspector: Inspector, table: TableName) -> Iterator[tuple[str, list[str]]]:
    """The columns that a `CHECK (column IN (...))` makes enums of, with their values."""
    dialect = {"postgresql": "postgres", "sqlite": "sqlite"}.get(inspector.dialect.name, "mysql")
    with suppress(NotImplementedError):
        for check in inspector.get_check_constraints(table.name, table.schema):
            test = _parsed(check["sqltext"], dialect).unnest()
            is_any = isinstance(test, exp.EQ) and isinstance(test.expression, exp.Any)
            if isinstance(test, exp.In) or is_any:  # the second is how PostgreSQL stores it
                columns = list(test.find_all(exp.Column))
                values = [value.name for value in test.find_all(exp.Literal, bfs=False)]
                if len(columns) == 1 and not test.this.find(exp.Literal):
                    yield columns[0].name.lower(), values


def _sqlite_comments(connection: Connection, table: TableName) -> dict[str, str]:
    """SQLite has no COMMENT, but it keeps the comments that were written in CREATE TABLE."""
    if connection.dialect.name != "sqlite":
        return {}
    sql = connection.execute(_DEFINITION, {"name": table.name}).scalar() or ""
    return {name.strip('"`[]'): said for name, said in _COMMENTED.findall(sql)}


def _parsed(sql: str, dialect: str) -> exp.Expr:
    with suppress(SqlglotError):
        return exp.condition(sql, dialect=dialect)
    return exp.Null()


def _schemas(inspector: Inspector) -> list[str | None]:
    default = inspector.default_schema_name
    if default and inspector.dialect.name in ("mysql", "mariadb"):
        return [None]  # there, another schema is another database
    others = [s for s in inspector.get_schema_names() if s.lower() not in _SYSTEM_SCHEMAS]
    return [None, *(s for s in others if s != default)] if default else [*others]


def _table_name(connection: Connection, schema: str | None, name: str) -> TableName:
    schema = None if schema == connection.dialect.default_schema_name else schema
    parts = [_quoted(connection, part) for part in (schema, name) if part]
    return TableName(name, schema, ".".join(parts))


def _quoted(connection: Connection, name: str) -> str:
    preparer = connection.dialect.identifier_preparer
    probe = name.lower() if connection.dialect.name in _KEEPS_CASE else name
    if probe and preparer.quote(probe) == probe:
        return name
    close = preparer.final_quote  # the preparer's own quoting also doubles `%`, for the driver
    return preparer.initial_quote + name.replace(close, close * 2) + close


def _type_name(connection: Connection, kind: TypeEngine[object]) -> str:
    if getattr(kind, "enums", None):
        return "enum"  # its values are listed apart
    return "" if isinstance(kind, NullType) else kind.compile(connection.dialect)
