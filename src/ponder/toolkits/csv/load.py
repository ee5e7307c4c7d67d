"""One CSV file into one DuckDB file.

Types are judged from the first rows and checked on every cell as it loads. A cell that does not
fit stops the load; such cells are then added to the evidence, and the load starts again.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from ponder.toolkits.csv import cells
from ponder.toolkits.csv.columns import Evidence, as_text, read_columns
from ponder.toolkits.csv.duck import Connection, connect, duckdb, reason
from ponder.toolkits.csv.file import CSVFile, Unreadable
from ponder.toolkits.csv.layout import Layout, filled, find_layout, has_figures
from ponder.toolkits.csv.names import column_names, listed, literal, quote, shown, tidy_name
from ponder.toolkits.csv.reading import Reading
from ponder.toolkits.csv.results import Column, Table
from ponder.toolkits.csv.survey import find_totals, with_labels

SAMPLE_ROWS = 2_000
MAX_ROUNDS = 6
_MISFIT = "a cell does not fit its column"
_BLANKS = " \t\r\n\0\u00a0\ufeff"


def load(file: CSVFile, target: Path, memory_limit: str) -> Table:
    """Write the file's table, named `t`, to a new database at `target`."""
    copy = target.with_suffix(".csv")
    try:
        layout = find_layout(file)
        # The database lives only as long as the toolkit, so compressing it would be time lost.
        with connect(target, memory_limit=memory_limit, force_compression="uncompressed") as db:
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

    def load(self) -> Table:
        evidence = self._sample()
        settled = {name: Reading("VARCHAR", f"c{self.names.index(name)}") for name in self.verbatim}
        readings = self._read(evidence, settled)
        for attempt in count(1):
            if self._create(evidence, readings):
                break
            misfits = self._misfits(evidence, readings)
            evidence = [replace(e, seen=e.seen + misfits.get(e.name, [])) for e in evidence]
            for column, old, new in zip(
                evidence, readings, self._read(evidence, settled), strict=True
            ):
                stuck = column.name in misfits and (old == new or attempt >= MAX_ROUNDS)
                if stuck:
                    settled[column.name] = as_text(column, misfits[column.name][0])
            readings = self._read(evidence, settled)
            if not misfits or attempt > 2 * MAX_ROUNDS:
                raise Unreadable("it changed while it was being read.")
        return self._describe(readings)

    def _read(self, evidence: list[Evidence], settled: dict[str, Reading]) -> list[Reading]:
        readings = read_columns(evidence, self.file, self.layout.dialect.separator)
        return [settled.get(name, new) for name, new in zip(self.names, readings, strict=True)]

    def _rows(self) -> str:
        """SQL for the rows that hold data, with their cells trimmed."""
        every = [f"c{index}" for index in range(len(self.names))]
        tests = [f"coalesce({', '.join(map(_trimmed, every))}) NOTNULL"]
        if filled(self.header) > 1:
            repeat = " AND ".join(
                f"{_trimmed(cell)} IS NOT DISTINCT FROM {_trimmed(literal(heading))}"
                for cell, heading in zip(every, self.header, strict=True)
            )
            tests.append(f"if({repeat}, nextval('repeats') < 0, true)")  # counted as it is dropped
        values = ", ".join(
            f"{self._value(c, n)} AS {c}" for c, n in zip(every, self.names, strict=True)
        )
        return f"(SELECT {values} FROM {self.cells.source} WHERE {' AND '.join(tests)})"

    def _value(self, cell: str, name: str) -> str:
        value = cell if name in self.verbatim else f"nfc_normalize({_trimmed(cell)})"
        if self.file.missing:
            return f"if({value} IN ({', '.join(map(literal, self.file.missing))}), NULL, {value})"
        return value

    def _sample(self) -> list[Evidence]:
        self.db.execute("CREATE OR REPLACE TEMP SEQUENCE repeats")
        rows = self.db.execute(f"FROM {self._rows()} LIMIT {SAMPLE_ROWS}").fetchall()
        return [
            Evidence(name, f"c{index}", [row[index] for row in rows if row[index] is not None])
            for index, name in enumerate(self.names)
        ]

    def _create(self, evidence: list[Evidence], readings: list[Reading]) -> bool:
        values = ", ".join(
            f"{_checked(column, reading)} AS {quote(column.name)}"
            for column, reading in zip(evidence, readings, strict=True)
        )
        self.db.execute("CREATE OR REPLACE TEMP SEQUENCE repeats")
        try:
            self.db.execute(f"CREATE TABLE t AS SELECT {values} FROM {self._rows()}")
        except duckdb.InvalidInputException as error:
            if reason(error) != _MISFIT:
                raise
            return False
        return True

    def _misfits(self, evidence: list[Evidence], readings: list[Reading]) -> dict[str, list[str]]:
        """From the whole file, the longest and the shortest cells that each reading rejects."""
        picks = {
            e.name: " || ".join(
                f"{pick}({e.cell}, (length({e.cell}), {e.cell}), 50) "
                f"FILTER (NOT ({e.is_missing}) AND {reading.sql} ISNULL)"
                for pick in ("max_by", "min_by")
            )
            for e, reading in zip(evidence, readings, strict=True)
            if reading.sql != e.cell
        }
        [row] = self.db.execute(
            f"SELECT {', '.join(picks.values())} FROM {self._rows()}"
        ).fetchall()
        return {name: found for name, found in zip(picks, row, strict=True) if found}

    def _describe(self, readings: list[Reading]) -> Table:
        columns = [
            Column(name, reading.type, reading.unit, reading.note, reading.warning)
            for name, reading in zip(self.names, readings, strict=True)
        ]
        # A separator at the end of every row makes a last column with no name and no values.
        for heading in reversed(self.header[1:]):
            if tidy_name(heading) or self._one(f"SELECT count({quote(columns[-1].name)}) FROM t"):
                break
            self.db.execute(f"ALTER TABLE t DROP {quote(columns.pop().name)}")
        rows = self._one("SELECT count(*) FROM t")
        warnings = list(self.cells.warnings)
        if self.file.header and has_figures(self.header) and self.file.skip_rows is None:
            warnings.append("Its header looks like data (if it is, set header=False).")
        notes = []
        if titles := [" ".join(row).strip() for row in self.layout.above if filled(row)]:
            notes.append(f"Skipped above the header: {listed(map(shown, titles), 3)}.")
        if repeats := self._one("SELECT nextval('repeats') - 1"):
            notes.append(f"Skipped {repeats:,} repeat(s) of the header.")
        return Table(
            name=self.file.table,
            row_count=rows,
            columns=with_labels(self.db, columns),
            encoding=self.layout.encoding,
            separator=self.layout.dialect.separator,
            escape=self.layout.dialect.escape,
            skip_rows=len(self.layout.above),
            totals=find_totals(self.db, columns, rows),
            notes=notes,
            warnings=warnings,
        )

    def _one(self, sql: str) -> int:
        return int(self.db.execute(sql).fetchall()[0][0])


def _trimmed(cell: str) -> str:
    return f"nullif(trim({cell}, {literal(_BLANKS)}), '')"


def _checked(column: Evidence, reading: Reading) -> str:
    if reading.sql == column.cell:
        return column.cell
    return f"coalesce({reading.sql}, if({column.is_missing}, NULL, error('{_MISFIT}')))"
