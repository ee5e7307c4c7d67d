"""The statements on the items of a SQL store."""

from __future__ import annotations

from collections.abc import Sequence

from ponder.stores.tables import Connection, escape, in_pages, unescape

_NOBODY = "\\"  # no name escapes to this, and NULL would not keep keys unique
_SPACE = "ponder_items WHERE user_id = ? AND space = ?"


def is_empty(db: Connection, user: str | None, space: str) -> bool:
    return not db.query(f"SELECT 1 FROM {_SPACE} LIMIT 1", _place(user, space))


def read(
    db: Connection, user: str | None, space: str, keys: Sequence[str] | None
) -> dict[str, str]:
    sql, place = f"SELECT number, key, value FROM {_SPACE}", _place(user, space)
    rows = db.query(sql, place) if keys is None else []
    for marks, page in in_pages([escape(key) for key in keys or ()]):
        rows += db.query(f"{sql} AND key IN ({marks})", [*place, *page])
    return {unescape(key): unescape(value) for _, key, value in sorted(rows)}


def put(db: Connection, user: str | None, space: str, key: str, value: str) -> None:
    db.execute(
        """INSERT INTO ponder_items (user_id, space, key, value) VALUES (?, ?, ?, ?)
        ON CONFLICT (user_id, space, key) DO UPDATE SET value = excluded.value""",
        [*_place(user, space), escape(key), escape(value)],
    )


def remove(db: Connection, user: str | None, space: str, keys: Sequence[str]) -> None:
    for marks, page in in_pages([escape(key) for key in keys]):
        db.execute(f"DELETE FROM {_SPACE} AND key IN ({marks})", [*_place(user, space), *page])


def remove_steered(db: Connection, run_id: str) -> None:
    """Remove the notes of which messages a run took while it was working."""
    db.execute(
        """DELETE FROM ponder_items WHERE space = 'steered' AND value = ?
        AND user_id = (SELECT coalesce(user_id, ?) FROM ponder_runs WHERE run_id = ?)""",
        [escape(run_id), _NOBODY, escape(run_id)],
    )


def remove_all(db: Connection, user: str) -> None:
    db.execute("DELETE FROM ponder_items WHERE user_id = ?", [escape(user)])


def _place(user: str | None, space: str) -> tuple[str, str]:
    return _NOBODY if user is None else escape(user), escape(space)
