"""The open pauses of runs. Pages ask often, so a journal is read again only once it changes."""

from __future__ import annotations

from collections.abc import Iterable

from ponder.core.errors import StoreError, UnknownRun
from ponder.core.messages import Json
from ponder.core.store import RunInfo, Store
from ponder.journal.log import Journal
from ponder.journal.views import read_pause
from ponder.server import views

_KEPT = 2000  # runs


class Inbox:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[RunInfo, list[Json]] = {}

    async def pauses(self, runs: Iterable[RunInfo]) -> list[Json]:
        if len(self._known) > _KEPT:
            self._known.clear()
        found: list[Json] = []
        for run in runs:
            found += self._known[run] if run in self._known else await self._read(run)
        return found

    async def _read(self, run: RunInfo) -> list[Json]:
        try:
            journal = await Journal.load(self._store, run.run_id)
        except UnknownRun:
            return []
        except StoreError:  # raised again if it is the store that fails, and not this one journal
            await self._store.read(run.run_id)
            return []
        about = {"run_agent": run.agent, "task": run.task}
        self._known[run] = [
            views.pause(read_pause(journal, record)) | about | {"since": record.at}
            for record in journal.open_pauses()
        ]
        return self._known[run]
