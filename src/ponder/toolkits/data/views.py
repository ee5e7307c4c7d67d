"""Load sources into one database file, and say what each table is called and where it is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from ponder.toolkits.data.duck import Connection, connect, literal, quote
from ponder.toolkits.data.load import load
from ponder.toolkits.data.readers.cells import Bench, Cells, InPlace
from ponder.toolkits.data.readers.sources import Found, Source, choose_names, find_tables, reading
from ponder.toolkits.data.results import Column, Table
from ponder.toolkits.query.schema import listed

_SETTINGS = {
    # The database lives only as long as the toolkit, so compressing or syncing it is time lost.
    "force_compression": "uncompressed",
    "fsync_mode": "none",
    "write_buffer_row_group_count": "1",
    # Its time grows with the square of the number of columns, and it finds nothing here.
    "disabled_optimizers": "common_subexpressions",
}


@dataclass(frozen=True)
class View:
    """A table as a query finds it."""

    table: Table
    database: Path
    """The file that it was loaded into. Its stem is its name, once attached."""
    source: str
    """It goes after FROM."""
    place: str = "rowid + 1"
    """SQL for a row's place in the table."""
    files: Sequence[Path] = ()
    """The files that it is read from at each query."""
    aliases: Sequence[str] = ()
    is_aside: bool = False
    """Whether it has rows that were taken out of another table."""


def load_views(sources: Sequence[Source], database: Path, memory_limit: str) -> list[View]:
    """Raises `Refused` if a source can't be read."""
    folder = database.with_suffix("")
    folder.mkdir()
    views: list[View] = []
    try:
        with connect(database, memory_limit=memory_limit, **_SETTINGS) as db:
            bench = Bench(db, folder)
            found = [table for source in sources for table in find_tables(bench, source)]
            views = _Maker(db, database, found, choose_names(found)).views()
        return views
    finally:
        kept = {path for view in views for path in view.files}  # Parquet that was unpacked
        for path in {*folder.iterdir()} - kept:
            path.unlink()


@dataclass
class _Maker:
    db: Connection
    database: Path
    found: list[Found]
    names: list[str]
    _serials: Iterator[int] = field(default_factory=count)

    def __post_init__(self) -> None:
        self.taken = {name.lower() for name in self.names}
        pairs = zip(self.found, self.names, strict=True)
        self.parts = {(each.label, each.content.part.lower()): name for each, name in pairs}

    def views(self) -> list[View]:
        views: list[View] = []
        for each, name in zip(self.found, self.names, strict=True):
            with reading(each.label):
                if isinstance(each.content, InPlace):
                    made = [self._in_place(each.content, name)]
                else:
                    made = self._loaded(each.content, name, each.label)
            views += [replace(made[0], aliases=each.aliases), *made[1:]]
        return views

    def _loaded(self, cells: Cells, name: str, label: str) -> list[View]:
        """The table, and then those that were set aside from it."""
        target = f"t{next(self._serials)}"
        loaded, source = load(self.db, cells, target), f"{self.database.stem}.{target}"
        table, asides = replace(loaded.table, name=name), []
        if loaded.totals:
            totals = replace(loaded.totals, name=self._new_name(f"{name}_totals"))
            # The warning comes with each result. Named there, the table lures a model to it.
            table = replace(table, totals=totals.name)
            table.warnings.insert(0, "Rows of totals are left out, so nothing counts twice.")
            table.notes.append(f"Its rows of totals are in {quote(totals.name)}.")
            asides.append(View(totals, self.database, f"{source}_totals"))
        for below in loaded.cells.below:
            asides += (views := self._loaded(below, self._new_name(name), label))
            other = views[0].table
            columns = listed((quote(column.name) for column in other.columns), 8)
            table.warnings.append(f"Under it is another table, {quote(other.name)}({columns}).")
        for at, (part, key) in cells.references.items():
            if referred := self.parts.get((label, part.lower())):
                table.columns[at].references.extend([referred, key])
        return [View(table, self.database, source), *(replace(v, is_aside=True) for v in asides)]

    def _in_place(self, files: InPlace, name: str) -> View:
        paths = ", ".join(literal(str(path)) for path in files.paths)
        is_one = len(files.paths) == 1
        options = f"union_by_name = true{', hive_partitioning = false' * is_one}"
        if files.named and "file" not in map(
            str.lower, self.db.sql(f"FROM read_parquet([{paths}], {options})").columns
        ):
            source = f"read_parquet([{paths}], {options}, filename = 'file')"
            source = f"(SELECT * REPLACE (parse_filename(file) AS file) FROM {source})"
        else:
            source = f"read_parquet([{paths}], {options})"
        rows = self.db.sql(f"FROM {source}")
        columns = [Column(*pair) for pair in zip(rows.columns, map(str, rows.types), strict=True)]
        [(length,)] = rows.aggregate("count(*)").fetchall()
        place = "file_row_number + 1" if is_one and not files.named else "row_number() OVER ()"
        table = Table(name, length, columns, format="Parquet")
        return View(table, self.database, source, place, files.paths)

    def _new_name(self, wanted: str) -> str:
        names = (f"{wanted}_{serial}" if serial > 1 else wanted for serial in count(1))
        name = next(name for name in names if name.lower() not in self.taken)
        self.taken.add(name.lower())
        return name
