"""Tool names that every provider accepts, for tools whose own would be refused."""

from __future__ import annotations

import re
import zlib
from collections.abc import Container, Sequence
from dataclasses import replace

from ponder.core.messages import Message, ToolSpec

_LEGAL = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def wire_names(tools: Sequence[ToolSpec]) -> dict[str, str]:
    """A distinct legal name for each tool that needs one."""
    names, taken = {}, {tool.name for tool in tools}
    for tool in tools:
        if not _LEGAL.fullmatch(tool.name):
            names[tool.name] = _legal(tool.name, taken)
            taken.add(names[tool.name])
    return names


def renamed(messages: Sequence[Message], names: dict[str, str]) -> list[Message]:
    """Messages whose calls have legal names, even those to tools that are not on offer."""
    return [m if not m.calls or "legal" in m.cache else _renamed(m, names) for m in messages]


def _renamed(message: Message, names: dict[str, str]) -> Message:
    if all(_LEGAL.fullmatch(call.name) for call in message.calls):
        message.cache["legal"] = True
        return message
    calls = (
        replace(call, name=names.get(call.name) or _legal(call.name)) for call in message.calls
    )
    return replace(message, calls=tuple(calls))


def _legal(name: str, taken: Container[str] = ()) -> str:
    legal = re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name)
    while len(legal) > 64 or legal in taken:
        legal = f"{legal[:55]}_{zlib.crc32(ascii(name + legal).encode()):08x}"
    return legal
