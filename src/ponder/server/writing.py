"""The routes that start and steer runs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Depends, Query

from ponder.core.errors import Busy
from ponder.core.events import Step
from ponder.core.outcome import Diagnostic
from ponder.runner.attempt import Job
from ponder.runner.commands import Fork
from ponder.runner.runner import Runner
from ponder.runtime.halts import uninterrupted
from ponder.server import bodies, shapes, sight, views
from ponder.server.access import Access, Served
from ponder.server.errors import Refusal, Reply
from ponder.server.intake import CheckedRoute
from ponder.server.service import RUN, RunId
from ponder.server.timeline import Timeline

Wait = Annotated[bool, Query(description="Reply only when the run has ended or paused.")]


async def _not_a_viewer(served: Served) -> None:
    served.agent()


router = APIRouter(route_class=CheckedRoute, dependencies=[Depends(_not_a_viewer)])


@router.post("/runs", status_code=202, response_model=shapes.Run)
async def start_run(served: Served, body: bodies.Start, wait: Wait = False) -> Reply:
    """Start a run. The reply comes once it is stored."""
    if body.context is not None or body.documents is not None:
        served.operators_only("send context or documents")
    return await _accepted(served, await served.start(**body.options()), wait)


@router.post(RUN + "/resume", status_code=202, response_model=shapes.Run)
async def resume_run(
    served: Served, run_id: RunId, body: bodies.Resume | None = None, wait: Wait = False
) -> Reply:
    """Answer pauses, or with no answers go on after an error or a stop."""
    receipt = await served.resume(run_id, body.given() if body else {})
    if receipt.overruled:
        how = " ".join(late.message for late in receipt.diagnostics)  # by whom, and why
        raise Refusal(409, how if served.caller.is_operator else "That was already answered.")
    return await _accepted(served, receipt.run_id, wait, receipt.diagnostics)


@router.post(RUN + "/cancel", response_model=shapes.Run)
async def cancel_run(served: Served, run_id: RunId, body: bodies.Cancel | None = None) -> Reply:
    """Stop a run, in whichever process it is, and decline what it waits for."""
    outcome = await served.cancel(run_id, by=body.by if body else None)
    if outcome.stop_reason == "unfinished":
        raise Busy(f"Run {run_id} was asked to stop, and has not yet.")
    return Reply(await sight.run(served, outcome.run_id))


@router.post(RUN + "/fork", status_code=202, response_model=shapes.Run)
async def fork_run(served: Served, run_id: RunId, body: bodies.Fork, wait: Wait = False) -> Reply:
    """Start a new run that shares a run's earlier steps. Later side effects happen again."""
    store, run = served.store, await served.find(run_id)
    served.operators_only("fork a run")
    job = Job(served.agent_of(run).spec, store)
    step = await (await Timeline.load(store, run.run_id)).find(body.at, Step)
    fork_id = (await Runner(job).accept(Fork(run.run_id, step, body.edit(), body.thread))).run_id
    try:
        await served.resume(fork_id, {})
    except BaseException:  # nobody would know of it, and no worker would take it up
        await uninterrupted(store.delete(fork_id))
        raise
    return await _accepted(served, fork_id, wait)


@router.post(RUN + "/undo", status_code=202, response_model=shapes.Run)
async def undo_run(
    served: Served, run_id: RunId, body: bodies.Cancel | None = None, wait: Wait = False
) -> Reply:
    """Reverse a run's writes, the latest first. The reply is the run that does so."""
    return await _accepted(served, await served.undo(run_id, by=body.by if body else None), wait)


async def _accepted(
    served: Access, run_id: str, wait: bool, late: Sequence[Diagnostic] = ()
) -> Reply:
    if wait:
        async with aclosing(served.feeds.stream(run_id, 0, follow=False)) as frames:
            async for _ in frames:
                pass
    run = await sight.run(served, run_id)
    if served.caller.is_operator:  # they name who answered, and why
        run["diagnostics"] += map(views.shown, late)
    return Reply(run, 202)
