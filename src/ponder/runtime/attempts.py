"""One attempt at a run, under its lease: from a loaded journal to an outcome."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ponder.core.errors import StoreError, UsageError, describe
from ponder.core.messages import Json
from ponder.core.outcome import Outcome
from ponder.core.store import Lease, Store, lease_name
from ponder.runtime import history, people, views
from ponder.runtime.budget import Budget
from ponder.runtime.compaction import compact
from ponder.runtime.delegation import Report, perform, read_output, write_report
from ponder.runtime.halts import Failed, Paused, Stopped
from ponder.runtime.journal import Journal
from ponder.runtime.listeners import Audience, Listener
from ponder.runtime.run import Run
from ponder.runtime.scope import Attempt, Frame, Scope
from ponder.runtime.spec import Spec

CANCELLED = {"status": "stopped", "stop_reason": "cancelled"}


@dataclass(frozen=True)
class Job:
    """What a caller brings to a run."""

    spec: Spec
    store: Store
    deps: Any = None
    listeners: Sequence[Listener] = ()


@dataclass
class Hold:
    """A lease, and the way by which a request to cancel reaches its holder."""

    lease: Lease = field(init=False)
    clock: asyncio.Timeout | None = None
    cancelled: bool = False

    def cancel(self) -> None:
        if self.clock and not self.cancelled:
            self.clock.reschedule(0)
        self.cancelled = True


@asynccontextmanager
async def holding(store: Store, run_id: str, thread: str | None) -> AsyncIterator[Hold]:
    hold, loop = Hold(), asyncio.get_running_loop()

    def on_cancel() -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(hold.cancel)

    hold.lease = await store.lease(lease_name(run_id, thread), on_cancel)
    try:
        yield hold
    finally:
        await hold.lease.release()


def root_scope(job: Job, journal: Journal, past: history.History) -> Scope:
    attempt = Attempt(journal, Run, job.deps, past.messages(job.spec.prompts))
    budget = Budget(job.spec.limits, journal, "")
    return Scope(
        attempt, Frame(job.spec, history.task_of(journal), attempt.history, budget), "", None
    )


async def attempt(job: Job, journal: Journal, hold: Hold, audience: Audience) -> Outcome[Any]:
    """Drive the engine. `journal` ends with a start or resume record that is not stored yet."""
    stored, past = journal.saved, await history.load(job.store, journal)
    scope = root_scope(job, journal, past)
    audience.follow(scope.attempt, since=stored)
    try:
        ending, cause = await _drive(scope, past, hold)
    except asyncio.CancelledError:
        await _end(journal, CANCELLED)
        raise
    except UsageError as error:
        if journal.saved > stored:  # otherwise the stored run stays just as it was
            await _end(
                journal, {"status": "error", "stop_reason": "usage_error", "error": str(error)}
            )
        raise
    unsaved = await _end(journal, ending, stored)
    outcome = views.outcome(journal, scope.attempt.history, scope.attempt.values)
    if unsaved:
        failure: Json = {"status": "error", "stop_reason": "store_error", "output": None}
        return replace(outcome, **failure, error=describe(unsaved), exception=unsaved)
    return replace(outcome, exception=cause) if cause else outcome


async def _drive(scope: Scope, past: history.History, hold: Hold) -> tuple[Json, Exception | None]:
    try:
        async with asyncio.timeout(0 if hold.cancelled else None) as hold.clock:
            with suppress(Stopped):  # the engine's first model call will stop in the same way
                await compact(scope, past)
            scope.attempt.history[:] = past.messages(scope.frame.spec.prompts)
            scope.frame.state = type(scope.frame.state)()
            report = await perform(scope)
    except TimeoutError:
        people.decline_all(scope.journal, "", "The run was cancelled.")
        return CANCELLED, None
    except Paused:
        return {"status": "paused"}, None
    except Failed as failure:
        report = Report("", None, failure.reason, describe(failure.error), failure.error)
    finally:
        hold.clock = None
    scope.attempt.values[_end_key(scope.journal)] = report.output
    return write_report(report), report.exception


def _end_key(journal: Journal) -> str:
    return f"end{len(journal.records)}"


async def _end(journal: Journal, ending: Json, stored: int = 0) -> StoreError | None:
    """Record how the attempt ended. Returns the error if that can't be stored."""
    journal.add("end", _end_key(journal), **ending)
    before = journal.records[stored - 1] if stored else {}
    if len(journal.records) == stored + 2 and before.get("status") == ending["status"] == "paused":
        return None  # nothing happened, so polling a paused run does not make it grow
    try:
        await journal.flush()
    except StoreError as error:
        return error
    return None


async def close(journal: Journal, reason: str, by: str | None = None) -> None:
    """End a run that nobody is driving, declining whatever it waits for."""
    people.decline_all(journal, "", reason, by)
    journal.add("end", _end_key(journal), **CANCELLED)
    await journal.flush()


async def rehearse(job: Job, journal: Journal) -> Scope:
    """Replay a copy of a run with no new effect, to learn its tools and its values' types."""
    scope = root_scope(job, journal.copy(), await history.load(job.store, journal))
    await scope.revisit(perform(scope))
    return scope


async def stored_outcome(job: Job, journal: Journal) -> Outcome[Any]:
    seen = (await rehearse(job, journal)).attempt
    if journal.end:
        seen.values[journal.end["key"]] = read_output(job.spec, journal.end)
    return views.outcome(journal, seen.history, seen.values)
