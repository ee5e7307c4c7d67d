"""Find the table that a name means: a file given at the start, or one under the root.

A name under the root follows from the file's path alone, and the file loads when it is first
named. So a run that resumes in a new process finds its tables again, and runs that share a
toolkit can't change what a name means to each other.
"""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ponder.core.errors import ToolError, UsageError
from ponder.toolkits.data.database import Database
from ponder.toolkits.data.duck import quote
from ponder.toolkits.data.names import plain_names
from ponder.toolkits.data.readers.file import CSVFile, CSVOptions, Unreadable
from ponder.toolkits.data.readers.sources import Source
from ponder.toolkits.data.results import Table
from ponder.toolkits.query.schema import TableIndex, TableName, listed
from ponder.toolkits.spelling import nearest

SUFFIXES = (".csv", ".tsv", ".txt")
MAX_LISTED_FILES = 1_000

_ASIDE = re.compile(r"(_\d+)?(_totals)?$")


class Catalog:
    def __init__(
        self, database: Database, sources: list[Source], root: Path | None, options: CSVOptions
    ) -> None:
        self._database, self._root, self._options = database, root, options
        self._lock = threading.Lock()
        self._versions: dict[str, tuple[Path, int, int]] = {}
        try:
            # Models often write FROM 'staff.csv'. Under a root, that is the name of a file there.
            views = database.add(sources, aliases=not root) if sources else []
        except Unreadable as error:
            raise UsageError(str(error)) from error
        self.given = [view.table for view in views if not view.is_aside]
        self.named = [view.table for view in views]
        """The given tables, and those that were set aside from them."""
        self._given = {table.name.lower() for table in self.named}
        # Under a root, any new name for a table could turn out to be that of a file.
        self.plain = plain_names(self.named, columns_only=root is not None)
        _check_as_text(sources, self.named)

    def search(self, words: str) -> list[Table]:
        """The given tables that have these words in their names or their columns'."""
        tables = {TableName(table.name, None, quote(table.name)): table for table in self.given}
        index = TableIndex({name: [c.name for c in t.columns] for name, t in tables.items()})
        return [tables[name] for name in index.search(words)]

    def table(self, name: str | None) -> Table:
        """The table that a tool's argument names. With only one, it needs no name."""
        if name:
            found = self.find(name) or self.find(name.strip("\"'` "))
            meant = (t for t in self.named if self.plain.get(t.name) == name.lower())
            found = found or next(meant, None)
            if found is None:
                raise self.unknown(name)
            return found
        if len(self.given) == 1:
            return self.given[0]
        raise ToolError(f"Name a table. {self._choices()}")

    def find(self, name: str) -> Table | None:
        known = self._database.get(name)
        if known and known.name.lower() in self._given:
            return known
        if path := self._locate(name):
            return self._load(path)
        if path := self._locate(_ASIDE.sub("", name, count=1)):  # rows set aside from a file
            self._load(path)
            return self._database.get(name)
        return None

    def open(self, path: str) -> Table:
        """The table for a file under the root, even if a given table has the same stem."""
        # Whatever turned up the path may have written it from the working directory.
        if found := self._locate(path) or self._locate(str(Path(path).absolute())):
            return self._load(found)
        raise ToolError(f"No CSV file {path!r} in the folder. {self._choices(path)}")

    def files(self) -> list[str]:
        return list(islice(self._walk(), MAX_LISTED_FILES))

    def unknown(self, name: str) -> ToolError:
        return ToolError(f"No table {quote(name[:100])}. {self._choices(name)}")

    def _choices(self, wanted: str = "") -> str:
        tables, files = [quote(table.name) for table in self.given], self.files()
        parts = [
            f"{label}: {listed(dict.fromkeys(nearest(wanted, names) + names), 20)}."
            for label, names in (("Tables", tables), ("Files", files))
            if names
        ]
        return " ".join(parts) or "There are no CSV files."

    def _walk(self) -> Iterator[str]:
        if root := self._root:
            for folder, folders, names in os.walk(root):
                folders[:] = sorted(name for name in folders if not name.startswith("."))
                paths = (Path(folder, name) for name in sorted(names))
                yield from (p.relative_to(root).as_posix() for p in paths if self._allowed(p))

    def _allowed(self, path: Path) -> bool:
        real = path.resolve()
        return (
            self._root is not None
            and real.is_relative_to(self._root)
            and not any(part.startswith(".") for part in real.relative_to(self._root).parts)
            and path.suffix.lower() in SUFFIXES
            and real.is_file()
        )

    def _locate(self, name: str) -> Path | None:
        """The file under the root that has this path, with or without its suffix."""
        if self._root is None:
            return None
        try:
            wanted = self._root / name
            folder = wanted.parent.resolve()
            if not folder.is_relative_to(self._root):
                return None
            found = self._called(folder, wanted.name)
        except (OSError, ValueError, RuntimeError):  # no such folder, or no possible path at all
            return None
        if len(found) > 1:
            raise ToolError(f"{name} could be {' or '.join(p.name for p in found)}. Name one.")
        return found[0] if found else None

    def _called(self, folder: Path, name: str) -> list[Path]:
        alike = (p for p in folder.iterdir() if name.lower() in (p.name.lower(), p.stem.lower()))
        return sorted(filter(self._allowed, alike))

    def _load(self, path: Path) -> Table:
        assert self._root
        relative = path.relative_to(self._root)
        name, full = relative.with_suffix("").as_posix(), relative.as_posix()
        if name.lower() in self._given or len(self._called(path.parent, path.stem)) > 1:
            name = full
        with self._lock:
            status = path.stat()
            version = (path, status.st_mtime_ns, status.st_size)
            table = self._database.get(name)
            if table is None or self._versions.get(name) != version:
                source = Source(CSVFile(path, name=name, **self._options), alias=full)
                try:
                    table = self._database.add([source], aliases=True)[0].table
                except Unreadable as error:
                    raise ToolError(str(error)) from error
                self._versions[name] = version
        return table


def _check_as_text(sources: list[Source], tables: list[Table]) -> None:
    names = dict.fromkeys(column.name for table in tables for column in table.columns)
    for source in sources:
        chosen = source.file.as_text
        if not isinstance(chosen, bool) and (unknown := {*chosen} - names.keys()):
            raise UsageError(
                f"Can't read {source.label}: as_text= names {min(unknown)!r}, "
                f"but its columns are {listed(names, 30)}."
            )
