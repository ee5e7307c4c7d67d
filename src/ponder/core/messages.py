"""A conversation, in a form that belongs to no provider."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

Json: TypeAlias = dict[str, Any]
Role: TypeAlias = Literal["system", "user", "assistant", "tool"]

PDF = "application/pdf"


@dataclass(frozen=True, slots=True)
class Image:
    """A picture for the model, as bytes or a URL. A tool may return one, or a list with some."""

    source: bytes | str = field(repr=False)
    media_type: str = "image/png"
    name: str = ""
    """Its file's name, for transcripts and summaries."""


@dataclass(frozen=True, slots=True)
class Attachment:
    """A file that comes with a message: an image, a PDF or text. Its bytes tell which.

    If a tool returns one, the caller gets it, and the model is told only its type and size.
    """

    data: bytes = field(default=b"", repr=False)
    """The file's bytes. Once a run has taken the file in, only a PDF keeps them."""
    media_type: str = ""
    """Such as "text/csv". Add "; charset=" if you know a text's encoding."""
    name: str = ""
    """The name that the model and the transcript show. It is never opened."""
    text: str | None = field(default=None, repr=False)
    """What a model reads in place of `data`. A run fills it in; for a scan it is empty."""

    def with_text(self, text: str) -> Attachment:
        """This file with other text. Its bytes are dropped, since they hold the text as it was."""
        return self if text == self.text else Attachment(b"", self.media_type, self.name, text)

    def map_text(self, change: Callable[[str], str]) -> Attachment:
        """This file with `change` applied to its name and its text."""
        file = self.with_text(change(self.text)) if self.text else self
        name = self.name and change(self.name)
        return file if name == self.name else replace(file, name=name)

    def for_model(self) -> str:
        """What a model is told of this file as a tool's result."""
        kind = self.media_type or "a file"
        return f"[{self.name or 'attachment'}: {kind}, {len(self.data)} bytes, not shown]"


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
    files: tuple[Attachment, ...] = field(default=(), kw_only=True)
    """In a user message: the PDFs and text files that come with it."""
    provider_calls: tuple[Json, ...] = field(default=(), kw_only=True)
    """In a reply: the `tool` and `arguments` of each call that the provider ran itself."""
    citations: tuple[Json, ...] = field(default=(), kw_only=True)
    """In a reply: the `url` and `title` of each page that the provider says it rests on."""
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
    worded: tuple[str, ...] = field(default=(), compare=False)  # never sent
    cache: dict[Any, Any] = field(default_factory=dict, init=False, compare=False, repr=False)
