"""What the SQL and CSV toolkits share: cleaning up a model's query, and showing its result."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from ponder.core.codec import as_text

MAX_BLOB_BYTES = 32

# Left to itself, a small model fetches the rows and then gets the arithmetic wrong.
ADVICE = "Make the query compute the answer itself, with COUNT, SUM, AVG or ORDER BY."
INSTEAD = "If you meant this, run it: "

_LABEL = re.compile(r"(?:sql ?query|sql|query)\s*:", re.IGNORECASE)
_FENCE_LANGUAGE = re.compile(
    r"(?:[a-z]*sql|sqlite3?|postgres|mariadb|duckdb|text)(?=\s)", re.IGNORECASE
)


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


def unwrap_sql(text: str) -> str:
    """Remove any code fence, outer quotes or `SQLQuery:` label that a model put around SQL."""
    text = text.strip()
    for _ in range(4):  # wrappers come in any order, but never many
        text = _unwrap_once(text).strip()
    return text


def _unwrap_once(text: str) -> str:
    if label := _LABEL.match(text):
        return text[label.end() :].partition("\nSQLResult:")[0]
    before, fence, inside = text.partition("```")
    if fence and (not before or before.rstrip().endswith(":")):
        language = _FENCE_LANGUAGE.match(inside)
        inside = inside[language.end() if language else 0 :]
        return inside.rpartition("```")[0] or inside
    # No statement begins with a quote, so one in that place is never a part of the SQL.
    quoted = text.removesuffix(";")
    if len(quoted) > 1 and quoted[0] == quoted[-1] and quoted[0] in "\"'`":
        return quoted[1:-1]
    return text
