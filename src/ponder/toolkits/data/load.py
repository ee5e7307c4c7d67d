"""Load a table's cells into DuckDB with their types, and describe the result.

Types are judged from the first rows and checked on every cell as it loads. A cell that does not
fit stops the load; such cells are then added to the evidence, and the load starts again.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ponder.toolkits.data.columns import Evidence, as_text, read_columns
from ponder.toolkits.data.duck import (
    Cast,
    Connection,
    column_names,
    duckdb,
    quote,
    reason,
    stacked,
    tidy_name,
)
from ponder.toolkits.data.labels import with_labels
from ponder.toolkits.data.readers.cells import Cells
from ponder.toolkits.data.readers.file import Unreadable
from ponder.toolkits.data.results import Column, Table
from ponder.toolkits.data.rows import REPEATS, RESET, Rows
from ponder.toolkits.data.totals import find_totals

SAMPLE_ROWS = 1_000
MAX_ROUNDS = 6
_MISFIT = "a cell does not fit its column"


@dataclass(frozen=True)
class Loaded:
    cells: Cells
    """As they were read in the end."""
    table: Table
    totals: Table | None
    """Its rows of totals, which are stored under its own name with `_totals` after it."""


def load(db: Connection, cells: Cells, target: str) -> Loaded:
    """Store the cells as the table `target`."""
    try:
        return _Loader(db, cells, target).load()
    except duckdb.InvalidInputException:  # an irregular row, somewhere
        if cells.careful is None:
            raise
        return _Loader(db, cells.careful(), target).load()


class _Loader:
    def __init__(self, db: Connection, cells: Cells, target: str) -> None:
        self.db, self.cells, self.target = db, cells, target
        self.names = column_names(cells.header)
        chosen = cells.file.as_text
        as_written = self.names if chosen is True else chosen or ()
        self.types = {at: "VARCHAR" for at, name in enumerate(self.names) if name in as_written}
        self.types |= cells.types
        self.rows = Rows(cells, self.types)

    def load(self) -> Loaded:
        table = self._table()
        places, warning = find_totals(self.db, self.target, table.columns, table.row_count)
        totals = None
        if places:
            self.db.execute(
                f"CREATE TABLE {self.target}_totals AS FROM {self.target} "
                f"WHERE rowid IN ({', '.join(map(str, places))}) ORDER BY rowid"
            )
            totals = replace(table, row_count=len(places), notes=[], warnings=[])
            # Loaded again, since the word Total may be all that kept a column from being dates.
            self.rows = replace(self.rows, without=places)
            table = self._table()
        columns = with_labels(self.db, self.target, table.columns)
        warnings = table.warnings + [warning] * bool(warning)
        return Loaded(self.cells, replace(table, columns=columns, warnings=warnings), totals)

    def _table(self) -> Table:
        evidence = self._sample()
        settled = {self.names[at]: Cast(kind, f"c{at}") for at, kind in self.types.items()}
        casts = self._read(evidence, settled)
        # The first attempt saves time by not trimming numbers and dates: a space is a misfit.
        typed = {at for at, cast in enumerate(casts) if cast.type != "VARCHAR"}
        untrimmed = replace(self.rows, verbatim={*self.rows.verbatim, *typed})
        for attempt in range(2 * MAX_ROUNDS):
            if self._create(self.rows if attempt else untrimmed, evidence, casts):
                return self._describe(casts)
            misfits = self._misfits(evidence, casts)
            evidence = [replace(e, seen=e.seen + misfits.get(e.name, [])) for e in evidence]
            revised = self._read(evidence, settled)
            for column, old, new in zip(evidence, casts, revised, strict=True):
                if column.name in misfits and (old == new or attempt >= MAX_ROUNDS):
                    settled[column.name] = as_text(column, misfits[column.name][0])
            casts = self._read(evidence, settled)
        raise Unreadable("its columns keep changing type. Pass as_text=True.")

    def _read(self, evidence: list[Evidence], settled: dict[str, Cast]) -> list[Cast]:
        casts = read_columns(evidence, self.cells.file, self.cells.details.get("separator", ""))
        return [settled.get(name, new) for name, new in zip(self.names, casts, strict=True)]

    def _sample(self) -> list[Evidence]:
        self.db.execute(RESET)
        cells = ", ".join("NULL" if at in self.types else f"c{at}" for at in range(len(self.names)))
        query = f"SELECT {cells} FROM {self.rows.sql()} LIMIT {SAMPLE_ROWS}"
        rows = self.db.execute(query).fetchall()
        return [
            Evidence(name, f"c{at}", [row[at] for row in rows if row[at]], at in self.cells.pointed)
            for at, name in enumerate(self.names)
        ]

    def _create(self, rows: Rows, evidence: list[Evidence], casts: list[Cast]) -> bool:
        values = ", ".join(
            f"{_checked(column, cast)} AS {quote(column.name)}"
            for column, cast in zip(evidence, casts, strict=True)
        )
        tried = "".join(
            f", TRY_CAST({column.cell} AS {cast.type}) AS {column.cell}_value"
            for column, cast in zip(evidence, casts, strict=True)
            if cast.as_printed
        )
        source = f"(SELECT *{tried} FROM {rows.sql()})"
        self.db.execute(RESET)
        try:
            self.db.execute(
                f"CREATE OR REPLACE TABLE {self.target} AS SELECT {values} FROM {source}"
            )
        except duckdb.InvalidInputException as error:
            if reason(error) != _MISFIT:
                raise
            return False
        return True

    def _misfits(self, evidence: list[Evidence], casts: list[Cast]) -> dict[str, list[str]]:
        """From the whole file, the longest and the shortest cells that each cast rejects."""
        rejected = ", ".join(
            f"if(NOT ({e.is_missing}) AND {cast.sql} ISNULL, {e.cell}, NULL) AS {quote(e.name)}"
            for e, cast in zip(evidence, casts, strict=True)
            if cast.sql != e.cell
        )
        stack = stacked(f"SELECT {rejected} FROM {self.rows.sql()}")
        ends = " || ".join(f"{end}_by(value, (length(value), value), 50)" for end in ("max", "min"))
        return dict(self.db.execute(f"SELECT name, {ends} FROM {stack} GROUP BY name").fetchall())

    def _describe(self, casts: list[Cast]) -> Table:
        columns = [
            Column(name, cast.type, cast.unit, cast.note, cast.warning)
            for name, cast in zip(self.names, casts, strict=True)
        ]
        repeats = self._one(REPEATS)
        margins = {*self._margin(range(len(columns))), *self._margin(range(len(columns))[::-1])}
        if len(margins) < len(columns):
            for at in sorted(margins, reverse=True):
                self.db.execute(f"ALTER TABLE {self.target} DROP {quote(columns.pop(at).name)}")
        return Table(
            name=self.target,
            row_count=self._one(f"SELECT count(*) FROM {self.target}"),
            columns=columns,
            notes=[
                *self.cells.notes,
                *[f"Skipped {repeats:,} repeat(s) of the header."] * bool(repeats),
            ],
            warnings=list(self.cells.warnings),
            **self.cells.details,
        )

    def _margin(self, places: range) -> Iterator[int]:
        """The columns, from one side, that have no heading and no values."""
        for at in places:
            count = f"SELECT count({quote(self.names[at])}) FROM {self.target}"
            if tidy_name(self.cells.header[at]) or self._one(count):
                return
            yield at

    def _one(self, sql: str) -> int:
        return int(self.db.execute(sql).fetchall()[0][0])


def _checked(column: Evidence, cast: Cast) -> str:
    if cast.sql == column.cell:
        return column.cell
    checked = f"coalesce({cast.sql}, if({column.is_missing}, NULL, error('{_MISFIT}')))"
    if not cast.as_printed:
        return checked
    # Printing a value again is quicker than matching its cell against a pattern.
    value = f"{column.cell}_value"
    return f"if({value}::VARCHAR = {column.cell} AND {cast.as_printed}, {value}, {checked})"
