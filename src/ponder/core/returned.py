"""Validating the plain data that a tool returns in place of its annotated type."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from ponder.core.codec import Stored, preserve
from ponder.core.objects import field_keys, is_model


def validate_returned(value: Any, validate: Callable[[Any], Any]) -> Any:
    """Return a result as `validate` makes it. This never fails, since the tool has run.

    Data that does not fit is marked, so that it is not read back as the type either.
    """
    value = list(value) if isinstance(value, Iterator) else value
    if type(value) not in (dict, list, tuple) and _is_object(value):
        return value
    try:
        valid = validate(_copied(value))
        valid = list(valid) if isinstance(valid, Iterator) else valid
    except Exception:  # users' validators may raise anything
        return Stored(value, _unfit) if type(value) in (dict, list, tuple) else value
    if hasattr(type(valid), "for_model") or not any(_undeclared(value, valid)):
        return valid

    def with_undeclared(valid: Any) -> Any:
        data = preserve(valid)
        for path, item in _undeclared(value, valid):
            _put(data, path, preserve(item))
        return data

    return Stored(valid, with_undeclared)


def _unfit(value: Any) -> Any:
    return {"$": "object", "v": preserve(value), "type": type(value).__name__, "unfit": True}


def _is_object(value: Any) -> bool:
    return is_model(type(value)) or dataclasses.is_dataclass(type(value))


def _copied(value: Any) -> Any:
    """A validator may edit its input, which the tool or a cache may return again."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return list(map(_copied, value)) if type(value) is list else value


def _undeclared(given: Any, valid: Any, *path: Any) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield each key that validation dropped, with its place. The model is still to read those."""
    if type(given) is list and isinstance(valid, list | tuple) and len(given) == len(valid):
        for index, pair in enumerate(zip(given, valid, strict=True)):
            yield from _undeclared(*pair, *path, index)
    elif type(given) is dict and type(valid) is dict:
        for key, item in given.items():
            if key in valid:
                yield from _undeclared(item, valid[key], *path, key)
            elif valid.keys() <= given.keys():
                yield (*path, key), item
    elif type(given) is dict and _is_object(valid):
        if getattr(valid, "__pydantic_root_model__", False):
            yield from _undeclared(given, valid.root, *path)
            return
        keys, fields = field_keys(type(valid)), getattr(valid, "__pydantic_fields__", {})
        names = {alias: name for name in keys for alias in _aliases(name, fields.get(name))}
        for key, item in given.items():
            if name := names.get(key):
                yield from _undeclared(item, getattr(valid, name, None), *path, keys[name])
            else:
                yield (*path, key), item


def _aliases(name: str, field: Any) -> list[Any]:
    alias = getattr(field, "validation_alias", None)
    choices = getattr(alias, "choices", [alias])
    return [name, *(getattr(each, "path", [each])[0] for each in choices)]


def _put(data: Any, path: tuple[Any, ...], item: Any) -> None:
    if isinstance(data, dict) and data.get("$") == "object":
        if path[0] not in data.get("hidden", {}).values():
            _put(data["v"], path, item)
    elif isinstance(data, dict) and "$" not in data and isinstance(path[0], str):
        if len(path) > 1:
            _put(data.get(path[0]), path[1:], item)
        elif path[0] != "$":
            data.setdefault(path[0], item)
    elif isinstance(data, list) and isinstance(path[0], int) and path[0] < len(data):
        _put(data[path[0]], path[1:], item)
