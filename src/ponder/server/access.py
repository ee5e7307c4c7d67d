"""The server as one caller may use it. Every route and protocol goes through here."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import Depends, Request

from ponder.agent import Agent
from ponder.core.errors import Busy, UnknownRun
from ponder.core.messages import Image
from ponder.core.outcome import Outcome
from ponder.core.pauses import Answer, Approve, Pause, Respond
from ponder.core.store import RunInfo, list_runs
from ponder.journal import views
from ponder.journal.log import Journal, unknown_run
from ponder.journal.records import Waiting
from ponder.runner import leases, stored, threads
from ponder.runner.commands import Receipt
from ponder.runtime.tasks import Attachable, Task, read_messages
from ponder.server import paging
from ponder.server.callers import Caller
from ponder.server.errors import Refusal
from ponder.server.scheduler import Scheduler
from ponder.server.service import Service

TURN_SECONDS = 600  # how long a message may wait for its thread

_OWN: Any = object()


class Access:
    """The service for one caller. To a customer, what is not theirs does not exist."""

    def __init__(self, service: Service, caller: Caller) -> None:
        self._service, self.caller = service, caller
        self.store, self.agents = service.store, service.agents
        self.feeds, self.inbox = service.feeds, service.inbox
        self.fork_of = service.fork_of
        self.user_filter = None if caller.is_operator else caller.user
        """The user to whom listings are confined, if they are."""

    def operators_only(self, what: str) -> None:
        if not self.caller.is_operator:
            raise Refusal(403, f"Only an operator can {what}.")

    def agent(self, name: str | None = None) -> Agent[Any]:
        """The served agent of this name; by default, the first."""
        if not self.agents:
            raise Refusal(403, "This server only shows runs. To change them, give it an agent.")
        if name is None:
            return next(iter(self.agents.values()))
        if name not in self.agents:
            raise Refusal(404, f"No agent is called {name!r}. There is: {', '.join(self.agents)}.")
        return self.agents[name]

    def agent_of(self, run: RunInfo) -> Agent[Any]:
        """The served agent that can go on with a run."""
        self.agent()
        if run.agent not in self.agents:
            why = f"Run {run.run_id} is the agent {run.agent!r}'s, which is not served here."
            raise Refusal(422, why)
        return self.agents[run.agent]

    # Reading

    async def sees(self, run: RunInfo) -> bool:
        """Other agents on the store may work on a customer's behalf, but not for their eyes.

        Nor is a fork, which is staff's experiment and may rest on a made-up result.
        """
        if self.caller.is_operator:
            return True
        served = run.agent in self.agents or not self.agents
        return run.user == self.caller.user and served and not await self.fork_of(run)

    async def find(self, run_id: str) -> RunInfo:
        """A run by its stored id, or by the id that this caller chose. Raises `UnknownRun`."""
        run = await self.store.info(run_id)
        if not (run and await self.sees(run)) and self.caller.user:
            run = await self.store.info(
                await leases.stored_id(self.store, run_id, self.caller.user)
            )
        if not (run and await self.sees(run)):
            raise unknown_run(run_id)
        return run

    async def runs(self, *, user: str | None = _OWN, **filters: Any) -> list[RunInfo]:
        """As `store.runs`. A thread is by default the caller's own."""
        if user is _OWN:
            user = self.user_filter if filters.get("thread") is None else self.caller.user
        found = await list_runs(self.store, self.owner(user), **filters)
        return [run for run in found if await self.sees(run)]

    async def page(
        self,
        limit: int,
        offset: int = 0,
        before: str | None = None,
        *,
        user: str | None = None,
        **filters: Any,
    ) -> tuple[list[RunInfo], int | None]:
        """A page of the runs that this caller sees, and the offset of the next, if there is one."""
        whose = self.user_filter if user is None else self.owner(user)
        listing = partial(list_runs, self.store, whose, **filters)
        anchor = None if before is None else await self.find(before)
        return await paging.page(listing, self.sees, limit, offset, anchor)

    def owner(self, user: str | None = _OWN) -> str | None:
        """The user that a request is about. Only an operator can name another."""
        if user is _OWN or user == self.caller.user:
            return self.caller.user
        self.operators_only("act for another user")
        return user

    # Writing

    async def start(
        self,
        task: Task,
        *,
        agent: str | None = None,
        user: str | None = _OWN,
        thread: str | None = None,
        run_id: str | None = None,
        attachments: Sequence[Attachable] = (),
        on_pending: Literal["refuse", "keep", "reject"] = "refuse",
        on_busy: Literal["reject", "queue", "interrupt"] = "reject",
        **options: Any,
    ) -> str:
        """Store a run, and return its id in the store. With a `run_id` it is safe to repeat."""
        scheduler, user = self._scheduler(self.agent(agent)), self.owner(user)
        if not self.caller.is_operator:
            on_pending = await self._check_customers(task, thread, on_pending)
        quota = self._service.quota
        if user and quota:  # which knows a run by its id
            run_id = await leases.stored_id(self.store, run_id or os.urandom(10).hex(), user)
        options |= {"thread": thread, "run_id": run_id, "user": user, "attachments": attachments}
        waits = thread is not None and on_busy != "reject"
        deadline = time.monotonic() + TURN_SECONDS
        async with AsyncExitStack() as held:
            if user and quota and run_id and not await self.store.info(run_id):
                await held.enter_async_context(quota.starting(user, run_id))
            if waits:
                await held.enter_async_context(self._service.line(user, thread))
            while True:
                if waits and not await self._is_stored(run_id, user):
                    await self._wait_for_turn(user, thread, on_busy, deadline)
                try:
                    return await scheduler.submit(task, on_pending=on_pending, **options)
                except Busy as busy:  # another server may have been quicker
                    is_over = time.monotonic() > deadline or self.feeds.closed
                    if not waits or is_over or isinstance(busy, leases.ThreadPaused):
                        raise
                await asyncio.sleep(0.05)

    async def resume(self, run_id: str, answers: Mapping[str, Answer]) -> Receipt:
        """Store answers, by pause id, and go on with the run."""
        run = await self.find(run_id)
        scheduler = self._scheduler(self.agent_of(run))
        if self.caller.user is not None:
            answers = {id_: replace(each, by=self.caller.user) for id_, each in answers.items()}
        async with AsyncExitStack() as held:
            if not self.caller.is_operator:
                _check_answers(await Journal.load(self.store, run.run_id), answers)
                quota = self._service.quota
                if run.user and quota and run.status not in ("running", "ok"):
                    await held.enter_async_context(quota.starting(run.user, run.run_id))
            return await scheduler.resume(run.run_id, answers)

    async def cancel(self, run_id: str, *, by: str | None = None) -> Outcome[Any]:
        """Stop a run, and decline what it waits for."""
        run = await self.find(run_id)
        if not self.caller.is_operator:
            journal = await Journal.load(self.store, run.run_id)
            if journal.start.undoes:
                self.operators_only("cancel an undo")
            if any(pause.pause == "unknown_outcome" for pause in journal.open_pauses()):
                self.operators_only("cancel a run while nobody knows whether a call took effect")
        scheduler = self._scheduler(self.agents.get(run.agent) or self.agent())
        return await scheduler.cancel(run.run_id, by=self.caller.user or by)

    async def undo(self, run_id: str, *, by: str | None = None) -> str:
        """Store the run that reverses a run's writes, and return its id. It is safe to repeat."""
        run = await self.find(run_id)
        self.operators_only("undo a run")
        return await self._scheduler(self.agent_of(run)).undo(run.run_id, by=self.caller.user or by)

    def _scheduler(self, agent: Agent[Any]) -> Scheduler:
        return self._service.schedulers[agent.name]

    async def _is_stored(self, run_id: str | None, user: str | None) -> bool:
        store = self.store
        return bool(run_id and await store.info(await leases.stored_id(store, run_id, user)))

    async def _wait_for_turn(
        self, user: str | None, thread: str | None, on_busy: str, deadline: float
    ) -> None:
        while time.monotonic() < deadline and not self.feeds.closed:
            last = await threads.latest(self.store, thread, user)
            if last is None or last.status != "running":
                return
            if on_busy == "interrupt":
                with suppress(UnknownRun):
                    await self.cancel(last.run_id)
            await asyncio.sleep(0.05)

    async def _check_customers(
        self, task: Task, thread: str | None, on_pending: Literal["refuse", "keep", "reject"]
    ) -> Literal["refuse", "keep", "reject"]:
        """Refuse what a customer may not send. Returns what to do with the thread's pauses."""
        messages = read_messages(task)
        if any(each.role in ("system", "tool") or each.calls for each in messages):
            self.operators_only("send system messages, tool calls or their results")
        # A model's own server would fetch it, from inside the network.
        if not all(_is_inline(image) for each in messages for image in each.images):
            self.operators_only("give an image by its address. Send it as a base64 data: URL")
        last = await threads.latest(self.store, thread, self.caller.user)
        if last and not await self.sees(last):
            raise Refusal(409, f"The name {thread!r} is taken. Choose another for your thread.")
        if last and on_pending == "reject":
            pauses = await stored.pending(self.store, None, thread, self.caller.user)
            return "keep" if any(pause.staff for pause in pauses) else on_pending
        return on_pending


