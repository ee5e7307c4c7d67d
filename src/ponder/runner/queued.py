"""The rules for runs that no caller waits for, which a server or a worker advances.

A queued run is listed as `running`, like one whose process died, and any resume takes it up.
"""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Callable
from typing import Any, TypeAlias

from ponder.core.errors import UsageError, describe
from ponder.journal.codec import FORMAT
from ponder.journal.log import Journal
from ponder.journal.records import End, Opening, Resume

Retry: TypeAlias = Callable[[BaseException, float], bool]
"""Takes a model's failure and the seconds that it has lasted, and says whether to try again."""

NEVER = math.inf

_log = logging.getLogger("ponder")


def due(journal: Journal, after: float = 0.0) -> float:
    """When a run needs an attempt. One that stopped or failed is for a person to resume.

    A deadline that is still open `after` an attempt is behind another pause, and waits for that.
    """
    if journal.end is None:
        return 0.0
    pauses = journal.open_pauses() if journal.end.status == "paused" else []
    deadlines = (NEVER if pause.deadline is None else pause.deadline for pause in pauses)
    return min((deadline for deadline in deadlines if deadline > after), default=NEVER)


def requeue(journal: Journal, **changes: Any) -> None:
    """Ask a server or a worker for another attempt, with the settings of the last."""
    kept = {name: getattr(journal.opening, name) for name in Resume.stored}
    kept |= {"format": FORMAT, "queued": True, "failing_since": None}
    journal.add(Resume(**kept | changes))


def end_or_requeue(
    retry: Retry | None, journal: Journal, end: End, cause: BaseException | None
) -> None:
    """End an attempt. If that end is not the run's own, ask for another attempt in the same
    write, so that nobody takes it for the outcome and a crash can't come between the two."""
    now = round(time.time(), 3)
    since = journal.failing_since or now
    if interrupted := isinstance(cause, asyncio.CancelledError):
        end.stop_reason = "interrupted"
    journal.add(end)
    if interrupted or end.stop_reason == "store_error":
        requeue(journal)
    elif end.stop_reason == "model_error" and cause and retry and retry(cause, now - since):
        requeue(journal, failing_since=since)


async def give_up(journal: Journal, error: UsageError) -> Journal:
    """End a queued run as `error`, so that servers and workers stop retrying it."""
    _log.warning("Run %r can't go on: %r", journal.run_id, describe(error))
    # A run that nobody queued may be another program's to continue.
    queued = any(isinstance(record, Opening) and record.queued for record in journal.records)
    if queued and due(journal) < NEVER:
        requeue(journal)  # or the time that it waited would count as running
        journal.add(End(status="error", stop_reason="usage_error", error=describe(error)))
        await journal.flush()
    return journal
