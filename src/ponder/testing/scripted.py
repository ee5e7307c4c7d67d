"""A fake model for tests, which gives the replies of a script."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, get_args

from ponder.calling import json_mode, text_mode
from ponder.calling.native import Finish
from ponder.core.codec import as_text, encode, plain
from ponder.core.errors import UsageError
from ponder.core.messages import Call, Message
from ponder.core.model import Completion, Mode, OnDelta, Profile, Request
from ponder.core.usage import Usage


class ScriptError(UsageError, AssertionError):
    """A `ScriptedModel` ran out of replies, had some left over, or failed an assertion."""


@dataclass(frozen=True)
class Say:
    """A scripted reply, which is written in whichever calling mode the request asks for."""

    answer: Any = None
    """The final answer, as text or data. Leave it out for tool calls or a thought alone."""
    calls: Iterable[Call] = ()
    """The tool calls to make."""
    thought: str = ""
    """The reasoning that comes before the calls or the answer."""
    usage: Usage | None = None
    """The tokens and cost to report, in place of an estimate."""


class ScriptedModel:
    """A fake model for tests, which needs no server and no key.

    The script is a list of replies to give in order, or a function from a request to a reply.
    A reply is one of these:

    - a `Call`, or a list of them;
    - a `Say`, for a thought or a usage of your own;
    - a `Completion`, which is returned as it is: use it for raw or cut-off text;
    - an exception, which is raised;
    - a function of the request, sync or async, that returns a reply;
    - anything else, such as text or a dict, which is the answer.

    `requests` keeps what the model was sent. Tokens are counted at four characters each.
    With `priced`, a run may have a cost limit; give each cost in a `Say`'s usage. With `repairs`,
    replies get the repairs for small models, as those of `Local` do. `images` and `pdfs` say which
    attachments it takes as they are.
    """

    def __init__(
        self,
        script: Iterable[Any] | Callable[[Request], Any],
        *,
        tool_calls: Mode = "native",
        context: int | None = None,
        priced: bool = False,
        repairs: bool = False,
        images: bool = True,
        pdfs: bool = False,
        name: str = "scripted",
    ) -> None:
        if isinstance(script, str | dict):
            raise UsageError(f"A script is a list of replies, as in ScriptedModel([{script!r}]).")
        if tool_calls not in get_args(Mode):
            raise UsageError(f"tool_calls is one of {get_args(Mode)}, not {tool_calls!r}.")
        self.name = name
        self.requests: list[Request] = []
        self._script = script if callable(script) else list(script)
        self._profile = Profile(tool_calls, context, priced, images=images, pdfs=pdfs)
        self._profile = self._profile.with_repairs(repairs)

    async def profile(self) -> Profile:
        """Return the profile that the constructor's options describe."""
        return self._profile

    async def complete(self, request: Request, on_delta: OnDelta | None = None) -> Completion:
        """Record the request, and return the script's next reply."""
        self.requests.append(request)
        completion = _completion(await self._next(request), request)
        message = completion.message
        if on_delta is not None:
            for piece in _pieces(message.reasoning):
                on_delta("reasoning", piece)
            for piece in _pieces(message.content):
                on_delta("text", piece)
        await asyncio.sleep(0)  # a real model lets other tasks run
        return completion

    def assert_finished(self) -> None:
        """Raise `ScriptError` if any reply of the script was not used."""
        if not callable(self._script) and (unused := self._script[len(self.requests) :]):
            raise ScriptError(f"{len(unused)} replies were not used, the first being {unused[0]!r}")

    async def _next(self, request: Request) -> Any:
        if callable(self._script):
            reply = self._script
        elif len(self.requests) <= len(self._script):
            reply = self._script[len(self.requests) - 1]
        else:
            raise ScriptError(
                f"The script has {len(self._script)} replies, and one more was asked for. "
                f"The last message was: {request.messages[-1].content[:300]!r}"
            )
        try:
            reply = reply(request) if callable(reply) else reply
            reply = await reply if inspect.isawaitable(reply) else reply
        except AssertionError as error:  # or the run would take it for the provider's failure
            raise ScriptError(f"An assertion in the script failed: {error}") from error
        if isinstance(reply, BaseException):
            raise reply
        return reply


def _pieces(text: str) -> list[str]:
    return [text[start : start + 4] for start in range(0, len(text), 4)]


def _completion(reply: Any, request: Request) -> Completion:
    if isinstance(reply, Completion):
        return reply
    if isinstance(reply, Call) or (
        reply and isinstance(reply, list) and isinstance(reply[0], Call)
    ):
        reply = Say(calls=[reply] if isinstance(reply, Call) else reply)
    say = reply if isinstance(reply, Say) else Say(reply)
    message = _message(replace(say, calls=tuple(say.calls)), request)
    sent = sum(map(len, map(attrgetter("content"), request.messages)))
    written = len(message.content) + sum(len(str(call.arguments)) for call in message.calls)
    usage = replace(say.usage, turns=1) if say.usage else Usage(1, sent // 4 + 1, written // 4 + 1)
    return Completion(message, usage)


def _message(say: Say, request: Request) -> Message:
    calls = tuple(say.calls)
    if request.mode != "native":
        spell = json_mode.spell if request.mode == "json" else text_mode.spell
        return Message("assistant", spell(say.thought, calls, say.answer))
    finish = next((tool for tool in request.tools if isinstance(tool, Finish)), None)
    if finish and say.answer is not None:
        wrapped = list(finish.parameters.get("properties", ())) == ["answer"]
        data = plain(encode(say.answer))
        bare = wrapped and not (isinstance(data, dict) and list(data) == ["answer"])
        calls += (Call(finish.name, as_text({"answer": data} if bare else data)),)
    if calls or say.answer is None:
        return Message("assistant", say.thought, calls)
    return Message("assistant", as_text(say.answer), reasoning=say.thought)
