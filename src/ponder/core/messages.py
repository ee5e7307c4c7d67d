"""A conversation, in a form that belongs to no provider."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

Json: TypeAlias = dict[str, Any]
Role: TypeAlias = Literal["system", "user", "assistant", "tool"]


@dataclass(frozen=True, slots=True)
class Image:
    """A picture for the model, as bytes or a URL. A tool may return one, or a list with some."""

    source: bytes | str = field(repr=False)
    media_type: str = "image/png"


@dataclass(frozen=True, slots=True)
class Call:
    """A request to run a tool.

    A model adapter passes `arguments` on as they arrived, even as broken JSON text. By the time
    an engine sees the call they are a dict; if they could not be read, it is empty and `error`
    says why. Such a call is answered with that error and never runs.
    """

    name: str
    arguments: Any = field(default_factory=dict)
    id: str = ""
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation."""

    role: Role
    content: str = ""
    calls: tuple[Call, ...] = ()
    images: tuple[Image, ...] = ()
    reasoning: str = ""
    opaque: Json | None = None
    """What a provider wants back untouched, under a key that names it. Others ignore it."""
    interim: bool = False
    """In an assistant message without calls: it is not an answer either."""
    call_id: str = ""
    """In a tool message: the call that it answers."""
    tool: str = ""
    is_error: bool = False
    """A tool failed; or, in a user message, this is a correction and not the user's own words."""
    ref: str = field(default="", compare=False, repr=False)
    """The key of the journal record that holds this message."""
    cache: dict[Any, Any] = field(default_factory=dict, init=False, compare=False, repr=False)
    """Other forms of this message, so that a long run encodes each message once."""


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """What a model is told about a tool."""

    name: str
    description: str
    parameters: Json
    shortcut_for: str | None = field(default=None, compare=False)  # never sent
    cache: dict[Any, Any] = field(default_factory=dict, init=False, compare=False, repr=False)
