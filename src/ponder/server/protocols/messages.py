"""What a client says was said. Only text and files are kept, so it can forge no call or result."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from ponder.core.errors import UsageError
from ponder.core.messages import Attachment, Image, Json, Message
from ponder.journal.codec import stable_id
from ponder.server.callers import Caller

ThreadName = Annotated[str, Field(min_length=1, max_length=200)]
ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
Role = Annotated[str, AfterValidator(lambda role: "system" if role == "developer" else role)]


class CamelBody(BaseModel):
    """Part of a JavaScript client's request, which may have fields that we have no use for."""

    model_config = ConfigDict(alias_generator=to_camel)


@dataclass(frozen=True, slots=True)
class File:
    """A file of a message, as a URL. It is decoded only if a run is to have it."""

    url: str
    media_type: str = ""
    name: str = ""

    def read(self) -> Attachment | Image:
        header, is_inline, data = self.url.partition(";base64,")
        if is_inline and header.startswith("data:"):
            try:
                content = b64decode("".join(data.split()), validate=True)
            except ValueError:
                raise UsageError(f"The file {self.name!r} is not valid base64.") from None
            return Attachment(content, header.removeprefix("data:") or self.media_type, self.name)
        if self.url.startswith(("https://", "http://")) and self.media_type.startswith("image"):
            return Image(self.url, name=self.name)  # for the model's provider to fetch
        raise UsageError("Send a file as a base64 data: URL. Only an image can be a web address.")


@dataclass(frozen=True, slots=True)
class Said:
    """One message of the history that a client sent."""

    role: Literal["user", "assistant"]
    text: str
    files: tuple[File, ...] = ()
    id: str = ""

    def fingerprint(self) -> str:
        files = [[file.url, file.name] for file in self.files]
        return stable_id(self.role, self.text.strip(), files, size=12)


def as_task(history: Sequence[Said]) -> list[Message]:
    """Messages for a run. Raises `UsageError` if the last is empty, or a file can't be read."""
    if not (history[-1].text.strip() or history[-1].files):
        raise UsageError("The last user message is empty.")
    return [_message(said) for said in history if said.text.strip() or said.files]


def as_context(caller: Caller, texts: Iterable[str]) -> Json:
    """A client's system messages and the like, as an option of a run.

    `context` goes in the system prompt, so a customer's count only as their own words.
    """
    name = "context" if caller.is_operator else "client_context"
    return {name: "\n\n".join(filter(None, texts)) or None}


def last_asked(history: Sequence[Said]) -> int:
    """The position of the last user message. Raises `UsageError` if there is none."""
    for at in reversed(range(len(history))):
        if history[at].role == "user":
            return at
    raise UsageError("There is no user message to answer.")


def _message(said: Said) -> Message:
    read = [file.read() for file in said.files] if said.role == "user" else []
    images = tuple(each for each in read if isinstance(each, Image))
    files = tuple(each for each in read if isinstance(each, Attachment))
    return Message(said.role, said.text, images=images, files=files)
