"""How a column's text becomes values."""

from __future__ import annotations

from dataclasses import dataclass

from ponder.toolkits.csv.names import literal


@dataclass(frozen=True)
class Cast:
    """`sql` gives a cell's value, or NULL for a cell that this cast does not account for."""

    type: str
    sql: str
    note: str = ""
    """What was done to the text."""
    warning: str = ""
    """What could make an answer wrong."""
    unit: str = ""


def matches(cell: str, pattern: str) -> str:
    return f"regexp_full_match({cell}, {literal(pattern)})"
