"""A model call and its reply as `around_ask` hooks see them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from operator import attrgetter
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
from ponder.runtime.spec import models_of

_ASKED = ("tools", "tool_choice", "output", "temperature")


@dataclass(frozen=True, slots=True)
class Ask:
    """A model call that is about to be made, as an `around_ask` hook sees it.

    To change it, pass `ask.map_text(...)` or `ask.replace(...)` to `proceed`.
    """

    model: Model
    """The model to call. With a `Fallback`, the hook runs for each member that is tried."""
    messages: Sequence[Message]
    """What the model is sent, already fitted to its context window."""
    tools: Sequence[ToolSpec]
    """The tools on offer."""
    tool_choice: ToolChoice
    """Whether the model may, must or must not call a tool."""
    output: Json | None
    """The JSON Schema of the answer, or None for text."""
    temperature: float | None
    """None for the model's own setting."""
    stage: str | None
    """The stage that the engine named for this call, such as "critique" or "summary"."""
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
            [
                m.role,
                m.content,
                [[c.name, c.arguments] for c in m.calls],
                m.images + m.files,
                m.tool,
            ]
            for m in self.messages
        ]
        tools = [[tool.name, tool.description, tool.parameters] for tool in self.tools]
        form = [turn.thought, turn.parallel, turn.finish, turn.as_json, turn.repeating]
        asked = [self.model.name, self.tool_choice, self.output, self.temperature]
        return stable_id(encode([said, tools, form, asked, vars(turn.prompts)]), size=16)


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's reply: tool calls to make, or an answer. With `finish=True`, a thought alone."""

    thought: str = ""
    """What the model wrote before its calls or its answer."""
    calls: tuple[Call, ...] = ()
    """The tool calls to make."""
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
        problem = self.problem and change(self.problem)
        return replace(self, **parts, answer=map_text(self.answer, change), problem=problem)


async def around_ask(
    scope: Scope,
    key: str,
    model: Model,
    turn: Turn,
    stage: str | None,
    complete: Callable[[Model, Turn], Awaitable[Exchange]],
) -> Exchange:
    """Make a model call through the `around_ask` hooks."""
    if not (hooks := links(scope, "around_ask")):
        return await complete(model, turn)
    own = {id(message): message for message in turn.messages}

    async def effect(ask: Ask) -> Reply:
        if not isinstance(ask, Ask):
            raise UsageError(f"In around_ask, proceed takes the Ask, not {ask!r}.")
        if not ask.messages or not all(isinstance(each, Message) for each in ask.messages):
            raise UsageError("An Ask's messages must be a list of one Message or more.")
        messages = [m if id(m) in own else _detached(m, own.values()) for m in ask.messages]
        chosen = models_of(ask.model)[0] if isinstance(ask.model, str) else ask.model
        asked: Json = {name: getattr(ask, name) for name in _ASKED}
        return _as_reply(await complete(chosen, replace(turn, messages=messages, **asked)))

    def settle(reply: Any) -> Reply:
        if isinstance(reply, ToolError):
            raise reply
        if not isinstance(reply, Reply):
            raise UsageError(f"An around_ask hook must return a Reply, not {reply!r}.")
        return reply

    fields = {name: getattr(turn, name) for name in _ASKED}
    ask = Ask(model, list(turn.messages), stage=stage, _turn=turn, **fields)
    return _as_exchange(await chain(scope, key, hooks, ask, effect, settle))


def _detached(message: Message, originals: Iterable[Message]) -> Message:
    """A hook's copy of a message, without what would bring the original's text back: its place
    in the journal, and the provider's own form of it."""
    if not (message.ref or message.opaque):
        return message
    said = attrgetter("content", "calls", "reasoning", "opaque")
    same = message.opaque and any(said(each) == said(message) for each in originals)
    return replace(message, ref="", opaque=message.opaque if same else None)


def _as_reply(made: Exchange) -> Reply:
    reading, message = made.reading, made.message
    thought = message.content if reading.problem else reading.thought
    calls, answer = deepcopy((reading.calls, reading.answer))  # so that an edit in place is seen
    parts = thought, calls, reading.done, answer, message.reasoning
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
