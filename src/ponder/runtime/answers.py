"""Validating an agent's answer, so that no part of it meets its validators twice."""

from __future__ import annotations

from typing import Any

from ponder.core.codec import preserve
from ponder.core.errors import ToolError
from ponder.core.shape import Shape


def validated(shape: Shape, value: Any, known: list[Any]) -> Any:
    """A value as the type `shape`. It joins `known`, the answers that have been validated.

    A dict or a list does not show that it was, so an equal one counts as known, and an edit of
    the latest keeps the parts that it left alone. Raises `ToolError` if the value does not fit.
    """
    if any(value is each for each in known) or any(_same(value, each) for each in known):
        return value
    latest = known[-1] if known else None
    try:
        valid = _keeping(latest, value, shape.validate(value))
    except ToolError as error:
        if latest is None or str(error) != _complaint(shape, latest):
            raise
        valid = value  # what is refused is only what the validators themselves wrote
    known.append(valid)
    return valid


def _same(value: Any, other: Any) -> bool:
    return type(value) is type(other) and bool(preserve(value) == preserve(other))


def _keeping(old: Any, given: Any, valid: Any) -> Any:
    """`valid`, but with each part of `old` that `given` has left as it was."""
    if not type(old) is type(given) is type(valid):
        return valid
    if type(old) is dict:
        shared = old.keys() & given.keys()
        return {k: _keeping(old[k], given[k], v) if k in shared else v for k, v in valid.items()}
    if type(old) is list and len(given) == len(valid):
        return [*map(_keeping, old, given, valid), *valid[len(old) :]]
    return old if _same(old, given) else valid


def _complaint(shape: Shape, value: Any) -> str | None:
    try:
        shape.validate(value)
    except ToolError as error:
        return str(error)
    return None
