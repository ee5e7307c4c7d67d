"""Where the value of a tool call's argument came from."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias

OriginKind: TypeAlias = Literal[
    "user",
    "person",
    "instructions",
    "tool",
    "description",
    "document",
    "memory",
    "history",
    "script",
    "provider",
    "nowhere",
]


@dataclass(frozen=True, slots=True)
class Origin:
    """Where one value in a call's arguments first appeared. `Pause.sources` lists them."""

    argument: str
    """The argument, and the way to the value inside it, such as "passengers[0].name"."""
    value: str
    """The value, or an address or code within it. A long one is cut short."""
    kind: OriginKind
    description: str
    """All of this in words, such as "from the user's message"."""
    _: KW_ONLY
    untrusted: bool = False
    """Only untrusted text has the value."""
    name: str | None = None
    """Of the tool or the document."""
    run_id: str | None = None
    """The run in which it appeared, which may be an earlier turn."""
    step: int | None = None
    """For a tool: which of that run's tool calls it was, counted from 1."""
    key: str | None = None
    """For a tool: the `key` of that call's steps in the trace."""
    quote: str | None = None
    """The untrusted text around the value."""

    def __str__(self) -> str:
        return f"{self.argument}: {self.description}"
