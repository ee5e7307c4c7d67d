"""Search by meaning: embedding an index's passages, and finding those nearest to a query."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ponder.core.blocking import blocking
from ponder.core.codec import loads
from ponder.core.errors import UsageError
from ponder.core.passages import Passage
from ponder.packs.documents.database import Database, with_heading

BATCH = 64
PROBE = "Which model made these vectors?"

Matrix = NDArray[np.float32]


class Vectors:
    """The vectors of a database's passages. `embed` gives one for each of a list of texts."""

    def __init__(self, db: Database, embed: Callable[[list[str]], Any]) -> None:
        self._db, self._embed = db, embed
        self._loaded: tuple[object, list[int], Matrix] | None = None
        self._probe: Matrix | None = None

    def fill(self) -> None:
        """Embed the passages that have no vector. Each batch is kept, should a later one fail."""
        db, last = self._db, 0
        self._probe = self.embed([PROBE])[0]
        with db.transaction():
            if not self._is_current():
                db.drop_vectors()
                db.set("probe", self._probe.tobytes())
        while rows := db.unembedded(last, BATCH):
            passages = (Passage(*loads(stored)) for _, stored in rows)
            vectors = self.embed([f"{each.source}\n{with_heading(each)}" for each in passages])
            with db.transaction():
                self._check_current()
                db.add_vectors(rows, [vector.tobytes() for vector in vectors])
            last = rows[-1][0]

    def embed(self, texts: list[str]) -> Matrix:
        """A vector of length 1 for each text."""
        given = self._embed(texts)
        given = _wait(given) if inspect.isawaitable(given) else given
        try:
            vectors = np.array(given, np.float32)
        except (TypeError, ValueError):
            vectors = np.empty(0, np.float32)
        width = vectors.shape[-1:] if self._probe is None else self._probe.shape
        if vectors.shape != (len(texts), *width) or not np.isfinite(vectors).all():
            raise UsageError("embeddings= must give a list of numbers for each text, all as long.")
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors

    def nearest(self, vector: Matrix, k: int) -> list[int]:
        """The rows of the `k` passages that are nearest to a query's vector, the nearest first."""
        if self._loaded is None or self._loaded[0] != self._db.changes():
            self._check_current()
            stored = self._db.vectors()
            matrix = np.frombuffer(b"".join(each for _, each in stored), np.float32)
            rows = [row for row, _ in stored]
            self._loaded = self._db.changes(), rows, matrix.reshape(len(rows), len(vector))
        _, rows, matrix = self._loaded
        return [rows[at] for at in np.argsort(-(matrix @ vector), kind="stable")[:k]]

    def _is_current(self) -> bool:
        """A function has no name to trust, so a model is known by its vector for one text."""
        assert self._probe is not None
        stored = np.frombuffer(self._db.get("probe") or b"", np.float32)
        same_size = stored.shape == self._probe.shape
        return same_size and bool(np.linalg.norm(stored - self._probe) < 0.05)

    def _check_current(self) -> None:
        if not self._is_current():
            raise UsageError(f"{self._db.name} now has another model's vectors. Use two files.")


@blocking
async def _wait(vectors: Awaitable[Any]) -> Any:
    return await vectors
