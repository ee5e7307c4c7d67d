"""One request to an MCP server, from sending it to its result, with any questions on the way.

Since revision 2026-07-28 a server returns its questions, and is sent the request again with the
answers, so any process can go on. Before that it asks in mid-request, which this process must then
hold open while the run is paused. All of this runs on the connections' background loop.
"""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, TypeAlias

from ponder.core.errors import ToolError, UnknownOutcome
from ponder.core.extras import needs
from ponder.interop.mcp.forms import Answers
from ponder.tools.live import InputNeeded, LiveCall

with needs("mcp"):
    import mcp_types as types
    from mcp import MCPError, UrlElicitationRequiredError

MAX_ROUNDS = 50
HOLD_SECONDS = 3600  # how long a request is held open for an answer

Send: TypeAlias = Callable[..., Awaitable[Any]]
"""Sends the request, with the SDK's `input_responses=` and `request_state=` if they are given."""

_DISMISSED = types.ElicitResult(action="cancel")
_ASKER: ContextVar[_Request | None] = ContextVar("asker", default=None)


class _Request:
    """A request that is under way, and the questions that the server has asked in it."""

    def __init__(self, sending: Callable[[], Awaitable[Any]]) -> None:
        async def send() -> Any:
            _ASKER.set(self)  # over HTTP, the SDK hands this on to the server's questions
            return await sending()

        self.task = asyncio.create_task(send())
        self.questions: dict[asyncio.Future[types.ElicitResult], types.ElicitRequestParams] = {}
        self._changed = asyncio.Event()
        self.task.add_done_callback(self._ended)

    @property
    def failed(self) -> bool:
        if not self.task.done():
            return False
        stopped = self.task.cancelled() or self.task.exception()
        return bool(stopped or getattr(self.task.result(), "is_error", False))

    async def ask(self, question: types.ElicitRequestParams) -> types.ElicitResult:
        reply = asyncio.Future[types.ElicitResult]()
        self.questions[reply] = question
        self._changed.set()
        try:
            return await reply
        finally:
            del self.questions[reply]

    async def next_question(self) -> asyncio.Future[types.ElicitResult] | None:
        """Wait for a question's place for its reply, or for None when the request has ended."""
        while not self.task.done():
            if reply := next((each for each in self.questions if not each.done()), None):
                return reply
            self._changed.clear()
            await self._changed.wait()
        return None

    def _ended(self, _: object) -> None:
        self._changed.set()
        _ = self.task.cancelled() or self.task.exception()  # one that is held may have no reader
        for reply in self.questions:
            if not reply.done():
                reply.set_result(_DISMISSED)


class Calls:
    """The requests to one server that are under way or held open."""

    def __init__(self, server: str) -> None:
        self._server = server
        self._going: set[_Request] = set()
        self._held: dict[str, _Request] = {}
        self._unplaced = 0

    async def make(self, send: Send, live: LiveCall | None) -> Any:
        """The result of a request. Raises `InputNeeded`, if `live` has a person to ask."""
        given = live.answers if live else None
        answers = None if given is None else Answers(self._server, given)
        last = answers.last if answers else {}
        if answers and "round" in last:
            asked = types.InputRequiredResult.model_validate(last["round"])
            try:
                result = await self._answer_round(send, asked, answers)
            except MCPError as error:
                if error.code != types.INVALID_PARAMS or asked.request_state is None:
                    raise
                answers.rewind()  # the server's state has expired, or died with its process
                result = await self._send(send, answers)
        elif live and answers and "held" in last:
            result = await self._take_up(self._held.pop(last["held"], None), send, answers, live)
        else:
            result = await self._send(send, answers)
        for _ in range(MAX_ROUNDS):
            if not isinstance(result, types.InputRequiredResult):
                return result
            result = await self._answer_round(send, result, answers)
        raise UnknownOutcome(f"The MCP server {self._server} had no result in {MAX_ROUNDS} rounds.")

    async def elicit(self, context: Any, params: types.ElicitRequestParams) -> types.ElicitResult:
        """The SDK calls this with a question that an older server asks in mid-request."""
        asker = _ASKER.get()
        asker = asker if asker in self._going else await self._only_one_going()
        return await asker.ask(params) if asker else _DISMISSED

    async def _only_one_going(self) -> _Request | None:
        """Over stdio nothing says which request asks, and one user must not get another's question.

        The one that asks can't end, so wait for the others to. If they ask too, give up.
        """
        could = [request for request in self._going if not request.questions]
        self._unplaced += 1
        try:
            while not any(request.task.cancelled() for request in could):
                could = [request for request in could if not request.task.done()]
                if len(could) <= self._unplaced:
                    if len(could) == self._unplaced == 1:
                        return could[0]
                    await asyncio.sleep(0.1)  # so that the other questions see this too
                    break
                await asyncio.sleep(0.02)
            return None
        finally:
            self._unplaced -= 1

    async def _answer_round(
        self, send: Send, asked: types.InputRequiredResult, answers: Answers | None
    ) -> Any:
        requests = asked.input_requests or {}
        forms = {k: r.params for k, r in requests.items() if isinstance(r, types.ElicitRequest)}
        if len(forms) < len(requests):
            raise ToolError(
                f"The MCP server {self._server} needs sampling or roots, which we lack."
            )
        if not requests:
            await asyncio.sleep(0.25)  # it only wants to be asked again
        stored = asked.model_dump(mode="json", by_alias=True, exclude_none=True)
        replies = answers.fill(forms, round=stored) if answers else dict.fromkeys(forms, _DISMISSED)
        state = {"input_responses": replies or None, "request_state": asked.request_state}
        return await self._send(lambda: send(**state), answers)

    async def _take_up(
        self, held: _Request | None, send: Send, answers: Answers, live: LiveCall
    ) -> Any:
        if held and not held.failed:
            return await self._follow(held, answers)
        if not live.may_restart:
            raise UnknownOutcome(
                f"The MCP server {self._server} no longer waits for the answer. A retry gives it "
                "the answer in a new call, which repeats whatever it did before it asked."
            )
        answers.rewind()
        return await self._send(send, answers)

    async def _send(self, send: Send, answers: Answers | None) -> Any:
        request = _Request(send)
        self._going.add(request)
        request.task.add_done_callback(lambda _: self._going.discard(request))
        try:
            return await self._follow(request, answers)
        except MCPError as error:
            if error.code != types.URL_ELICITATION_REQUIRED or answers is None:
                raise
            # An older server's way to say that it does nothing until the user has been to a page.
            pages = UrlElicitationRequiredError.from_error(error.error).elicitations
            replies = answers.fill({str(n): page for n, page in enumerate(pages)}).values()
            if not replies or any(reply.action != "accept" for reply in replies):
                raise
            return await self._send(send, answers)

    async def _follow(self, request: _Request, answers: Answers | None) -> Any:
        try:
            while reply := await request.next_question():
                key, question = uuid.uuid4().hex, {"": request.questions[reply]}
                reply.set_result(answers.fill(question, held=key)[""] if answers else _DISMISSED)
        except InputNeeded:
            self._held[key] = request
            asyncio.get_running_loop().call_later(HOLD_SECONDS, self._give_up, key)
            raise
        except BaseException:
            request.task.cancel()
            raise
        return request.task.result()

    def _give_up(self, key: str) -> None:
        if request := self._held.pop(key, None):
            request.task.cancel()
