"""The tables of a SQL store, the statements on them, and what they need from a driver.

Statements use `?` for a parameter, and three words that each database spells its own way:
`{now}` (its clock, in seconds), `{serial}` (a growing primary key) and `{for_update}`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any, Protocol

from ponder.core.errors import NewerFormat, StoreError
from ponder.core.store import RunInfo
from ponder.stores import refusals


class Connection(Protocol):
    """An open connection, which one thread uses at a time."""

    def transaction(self, *, sync: bool, direct: bool = False) -> AbstractContextManager[None]:
        """Commit what the block writes, or none of it if it raises.

        With `sync`, the commit is flushed to disk. With `direct`, which only a local database is
        given, it raises at once if it would have to wait for a lock.
        """

    def query(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        """Run a statement and return its rows."""

    def execute(
        self,
        sql: str,
        values: Sequence[object] = (),
        *,
        or_raise: Callable[[], StoreError] | None = None,
    ) -> None:
        """Run a statement in a transaction; `or_raise` is the error if it meets no row.

        The statement, and so its error, may be held back until the next query or the commit.
        """

    def changes(self, sql: str, values: Sequence[object]) -> int:
        """Run a statement now, in a transaction, and return how many rows it changed."""

    def has_table(self, name: str) -> bool: ...

    def lock_schema(self) -> None:
        """Keep other migrations out until the transaction ends."""

    def is_stale(self) -> bool:
        """Whether the database that this connection was opened on is gone."""

    def close(self) -> None: ...


class Database(Protocol):
    """Where a SQL store connects to."""

    name: str
    """Its address for error messages, without a password."""
    is_local: bool
    """Whether statements run inside this process, with no round trip."""

    def connect(self) -> Connection: ...

    def may_pass(self, error: Exception) -> bool:
        """Whether the work that failed with `error` is worth trying again."""


_UNSTORABLE = re.compile(r"[\\\x00\ud800-\udfff]")
_ESCAPED = re.compile(r"\\u([0-9a-f]{4})")


def escape(text: str) -> str:
    """Escape what a column can't hold: NUL, and half of a surrogate pair."""
    if not _UNSTORABLE.search(text):
        return text
    return _UNSTORABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def unescape(text: str) -> str:
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), text) if "\\" in text else text


def first_tables(db: Connection) -> None:
    db.execute(
        """CREATE TABLE ponder_runs (
            number {serial},
            run_id TEXT NOT NULL UNIQUE,
            thread TEXT,
            agent TEXT NOT NULL,
            task TEXT NOT NULL,
            status TEXT NOT NULL,
            created DOUBLE PRECISION NOT NULL,
            updated DOUBLE PRECISION NOT NULL
        )"""
    )
    db.execute(
        "CREATE INDEX ponder_runs_thread ON ponder_runs (thread, number) WHERE thread IS NOT NULL"
    )
    db.execute("CREATE INDEX ponder_runs_status ON ponder_runs (status, number)")
    # Not WITHOUT ROWID: SQLite would then give each record over 1 KB a page of its own.
    db.execute(
        """CREATE TABLE ponder_records (
            run BIGINT NOT NULL,
            seq INTEGER NOT NULL,
            record TEXT NOT NULL,
            PRIMARY KEY (run, seq)
        )"""
    )
    db.execute(
        """CREATE TABLE ponder_leases (
            name TEXT NOT NULL PRIMARY KEY,
            token TEXT NOT NULL,
            process TEXT NOT NULL,
            expires DOUBLE PRECISION NOT NULL,
            cancelled INTEGER NOT NULL DEFAULT 0
        )"""
    )


MIGRATIONS = [first_tables]
"""A database's version is the number of these that it has had."""


def migrate(db: Connection, name: str) -> None:
    """Bring the tables up to date. When they already are, nothing is written or locked."""
    if db.has_table("ponder_migrations") and _version(db, name) == len(MIGRATIONS):
        return
    with db.transaction(sync=False):
        db.lock_schema()
        db.execute("CREATE TABLE IF NOT EXISTS ponder_migrations (version INTEGER PRIMARY KEY)")
        done = _version(db, name)
        for version, migration in enumerate(MIGRATIONS[done:], start=done + 1):
            migration(db)
            db.execute("INSERT INTO ponder_migrations VALUES (?)", [version])


def _version(db: Connection, name: str) -> int:
    version: int = db.query("SELECT coalesce(max(version), 0) FROM ponder_migrations")[0][0]
    if version > len(MIGRATIONS):
        raise NewerFormat(
            f"The store at {name} has version {version} of the tables, and this release of "
            f"Ponder knows versions up to {len(MIGRATIONS)}. Upgrade Ponder to use it."
        )
    return version


_COLUMNS = "run_id, thread, agent, task, status, created, updated"
_NUMBER = "(SELECT number FROM ponder_runs WHERE run_id = ?)"
_HUGE = 2**63 - 1
_MAX_VALUES = 999  # older SQLite takes no more parameters

_PUT_RUN = f"""
    INSERT INTO ponder_runs ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (run_id) DO UPDATE SET thread = excluded.thread, agent = excluded.agent,
        task = excluded.task, status = excluded.status, updated = excluded.updated"""

# A record that is sent again meets its own row; a different one meets none.
_PUT_RECORD = f"""
    INSERT INTO ponder_records (run, seq, record) VALUES ({_NUMBER}, ?, ?)
    ON CONFLICT (run, seq) DO UPDATE SET record = excluded.record
    WHERE ponder_records.record = excluded.record"""

