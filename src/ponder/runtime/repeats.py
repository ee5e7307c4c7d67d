"""Finding the calls that are the same as another, as written or as their tool reads them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

from ponder.core.codec import encode
from ponder.core.errors import ToolError
from ponder.core.messages import Json
from ponder.journal.log import CallState
from ponder.runtime.frame import Made
from ponder.tools import Tool


def index_calls(tool: Tool, calls: Sequence[CallState]) -> Made:
    """Index those of the calls that are to this tool."""
    index: Made = {}
    for call in (each for each in calls if each.called.tool == tool.name):
        try:
            file_call(index, call, tool.defaults | tool.validate(call.arguments))
        except ToolError:
            file_call(index, call, call.arguments)
    return index


def file_call(index: Made, call: CallState, valid: Json) -> list[CallState]:
    """Index a call by its arguments, and return the calls that were there with the same."""
    written, found = _written(call), []
    forms = [written]
    with suppress(Exception):  # some objects can't be encoded
        forms += [] if (read := encode(valid)) == written else [read]
    for form in forms:
        similar = index.setdefault(_fingerprint(form), [])
        for other, theirs in similar:
            # Different objects can be encoded alike, as all secrets are. Some can't be compared.
            with suppress(Exception):
                if other is not call and (_written(other) == written or theirs == valid):
                    found.append(other)
        similar.append((call, valid))
    return found


def _written(call: CallState) -> Any:
    return encode(call.arguments) if call.decision else call.proposed


def _fingerprint(data: Any) -> Hashable:
    """A key that is the same for equal encoded data, however its numbers are spelled."""
    if isinstance(data, list):
        return tuple(map(_fingerprint, data))
    if not isinstance(data, dict):
        return str(data) if isinstance(data, bool) else data  # to Python, True equals 1
    if data.get("$") == "decimal":
        return float(data["v"])
    return hash(frozenset(zip(data, map(_fingerprint, data.values()), strict=True)))
