"""A query as DuckDB's own parser sees it, so that what is checked is what will run."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from ponder.core.errors import ToolError
from ponder.toolkits.data.duck import Connection

MAX_QUERY_CHARS = 100_000
AVERAGE_SCALE = 12
_GENERATORS = {"range", "generate_series", "unnest", "json_each"}

Node = dict[str, Any]


class Statement:
    """One SELECT, or a `ToolError`. The database is read-only and locked whatever passes here."""

    def __init__(self, db: Connection, sql: str) -> None:
        if len(sql) > MAX_QUERY_CHARS:
            raise ToolError(f"The query is longer than {MAX_QUERY_CHARS:,} characters.")
        self.sql = sql
        self._tree = _parse(db, sql)
        self._nodes = list(_walk(self._tree))
        for node in self._of("TABLE_FUNCTION"):
            if (name := node["function"].get("function_name")) not in _GENERATORS:
                raise ToolError(f"{name}() is not available. Select from a table by its name.")

    @property
    def tables(self) -> list[str]:
        return list(dict.fromkeys(node["table_name"] for node in self._of("BASE_TABLE")))

    @property
    def defined(self) -> set[str]:
        """The names that WITH clauses define, in lower case."""
        entries = (entry for n in self._nodes for entry in n.get("cte_map", {}).get("map", ()))
        return {entry["key"].lower() for entry in entries}

    @property
    def aliases(self) -> set[str]:
        return {str(node["alias"]).lower() for node in self._nodes if node.get("alias")}

    @property
    def has_star(self) -> bool:
        return any(self._of("STAR"))

    @property
    def texts(self) -> list[str]:
        """The string literals."""
        literals = (node.get("literal", {}) for node in self._of("VALUE_CONSTANT"))
        return list(dict.fromkeys(v["text"] for v in literals if v.get("kind") == "STRING"))

    @property
    def columns(self) -> set[str]:
        """The columns that are named, in lower case."""
        return {node["column_names"][-1].lower() for node in self._of("COLUMN_REF")}

    def equated(self, text: str) -> set[str]:
        """The columns that stand in `column = 'text'`, in lower case."""
        return {
            node["left"]["column_names"][-1].lower()
            for node in self._of("COMPARE_EQUAL")
            if node["left"]["type"] == "COLUMN_REF"
            and node["right"].get("literal", {}).get("text") == text
        }

    def with_exact_averages(self, db: Connection, decimals: set[str]) -> str:
        """The query, averaging these columns as decimals. DuckDB's `avg` gives a float."""
        averages = [node for node in self._nodes if _averages(node, decimals)]
        if not averages:
            return self.sql
        template = _parse(db, f"SELECT decimal_average(x::DECIMAL(38, {AVERAGE_SCALE}))")
        [exact] = template["statements"][0]["node"]["select_list"]
        for node in averages:
            cast = exact["arguments"][0]["expression"] | {
                "child": node["arguments"][0]["expression"]
            }
            node["arguments"][0]["expression"] = cast
            node |= {key: exact[key] for key in ("function_name", "qualified_name") if key in node}
        rebuilt = db.execute("SELECT json_deserialize_sql(?)", [json.dumps(self._tree)])
        return str(rebuilt.fetchall()[0][0])

    def _of(self, kind: str) -> Iterator[Node]:
        return (node for node in self._nodes if node.get("type") == kind)


def _parse(db: Connection, sql: str) -> Node:
    [(text,)] = db.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    try:
        tree: Node = json.loads(text)
    except RecursionError as error:
        raise ToolError("The query is nested too deeply. Simplify it.") from error
    if tree.get("error_type") == "parser":
        hint = ' Put names in "double quotes".' if "`" in sql or "[" in sql else ""
        raise ToolError(f"{tree['error_message'].splitlines()[0]}.{hint}")
    if tree["error"] or len(tree["statements"]) != 1:
        raise ToolError("The tables are read-only. Send exactly one SELECT statement.")
    return tree


def _walk(tree: Any) -> Iterator[Node]:
    pending = [tree]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield item
            pending.extend(reversed(item.values()))
        elif isinstance(item, list):
            pending.extend(reversed(item))


def _averages(node: Node, decimals: set[str]) -> bool:
    """Whether this is the average of a decimal column, or of sums and products with one."""
    if node.get("function_name") not in ("avg", "mean") or len(node.get("arguments", ())) != 1:
        return False
    inside = list(_walk(node["arguments"]))
    functions = {n["function_name"] for n in inside if "function_name" in n}
    columns = {n["column_names"][-1].lower() for n in inside if n.get("type") == "COLUMN_REF"}
    exact = functions <= {"+", "-", "*", "abs", "round", "sum", "to_number"}
    return exact and bool(columns & decimals or "to_number" in functions)
