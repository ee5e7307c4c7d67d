"""Holding what a model writes to a Python type or a JSON Schema."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from ponder.core.codec import decode, dumps, encode, plain
from ponder.core.coercion import coerce
from ponder.core.errors import ToolError, UsageError
from ponder.core.messages import Json
from ponder.core.schema import map_children, tidy

MAX_PROBLEMS = 5


class Shape:
    """A Python type or a JSON Schema, as something that values are checked against."""

    def __init__(self, source: Any) -> None:
        self.source = source
        if isinstance(source, dict):
            self._check = _schema_check(self.schema)
            return
        try:
            self._adapter = TypeAdapter(source)
        except PydanticUserError as error:
            raise UsageError(f"{source!r} can't be validated: {error.message}") from error
        self._check = self._type_check

    @cached_property
    def schema(self) -> Json:
        if isinstance(self.source, dict):
            return tidy(self.source)
        try:
            return tidy(self._adapter.json_schema())
        except PydanticUserError as error:
            raise UsageError(f"{self.source!r} has no JSON Schema: {error.message}") from error

    def validate(self, value: Any) -> Any:
        """Convert what a model wrote, or raise a `ToolError` that tells it what is wrong."""
        return self._check(coerce(value, self.schema))

    def restore(self, data: Any) -> Any:
        """A value from the journal, as this type if it fits, and else as it was stored."""
        value = decode(data)
        if not isinstance(self.source, dict):
            with suppress(ToolError, TypeError, ValidationError):
                typed = self._check(value)
                return list(typed) if isinstance(typed, Iterator) else typed
        return value

    def _type_check(self, value: Any) -> Any:
        try:
            return self._adapter.validate_python(value)
        except ValidationError as error:
            # A strict type takes a date or an enum from JSON text, but not from a Python string.
            with suppress(ValueError):
                return self._adapter.validate_json(dumps(plain(encode(value))))
            raise _problems((e["loc"], e["msg"]) for e in error.errors()) from error


def _schema_check(schema: Json) -> Callable[[Any], Any]:
    import fastjsonschema

    try:
        validate = fastjsonschema.compile(
            _draft_7(schema),
            use_default=False,
            use_formats=False,
            fast_fail=False,
            detailed_exceptions=False,  # the details copy the schema, with its references expanded
        )
    except (fastjsonschema.JsonSchemaException, re.error, TypeError, AttributeError) as error:
        raise UsageError(f"Not a valid JSON Schema: {error}") from error

    def check(value: Any) -> Any:
        try:
            validate(plain(encode(value)))
        except fastjsonschema.JsonSchemaException as error:
            found = (e.message.removeprefix("data.") for e in getattr(error, "errors", [error]))
            raise _problems(((), text.removeprefix("data ")) for text in found) from error
        return value

    return check


def _draft_7(schema: Json) -> Json:
    """The validator knows tuples only by their older keywords."""
    schema = map_children(schema, _draft_7)
    if "prefixItems" in schema:
        schema |= {"items": schema["prefixItems"], "additionalItems": schema.get("items", True)}
    return schema


def _problems(found: Iterable[tuple[Iterable[object], str]]) -> ToolError:
    lines = [f"{'.'.join(map(str, path))}: {text[:200]}".removeprefix(": ") for path, text in found]
    if len(lines) > MAX_PROBLEMS:
        lines[MAX_PROBLEMS:] = [f"and {len(lines) - MAX_PROBLEMS} more"]
    return ToolError("; ".join(lines))
