"""One look at a stored run: advance it if it is due, and say when it next will be."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from ponder.core.errors import StoreError, describe
from ponder.core.messages import Json
from ponder.core.store import RunInfo, Store
from ponder.runtime import attempts, lifecycle, queued, settings, threads
from ponder.runtime.holds import holding, uninterrupted
from ponder.runtime.journal import Journal
from ponder.runtime.refusals import guarded
from ponder.runtime.scope import cancel
from ponder.runtime.settings import Job

NEVER = math.inf
GRACE_SECONDS = 10.0  # for a side effect to finish when the server stops

_INTERRUPTED = {"status": "stopped", "stop_reason": "interrupted"}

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
            job = settings.reopen(await make_job(), journal, ())
            work = partial(attempts.attempt, job, journal, hold, finish=_finish)
            await _gently(guarded(job, run.run_id, run.thread, work), journal)
        except StoreError:
            raise
        except Exception as error:
            log.warning("Run %r can't go on: %r", run.run_id, describe(error))
            journal = await lifecycle.load(store, run.run_id, hold.lease)
            await _give_up(journal, error)
            return journal.info(), NEVER
    # A deadline that had passed and is still open is behind another pause, and waits for that.
    return journal.info(), due(journal, after=began)


def due(journal: Journal, after: float = 0.0) -> float:
    """A run that stopped or failed is for a person to resume, whatever else it waits for."""
    if journal.end is None:
        return 0.0
    pauses = journal.open_pauses() if journal.end["status"] == "paused" else []
    deadlines = (pause.get("deadline", NEVER) for pause in pauses)
    return min((deadline for deadline in deadlines if deadline > after), default=NEVER)


def _finish(journal: Journal, ending: Json, cause: BaseException | None) -> None:
    """An end that is not the run's own is stored together with a request for another attempt."""
    interrupted = isinstance(cause, asyncio.CancelledError)
    attempts.add_end(journal, _INTERRUPTED if interrupted else ending)
    if interrupted or ending.get("stop_reason") == "store_error":
        queued.requeue(journal)


async def _gently(work: Coroutine[Any, Any, object], journal: Journal) -> None:
    """Pass a cancellation on between side effects, so that none is left in doubt."""
    earlier, task = journal.doubts(), asyncio.create_task(work)

    def under_way() -> bool:
        begun = (started for started in journal.doubts() if started not in earlier)
        return any(started["key"] + ":unknown" not in journal for started in begun)

    async def leave() -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS):
                while under_way() and not task.done():
                    await asyncio.sleep(0.002)
        await cancel([task])

    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await uninterrupted(leave())
        raise


async def _give_up(journal: Journal, error: Exception) -> None:
    """Tell whoever queued the run. One that nobody did may be another program's to continue."""
    if due(journal) < NEVER and any("queued" in record for record in journal.records):
        queued.requeue(journal)  # or the time that it waited would count as running
        ending = {"status": "error", "stop_reason": "usage_error", "error": describe(error)}
        attempts.add_end(journal, ending)
        await journal.flush()
