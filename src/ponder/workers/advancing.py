"""A worker's look at a run: advance it if it is due, and say when to look again."""

from __future__ import annotations

import logging
import time

from ponder.core.errors import StoreError, UsageError
from ponder.core.messages import Json
from ponder.core.store import RunInfo, Store
from ponder.runtime import lifecycle, queued, threads, unattended
from ponder.runtime.holds import Hold
from ponder.runtime.journal import Journal
from ponder.runtime.settings import Job
from ponder.runtime.unattended import NEVER, due
from ponder.workers import outages

LONGEST_WAIT = 365 * 86_400.0  # a deadline can lie further off than Temporal's timers reach

log = logging.getLogger("ponder.workers")


async def advance(job: Job, run_id: str, outage_seconds: float) -> float | None:
    """The seconds until the next look, or None if only a client can move the run on.

    Cancelling this hands the run back, still queued. `StoreError` means: try again.
    """
    info = await _find(job.store, run_id)
    if info is None or info.status == "ok" or await threads.moved_on(job.store, info):
        return None
    async with queued.patiently(job.store, run_id, info.thread) as hold:
        journal, began = await Journal.load(job.store, run_id, hold.lease), time.time()
        if not journal.records or await threads.moved_on(job.store, info):
            return None
        if due(journal) <= began:
            try:
                await _attempt(job, journal, hold, outage_seconds)
            except UsageError as error:
                journal = await lifecycle.load(job.store, run_id, hold.lease)
                await unattended.give_up(journal, error)
            _report(journal)
    return _next_look(journal, began)


async def _find(store: Store, run_id: str) -> RunInfo | None:
    if info := await store.info(run_id):
        return info
    async with queued.patiently(store, run_id, None):  # which its client holds until it is stored
        info = await store.info(run_id)
    if info is None:
        log.warning("Run %s is not in %r. Do its client and this worker share one?", run_id, store)
    return info


async def _attempt(job: Job, journal: Journal, hold: Hold, outage_seconds: float) -> None:
    def finish(journal: Journal, ending: Json, cause: BaseException | None) -> None:
        now = round(time.time(), 3)
        since = outages.failing_since(journal) or now
        unattended.add_end(journal, ending, cause)
        failed = ending.get("stop_reason") == "model_error"
        if failed and outages.may_pass(cause) and now - since < outage_seconds:
            queued.requeue(journal, failing_since=since)

    outcome = await unattended.attempt(job, journal, hold, finish=finish)
    if isinstance(outcome.exception, StoreError):
        raise outcome.exception


def _next_look(journal: Journal, began: float) -> float | None:
    now = time.time()
    if journal.end is None:
        return outages.delay(now - (outages.failing_since(journal) or now))
    soonest = due(journal, after=began)
    return None if soonest == NEVER else min(max(soonest - now, 0.01), LONGEST_WAIT)


def _report(journal: Journal) -> None:
    end = next(record for record in reversed(journal.records) if record["kind"] == "end")
    if journal.end is None:
        log.warning("Run %s will be tried again. %s", journal.run_id, end.get("error"))
    elif end["status"] == "error":
        log.error("Run %s failed. %s", journal.run_id, end.get("error"))
    else:
        log.info("Run %s is %s.", journal.run_id, end["status"])