_FIND_RECORD = f"SELECT 1 FROM ponder_records WHERE run = {_NUMBER} AND seq = ?"


# It leaves the indexed columns alone, which spares the commit their pages.
_TOUCH_RUN = """
    UPDATE ponder_runs SET updated = ? WHERE run_id = ?
    AND (SELECT max(seq) FROM ponder_records WHERE run = number) = ?
    AND EXISTS (SELECT 1 FROM ponder_leases WHERE name = ? AND token = ?)"""


def extend_records(
    db: Connection, lease: tuple[str, str], run: RunInfo, seq: int, records: Sequence[str]
) -> bool:
    """The usual append in two statements, for a run of which only `updated` has changed.

    Returns False, with nothing written, unless the lease stands and `seq` is the journal's end.
    """
    run_id = escape(run.run_id)
    if not db.changes(_TOUCH_RUN, (run.updated, run_id, seq - 1, *lease)):
        return False
    values: list[object] = [run_id]
    for row in enumerate(records, seq):
        values += row
    db.changes(_insert_records(len(records)), values)
    return True


@cache
def _insert_records(count: int) -> str:
    rows = ", ".join(["(?, ?)"] * count)
    return f"""INSERT INTO ponder_records (run, seq, record)
        SELECT {_NUMBER}, column1, column2 FROM (VALUES {rows}) AS added"""


def append_records(db: Connection, run: RunInfo, seq: int, records: Sequence[str]) -> None:
    run_id = escape(run.run_id)
    if seq:
        db.execute(_FIND_RECORD, (run_id, seq - 1), or_raise=partial(refusals.gap, run.run_id, seq))
    thread = run.thread and escape(run.thread)
    names = (run_id, thread, escape(run.agent), escape(run.task))
    db.execute(_PUT_RUN, (*names, run.status, run.created, run.updated))
    conflict = partial(refusals.conflict, run.run_id)
    for position, record in enumerate(records, seq):
        db.execute(_PUT_RECORD, (run_id, position, record), or_raise=conflict)


def read_info(db: Connection, run_id: str) -> RunInfo | None:
    rows = db.query(f"SELECT {_COLUMNS} FROM ponder_runs WHERE run_id = ?", [escape(run_id)])
    return _run_info(*rows[0]) if rows else None


def read_records(db: Connection, run_id: str, start: int) -> list[str]:
    sql = f"SELECT record FROM ponder_records WHERE run = {_NUMBER} AND seq >= ? ORDER BY seq"
    return [record for (record,) in db.query(sql, [escape(run_id), min(start, _HUGE)])]


def read_journals(db: Connection, run_ids: Sequence[str]) -> dict[str, list[str]]:
    journals: dict[str, list[str]] = {run_id: [] for run_id in run_ids}
    by_name = {escape(run_id): lines for run_id, lines in journals.items()}
    names = list(by_name)
    for start in range(0, len(names), _MAX_VALUES):
        page = names[start : start + _MAX_VALUES]
        sql = f"""SELECT run_id, record FROM ponder_runs JOIN ponder_records ON run = number
            WHERE run_id IN ({", ".join("?" * len(page))}) ORDER BY run_id, seq"""
        for name, record in db.query(sql, page):
            by_name[name].append(record)
    return journals


def list_alike(db: Connection, run: RunInfo) -> list[tuple[RunInfo, str]]:
    sql = f"""SELECT {_COLUMNS}, record FROM ponder_runs JOIN ponder_records ON run = number
        WHERE agent = ? AND task = ? AND seq = 0 ORDER BY number DESC"""
    rows = db.query(sql, [escape(run.agent), escape(run.task)])
    return [(_run_info(*row[:-1]), row[-1]) for row in rows]


def list_runs(
    db: Connection,
    thread: str | None,
    agent: str | None,
    status: str | None,
    limit: int | None,
    offset: int,
) -> list[RunInfo]:
    # A thread's index is always the better one; `|| ''` stops SQLite choosing the other.
    status_column = "status" if thread is None else "status || ''"
    filters = {"thread": thread, "agent": agent, status_column: status}
    wanted = {column: escape(value) for column, value in filters.items() if value is not None}
    where = " AND ".join(f"{column} = ?" for column in wanted) or "TRUE"
    sql = f"SELECT {_COLUMNS} FROM ponder_runs WHERE {where} ORDER BY number DESC LIMIT ? OFFSET ?"
    page = (_HUGE if limit is None else min(limit, _HUGE), min(offset, _HUGE))
    return [_run_info(*row) for row in db.query(sql, [*wanted.values(), *page])]


def delete_run(db: Connection, run_id: str) -> None:
    values = [escape(run_id)]
    # Wait for an append that is under way, whose records would otherwise be left behind.
    db.execute("SELECT 1 FROM ponder_runs WHERE run_id = ? {for_update}", values)
    db.execute(f"DELETE FROM ponder_records WHERE run = {_NUMBER}", values)
    db.execute("DELETE FROM ponder_runs WHERE run_id = ?", values)


def _run_info(run_id: str, thread: str | None, agent: str, task: str, *rest: Any) -> RunInfo:
    thread = thread and unescape(thread)
    return RunInfo(unescape(run_id), thread, unescape(agent), unescape(task), *rest)
