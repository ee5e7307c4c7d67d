"""Whole results, for what is not read by a model: a script, a chart or an export."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TypeVar

from ponder.core.errors import ToolError
from ponder.toolkits.query.result import QueryResult

R = TypeVar("R", bound=QueryResult)

FIRST_ROWS = 5_000
"""What is fetched before the width of a row is known."""
MAX_SCRIPT_ROWS = 100_000
MAX_FILE_ROWS = 1_000_000
MAX_CELLS = 10_000_000

FOR_SCRIPT: ContextVar[bool] = ContextVar("for_script", default=False)
"""Whether the tool that is running was called by a script, which must get all rows or none."""


def room(first: QueryResult, most: int) -> int:
    """How many rows may be fetched of a result that begins like this."""
    return min(most, MAX_CELLS // len(first.columns))


def whole(result: R) -> R:
    if result.truncated:
        raise ToolError(
            f"The result has more than {len(result.rows):,} rows, which is the limit. "
            "Filter or aggregate it, or select fewer columns."
        )
    return result
