"""Storing each artifact's bytes once.

An artifact can be in many records: a tool's result, a plan's step, another call's arguments. In
memory each has its `data`. On disk only the first does, and the others have just its `id`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ponder.core.artifacts import Artifact
from ponder.core.codec import decode, dumps, loads
from ponder.core.messages import Json
from ponder.journal.records import Record

_TAG = '"artifact"'  # few lines have it, and the rest are not looked into


class Shelf:
    """Knows which of a run's records holds the bytes of each artifact."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._records, self._seen = records, 0
        self._first: dict[str, tuple[Record, str]] = {}

    def without_copies(self, record: Record, line: str) -> str:
        """A record's line, without the bytes that are stored before it."""
        if _TAG not in line:
            return line
        stored, kept = loads(line), set[str]()
        for tag in _tags(stored):
            if self.holder(tag["id"])[0] is not record or tag["id"] in kept:
                del tag["data"]
            kept.add(tag["id"])
        return dumps(stored).decode()

    def holder(self, id_: str) -> tuple[Record, str]:
        """The first record that has an artifact's bytes, and those bytes as base64."""
        while id_ not in self._first:
            record = self._records[self._seen]
            for tag in _tags(_fields(record)):
                if "data" in tag:
                    self._first.setdefault(tag["id"], (record, tag["data"]))
            self._seen += 1
        return self._first[id_]


def fill_in(records: Sequence[Record], lines: Sequence[str], before: Sequence[Record]) -> None:
    """Put back the bytes that the lines of these records left out."""
    if mentioning := [record for record, line in zip(records, lines, strict=True) if _TAG in line]:
        shelf = Shelf([*before, *records])
        for tag in _tags([*map(_fields, mentioning)]):
            tag["data"] = shelf.holder(tag["id"])[1]


def artifacts_in(values: Iterable[Any]) -> list[Artifact]:
    """The different artifacts in some stored values, in order."""
    tags = {(tag["id"], tag["v"]["name"]): tag for tag in _tags(list(values))}
    return [decode(tag) for tag in tags.values()]


def _fields(record: Record) -> list[Any]:
    return [getattr(record, name) for name in record.stored]


def _tags(data: Any) -> Iterator[Json]:
    if isinstance(data, dict) and data.get("$") == "artifact" and "id" in data:
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            if isinstance(item, dict | list):
                yield from _tags(item)
