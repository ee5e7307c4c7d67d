"""A run as a chat client shows it: text, tool calls and their results, and how it ended.

Every protocol writes these parts in its own form, so this alone decides what a client may see.
Drafts, thoughts, prompts, sub-agents' work and the causes of errors are left out.
"""

from __future__ import annotations

import io
from base64 import b64encode
from collections.abc import AsyncGenerator, Callable, Collection, Iterator
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ponder.agent import Agent
from ponder.core.artifacts import Artifact
from ponder.core.codec import as_data, as_text, decode
from ponder.core.events import AgentFinished, ModelCall, PauseAnswered, Restart, Step, TextDelta
from ponder.core.messages import Json
from ponder.core.pauses import Pause, Reject
from ponder.journal.artifacts import artifacts_in
from ponder.journal.codec import effect_of, stable_id
from ponder.journal.log import Journal
from ponder.journal.records import Answered, End, Result, Waiting
from ponder.journal.views import read_pause
from ponder.runtime import hooks
from ponder.runtime.clients import call_in
from ponder.server import citations
from ponder.server.errors import Refusal
from ponder.server.feeds import Entry, Feeds, Standing
from ponder.server.timeline import IDS_PER_RECORD
from ponder.tools import Tool, ToolRegistry

WAITING = "This is waiting for someone to confirm it, and goes on once they have."
SLEEPING = "This is waiting, and goes on later."

_FAILURES = {
    "cancelled": "The run was cancelled.",
    "model_error": "The model did not answer. Try again.",
    "refusal": "The model declined to answer.",
}


@dataclass(frozen=True, slots=True)
class Text:
    """More of the reply."""

    text: str


@dataclass(frozen=True, slots=True)
class Break:
    """The text since the last break was not the answer. It led up to a tool call, or it is
    `withdrawn`, as when the model failed in mid-reply."""

    withdrawn: bool


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call of a tool that the agent was given. Those of packs and engines are not shown."""

    id: str
    name: str
    arguments: Json
    """Empty where they are not for the caller or a pack may mask them, unless to be approved."""


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What came of a `ToolCall`, which may have been in an earlier reply."""

    call: ToolCall
    value: Any = None
    """Plain data. None if it failed, is not for the caller, or a pack must pass what is said."""
    error: str | None = None
    declined: bool = False


@dataclass(frozen=True, slots=True)
class Ask:
    """An approval or a question that waits for the caller."""

    pause: Pause
    call: ToolCall | None
    """The call to approve, with its arguments. A sub-agent's was not among the earlier parts."""

    @property
    def is_client_call(self) -> bool:
        """It waits for the client to carry out `call`, which is of one of its own tools."""
        return self.pause.kind == "question" and self.call is not None


@dataclass(frozen=True, slots=True)
class Finished:
    """The last part. The run has ended or paused."""

    journal: Journal
    """It has drafts and the causes of errors, so it is not for the client."""
    status: str
    answer: str | None = None
    """The text since the last break adds up to this, but for white space at its ends."""
    asks: tuple[Ask, ...] = ()
    notice: str | None = None
    """What to say of a run that waits only for what the caller can't answer."""
    failure: str | None = None
    """What to say of a run that ended with no answer."""
    artifacts: tuple[Artifact, ...] = ()
    """The files that tools made for the user. Like the answer, they wait for a pack to pass it."""
    pages: tuple[Json, ...] = ()
    """The `url` and `title` of each web page that the answer cites."""


Part: TypeAlias = Text | Break | ToolCall | ToolResult | Finished


async def reply(
    feeds: Feeds,
    agent: Agent[Any],
    run_id: str,
    may_answer: Callable[[Pause], bool],
    after: int = 0,
    *,
    for_operator: bool = False,
) -> AsyncGenerator[list[Part], None]:
    """The parts of a run's reply as they come, from the event after the id `after`.

    An empty list means that nothing has happened for a while. It ends with `Finished`, or raises.
    Unless it is `for_operator`, only a `public` tool's arguments and results are shown.
    """
    reader = _Reader(agent, run_id, may_answer, for_operator)
    async with aclosing(feeds.follow(run_id)) as feed:
        async for updates in feed:
            parts: list[Part] = []
            for update in updates:
                if isinstance(update, Standing):
                    parts += reader.finish(update.journal, after)
                else:
                    read = list(reader.read(update))  # an earlier call can get its result now
                    parts += read if update.id is None or update.id > after else ()
            if parts or not updates:
                yield parts
            if parts and isinstance(parts[-1], Finished):
                return
    raise Refusal(503, "The server is stopping. Send the request again, and the run goes on.")


