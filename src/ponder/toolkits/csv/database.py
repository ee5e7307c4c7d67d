"""The loaded tables, behind a DuckDB that can reach nothing else.

Each file is loaded into a database file of its own, by a connection that no query ever sees.
Queries run in another instance, which attaches those files read-only and is then locked. A lock
can't be lifted, so adding a table makes a new instance; queries under way finish on the old one.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from ponder.core.errors import ToolError, UsageError
from ponder.toolkits.csv.duck import Connection, connect, duckdb, literal, quote, reason
from ponder.toolkits.csv.layout import CSVFile
from ponder.toolkits.csv.load import load
from ponder.toolkits.csv.results import Table
from ponder.toolkits.csv.values import number_macro

ROW_ID = "rowid"


@dataclass(frozen=True)
class _View:
    name: str
    table: Table
    path: Path


class Database:
    def __init__(self, timeout: float | None, memory_limit: str) -> None:
        try:
            connect(memory_limit=memory_limit).close()
        except duckdb.Error as error:
            raise UsageError(
                f"memory_limit= takes a size such as '1GB': {reason(error)}"
            ) from error
        self._timeout, self._memory_limit = timeout, memory_limit
        self._folder = Path(tempfile.mkdtemp(prefix="ponder-csv-"))
        self._remove = weakref.finalize(self, _remove, self._folder, os.getpid())
        self._serials = count()
        self._lock = threading.Lock()
        self._views: dict[str, _View] = {}
        self._instance: Connection | None = None

    def add(self, file: CSVFile, alias: str | None) -> Table:
        """Load a file as a table, in place of any of that name. `alias` is a second name."""
        self._check_open()
        path = self._folder / f"{next(self._serials)}.duckdb"
        try:
            table = load(file, path, self._memory_limit)
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        with self._lock:
            old = self._views.get(table.name.lower())
            if old and old.table.name == table.name:
                self._views = {key: v for key, v in self._views.items() if v.path != old.path}
                with suppress(OSError):  # a query under way may have it open
                    old.path.unlink()
            self._views[table.name.lower()] = _View(table.name, table, path)
            if alias:
                self._views.setdefault(alias.lower(), _View(alias, table, path))
            self._instance = None
        return table

    def get(self, name: str) -> Table | None:
        with self._lock:
            view = self._views.get(name.lower())
        return view.table if view else None

    @contextmanager
    def session(self, *, numbered: bool = False) -> Iterator[Connection]:
        """A connection of the caller's own, which is interrupted when its time is up.

        With `numbered`, its tables have `rowid`, which a view can't hide from `SELECT *`.
        """
        with self._lock:
            self._check_open()
            self._instance = self._instance or self._open()
            instance = self._instance  # closing it would close its cursors, so keep it alive
            connection = instance.cursor()
        done = threading.Event()
        watch = threading.Thread(target=self._watch, args=(connection, done), daemon=True)
        watch.start()
        try:
            if numbered:
                connection.execute("SET search_path = 'numbered,main'")
            connection.execute("BEGIN TRANSACTION READ ONLY")
            yield connection
        except duckdb.InterruptException as error:
            raise ToolError(f"The query took over {self._timeout:g} s. Simplify it.") from error
        finally:
            done.set()
            watch.join()
            connection.close()

    def close(self) -> None:
        with self._lock:
            self._instance = None
            self._remove()

    def _check_open(self) -> None:
        if not self._remove.alive:
            raise UsageError("This CSVToolkit is closed.")

    def _watch(self, connection: Connection, done: threading.Event) -> None:
        wait = self._timeout
        while not done.wait(wait):
            connection.interrupt()
            wait = 0.05  # an interrupt that falls between two statements is lost

    def _open(self) -> Connection:
        spill = self._folder / f"spill{next(self._serials)}"
        db = connect(memory_limit=self._memory_limit, temp_directory=str(spill))
        db.execute("CREATE SCHEMA numbered")
        for view in self._views.values():
            catalog = f"ponder_file_{view.path.stem}"
            db.execute(f"ATTACH IF NOT EXISTS {literal(str(view.path))} AS {catalog} (READ_ONLY)")
            db.execute(f"CREATE VIEW {quote(view.name)} AS FROM {catalog}.t")
            own = any(column.name.lower() == ROW_ID for column in view.table.columns)
            columns = "*" if own else f"*, rowid + 1 AS {ROW_ID}"
            db.execute(
                f"CREATE VIEW numbered.{quote(view.name)} AS SELECT {columns} FROM {catalog}.t"
            )
        db.execute(number_macro())
        db.execute("SET enable_external_access = false; SET lock_configuration = true")
        return db


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must not take its parent's tables with it
        shutil.rmtree(folder, ignore_errors=True)
