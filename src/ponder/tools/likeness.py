"""Telling whether two agents' tools do the same thing, so that a call to one repeats the other."""

from __future__ import annotations

import inspect
from contextlib import suppress
from functools import partial
from types import MethodType
from typing import Any


def alike(one: Any, other: Any, depth: int = 4) -> bool:
    """Whether two functions are the same code on the same objects, as two from one factory are."""
    if one is other or (type(one) in (str, int, MethodType) and one == other):
        return True
    ours, theirs = _parts(one), _parts(other)
    comparable = depth and ours and len(ours) == len(theirs)
    return bool(comparable) and all(map(partial(alike, depth=depth - 1), ours, theirs))


def _parts(function: Any) -> list[Any]:
    if isinstance(function, partial):
        return [function.func, *function.args, *function.keywords, *function.keywords.values()]
    if inspect.isfunction(function):
        with suppress(ValueError):  # a variable that is not yet set
            held = [cell.cell_contents for cell in function.__closure__ or ()]
            defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
            return [function.__code__, *defaults, *held]
    return []
