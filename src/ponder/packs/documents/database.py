"""The SQLite database of an index: its documents, their passages, words and vectors."""

from __future__ import annotations

import os
import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ponder.core.codec import dumps, loads
from ponder.core.errors import UsageError
from ponder.core.keywords import TOKENIZER, best_rows, searchable
from ponder.core.passages import Passage

APPLICATION = int.from_bytes(b"PnIx")
VERSION = 1
"""Raise this when tables, readers or terms change. An index of another version is built again."""

_TABLES = {
    "settings": "TABLE settings (name TEXT PRIMARY KEY, value)",
    "documents": "TABLE documents (key TEXT PRIMARY KEY, stamp TEXT)",
    "passages": "TABLE passages (id INTEGER PRIMARY KEY, key TEXT, passage BLOB)",
    "vectors": "TABLE vectors (id INTEGER PRIMARY KEY, vector BLOB)",
    "words": f"VIRTUAL TABLE words USING fts5(text, {TOKENIZER})",
}


class Database:
    """A document's `key` is a hash of its content, and its `stamp` tells an unchanged file.

    Processes can share the file. Threads must take turns.
    """

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self.name = ":memory:" if path is None else str(Path(path).expanduser().absolute())
        try:
            if path is not None and not Path(self.name).exists():
                Path(self.name).parent.mkdir(parents=True, exist_ok=True)
                Path(self.name).touch(mode=0o600)  # it holds the documents' text
            self._db = sqlite3.connect(
                self.name, timeout=60, isolation_level=None, check_same_thread=False
            )
            weakref.finalize(self, self._db.close)
            self._prepare()
        except (OSError, sqlite3.Error) as error:
            raise UsageError(f"{path} can't be used as an index: {error}") from error

    def _prepare(self) -> None:
        db = self._db
        with self.transaction():
            is_ours = self._one("PRAGMA application_id") == APPLICATION
            if not is_ours and self._one("SELECT count(*) FROM sqlite_master"):
                raise sqlite3.DatabaseError("it is another database.")
            if not is_ours or self._one("PRAGMA user_version") != VERSION:
                for name, definition in _TABLES.items():
                    db.execute(f"DROP TABLE IF EXISTS {name}")
                    db.execute(f"CREATE {definition}")
                db.execute("CREATE INDEX passages_by_key ON passages (key)")
                db.execute(f"PRAGMA application_id = {APPLICATION}")
                db.execute(f"PRAGMA user_version = {VERSION}")

    @contextmanager
    def transaction(self, mode: str = "IMMEDIATE") -> Iterator[None]:
        self._db.execute(f"BEGIN {mode}")
        with self._db:
            yield

    def get(self, name: str) -> Any:
        return self._one("SELECT value FROM settings WHERE name = ?", name)

    def set(self, name: str, value: object) -> None:
        self._db.execute("REPLACE INTO settings VALUES (?, ?)", (name, value))

    def changes(self) -> tuple[int, int]:
        """A value that differs once any process has written."""
        return self._one("PRAGMA data_version"), self._db.total_changes

    # Documents

    def stamps(self) -> dict[str, str]:
        return dict(self._db.execute("SELECT key, stamp FROM documents"))

    def add(self, key: str, stamp: str, passages: Iterable[Passage]) -> None:
        """Add a document. If it is there already, only its stamp changes."""
        db = self._db
        if db.execute("UPDATE documents SET stamp = ? WHERE key = ?", (stamp, key)).rowcount:
            return
        db.execute("INSERT INTO documents VALUES (?, ?)", (key, stamp))
        for each in passages:
            stored = dumps([each.text, each.source, each.metadata])
            row = db.execute("INSERT INTO passages VALUES (NULL, ?, ?)", (key, stored)).lastrowid
            words = searchable(f"{each.source} {with_heading(each)}")
            db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (row, words))

    def remove(self, key: str) -> None:
        rows = self._db.execute("SELECT id FROM passages WHERE key = ?", (key,)).fetchall()
        for table in ("words", "vectors", "passages"):
            self._db.executemany(f"DELETE FROM {table} WHERE rowid = ?", rows)
        self._db.execute("DELETE FROM documents WHERE key = ?", (key,))

    def passage(self, row: int) -> tuple[str, Passage]:
        """A passage, and the key of its document."""
        query = "SELECT key, passage FROM passages WHERE id = ?"
        key, stored = self._db.execute(query, (row,)).fetchone()
        return key, Passage(*loads(stored))

    def best(self, query: str, k: int) -> list[int]:
        return best_rows(self._db, query, k)

    # Vectors

    def unembedded(self, after: int, count: int) -> list[tuple[int, bytes]]:
        """The next passages that have no vector, as they are stored."""
        lacking = "id > ? AND id NOT IN (SELECT id FROM vectors)"
        query = f"SELECT id, passage FROM passages WHERE {lacking} ORDER BY id LIMIT ?"
        return self._db.execute(query, (after, count)).fetchall()

    def add_vectors(self, rows: Sequence[tuple[int, bytes]], vectors: Iterable[bytes]) -> None:
        """Give passages their vectors, unless another process has replaced them meanwhile."""
        query = "REPLACE INTO vectors SELECT id, ? FROM passages WHERE id = ? AND passage = ?"
        self._db.executemany(query, ((v, *row) for v, row in zip(vectors, rows, strict=True)))

    def vectors(self) -> list[tuple[int, bytes]]:
        return self._db.execute("SELECT id, vector FROM vectors").fetchall()

    def drop_vectors(self) -> None:
        self._db.execute("DELETE FROM vectors")

    def _one(self, query: str, *values: object) -> Any:
        return next(iter(self._db.execute(query, values).fetchall()), [None])[0]


def with_heading(passage: Passage) -> str:
    """A passage's text, after the headings that say what it is about."""
    return f"{passage.metadata.get('heading', '')}\n{passage.text}".lstrip()
