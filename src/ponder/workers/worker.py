"""`Worker`: takes an agent's runs from Temporal and advances them."""

from __future__ import annotations

import asyncio
import logging
import time
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from ponder.agent import Agent
from ponder.core.errors import Busy, ContextOverflow, ModelError, StoreError
from ponder.journal.log import Journal
from ponder.journal.records import End
from ponder.runner.queued import NEVER
from ponder.runner.runner import Runner
from ponder.runtime.spec import expect
from ponder.workers.connection import ACTIVITY, Connection

if TYPE_CHECKING:
    from temporalio.client import Client as Temporal

CONCURRENCY = 100
DRAIN_SECONDS = 0.0
OUTAGE_SECONDS = 3600.0
HEARTBEAT = timedelta(seconds=3)
SHORTEST_WAIT, LONGEST_RETRY = 1.0, 60.0  # seconds between two tries in an outage
LONGEST_WAIT = 365 * 86_400.0  # a deadline can lie further off than Temporal's timers reach

log = logging.getLogger("ponder.workers")


class Worker:
    """Advances the runs that a `Client` of the same agent submits. Besides its arguments:

    Args:
        deps: For the tools of every run.
        concurrency: The most runs at once. A paused run is not one of them.
        drain_seconds: How long runs may go on once the worker is told to stop.
        outage_seconds: How long a run waits for a provider that is failing, before it fails too.
    """

    def __init__(
        self,
        agent: Agent[Any],
        temporal: str | Temporal,
        *,
        namespace: str | None = None,
        task_queue: str | None = None,
        deps: Any = None,
        concurrency: int = CONCURRENCY,
        drain_seconds: float = DRAIN_SECONDS,
        outage_seconds: float = OUTAGE_SECONDS,
    ) -> None:
        whole = isinstance(concurrency, int) and 0 < concurrency <= 100_000
        expect("concurrency", concurrency, whole, "a whole number from 1 to 100,000")
        expect("drain_seconds", drain_seconds, 0 <= drain_seconds <= 86_400, "0 to 86,400")
        expect("outage_seconds", outage_seconds, outage_seconds >= 0, "0 or more")
        self._connection = Connection(agent, temporal, namespace, task_queue)
        self._job = agent._job({"deps": deps})
        self._concurrency = concurrency
        self._drain_seconds = drain_seconds
        self._outage_seconds = outage_seconds

    async def run(self) -> None:
        """Work until cancelled, and then drain.

        Draining takes no new runs. Those still going after `drain_seconds` are handed back for
        other workers, each as soon as none of its side effects is under way.
        """
        from temporalio import activity, worker

        from ponder.workers.workflow import RunWorkflow

        @activity.defn(name=ACTIVITY)
        async def look(run_id: str) -> float | None:
            return await self._look(run_id)

        connection, job = self._connection, self._job
        await job.store.runs(limit=1)  # a wrong URL should stop the worker, not each of its runs
        temporal = await connection.open()
        with connection.failures():
            polling = worker.Worker(
                temporal,
                task_queue=connection.task_queue,
                workflows=[RunWorkflow],
                activities=[look],
                max_concurrent_activities=self._concurrency,
                graceful_shutdown_timeout=timedelta(seconds=self._drain_seconds),
                max_heartbeat_throttle_interval=HEARTBEAT,
                # A workflow is a few events long. Uncached, it never waits for a dead worker.
                max_cached_workflows=0,
                disable_eager_activity_execution=True,
            )
            log.info("Taking runs from the task queue %s, in %r.", connection.task_queue, job.store)
            await polling.run()

    async def _look(self, run_id: str) -> float | None:
        from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

        heart = asyncio.create_task(_beat())
        try:
            return await self._advance(run_id)
        except asyncio.CancelledError:
            log.info("Run %s was handed back.", run_id)
            return 0
        except Exception as error:
            if not isinstance(error, StoreError):
                log.exception("Run %s will be tried again.", run_id)
            else:
                say = log.info if isinstance(error, Busy) else log.warning
                say("Run %s will be tried again. %s", run_id, error)
            kind = type(error).__name__
        finally:
            heart.cancel()
        # Raised out here, so that the error's text, which may quote the run, stays behind.
        raise ApplicationError(kind, type=kind, category=ApplicationErrorCategory.BENIGN)

    async def _advance(self, run_id: str) -> float | None:
        """The seconds until the next look at a run, or None if only a client can move it on."""
        journal, due = await Runner(self._job).advance(run_id, patient=True, retry=self._waits_out)
        if journal is None:
            if not await self._job.store.info(run_id):
                why = "Run %s is not in %r. Do its client and this worker share one?"
                log.warning(why, run_id, self._job.store)
            return None
        _report(journal)
        now = time.time()
        if journal.end is None:  # as long again as the outage has lasted, so the wait doubles
            wait = min(max(now - (journal.failing_since or now), SHORTEST_WAIT), LONGEST_RETRY)
            return wait if journal.opening.queued else None
        return None if due == NEVER else min(max(due - now, 0.01), LONGEST_WAIT)

    def _waits_out(self, error: BaseException, seconds: float) -> bool:
        """Whether a model's failure is the provider's, not the request's, and is still young."""
        if isinstance(error, ModelError) and not isinstance(error, ContextOverflow):
            passing = error.status is None or error.status in (408, 409, 429) or error.status >= 500
        else:
            passing = isinstance(error, ConnectionError | TimeoutError)  # another framework's model
        return passing and seconds < self._outage_seconds


async def _beat() -> None:
    from temporalio import activity

    while True:
        await asyncio.sleep(HEARTBEAT.total_seconds())
        activity.heartbeat()


def _report(journal: Journal) -> None:
    for end in journal.of_kind(End)[-1:]:
        if journal.end is None:
            log.warning("Run %s will be tried again. %s", journal.run_id, end.error)
        elif end.status == "error":
            log.error("Run %s failed. %s", journal.run_id, end.error)
        else:
            log.info("Run %s is %s.", journal.run_id, end.status)
