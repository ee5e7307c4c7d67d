"""The server's look at a stored run: advance it if it is due, and say when it next will be."""

from __future__ import annotations

import logging
import time
from collections.abc import Awaitable, Callable

from ponder.core.errors import StoreError, describe
from ponder.core.store import RunInfo, Store
from ponder.runtime import lifecycle, threads, unattended
from ponder.runtime.holds import holding
from ponder.runtime.settings import Job
from ponder.runtime.unattended import NEVER, due

GRACE_SECONDS = 10.0  # for a side effect to finish when the server stops

log = logging.getLogger("ponder.server")


async def advance(
    store: Store, run: RunInfo, make_job: Callable[[], Awaitable[Job]]
) -> tuple[RunInfo, float]:
    """The run as it is left, and when it is due again. Cancelling this leaves it queued."""
    async with holding(store, run.run_id, run.thread) as hold:
        journal, began = await lifecycle.load(store, run.run_id, hold.lease), time.time()
        if due(journal) > began:
            return journal.info(), due(journal)
        if await threads.moved_on(store, run):
            return journal.info(), NEVER
        try:
            await unattended.attempt(await make_job(), journal, hold, grace_seconds=GRACE_SECONDS)
        except StoreError:
            raise
        except Exception as error:
            log.warning("Run %r can't go on: %r", run.run_id, describe(error))
            journal = await lifecycle.load(store, run.run_id, hold.lease)
            # A run that nobody queued may be another program's to continue.
            if any("queued" in record for record in journal.records):
                await unattended.give_up(journal, error)
            return journal.info(), NEVER
    return journal.info(), due(journal, after=began)
