"""One attempt at a run, under its lease: from a loaded journal to an outcome."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from ponder.core.errors import StoreError, UsageError, describe
from ponder.core.messages import Json
from ponder.core.outcome import Outcome
from ponder.runtime import answers, history, people, settings, views
from ponder.runtime.budget import Budget
from ponder.runtime.compaction import compact
from ponder.runtime.delegation import Report, perform, read_output, write_report
from ponder.runtime.halts import Failed, Halt, Paused, Stopped
from ponder.runtime.history import History
from ponder.runtime.holds import Hold, uninterrupted
from ponder.runtime.journal import Journal
from ponder.runtime.listeners import Audience
from ponder.runtime.run import Run
from ponder.runtime.scope import Attempt, Frame, Scope
from ponder.runtime.settings import Job
from ponder.runtime.transcripts import task_of

CANCELLED = {"status": "stopped", "stop_reason": "cancelled"}


Finish: TypeAlias = Callable[[Journal, Json, BaseException | None], None]
"""Adds an end record with these fields, given what caused it, and any to be stored with it."""


def add_end(journal: Journal, ending: Json, cause: BaseException | None = None) -> None:
    journal.add("end", journal.next_key("end"), **ending)


async def attempt(
    job: Job, journal: Journal, hold: Hold, audience: Audience, finish: Finish = add_end
) -> Outcome[Any]:
    """Drive the engine. The journal's last start or resume record is not stored yet."""
    stored, opened = journal.saved, journal.openings()[-1]
    past = await history.load(job.store, journal, job.spec.prompts)
    if opened:
        await hold.unless_cancelled(partial(_rehearse, job, journal, past))
    scope = root_scope(job, journal, past)
    audience.follow(scope.attempt, since=opened)
    try:
        driven = await hold.unless_cancelled(partial(_drive, scope, past))
    except asyncio.CancelledError as error:
        finish(journal, CANCELLED, error)
        await _store(journal)
        raise
    except UsageError as error:
        ending = {"status": "error", "stop_reason": "usage_error", "error": str(error)}
        add_end(journal, ending)
        if journal.saved > stored:  # else only the listeners hear: the stored run stays as it was
            await _store(journal)
        raise
    if driven is None:
        people.decline_all(journal, "", "The run was cancelled.")
    ending, cause = driven or (CANCELLED, None)
    finish(journal, ending, cause)
    unsaved = await _store(journal)
    outcome = views.outcome(journal, job.spec.prompts, scope.attempt.history, scope.attempt.values)
    if unsaved:
        return _not_stored(outcome, journal, unsaved)
    return outcome if cause is None else replace(outcome, exception=cause)


def root_scope(job: Job, journal: Journal, past: History) -> Scope:
    attempt = Attempt(journal, Run, job.deps, past.messages(job.spec.prompts))
    budget = Budget(job.spec.limits, journal, "")
    frame = Frame(job.spec, task_of(journal), attempt.history, budget)
    return Scope(attempt, frame, "", None)


async def _rehearse(job: Job, journal: Journal, past: History) -> None:
    """Replay a copy first, or one branch could act before another finds that it can't go on."""
    scope = root_scope(job, journal.copy(), past)
    scope.revisited = True
    with suppress(Halt):
        await perform(scope)
    answers.check_calls(journal, scope.attempt.tools)


async def _drive(scope: Scope, past: History) -> tuple[Json, Exception | None]:
    """The fields of the end record, and the exception behind an error."""
    frame = scope.frame
    try:
        with suppress(Stopped):  # the engine's first model call will stop in the same way
            await compact(scope, past)
        scope.attempt.history[:] = past.messages(frame.spec.prompts)
        frame.state = type(frame.state)()
        report = await perform(scope)
    except Paused:
        return {"status": "paused"}, None
    except Failed as failure:
        report = Report("", None, failure.reason, describe(failure.error), failure.error)
    scope.attempt.values[scope.journal.next_key("end")] = report.output
    return write_report(report), report.exception


async def _store(journal: Journal) -> StoreError | None:
    """Store how the attempt ended. Returns the error if that can't be done."""
    try:
        if not _only_polled(journal):
            await uninterrupted(journal.flush())
    except StoreError as error:
        return error
    return None


def _only_polled(journal: Journal) -> bool:
    """Resuming a paused run to no effect must not make it grow."""
    match journal.records[max(journal.saved - 1, 0) :]:
        case [{"status": "paused"}, {"kind": "resume"} as resume, {"status": "paused"}]:
            return settings.same(journal.records[journal.openings()[-2]], resume)
    return False


def _not_stored(outcome: Outcome[Any], journal: Journal, error: StoreError) -> Outcome[Any]:
    """Its pauses are those in the store, since only they can be answered."""
    failure: Json = {"status": "error", "stop_reason": "store_error", "output": None}
    pauses = people.open_pauses(journal.copy(journal.saved))
    return replace(outcome, **failure, error=describe(error), exception=error, pauses=pauses)


async def close(journal: Journal, reason: str, by: str | None = None) -> None:
    """End a run that nobody is driving, declining whatever it waits for."""
    journal.add("cancel", journal.next_key("cancel"), reason=reason, by=by)
    people.decline_all(journal, "", reason, by)
    journal.add("end", journal.next_key("end"), **CANCELLED)
    await journal.flush()


async def stored_outcome(job: Job, journal: Journal) -> Outcome[Any]:
    """A run as it stands. It is replayed only to give its values their types."""
    past = await history.load(job.store, journal, job.spec.prompts)
    scope = root_scope(job, journal.copy(), past)
    await scope.revisit(perform(scope))
    seen = scope.attempt
    if journal.end:
        seen.values[journal.end["key"]] = read_output(job.spec, journal.end)
    return views.outcome(journal, job.spec.prompts, seen.history, seen.values)
