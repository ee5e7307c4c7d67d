"""Attempts that no caller waits for, as the server and the workers make them."""

from __future__ import annotations

import asyncio
import math
from contextlib import suppress
from functools import partial
from typing import Any

from ponder.core.errors import describe
from ponder.core.messages import Json
from ponder.core.outcome import Outcome
from ponder.runtime import attempts, queued, settings
from ponder.runtime.holds import Hold, uninterrupted
from ponder.runtime.journal import Journal
from ponder.runtime.refusals import guarded
from ponder.runtime.scope import cancel
from ponder.runtime.settings import Job

NEVER = math.inf

_INTERRUPTED = {"status": "stopped", "stop_reason": "interrupted"}


def due(journal: Journal, after: float = 0.0) -> float:
    """When the run needs an attempt. One that stopped or failed is for a person to resume.

    A deadline that is still open `after` an attempt is behind another pause, and waits for that.
    """
    if journal.end is None:
        return 0.0
    pauses = journal.open_pauses() if journal.end["status"] == "paused" else []
    deadlines = (pause.get("deadline", NEVER) for pause in pauses)
    return min((deadline for deadline in deadlines if deadline > after), default=NEVER)


def add_end(journal: Journal, ending: Json, cause: BaseException | None) -> None:
    """An end that is not the run's own is stored along with a request for another attempt, so
    that nobody takes it for the outcome, and a crash can't come between the two."""
    interrupted = isinstance(cause, asyncio.CancelledError)
    attempts.add_end(journal, _INTERRUPTED if interrupted else ending)
    if interrupted or ending.get("stop_reason") == "store_error":
        queued.requeue(journal)


async def attempt(
    job: Job,
    journal: Journal,
    hold: Hold,
    *,
    finish: attempts.Finish = add_end,
    grace_seconds: float | None = None,
) -> Outcome[Any]:
    """Cancelling this leaves the run queued. It first waits for the side effects under way, for
    at most `grace_seconds`, so that none is left in doubt."""
    job, earlier = settings.reopen(job, journal, ()), journal.doubts()
    work = partial(attempts.attempt, job, journal, hold, finish=finish)
    task = asyncio.create_task(guarded(job, journal.run_id, journal.info().thread, work))

    def under_way() -> bool:
        begun = (started for started in journal.doubts() if started not in earlier)
        return any(started["key"] + ":unknown" not in journal for started in begun)

    async def leave() -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(grace_seconds):
                while under_way() and not task.done():
                    await asyncio.sleep(0.002)
        await cancel([task])

    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await uninterrupted(leave())
        raise


async def give_up(journal: Journal, error: Exception) -> None:
    """There is no caller to raise to, and trying again would not help, so the run must say it."""
    if due(journal) < NEVER:
        queued.requeue(journal)  # or the time that it waited would count as running
        ending = {"status": "error", "stop_reason": "usage_error", "error": describe(error)}
        attempts.add_end(journal, ending)
        await journal.flush()
