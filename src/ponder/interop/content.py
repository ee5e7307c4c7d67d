"""Tool results from other frameworks that hold more than text."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ponder.core.codec import as_text
from ponder.core.messages import Attachment, Image


@dataclass(frozen=True, slots=True)
class WithData:
    """A result whose `content` goes to the model, and whose `data` goes only to the caller."""

    content: Any
    data: Any

    def for_model(self) -> str:
        return readable(self.content)


class Parts(list[Any]):
    """Text, images and attachments, in order."""

    def for_model(self) -> str:
        return "\n".join(map(readable, self))


def joined(parts: Iterable[Any]) -> str | Parts:
    """Join the parts into one string if all are text, and otherwise return them as `Parts`."""
    whole = Parts(parts)
    return whole.for_model() if all(isinstance(part, str) for part in whole) else whole


def binary(data: bytes | str, media_type: str | None, name: str = "") -> Image | Attachment:
    """Wrap bytes or base64 text as an `Image` if models accept its type, else an `Attachment`."""
    data = b64decode(data) if isinstance(data, str) else data
    media_type = media_type or "application/octet-stream"
    if media_type in ("image/png", "image/jpeg", "image/gif", "image/webp"):  # all providers'
        return Image(data, media_type)
    return Attachment(data, media_type, name)


def readable(value: Any) -> str:
    """Return the text that a model reads for a value."""
    return str(value.for_model()) if hasattr(type(value), "for_model") else as_text(value)
