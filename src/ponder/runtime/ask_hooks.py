"""A model call and its reply as `around_ask` hooks see them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ponder.calling import Exchange, Reading, Turn
from ponder.core.codec import as_text, encode
from ponder.core.errors import ToolError, UsageError
from ponder.core.messages import Call, Json, Message, ToolSpec
from ponder.core.model import Model, ToolChoice
from ponder.core.text import map_message, map_text
from ponder.core.usage import Usage
from ponder.journal.codec import stable_id
from ponder.runtime.hooks import chain, links
from ponder.runtime.scope import Scope

_ASKED = ("tools", "tool_choice", "output", "temperature")


@dataclass(frozen=True, slots=True)
class Ask:
    """A model call that is about to be made, as an `around_ask` hook sees it.

    To change it, pass `ask.map_text(...)` or `ask.replace(...)` to `proceed`.
    """

    model: Model
    messages: Sequence[Message]
    """What the model is sent, already fitted to its context window."""
    tools: Sequence[ToolSpec]
    tool_choice: ToolChoice
    output: Json | None
    """The JSON Schema of the answer, or None for text."""
    temperature: float | None
    stage: str | None
    _turn: Turn = field(repr=False, compare=False)

    def replace(self, **changes: Any) -> Ask:
        """A copy with other fields, such as `model=` or `messages=`."""
        return replace(self, **changes)

    def map_text(self, change: Callable[[str], str]) -> Ask:
        """A copy with `change` applied to the text and the call arguments of every message."""
        return replace(self, messages=[map_message(each, change) for each in self.messages])

    @property
    def fingerprint(self) -> str:
        """A hash of everything that decides the reply, for use as the key of a cache."""
        turn = self._turn
        said = [
            [m.role, m.content, [[c.name, c.arguments] for c in m.calls], m.images, m.tool]
            for m in self.messages
        ]
        tools = [[tool.name, tool.description, tool.parameters] for tool in self.tools]
        form = [turn.thought, turn.parallel, turn.finish, turn.as_json, vars(turn.prompts)]
        asked = [self.model.name, self.tool_choice, self.output, self.temperature]
        return stable_id(encode([said, tools, form, asked]), size=16)


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's reply: tool calls to make, or an answer. With `finish=True`, a thought alone."""

    thought: str = ""
    calls: tuple[Call, ...] = ()
    done: bool = True
    """The reply is an answer."""
    answer: Any = None
    """For an engine it has the type that was asked for. A hook sees it as plain data."""
    reasoning: str = ""
    """The model's own reasoning, if its provider shows that."""
    problem: str | None = None
    """Only in a hook: why the reply could not be read. Its text is then in `thought`."""
    _source: Exchange | None = field(default=None, repr=False, compare=False)

    def map_text(self, change: Callable[[str], str]) -> Reply:
        """A copy with `change` applied to all its text, the arguments of its calls included."""
        said = map_message(
            Message("assistant", self.thought, self.calls, (), self.reasoning), change
        )
        parts: Json = {"thought": said.content, "calls": said.calls, "reasoning": said.reasoning}
        return replace(self, **parts, answer=map_text(self.answer, change))


async def around_ask(
    scope: Scope,
    key: str,
    model: Model,
    turn: Turn,
    stage: str | None,
    complete: Callable[[Model, Turn], Awaitable[Exchange]],
) -> Exchange:
    """Make a model call through the `around_ask` hooks."""

    async def effect(ask: Ask) -> Reply:
        if not isinstance(ask, Ask):
            raise UsageError(f"In around_ask, proceed takes the Ask, not {ask!r}.")
        # A message that a hook changed must not pass for the stored one that it was copied from.
        own = set(map(id, turn.messages))
        messages = [m if id(m) in own or not m.ref else replace(m, ref="") for m in ask.messages]
        asked: Json = {name: getattr(ask, name) for name in _ASKED}
        return _as_reply(await complete(ask.model, replace(turn, messages=messages, **asked)))

    def settle(reply: Any) -> Reply:
        if isinstance(reply, ToolError):
            raise reply
        if not isinstance(reply, Reply):
            raise UsageError(f"An around_ask hook must return a Reply, not {reply!r}.")
        return reply

    fields = {name: getattr(turn, name) for name in _ASKED}
    ask = Ask(model, turn.messages, stage=stage, _turn=turn, **fields)
    return _as_exchange(await chain(scope, key, links(scope, "around_ask"), ask, effect, settle))


def _as_reply(made: Exchange) -> Reply:
    reading, message = made.reading, made.message
    thought = message.content if reading.problem else reading.thought
    parts = thought, reading.calls, reading.done, reading.answer, message.reasoning
    return Reply(*parts, reading.problem, made)


def _as_exchange(reply: Reply) -> Exchange:
    if reply._source and _as_reply(reply._source) == reply:
        return reply._source  # with the provider's own form of the message
    calls = tuple(reply.calls)
    done = reply.done and not (calls or reply.problem)
    reason = reply._source.reading.reason if reply._source else Reading().reason
    thought = "" if reply.problem else reply.thought
    reading = Reading(thought, calls, done, reply.answer, reply.problem, reason)
    content, interim = as_text(reply.answer) if done else reply.thought, not (calls or done)
    message = Message("assistant", content, calls, reasoning=reply.reasoning, interim=interim)
    return Exchange(reading, message, Usage())
