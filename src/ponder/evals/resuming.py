"""Running a case once, however often it is asked for."""

from __future__ import annotations

from typing import Any, TypeVar, cast

from ponder.agent import Agent
from ponder.core.errors import ContextOverflow
from ponder.core.outcome import Outcome
from ponder.core.store import Store
from ponder.evals.cases import Case

T = TypeVar("T")

_OUTSIDE = ("model_error", "store_error", "usage_error", "busy", "cancelled")


async def run_once(agent: Agent[T], case: Case, run_id: str, deps: Any = None) -> Outcome[T]:
    """Start the run, return it if it has ended, or go on from where it was held up."""
    known = await cast(Store, agent.store).info(run_id)
    outcome = await agent.run(
        case.task, run_id=run_id, context=case.context, documents=case.documents, deps=deps
    )
    if known and known.status != "running" and (outcome.status == "paused" or cut_short(outcome)):
        return await agent.resume(run_id, deps=deps)
    return outcome


def cut_short(outcome: Outcome[Any]) -> bool:
    """Whether it ended for a reason that says nothing about the agent, such as an outage."""
    return outcome.stop_reason in _OUTSIDE and not isinstance(outcome.exception, ContextOverflow)
