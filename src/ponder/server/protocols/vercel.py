"""The UI message stream of Vercel's AI SDK, which `useChat` reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import Field

from ponder.core.messages import Json
from ponder.core.pauses import Answer, Approve, Reject
from ponder.journal.log import Journal
from ponder.journal.records import Answered
from ponder.journal.views import read_pause
from ponder.server.access import Access, Served
from ponder.server.protocols import turns
from ponder.server.protocols.messages import CamelBody, File, Said, ThreadName, as_context
from ponder.server.protocols.named_threads import NamedThread
from ponder.server.protocols.replies import (
    Break,
    Finished,
    Part,
    Text,
    ToolCall,
    ToolResult,
    as_link,
    in_words,
    resumed_at,
)
from ponder.server.protocols.routes import DONE, AgentName, event_stream, protocol_router
from ponder.server.protocols.turns import Turn


class _Approval(CamelBody):
    id: str
    approved: bool | None = Field(None, strict=True)
    reason: str | None = None


class _Part(CamelBody):
    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    tool_call_id: str | None = None
    state: str | None = None
    approval: _Approval | None = None


class _Message(CamelBody):
    id: str = Field(min_length=1)
    role: Literal["system", "user", "assistant"]
    parts: list[_Part]

    @property
    def text(self) -> str:
        return "\n\n".join(part.text for part in self.parts if part.type == "text")

    def said(self) -> Said:
        attached = (part for part in self.parts if part.type == "file")
        files = (File(part.url, part.media_type, part.filename or "") for part in attached)
        role: Literal["user", "assistant"] = "user" if self.role == "user" else "assistant"
        return Said(role, self.text, tuple(files), self.id)


class ChatRequest(CamelBody):
    id: ThreadName
    messages: list[_Message] | None = None
    message: _Message | None = None
    """In place of `messages`, where an app sends only the last."""
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None

    def upto_target(self) -> list[_Message]:
        """The messages as far as the one to answer, or the reply to go on with."""
        messages = self.messages or ([self.message] if self.message else [])
        ids = [message.id for message in messages]
        return messages[: ids.index(self.message_id) + 1] if self.message_id in ids else messages


def _refuse(status: int, why: str) -> Response:
    """The client makes the body its error's message."""
    return PlainTextResponse(why.encode(errors="replace"), status)


router = protocol_router(_refuse)


@router.post("/vercel")
async def vercel_chat(
    request: Request, served: Served, body: ChatRequest, agent: AgentName = None
) -> Response:
    thread, messages = await NamedThread.load(served, agent, body.id), body.upto_target()
    history = [message.said() for message in messages if message.role != "system"]
    if messages and messages[-1].role == "assistant" and body.trigger == "submit-message":
        turn, writer = await _go_on(thread, history, messages[-1])
    else:
        context = as_context(served.caller, (m.text for m in messages if m.role == "system"))
        redo = body.trigger == "regenerate-message"
        turn = await thread.send(history, redo=redo, answers_in_words=True, **context)
        writer = _Chunks(_message_id(turn))
    return _stream(request, served, turn, writer)


@router.get("/vercel/{chat:path}/stream")
async def vercel_resume(
    request: Request, served: Served, chat: str, agent: AgentName = None
) -> Response:
    """The chat's last reply from its beginning, even if it ended while the client was away."""
    if not (runs := (await NamedThread.load(served, agent, chat)).runs):
        return Response(status_code=204)
    journal = await Journal.load(served.store, runs[0].run_id)
    answered = [each for each in turns.questions(journal) if journal.get(Answered, each.key)]
    after = resumed_at(journal, [read_pause(journal, answered[-1]).id]) if answered else 0
    turn = Turn(served.agent_of(runs[0]), journal.run_id, after)
    return _stream(request, served, turn, _Chunks(_message_id(turn)))


async def _go_on(
    thread: NamedThread, history: Sequence[Said], reply: _Message
) -> tuple[Turn, _Chunks]:
    """Go on with a reply that the client has part of. Each response is one step of it."""
    if answers := _answers(part for part in reply.parts if part.state == "approval-responded"):
        return await thread.answer(history, answers), _Chunks(reply.id, reply.parts)
    # With nothing new to say, the client is asking for its last step again.
    steps = [at for at, part in enumerate(reply.parts) if part.type == "step-start"]
    before, last = [0, 0, *steps][-2:]
    if answers := _answers(reply.parts[before:last]):
        turn = await thread.answer(history, answers)
    else:
        turn = await thread.send(history, redo=False, answers_in_words=True)
    return turn, _Chunks(reply.id, reply.parts[:last], is_again=True)


