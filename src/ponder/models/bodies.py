"""Encoding a request's body, so that a long run encodes each message and tool only once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, TypeVar

from ponder.core.codec import dumps
from ponder.core.messages import Json, Message, ToolSpec
from ponder.core.model import LONG_HISTORY, convert_history

Part = TypeVar("Part", Message, ToolSpec)


class Items(list[bytes]):
    """An array in a request's body, whose items are already encoded as JSON."""


def encoded(part: Part, form: Hashable, write: Callable[[Part], list[Json]]) -> bytes:
    """Encode a message or a tool as items of a JSON array, and cache the result under `form`."""
    data: bytes | None = part.cache.get(form)
    if data is None:
        data = part.cache[form] = dumps(write(part))[1:-1]
    return data


def history(
    messages: Sequence[Message], form: str, write: Callable[[Sequence[Message]], list[bytes]]
) -> Items:
    """Encode a conversation. In a long one, `write` sees only what the last request lacked."""
    short = len(messages) < LONG_HISTORY
    return Items(write(messages) if short else convert_history(messages, form, write))


def turns(
    form: str, write: Callable[[Message], list[Json]], messages: Sequence[Message]
) -> list[bytes]:
    """Merge neighbouring messages of one side, so that a batch of results is one turn."""
    merged = []
    written = ((m.role == "assistant", encoded(m, form, write)) for m in messages)
    for ours, turn in groupby((pair for pair in written if pair[1]), lambda pair: pair[0]):
        role = b"assistant" if ours else b"user"
        merged.append(b'{"role":"%b","content":%b}' % (role, array(data for _, data in turn)))
    return merged


def array(items: Iterable[bytes]) -> bytes:
    """Join encoded items into a JSON array."""
    return b"[%b]" % b",".join(filter(None, items))


def pieces_of(fields: Json, extra: Mapping[str, Any]) -> list[bytes]:
    """Encode a body without its None fields, as pieces that have a comma between them."""
    for name, value in extra.items():
        both = isinstance(value, dict) and isinstance(fields.get(name), dict)
        fields[name] = fields[name] | value if both else value
    plain, arrays = {}, []
    for name, value in fields.items():
        if type(value) is Items:
            items = [*filter(None, value)] or [b""]
            items[0] = b'"%b":[%b' % (name.encode(), items[0])
            items[-1] += b"]"
            arrays += items
        elif value is not None:
            plain[name] = value
    pieces = [dumps(plain)[:-1], *arrays] if plain else [b"{" + arrays[0], *arrays[1:]]
    pieces[-1] += b"}"
    return pieces
