"""What the adapters share in writing a request and reading its reply."""

from __future__ import annotations

from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar

from ponder.core.codec import dumps
from ponder.core.messages import Call, Image, Json, Message, ToolSpec
from ponder.models.prices import Tokens

Part = TypeVar("Part", Message, ToolSpec)
Delta: TypeAlias = tuple[Literal["text", "reasoning"], str]


class Items(list[bytes]):
    """An array in a request's body, whose items are JSON already."""


class Reader(ABC):
    """Puts one reply together, from a stream's events or from a whole body."""

    last: ClassVar[frozenset[str]] = frozenset()
    """The types of the events that end a stream."""

    def __init__(self) -> None:
        self.finish: str | None = None
        self.tokens: Tokens | None = None

    @abstractmethod
    def feed(self, event: Json) -> Iterable[Delta]:
        """Take an event, and give what it adds to the text and the reasoning."""

    def deltas(self, event: Json) -> list[Delta]:
        """`feed`, carried through to its end."""
        return list(self.feed(event))

    @abstractmethod
    def message(self, origin: str) -> Message:
        """The reply, with whatever must go back to this provider kept under `origin`."""


def encoded(part: Part, form: Hashable, write: Callable[[Part], list[Json]]) -> bytes:
    """A message or tool as items of a JSON array. A long run encodes each just once."""
    data: bytes | None = part.cache.get(form)
    if data is None:
        data = part.cache[form] = dumps(write(part))[1:-1]
    return data


def array(items: Iterable[bytes]) -> bytes:
    return b"[%b]" % b",".join(filter(None, items))


def body(fields: Json, extra: Mapping[str, Any]) -> bytes:
    """A JSON object without its None fields, joined just once: a history can be megabytes."""
    for name, value in extra.items():
        both = isinstance(value, dict) and isinstance(fields.get(name), dict)
        fields[name] = fields[name] | value if both else value
    plain = {k: v for k, v in fields.items() if v is not None and not isinstance(v, Items)}
    parts = [dumps(plain)[:-1]]
    for name, value in fields.items():
        if isinstance(value, Items):
            items = [*filter(None, value)] or [b""]
            items[0] = b'"%b":[%b' % (name.encode(), items[0])
            items[-1] += b"]"
            parts += items
    parts[-1] += b"}"
    return b",".join(parts)


def arrange(message: Message, layout: list[Json]) -> Iterator[tuple[Json, str | Call | None]]:
    """A reply's text and calls, back among its reasoning in the order in which they came.

    A slot of the layout is `{"text": length}`, `{"call": {...}}`, or a block of the provider's
    own, which is paired with None. The text may have been trimmed or rewritten since.
    """
    texts = sum("text" in slot for slot in layout)
    layout = layout + [{"call": {}}] * (len(message.calls) - sum("call" in s for s in layout))
    if not texts:
        first_call = next((i for i, slot in enumerate(layout) if "call" in slot), len(layout))
        layout.insert(first_call, {"text": 0})
    intact = sum(slot.get("text", 0) for slot in layout) == len(message.content)
    rest, calls = message.content, iter(message.calls)
    for slot in layout:
        if "text" in slot:
            length = slot["text"] if intact else len(rest)
            yield slot, rest[:length]
            rest = rest[length:]
        elif "call" not in slot:
            yield slot, None
        elif call := next(calls, None):
            yield slot, call


def arguments_text(call: Call) -> str:
    return dumps(call.arguments).decode()


def image_url(image: Image) -> str:
    if isinstance(image.source, str):
        return image.source
    return f"data:{image.media_type};base64,{b64encode(image.source).decode()}"


def count(usage: Json, *path: str) -> int:
    """A count that a server may leave out or give as null, at any depth."""
    for key in path[:-1]:
        usage = usage.get(key) or {}
    return int(usage.get(path[-1]) or 0)