def was_stopped_with_staff(journal: Journal) -> bool:
    """Cancelling is how staff take an approval back, and a resume would act on it after all."""
    is_cancelled = bool(journal.end and journal.end.stop_reason == "cancelled")
    pauses = (views.read_pause(journal, each) for each in journal.of_kind(Waiting))
    return is_cancelled and any(pause.staff for pause in pauses)


def _is_inline(image: Image) -> bool:
    return isinstance(image.source, bytes) or str(image.source).startswith("data:")


def _check_answers(journal: Journal, answers: Mapping[str, Answer]) -> None:
    """Refuse the answers that a customer may not give."""
    if journal.start.undoes:
        raise Refusal(403, "Only an operator can go on with an undo.")
    if was_stopped_with_staff(journal):
        raise Refusal(403, "This was cancelled, and only our staff can go on with it.")
    for record in journal.of_kind(Waiting):
        pause = views.read_pause(journal, record)
        if pause.id in answers and (why := _objection(pause, answers[pause.id])):
            raise Refusal(403, why)


def _objection(pause: Pause, answer: Answer) -> str | None:
    if pause.staff:
        return "This waits for our staff, and only they can answer it."
    edits = isinstance(answer, Respond) or (isinstance(answer, Approve) and answer.arguments)
    if pause.kind == "approval" and edits:
        return "You can approve or reject this call. Only an operator can change it."
    return None


async def _access(request: Request) -> Access:
    return Access(request.app.state.service, request.state.caller)


Served = Annotated[Access, Depends(_access)]
