"""The routes that start and steer runs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Query

from ponder.core.errors import Busy
from ponder.core.events import Step
from ponder.core.outcome import Diagnostic
from ponder.journal.log import Journal
from ponder.runner.attempt import Job
from ponder.runner.commands import Fork
from ponder.runner.runner import Runner
from ponder.runtime.halts import uninterrupted
from ponder.server import bodies, shapes, views
from ponder.server.errors import Refusal, Reply
from ponder.server.intake import CheckedRoute
from ponder.server.service import RUN, RunId, Running, Served, Service
from ponder.server.timeline import Timeline

Wait = Annotated[bool, Query(description="Reply only when the run has ended or paused.")]

router = APIRouter(route_class=CheckedRoute)


@router.post("/runs", status_code=202, response_model=shapes.Run)
async def start_run(
    served: Served, runner: Running, body: bodies.Start, wait: Wait = False
) -> Reply:
    """Start a run. The reply comes once it is stored."""
    return await _accepted(served, await runner.submit(**dict(body)), wait)


@router.post(RUN + "/resume", status_code=202, response_model=shapes.Run)
async def resume_run(
    served: Served,
    runner: Running,
    run_id: RunId,
    body: bodies.Resume | None = None,
    wait: Wait = False,
) -> Reply:
    """Answer pauses, or with no answers go on after an error or a stop."""
    _check_agent(served, await Journal.load(served.store, run_id))
    given = body.given() if body else {}
    receipt = await runner.resume(run_id, given)
    if receipt.overruled:
        raise Refusal(409, " ".join(late.message for late in receipt.diagnostics))
    return await _accepted(served, run_id, wait, receipt.diagnostics)


@router.post(RUN + "/cancel", response_model=shapes.Run)
async def cancel_run(
    served: Served, runner: Running, run_id: RunId, body: bodies.Cancel | None = None
) -> Reply:
    """Stop a run, in whichever process it is, and decline what it waits for."""
    outcome = await runner.cancel(run_id, by=body.by if body else None)
    if outcome.stop_reason == "unfinished":
        raise Busy(f"Run {run_id} was asked to stop, and has not yet.")
    return Reply(views.run(await Journal.load(served.store, run_id)))


@router.post(RUN + "/fork", status_code=202, response_model=shapes.Run)
async def fork_run(
    served: Served, runner: Running, run_id: RunId, body: bodies.Fork, wait: Wait = False
) -> Reply:
    """Start a new run that shares a run's earlier steps. Later side effects happen again."""
    store = served.store
    timeline = await Timeline.load(store, run_id)
    _check_agent(served, timeline.journal)
    step = await timeline.find(body.at, Step)
    assert served.agent
    fork = Fork(run_id, step, body.edit(), body.thread)
    fork_id = (await Runner(Job(served.agent.spec, store)).accept(fork)).run_id
    try:
        await runner.resume(fork_id, {})
    except BaseException:  # nobody would know of it, and no worker would take it up
        await uninterrupted(store.delete(fork_id))
        raise
    return await _accepted(served, fork_id, wait)


def _check_agent(served: Service, journal: Journal) -> None:
    owner = journal.start.agent
    if served.agent and served.agent.name != owner:
        why = f"Run {journal.run_id} is the agent {owner!r}'s, and {served.agent.name!r} is served."
        raise Refusal(422, why)


async def _accepted(
    served: Service, run_id: str, wait: bool, late: Sequence[Diagnostic] = ()
) -> Reply:
    if wait:
        async with aclosing(served.feeds.stream(run_id, 0, follow=False)) as frames:
            async for _ in frames:
                pass
    run = views.run(await Journal.load(served.store, run_id))
    run["diagnostics"] += map(views.shown, late)
    return Reply(run, 202)
