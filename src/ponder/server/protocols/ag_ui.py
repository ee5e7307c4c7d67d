"""AG-UI 1.0, which CopilotKit speaks. An approval or a question is an interrupt."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from typing import Any, Literal

from fastapi import Request, Response
from pydantic import ConfigDict, Field

from ponder.core.codec import as_text
from ponder.core.errors import UsageError
from ponder.core.messages import Json, ToolSpec
from ponder.core.pauses import Answer, Approve, Pause, Reject, Respond
from ponder.journal.records import Waiting
from ponder.journal.views import read_pause
from ponder.server.access import Access, Served
from ponder.server.callers import Caller
from ponder.server.errors import Reply
from ponder.server.protocols import turns
from ponder.server.protocols.messages import (
    CamelBody,
    File,
    Role,
    Said,
    ThreadName,
    ToolName,
    as_context,
)
from ponder.server.protocols.named_threads import NamedThread
from ponder.server.protocols.replies import (
    Ask,
    Break,
    Finished,
    Part,
    Text,
    ToolCall,
    ToolResult,
    as_link,
)
from ponder.server.protocols.routes import AgentName, event_stream, protocol_router
from ponder.server.protocols.turns import Turn

_APPROVAL = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class _Kept(CamelBody):
    """Part of a message, which may have to be sent back whole."""

    model_config = ConfigDict(extra="allow")


class _Source(_Kept):
    type: str
    value: str
    mime_type: str | None = None


class _Content(_Kept):
    type: str
    text: str = ""
    source: _Source | None = None
    metadata: Any = None

    def file(self) -> File:
        if not self.source:
            raise UsageError(f"A content part of the type {self.type!r} needs a `source`.")
        media_type, url = self.source.mime_type or f"{self.type}/*", self.source.value
        name = self.metadata.get("filename") if isinstance(self.metadata, dict) else None
        inline = f"data:{media_type};base64,{url}"
        return File(inline if self.source.type == "data" else url, media_type, str(name or ""))


class _Call(_Kept):
    id: str


class _Message(_Kept):
    id: str = Field(min_length=1)
    role: Role
    content: str | list[_Content] | Json | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str = ""
    error: str | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part.text for part in self.content if part.type == "text")
        return self.content if isinstance(self.content, str) else ""

    def said(self) -> Said:
        if self.role != "user":
            return Said("assistant", self.text, id=self.id)
        parts = self.content if isinstance(self.content, list) else []
        return Said("user", self.text, tuple(p.file() for p in parts if p.type != "text"), self.id)


class _Tool(CamelBody):
    name: ToolName
    description: str = ""
    parameters: Json | None = None


class _Context(CamelBody):
    description: str
    value: str


class _Resume(CamelBody):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunInput(CamelBody):
    thread_id: ThreadName
    run_id: str
    messages: list[_Message]
    tools: list[_Tool] | None = None
    context: list[_Context] | None = None
    state: Any = None
    resume: list[_Resume] | None = None

    def options(self, caller: Caller) -> Json:
        """What a new run gets besides its task."""
        texts = [message.text for message in self.messages if message.role == "system"]
        texts += (f"{each.description}: {each.value}" for each in self.context or ())
        texts += [f"The application's state: {as_text(self.state)}"] if self.state else []
        tools = [ToolSpec(t.name, t.description, t.parameters or {}) for t in self.tools or ()]
        return as_context(caller, texts) | {"client_tools": tools}

    def results(self) -> dict[str, Answer]:
        given = (message for message in self.messages if message.role == "tool")
        return {m.tool_call_id: Reject(m.error) if m.error else Respond(m.text) for m in given}


router = protocol_router(lambda status, why: Reply(_error(status, why), status))


@router.post("/ag-ui")
async def ag_ui_run(
    request: Request, served: Served, body: RunInput, agent: AgentName = None
) -> Response:
    thread = await NamedThread.load(served, agent, body.thread_id)
    history = [m.said() for m in body.messages if m.role in ("user", "assistant")]
    taken, has_news = [], True
    if body.resume:
        journal, since = await thread.locate(history)
        if journal is None:
            raise UsageError("Nothing in this conversation waits for an answer.")
        pauses = (read_pause(journal, each) for each in journal.of_kind(Waiting))
        kinds = {pause.id: pause.kind for pause in pauses}
        answers = {e.interrupt_id: _answer(e, kinds.get(e.interrupt_id)) for e in body.resume}
        answers |= turns.tool_answers(journal, body.results())
        taken.append(await turns.answer(served, journal, answers))
        has_news = bool(since)  # a client must settle its interrupts to send a message
    if has_news:
        redo = not body.resume and bool(history) and history[-1].role == "user"
        options = body.options(served.caller)
        taken.append(await thread.send(history, redo=redo, results=body.results(), **options))
    return event_stream(request, _one_after_another(served, taken), _Events(body, taken))


def _answer(entry: _Resume, kind: str | None) -> Answer:
    if entry.status == "cancelled":
        return Reject()
    match kind, entry.payload:
        case "approval", {"approved": True}:
            return Approve(entry.payload.get("editedArgs"))
        case "approval", {"approved": False}:
            return Reject(str(entry.payload.get("reason") or "") or None)
        case "approval", _:
            raise UsageError('Answer an approval with {"approved": true} or {"approved": false}.')
    return Respond(entry.payload)


async def _one_after_another(
    served: Access, taken: Sequence[Turn]
) -> AsyncGenerator[list[Part], None]:
    for turn in taken:
        async with aclosing(turn.reply(served)) as reply:
            async for parts in reply:
                yield parts


class _Events:
    """Writes replies as events. To take something back, it sends the messages that remain."""

    def __init__(self, body: RunInput, taken: Sequence[Turn]) -> None:
        self._run = {"threadId": body.thread_id, "runId": body.run_id}
        self._turns, self._count = list(taken), 0
        kept = _without_replies(body.messages, taken)
        self._is_again = len(kept) < len(body.messages)
        self._messages = [m.model_dump(by_alias=True, exclude_unset=True) for m in kept]
        calls = (call for message in self._messages for call in message.get("toolCalls") or ())
        self._calls: dict[str, Json] = {call["id"]: call for call in calls}
        self._unfinished: dict[str, None] = {}  # the ids of this response's calls with no result
        self._text: list[str] = []
        self._text_id = ""

    def open(self) -> Iterator[Json]:
        yield {"type": "RUN_STARTED", **self._run, "protocolVersion": "1.0"}
        if self._is_again:
            yield self._snapshot()

    def write(self, part: Part) -> Iterator[Json]:
        match part:
            case Text(text):
                if not self._text:
                    self._text_id = self._next_id()
                    yield self._of_text("START", role="assistant")
                self._text.append(text)
                yield self._of_text("CONTENT", delta=text)
            case Break(withdrawn=True):
                self._text.clear()
                yield from (self._of_text("END"), self._snapshot())
            case Break():
                yield from self._end_text()
            case ToolCall():
                yield from self._call(part)
            case ToolResult(call, value, error):
                yield from () if call.id in self._calls else self._call(call)
                yield self._result(call.id, error or ("" if value is None else as_text(value)))
            case Finished():
                yield from self._finish(part)

    def fail(self, status: int, why: str) -> Iterator[Json]:
        yield from self._end_text()
        yield _error(status, why)

    def _finish(self, finished: Finished) -> Iterator[Json]:
        yield from self._end_text()
        for call in (ask.call for ask in finished.asks if ask.call):
            yield from self._call(call)
            self._unfinished.pop(call.id, None)
        for id_ in list(self._unfinished):  # or the client would take them for its own to carry out
            yield self._result(id_, "It has no result yet.")
        for page in finished.pages:
            yield {"type": "CUSTOM", "name": "citation", "value": page}
        for link in map(as_link, finished.artifacts):
            yield {"type": "CUSTOM", "name": "artifact", "value": link}
        if finished.notice:  # an interrupt would keep the client from sending anything more
            yield from (*self.write(Text(finished.notice)), *self._end_text())
        del self._turns[0]
        if self._turns:
            return
        end = finished.journal.end
        if end and end.stop_reason == "cancelled":
            yield {"type": "RUN_FINISHED", **self._run, "outcome": {"type": "cancelled"}}
        elif finished.failure:
            yield _error(502, finished.failure)
        else:
            yield {"type": "RUN_FINISHED", **self._run, "outcome": _outcome(finished.asks)}

    def _call(self, call: ToolCall) -> Iterator[Json]:
        """Show a call. If the client has it, only other arguments are news."""
        function, named = {"name": call.name, "arguments": as_text(call.arguments)}, {}
        if known := self._calls.get(call.id):
            if known.get("function") == function:
                return
        else:
            known = self._calls[call.id] = {"id": call.id, "type": "function"}
            named["parentMessageId"] = id_ = self._next_id()
            self._messages.append({"id": id_, "role": "assistant", "toolCalls": [known]})
            self._unfinished[call.id] = None
        known["function"], about = function, {"toolCallId": call.id}
        yield {"type": "TOOL_CALL_START", **about, "toolCallName": call.name, **named}
        yield {"type": "TOOL_CALL_ARGS", **about, "delta": function["arguments"]}
        yield {"type": "TOOL_CALL_END", **about}

    def _result(self, call_id: str, content: str) -> Json:
        """Its message's id is the call's, so that a later result takes an earlier one's place."""
        id_ = f"{call_id}_result"
        result = {"role": "tool", "toolCallId": call_id, "content": content}
        self._unfinished.pop(call_id, None)
        self._messages = [*(m for m in self._messages if m["id"] != id_), {"id": id_, **result}]
        return {"type": "TOOL_CALL_RESULT", "messageId": id_, **result}

    def _end_text(self) -> Iterator[Json]:
        if self._text:
            content, self._text = "".join(self._text), []
            self._messages.append({"id": self._text_id, "role": "assistant", "content": content})
            yield self._of_text("END")

    def _of_text(self, step: str, **fields: str) -> Json:
        return {"type": f"TEXT_MESSAGE_{step}", "messageId": self._text_id, **fields}

    def _next_id(self) -> str:
        self._count += 1
        return f"{self._turns[0].run_id}:{self._turns[0].after}:{self._count}"

    def _snapshot(self) -> Json:
        return {"type": "MESSAGES_SNAPSHOT", "messages": self._messages}


