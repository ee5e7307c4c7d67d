"""DuckDB, without the defaults that let it fetch extensions and see Python variables."""

from __future__ import annotations

from pathlib import Path

from ponder.core.extras import needs

with needs("data"):
    import duckdb
    from duckdb import DuckDBPyConnection as Connection

__all__ = ["Connection", "connect", "duckdb", "reason", "stacked"]


def connect(path: Path | None = None, **settings: str) -> Connection:
    off = ("autoinstall_known_extensions", "autoload_known_extensions")
    config = dict.fromkeys((*off, "python_enable_replacements"), "false") | settings
    connection = duckdb.connect(path or ":memory:", config={**config})
    connection.execute("SET enable_progress_bar = false; SET GLOBAL TimeZone = 'UTC'")
    return connection


def stacked(select: str) -> str:
    """A query's cells as rows of `name` and `value`, without the NULLs.

    On a wide table, one aggregate over these takes far less time and memory than one a column.
    """
    return f"(UNPIVOT ({select}) ON COLUMNS(*)) AS cells(name, value)"


def reason(error: Exception) -> str:
    """The first line of DuckDB's message. The rest repeats the query, or lists overloads."""
    return str(error).partition("\n")[0].split(" Error: ", 1)[-1][:300]
