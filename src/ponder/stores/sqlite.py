"""Journals in a SQLite file."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from ponder.core.errors import StoreError, UsageError
from ponder.stores.sql import LEASE_SECONDS, RETRY_SECONDS, SQLStore

_creating = threading.Lock()

# By (sync, direct). A direct commit waits neither for a lock nor for a checkpoint.
_SETTINGS = "PRAGMA synchronous = {}; PRAGMA busy_timeout = {}; PRAGMA wal_autocheckpoint = {};"
_MODES = {
    (False, False): _SETTINGS.format("NORMAL", 1000, 1000),
    (True, False): _SETTINGS.format("FULL", 1000, 1000),
    (False, True): _SETTINGS.format("NORMAL", 0, 0),
}


class SQLiteStore(SQLStore):
    """A store in the SQLite file at `path`, which the processes of one machine can share.

    The file and its folders are made on first use, and only their owner can read them. A writer
    that goes silent loses its lease after `lease_seconds`. Calls are retried for up to
    `retry_seconds` while the file is locked.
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
    """Makes connections to one file, and the file itself if there is none."""

    is_local = True

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path

    def connect(self) -> SQLiteConnection:
        _create_private(self._path)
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
    """A connection in write-ahead mode. It is its own context manager for a transaction."""

    def __init__(self, raw: sqlite3.Connection, path: Path) -> None:
        self._raw = raw
        self._cursor = raw.cursor()
        self._mode = (False, False)
        self.query("PRAGMA synchronous = NORMAL")
        self.query("PRAGMA journal_mode = WAL")
        self.query("PRAGMA journal_size_limit = 8000000")  # shrink again after one large commit
        self.query("PRAGMA fullfsync = ON")  # on macOS a plain fsync stops at the drive's cache
        self.query("PRAGMA secure_delete = ON")  # or a deleted run's text stays in free pages
        self._path = str(path)
        self._inode = path.stat().st_ino

    def transaction(self, *, sync: bool, direct: bool = False) -> SQLiteConnection:
        if (sync, direct) != self._mode:
            self._cursor.executescript(_MODES[sync, direct])
            self._mode = sync, direct
        return self

    def __enter__(self) -> None:
        self._cursor.execute("BEGIN IMMEDIATE")

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self._cursor.execute("COMMIT")
        finally:
            if self._raw.in_transaction:
                self._raw.rollback()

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

    def changes(self, sql: str, values: Sequence[object]) -> int:
        return self._cursor.execute(_spell(sql), values).rowcount

    def has_table(self, name: str) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE name = ?", [name]))

    def lock_schema(self) -> None:
        """A transaction already has the whole file to itself."""

    def never_sample(self, table: str, columns: Sequence[str]) -> None:
        """SQLite has no such setting, so `_rewrite` drops the samples."""

    def clear_log(self) -> bool:
        # Truncating keeps writers out while it waits for readers, so try the harmless kind first.
        [(busy, frames, copied)] = self.query("PRAGMA wal_checkpoint(PASSIVE)")
        if busy or copied < frames:
            return False
        [(usual,)] = self.query("PRAGMA busy_timeout")
        self.query("PRAGMA busy_timeout = 100")
        [(busy, _, _)] = self.query("PRAGMA wal_checkpoint(TRUNCATE)")
        self.query(f"PRAGMA busy_timeout = {usual}")
        return not busy

    def scrub_steps(self) -> Sequence[Callable[[], bool]]:
        # A reader that never ends is found before the whole file is copied to the log.
        return self.clear_log, self._rewrite, self.clear_log

    def _rewrite(self) -> bool:
        """`secure_delete` misses the copies that rows leave behind when pages split or merge."""
        try:
            if self.has_table("sqlite_stat4"):
                self.query("DELETE FROM sqlite_stat4 WHERE tbl GLOB 'ponder_*'")
            self.query("VACUUM")
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY:
                raise
            return False
        return True

    def is_stale(self) -> bool:
        try:
            return os.stat(self._path).st_ino != self._inode  # noqa: PTH116
        except FileNotFoundError:
            return True

    def close(self) -> None:
        self._raw.close()


def _create_private(path: Path) -> None:
    """Make a missing file and its folders, for their owner alone. Side files get its mode."""
    # Closing any handle on a file drops the process's locks on it, so no connection may open yet.
    with _creating:
        path = path.resolve()
        for folder in reversed(path.parents):
            if not folder.exists():
                folder.mkdir(mode=0o700, exist_ok=True)
        with suppress(FileExistsError):
            path.touch(mode=0o600, exist_ok=False)


@lru_cache(maxsize=128)
def _spell(sql: str) -> str:
    now = "((julianday('now') - 2440587.5) * 86400)"
    return sql.format(now=now, serial="INTEGER PRIMARY KEY", for_update="")


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
