"""One run's records: in memory to look up, and on their way to the store."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from ponder.core.codec import dumps, loads
from ponder.core.errors import NewerFormat, StoreError
from ponder.core.messages import Message
from ponder.core.store import Lease, RunInfo, RunStatus, Store
from ponder.runtime import records
from ponder.runtime.records import FORMAT, Record, effect_of, within

# Losing one of these in a power cut could repeat a side effect, or undo what a caller was told.
_SYNCED = {"started", "answer", "end"}


class Journal:
    """Without a lease it is a private copy: records can be added, but go nowhere."""

    def __init__(self, run_id: str, stored: list[Record], lease: Lease | None = None) -> None:
        self.run_id = run_id
        self.records = stored
        self.saved = len(stored)
        self.on_add: Callable[[Record], None] | None = None
        self._by_key: dict[str, Record] = {}
        self._open_pauses: dict[str, Record] = {}
        self._doubts: dict[str, Record] = {}
        self._lease = lease
        self._lock = asyncio.Lock()
        for record in stored:
            self._index(record)

    @classmethod
    async def load(cls, store: Store, run_id: str, lease: Lease | None = None) -> Journal:
        lines = await store.read(run_id)
        try:
            stored = [loads(line) for line in lines]
            newest = max((record.get("format", 0) for record in stored), default=0)
            if newest <= FORMAT:
                return cls(run_id, stored, lease)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise StoreError(f"The journal of run {run_id} is damaged: {error!r}") from error
        raise NewerFormat(
            f"Run {run_id} is stored in format {newest}, and this release of Ponder reads "
            f"formats up to {FORMAT}. Upgrade Ponder to open it."
        )

    def copy(self, length: int | None = None) -> Journal:
        return Journal(self.run_id, self.records[:length])

    def get(self, key: str) -> Record | None:
        return self._by_key.get(key)

    def __getitem__(self, key: str) -> Record:
        return self._by_key[key]

    def __contains__(self, key: str) -> bool:
        return key in self._by_key

    def of_kind(self, kind: str, scope: str = "") -> Iterator[Record]:
        return (r for r in self.records if r["kind"] == kind and within(r["key"], scope))

    def enclosing(self, key: str) -> Iterator[Record]:
        """The effects that a key lies inside, the innermost first."""
        while key := records.scope_of(key).rpartition("/")[0]:
            if key in self:
                yield self[key]

    def owner(self, key: str) -> Record:
        """The `delegate` or `start` record of the agent that a key belongs to."""
        return next((r for r in self.enclosing(key) if r["kind"] == "delegate"), self.start)

    @property
    def start(self) -> Record:
        return self.records[0]

    @property
    def end(self) -> Record | None:
        """How the last attempt ended; None while it runs, or if it crashed."""
        return self.records[-1] if self.records and self.records[-1]["kind"] == "end" else None

    def openings(self) -> list[int]:
        """The position at which each attempt begins."""
        return [i for i, record in enumerate(self.records) if record["kind"] in ("start", "resume")]

    def open_pauses(self, scope: str = "") -> list[Record]:
        return [pause for key, pause in self._open_pauses.items() if within(key, scope)]

    def doubts(self, scope: str = "") -> list[Record]:
        """The `started` records of the calls in a scope that have no result."""
        return [started for key, started in self._doubts.items() if within(key, scope)]

    def doubt(self, call: str) -> Record | None:
        return self._doubts.get(call)

    def seconds(self, since: float = 0.0) -> float:
        """Time spent running after `since`. The gaps between attempts don't count."""
        total, previous = 0.001, since  # times are rounded, and a spent limit must stay spent
        for record in self.records:
            if record["kind"] not in ("start", "resume", "cancel") and record["at"] > previous:
                total += record["at"] - previous
            previous = max(previous, record["at"])
        return total

    def info(self) -> RunInfo:
        start, end = self.start, self.end
        # However it ended, a run that waits for someone is to be listed, and kept, as paused.
        status: RunStatus = (
            "running" if not end else "paused" if self._open_pauses else end["status"]
        )
        times = start.get("fork", start)["at"], self.records[-1]["at"]
        return RunInfo(
            self.run_id, start.get("thread"), start["agent"], self._title, status, *times
        )

    @cached_property
    def _title(self) -> str:
        task: str = self.start["messages"][-1].get("content", "")[:200]
        return task.encode(errors="replace").decode().replace("\0", " ")

    def next_key(self, stem: str) -> str:
        """`stem` and the first number that makes a new key."""
        number = 1
        while f"{stem}{number}" in self._by_key:
            number += 1
        return f"{stem}{number}"

    def add(self, kind: str, key: str, /, **fields: Any) -> Record:
        """Add a record of JSON data, leaving out fields that are None. `flush` stores it."""
        record = {"kind": kind, "key": key, "at": round(time.time(), 3), **records.compact(fields)}
        self.records.append(record)
        self._index(record)
        if self.on_add:
            self.on_add(record)
        return record

    def intern(self, value: Any) -> str:
        """The key of the one record that holds this value, however often it is used."""
        key = "=" + records.digest(value)
        if key not in self:
            self.add("shared", key, value=value)
        return key

    def ref(self, message: Message) -> str:
        return message.ref or self.intern(records.write_message(message))

    async def flush(self) -> None:
        """Store what has been added, and make sure that this writer still holds the lease."""
        if self._lease is None:
            return
        if self.saved < len(self.records):
            async with self._lock:
                if batch := self.records[self.saved :]:  # or another branch has just stored it
                    lines = [dumps(record).decode() for record in batch]
                    sync = not _SYNCED.isdisjoint([record["kind"] for record in batch])
                    await self._lease.append(self.info(), self.saved, lines, sync=sync)
                    self.saved += len(batch)
        self._lease.check()

    def _index(self, record: Record) -> None:
        key = record["key"]
        self._by_key[key] = record
        match record["kind"]:
            case "pause":
                self._open_pauses[key] = record
            case "answer":
                self._open_pauses.pop(key.removesuffix(":answer"), None)
            case "started":
                self._doubts[effect_of(key)] = record
            case "result" | "withdrawn":
                self._doubts.pop(effect_of(key), None)
