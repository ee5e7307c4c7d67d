"""Build the SQL for the tools that search, filter and aggregate."""

from __future__ import annotations

import re
import unicodedata
from contextlib import suppress
from datetime import datetime
from typing import Literal

from ponder.core.errors import ToolError
from ponder.toolkits.data.duck import literal, quote, shown
from ponder.toolkits.data.misses import way_round
from ponder.toolkits.data.names import plain_names, schema_of
from ponder.toolkits.data.results import Column, Table
from ponder.toolkits.query.offers import no_column

Operator = Literal["=", "!=", ">", "<", ">=", "<=", "contains"]
Function = Literal["count", "sum", "avg", "min", "max", "distinct"]

_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


def find_column(table: Table, name: str) -> Column:
    for spelling in (name, name.strip("\"'` ")):
        for column in table.columns:
            if spelling.lower() in (column.name.lower(), quote(column.name).lower()):
                return column
    plain = plain_names([table], columns_only=True)
    for column in table.columns:
        if plain.get(column.name) == name.lower():
            return column
    known = schema_of([table])
    raise ToolError(no_column(name[:100], list(known), known))


def search(table: Table, text: str, column: str | None) -> str:
    if not text.strip():
        raise ToolError("Give some text to search for.")
    columns = [find_column(table, column)] if column else table.columns
    cells = ", ".join(quote(found.name) for found in columns)
    return _contains(cells if len(columns) == 1 else f"concat_ws(chr(31), {cells})", text)


def comparison(column: Column, op: Operator, value: str) -> str:
    name = quote(column.name)
    if op == "contains":
        return _contains(name, value)
    if op in ("=", "!=") and (not value or (not column.is_text and value.lower() == "null")):
        return f"{name} IS NULL" if op == "=" else f"{name} IS NOT NULL"
    if op not in ("=", "!="):
        _require_order(column)
        if column.is_text and _NUMBER.fullmatch(value):  # such as months written 01 to 12
            return f"TRY_CAST({name} AS DOUBLE) {op} {value}"
    operand = _operand(column, value.strip()) if not column.is_text else _text(value)
    if column.type.startswith("TIMESTAMP") and operand.startswith("DATE"):
        name += "::DATE"  # a day means the whole of that day
    return f"{name} {'IS DISTINCT FROM' if op == '!=' else op} {operand}"


def aggregate(
    table: Table, function: Function, column: str | None, where: str | None, group_by: str | None
) -> str:
    target = find_column(table, column) if column and column != "*" else None
    groups = [quote(found.name) for found in _groups(table, group_by)]
    where = re.sub(r"(?i)^\s*where\b", "", where or "").strip().removesuffix(";")
    if function == "distinct" and target:
        groups, value = list(dict.fromkeys([*groups, quote(target.name)])), "count(*) AS count"
    else:
        value = _measure(function, target)
    sql = f"SELECT {', '.join([*groups, value])} FROM {quote(table.name)}"
    if where:  # the line break ends any comment in the model's condition
        sql += f" WHERE ({where}\n)" if "--" in where else f" WHERE ({where})"
    return f"{sql} GROUP BY ALL ORDER BY ALL" if groups else sql


def _groups(table: Table, group_by: str | None) -> list[Column]:
    if not group_by:
        return []
    with suppress(ToolError):  # a name may have a comma in it
        return [find_column(table, group_by)]
    return [find_column(table, name) for name in group_by.split(",")]


def _measure(function: Function, column: Column | None) -> str:
    if column is None:
        if function != "count":
            raise ToolError(f"{function} needs a column.")
        return "count(*) AS count"
    if function != "count":
        _require_order(column)
    if function in ("sum", "avg") and not column.is_number:
        raise ToolError(f"{function} needs numbers, but {quote(column.name)} is {column.type}.")
    return f"{function}({quote(column.name)})"


def _require_order(column: Column) -> None:
    """Refuse to order a column that was left as text, where 9 would sort after 10."""
    if column.in_doubt:
        raise ToolError(f"{column.say(column.warning)} {way_round(column)}")


def _contains(cell: str, text: str) -> str:
    def folded(sql: str) -> str:
        return f"lower(strip_accents({sql}))"

    return f"contains({folded(cell + '::VARCHAR')}, {folded(_text(text))})"


def _text(value: str) -> str:
    return literal(unicodedata.normalize("NFC", value).replace("\u00a0", " "))


def _operand(column: Column, value: str) -> str:
    if column.is_number:
        if _NUMBER.fullmatch(value):
            return value
        raise ToolError(f"{quote(column.name)} holds numbers. Write {shown(value)} like 1234.5.")
    if not column.type.startswith(("DATE", "TIMESTAMP")):
        return literal(value)
    try:
        moment = datetime.fromisoformat(value)
    except ValueError as error:
        problem = f"{quote(column.name)} holds dates. Write {shown(value)} like 2024-01-31."
        raise ToolError(problem) from error
    if len(value) <= len("2024-01-31"):
        return f"DATE '{moment.date()}'"
    return f"{'TIMESTAMPTZ' if moment.tzinfo else 'TIMESTAMP'} '{moment}'"