def finished(
    agent: Agent[Any], journal: Journal, may_answer: Callable[[Pause], bool]
) -> Finished | None:
    """The last part of a run's reply. None while it runs."""
    parts = _Reader(agent, journal.run_id, may_answer).finish(journal)
    return next((part for part in parts if isinstance(part, Finished)), None)


def in_words(finished: Finished) -> str | None:
    """What a paused run has to say where a protocol has only text for it."""
    for pause in (ask.pause for ask in finished.asks if ask.call is None):
        return "\n".join([pause.prompt, *(f"- {option}" for option in pause.options)])
    return finished.notice


def as_link(artifact: Artifact) -> Json:
    url = f"data:{artifact.media_type};base64,{b64encode(artifact.data).decode()}"
    return {"name": artifact.name, "mediaType": artifact.media_type, "url": url}


def call_id(run_id: str, key: str) -> str:
    """A call's id for clients. The model's own may be the same in every run."""
    return "call_" + stable_id(run_id, key, size=10)


def resumed_at(journal: Journal, pause_ids: Collection[str]) -> int:
    """The `after` of the reply to answers: where the run had last stopped before it got them."""
    asked = (each for each in journal.of_kind(Waiting) if read_pause(journal, each).id in pause_ids)
    answers, stopped = {pause.key + Answered.suffix for pause in asked}, 0
    for count, record in enumerate(journal.records, 1):
        if record.key in answers:
            break
        stopped = count if isinstance(record, End) else stopped
    return stopped * IDS_PER_RECORD


