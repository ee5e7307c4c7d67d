"""Python values as JSON and back. What JSON lacks is written `{"$": tag, "v": value}`."""

from __future__ import annotations

import dataclasses
import json
import math
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, from_json, to_json

from ponder.core.messages import Image

MAX_DEPTH = 100
MAX_INT_BITS = 14_000  # Python refuses to read or write an integer of over 4,300 digits

_DECODERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "int": lambda digits: int(Decimal(digits)),
    "decimal": Decimal,
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": lambda parts: timedelta(*parts),
    "uuid": UUID,
    "bytes": b64decode,
    "image": lambda parts: Image(*decode(parts)),
    "set": lambda items: {_hashable(decode(item)) for item in items},
    "map": lambda pairs: {_hashable(decode(key)): decode(value) for key, value in pairs},
}


def encode(value: Any, depth: int = 0) -> Any:
    """Any value as JSON data. An object of an unknown kind is kept as its `str()`."""
    kind = type(value)
    if value is None or kind in (str, bool) or (kind is int and value.bit_length() < MAX_INT_BITS):
        return value
    if depth > MAX_DEPTH:
        raise ValueError(f"the value is circular or nested more than {MAX_DEPTH} levels deep")
    depth += 1
    match value:
        case Enum():
            return encode(value.value, depth)
        case float():
            return float(value) if math.isfinite(value) else _tag("float", str(value))
        case int():
            small = value.bit_length() < MAX_INT_BITS
            return int(value) if small else _tag("int", str(Decimal(value)))
        case str():
            return str.__str__(value)
        case Mapping() if all(type(key) is str and key != "$" for key in value):
            return {key: encode(item, depth) for key, item in value.items()}
        case Mapping():
            return _tag("map", [encode(pair, depth) for pair in value.items()])
        case bytes() | bytearray() | memoryview():
            return _tag("bytes", b64encode(value).decode())
        case Sequence() | Iterator():
            return [encode(item, depth) for item in value]
        case Set():
            return _tag("set", sorted((encode(item, depth) for item in value), key=repr))
        case Decimal():
            return _tag("decimal", str(value))
        case UUID():
            return _tag("uuid", str(value))
        case datetime() if value != value:  # a data frame's missing time
            return None
        case datetime():
            return _tag("datetime", value.isoformat())
        case date():
            return _tag("date", value.isoformat())
        case time():
            return _tag("time", value.isoformat())
        case timedelta():
            return _tag("timedelta", [value.days, value.seconds, value.microseconds])
        case Image():
            return _tag("image", encode([value.source, value.media_type]))
        case BaseModel():
            return encode(value.model_dump(by_alias=True, round_trip=True, warnings=False), depth)
    if dataclasses.is_dataclass(kind):
        fields = (field.name for field in dataclasses.fields(kind) if field.init or field.repr)
        return {name: encode(getattr(value, name), depth) for name in fields}
    for method in ("tolist", "to_dict"):  # NumPy and data frames, without importing them
        if hasattr(kind, method):
            return encode(getattr(value, method)(), depth)
    return str(value)


def decode(data: Any) -> Any:
    """The value that `encode` stands for, in plain containers."""
    if isinstance(data, list):
        return [decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    if "$" in data:
        return _DECODERS[data["$"]](data["v"])
    return {key: decode(item) for key, item in data.items()}


def plain(data: Any) -> Any:
    """Encoded data without its tags, for a model or a person to read."""
    if isinstance(data, list):
        return [plain(item) for item in data]
    if not isinstance(data, dict):
        return data
    match data.get("$"):
        case None:
            return {key: plain(item) for key, item in data.items()}
        case "map":
            return {str(plain(key)): plain(item) for key, item in data["v"]}
        case "image":
            return "[image]"
        case "timedelta":
            return str(decode(data))
    return plain(data["v"])


def as_text(value: Any) -> str:
    """A value as a model reads it: text as it is, anything else as JSON."""
    if isinstance(value, str):
        return value
    data = plain(encode(value))
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def dumps(data: Any) -> bytes:
    """JSON data as compact UTF-8."""
    try:
        return to_json(data)
    except PydanticSerializationError:  # half a surrogate pair has no UTF-8 form, only an escape
        return json.dumps(data, separators=(",", ":")).encode()


def loads(text: str | bytes) -> Any:
    """The data in JSON text. Bytes that are not UTF-8 become U+FFFD."""
    try:
        return from_json(text, cache_strings="keys")
    except (ValueError, TypeError):  # it is also strict on surrogates and nesting
        return json.loads(text if isinstance(text, str) else text.decode(errors="replace"))


def _tag(tag: str, value: Any) -> dict[str, Any]:
    return {"$": tag, "v": value}


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        value = [list(pair) for pair in value.items()]
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return frozenset(value) if isinstance(value, set) else value
