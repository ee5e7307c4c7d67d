"""A busy thread or a failing store gives an outcome, like any other trouble."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from ponder.core.errors import Busy, NewerFormat, StoreError
from ponder.core.outcome import Diagnostic, Outcome
from ponder.runtime.listeners import Audience
from ponder.runtime.settings import Job


class ThreadPaused(Busy):
    """The thread's latest run waits for an answer."""


_REASONS: dict[type, tuple[str, str]] = {
    Busy: ("busy", "Make the same call again once the other writer has finished."),
    ThreadPaused: ("thread_paused", "Answer the pending pauses, then send the task again."),
    NewerFormat: ("store_error", "Upgrade Ponder."),
}
_OTHER = "store_error", "Make the same call again once the store works."


async def guarded(
    job: Job, run_id: str, thread: str | None, work: Callable[[Audience], Awaitable[Outcome[Any]]]
) -> Outcome[Any]:
    """Do `work`, and see that the listeners hear its outcome."""
    audience, cancelled = Audience(job.listeners), False
    try:
        try:
            outcome = await work(audience)
        except StoreError as error:
            outcome = await _refusal(job, run_id, thread, error)
        audience.tell(outcome)
        return outcome
    except BaseException as error:
        cancelled = not isinstance(error, Exception)
        raise
    finally:
        await audience.close(wait=not cancelled)


async def _refusal(job: Job, run_id: str, thread: str | None, error: StoreError) -> Outcome[Any]:
    reason, remedy = _REASONS.get(type(error), _OTHER)
    if isinstance(error, Busy) and thread is None:
        with suppress(StoreError):
            info = await job.store.info(run_id)
            thread = info.thread if info else None
    return Outcome(
        status="error",
        stop_reason=reason,
        error=str(error),
        run_id=run_id,
        thread=thread,
        agent=job.spec.name,
        engine=job.spec.engine_name,
        diagnostics=[Diagnostic(reason, "error", "This call ran no model and no tool.", remedy)],
        exception=error,
    )
