"""One look at a run: advance it if it is due, and say when to look again."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Coroutine
from functools import partial
from typing import Any

from ponder.core.errors import StoreError, UsageError
from ponder.core.messages import Json
from ponder.core.outcome import Outcome
from ponder.core.store import RunInfo, Store
from ponder.runtime import attempts, lifecycle, queued, settings, threads
from ponder.runtime.holds import Hold, uninterrupted
from ponder.runtime.journal import Journal
from ponder.runtime.refusals import guarded
from ponder.runtime.settings import Job
from ponder.workers import outages

INTERRUPTED = {"status": "stopped", "stop_reason": "interrupted"}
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
        if journal.end is None or any(deadline <= began for deadline in _deadlines(journal)):
            try:
                await _attempt(job, journal, hold, outage_seconds)
            except UsageError as error:
                journal = await _give_up(job.store, run_id, hold, error)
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
    finish = partial(_finish, outage_seconds=outage_seconds)
    job = settings.reopen(job, journal, ())
    work = partial(attempts.attempt, job, journal, hold, finish=finish)
    outcome = await _gently(guarded(job, journal.run_id, None, work), journal)
    if isinstance(outcome.exception, StoreError):
        raise outcome.exception


def _finish(
    journal: Journal, ending: Json, cause: BaseException | None, outage_seconds: float
) -> None:
    """An end that is not the run's own is stored along with a request for another attempt, so
    that no client takes it for the outcome, and a crash can't come between the two."""
    reason, now = ending.get("stop_reason"), round(time.time(), 3)
    interrupted = isinstance(cause, asyncio.CancelledError)
    since = outages.failing_since(journal) or now
    attempts.add_end(journal, INTERRUPTED if interrupted else ending)
    if interrupted or reason == "store_error":
        queued.requeue(journal)
    elif reason == "model_error" and outages.may_pass(cause) and now - since < outage_seconds:
        queued.requeue(journal, failing_since=since)


async def _gently(work: Coroutine[Any, Any, Outcome[Any]], journal: Journal) -> Outcome[Any]:
    """Pass a cancellation on only when no side effect is under way, so none is left in doubt."""
    old = {started["key"] for started in journal.doubts()}
    task = asyncio.create_task(work)

    def under_way() -> bool:
        keys = {started["key"] for started in journal.doubts()} - old
        return any(key + ":unknown" not in journal for key in keys)

    async def hand_back() -> None:
        while under_way() and not task.done():
            await asyncio.sleep(0.005)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await uninterrupted(hand_back())
        raise


async def _give_up(store: Store, run_id: str, hold: Hold, error: UsageError) -> Journal:
    """There is no caller to raise to, and trying again would not help, so the run must say it."""
    journal = await lifecycle.load(store, run_id, hold.lease)
    if not journal.end or journal.end["status"] == "paused":
        queued.requeue(journal)  # or the time that it waited would count as running
        ending = {"status": "error", "stop_reason": "usage_error", "error": str(error)}
        attempts.add_end(journal, ending)
        await journal.flush()
    return journal


def _deadlines(journal: Journal) -> list[float]:
    """A run that stopped or failed is for a person to resume, whatever else it waits for."""
    paused = journal.end and journal.end["status"] == "paused"
    return [p["deadline"] for p in journal.open_pauses() if "deadline" in p] if paused else []


def _next_look(journal: Journal, began: float) -> float | None:
    now = time.time()
    if journal.end is None:
        return outages.delay(now - (outages.failing_since(journal) or now))
    # A deadline that had passed and is still open is behind another pause, and must wait for it.
    soonest = min((deadline for deadline in _deadlines(journal) if deadline > began), default=None)
    return None if soonest is None else min(max(soonest - now, 0.01), LONGEST_WAIT)


def _report(journal: Journal) -> None:
    end = next(record for record in reversed(journal.records) if record["kind"] == "end")
    if journal.end is None:
        log.warning("Run %s will be tried again. %s", journal.run_id, end.get("error"))
    elif end["status"] == "error":
        log.error("Run %s failed. %s", journal.run_id, end.get("error"))
    else:
        log.info("Run %s is %s.", journal.run_id, end["status"])
