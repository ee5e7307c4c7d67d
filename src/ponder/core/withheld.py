"""Stand-ins for the parts of a value that its class keeps out of the store.

A secret, an excluded field and what a serializer hides are never stored. A value that is read back
has a stand-in in each one's place, so that no tool is given it for the real thing.
"""

from __future__ import annotations

import dataclasses
import re
from collections import deque
from collections.abc import Iterator
from typing import Any, NoReturn

MASK = "*" * 10  # how pydantic shows a secret

_MASKLIKE = r"(?i)[*•●█#]{2}|^\*$|\bx{3}|redacted|hidden|masked"
_PLAIN = (str, int, float, bool, type(None))


class StandIn:
    """The base of all stand-ins."""

    origin: tuple[dict[str, Any], str] | None = None
    """The stored form of the object that holds it, and that object's fields as they were read."""


class Masked(StandIn, str):
    """The text that was shown in a field's place."""


class MaskedList(StandIn, list[Any]):
    """The list that was shown in a field's place."""


class MaskedDict(StandIn, dict[Any, Any]):
    """The dict that was shown in a field's place."""


class Withheld(StandIn):
    """Takes the place of a field of which nothing usable was shown."""

    def __init__(self, field: str) -> None:
        self.field = field

    def __repr__(self) -> str:
        return f"<{self.field} was not stored>"

    def __bool__(self) -> NoReturn:
        raise ValueError(f"{self.field} was not stored, because its class hides it.")


def stand_in(field: str, shown: Any) -> StandIn:
    """Return the stand-in for a field that was shown as `shown`."""
    if isinstance(shown, str):
        return Masked(shown)
    if isinstance(shown, list | dict):
        return (MaskedList if isinstance(shown, list) else MaskedDict)(mark_masks(shown))
    return Withheld(field)


def looks_masked(text: str) -> bool:
    """Whether a serializer's text is a mask, and not just another way to write a value."""
    return bool(re.search(_MASKLIKE, text))


def mark_masks(shown: Any) -> Any:
    """Return what was shown of a hidden field, with each mask in it as a `Masked`."""
    if type(shown) is list:
        return list(map(mark_masks, shown))
    if type(shown) is dict:
        return {key: mark_masks(item) for key, item in shown.items()}
    return Masked(shown) if isinstance(shown, str) and looks_masked(shown) else shown


def stand_ins(value: Any) -> Iterator[StandIn]:
    """Yield the stand-ins in a value, at any depth."""
    waiting, seen = [value], set()
    while waiting:
        kind = type(item := waiting.pop())
        if kind in _PLAIN or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, StandIn):
            yield item
        elif isinstance(item, dict):
            waiting += item.values()
        elif isinstance(item, list | tuple | set | frozenset | deque):
            waiting += item
        elif hasattr(kind, "get_secret_value"):
            waiting.append(item.get_secret_value())
        elif hasattr(kind, "__pydantic_fields__"):
            waiting += (getattr(item, name, None) for name in kind.__pydantic_fields__)
        elif dataclasses.is_dataclass(kind):
            waiting += (getattr(item, each.name, None) for each in dataclasses.fields(kind))


def is_whole(value: Any) -> bool:
    """Whether a value has no stand-in in it."""
    return next(stand_ins(value), None) is None
