"""Picking values out of JSON with JMESPath."""

from __future__ import annotations

import json
from typing import Any

import jmespath  # type: ignore[import-untyped]
from jmespath.visitor import TreeInterpreter  # type: ignore[import-untyped]

from ponder.core.errors import ToolError
from ponder.tools import tool

MAX_DATA = 1_000_000
MAX_QUERY = 1000
MAX_BUILT = 20_000_000

_EXAMPLES = "Examples: items[0].name, items[?price > `10`].name, sum(items[].price)"


@tool(repeatable=True, category="json")
def json_query(data: str | dict[str, Any] | list[Any], query: str) -> Any:
    """Pick values from JSON with a JMESPath query, such as items[].name."""
    try:
        text = data if isinstance(data, str) else json.dumps(data)
        if len(text) > MAX_DATA or len(query) > MAX_QUERY:
            raise ToolError(f"The limit is {MAX_DATA:,} characters of data, {MAX_QUERY} of query.")
        document = json.loads(text.removeprefix("\N{BYTE ORDER MARK}"))
        path = query.strip().removeprefix("$").removeprefix(".") or "@"  # JSONPath and jq habits
        found = _Bounded().visit(jmespath.compile(path).parsed, document)
    except json.JSONDecodeError as error:
        raise ToolError(f"The data is not JSON: {error}.") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise ToolError(f"Bad query: {str(error)[:300]}\n{_EXAMPLES}") from None
    except RecursionError:
        raise ToolError("The data or the query is nested too deeply.") from None
    if found is None:
        raise ToolError(f"That is null or missing. {_top_level(document)}")
    return found


class _Bounded(TreeInterpreter):  # type: ignore[misc]
    """Counts what a query builds, since `[@, @] | [@, @] | ...` doubles at every step."""

    built = 0

    def visit(self, node: dict[str, Any], value: Any) -> Any:
        if node["type"] == "function_expression" and node["value"] == "join":
            self._count_join(*(self.visit(child, value) for child in node["children"]))
        result = super().visit(node, value)
        if node["type"] in ("multi_select_list", "multi_select_dict", "function_expression"):
            for part in result.values() if isinstance(result, dict) else _as_list(result):
                self._count(len(json.dumps(part)))
        return result

    def _count_join(self, glue: Any, items: Any) -> None:
        self._count(len(str(glue)) * len(_as_list(items)))

    def _count(self, size: int) -> None:
        self.built += size
        if self.built > MAX_BUILT:
            raise ToolError("The query builds too large a result.")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _top_level(document: Any) -> str:
    if isinstance(document, dict):
        return f"The top-level keys are: {', '.join(document)[:500]}"
    return "The data is a list: start with [0] or []." if isinstance(document, list) else ""
