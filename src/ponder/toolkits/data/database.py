"""The loaded tables, behind a DuckDB that can reach nothing else.

Sources are loaded into database files by a connection that no query ever sees. Queries run in
another instance, which attaches those files read-only, is allowed the Parquet files, and is then
locked. A lock can't be lifted, so adding a table makes a new instance; queries under way finish
on the old one.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from ponder.core.errors import ToolError, UsageError
from ponder.toolkits.data.duck import Connection, connect, duckdb, literal, quote, reason
from ponder.toolkits.data.readers.sources import Source
from ponder.toolkits.data.results import Table
from ponder.toolkits.data.values import number_macro
from ponder.toolkits.data.views import View, load_views

ROW_ID = "rowid"


class Database:
    def __init__(self, timeout: float | None, memory_limit: str) -> None:
        try:
            connect(memory_limit=memory_limit).close()
        except duckdb.Error as error:
            raise UsageError(
                f"memory_limit= takes a size such as '1GB': {reason(error)}"
            ) from error
        self._timeout, self._memory_limit = timeout, memory_limit
        self._folder = Path(tempfile.mkdtemp(prefix="ponder-data-"))
        self._remove = weakref.finalize(self, _remove, self._folder, os.getpid())
        self._serials = count()
        self._lock = threading.Lock()
        self._views: dict[str, View] = {}
        self._instance: Connection | None = None

    def add(self, sources: Sequence[Source], *, aliases: bool) -> list[View]:
        """Load sources as tables, in place of any of the same names.

        With `aliases`, a table also answers to its file's or its sheet's name, if that is free.
        """
        self._check_open()
        path = self._folder / f"ponder_file_{next(self._serials)}.duckdb"
        try:
            views = load_views(sources, path, self._memory_limit)
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        with self._lock:
            for view in views:
                old = self._views.get(view.table.name.lower())
                if old and not view.is_aside and old.table.name == view.table.name:
                    self._drop(old.database)
            self._views |= {v.table.name.lower(): v for v in views if not v.is_aside}
            for view in views:
                for name in [view.table.name, *(view.aliases if aliases else ())]:
                    self._views.setdefault(name.lower(), view)
            self._instance = None
        return views

    def digest(self, name: str) -> object:
        """A value that differs if a table's cells do."""
        if files := self._views[name.lower()].files:
            return [(path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        with self.session() as db:
            return db.execute(f"SELECT sum(hash(*COLUMNS(*))) FROM {quote(name)}").fetchall()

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

    def _drop(self, database: Path) -> None:
        self._views = {key: v for key, v in self._views.items() if v.database != database}
        with suppress(OSError):  # a query under way may have it open
            database.unlink()

    def _check_open(self) -> None:
        if not self._remove.alive:
            raise UsageError("This toolkit is closed.")

    def _watch(self, connection: Connection, done: threading.Event) -> None:
        wait = self._timeout
        while not done.wait(wait):
            connection.interrupt()
            wait = 0.05  # an interrupt that falls between two statements is lost

    def _open(self) -> Connection:
        spill = self._folder / f"spill{next(self._serials)}"
        db = connect(memory_limit=self._memory_limit, temp_directory=str(spill))
        db.execute("CREATE SCHEMA numbered")
        for path in {view.database for view in self._views.values()}:
            db.execute(f"ATTACH {literal(str(path))} AS {path.stem} (READ_ONLY)")
        for key, view in self._views.items():
            name = quote(view.table.name if view.table.name.lower() == key else key)
            own = any(column.name.lower() == ROW_ID for column in view.table.columns)
            columns = "*" if own else f"*, {view.place} AS {ROW_ID}"
            with suppress(duckdb.IOException):  # a Parquet file is gone, and only its queries fail
                db.execute(f"CREATE VIEW {name} AS FROM {view.source}")
                db.execute(f"CREATE VIEW numbered.{name} AS SELECT {columns} FROM {view.source}")
        files = {str(path) for view in self._views.values() for path in view.files}
        db.execute(f"SET allowed_paths = [{', '.join(map(literal, files))}]")
        db.execute(number_macro())
        db.execute("SET enable_external_access = false; SET lock_configuration = true")
        return db


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must not take its parent's tables with it
        shutil.rmtree(folder, ignore_errors=True)
