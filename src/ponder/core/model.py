"""The interface between Ponder and a language model."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol, TypeAlias, TypeVar, runtime_checkable

from ponder.core.messages import Json, Message, ToolSpec
from ponder.core.usage import UNREPORTED, Usage

T = TypeVar("T")

Mode: TypeAlias = Literal["native", "json", "text"]
"""How tool calls travel: in the provider's own fields, as a JSON reply, or as labelled lines."""

ToolChoice: TypeAlias = Literal["auto", "required", "none"]
"""Whether the model may call a tool, must call one, or must not."""

OnDelta: TypeAlias = Callable[[Literal["text", "reasoning", "restart"], str], None]
"""A callback for each piece of a streamed reply.

A "restart" withdraws the pieces so far, and its text gives the reason.
"""

LONG_HISTORY = 8
"""The number of messages from which `convert_history` is faster than converting them all."""


@dataclass(frozen=True, slots=True)
class Profile:
    """What Ponder needs to know about a model to write its requests and read its replies.

    The fields from `recover_calls` to `guess_reasoning`, and `show_examples`, are repairs for the
    slips of small models. Each can overrule or mislead a model that was right, so all are off until
    `with_repairs` turns them on.
    """

    tool_calls: Mode = "native"
    """How the model makes tool calls."""
    context: int | None = None
    """The context window in tokens, if it is known."""
    priced: bool = False
    """Whether each completion's usage includes its cost."""
    recover_calls: bool = False
    """Whether to run a tool call that was written as text in native mode, or amid prose."""
    check_arguments: bool = False
    """Whether to question a first tool call, once, if its arguments seem to be made up."""
    curb_repeats: bool = False
    """Whether a repeated tool call is taken for a slip, even if the tool is repeatable."""
    hide_shortcuts: bool = False
    """Whether a tool with `shortcut_for` is left out while the tool that it names is offered."""
    recover_answers: bool = False
    """Whether a marked answer is taken from amid prose, and "..." or a bare query is sent back."""
    guess_reasoning: bool = False
    """Whether the prose before a `</think>` that was never opened is taken for reasoning."""
    images: bool = True
    """Whether the model sees images. Unless it is known not to, they are sent."""
    pdfs: bool = False
    """Whether it takes a PDF as it is, in a message's `files`. If not, it is sent the text."""
    show_examples: bool = False
    """Whether the system prompt keeps each toolkit's `small_model_examples`."""
    tool_trained: bool = False
    """Whether the model is known to be trained on tools, so that json mode can lead it less."""

    def with_repairs(self, on: bool = True) -> Profile:
        """Return this profile with every repair for small models turned on, or off."""
        return replace(
            self,
            recover_calls=on,
            check_arguments=on,
            curb_repeats=on,
            hide_shortcuts=on,
            recover_answers=on,
            guess_reasoning=on,
            show_examples=on,
        )


@dataclass(frozen=True, slots=True)
class Request:
    """The input of one model call.

    In the json and text modes, the tools and earlier tool calls are already in the messages' text.
    So are text files, in every mode: a message's `files` are PDFs, for a model that takes them.
    """

    messages: Sequence[Message]
    """The conversation, with the system prompt first."""
    tools: Sequence[ToolSpec] = ()
    """The tools to offer through the provider's function calling."""
    tool_choice: ToolChoice = "auto"
    """Whether the model may call one of `tools`, must call one, or must not."""
    parallel: bool = True
    """Whether one reply may hold several tool calls."""
    schema: Json | None = None
    """The JSON Schema of the reply. The prompt states it too, so a model need not enforce it."""
    stop: Sequence[str] = ()
    """Stop sequences. Ponder cuts the reply at them anyway, so a model may ignore them."""
    temperature: float | None = None
    """Set by an engine that needs varied samples. It overrides the model's own setting."""
    mode: Mode = "native"
    """The form in which the prompt asks for tool calls and answers."""


@dataclass(frozen=True, slots=True)
class Completion:
    """A model's reply to one `Request`."""

    message: Message
    """The assistant's message. Its calls' arguments may still be unparsed JSON text."""
    usage: Usage = UNREPORTED
    """The tokens and cost of the call."""
    finish: str = "stop"
    """Why the reply ended: "length" if cut off, "refusal" if withheld, else any other word."""


@runtime_checkable
class Model(Protocol):
    """A language model. Any object with these three members can be an agent's model.

    Both methods raise `ModelError` when the provider fails.
    """

    @property
    def name(self) -> str:
        """The name that traces and errors show for the model."""

    async def profile(self) -> Profile:
        """Describe the model. Ponder calls this before every request, so cache the result."""

    async def complete(self, request: Request, on_delta: OnDelta | None = None) -> Completion:
        """Reply to a request. With `on_delta`, also report each piece as it is generated."""


def convert_history(
    messages: Sequence[Message], form: Hashable, convert: Callable[[Sequence[Message]], list[T]]
) -> list[T]:
    """Return `convert(messages)`, converting only what is new since the last call with `form`.

    The converted prefix is cached on the assistant message that follows it. So `convert` may
    merge neighbouring messages, but never an assistant message with another role's before it.
    """
    key, latest, start = ("prefix", form), 0, 0
    done: list[T] = []
    for index in range(len(messages) - 1, 0, -1):
        message = messages[index]
        if message.role != "assistant":
            continue
        if not latest and _starts_reply(messages[index - 1], message):
            latest = index
        if cached := message.cache.get(key):
            # Only the messages of earlier turns last until the next, so their prefix stays too.
            if message.ref[:1] != "@" or messages[latest].ref[:1] == "@":
                message.cache.pop(key, None)
            if cached[0] == messages[:index]:  # quick, since the items are the same objects
                start, done = index, cached[1]
            break
    if latest <= start:
        latest = start
    else:
        done = done + convert(messages[start:latest])
    if latest:
        messages[latest].cache[key] = messages[:latest], done
    return done + convert(messages[latest:])


def _starts_reply(before: Message, reply: Message) -> bool:
    """Whether the speaker changes here, even for a provider that drops empty messages."""
    spoke = before.role == "tool" or (before.role == "user" and before.content.strip())
    return bool(spoke and (reply.calls or reply.content.strip()))
