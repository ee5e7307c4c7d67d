"""Clearing deleted text out of a SQL database's files."""

from __future__ import annotations

import time

from ponder.core.errors import StoreError
from ponder.stores.session import IOThread, Job, Session, fail
from ponder.stores.tables import Connection


class Scrubber(IOThread):
    """Scrubs on a connection of its own, so that leases are renewed while it waits for readers."""

    def __init__(self, session: Session, patience: float) -> None:
        super().__init__(session)
        self._patience = patience

    async def scrub(self) -> None:
        """Clear out all that was deleted before this call, or raise `StoreError`."""
        await self.submit(self._scrub)

    def _do(self, jobs: list[Job]) -> None:
        try:
            self.session.run(self._scrub)  # once serves all who are waiting
        except Exception as error:
            fail(jobs, error)
        finally:
            self.session.close()

    def _scrub(self, db: Connection) -> None:
        for step in db.scrub_steps():
            deadline, pause = time.monotonic() + self._patience, 0.01
            while not step():
                if time.monotonic() >= deadline:
                    raise StoreError(
                        f"The user was removed from the store at {self.session.database.name}, "
                        "but their text may still be in its files, because another connection "
                        "is in a long transaction. Repeat the call when that has ended."
                    )
                time.sleep(pause)
                pause = min(pause * 2, 0.5)
