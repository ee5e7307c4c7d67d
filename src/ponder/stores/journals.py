"""Runs and their records in a SQL database."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ponder.core.store import RunInfo
from ponder.stores import refusals
from ponder.stores.database import Connection, escape, unescape

_COLUMNS = "run_id, thread, agent, task, status, created, updated"
_NUMBER = "(SELECT number FROM ponder_runs WHERE run_id = ?)"
_HUGE = 2**63 - 1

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


def append(db: Connection, run: RunInfo, seq: int, records: Sequence[str]) -> None:
    run_id = escape(run.run_id)
    if seq:
        db.execute(_FIND_RECORD, (run_id, seq - 1), or_raise=partial(refusals.gap, run.run_id, seq))
    thread = run.thread and escape(run.thread)
    names = (run_id, thread, escape(run.agent), escape(run.task))
    db.execute(_PUT_RUN, (*names, run.status, run.created, run.updated))
    conflict = partial(refusals.conflict, run.run_id)
    for position, record in enumerate(records, seq):
        db.execute(_PUT_RECORD, (run_id, position, record), or_raise=conflict)


def info(db: Connection, run_id: str) -> RunInfo | None:
    rows = db.query(f"SELECT {_COLUMNS} FROM ponder_runs WHERE run_id = ?", [escape(run_id)])
    return _run_info(*rows[0]) if rows else None


def read(db: Connection, run_id: str, start: int) -> list[str]:
    sql = f"SELECT record FROM ponder_records WHERE run = {_NUMBER} AND seq >= ? ORDER BY seq"
    return [record for (record,) in db.query(sql, [escape(run_id), min(start, _HUGE)])]


def runs(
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


def delete(db: Connection, run_id: str) -> None:
    values = [escape(run_id)]
    # Wait for an append that is under way, whose records would otherwise be left behind.
    db.execute("SELECT 1 FROM ponder_runs WHERE run_id = ? {for_update}", values)
    db.execute(f"DELETE FROM ponder_records WHERE run = {_NUMBER}", values)
    db.execute("DELETE FROM ponder_runs WHERE run_id = ?", values)


def _run_info(run_id: str, thread: str | None, agent: str, task: str, *rest: Any) -> RunInfo:
    thread = thread and unescape(thread)
    return RunInfo(unescape(run_id), thread, unescape(agent), unescape(task), *rest)
