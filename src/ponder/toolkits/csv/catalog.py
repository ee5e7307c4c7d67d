"""Find the table that a name means: a file given at the start, or one under the root.

A name under the root follows from the file's path alone, and the file loads when it is first
named. So a run that resumes in a new process finds its tables again, and runs that share a
toolkit can't change what a name means to each other.
"""

from __future__ import annotations

import os
import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from ponder.core.errors import ToolError, UsageError
from ponder.toolkits.csv.database import Database
from ponder.toolkits.csv.duck import keywords, listed, quote
from ponder.toolkits.csv.layout import CSVFile, CSVOptions, Unreadable
from ponder.toolkits.csv.results import Table
from ponder.toolkits.spelling import nearest

SUFFIXES = (".csv", ".tsv", ".txt")
MAX_LISTED_FILES = 1_000

ONLY_TABLE = "data"

_CONSTANT = re.compile(r"current_\w+|session_user|localtime(stamp)?")  # valid with no such column


class Catalog:
    def __init__(
        self, database: Database, files: list[CSVFile], root: Path | None, options: CSVOptions
    ) -> None:
        self._database, self._root, self._options = database, root, options
        self._lock = threading.Lock()
        self._versions: dict[str, tuple[Path, int, int]] = {}
        names = [file.table.lower() for file in files]
        if twice := [name for name in names if names.count(name) > 1]:
            raise UsageError(
                f"Two files would both be the table {twice[0]!r}. "
                "Rename one with CSVFile(path, name=...)."
            )
        self.given = [self._add_given(file) for file in files]
        self._given = {table.name.lower(): table for table in self.given}
        # Under a root, any new name for a table could turn out to be that of a file.
        self.plain = plain_names(self.given, columns_only=root is not None)

    def table(self, name: str | None) -> Table:
        """The table that a tool's argument names. With only one, it needs no name."""
        if name:
            found = self.find(name) or self.find(name.strip("\"'` "))
            meant = (t for t in self.given if self.plain.get(t.name) == name.lower())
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
        path = self._locate(name)
        return self._load(path) if path else None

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

    def _add_given(self, file: CSVFile) -> Table:
        # Models often write FROM 'staff.csv'. Under a root, that is the name of a file there.
        alias = Path(file.path).name if file.path and not self._root else None
        try:
            return self._database.add(file, alias)
        except Unreadable as error:
            raise UsageError(f"Can't read {file.label}: {error}") from error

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
                try:
                    table = self._database.add(CSVFile(path, name=name, **self._options), full)
                except Unreadable as error:
                    raise ToolError(f"Can't read {full}: {error}") from error
                self._versions[name] = version
        return table


def plain_names(tables: Sequence[Table], *, columns_only: bool) -> dict[str, str]:
    """Map each name that needs quotes to an unambiguous one that does not.

    Inside JSON, a small model seldom writes double quotes.
    """
    own = {table.name for table in tables}
    names = own | {column.name for table in tables for column in table.columns}
    awkward = names - own if columns_only else names
    plain = {name: _plain(name) for name in awkward if quote(name) != name}
    if len(own) == 1:  # a long name is misspelt, or shunned
        plain |= dict.fromkeys(own & plain.keys(), ONLY_TABLE)
    meanings = {(name.lower(), plain.get(name, name).lower()) for name in names}
    uses = Counter(short for _, short in meanings)
    return {name: short for name, short in sorted(plain.items()) if short and uses[short] == 1}


def _plain(name: str) -> str:
    kept = (c if unicodedata.category(c)[0] in "LMN" else " " for c in name.replace("%", " pct "))
    word = "_".join("".join(kept).lower().split())
    if word[:1].isdigit():
        return f"c{word}"
    taken = keywords().get(word, "column_name") != "column_name" or _CONSTANT.fullmatch(word)
    return f"{word}_" if taken else word
