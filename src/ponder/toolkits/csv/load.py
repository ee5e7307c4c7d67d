"""Load one CSV file into one DuckDB file, and survey the result.

Types are judged from the first rows and checked on every cell as it loads. A cell that does not
fit stops the load; such cells are then added to the evidence, and the load starts again.
"""

from __future__ import annotations

import csv
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from ponder.toolkits.csv.columns import Evidence, as_text, read_columns
from ponder.toolkits.csv.duck import (
    Cast,
    Connection,
    column_names,
    connect,
    duckdb,
    listed,
    literal,
    quote,
    reason,
    shown,
    stacked,
    tidy_name,
)
from ponder.toolkits.csv.layout import (
    MAX_ROW_BYTES,
    CSVFile,
    Layout,
    Row,
    Unreadable,
    filled,
    find_layout,
    has_figures,
    is_fence,
    read_lines,
)
from ponder.toolkits.csv.results import Column, Table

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

_BLANKS = " \t\r\n\0\ufeff"

MAX_LABELS = 50
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totale|totaal|合計|合计|итого)\b.{0,20}")


def load(file: CSVFile, target: Path, memory_limit: str) -> Table:
    """Write the file's table, named `t`, to a new database at `target`."""
    copy = target.with_suffix(".csv")
    try:
        layout = find_layout(file)
        with connect(target, memory_limit=memory_limit, **_SETTINGS) as db:
            if direct := in_place(file, layout):
                with suppress(duckdb.InvalidInputException):  # an irregular row, somewhere
                    return _Loader(db, file, layout, direct).load()
            return _Loader(db, file, layout, rewritten(file, layout, copy)).load()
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
    cells: Cells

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


@dataclass(frozen=True)
class Cells:
    """`source` goes after FROM. It has the columns c0, c1 and so on, and no header."""

    source: str
    warnings: list[str] = field(default_factory=list)


def in_place(file: CSVFile, layout: Layout) -> Cells | None:
    """Read the file where it is, if DuckDB's fast, strict reader may accept it."""
    dialect = layout.dialect
    if file.path is None or layout.encoding not in ("utf-8", "utf-8-sig") or layout.above:
        return None
    path = Path(file.path).expanduser().absolute()
    is_pattern = any(mark in str(path) for mark in "*?[")
    if dialect.escape or dialect.padded or is_pattern or not str(path).isprintable():
        return None
    if any("\n" in cell or "\r" in cell for cell in layout.first):
        return None  # DuckDB takes the first line break for the file's kind, even inside quotes
    return Cells(_read_csv(path, len(layout.first), dialect.separator, dialect.quote, file.header))


def rewritten(file: CSVFile, layout: Layout, target: Path) -> Cells:
    """Copy the table to regular UTF-8 CSV. A malformed row is reported by its line number."""
    width, short, first_short = len(layout.first), 0, 0
    rows = layout.dialect.read(read_lines(file, layout.encoding))
    with target.open("w", encoding="utf-8", newline="") as out:
        writer = csv.writer(out, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerow(range(width))  # a header that can't mislead DuckDB about line ends
        for line, row in islice(rows, len(layout.above) + file.header, None):
            if len(row) <= 1 and (not filled(row) or is_fence(row)):
                continue
            if len(row) > width and filled(row[width:]):
                raise Unreadable(
                    f"line {line:,} has {len(row)} fields, but the first row has {width}. Quote "
                    f"values that hold {layout.dialect.separator!r}, or pass separator=, escape= "
                    "or skip_rows=."
                )
            if len(row) < width and filled(row) and filled(layout.first[len(row) :]):
                short, first_short = short + 1, first_short or line
            writer.writerow(row if len(row) == width else (row + [""] * width)[:width])
    warning = (
        f"{short:,} row(s) have too few fields, first on line {first_short:,}; the rest are NULL."
    )
    return Cells(_read_csv(target, width, ",", '"', True), [warning] if short else [])


def _read_csv(path: Path, width: int, separator: str, quote: str, header: bool) -> str:
    columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(width))
    return (
        f"read_csv({literal(str(path))}, columns = {{{columns}}}, header = {header}, "
        f"delim = {literal(separator)}, quote = {literal(quote)}, escape = {literal(quote)}, "
        "auto_detect = false, strict_mode = true, compression = 'none', "
        f"hive_partitioning = false, max_line_size = {MAX_ROW_BYTES}, "
        f"buffer_size = {2 * MAX_ROW_BYTES})"
    )


