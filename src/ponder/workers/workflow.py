"""A run's workflow: have a worker look at the run, wait as long as it says, and begin again.

It knows the run's id and nothing else. It closes when only a person can move the run on, so such
a run needs nothing of Temporal, not even its database.
"""

from __future__ import annotations

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from ponder.workers.connection import ACTIVITY, SIGNAL, WORKFLOW

SILENCE = timedelta(seconds=10)  # after which a worker is taken for dead


@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=SIGNAL)
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, run_id: str) -> None:
        self._woken = False  # the look that follows answers every signal so far
        seconds: float | None = await workflow.execute_activity(
            ACTIVITY,
            run_id,
            start_to_close_timeout=timedelta(days=365),  # a run has limits of its own
            heartbeat_timeout=SILENCE,
            retry_policy=RetryPolicy(maximum_interval=SILENCE),
        )
        if seconds is None and not self._woken:
            return
        if seconds:
            with suppress(TimeoutError):
                await workflow.wait_condition(lambda: self._woken, timeout=seconds)
        workflow.continue_as_new(run_id)
