"""Tables and columns, as SQLAlchemy finds them."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress

from sqlalchemy import Connection, Inspector, inspect
from sqlalchemy.types import NullType, TypeEngine

from ponder.toolkits.sql.source import Column, TableName

_SYSTEM_SCHEMAS = {"information_schema", "performance_schema", "mysql", "sys"}
_KEEPS_CASE = {"sqlite", "mysql", "mariadb", "mssql"}


def tables(connection: Connection) -> list[TableName]:
    """Every table and view, by name alone, with the default schema's first."""
    inspector = inspect(connection)
    found = []
    for schema in _schemas(inspector):
        names = inspector.get_table_names(schema) + inspector.get_view_names(schema)
        with suppress(NotImplementedError):
            names += inspector.get_materialized_view_names(schema)
        found += [_table_name(connection, schema, name) for name in sorted(names)]
    return found


def columns(table: TableName, connection: Connection) -> list[Column]:
    inspector = inspect(connection)
    primary = inspector.get_pk_constraint(table.name, table.schema)["constrained_columns"]
    references = defaultdict(list)
    for key in inspector.get_foreign_keys(table.name, table.schema):
        target = _table_name(connection, key["referred_schema"], key["referred_table"])
        for own, other in zip(key["constrained_columns"], key["referred_columns"], strict=False):
            references[own].append((target, _quoted(connection, other)))
    return [
        Column(
            name=column["name"],
            sql=_quoted(connection, column["name"]),
            type=_type_name(connection, column["type"]),
            primary=column["name"] in primary,
            references=references[column["name"]],
        )
        for column in inspector.get_columns(table.name, table.schema)
    ]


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
    return "" if isinstance(kind, NullType) else kind.compile(connection.dialect)