@dataclass(frozen=True)
class Rows:
    """Selects the rows that hold data, and tidies their white space.

    This SQL runs on every cell of a large file, so a quick test guards each slow step.
    """

    source: str
    header: Row
    verbatim: Collection[str]
    missing: Collection[str]

    def sql(self) -> str:
        cells = [f"c{index}" for index in range(len(self.header))]
        values = ", ".join(f"{self._value(cell)} AS {cell}" for cell in cells)
        return f"(SELECT {values} FROM {self.source} WHERE {self._is_data(cells)})"

    def _value(self, cell: str) -> str:
        untidy = f"{cell} < '!' OR strlen({cell}) <> length({cell}) OR {cell}[-1] < '!'"
        tidied = f"CASE WHEN {untidy} THEN {_tidy(cell)} ELSE {cell} END"
        value = cell if cell in self.verbatim else tidied
        if self.missing:
            return f"if({value} IN ({', '.join(map(literal, self.missing))}), NULL, {value})"
        return value

    def _is_data(self, cells: list[str]) -> str:
        """Neither empty nor a repeat of the header. The sequence counts the repeats."""
        row = _tidy_all(cells)
        test = f"list_any_value({row}) NOTNULL"
        quick = "c0 >= '!' AND c0 < '~'"
        if filled(self.header) > 1:
            header = _tidy_all([literal(heading) for heading in self.header])
            test = f"if({row} IS NOT DISTINCT FROM {header}, nextval('repeats') < 0, {test})"
            if start := self.header[0].strip(_BLANKS + "\u00a0"):
                quick += f" AND NOT starts_with(c0, {literal(start)})"
        return f"if({quick}, true, {test})"


def _tidy_all(cells: list[str]) -> str:
    return f"list_transform([{', '.join(cells)}], lambda cell: {_tidy('cell')})"


def _tidy(cell: str) -> str:
    return f"nullif(nfc_normalize(trim(replace({cell}, chr(160), ' '), {literal(_BLANKS)})), '')"


def with_labels(db: Connection, columns: list[Column]) -> list[Column]:
    """Add the values of each text column that repeats a few, and warn of double spellings."""
    counts: dict[str, dict[str, int]] = {column.name: {} for column in columns}
    names = [column.name for column in columns if column.is_text]
    # The first rows rule out most columns cheaply.
    names = list({name: None for name, _, _ in _few_values(db, names, "(FROM t LIMIT 1000)")})
    for name, value, count in _few_values(db, names, "t"):
        counts[name][value] = count
    return [_labelled(column, counts[column.name]) for column in columns]


def find_totals(db: Connection, columns: list[Column], rows: int) -> str:
    """If the last row is the sum of the others, the SQL condition that leaves it out."""
    if rows < 3:
        return ""
    [last] = db.execute(f"FROM t WHERE rowid = {rows - 1}").fetchall()
    cells = [(c, value) for c, value in zip(columns, last, strict=True) if value is not None]
    labels = [(c, value) for c, value in cells if c.is_text and _TOTAL.fullmatch(value.lower())]
    halves = [f"sum({quote(c.name)}) / 2 = {value}" for c, value in cells if c.is_number and value]
    if not labels or not halves:
        return ""
    name, label = quote(labels[0][0].name), literal(labels[0][1])
    test = f"SELECT ({' OR '.join(halves)}) AND count_if({name} = {label}) = 1 FROM t"
    return f"{name} IS DISTINCT FROM {label}" if db.execute(test).fetchall()[0][0] else ""


def _few_values(db: Connection, names: list[str], source: str) -> list[tuple[str, str, int]]:
    """Column, value and count, for those of the columns that have few values."""
    if not names:
        return []
    cells = stacked(f"SELECT {', '.join(map(quote, names))} FROM {source}")
    return db.execute(
        f"SELECT name, value, count(*) FROM {cells} GROUP BY name, value "
        f"QUALIFY count(*) OVER (PARTITION BY name) <= {MAX_LABELS}"
    ).fetchall()


def _labelled(column: Column, counts: dict[str, int]) -> Column:
    if len(counts) > sum(counts.values()) / 2:
        return column
    labels = sorted(counts)
    return replace(column, labels=labels, warning=column.warning or _double_spelling(labels))


def _double_spelling(labels: list[str]) -> str:
    first: dict[str, str] = {}
    for label in labels:
        key = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
        if first.setdefault(key, label) != label:
            return f"has both {shown(first[key])} and {shown(label)}"
    return ""
