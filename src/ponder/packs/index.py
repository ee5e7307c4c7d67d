"""Search over documents, by their words and by their meaning."""

from __future__ import annotations

import hashlib
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from ponder.core.errors import Unreadable, UsageError
from ponder.core.extras import needs
from ponder.core.passages import Passage
from ponder.journal.codec import digest
from ponder.packs.documents.given import Document, as_passage, each_of, refuse_file_name
from ponder.packs.documents.markdown import chunks
from ponder.packs.documents.reading import READ, files_at, load, read

Embedder: TypeAlias = Callable[[list[str]], Any]
"""Sync or async, from a list of texts to a vector for each."""

CANDIDATES = 50  # from each way of searching, before they are fused
BATCH = 500  # passages to a transaction


class TextIndex:
    """An index of documents. Call it with a query to get the best passages.

    Args:
        documents: Texts, and the `Path`s of files and folders: PDF, Word, HTML, Markdown or text.
        k: The most passages that one query returns.
        chunk_size: The most characters in a passage. Longer pages and sections are cut.
        overlap: How many characters neighbouring passages share. By default, an eighth of a chunk.
        embeddings: Search by meaning as well as by words: "local", "PROVIDER:NAME", or a function
            from a list of texts to their vectors.
        path: A file to keep the index in, so that only changed documents are read the next time.
    """

    skipped: dict[str, str]
    """The files in its folders that could not be read, each with the reason."""

    def __init__(
        self,
        documents: Document | Iterable[Document],
        *,
        k: int = 4,
        chunk_size: int = 800,
        overlap: int | None = None,
        embeddings: str | Embedder | None = None,
        path: str | os.PathLike[str] | None = None,
    ) -> None:
        from ponder.packs.documents.database import Database  # SQLite is slow to import

        overlap = chunk_size // 8 if overlap is None else overlap
        if k < 1 or not 0 <= overlap <= chunk_size // 2 or chunk_size < 2:
            raise UsageError(
                "k must be at least 1, chunk_size at least 2, and overlap at most half of that."
            )
        self._k, self._sizes, self._lock = k, (chunk_size, overlap), threading.Lock()
        self._paths: list[os.PathLike[str]] = []
        self._texts: dict[str, Passage] = {}
        for number, document in enumerate(each_of(documents), 1):
            if isinstance(document, os.PathLike):
                self._paths.append(document)
                continue
            if isinstance(document, str):
                refuse_file_name(document, alone=document is documents)
            whole = as_passage(document, number)
            key = digest(whole.text, whole.source, _heading(whole), self._sizes, size=16)
            self._texts[key if key not in self._texts else f"{key}-{number}"] = whole
        self._folder = Path.cwd() if self._paths else Path()
        places = [str((self._folder / Path(each).expanduser()).resolve()) for each in self._paths]
        self._owner = digest(places, list(self._texts), self._sizes)
        self._db, self._vectors = Database(path), None
        if embeddings is not None:
            with needs("embeddings"):
                from ponder.packs.documents.vectors import Vectors
            self._vectors = Vectors(self._db, embedder(embeddings))
        self.refresh()

    def __call__(self, query: str) -> list[Passage]:
        db, vectors = self._db, self._vectors if query.strip() else None
        meaning = vectors.embed([query])[0] if vectors else None
        with self._lock, db.transaction("DEFERRED"):
            self._check_owner()
            if vectors and meaning is not None:
                depth = max(CANDIDATES, self._k)
                rows = _fused(vectors.nearest(meaning, depth), db.best(query, depth))[: self._k]
            else:
                rows = db.best(query, self._k)
            found = [*map(db.passage, rows)]
        # A caller's own metadata can be any object, so it is not stored.
        own = self._texts
        return [replace(own[key], text=each.text) if key in own else each for key, each in found]

    @property
    def is_empty(self) -> bool:
        """Whether it has no document to search."""
        with self._lock:
            return not self._db.stamps()

    def refresh(self) -> list[str]:
        """Catch up with files that are new, changed or gone. Returns the names of those read."""
        db, skipped, read_now = self._db, dict[str, str](), list[str]()
        with self._lock:
            with db.transaction():
                db.set("owner", self._owner)
                stamps = db.stamps()
            keys, batch, size = set[str](), list[tuple[str, str, list[Passage]]](), 0
            for key, stamp, parts in self._documents(stamps, skipped, read_now):
                keys.add(key)
                if stamps.get(key) != stamp:
                    batch.append((key, stamp, [*self._cut(parts)]))
                    size += 1 + len(batch[-1][2])
                if size >= BATCH:
                    self._store(batch)
                    batch, size = [], 0
            self._store(batch, gone=stamps.keys() - keys)
            self.skipped = skipped
            if self._vectors:
                self._vectors.fill()
        return read_now

    def _documents(
        self, stamps: dict[str, str], skipped: dict[str, str], read_now: list[str]
    ) -> Iterator[tuple[str, str, list[Passage]]]:
        """Each document's key and stamp, and its pages or sections if the index lacks them."""
        for key, whole in self._texts.items():
            yield key, "", [Passage(whole.text, whole.source, _heading(whole))]
        unchanged = {stamp: key for key, stamp in stamps.items() if stamp}
        seen = set[Path]()
        for given in self._paths:
            root = self._folder / Path(given).expanduser()
            is_folder = root.is_dir()
            for path, source in files_at(root) if is_folder else [(root, os.fspath(given))]:
                if (real := Path(os.path.realpath(path))) in seen:
                    continue
                seen.add(real)
                stamp, parts = self._stamp(path, source), list[Passage]()
                try:
                    if (key := unchanged.get(stamp, "")) == "":
                        data = load(path)
                        key = digest(hashlib.sha256(data).hexdigest(), source, self._sizes, size=16)
                    if key not in stamps:
                        parts = read(data, source)
                        read_now.append(source)
                except Unreadable as error:
                    if not is_folder:
                        raise UsageError(f"{source} {error}") from error
                    skipped[source] = f"{source} {error}"
                else:
                    yield key, stamp, parts
            if is_folder and not any(files_at(root)):
                skipped[os.fspath(given)] = f"{given} has no file that ends in {', '.join(READ)}."

    def _stamp(self, path: Path, source: str) -> str:
        """What tells that a file is unchanged. Empty if a change could still have the same time."""
        with suppress(OSError):
            stat = path.stat()
            if time.time() - stat.st_mtime > 2:
                times = stat.st_mtime_ns, stat.st_ctime_ns
                return digest(str(path), source, stat.st_size, times, self._sizes, size=16)
        return ""

    def _cut(self, parts: Iterable[Passage]) -> Iterator[Passage]:
        for part in parts:
            yield from (replace(part, text=text) for text in chunks(part.text, *self._sizes))

    def _store(
        self, batch: Sequence[tuple[str, str, list[Passage]]], gone: Iterable[str] = ()
    ) -> None:
        with self._db.transaction():
            self._check_owner()
            for document in batch:
                self._db.add(*document)
            for key in gone:
                self._db.remove(key)

    def _check_owner(self) -> None:
        """One file for two sets of documents would show each what is the other's."""
        if self._db.get("owner") != self._owner:
            raise UsageError(f"{self._db.name} now indexes other documents. Use a file for each.")


def embedder(given: str | Embedder) -> Embedder:
    """The function that an `embeddings=` setting stands for."""
    from ponder.models.embeddings import resolve_embeddings

    return given if callable(given) else resolve_embeddings(given)


def _heading(passage: Passage) -> dict[str, str]:
    heading = passage.metadata.get("heading") if isinstance(passage.metadata, dict) else None
    return {"heading": heading} if isinstance(heading, str) else {}


def _fused(*rankings: list[int]) -> list[int]:
    """Reciprocal rank fusion, which needs no common scale for the rankings' scores."""
    scores = defaultdict[int, float](float)
    for ranking in rankings:
        for rank, row in enumerate(ranking, 1):
            scores[row] += 1 / (60 + rank)
    return sorted(scores, key=lambda row: -scores[row])
