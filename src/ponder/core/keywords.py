"""Ranking texts by the words that they share with a query, on SQLite's FTS5."""

from __future__ import annotations

import re
import threading
import unicodedata
import weakref
from collections.abc import Iterable

MAX_QUERY_WORDS = 256

_UNSPACED = re.compile("([\u3040-\u30ff\u3400-\u9fff])")  # scripts with no spaces between words
_WORD = re.compile(r"[^\W_]+")


class Keywords:
    """An index of texts in memory, which ranks them by BM25 over the stems of their words."""

    def __init__(self, texts: Iterable[str]) -> None:
        import sqlite3  # here, so that an agent with no index starts faster

        self._lock = threading.Lock()
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute("CREATE VIRTUAL TABLE words USING fts5(text, content='', tokenize=porter)")
        # SQLite splits ASCII just as `_words` does, and faster.
        rows = (text if text.isascii() else " ".join(_words(text)) for text in texts)
        self._db.executemany("INSERT INTO words(rowid, text) VALUES (?, ?)", enumerate(rows))

    def best(self, query: str, k: int) -> list[int]:
        """The positions of the `k` texts that best match a query, the best first."""
        # Each word is quoted, so nothing in a query is read as FTS5 syntax.
        words = [f'"{word}"' for word in dict.fromkeys(_words(query))]
        del words[MAX_QUERY_WORDS // 2 : -MAX_QUERY_WORDS // 2]  # the question is at either end
        with self._lock:
            found = self._db.execute(
                "SELECT rowid FROM words WHERE words MATCH ? ORDER BY rank, rowid LIMIT ?",
                (" OR ".join(words) or '""', k),
            ).fetchall()
        return [row for (row,) in found]


def _words(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text)
    return _WORD.findall(_UNSPACED.sub(r" \1 ", text.casefold()))
