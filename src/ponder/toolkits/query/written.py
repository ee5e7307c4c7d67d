"""Ask a model for a query, and take the wrapping off what it writes."""

import re

# Left to itself, a small model fetches the rows and then gets the arithmetic wrong.
ADVICE = "Make the query compute the answer itself, with COUNT, SUM, AVG or ORDER BY."

_LABEL = re.compile(r"(?:sql ?query|sql|query)\s*:", re.IGNORECASE)
_FENCE_LANGUAGE = re.compile(
    r"(?:[a-z]*sql|sqlite3?|postgres|mariadb|duckdb|text)(?=\s)", re.IGNORECASE
)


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
