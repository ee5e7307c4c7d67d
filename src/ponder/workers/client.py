"""`Client`: an agent whose runs are advanced by workers."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal

from typing_extensions import TypeVar

from ponder.agent import Agent
from ponder.core.controls import Limits
from ponder.core.errors import PonderError
from ponder.core.events import Event
from ponder.core.outcome import Outcome
from ponder.core.pauses import Answer, Pause
from ponder.packs.index import with_files_read
from ponder.runtime import attempts, following, lifecycle, queued
from ponder.runtime.queued import Receipt
from ponder.runtime.tasks import Task, write_task
from ponder.workers.connection import Connection

if TYPE_CHECKING:
    from temporalio.client import Client as Temporal

T = TypeVar("T", default=str)


class Client(Generic[T]):
    """Hands runs to the workers of `agent`, which share its store. It calls no model and no tool.

    Where `Agent` would give an outcome for a busy thread or a failing store, this raises
    `StoreError`. So it does when Temporal is out of reach, as `TemporalError`.

    Args:
        temporal: HOST:PORT, or a connected client of Temporal's own.
        namespace: By default `TEMPORAL_NAMESPACE`, or else "default".
        task_queue: By default "ponder." and the agent's name.
    """

    def __init__(
        self,
        agent: Agent[T],
        temporal: str | Temporal,
        *,
        namespace: str | None = None,
        task_queue: str | None = None,
    ) -> None:
        self.agent = agent
        self._connection = Connection(agent, temporal, namespace, task_queue)
        self._job = self._connection.job

    async def submit(
        self,
        task: Task,
        *,
        thread: str | None = None,
        run_id: str | None = None,
        context: Any = None,
        documents: Sequence[Any] | None = None,
        limits: Limits | None = None,
        strict: bool = False,
        on_pending: Literal["refuse", "reject"] = "refuse",
    ) -> str:
        """Queue a run, and return its id. With a `run_id`, it is safe to send twice."""
        run_id = lifecycle.new_id() if run_id is None else run_id
        opening = write_task(task, thread, context, with_files_read(documents))
        await queued.submit(
            self._job,
            run_id,
            opening | {"strict": strict or None},
            limits=limits,
            on_pending=on_pending,
            announce=partial(self._connection.wake, run_id),
        )
        return run_id

    async def resume(
        self,
        run_id: str,
        answers: Mapping[str, Answer] | None = None,
        *,
        limits: Limits | None = None,
    ) -> Receipt:
        """Store `answers`, by pause id, and queue the run, also after a stop or an error."""
        wake = partial(self._connection.wake, run_id)
        return await queued.resume(self._job, run_id, answers or {}, limits=limits, announce=wake)

    async def outcome(self, run_id: str, *, past_pauses: bool = False) -> Outcome[T]:
        """Wait until the run ends or pauses; with `past_pauses`, until it ends."""
        journal = await following.wait(self._job.store, run_id, past_pauses=past_pauses)
        return await attempts.stored_outcome(self._job, journal)

    async def follow(
        self, run_id: str, position: int = 0, *, past_pauses: bool = False
    ) -> AsyncIterator[Event | Outcome[T]]:
        """The run's events, but no deltas, and then its `outcome`. Leaving does not cancel it.

        They start from the beginning, or from the `position` in the receipt of a `resume`.
        """
        journal = await lifecycle.load(self._job.store, run_id)
        records = following.follow(self._job.store, journal, position, past_pauses=past_pauses)
        async with aclosing(records):
            async for _, events in records:
                for event in events:
                    yield event
        yield await attempts.stored_outcome(self._job, journal)

    async def pending(self, thread: str | None = None) -> list[Pause]:
        """What this agent's paused runs wait for, the oldest first."""
        return await self.agent.pending(thread)

    async def cancel(self, run_id: str, *, by: str | None = None) -> Outcome[T]:
        """Stop a run, be it queued, going or paused. This works without Temporal."""
        outcome = await self.agent.cancel(run_id, by=by)
        with suppress(PonderError):  # it is only so that no timer outlives the run
            await self._connection.wake(run_id)
        return outcome
