"""`Client`: an agent whose runs are advanced by workers."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, Literal

from typing_extensions import TypeVar

from ponder.agent import Agent
from ponder.core.controls import Limits
from ponder.core.errors import PonderError
from ponder.core.events import Event
from ponder.core.messages import ToolSpec
from ponder.core.outcome import Outcome
from ponder.core.pauses import Answer, Pause
from ponder.journal.log import Journal
from ponder.packs.documents.given import with_files_read
from ponder.runner.attempt import stored_outcome
from ponder.runner.commands import Begin, Continue, Receipt, Supersede
from ponder.runner.leases import find
from ponder.runner.runner import Runner
from ponder.runtime import events
from ponder.runtime.tasks import Attachable, Task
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
        on_pending: Literal["refuse", "keep", "reject"] = "refuse",
        user: str | None = None,
        attachments: Sequence[Attachable] | Attachable = (),
        after: str | None = None,
        client_tools: Sequence[ToolSpec] = (),
        client_context: str | None = None,
    ) -> str:
        """Queue a run, and return its id. With a `run_id`, it is safe to send twice.

        A `Server` passes the last three, for a chat client's edits, tools and context.
        """
        shown = with_files_read(documents)
        command = Begin(task, run_id, thread, context, shown, strict, on_pending, user)
        command.attachments, command.after = attachments, after
        command.client_tools, command.client_context = client_tools, client_context
        return (await self._runner(limits).accept(command, self._connection.wake)).run_id

    async def resume(
        self,
        run_id: str,
        answers: Mapping[str, Answer] | None = None,
        *,
        limits: Limits | None = None,
        user: str | None = None,
    ) -> Receipt:
        """Store `answers`, by pause id, and queue the run, also after a stop or an error."""
        command = Continue(run_id, answers or {}, user)
        return await self._runner(limits).accept(command, self._connection.wake)

    async def undo(self, run_id: str, *, by: str | None = None, user: str | None = None) -> str:
        """Queue the run that reverses a run's writes, as `Agent.undo` does, and return its id."""
        command = Supersede(run_id, "undo", by, user)
        return (await self._runner(None).accept(command, self._connection.wake)).run_id

    async def restart(self, run_id: str, *, by: str | None = None, user: str | None = None) -> str:
        """Queue the run that does a run's task again, as `Agent.restart` does; return its id."""
        command = Supersede(run_id, "restart", by, user)
        return (await self._runner(None).accept(command, self._connection.wake)).run_id

    async def outcome(
        self, run_id: str, *, past_pauses: bool = False, user: str | None = None
    ) -> Outcome[T]:
        """Wait until the run ends or pauses; with `past_pauses`, until it ends."""
        journal = await self._load(run_id, user)
        await events.wait(self._job.store, journal, past_pauses=past_pauses)
        return await stored_outcome(self._job, journal)

    async def follow(
        self, run_id: str, position: int = 0, *, past_pauses: bool = False, user: str | None = None
    ) -> AsyncIterator[Event | Outcome[T]]:
        """The run's events, but no deltas, and then its `outcome`. Leaving does not cancel it.

        They start from the beginning, or from the `position` in the receipt of a `resume`.
        """
        journal = await self._load(run_id, user)
        following = events.follow(self._job.store, journal, position, past_pauses=past_pauses)
        async with aclosing(following):
            async for event in following:
                yield event
        yield await stored_outcome(self._job, journal)

    async def pending(self, thread: str | None = None, *, user: str | None = None) -> list[Pause]:
        """What this agent's paused runs wait for, the oldest first."""
        return await self.agent.pending(thread, user=user)

    async def cancel(
        self, run_id: str, *, by: str | None = None, user: str | None = None
    ) -> Outcome[T]:
        """Stop a run, be it queued, going or paused. This works without Temporal."""
        outcome = await self.agent.cancel(run_id, by=by, user=user)
        with suppress(PonderError):  # it is only so that no timer outlives the run
            await self._connection.wake(outcome.run_id)
        return outcome

    async def _load(self, run_id: str, user: str | None) -> Journal:
        store = self._job.store
        return await Journal.load(store, (await find(store, run_id, user)).run_id)

    def _runner(self, limits: Limits | None) -> Runner:
        if limits is None:
            return Runner(self._job)
        return Runner(
            replace(self._job, spec=replace(self._job.spec, limits=limits), given=["limits"])
        )
