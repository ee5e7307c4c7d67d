"""`a2a_agent`: an agent whose engine hands each task to an agent on another server."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, TypeAlias

from ponder.agent import Agent
from ponder.core.blocking import blocking
from ponder.core.codec import as_text
from ponder.core.errors import StoreError, ToolError, UnknownOutcome, UsageError
from ponder.core.messages import Attachment, Call, Image, Json
from ponder.core.pauses import Answer, Reject
from ponder.core.store import holds_conversations
from ponder.core.text import clip
from ponder.interop.a2a.client import Client, Headers, Refused, Unavailable
from ponder.interop.a2a.messages import ASKING, ENDED, Place, answer_parts, file_part, read_reply
from ponder.interop.content import readable
from ponder.journal.codec import digest
from ponder.runtime import Run
from ponder.tools import Tool, ToolContext
from ponder.tools.tool import call_off_loop

MAX_PAUSES = 100  # while one task is under way, which makes four days
FIRST_PAUSE, LONGEST_PAUSE = 30, 3600  # seconds

_CONTEXTS = "a2a"  # the space of items that has each thread's remote context

HeaderSource: TypeAlias = Headers | Callable[[ToolContext[Any]], Headers | Awaitable[Headers]]


def a2a_agent(
    url: str,
    *,
    name: str | None = None,
    description: str | None = None,
    skills: Sequence[str] | None = None,
    headers: HeaderSource | None = None,
    endpoint: str | None = None,
    approval: bool = False,
    repeatable: bool = False,
    trusted: bool = False,
    send_attachments: bool = False,
    patience: float = 300,
) -> Agent[Any]:
    """An A2A agent on another server as an `Agent`: a worker, or with `as_tool()` a tool.

    It needs no model. A task is sent once, whatever crashes, and its questions pause the run.

    Args:
        url: The server's address, or that of the agent's card if it ends in ".json".
        name: What our agents call it. With this and `description`, no request is made until
            the first task. Otherwise the card is read now, for these two and `skills`.
        description: What it does, for whoever hands it work.
        skills: Words for a supervisor that routes by skills.
        headers: HTTP headers, such as "Authorization"; or a function, sync or async, that makes
            them from the `ToolContext`, for a token that expires or belongs to the user.
        endpoint: Where to send requests, if that is another server than the card's.
        approval: Whether a person must approve each task before it is sent.
        repeatable: Whether sending a task twice is harmless, as for an agent that only reads.
        trusted: Whether a side effect may take a value from its words without asking a person.
        send_attachments: Whether the task's images and files go to the other server too.
        patience: Seconds to wait for a task. Then the run pauses, and looks again when resumed.
    """
    if not patience > 0:
        raise UsageError(f"patience is a number of seconds above 0, not {patience!r}.")
    client = Client(url, endpoint)
    if name is None or description is None:
        card = blocking(client.card)({} if callable(headers) else headers or {})
        name = name or _slug(str(card.get("name") or "")) or "remote"
        description = description or clip(str(card.get("description") or ""), 1000)
        skills = _skills(card) if skills is None else skills
    terms = approval, repeatable, trusted, send_attachments
    engine = _Remote(client, headers or {}, *terms, patience, name)
    return Agent(engine=engine, name=name, description=description, skills=skills or ())


@dataclass(frozen=True)
class _Remote:
    """The engine: send the task, wait for it, and pass its questions to a person."""

    name: ClassVar[str] = "a2a"

    client: Client
    headers: HeaderSource = field(repr=False)
    approval: bool
    repeatable: bool
    trusted: bool
    send_attachments: bool
    patience: float
    agent: str

    async def __call__(self, run: Run) -> object:
        task = _Task(self, run)
        await task.send()
        while task.place.state not in ENDED:
            if task.place.state in ASKING and not task.place.held:
                await task.answer(await task.ask())
            else:
                await task.wait()
        return task.result()


class _Task:
    """One remote task. Each request is made in a tool call, and so is journaled."""

    def __init__(self, remote: _Remote, run: Run) -> None:
        self.remote, self.client, self.run = remote, remote.client, run
        self.place = Place("submitted")
        self.said: list[Any] = []
        self.options: list[str] = []
        self._pauses = 0
        self._waited = False
        self._answered = ""
        """The status that was last answered. A server may show it for a while yet."""

    async def send(self) -> None:
        run, remote = self.run, self.remote
        files: list[Image | Attachment] = [*run.images, *run.files]
        if files and not remote.send_attachments:
            why = f"{remote.agent} is on another server, and was not sent the attachments."
            run.diagnose("attachments_withheld", why, "To send them, set send_attachments=True.")
            files = []

        async def send(ctx: ToolContext[Any], headers: Headers, task: str) -> Json:
            message = _message(ctx, [{"text": task}, *map(file_part, files)])
            store, key = run.store, digest(run.thread, remote.agent, self.client.host)
            if run.thread is None or not holds_conversations(store):
                return await self.client.send(message, headers)
            known = (await store.items(run.user, _CONTEXTS, [key])).get(key)
            if known:
                with suppress(Refused):  # the server may have forgotten it
                    return await self.client.send(message | {"contextId": known}, headers)
            reply = await self.client.send(message, headers)
            if context := read_reply(reply)[0].context:
                with suppress(StoreError):  # the task is sent, and must not seem to have failed
                    await store.put(run.user, _CONTEXTS, key, context)
            return reply

        task = "\n\n".join(m.content for m in run.messages if m.role == "user")
        terms = {"approval": remote.approval, "repeatable": remote.repeatable, "role": None}
        await self._step("send_to", send, {"task": task}, **terms)

    async def wait(self) -> None:
        async def wait(_: ToolContext[Any], headers: Headers) -> Json | Place:
            deadline, delay = time.monotonic() + self.remote.patience, 0.05
            while (left := deadline - time.monotonic()) > 0:
                # The task goes on through an outage, so that must not read as its failure.
                with suppress(Unavailable, UnknownOutcome, TimeoutError):
                    async with asyncio.timeout(max(left, 10)):
                        reply = {"task": await self.client.get(self.place.task, headers)}
                    if (place := read_reply(reply)[0]).settled and place.status != self._answered:
                        return reply
                await asyncio.sleep(min(delay := delay * 1.5, 3, left))
            return self.place

        if self._waited:
            await self._pause()
        self._waited = True
        try:
            await self._step("wait_for", wait, repeatable=True)
        except ToolError as error:
            raise ToolError(f"The task was sent and may yet be done. {error}") from error

    async def ask(self) -> Answer:
        """Put the agent's question to a person."""
        prompt = "\n".join(map(readable, self.said)) or f"{self.remote.agent} needs more input."
        if self.place.decision:  # as a question, a customer could decide it with our credentials
            return await self.run.ask_human(prompt, kind="review")
        return await self.run.ask_human(prompt, options=self.options)

    async def answer(self, answer: Answer) -> None:
        asked = self.place
        if isinstance(answer, Reject) and not asked.pause:
            await self.cancel()
            raise ToolError(f"Its question got no answer. {answer.reason or ''}".strip())

        async def reply(ctx: ToolContext[Any], headers: Headers, parts: list[Json]) -> Json | Place:
            try:
                now = {"task": await self.client.get(asked.task, headers)}
            except (Unavailable, UnknownOutcome):
                return unsent
            place = read_reply(now)[0]
            if (place.pause or place.status) != (asked.pause or asked.status):
                return now  # it has moved on, and the answer must not go to another question
            ids = {"taskId": asked.task, "contextId": asked.context}
            try:
                return await self.client.send(_message(ctx, parts) | ids, headers)
            except Unavailable:
                return unsent

        self._answered, self._waited = asked.status, False
        unsent, arguments = asked._replace(state="unsent"), {"parts": answer_parts(asked, answer)}
        await self._step("answer", reply, arguments, on_repeat="run")
        while self.place == unsent:
            await self._pause()
            await self._step("answer", reply, arguments, on_repeat="run")

    async def cancel(self) -> None:
        async def cancel(_: ToolContext[Any], headers: Headers) -> Place:
            await self.client.cancel(self.place.task, headers)
            return self.place._replace(state="canceled")

        with suppress(ToolError):  # the trace has the reason
            await self._step("cancel", cancel, repeatable=True)

    def result(self) -> object:
        """The answer of a task that has ended. Raises `ToolError` unless it was completed."""
        text = "\n".join(map(readable, self.said))
        if self.place.state != "completed":
            raise ToolError(f"The task ended as {self.place.state}. {text}".strip())
        is_data = len(self.said) == 1 and isinstance(self.said[0], dict | list)
        return self.said[0] if is_data else text

    async def _pause(self) -> None:
        """Let go of the process for a while, each time for longer."""
        if self._pauses == MAX_PAUSES:
            await self.cancel()
            raise ToolError("It did not finish, and was asked to stop. Part of it may be done.")
        await self.run.sleep(min(FIRST_PAUSE * 2**self._pauses, LONGEST_PAUSE))
        self._pauses += 1

    async def _step(
        self,
        verb: str,
        request: Callable[..., Awaitable[Json | Place]],
        arguments: Json | None = None,
        **terms: Any,
    ) -> None:
        """Make a request as a tool call. It returns the server's reply, or else where we are."""
        seen: list[Place] = []

        async def call(ctx: ToolContext[Any], **given: Any) -> Json:
            source = self.remote.headers
            headers = await call_off_loop(partial(source, ctx)) if callable(source) else source
            reply = await request(ctx, headers, **given)
            place, told = (reply, {"said": []}) if isinstance(reply, Place) else read_reply(reply)
            if place.state in ASKING and place.status == self._answered:
                place, told = Place("working", place.task, place.context), {"said": []}
            seen.append(place)
            return {"place": place._asdict(), **told}

        name = f"{verb}_{self.remote.agent}"
        tool = Tool(name, {"type": "object"}, call, timeout=None, role="engine")
        terms["untrusted"] = not self.remote.trusted
        (result,) = await self.run.act(
            [Call(name, arguments or {})], tools=[replace(tool, **terms)]
        )
        if result.error is not None:
            raise ToolError(result.error)
        value = result.value
        # A person or a hook can put anything in a result's place, and a mask can change an id.
        told = value if isinstance(value, dict) and "place" in value else {"said": [value]}
        place = await self.run.once(
            lambda: seen[-1]._asdict() if seen else told.get("place", {"state": "completed"}),
            name=verb,
        )
        self.place, self.said = Place(**place), told["said"]
        self.options = [*map(as_text, told.get("options", ()))]


def _message(ctx: ToolContext[Any], parts: list[Json]) -> Json:
    """Its id is the same on a retry, by which a server can tell that it has it already."""
    return {"messageId": ctx.idempotency_key, "role": "ROLE_USER", "parts": parts}


def _slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:48]


def _skills(card: Json) -> list[str]:
    listed = card.get("skills")
    skills = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    return [clip(str(skill.get("name") or skill.get("id")), 100) for skill in skills[:50]]
