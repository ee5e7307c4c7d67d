"""Starting, resuming and cancelling runs."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ponder.core.errors import Busy, UnknownRun, UsageError
from ponder.core.messages import Json
from ponder.core.outcome import Diagnostic, Outcome
from ponder.core.pauses import Answer, Pause
from ponder.core.prompts import Prompts
from ponder.core.store import Lease, RunInfo, Store, lease_name
from ponder.runtime import answers, attempts, history, people, records, settings, threads, views
from ponder.runtime.answers import Answers
from ponder.runtime.holds import Hold, holding
from ponder.runtime.journal import Journal
from ponder.runtime.listeners import Audience
from ponder.runtime.refusals import guarded
from ponder.runtime.settings import Job

CANCEL_WAIT = 45  # seconds; longer than a dead writer's lease lasts by default


def new_id() -> str:
    return os.urandom(10).hex()


async def start(
    job: Job, run_id: str, opening: Json, *, fresh: bool, on_pending: str
) -> Outcome[Any]:
    """`opening` has the fields of the start record. A `fresh` id can't be in the store yet."""
    if not isinstance(run_id, str):
        raise UsageError(f"A run id is text, not {run_id!r}.")
    store, thread = job.store, opening["thread"]

    async def work(audience: Audience) -> Outcome[Any]:
        known = None if fresh else await store.info(run_id)
        if known is None:
            async with holding(store, run_id, thread) as hold:
                if fresh or not await store.info(run_id):
                    return await begin(hold, audience)
        return await _go_on(job, run_id, audience, {}, opening["given"], crashed_only=True)

    async def begin(hold: Hold, audience: Audience) -> Outcome[Any]:
        if last := await threads.latest(store, thread):
            await threads.make_way(store, last, hold.lease, on_pending)
        journal, follows = Journal(run_id, [], hold.lease), last and history.link(last)
        follows = None if job.spec.own_memory else follows
        journal.add("start", "start", **settings.write(job), **opening, follows=follows)
        return await attempts.attempt(job, journal, hold, audience)

    return await guarded(job, run_id, thread, work)


async def resume(
    job: Job, run_id: str, replies: Mapping[str, Answer], given: list[str]
) -> Outcome[Any]:
    """`given` names what the caller passed in place of the agent's: model, tools, limits."""
    return await guarded(
        job, run_id, None, lambda audience: _go_on(job, run_id, audience, replies, given)
    )


async def cancel(store: Store, run_id: str, by: str | None) -> Outcome[Any]:
    """Stop a run, in whichever process it is, and decline what it waits for."""
    deadline = time.monotonic() + CANCEL_WAIT
    while not await _try_to_cancel(store, await find(store, run_id), by):
        if time.monotonic() > deadline:
            why = f"The run's writer did not stop within {CANCEL_WAIT} seconds."
            late = Diagnostic("not_cancelled", "error", why, "Cancel it again.")
            return _with(await inspect(store, run_id), [late])
        await asyncio.sleep(0.05)
    return await inspect(store, run_id)


async def inspect(store: Store, run_id: str) -> Outcome[Any]:
    """A stored run as it stands, with no agent needed. Results are plain data."""
    journal, prompts = await load(store, run_id), Prompts()
    past = await history.load(store, journal, prompts)
    return views.outcome(journal, prompts, past.messages(prompts))


async def pending(store: Store, agent: str | None, thread: str | None) -> list[Pause]:
    found = []
    for info in reversed(await store.runs(agent=agent, thread=thread, status="paused")):
        found += people.open_pauses(await Journal.load(store, info.run_id))
    return found


async def find(store: Store, run_id: str) -> RunInfo:
    if info := await store.info(run_id):
        return info
    raise _unknown(run_id)


async def load(store: Store, run_id: str, lease: Lease | None = None) -> Journal:
    journal = await Journal.load(store, run_id, lease)
    if not journal.records:
        raise _unknown(run_id)
    return journal


async def _go_on(
    job: Job,
    run_id: str,
    audience: Audience,
    replies: Mapping[str, Answer],
    given: list[str],
    *,
    crashed_only: bool = False,
) -> Outcome[Any]:
    def is_over(run: RunInfo) -> bool:
        return run.status != "running" if crashed_only else run.status == "ok"

    info = await find(job.store, run_id)
    if is_over(info):  # only read, so a later run on its thread is not in the way
        journal = await load(job.store, run_id)
        return await _as_it_stands(job, journal, answers.match(journal, replies))
    async with holding(job.store, run_id, info.thread) as hold:
        journal = await load(job.store, run_id, hold.lease)
        matched = answers.match(journal, replies)
        if is_over(journal.info()) or matched.overruled:
            return await _as_it_stands(job, journal, matched)
        if await threads.moved_on(job.store, info):
            raise UsageError(
                f"Run {run_id} can't be resumed, because its thread has moved on. Fork it."
            )
        job = settings.reopen(job, journal, given)
        for key, answer in matched.fresh.items():
            journal.add("answer", key + ":answer", **records.write_answer(answer))
        return _with(await attempts.attempt(job, journal, hold, audience), matched.late)


async def _as_it_stands(job: Job, journal: Journal, matched: Answers) -> Outcome[Any]:
    return _with(await attempts.stored_outcome(job, journal), matched.late)


async def _try_to_cancel(store: Store, info: RunInfo, by: str | None) -> bool:
    if info.status == "ok":
        return True
    try:
        async with holding(store, info.run_id, info.thread) as hold:
            journal = await load(store, info.run_id, hold.lease)
            if journal.info().status in ("running", "paused"):
                await attempts.close(journal, "The run was cancelled.", by)
        return True
    except Busy:
        if await threads.moved_on(store, info):
            return True
        # Until the store shows this run going, the holder may be a new run on its thread.
        if info.status == "running" or info.thread is None:
            await store.request_cancel(lease_name(info.run_id, info.thread))
        return False


def _with(outcome: Outcome[Any], diagnostics: list[Diagnostic]) -> Outcome[Any]:
    if not diagnostics:
        return outcome
    return replace(outcome, diagnostics=outcome.diagnostics + diagnostics)


def _unknown(run_id: str) -> UnknownRun:
    return UnknownRun(
        f"The store has no run {run_id!r}. To keep runs, also across processes, give the "
        'agent a store, such as store="sqlite:///runs.db".'
    )
