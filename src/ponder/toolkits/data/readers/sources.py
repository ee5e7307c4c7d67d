"""Turn what a user gave into tables: expand folders and globs, and pick each file's reader.

A reader is picked by a file's content, since a suffix is often wrong: many an `.xls` is text.
"""

from __future__ import annotations

import glob
import os
import re
import shutil
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any

from ponder.toolkits.data.duck import column_names, duckdb, reason
from ponder.toolkits.data.readers import archives
from ponder.toolkits.data.readers.cells import Bench, Cells, InPlace, is_plain, stacked_cells
from ponder.toolkits.data.readers.delimited import read_delimited
from ponder.toolkits.data.readers.file import (
    COMPRESSED,
    CSVFile,
    Unreadable,
    find_encoding,
    open_text,
    stem,
)
from ponder.toolkits.data.readers.records import is_json, read_json
from ponder.toolkits.data.readers.typed import read_frame, read_sqlite

MAX_FILES = 2_000
SUFFIXES = (
    *(".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet"),
    *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".sqlite", ".sqlite3", ".db"),
)
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_PARTITION = re.compile(r"([^/]+=[^/]*/)+[^/]+|(part|data)[-_.]?\d[^/]*")


@dataclass(frozen=True)
class Source:
    """A path or a data frame, with its name and reading options."""

    file: CSVFile
    frame: Any = field(default=None, repr=False)
    alias: str = ""
    """What to call the file, in place of its path."""

    @property
    def label(self) -> str:
        return self.alias or (self.file.label if self.frame is None else "the data frame")


@dataclass(frozen=True)
class Found:
    """A table in a source."""

    content: Cells | InPlace
    names: list[str]
    """What it could be called. A later name is for when another table wants an earlier one."""
    label: str
    """What to call its file in a message."""
    aliases: list[str] = field(default_factory=list)


def find_tables(bench: Bench, source: Source) -> list[Found]:
    file = source.file
    with reading(source.label):
        if source.frame is not None:
            return [Found(read_frame(bench, source.frame, file), [file.table], source.label)]
        path = Path(file.path or "").expanduser().absolute()
        if file.path and path.is_dir():
            return _in_folder(bench, _walk(path), file, file.name or path.resolve().name)
        if file.path and not path.exists() and not is_plain(path):
            return _in_glob(bench, path, file)
        found = _in_file(bench, file, [file.table], source.label)
        return [replace(each, aliases=[source.alias]) for each in found] if source.alias else found


class Refused(Unreadable):
    """An `Unreadable` that names its file."""


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Report any failure to read a file as `Refused`."""
    try:
        yield
    except Refused:
        raise
    except (Unreadable, OSError, duckdb.Error, UnicodeError) as error:
        why = str(error) if isinstance(error, Unreadable) else reason(error)
        if isinstance(error, OSError):
            why = f"{(error.strerror or str(error)).lower()}."
        raise Refused(f"Can't read {label}: {why}") from error


def _in_file(
    bench: Bench, file: CSVFile, names: list[str], label: str, depth: int = 0
) -> list[Found]:
    with reading(label):
        with file.open() as stream:
            start = stream.read(16)
        if isinstance(file.data, str):
            return _named(_in_text(bench, file), names, label, file)
        path = Path(file.path).expanduser().absolute() if file.path else bench.new_path()
        if isinstance(file.data, bytes):
            path.write_bytes(file.data)
        if depth < 2 and (inner := archives.decompressed(bench, path, start)):
            return _in_file(bench, replace(file, path=inner, data=None), names, label, depth + 1)
        if not depth and start.startswith(b"PK\x03\x04") and not _is_workbook(path):
            return _in_archive(bench, path, file, names[0].removesuffix(".csv"), label)
        return _named(_in_bytes(bench, path, start, file), names, label, file)


def _in_bytes(bench: Bench, path: Path, start: bytes, file: CSVFile) -> list[Any]:
    if start.startswith(b"PAR1\x15"):
        return [InPlace([path if is_plain(path) else Path(shutil.copy(path, bench.new_path()))])]
    if start == b"SQLite format 3\0":
        return read_sqlite(bench, path, file)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from ponder.toolkits.data.readers.sheets import read_sheets

        with archives.whole():
            return read_sheets(bench, path, file)
    return _in_text(bench, file)


def _in_text(bench: Bench, file: CSVFile) -> list[Cells]:
    encoding = find_encoding(file)
    if not file.separator:
        if is_json(file, encoding):
            return read_json(bench, file, encoding)
        with open_text(file, encoding) as text:
            if re.match(
                r"\s*(<(!doctype|html|table|\?xml)\b|%PDF-)", text.read(1000), re.IGNORECASE
            ):
                raise Unreadable("it is a web page, XML or PDF. Save its table as .xlsx or CSV.")
    return [read_delimited(bench, file, encoding)]


def _named(tables: list[Any], names: list[str], label: str, file: CSVFile) -> list[Found]:
    """One table takes its file's name, and several their own. Those of a database always do."""
    is_database = isinstance(tables[0], Cells) and tables[0].details.get("format") == "SQLite"
    if len(tables) == 1 and (file.name or not is_database):
        aliases = [tables[0].part, Path(label).name if file.path else ""]
        return [Found(tables[0], names, label, list(filter(None, aliases)))]
    return [
        Found(table, [table.part] * (not file.name) + [f"{n}_{table.part}" for n in names], label)
        for table in tables
    ]