def _without_replies(messages: Sequence[_Message], taken: Sequence[Turn]) -> list[_Message]:
    """A client's messages, less what it has of the replies that it is about to get."""
    afters, kept, dropped = {turn.run_id: turn.after for turn in taken}, [], set[str]()
    for message in messages:
        run_id, after, *_ = (*message.id.split(":"), "")
        is_stale = run_id in afters and after.isdecimal() and float(after) >= afters[run_id]
        if is_stale or message.tool_call_id in dropped:
            dropped.update(call.id for call in message.tool_calls or ())
        else:
            kept.append(message)
    return kept


def _outcome(asks: Sequence[Ask]) -> Json:
    if interrupts := [_interrupt(ask.pause, ask.call) for ask in asks if not ask.is_client_call]:
        return {"type": "interrupt", "interrupts": interrupts}
    return {"type": "success", "pendingToolCallIds": [ask.call.id for ask in asks if ask.call]}


def _interrupt(pause: Pause, call: ToolCall | None) -> Json:
    about: Json = {"id": pause.id, "message": pause.prompt}
    about |= {"expiresAt": pause.deadline.isoformat()} if pause.deadline else {}
    if call:
        return about | {"reason": "tool_call", "toolCallId": call.id, "responseSchema": _APPROVAL}
    schema: Json = {"type": "string"} | ({"examples": pause.options} if pause.options else {})
    return about | {"reason": "input_required", "responseSchema": schema}


def _error(status: int, why: str) -> Json:
    return {"type": "RUN_ERROR", "message": why, "code": str(status)}
