"""One run's records: in memory to look up, and on their way to the store."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Callable, Iterator
from typing import Any

from ponder.core.codec import dumps
from ponder.core.errors import NewerFormat, StoreError
from ponder.core.messages import Message
from ponder.core.store import Lease, RunInfo, RunStatus, Store
from ponder.runtime import records
from ponder.runtime.records import FORMAT, Record

# Losing one of these in a power cut could repeat a side effect, or undo what a caller was told.
_SYNCED = {"started", "answer", "end"}


class Journal:
    """Without a lease it is a private copy: records can be added, but go nowhere."""

    def __init__(self, run_id: str, stored: list[Record], lease: Lease | None = None) -> None:
        self.run_id = run_id
        self.records = stored
        self.saved = len(stored)
        self.on_add: Callable[[Record], None] | None = None
        self._by_key = {record["key"]: record for record in stored}
        self._lease = lease
        self._lock = asyncio.Lock()

    @classmethod
    async def load(cls, store: Store, run_id: str, lease: Lease | None = None) -> Journal:
        try:
            stored = [json.loads(line) for line in await store.read(run_id)]
        except ValueError as error:
            raise StoreError(f"The journal of run {run_id} is damaged: {error}") from error
        newest = max((record.get("format", 0) for record in stored), default=0)
        if newest > FORMAT:
            raise NewerFormat(
                f"Run {run_id} is stored in format {newest}, and this release of Ponder reads "
                f"formats up to {FORMAT}. Upgrade Ponder to open it."
            )
        return cls(run_id, stored, lease)

    def copy(self) -> Journal:
        return Journal(self.run_id, list(self.records))

    def get(self, key: str) -> Record | None:
        return self._by_key.get(key)

    def __getitem__(self, key: str) -> Record:
        return self._by_key[key]

    def __contains__(self, key: str) -> bool:
        return key in self._by_key

    def of_kind(self, kind: str, scope: str = "") -> Iterator[Record]:
        return (r for r in self.records if r["kind"] == kind and records.within(r["key"], scope))

    @property
    def start(self) -> Record:
        return self.records[0]

    @property
    def end(self) -> Record | None:
        """How the last attempt ended; None while it runs, or if it crashed."""
        return self.records[-1] if self.records and self.records[-1]["kind"] == "end" else None

    def add(self, kind: str, key: str, /, **fields: Any) -> Record:
        """Add a record of JSON data, leaving out fields that are None. `flush` stores it."""
        record = {"kind": kind, "key": key, "at": round(time.time(), 3)}
        record.update(item for item in fields.items() if item[1] is not None)
        self.records.append(record)
        self._by_key[key] = record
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

    def open_pauses(self, scope: str = "") -> list[Record]:
        return [r for r in self.of_kind("pause", scope) if r["key"] + ":answer" not in self]

    def seconds(self, since: float = 0.0) -> float:
        """Time spent running after `since`. The gaps between attempts don't count."""
        total, previous = 0.0, since
        for record in self.records:
            if record["kind"] not in ("start", "resume") and record["at"] > previous:
                total += record["at"] - previous
            previous = max(previous, record["at"])
        return total

    async def flush(self) -> None:
        """Store what has been added, and make sure that this writer still holds the lease."""
        if self._lease is None:
            return
        async with self._lock:
            if batch := self.records[self.saved :]:
                lines = [dumps(record).decode() for record in batch]
                sync = any(record["kind"] in _SYNCED for record in batch)
                await self._lease.append(self._info(), self.saved, lines, sync=sync)
                self.saved += len(batch)
        self._lease.check()

    def _info(self) -> RunInfo:
        start, last = self.start, self.records[-1]
        task = start["messages"][-1].get("content", "")[:200]
        task = task.encode(errors="replace").decode().replace("\0", " ")
        status: RunStatus = last["status"] if self.end else "running"
        return RunInfo(
            self.run_id, start.get("thread"), start["agent"], task, status, start["at"], last["at"]
        )