def _is_workbook(path: Path) -> bool:
    with archives.whole(), zipfile.ZipFile(path) as archive:
        return not _WORKBOOK_PARTS.isdisjoint(archive.namelist())


def _in_archive(bench: Bench, path: Path, file: CSVFile, name: str, label: str) -> list[Found]:
    files = archives.members(bench, path, _is_data_file)
    if len(files) == 1:
        return _in_file(bench, replace(file, path=files.popitem()[1], data=None), [name], label, 1)
    return _each(bench, files, file, Path(label), depth=1)


def _in_folder(bench: Bench, files: dict[str, Path], file: CSVFile, name: str) -> list[Found]:
    """A table for each file, unless they are the parts of one Parquet data set."""
    parts = [each.endswith(".parquet") and _PARTITION.fullmatch(each) for each in files]
    if files and all(parts) and all(map(is_plain, files.values())):
        return [Found(InPlace(list(files.values())), [name], file.label)]
    return _each(bench, files, file, Path(file.label))


def _in_glob(bench: Bench, pattern: Path, file: CSVFile) -> list[Found]:
    """One table if all the files have the same columns, and else one for each."""
    base = next(parent for parent in pattern.parents if parent.is_dir())
    matched = sorted(glob.glob(str(pattern.relative_to(base)), root_dir=base, recursive=True))  # noqa: PTH207
    any_suffix = not pattern.name.endswith("*")  # the pattern names its own
    files = {
        Path(each).as_posix(): base / each
        for each in matched
        if (base / each).is_file() and _is_data_file(Path(each), any_suffix=any_suffix)
    }
    if not files:
        raise Unreadable("no such file, and no file matches it as a pattern.")
    found = _each(bench, files, replace(file, name=None), base)
    name = file.name or re.sub(r"[*?]|\[.*?\]", "", stem(pattern)).strip("-_. ") or base.name
    if len(found) == len(files) and len({_shape(bench, each.content) for each in found}) == 1:
        parts: list[Any] = [each.content for each in found]
        if isinstance(parts[0], InPlace):
            return [
                Found(InPlace([part.paths[0] for part in parts], named=True), [name], file.label)
            ]
        return [Found(stacked_cells(dict(zip(files, parts, strict=True))), [name], file.label)]
    return found


def _shape(bench: Bench, content: Cells | InPlace) -> object:
    if isinstance(content, InPlace):
        return frozenset(bench.db.read_parquet(str(content.paths[0])).columns)
    return tuple(name.lower() for name in column_names(content.header)), *content.types.items()


def _each(
    bench: Bench, files: Mapping[str, Path], file: CSVFile, within: Path, depth: int = 0
) -> list[Found]:
    if not 0 < len(files) <= MAX_FILES:
        raise Unreadable(f"it has {len(files):,} data files; it needs from 1 to {MAX_FILES:,}.")
    found = []
    for relative, path in files.items():
        inner, lead = PurePath(relative), f"{file.name}_" if file.name else ""
        names = [stem(Path(inner)), "_".join([*inner.parent.parts, stem(Path(inner))]), relative]
        own = replace(file, path=path, data=None, name=None)
        tables = _in_file(bench, own, names, str(within / relative), depth)
        found += [replace(each, names=[lead + name for name in each.names]) for each in tables]
    return found


def _walk(folder: Path) -> dict[str, Path]:
    files = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in sorted(names)):
            if _is_data_file(relative := path.relative_to(folder)):
                files[relative.as_posix()] = path
    return files


def _is_data_file(path: PurePath, *, any_suffix: bool = False) -> bool:
    """Not so for hidden files, nor for those that Excel and Windows leave about."""
    if any(part.startswith((".", "~$")) or part == "Thumbs.db" for part in path.parts):
        return False
    inner = path.with_suffix("") if path.suffix.lower() in COMPRESSED else path
    return any_suffix or inner.suffix.lower() in SUFFIXES


def choose_names(found: list[Found]) -> list[str]:
    """Give each table the first of its names that no other table wants as much."""
    places = [0] * len(found)
    while True:
        names = [each.names[at] for each, at in zip(found, places, strict=True)]
        wanted = Counter(name.lower() for name in names)
        clashing = [index for index, name in enumerate(names) if wanted[name.lower()] > 1]
        movable = [index for index in clashing if places[index] + 1 < len(found[index].names)]
        if not clashing:
            return names
        if not movable:
            raise Refused(
                f"Two files would both be the table {names[clashing[0]].lower()!r}. "
                "Rename one with CSVFile(path, name=...)."
            )
        for index in movable:
            places[index] += 1
