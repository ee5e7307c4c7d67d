"""One CSV file into one DuckDB file.

Types are judged from the first rows and checked on every cell as it loads. A cell that does not
fit stops the load; such cells are then added to the evidence, and the load starts again.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ponder.toolkits.csv import cells
from ponder.toolkits.csv.cast import Cast
from ponder.toolkits.csv.columns import Evidence, as_text, read_columns
from ponder.toolkits.csv.duck import Connection, connect, duckdb, reason, stacked
from ponder.toolkits.csv.file import CSVFile, Unreadable
from ponder.toolkits.csv.layout import Layout, filled, find_layout, has_figures
from ponder.toolkits.csv.names import column_names, listed, quote, shown, tidy_name
from ponder.toolkits.csv.results import Column, Table
from ponder.toolkits.csv.rows import Rows
from ponder.toolkits.csv.survey import find_totals, with_labels

SAMPLE_ROWS = 1_000
MAX_ROUNDS = 6
_SETTINGS = {
    # The database lives only as long as the toolkit, so compressing or syncing it is time lost.
    "force_compression": "uncompressed",
    "fsync_mode": "none",
    "write_buffer_row_group_count": "1",
    # Its time grows with the square of the number of columns, and it finds nothing here.
    "disabled_optimizers": "common_subexpressions",
}
_MISFIT = "a cell does not fit its column"
_RESET = "CREATE OR REPLACE TEMP SEQUENCE repeats"


def load(file: CSVFile, target: Path, memory_limit: str) -> Table:
    """Write the file's table, named `t`, to a new database at `target`."""
    copy = target.with_suffix(".csv")
    try:
        layout = find_layout(file)
        with connect(target, memory_limit=memory_limit, **_SETTINGS) as db:
            if direct := cells.in_place(file, layout):
                with suppress(duckdb.InvalidInputException):  # an irregular row, somewhere
                    return _Loader(db, file, layout, direct).load()
            return _Loader(db, file, layout, cells.rewritten(file, layout, copy)).load()
    except OSError as error:
        raise Unreadable(f"{(error.strerror or str(error)).lower()}.") from error
    except (duckdb.Error, UnicodeError) as error:
        raise Unreadable(reason(error)) from error
    finally:
        copy.unlink(missing_ok=True)


@dataclass
class _Loader:
    db: Connection
    file: CSVFile
    layout: Layout
    cells: cells.Cells

    def __post_init__(self) -> None:
        first = self.layout.first
        self.header = first if self.file.header else [""] * len(first)
        self.names = column_names(self.header)
        chosen = self.file.as_text
        self.verbatim = set(self.names if chosen is True else chosen or ())
        if unknown := self.verbatim - set(self.names):
            raise Unreadable(
                f"as_text= names {min(unknown)!r}, but its columns are {listed(self.names, 30)}."
            )
        cells = frozenset(f"c{self.names.index(name)}" for name in self.verbatim)
        self.rows = Rows(self.cells.source, self.header, cells, self.file.missing)

    def load(self) -> Table:
        evidence = self._sample()
        settled = {e.name: Cast("VARCHAR", e.cell) for e in evidence if e.name in self.verbatim}
        casts = self._read(evidence, settled)
        # The first attempt saves time by not trimming numbers and dates: a space is a misfit.
        typed = {e.cell for e, r in zip(evidence, casts, strict=True) if r.type != "VARCHAR"}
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
        casts = read_columns(evidence, self.file, self.layout.dialect.separator)
        return [settled.get(name, new) for name, new in zip(self.names, casts, strict=True)]

    def _sample(self) -> list[Evidence]:
        self.db.execute(_RESET)
        rows = self.db.execute(f"FROM {self.rows.sql()} LIMIT {SAMPLE_ROWS}").fetchall()
        return [
            Evidence(name, f"c{index}", [row[index] for row in rows if row[index] is not None])
            for index, name in enumerate(self.names)
        ]

    def _create(self, rows: Rows, evidence: list[Evidence], casts: list[Cast]) -> bool:
        values = ", ".join(
            f"{_checked(column, cast)} AS {quote(column.name)}"
            for column, cast in zip(evidence, casts, strict=True)
        )
        self.db.execute(_RESET)
        try:
            self.db.execute(f"CREATE TABLE t AS SELECT {values} FROM {rows.sql()}")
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
        ][: self._drop_padding()]
        rows = self._one("SELECT count(*) FROM t")
        return Table(
            name=self.file.table,
            row_count=rows,
            columns=with_labels(self.db, columns),
            encoding=self.layout.encoding,
            separator=self.layout.dialect.separator,
            escape=self.layout.dialect.escape,
            skip_rows=len(self.layout.above),
            totals=find_totals(self.db, columns, rows),
            notes=list(self._skipped()),
            warnings=[*self.cells.warnings, *self._header_warning(columns)],
        )

    def _drop_padding(self) -> int:
        """Drop the last columns that have no heading and no values. Returns how many are left."""
        width = len(self.names)
        while width > 1 and not tidy_name(self.header[width - 1]):
            name = quote(self.names[width - 1])
            if self._one(f"SELECT count({name}) FROM t"):
                break
            self.db.execute(f"ALTER TABLE t DROP {name}")
            width -= 1
        return width

    def _skipped(self) -> Iterator[str]:
        if titles := [" ".join(row).strip() for row in self.layout.above if filled(row)]:
            yield f"Skipped above the header: {listed(map(shown, titles), 3)}."
        if repeats := self._one("SELECT nextval('repeats') - 1"):
            yield f"Skipped {repeats:,} repeat(s) of the header."

    def _header_warning(self, columns: list[Column]) -> Iterator[str]:
        typed = [h for h, column in zip(self.header, columns, strict=False) if not column.is_text]
        if typed and all(has_figures([h]) for h in typed) and self.file.skip_rows is None:
            yield "Its header looks like data (if it is, set header=False)."

    def _one(self, sql: str) -> int:
        return int(self.db.execute(sql).fetchall()[0][0])


def _checked(column: Evidence, cast: Cast) -> str:
    if cast.sql == column.cell:
        return column.cell
    return f"coalesce({cast.sql}, if({column.is_missing}, NULL, error('{_MISFIT}')))"
