"""Journals in a SQLite file."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from ponder.core.errors import StoreError, UsageError
from ponder.stores.sql import LEASE_SECONDS, RETRY_SECONDS, SQLStore


class SQLiteStore(SQLStore):
    """Journals in the file at `path`, which is made on first use, folders and all.

    Any number of processes on one machine can share it. A writer that goes silent loses its
    lease after `lease_seconds`. A file that is locked is waited for up to `retry_seconds`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        lease_seconds: float = LEASE_SECONDS,
        retry_seconds: float = RETRY_SECONDS,
    ) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise UsageError("SQLiteStore needs the path of a file. For none, use MemoryStore.")
        self.path = Path(path).expanduser().absolute()
        super().__init__(SQLiteFile(self.path), lease_seconds, retry_seconds)


class SQLiteFile:
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path

    def connect(self) -> SQLiteConnection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        raw = sqlite3.connect(self._path, timeout=1, isolation_level=None, check_same_thread=False)
        try:
            return SQLiteConnection(raw, self._path)
        except BaseException as error:
            raw.close()
            if _code(error) == sqlite3.SQLITE_NOTADB:
                problem = f"{self.name} is not a SQLite database. Give the store another path."
                raise StoreError(problem) from error
            raise

    def may_pass(self, error: Exception) -> bool:
        return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


class SQLiteConnection:
    def __init__(self, raw: sqlite3.Connection, path: Path) -> None:
        self._raw = raw
        self._cursor = raw.cursor()
        self._sync = False
        self.query("PRAGMA synchronous = NORMAL")
        self.query("PRAGMA journal_mode = WAL")
        self.query("PRAGMA journal_size_limit = 8000000")  # shrink again after one large commit
        self.query("PRAGMA fullfsync = ON")  # on macOS a plain fsync stops at the drive's cache
        self._path = path
        self._inode = path.stat().st_ino

    @contextmanager
    def transaction(self, *, sync: bool) -> Iterator[None]:
        if sync != self._sync:
            self._cursor.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._sync = sync
        self._cursor.execute("BEGIN IMMEDIATE")
        try:
            yield
            self._cursor.execute("COMMIT")
        except BaseException:
            self._raw.rollback()
            raise

    def query(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        return self._cursor.execute(_spell(sql), values).fetchall()

    def execute(
        self,
        sql: str,
        values: Sequence[object] = (),
        *,
        or_raise: Callable[[], StoreError] | None = None,
    ) -> None:
        rows = self._cursor.execute(_spell(sql), values).fetchall()
        if or_raise and not rows and self._cursor.rowcount < 1:
            raise or_raise()

    def has_table(self, name: str) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE name = ?", [name]))

    def lock_schema(self) -> None:
        """A transaction already has the whole file to itself."""

    def is_stale(self) -> bool:
        try:
            return self._path.stat().st_ino != self._inode
        except FileNotFoundError:
            return True

    def close(self) -> None:
        self._raw.close()


@cache
def _spell(sql: str) -> str:
    now = "((julianday('now') - 2440587.5) * 86400)"
    return sql.format(now=now, serial="INTEGER PRIMARY KEY", for_update="")


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
