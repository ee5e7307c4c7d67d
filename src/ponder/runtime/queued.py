"""Storing a new run, or a run's answers, for another process to advance.

A queued run is listed as `running`, like one whose process died, and any `resume` takes it up.

Whoever is to do that is told, through `announce`, after the lease is taken and before anything is
written. They need that lease too, so they find either all of the write or a writer that can no
longer make it, wherever this process dies. If `announce` raises, nothing is stored.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ponder.core.codec import dumps
from ponder.core.controls import Limits
from ponder.core.errors import Busy, UsageError
from ponder.core.messages import Json
from ponder.core.outcome import Diagnostic
from ponder.core.pauses import Answer
from ponder.core.store import RunInfo, Store
from ponder.runtime import answers, attempts, history, lifecycle, records, settings, threads
from ponder.runtime.delegation import perform
from ponder.runtime.holds import Hold, holding
from ponder.runtime.journal import Journal
from ponder.runtime.settings import Job

Announce: TypeAlias = Callable[[], Awaitable[None]]

PATIENCE = 5.0  # seconds to wait for the lease of a run that is going


@dataclass(frozen=True, slots=True)
class Receipt:
    """What came of handing in answers."""

    position: int
    """Where in the journal the events from here on begin."""
    diagnostics: list[Diagnostic]
    """An `already_answered` for each answer that came too late."""


async def _nobody() -> None:
    pass


async def submit(
    job: Job,
    run_id: str,
    opening: Json,
    *,
    limits: Limits | None = None,
    on_pending: str = "refuse",
    announce: Announce = _nobody,
) -> None:
    """Store a new run, unless its id exists. `opening` is from `write_task`, and may add `strict`.

    Raises `Busy` if the thread's latest run is going, and `ThreadPaused` if it waits for someone.
    """
    if not (isinstance(run_id, str) and run_id):
        raise UsageError(f"A run id is text that is not empty, not {run_id!r}.")
    if on_pending not in ("refuse", "reject"):
        raise UsageError(f'on_pending is "refuse" or "reject", not {on_pending!r}.')
    store, thread = job.store, opening["thread"]
    fields = settings.write(job) | _limited(job, limits, []) | opening
    if await store.info(run_id):
        return await announce()
    await _latest_at_rest(store, thread, run_id)
    async with AsyncExitStack() as leases:
        # Until the run is stored nobody can know its thread, so its own lease is held as well.
        hold = own = await leases.enter_async_context(patiently(store, run_id, None))
        if await store.info(run_id):
            return await announce()
        if thread is not None:
            hold = await leases.enter_async_context(patiently(store, run_id, thread))
        last = await _latest_at_rest(store, thread, run_id)
        if last and on_pending == "refuse":
            await threads.make_way(store, last, hold.lease, on_pending)  # raises, or does nothing
        await announce()
        if last:
            await threads.make_way(store, last, hold.lease, on_pending)
        follows = history.link(last) if last and not job.spec.own_memory else None
        journal = Journal(run_id, [], hold.lease)
        start = journal.add("start", "start", **fields, follows=follows, queued=True)
        await hold.lease.append(journal.info(), 0, [dumps(start).decode()], sync=True)
        own.lease.check()


async def resume(
    job: Job,
    run_id: str,
    replies: Mapping[str, Answer],
    *,
    limits: Limits | None = None,
    announce: Announce = _nobody,
) -> Receipt:
    """Store answers, all or none, and queue the run. Raises `Busy` while it is being advanced."""
    store = job.store
    journal = await lifecycle.load(store, run_id)
    receipt = await _unless_news(journal, answers.match(journal, replies), limits, announce)
    if receipt:  # with no lease, so that sending the same thing twice is never refused
        return receipt
    info = journal.info()
    async with patiently(store, run_id, info.thread) as hold:
        journal = await lifecycle.load(store, run_id, hold.lease)
        matched = answers.match(journal, replies)
        if receipt := await _unless_news(journal, matched, limits, announce):
            return receipt
        if await threads.moved_on(store, info):
            raise UsageError(
                f"Run {run_id} can't be resumed, because its thread has moved on. Fork it."
            )
        receipt = Receipt(len(journal.records), matched.late)
        requeue(journal, **_limited(job, limits, _opened(journal).get("given", [])))
        for key, answer in matched.fresh.items():
            journal.add("answer", key + ":answer", **records.write_answer(answer))
        if matched.fresh:
            await _check_calls(job, journal)
        await announce()
        await journal.flush()
    return receipt


def requeue(journal: Journal, **changes: Any) -> None:
    """Ask for another attempt, with the settings of the last."""
    last = _opened(journal)
    kept = {name: last.get(name) for name in _SETTINGS}
    journal.add("resume", journal.next_key("resume"), **kept | changes, queued=True)


_SETTINGS = ("format", "agent", "engine", "model", "tools", "limits", "deps", "given")


@asynccontextmanager
async def patiently(store: Store, run_id: str, thread: str | None) -> AsyncIterator[Hold]:
    """`holding`, but wait for a writer that is on its way out, or that died on its way out."""
    began, pause = time.monotonic(), 0.01
    async with AsyncExitStack() as stack:
        while True:
            try:
                hold = await stack.enter_async_context(holding(store, run_id, thread))
                break
            except Busy:
                run = await threads.latest(store, thread) or await store.info(run_id)
                going = run is not None and run.status == "running"
                if time.monotonic() - began > (PATIENCE if going else lifecycle.CANCEL_WAIT):
                    raise
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.5)
        yield hold


async def _latest_at_rest(store: Store, thread: str | None, run_id: str) -> RunInfo | None:
    """A run that waits for a worker holds no lease, and must not be taken for a crashed one."""
    last = await threads.latest(store, thread)
    if last and last.status == "running" and last.run_id != run_id:
        raise Busy(
            f"Thread {thread!r} is busy with run {last.run_id}. Wait for that run, or cancel it."
        )
    return last


async def _unless_news(
    journal: Journal, matched: answers.Answers, limits: Limits | None, announce: Announce
) -> Receipt | None:
    """The receipt, if the call adds nothing to the journal."""
    status = journal.end["status"] if journal.end else "running"
    if status != "ok" and not matched.overruled:
        if matched.fresh or limits is not None or status in ("stopped", "error"):
            return None
        await announce()
    return Receipt(len(journal.records), matched.late)


async def _check_calls(job: Job, journal: Journal) -> None:
    """A replay finds each call's tool. If it can't get so far here, the worker validates."""
    past = await history.load(job.store, journal, job.spec.prompts)
    scope = attempts.root_scope(job, journal.copy(), past)
    await scope.revisit(perform(scope))
    answers.check_calls(journal, scope.attempt.tools)


def _limited(job: Job, limits: Limits | None, given: list[str]) -> Json:
    """The settings that make `limits` hold in later attempts."""
    if limits is None:
        return {}
    written = settings.write(replace(job, spec=replace(job.spec, limits=limits)))
    return {"limits": written["limits"], "given": sorted({*given, "limits"})}


def _opened(journal: Journal) -> records.Record:
    return journal.records[journal.openings()[-1]]
