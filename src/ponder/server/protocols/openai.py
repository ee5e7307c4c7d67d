"""OpenAI's Chat Completions. Each agent is a model, and its own tools run here."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from typing import Annotated, Any, Literal

from fastapi import Header, Request, Response
from pydantic import BaseModel

from ponder.agent import Agent
from ponder.core.codec import as_text
from ponder.core.errors import UnknownRun, UsageError
from ponder.core.messages import Json, ToolSpec
from ponder.core.pauses import Respond
from ponder.core.prompts import Prompts
from ponder.journal import views
from ponder.journal.log import Journal
from ponder.server.access import Access, Served
from ponder.server.errors import Reply
from ponder.server.protocols import turns
from ponder.server.protocols.messages import File, Role, Said, ToolName, as_context, last_asked
from ponder.server.protocols.replies import Break, Finished, Part, Text, ToolCall, as_link, in_words
from ponder.server.protocols.routes import DONE, event_stream, protocol_router
from ponder.server.protocols.turns import Turn
from ponder.server.protocols.unnamed_threads import UnnamedThread

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}


class _ImageUrl(BaseModel):
    url: str


class _InlineFile(BaseModel):
    file_data: str
    filename: str = ""


class _ContentPart(BaseModel):
    type: Literal["text", "refusal", "image_url", "file"]
    text: str = ""
    image_url: _ImageUrl | None = None
    file: _InlineFile | None = None


class _Message(BaseModel):
    role: Role
    content: str | list[_ContentPart] | None = None
    tool_call_id: str = ""

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part.text for part in self.content if part.text)
        return self.content or ""

    def files(self) -> Iterator[File]:
        for part in self.content if isinstance(self.content, list) else ():
            if part.image_url:
                yield File(part.image_url.url, "image/*")
            elif part.file:
                data = part.file.file_data
                yield File(data if "," in data else f"data:;base64,{data}", name=part.file.filename)


class _Function(BaseModel):
    name: ToolName
    description: str | None = None
    parameters: Json | None = None


class _Tool(BaseModel):
    type: Literal["function"]
    function: _Function


class _StreamOptions(BaseModel):
    include_usage: bool = False


class _Format(BaseModel):
    type: str


class CompletionRequest(BaseModel):
    """Sampling is for the agent to set. What would change the form of the reply is refused."""

    model: str
    messages: list[_Message]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    tools: list[_Tool] | None = None
    tool_choice: Literal["auto", "none"] | None = None
    response_format: _Format | None = None
    n: Literal[1] | None = None
    logprobs: Literal[False] | None = None
    modalities: list[Literal["text"]] | None = None
    functions: None = None
    user: str | None = None
    safety_identifier: str | None = None

    def client_tools(self) -> list[ToolSpec]:
        offered = [tool.function for tool in self.tools or () if self.tool_choice != "none"]
        return [ToolSpec(f.name, f.description or "", f.parameters or {}) for f in offered]


def _refuse(status: int, why: str) -> Response:
    return Reply(_error(status, why), 400 if status == 422 else status)


router = protocol_router(_refuse)


@router.get("/v1/models")
async def list_models(served: Served) -> Reply:
    return Reply({"object": "list", "data": [*map(_model, served.agents)]})


@router.get("/v1/models/{name:path}")
async def get_model(served: Served, name: str) -> Reply:
    return Reply(_model(served.agent(name).name))


@router.post("/v1/chat/completions")
async def complete_chat(
    request: Request,
    served: Served,
    body: CompletionRequest,
    idempotency_key: Annotated[str | None, Header()] = None,
    x_stainless_retry_count: Annotated[int, Header()] = 0,
) -> Response:
    agent = served.agent(body.model)
    if body.response_format and body.response_format.type != "text" and not agent.spec.output:
        raise UsageError("response_format: this agent answers in text. Its `output=` sets that.")
    if body.messages and body.messages[-1].role == "tool":
        turn = await _give_results(served, body.messages)
    else:
        # Open WebUI and the like serve many people with one key.
        people = [body.user, body.safety_identifier, request.headers.get("x-openwebui-user-id")]
        retry: Json = {"is_retry": x_stainless_retry_count > 0, "idempotency_key": idempotency_key}
        turn = await _send(served, agent, body, people, retry)
    reply = turn.reply(served, approvals=False)
    writer = _Chunks(turn, bool(body.stream_options and body.stream_options.include_usage))
    if body.stream:
        return event_stream(request, reply, writer, last=DONE)
    async with aclosing(reply):
        (finished,) = [p async for parts in reply for p in parts if isinstance(p, Finished)]
    return writer.whole(finished)


async def _send(
    served: Access, agent: Agent[Any], body: CompletionRequest, people: list[Any], retry: Json
) -> Turn:
    history = [
        Said("user" if m.role == "user" else "assistant", m.text, tuple(m.files()))
        for m in body.messages
        if m.role == "user" or (m.role == "assistant" and m.text)
    ]
    if last_asked(history) != len(history) - 1:
        raise UsageError("The last message must be the user's, or a tool's result.")
    context = as_context(served.caller, (m.text for m in body.messages if m.role == "system"))
    tools = body.client_tools()
    thread = UnnamedThread(served, agent, history, [context, people, [t.name for t in tools]])
    return await thread.send(client_tools=tools, **context, **retry)


async def _give_results(served: Access, messages: Sequence[_Message]) -> Turn:
    """Hand the results at the end of a history to the run that waits for them."""
    run_id, results = messages[-1].tool_call_id.rpartition("_")[2], {}
    for message in reversed(messages):
        if message.role != "tool":
            break
        results[message.tool_call_id.removesuffix(f"_{run_id}")] = Respond(message.text)
    try:
        journal = await Journal.load(served.store, (await served.find(run_id)).run_id)
    except UnknownRun:
        journal = None
    if not (journal and (answers := turns.tool_answers(journal, results))):
        raise UsageError(f"No call waits for a result with the id {messages[-1].tool_call_id!r}.")
    return await turns.answer(served, journal, answers)


class _Chunks:
    """Writes a reply as a completion, or as its chunks."""

    def __init__(self, turn: Turn, with_usage: bool) -> None:
        self._with_usage, self._gap = with_usage, ""
        named = {"id": f"chatcmpl-{turn.run_id}", "model": turn.agent.name}
        self._head = {**named, "created": int(time.time()), "object": "chat.completion.chunk"}

    def open(self) -> Iterator[Json]:
        yield self._chunk({"role": "assistant", "content": ""})

    def write(self, part: Part) -> Iterator[Json]:
        match part:
            case Text(text):
                yield self._chunk({"content": self._gap + text})
                self._gap = ""
            case Break():  # nothing can be taken back, so what follows is a new paragraph
                self._gap = "\n\n"
            case ToolCall(_, name, arguments):  # in `tool_calls`, the client would run it too
                shown = f"{name}({as_text(arguments) if arguments else ''})\n\n"
                yield self._chunk({"reasoning_content": shown})
            case Finished(failure=str(why)):
                yield from self.fail(502, why)
            case Finished():
                if calls := [{"index": i} | call for i, call in enumerate(_client_calls(part))]:
                    yield self._chunk({"tool_calls": calls})
                elif words := in_words(part):
                    yield from self.write(Text(words))
                yield self._chunk(_extras(part), _finish_reason(part))
                if self._with_usage:
                    yield self._head | {"choices": [], "usage": _usage(part)}

    def fail(self, status: int, why: str) -> Iterator[Json]:
        yield _error(status, why)

    def whole(self, finished: Finished) -> Reply:
        if finished.failure:  # the run has had its own retries
            return Reply(_error(502, finished.failure), 502, {"x-should-retry": "false"})
        message: Json = {"role": "assistant", "content": finished.answer, "refusal": None}
        if calls := _client_calls(finished):
            message["tool_calls"] = calls
        elif finished.answer is None:
            message["content"] = in_words(finished) or ""
        message |= _extras(finished)
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(finished)}
        rest = {"object": "chat.completion", "choices": [choice], "usage": _usage(finished)}
        return Reply(self._head | rest)

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return self._head | {"choices": [choice]}


def _client_calls(finished: Finished) -> list[Json]:
    """The calls for the client to carry out. Their ids name the run that their results are for."""
    run = finished.journal.run_id.partition("~")[0]
    calls = (ask.call for ask in finished.asks if ask.call and ask.is_client_call)
    return [
        {
            "id": f"{call.id}_{run}",
            "type": "function",
            "function": {"name": call.name, "arguments": as_text(call.arguments)},
        }
        for call in calls
    ]


def _extras(finished: Finished) -> Json:
    """Citations and files. The protocol has no place for files, so that field is our own."""
    whole = {"start_index": 0, "end_index": len(finished.answer or "")}
    cited = [{"type": "url_citation", "url_citation": page | whole} for page in finished.pages]
    extras = {"annotations": cited, "artifacts": [*map(as_link, finished.artifacts)]}
    return {name: listed for name, listed in extras.items() if listed}


def _finish_reason(finished: Finished) -> str:
    end = finished.journal.end
    if end and end.status == "stopped":
        return "content_filter" if end.stop_reason in ("blocked", "rejected") else "length"
    return "tool_calls" if _client_calls(finished) else "stop"


def _usage(finished: Finished) -> Json | None:
    usage = views.outcome(finished.journal, Prompts(), ()).usage
    if usage.total_tokens is None:
        return None
    counts = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
    return counts | {"total_tokens": usage.total_tokens}


def _model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "ponder"}


def _error(status: int, why: str) -> Json:
    kind = "server_error" if status >= 500 else _ERROR_TYPES.get(status, "invalid_request_error")
    return {"error": {"message": why, "type": kind, "param": None, "code": None}}
