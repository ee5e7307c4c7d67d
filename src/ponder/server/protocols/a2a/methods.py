"""A2A's methods, for one caller and one agent. Sending any request again repeats nothing."""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing, suppress
from typing import Any

from ponder.agent import Agent
from ponder.core.errors import Busy, UnknownRun
from ponder.core.messages import Json
from ponder.core.pauses import Answer, Approve, Pause, Reject, Respond
from ponder.core.store import conversations
from ponder.journal.codec import stable_id
from ponder.journal.log import Journal, unknown_run
from ponder.runtime.pauses import match_answers
from ponder.server import bodies
from ponder.server.access import Access
from ponder.server.feeds import Standing
from ponder.server.protocols import replies
from ponder.server.protocols.a2a import forms, views
from ponder.server.protocols.a2a.forms import Code, Fault
from ponder.server.protocols.replies import Finished

MAX_LISTED = 1000  # the latest runs, among which `ListTasks` looks

_DECISION = re.compile(r"(?is)(approve)\s+([0-9a-f]{12})|reject\s+([0-9a-f]{12})(?:\s+(.+))?")
_ANSWERED = "a2a-answers"  # the space of items that says which question each message answered

Stream = AsyncGenerator[list[Json], None]
"""A task's events as they come. An empty list means that nothing has happened for a while."""


