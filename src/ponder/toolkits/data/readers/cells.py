"""What a reader finds in a source: cells to be loaded, or files to be queried in place."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

from ponder.toolkits.data.duck import Connection, column_names, literal
from ponder.toolkits.data.readers.file import MAX_ROW_BYTES, CSVFile


@dataclass(frozen=True)
class Bench:
    """Where a reader works: the connection that loads, and a folder that is emptied afterwards."""

    db: Connection
    folder: Path
    _serials: Iterator[int] = field(default_factory=count)

    def new_path(self, suffix: str = "") -> Path:
        return self.folder / f"{next(self._serials)}{suffix}"


@dataclass(frozen=True)
class Cells:
    """A table whose types are yet to be inferred."""

    source: str
    """It goes after FROM. Its columns are c0, c1 and so on: text, unless they are in `types`."""
    header: list[str]
    file: CSVFile
    """The reading options."""
    details: Mapping[str, Any]
    """How it was read, as fields of `Table`."""
    part: str = ""
    """Its name in a source that has several tables."""
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    types: Mapping[int, str] = field(default_factory=dict)
    """The columns that have their type already."""
    pointed: Collection[int] = ()
    """The columns whose numbers were stored as numbers, so that a point is the decimal mark."""
    references: Mapping[int, tuple[str, str]] = field(default_factory=dict)
    """The part and column that a foreign key refers to."""
    is_grid: bool = False
    """Whether people may have laid it out, with empty rows and repeats of the header."""
    below: Sequence[Cells] = ()
    """The other tables that stand under it."""
    careful: Callable[[], Cells] | None = None
    """A slower way to read it, for when `source` turns out to have an irregular row."""


@dataclass(frozen=True)
class InPlace:
    """Parquet files that make up one table."""

    paths: list[Path]
    part: str = ""
    named: bool = False
    """Whether a column tells each row's file."""


def stacked_cells(files: Mapping[str, Cells]) -> Cells:
    """One table of files that have the same columns, with a last one for each file's name."""
    first, every = next(iter(files.values())), list(files.values())
    width = len(first.header)
    selects = [
        f"SELECT *, {literal(name)} AS c{width} FROM {c.source}" for name, c in files.items()
    ]

    def careful() -> Cells:
        return stacked_cells({name: c.careful() if c.careful else c for name, c in files.items()})

    return replace(
        first,
        source=f"({' UNION ALL '.join(selects)})",
        header=[*first.header, column_names([*first.header, "file"])[-1]],
        notes=[f"It has the rows of {len(files):,} files.", *first.notes],
        warnings=[f"In {name}: {said}" for name, c in files.items() for said in c.warnings][:3],
        types={**first.types, width: "VARCHAR"},
        pointed={at for cells in every for at in cells.pointed},
        below=[other for cells in every for other in cells.below],
        careful=careful if any(cells.careful for cells in every) else None,
    )


def read_csv(path: Path, width: int, separator: str = ",", quote: str = '"', skip: int = 1) -> str:
    """SQL for DuckDB's strict reader, which takes only a regular UTF-8 file."""
    columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(width))
    return (
        f"read_csv({literal(str(path))}, columns = {{{columns}}}, header = {bool(skip)}, "
        f"skip = {max(skip - 1, 0)}, "
        f"delim = {literal(separator)}, quote = {literal(quote)}, escape = {literal(quote)}, "
        "auto_detect = false, strict_mode = true, compression = 'none', "
        f"hive_partitioning = false, max_line_size = {MAX_ROW_BYTES}, "
        f"buffer_size = {2 * MAX_ROW_BYTES})"
    )


def is_plain(path: Path) -> bool:
    """Whether DuckDB takes a path as it is, and not as a pattern."""
    return str(path).isprintable() and not {*"*?["} & {*str(path)}
