"""The result of a query, and how a model reads it."""

from __future__ import annotations

import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from ponder.core.codec import as_text

MAX_BLOB_BYTES = 32


@dataclass(frozen=True)
class QueryResult:
    """The result of a query: the SQL that ran, and its columns and rows.

    `truncated` is true if the query had more rows than the toolkit's limit.
    """

    sql: str
    columns: list[str]
    rows: list[list[Any]]
    truncated: bool = False

    def for_model(self) -> str:
        """Format the rows as the text that the model reads."""
        lines = [" | ".join(map(show_cell, row)) for row in [self.columns, *self.rows]]
        count = len(self.rows)
        if self.truncated:
            lines.append(f"(only the first {count}; there are more rows, so filter or aggregate)")
        elif count != 1:  # under a single figure, a small model takes "1 row" for the answer
            lines.append(f"({count} rows)")
        return "\n".join(lines)


def show_cell(value: Any) -> str:
    """Format a value on one line. Text is quoted only if it would otherwise be ambiguous."""
    match value:
        case None:
            return "NULL"
        case Decimal():
            return format(value, "f")
        case bytes() | bytearray() | memoryview():
            return f"x'{value.hex()}'" if len(value) <= MAX_BLOB_BYTES else f"<{len(value)} bytes>"
        case str() if value in ("", "NULL") or value != value.strip() or _breaks_a_row(value):
            return json.dumps(value, ensure_ascii=False)
    return as_text(value)


def _breaks_a_row(text: str) -> bool:
    return "|" in text or text.startswith('"') or not text.isprintable()