def _answers(parts: Iterable[_Part]) -> dict[str, Answer]:
    given = (part.approval for part in parts if part.approval)
    decided = (each for each in given if each.approved is not None)
    return {each.id: Approve() if each.approved else Reject(each.reason) for each in decided}


def _message_id(turn: Turn) -> str:
    return f"{turn.run_id}:{turn.after}"


def _stream(request: Request, served: Access, turn: Turn, writer: _Chunks) -> Response:
    headers = {"x-vercel-ai-ui-message-stream": "v1"}
    return event_stream(request, turn.reply(served), writer, last=DONE, headers=headers)


class _Chunks:
    """Writes a reply as one step of a message. To take something back, it writes the step anew."""

    def __init__(self, message_id: str, had: Sequence[_Part] = (), is_again: bool = False) -> None:
        self._message_id, self._is_again = message_id, is_again
        self._had = {part.tool_call_id for part in had}  # in the message's earlier steps
        self._asked = {part.approval.id for part in had if part.approval}
        self._step: list[Json] = []  # without the text that is being written
        self._calls: dict[str, ToolCall | None] = {}  # those of the step; None once they are over
        self._text: list[str] = []

    def open(self) -> Iterator[Json]:
        yield {"type": "start", "messageId": self._message_id}
        yield {"type": "reset-step" if self._is_again else "start-step"}

    def write(self, part: Part) -> Iterator[Json]:
        match part:
            case Text(text):
                if not self._text:
                    yield {"type": "text-start", "id": "text"}
                self._text.append(text)
                yield {"type": "text-delta", "id": "text", "delta": text}
            case Break(withdrawn=True):
                self._text.clear()
                yield from ({"type": "reset-step"}, *self._step)
            case Break():
                yield from self._end_text()
            case ToolCall():
                yield from self._call(part)
            case ToolResult(call):
                yield from () if call.id in self._calls else self._call(call)
                self._calls[call.id] = None
                yield self._keep({"toolCallId": call.id, **_output(part)})
            case Finished():
                yield from self._finish(part)

    def fail(self, status: int, why: str) -> Iterator[Json]:
        yield {"type": "error", "errorText": why}

    def _finish(self, finished: Finished) -> Iterator[Json]:
        yield from self._end_text()
        asks = [ask for ask in finished.asks if ask.call and ask.pause.id not in self._asked]
        # The client sends its approvals only once no other call of the step is unfinished.
        asked = {ask.call.id for ask in asks if ask.call}
        if asks and (others := {id_ for id_, call in self._calls.items() if call} - asked):
            yield {"type": "reset-step"}
            yield from (chunk for chunk in self._step if chunk.get("toolCallId") not in others)
        for ask in asks:
            assert ask.call
            if ask.call != self._calls.get(ask.call.id):
                yield from self._call(ask.call)
            ids = {"approvalId": ask.pause.id, "toolCallId": ask.call.id}
            yield {"type": "tool-approval-request", **ids}
        for page in finished.pages:
            yield {"type": "source-url", "sourceId": page["url"], **page}
        for link in map(as_link, finished.artifacts):
            named = {"providerMetadata": {"ponder": {"filename": link["name"]}}}
            yield {"type": "file", "url": link["url"], "mediaType": link["mediaType"], **named}
        if not asks and (words := in_words(finished)):
            yield from (*self.write(Text(words)), *self._end_text())
        if finished.failure:
            yield from self.fail(502, finished.failure)
        else:
            yield {"type": "finish-step"}
            reason = "tool-calls" if asks else "other" if finished.status == "stopped" else "stop"
            yield {"type": "finish", "finishReason": reason}

    def _call(self, call: ToolCall) -> Iterator[Json]:
        if call.id not in self._had:
            self._calls[call.id] = call
            about = {"toolCallId": call.id, "toolName": call.name, "input": call.arguments}
            yield self._keep({"type": "tool-input-available", **about, "providerExecuted": True})

    def _end_text(self) -> Iterator[Json]:
        if self._text:
            self._keep({"type": "text-start", "id": "text"})
            self._keep({"type": "text-delta", "id": "text", "delta": "".join(self._text)})
            self._text.clear()
            yield self._keep({"type": "text-end", "id": "text"})

    def _keep(self, chunk: Json) -> Json:
        self._step.append(chunk)
        return chunk


def _output(result: ToolResult) -> Json:
    if result.declined:
        return {"type": "tool-output-denied"}
    if result.error:
        return {"type": "tool-output-error", "errorText": result.error}
    return {"type": "tool-output-available", "output": result.value}
