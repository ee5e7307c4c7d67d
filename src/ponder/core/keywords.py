"""Ranking texts by the words that they share with a query, on SQLite's FTS5."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ponder.core.words import terms, with_names_split

if TYPE_CHECKING:
    from sqlite3 import Connection

MAX_QUERY_WORDS = 256
TOKENIZER = "tokenize='porter ascii'"
"""For a table that holds `searchable` texts: it stems English, and leaves other scripts whole."""


class Keywords:
    """An index of texts in memory, which ranks them by BM25 over the stems of their words."""

    def __init__(self, texts: Iterable[str]) -> None:
        import sqlite3  # here, so that an agent with no index starts faster

        self._lock = threading.Lock()
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute(f"CREATE VIRTUAL TABLE words USING fts5(text, content='', {TOKENIZER})")
        rows = enumerate(map(searchable, texts))
        self._db.executemany("INSERT INTO words(rowid, text) VALUES (?, ?)", rows)

    def best(self, query: str, k: int) -> list[int]:
        """The positions of the `k` texts that best match a query, the best first."""
        with self._lock:
            return best_rows(self._db, query, k)


def searchable(text: str) -> str:
    """A text as an FTS5 table is to have it."""
    text = with_names_split(text)
    return text if text.isascii() else " ".join(terms(text))  # SQLite splits ASCII faster


def best_rows(db: Connection, query: str, k: int) -> list[int]:
    """The `k` rows of the FTS5 table `words` that best match a query, the best first."""
    # Each word is quoted, so nothing in a query is read as FTS5 syntax.
    words = [f'"{word}"' for word in dict.fromkeys(terms(with_names_split(query)))]
    del words[MAX_QUERY_WORDS // 2 : -MAX_QUERY_WORDS // 2]  # the question is at either end
    found = db.execute(
        "SELECT rowid FROM words WHERE words MATCH ? ORDER BY rank, rowid LIMIT ?",
        (" OR ".join(words) or '""', k),
    )
    return [row for (row,) in found]
