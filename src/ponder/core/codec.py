"""Python values as JSON data, and back.

A value that JSON has no type for is written as a tag, `{"$": kind, "v": value}`. There are two
writers. `encode` writes a value's data alone, and its output never changes, because ids are hashed
from it. `preserve` adds what it takes to show the value in full and to rebuild it later.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import math
from base64 import b64decode, b64encode
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any
from uuid import UUID

from pydantic_core import PydanticSerializationError, from_json, to_json

from ponder.core.artifacts import SHOWN, Artifact
from ponder.core.messages import Image, Json
from ponder.core.objects import Codec, field_keys, is_model, preserve_object
from ponder.core.withheld import MASK, Masked, mark_masks

MAX_DEPTH = 100
MAX_INT_BITS = 14_000  # Python refuses to read or write an integer of over 4,300 digits

_TOO_DEEP = f"the value is circular or nested more than {MAX_DEPTH} levels deep"
_SCALARS: Any = float | int | str | bytes | bytearray | memoryview | Decimal | UUID | Image
_SCALARS |= date | time | timedelta | Artifact
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "int": lambda digits: int(Decimal(digits)),
    "decimal": Decimal,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": lambda parts: timedelta(*parts),
    "uuid": UUID,
    "bytes": b64decode,
    "image": lambda parts: Image(*decode(parts)),
    "set": lambda items: {_hashable(decode(item)) for item in items},
    "map": lambda pairs: {_hashable(decode(key)): decode(value) for key, value in pairs},
    "text": lambda text: Masked(text) if text == MASK else text,
}


class Fields(dict[str, Any]):
    """The fields of a stored model or dataclass, read back where its class is not known.

    It remembers its stored form, so that a tool which takes that class gets the same object.
    """

    __slots__ = ("stored",)
    stored: Json

    @property
    def unchanged(self) -> bool:
        """Whether the fields are still the ones that were stored."""
        return hasattr(self, "stored") and encode(dict(self)) == encode(decode(self.stored["v"]))


@dataclasses.dataclass(frozen=True, slots=True)
class Stored:
    """A value that `preserve` stores with a writer of its own."""

    value: Any
    write: Callable[[Any], Any]


class Number(float):
    """A decimal number from JSON that remembers its spelling, until its schema is known."""

    text: str

    def __init__(self, text: str) -> None:
        self.text = text


def encode(value: Any, depth: int = 0) -> Any:
    """Return a value's data as JSON data. An object of an unknown kind becomes its `str()`.

    Use this for tool arguments and for anything that is hashed or compared on a replay.
    """
    kind = type(value)
    if value is None or kind in (str, bool) or (kind is int and value.bit_length() < MAX_INT_BITS):
        return value
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    depth += 1
    if kind is Fields:
        computed = getattr(value, "stored", {}).get("computed", ())
        value, kind = {key: item for key, item in value.items() if key not in computed}, dict
    if kind is dict:
        return _mapping(value, encode, depth)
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
        case bytes() | bytearray() | memoryview():
            return _tag("bytes", b64encode(value).decode())
        case Mapping():
            return _mapping(value, encode, depth)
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
            name = [value.name] if value.name else []
            return _tag("image", encode([value.source, value.media_type, *name]))
        case Artifact():
            shown = {"name": value.name, "description": value.description}
            id_, data = hashlib.sha256(value.data).hexdigest(), b64encode(value.data).decode()
            return _tag("artifact", shown, media_type=value.media_type, id=id_, data=data)
    if is_model(kind):
        return encode(value.model_dump(by_alias=True, round_trip=True, warnings=False), depth)
    if dataclasses.is_dataclass(kind):
        return {name: encode(getattr(value, name), depth) for name in field_keys(kind)}
    for method in ("tolist", "to_dict"):  # NumPy and data frames, without importing them
        if hasattr(kind, method):
            return encode(getattr(value, method)(), depth)
    return str(value)


def preserve(value: Any, depth: int = 0) -> Any:
    """Return a value as JSON data from which `Shape.restore` can rebuild it.

    Use this for results, outputs and people's answers. Beyond what `encode` writes, it keeps
    class names, computed fields, the names in a tuple, time zones and a data frame's labels.
    """
    kind = type(value)
    if value is None or kind in (str, bool) or (kind is int and value.bit_length() < MAX_INT_BITS):
        return value
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    depth += 1
    match value:
        case Stored():
            return value.write(value.value)
        case Fields() if value.unchanged:
            return value.stored
        case Enum():
            return _tag("object", preserve(value.value, depth), type=kind.__name__)
        case datetime() if zone := getattr(value.tzinfo, "key", None):
            return encode(value) | {"zone": zone}
        case _ if isinstance(value, _SCALARS):
            return encode(value, depth)
        case Mapping():
            return _mapping(value, preserve, depth)
        case Sequence() | Iterator():
            items = [preserve(item, depth) for item in value]
            names = () if kind is list else _names_in(value)
            return _tag("tuple", items, type=kind.__name__, names=names) if names else items
        case Set():
            return _tag("set", sorted((preserve(item, depth) for item in value), key=repr))
    if is_model(kind) or dataclasses.is_dataclass(kind):
        return preserve_object(value, depth, CODEC)
    if hasattr(kind, "iloc") or hasattr(kind, "dtype") or kind.__name__ == "NAType":
        from ponder.core.frames import preserve_array

        return preserve_array(value, lambda part: preserve(part, depth))
    for method in ("tolist", "to_list", "to_pylist", "to_dict"):
        if hasattr(kind, method):
            return preserve(getattr(value, method)(), depth)
    return _tag("text", str(value))


def decode(data: Any) -> Any:
    """Return the value that stored data stands for, with plain containers in place of classes."""
    if isinstance(data, list):
        return [decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    match data.get("$"):
        case None:
            return {key: decode(item) for key, item in data.items()}
        case "object" | "frame":
            value = decode(data["v"])
            if isinstance(value, dict):
                value = Fields(value)
                value.stored = data
                for key in value.keys() & data.get("hidden", {}).values():
                    value[key] = mark_masks(value[key])
            return value
        case "tuple":
            return _named_tuple(data["type"], tuple(data["names"]), decode(data["v"]))
        case "datetime":
            return _in_zone(datetime.fromisoformat(data["v"]), data.get("zone"))
        case "artifact":
            return Artifact(
                media_type=data["media_type"], data=b64decode(data["data"]), **data["v"]
            )
    return _DECODERS[data["$"]](data["v"])


def plain(data: Any) -> Any:
    """Return stored data without its tags, for a model or a person to read."""
    if isinstance(data, list):
        return [plain(item) for item in data]
    if not isinstance(data, dict):
        return data
    match data.get("$"):
        case None:
            return {key: plain(item) for key, item in data.items()}
        case "map":
            pairs = plain(data["v"])
            shown = {str(key): item for key, item in pairs}
            return shown if len(shown) == len(pairs) else pairs  # 1 and "1" are two keys
        case "tuple":
            return dict(zip(data["names"], plain(data["v"]), strict=True))
        case "image":
            return "[image]"
        case "artifact":
            return SHOWN.format(**data["v"]).strip()
        case "timedelta":
            return _duration(decode(data))
    return plain(data["v"])


def as_data(value: Any) -> Any:
    """Return a value as plain JSON data, with all that a model or a person is shown of it."""
    return plain(preserve(value))


def as_text(value: Any) -> str:
    """Return a value as a model reads it: text as it is, and anything else as JSON."""
    if isinstance(value, str):
        return value
    data = as_data(value)
    return data if isinstance(data, str) else _spaced(data)


_spaced = json.JSONEncoder(ensure_ascii=False).encode


def dumps(data: Any) -> bytes:
    """Write JSON data as compact UTF-8."""
    try:
        return to_json(data)
    except PydanticSerializationError:  # half a surrogate pair has no UTF-8 form, only an escape
        return json.dumps(data, separators=(",", ":")).encode()


def loads(text: str | bytes) -> Any:
    """Parse JSON text. Bytes that are not UTF-8 become U+FFFD."""
    try:
        return from_json(text, cache_strings="keys")
    except (ValueError, TypeError):  # it is also strict on surrogates and nesting
        return json.loads(text if isinstance(text, str) else text.decode(errors="replace"))


CODEC = Codec(preserve, plain, lambda data: dumps(encode(decode(data))))


def _mapping(value: Mapping[Any, Any], write: Callable[[Any, int], Any], depth: int) -> Json:
    for key in value:
        if type(key) is not str or key == "$":
            return _tag("map", [write(pair, depth) for pair in value.items()])
    return {key: item if type(item) is str else write(item, depth) for key, item in value.items()}


def _names_in(row: Any) -> list[str]:
    """The names in a named tuple or a database row, if each item has one of its own."""
    names = list(getattr(row, "_fields", None) or (row.keys() if hasattr(row, "keys") else ()))
    distinct = {name for name in names if isinstance(name, str)}
    return names if names and len(distinct) == len(names) == len(row) else []


def _named_tuple(name: str, names: tuple[str, ...], items: Sequence[Any]) -> Any:
    return _tuple_class(name, names)(*items)


@lru_cache(maxsize=256)
def _tuple_class(name: str, names: tuple[str, ...]) -> Any:
    """A model reads such a tuple as a JSON object, so it may be indexed by name as well."""

    def item(row: Any, key: Any) -> Any:
        if isinstance(key, str):
            key = names.index(key) if key in names else int(key)
        return tuple.__getitem__(row, key)

    members = {"__slots__": (), "__getitem__": item, "_fields": names}
    members["__reduce__"] = lambda row: (_named_tuple, (name, names, tuple(row)))
    return type(name, (namedtuple("Row", names, rename=True),), members)


def _in_zone(moment: datetime, zone: str | None) -> datetime:
    if zone is None:
        return moment
    from zoneinfo import ZoneInfo

    try:
        local = [moment.replace(tzinfo=ZoneInfo(zone), fold=fold) for fold in (0, 1)]
    except (LookupError, ValueError):  # this machine does not know the zone
        return moment
    return next((each for each in local if each.utcoffset() == moment.utcoffset()), moment)


def _duration(span: timedelta) -> str:
    """Python writes minus 90 minutes as `-1 day, 22:30:00`, which readers take for 46 hours."""
    if span >= timedelta():
        return str(span)
    hours, rest = divmod(-span, timedelta(hours=1))
    return f"-{hours}{str(rest)[1:]}"


def _tag(tag: str, value: Any, **details: Any) -> Json:
    return {"$": tag, "v": value, **details}


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        value = [list(pair) for pair in value.items()]
    if isinstance(value, list | tuple):
        return tuple(map(_hashable, value))
    return frozenset(value) if isinstance(value, set) else value
