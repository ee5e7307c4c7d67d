"""The seam between Ponder and a language model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias, runtime_checkable

from ponder.core.messages import Json, Message, ToolSpec
from ponder.core.usage import UNREPORTED, Usage

Mode: TypeAlias = Literal["native", "json", "text"]
ToolChoice: TypeAlias = Literal["auto", "required", "none"]

OnDelta: TypeAlias = Callable[[Literal["text", "reasoning", "restart"], str], None]
"""Takes each piece of a streamed reply. A "restart" withdraws the pieces so far, and says why."""


@dataclass(frozen=True, slots=True)
class Profile:
    """What the runtime needs to know about a model before it writes a request."""

    tool_calls: Mode = "native"
    context: int | None = None
    """The context window in tokens, if it is known."""
    priced: bool = False
    """Whether completions come with their cost."""
    recover_calls: bool = True
    """In native mode, whether a call that the model wrote as text is run or sent back."""
    check_arguments: bool = False
    """Whether a first call is questioned, once, if its arguments seem to be made up."""
    curb_repeats: bool = False
    """Whether a repeated tool call is taken for a slip, even if the tool is repeatable."""
    hide_shortcuts: bool = False
    """Whether a tool with `shortcut_for` is left out while the tool that it names is offered."""


@dataclass(frozen=True, slots=True)
class Request:
    """One model call. Outside native mode, tools and calls are already written into the text."""

    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    tool_choice: ToolChoice = "auto"
    parallel: bool = True
    schema: Json | None = None
    """The reply should be JSON of this shape. The prompt says so too, so enforcing is optional."""
    stop: Sequence[str] = ()
    """Where generation may end early. The text is cut here anyway, so this too is optional."""
    temperature: float | None = None
    """Set by an engine that needs varied samples. It outranks the model's own setting."""
    mode: Mode = "native"
    """How the prompt asks for calls and answers to be written."""


@dataclass(frozen=True, slots=True)
class Completion:
    """A model's reply."""

    message: Message
    usage: Usage = UNREPORTED
    finish: str = "stop"
    """Why it ended: "length" if it was cut off, "refusal" if it was withheld, else any word."""


@runtime_checkable
class Model(Protocol):
    """A language model. Both methods raise `ModelError` when the provider fails."""

    @property
    def name(self) -> str: ...

    async def profile(self) -> Profile:
        """Called before every request, so find out once and remember."""

    async def complete(self, request: Request, on_delta: OnDelta | None = None) -> Completion:
        """Reply to a request. With `on_delta`, also report the reply as it is written."""