class _Reader:
    def __init__(
        self,
        agent: Agent[Any],
        run_id: str,
        may_answer: Callable[[Pause], bool],
        for_operator: bool = False,
    ) -> None:
        self._run_id, self._may_answer, self._for_operator = run_id, may_answer, for_operator
        self._team = {member.name: member for member in _team(agent)}
        packs = [pack for member in self._team.values() for pack in member.spec.packs]
        self._masks_calls = hooks.masks(packs) or any(pack.around_call for pack in packs)
        self._calls: dict[str, ToolCall] = {}  # those that the client knows, by their keys
        self._declined: set[str] = set()
        self._text = _Draft()

    def read(self, entry: Entry) -> Iterator[Part]:
        match event := entry.event:
            case TextDelta(final=True):
                yield from self._text.write(event.key, event.text)
            case Restart() if event.key == self._text.key:
                self._text.rewind()
            case ModelCall() if event.key == self._text.key and event.message.calls:
                yield from self._text.close(withdrawn=False)
            case Step(type="tool_call", tool=str(tool)) if self._own(event.agent, tool):
                shown = self._has_details(entry, tool) and not self._masks_calls
                yield self._know(event.key, tool, event.arguments if shown else None)
            case PauseAnswered(pause=Pause(kind="approval", tool=str(tool)) as pause):
                if self._may_answer(pause):
                    self._know(effect_of(event.key), tool, pause.arguments)
                if isinstance(event.answer, Reject):
                    self._declined.add(effect_of(event.key))
            case Step(type="tool_result", tool=str(tool)) if event.key in self._calls:
                shown = self._has_details(entry, tool)
                yield self._result(event.key, event.error, event.result if shown else None)
            case AgentFinished() if event.key in self._calls:  # a sub-agent that needed approval
                yield self._result(event.key, event.error, None)

    def finish(self, journal: Journal, after: int = 0) -> Iterator[Part]:
        if (end := journal.end) is None:
            return
        status = journal.info().status
        answer = None if end.output is None else as_text(decode(end.output))
        if answer is not None:
            yield from self._text.complete(answer)
        else:  # what a cancel cut short stays, as in the thread
            yield from self._text.close(withdrawn=end.stop_reason != "cancelled")
        asks, artifacts = tuple(self._asks(journal)), tuple(_artifacts(journal, after))
        pages = tuple(citations.pages(journal))
        finished = Finished(journal, status, answer, asks, artifacts=artifacts, pages=pages)
        if status == "paused" and not finished.asks:
            sleeps = all(each.pause == "wait" for each in journal.open_pauses())
            finished = replace(finished, notice=SLEEPING if sleeps else WAITING)
        elif status not in ("ok", "paused") and answer is None:
            why = _FAILURES.get(end.stop_reason or "", f"The run ended early ({end.stop_reason}).")
            finished = replace(finished, failure=why)
        yield finished

    def _asks(self, journal: Journal) -> Iterator[Ask]:
        for record in journal.open_pauses():
            pause = read_pause(journal, record)
            # The others are about drafts or mishaps, which belong in the inbox.
            if pause.kind in ("approval", "question") and self._may_answer(pause):
                key = effect_of(record.key)
                call = self._know(key, pause.tool, pause.arguments) if pause.tool else None
                if asked := call_in(record):
                    call = ToolCall(call_id(self._run_id, record.key), *asked)
                yield Ask(pause, call)

    def _own(self, agent: str, name: str) -> Tool | None:
        """The tool, if the agent was given it, and it is no pack's, engine's or sub-agent."""
        tool = ToolRegistry(self._team[agent].tools).get(name) if agent in self._team else None
        return tool if tool and not (tool.role or hasattr(tool.function, "worker")) else None

    def _has_details(self, entry: Entry, name: str) -> bool:
        tool = self._own(entry.event.agent, name)
        return bool(tool and (tool.public or self._for_operator) and not entry.held)

    def _know(self, key: str, name: str, arguments: Json | None) -> ToolCall:
        self._calls[key] = ToolCall(call_id(self._run_id, key), name, as_data(arguments or {}))
        return self._calls[key]

    def _result(self, key: str, error: str | None, value: Any) -> ToolResult:
        call = self._calls.pop(key)
        if key in self._declined:
            return ToolResult(call, error="The call was declined.", declined=True)
        if error is not None:
            return ToolResult(call, error="The call failed.")
        return ToolResult(call, as_data(value))


class _Draft:
    """The text since the last break. What the model writes a second time is not sent again."""

    def __init__(self) -> None:
        self.key: str | None = None
        """The model call that writes it."""
        self._sent = io.StringIO()  # its position is how far that call has got

    def rewind(self) -> None:
        self._sent.seek(0)

    def write(self, key: str, text: str) -> Iterator[Part]:
        if key != self.key:
            self.key = key
            self.rewind()
        at = self._sent.tell()
        known = self._sent.read(len(text))
        if not text.startswith(known):
            text, known = self._sent.getvalue()[:at] + text, ""
            yield from self.close(withdrawn=True)
        if news := text[len(known) :]:
            self._sent.write(news)
            yield Text(news)

    def complete(self, answer: str) -> Iterator[Part]:
        sent = self._sent.getvalue()
        if sent.strip() != answer.strip():
            yield from () if answer.startswith(sent) else self.close(withdrawn=True)
            self.rewind()
            yield from self.write("", answer)

    def close(self, *, withdrawn: bool) -> Iterator[Part]:
        if self._sent.getvalue():
            self._sent = io.StringIO()
            yield Break(withdrawn)


def _artifacts(journal: Journal, after: int) -> list[Artifact]:
    is_over, values = journal.info().status == "ok", []
    for count, record in enumerate(journal.records, 1):
        if isinstance(record, Result):
            is_due = is_over if journal.is_held(record.key) else count * IDS_PER_RECORD > after
            values += [record.value] if is_due else []
    return artifacts_in(values)


def _team(agent: Agent[Any]) -> Iterator[Agent[Any]]:
    """An agent, and all that it can hand the conversation to."""
    yield agent
    for other in agent.handoffs:
        yield from () if isinstance(other, str) else _team(other)
