"""The statements on the runs of a SQL store, and what they need from a driver.

Statements use `?` for a parameter, and three words that each database spells its own way:
`{now}` (its clock, in seconds), `{serial}` (a growing primary key) and `{for_update}`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any, Protocol

from ponder.core.errors import StoreError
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

    def never_sample(self, table: str, columns: Sequence[str]) -> None:
        """Keep these columns' values out of the statistics that the database gathers."""

    def clear_log(self) -> bool:
        """Empty the write-ahead log if it is ours to empty. False means try again later."""

    def scrub_steps(self) -> Sequence[Callable[[], bool]]:
        """The steps that clear deleted text from the files. One that is held up returns False."""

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


def in_pages(values: Sequence[object]) -> Iterator[tuple[str, Sequence[object]]]:
    """Values for `IN (…)`, as many at a time as a statement takes, each lot with its marks."""
    for start in range(0, len(values), _MAX_VALUES):
        page = values[start : start + _MAX_VALUES]
        yield ", ".join("?" * len(page)), page


_COLUMNS = "run_id, thread, agent, task, status, created, updated, user_id"
_NUMBER = "(SELECT number FROM ponder_runs WHERE run_id = ?)"
_HUGE = 2**63 - 1
_MAX_VALUES = 990  # older SQLite takes 999 parameters at most

_PUT_RUN = f"""
    INSERT INTO ponder_runs ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (run_id) DO UPDATE SET thread = excluded.thread, agent = excluded.agent,
        task = excluded.task, status = excluded.status, updated = excluded.updated
    WHERE ponder_runs.user_id = excluded.user_id
        OR coalesce(ponder_runs.user_id, excluded.user_id) IS NULL"""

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
    row = (*names, run.status, run.created, run.updated, run.user and escape(run.user))
    db.execute(_PUT_RUN, row, or_raise=partial(refusals.foreign, run.run_id))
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
    for marks, page in in_pages(list(by_name)):
        sql = f"""SELECT run_id, record FROM ponder_runs JOIN ponder_records ON run = number
            WHERE run_id IN ({marks}) ORDER BY run_id, seq"""
        for name, record in db.query(sql, page):
            by_name[name].append(record)
    return journals


def list_alike(db: Connection, run: RunInfo) -> list[tuple[RunInfo, str]]:
    where, values = _matching({"agent": run.agent, "task": run.task, "user_id": run.user})
    sql = f"""SELECT {_COLUMNS}, record FROM ponder_runs JOIN ponder_records ON run = number
        WHERE {where} AND seq = 0 ORDER BY number DESC"""
    return [(_run_info(*row[:-1]), row[-1]) for row in db.query(sql, values)]


def list_runs(
    db: Connection,
    user: str | None,
    thread: str | None,
    agent: str | None,
    status: str | None,
    limit: int | None,
    offset: int,
) -> list[RunInfo]:
    # A thread's or a user's index is always the better one; `|| ''` rules the status's out.
    status_column = "status" if thread is None and user is None else "status || ''"
    filters = {"user_id": user, "thread": thread, "agent": agent, status_column: status}
    return _newest(db, *_matching(filters), limit, offset)


def list_threads(
    db: Connection, user: str | None, agent: str | None, limit: int | None, offset: int
) -> list[RunInfo]:
    where, values = _matching({"user_id": user, "agent": agent})
    latest = "SELECT max(number) FROM ponder_runs AS other WHERE thread = ponder_runs.thread"
    where += f""" AND thread IS NOT NULL AND number = CASE WHEN user_id IS NULL
        THEN ({latest} AND user_id IS NULL) ELSE ({latest} AND user_id = ponder_runs.user_id) END"""
    return _newest(db, where, values, limit, offset)


def count_runs(db: Connection, user: str | None, thread: str) -> int:
    where, values = _matching({"user_id": user, "thread": thread})
    return int(db.query(f"SELECT count(*) FROM ponder_runs WHERE {where}", values)[0][0])


def delete_runs(db: Connection, column: str, value: str) -> None:
    """Delete the runs that have `value` in `column`, with their records."""
    # Wait for an append that is under way, whose records would otherwise be left behind.
    sql = f"SELECT number FROM ponder_runs WHERE {column} = ? {{for_update}}"
    for marks, page in in_pages([number for (number,) in db.query(sql, [escape(value)])]):
        db.execute(f"DELETE FROM ponder_records WHERE run IN ({marks})", page)
        db.execute(f"DELETE FROM ponder_runs WHERE number IN ({marks})", page)


def _matching(filters: dict[str, str | None]) -> tuple[str, list[str]]:
    """A condition and its values. None matches anything, but a thread with no user is nobody's."""
    wanted = {column: escape(value) for column, value in filters.items() if value is not None}
    terms = [f"{column} = ?" for column in wanted]
    if "thread" in wanted and "user_id" not in wanted:
        terms.append("user_id IS NULL")
    return " AND ".join(terms) or "TRUE", [*wanted.values()]


def _newest(
    db: Connection, where: str, values: list[str], limit: int | None, offset: int
) -> list[RunInfo]:
    sql = f"SELECT {_COLUMNS} FROM ponder_runs WHERE {where} ORDER BY number DESC LIMIT ? OFFSET ?"
    page = (_HUGE if limit is None else min(limit, _HUGE), min(offset, _HUGE))
    return [_run_info(*row) for row in db.query(sql, [*values, *page])]


def _run_info(*row: Any) -> RunInfo:
    run_id, thread, agent, task, status, created, updated, user = row
    thread, user = thread and unescape(thread), user and unescape(user)
    return RunInfo(
        unescape(run_id), thread, unescape(agent), unescape(task), status, created, updated, user
    )
