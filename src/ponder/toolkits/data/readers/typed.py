"""Read sources whose columns have types already: SQLite files and data frames."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from ponder.toolkits.data.readers.cells import Bench, Cells
from ponder.toolkits.data.readers.file import CSVFile, Unreadable
from ponder.toolkits.data.readers.records import extracted, objects_in, write_lines

_TABLES = (
    "SELECT name FROM sqlite_master WHERE type = 'table' AND substr(name, 1, 7) <> 'sqlite_' "
    "AND sql NOT LIKE 'CREATE VIRTUAL%' ORDER BY rowid"
)
_KEYS = """
    SELECT k."from", k."table", coalesce(k."to", p.name) FROM pragma_foreign_key_list(?) AS k
    LEFT JOIN pragma_table_info(k."table") AS p ON p.pk = k.seq + 1"""
_TO_INFER = re.compile("DATE|TIME|INT|NUM|DEC|REAL|FLOA|DOUB|MONEY", re.IGNORECASE)


def is_frame(value: object) -> bool:
    """Whether this is a pandas, Polars or Arrow table. None of them is imported to tell."""
    is_lazy = hasattr(value, "collect_schema")
    return is_lazy or (hasattr(value, "__arrow_c_stream__") and hasattr(value, "columns"))


def read_frame(bench: Bench, frame: Any, file: CSVFile) -> Cells:
    if hasattr(frame, "reset_index"):
        # A pandas index holds data if it has a name or labels, as after `groupby` or `describe`.
        is_data = any(frame.index.names) or frame.index.dtype.kind not in "iu"
        frame = frame.reset_index(drop=not is_data, allow_duplicates=True)
        names = [" ".join(map(str, n)) if isinstance(n, tuple) else str(n) for n in frame.columns]
        frame = frame.set_axis([f"c{at}" for at in range(len(names))], axis="columns")
        found = bench.db.from_df(frame)
    else:
        frame = frame.lazy().collect() if hasattr(frame, "collect_schema") else frame
        names = frame.column_names if hasattr(frame, "column_names") else frame.columns
        # Given a Polars frame itself, and not its stream, DuckDB would need PyArrow.
        found = bench.db.from_arrow(frame.__arrow_c_stream__())
    # Categories are compared and searched as any other text.
    types = ["VARCHAR" if kind.id in ("enum", "null") else str(kind) for kind in found.types]
    cells = ", ".join(f"#{at + 1}::{kind} AS c{at}" for at, kind in enumerate(types))
    copy = f"frame{bench.new_path().name}"  # a stream can be read only once
    found.query("given", f"CREATE TEMP TABLE {copy} AS SELECT {cells} FROM given")
    return Cells(copy, names, file, {"format": "data frame"}, types=dict(enumerate(types)))


def read_sqlite(bench: Bench, path: Path, file: CSVFile) -> list[Cells]:
    """Copy the tables with Python's own driver, since DuckDB's would have to be downloaded."""
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
            db.text_factory = partial(str, encoding="utf-8", errors="replace")
            db.execute("BEGIN")  # all tables as of one moment
            tables = [_copied(bench, db, name, file) for (name,) in db.execute(_TABLES).fetchall()]
    except sqlite3.Error as error:
        raise Unreadable(f"{error}.") from error
    if not tables:
        raise Unreadable("it has no tables.")
    return tables


def _copied(bench: Bench, db: sqlite3.Connection, table: str, file: CSVFile) -> Cells:
    declared = dict(db.execute("SELECT name, type FROM pragma_table_xinfo(?)", [table]))
    rows = db.execute("""SELECT * FROM "{}" """.format(table.replace('"', '""')))
    names = [column[0] for column in rows.description]
    shapes: set[tuple[type, ...]] = set()

    def watched() -> Iterator[tuple[Any, ...]]:  # a column can hold any type, whatever it declares
        for row in rows:
            shapes.add(tuple(map(type, row)))
            yield row

    objects = objects_in(write_lines(bench, watched()))
    held = [{shape[at] for shape in shapes} - {type(None)} for at in range(len(names))]
    types = {at: kind for at, name in enumerate(names) if (kind := _type(held[at], declared[name]))}
    casts = {at: "unhex({})" if kind == "BLOB" else f"{{}}::{kind}" for at, kind in types.items()}
    places = {name.lower(): at for at, name in enumerate(names)}
    keys = db.execute(_KEYS, [table])
    return Cells(
        extracted(objects, [f"/{at}" for at in range(len(names))], casts),
        names,
        file,
        {"format": "SQLite"},
        part=table,
        types=types,
        pointed={at for at, kinds in enumerate(held) if float in kinds},
        references={places[own.lower()]: (other, key) for own, other, key in keys if key},
    )


def _type(held: set[type], declared: str) -> str | None:
    """A column's type, or None to infer it: for exact decimals, for dates, and for mixtures."""
    if held == {bytes}:
        return "BLOB"
    if held == {int} or (not held and "INT" in declared.upper()):
        return "BIGINT"
    return "VARCHAR" if held <= {str} and not _TO_INFER.search(declared) else None
