"""A way to read a column's text."""

from __future__ import annotations

from dataclasses import dataclass

from ponder.toolkits.csv.names import literal


@dataclass(frozen=True)
class Reading:
    """`sql` gives a cell's value, or NULL for a cell that this reading does not account for."""

    type: str
    sql: str
    note: str = ""
    """What was done to the text."""
    warning: str = ""
    """What could make an answer wrong."""
    unit: str = ""


def matches(cell: str, pattern: str) -> str:
    return f"regexp_full_match({cell}, {literal(pattern)})"