class Methods:
    def __init__(self, access: Access, agent: Agent[Any]) -> None:
        self._access, self._agent = access, agent

    async def send(self, request: forms.Send) -> Json:
        journal, _ = await self._take(request)
        if not request.configuration.return_immediately:
            async with aclosing(self._reply(journal, 0)) as reply:
                async for parts in reply:
                    if parts and isinstance(last := parts[-1], Finished):
                        journal = last.journal
        return {"task": self._task(journal, request.configuration.history_length)}

    async def stream(self, request: forms.Send) -> Stream:
        journal, answered = await self._take(request)
        yield [{"task": views.task(journal, None, request.configuration.history_length)}]
        after = replies.resumed_at(journal, answered) if answered else 0
        async with aclosing(self._updates(journal, after)) as updates:
            async for events in updates:
                yield events

    async def subscribe(self, request: forms.OfTask) -> Stream:
        journal = await self._load(request.id)
        if views.has_ended(journal):
            raise Fault(Code.UNSUPPORTED_OPERATION, "The task has ended. Read it with GetTask.")
        yield [{"task": self._task(journal)}]
        if end := journal.end:  # there is no news until the pause is over
            async with aclosing(self._access.feeds.follow(journal.run_id, until_ok=True)) as feed:
                async for news in feed:
                    ends = (each.journal.end for each in news if isinstance(each, Standing))
                    if any(other is None or other.key != end.key for other in ends):
                        break
                    yield []
        async with aclosing(self._updates(journal, replies.resumed_at(journal, ()))) as updates:
            async for events in updates:
                yield events

    async def get(self, request: forms.OfTask) -> Json:
        return self._task(await self._load(request.id), request.history_length)

    async def cancel(self, request: forms.OfTask) -> Json:
        journal = await self._load(request.id)
        if not views.has_ended(journal):
            await self._access.cancel(journal.run_id)
            journal = await self._load(journal.run_id)
        if not views.has_ended(journal):
            raise Busy("The task was asked to stop, and has not yet.")
        if views.state(journal) != views.CANCELED:
            raise Fault(Code.TASK_NOT_CANCELABLE, "The task has ended.")
        return self._task(journal)

    async def list_tasks(self, request: forms.Listing) -> Json:
        where = {"agent": self._agent.name, "thread": request.context_id or None}
        since = request.status_timestamp_after
        runs = await self._access.runs(**where, limit=MAX_LISTED)
        keys = [(run.updated, run.run_id) for run in runs]
        keys = sorted((k for k in keys if not since or k[0] >= since.timestamp()), reverse=True)
        if request.status != "TASK_STATE_UNSPECIFIED":
            done = {run.run_id for run in runs if run.status == "ok"}  # most need not be read
            states = dict.fromkeys(done, views.COMPLETED)
            async for journal in self._journals([id_ for _, id_ in keys if id_ not in done]):
                states[journal.run_id] = views.state(journal)
            keys = [key for key in keys if states.get(key[1]) == request.status]
        at, _, last = request.page_token.partition(" ")
        rest = [key for key in keys if not at or key < (float(at), last)]
        page, tasks = rest[: request.page_size], []
        async for journal in self._journals([id_ for _, id_ in page]):
            tasks.append(self._task(journal, request.history_length))
            if not request.include_artifacts:
                tasks[-1].pop("artifacts", None)
        token = "{!r} {}".format(*page[-1]) if len(rest) > len(page) else ""
        sizes = {"pageSize": request.page_size, "totalSize": len(keys)}
        return {"tasks": tasks, "nextPageToken": token, **sizes}

    # Taking a message in

    async def _take(self, request: forms.Send) -> tuple[Journal, Collection[str]]:
        """Store a message. Returns its run, and the ids of the pauses that it answers."""
        message = request.message
        if request.configuration.task_push_notification_config:
            raise no_push()
        if not message.task_id:
            return await self._load(await self._start(message)), ()
        journal = await self._load(message.task_id)
        if message.context_id not in ("", views.context_of(journal)):
            raise Fault(Code.INVALID_PARAMS, "The task belongs to another context.")
        if message.files():
            why = "An answer is text or data. Send a file in a new task of the same context."
            raise Fault(Code.CONTENT_TYPE_NOT_SUPPORTED, why)
        answers = _named_answers(message) or await self._plain_answer(message, journal)
        matched = match_answers(journal, answers)
        overruled = matched.overruled
        if matched.fresh:  # a resume with nothing new would start a cancelled run again
            if views.has_ended(journal):
                raise self._takes_no_text(journal)
            overruled = (await self._access.resume(journal.run_id, answers)).overruled
        if overruled:
            raise Fault(Code.UNSUPPORTED_OPERATION, "That has been answered already, otherwise.")
        return await self._load(journal.run_id), answers.keys()

    async def _start(self, message: forms.Message) -> str:
        name = self._agent.name
        thread = message.context_id or "a2a-" + stable_id(name, message.message_id, size=16)
        return await self._access.start(
            message.text,
            agent=name,
            thread=thread,
            run_id="a2a-" + stable_id(name, thread, message.message_id, size=16),
            attachments=message.files(),
            on_pending="keep",
            on_busy="queue",
        )

    async def _plain_answer(self, message: forms.Message, journal: Journal) -> dict[str, Answer]:
        """A message as the answer to the first open question, and on a retry to that same one."""
        store, user = conversations(self._access.store), journal.start.user
        key = stable_id(journal.run_id, message.message_id, size=16)
        pause_id = (await store.items(user, _ANSWERED, [key])).get(key)
        if pause_id is None:
            questions = (p.id for p in self._asks(journal) if p.kind == "question")
            if (pause_id := next(questions, None)) is None:
                raise self._takes_no_text(journal)
            await store.put(user, _ANSWERED, key, pause_id)
        first, *others = message.parts
        return {pause_id: Respond(message.text if others or first.data is None else first.data)}

    def _takes_no_text(self, journal: Journal) -> Fault:
        if asks := self._asks(journal):
            return Fault(Code.INVALID_PARAMS, " ".join(map(views.how_to_answer, asks)))
        why = "has ended" if views.has_ended(journal) else "waits for no answer of yours"
        advice = "Send the message with its contextId and no taskId."
        return Fault(Code.UNSUPPORTED_OPERATION, f"The task {why}. {advice}")

    # Reading

    async def _load(self, task_id: str) -> Journal:
        run = await self._access.find(task_id)
        if run.agent != self._agent.name:
            raise unknown_run(task_id)
        return await Journal.load(self._access.store, run.run_id)

    async def _journals(self, run_ids: list[str]) -> AsyncGenerator[Journal, None]:
        for run_id in run_ids:
            with suppress(UnknownRun):  # it was deleted meanwhile
                yield await Journal.load(self._access.store, run_id)

    def _may_answer(self, pause: Pause) -> bool:
        return self._access.caller.is_operator or not pause.staff

    def _finished(self, journal: Journal) -> Finished | None:
        return replies.finished(self._agent, journal, self._may_answer)

    def _asks(self, journal: Journal) -> list[Pause]:
        finished = None if views.has_ended(journal) else self._finished(journal)
        return [ask.pause for ask in finished.asks] if finished else []

    def _task(self, journal: Journal, history_length: int | None = None) -> Json:
        return views.task(journal, self._finished(journal), history_length)

    def _reply(self, journal: Journal, after: int) -> AsyncGenerator[list[replies.Part], None]:
        whose = self._access.feeds, self._agent, journal.run_id, self._may_answer
        return replies.reply(*whose, after, for_operator=self._access.caller.is_operator)

    async def _updates(self, journal: Journal, after: int) -> Stream:
        updates = views.Updates(journal, self._agent)
        async with aclosing(self._reply(journal, after)) as reply:
            async for parts in reply:
                yield [event for part in parts for event in updates.write(part)]


def no_push() -> Fault:
    why = "This agent sends no push notifications. Use SubscribeToTask or GetTask."
    return Fault(Code.PUSH_NOTIFICATION_NOT_SUPPORTED, why)


def _named_answers(message: forms.Message) -> dict[str, Answer]:
    """The answers that name their pauses. An approval must, so that it can release no other."""
    for part in message.parts:
        if isinstance(part.data, dict) and part.data.keys() == {"answers"}:
            return bodies.Resume.model_validate(part.data).given()
    if decision := _DECISION.fullmatch(message.text.strip()):
        approves, approved, rejected, reason = decision.groups()
        return {approved: Approve()} if approves else {rejected: Reject(reason)}
    return {}
