"""Storing a model or a dataclass, without storing anything that its class hides.

A serializer may write a field in another form, or may mask it, and does not say which. So a field's
own value is stored only if what is shown gives that value away. Otherwise the field is `hidden`.
"""

from __future__ import annotations

import dataclasses
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import accumulate, chain
from typing import Any, NamedTuple
from uuid import UUID

from ponder.core.messages import Json
from ponder.core.withheld import StandIn, looks_masked, stand_ins

_LIBRARIES = sys.stdlib_module_names | {"pydantic", "pydantic_core"}
_WORD = re.compile(r"\d+|[^\W\d_]+")
_ABSENT: Any = object()
_SIMPLE = str | int | float | Decimal | date | time | timedelta | UUID | Enum | None


class Codec(NamedTuple):
    """What an object's fields are written with. Values hold objects, so codec.py passes this."""

    preserve: Callable[[Any, int], Any]
    plain: Callable[[Any], Any]
    bare: Callable[[Any], bytes]
    """Stored data without what only `preserve` writes, in a form that can be compared."""


def is_model(kind: Any) -> bool:
    """Return whether a class is a pydantic model, without importing pydantic."""
    return hasattr(kind, "__pydantic_root_model__")


def field_keys(kind: Any) -> dict[str, str]:
    """Map the stored fields of a model or dataclass to the keys that they are shown under."""
    known = getattr(kind, "__pydantic_fields__", {})
    names = (
        known if is_model(kind) else [f.name for f in dataclasses.fields(kind) if f.init or f.repr]
    )
    return {name: getattr(known.get(name), "serialization_alias", None) or name for name in names}


def preserve_object(value: Any, depth: int, codec: Codec) -> Json:
    """`v` is what the class chooses to show, and `state` has each field that differs from that."""
    kind, keys = type(value), field_keys(type(value))
    if origin := _origin(value, keys, codec):
        return origin
    stored: Json = {"$": "object", "v": None, "type": kind.__name__}
    own = getattr(value, "__dict__", {})
    if any(name not in keys and not hasattr(kind, name) for name in own):
        stored["derived"] = True  # it has attributes that are not fields
    if not (is_model(kind) or "__pydantic_serializer__" in vars(kind)):
        stored["v"] = {name: _exact(getattr(value, name), None, depth, codec) for name in keys}
        return stored
    dump = _dump(value, round_trip=True)
    rooted = getattr(kind, "__pydantic_root_model__", False)
    dump = {"root": dump} if rooted else dump
    shown = codec.preserve(dump, depth)
    by_key, state, hidden = isinstance(shown, dict) and "$" not in shown, {}, {}
    for name, key in keys.items():
        if (item := getattr(value, name, _ABSENT)) is _ABSENT:
            continue
        is_shown = by_key and key in shown
        if is_shown and item is dump[key] and not _is_tagged(shown[key], "text"):
            continue
        if is_shown and isinstance(item, Iterator):
            continue
        field = kind.__pydantic_fields__.get(name)
        if not is_shown and _is_default(field, item):
            continue
        if getattr(field, "exclude", False) or isinstance(item, StandIn):
            hidden[name] = key
            continue
        seen = shown[key] if is_shown else shown
        item = _as_declared(item, dump[key]) if is_shown else item
        exact = _exact(item, seen, depth, codec)
        if is_shown and codec.bare(exact) == codec.bare(seen):
            shown[key] = exact
        elif is_shown and _is_secret(item) and item.get_secret_value() == dump[key]:
            continue  # its serializer shows it, so it is read back from there
        elif _spells(codec.plain(seen), exact) or (
            isinstance(item, Enum) and _spells(codec.plain(seen), item.name)
        ):
            state[name] = exact
        elif is_shown and (read := _read_back(value, name, dump, seen)) is not _ABSENT:
            state[name] = _exact(read, _ABSENT, depth, codec)
        else:
            hidden[name] = key
    if by_key and not rooted and kind.__pydantic_decorators__.computed_fields:
        computed = {k: item for k, item in _dump(value, round_trip=False).items() if k not in shown}
        shown |= codec.preserve(computed, depth)
        stored["computed"] = list(computed)
    if unset := [name for name in keys if name not in getattr(value, "model_fields_set", keys)]:
        stored["unset"] = unset
    stored["v"] = shown["root"] if rooted else shown
    return stored | {key: part for key, part in (("state", state), ("hidden", hidden)) if part}


def remember(value: Any, stored: Json, codec: Codec) -> None:
    """Let an object with stand-ins be stored again as it was. Its serializers can't take those."""
    origin = stored, _fingerprint(value, codec)
    for name in stored["hidden"]:
        if isinstance(item := getattr(value, name, None), StandIn):
            item.origin = origin


def _origin(value: Any, keys: dict[str, str], codec: Codec) -> Json | None:
    for name in keys:
        item = getattr(value, name, None)
        if (
            isinstance(item, StandIn)
            and item.origin
            and item.origin[1] == _fingerprint(value, codec)
        ):
            return item.origin[0]
    return None


def _fingerprint(value: Any, codec: Codec) -> str:
    fields = [getattr(value, name, None) for name in field_keys(type(value))]
    extra = getattr(value, "__pydantic_extra__", None)
    return repr([type(value), codec.preserve([fields, extra], 0), len(list(stand_ins(fields)))])


def _dump(value: Any, round_trip: bool) -> Any:
    options: Json = {"by_alias": True, "round_trip": round_trip, "warnings": False}
    if is_model(type(value)):
        return value.model_dump(**options)
    return value.__pydantic_serializer__.to_python(value, **options)


def _exact(item: Any, seen: Any, depth: int, codec: Codec) -> Any:
    """A field as `preserve` writes it, plus the attributes of objects of users' own classes.

    Those are kept if `seen` or the object's text spells them all, or if `seen` is `_ABSENT`.
    """
    data = codec.preserve(item, depth)
    if isinstance(data, list) and isinstance(item, list | tuple):
        pairs = zip(item, data, strict=True)
        return [
            _exact(each, seen, depth + 1, codec) if _may_hold(was) else was for each, was in pairs
        ]
    if type(item) is dict and "$" not in data:
        return {
            k: _exact(item[k], seen, depth + 1, codec) if _may_hold(was) else was
            for k, was in data.items()
        }
    if _is_tagged(data, "text") and (attributes := _attributes(item)):
        state = codec.preserve(attributes, depth)
        if seen is _ABSENT or _spells(codec.plain([seen, data]), list(state.values())):
            return data | {"type": type(item).__name__, "state": state}
    return data


def _may_hold(data: Any) -> bool:
    return isinstance(data, list | dict) and "'$': 'text'" in repr(data)


def _attributes(item: Any) -> Json:
    """All that an object of a user's own plain class holds, if that is just simple values.

    For any other object, nothing: a client or a connection can lead to all of a program's state.
    """
    family = type(item).__mro__[:-1]
    if _is_secret(item) or any(k.__module__.partition(".")[0] in _LIBRARIES for k in family):
        return {}
    state: Any = object.__getstate__(item)
    parts = state if isinstance(state, tuple) else (state,)  # its dict, and then its slots
    held = {name: each for part in parts for name, each in (part or {}).items()}
    items = (each if type(each) in (list, tuple) else [each] for each in held.values())
    return held if all(isinstance(each, _SIMPLE) for each in chain(*items)) else {}


def _spells(seen: Any, data: Any) -> bool:
    """Whether every part of some stored data can be read in `seen`, punctuation and case aside."""
    words = [word for leaf in _leaves(seen) for word in _WORD.findall(leaf.casefold())]
    run, edges, known = "".join(words), {0, *accumulate(map(len, words))}, set(words)
    for leaf in set(_leaves(data)):
        if (wanted := "".join(_WORD.findall(leaf.casefold()))) in known:
            continue
        places = (found.start() for found in re.finditer(f"(?={wanted})", run))
        if not wanted or not any({at, at + len(wanted)} <= edges for at in places):
            return False
    return True


def _leaves(data: Any) -> Iterator[str]:
    """Yield the text of each key and value in stored data. A class's field names are not data."""
    if isinstance(data, dict) and "$" in data:
        inner: Any = data.get("state", data["v"]) if data["$"] == "text" else data["v"]
        named = data["$"] in ("object", "text") and isinstance(inner, dict) and "$" not in inner
        yield from _leaves(list(inner.values()) if named else inner)
    elif isinstance(data, dict | list):
        for item in chain.from_iterable(data.items()) if isinstance(data, dict) else data:
            yield from _leaves(item)
    elif data not in (None, ""):
        yield str(data).removesuffix(".0") if isinstance(data, float) else str(data)


def _read_back(value: Any, name: str, dump: Json, seen: Any) -> Any:
    """The field as its class reads it from what is shown, if that is the same or just rounded."""
    from pydantic import TypeAdapter

    kind, keys, item = type(value), field_keys(type(value)), getattr(value, name)
    field, shown = kind.__pydantic_fields__[name], dump[keys[name]]
    if any(map(looks_masked, _leaves(seen))):
        return _ABSENT
    by_name = {each: dump[key] for each, key in keys.items() if key in dump}
    whole = by_name["root"] if getattr(kind, "__pydantic_root_model__", False) else by_name
    # A validator may be the inverse of the serializer, so those are tried, but last.
    readers: list[Callable[[], Any]] = []
    readers.append(lambda: TypeAdapter(field.annotation).validate_python(shown))
    if field.metadata:
        readers.append(lambda: TypeAdapter(field.rebuild_annotation()).validate_python(shown))
    decorators = kind.__pydantic_decorators__
    if decorators.field_validators or decorators.model_validators:
        validate = kind.__pydantic_validator__.validate_python
        readers.append(lambda: getattr(validate(whole, by_name=True), name))
    for reader in readers:
        with suppress(Exception):  # users' validators may raise anything
            if _is_same(read := reader(), item):
                return read
    return _ABSENT


def _is_same(read: Any, item: Any) -> bool:
    if isinstance(item, datetime):  # a format may leave out the zone or the end of the time
        parts = item.timetuple()[:6]
        cut = (parts[:n] + (0,) * (6 - n) for n in range(3, 7))
        return bool(read == item or read.timetuple()[:6] in cut)
    if isinstance(item, float | Decimal):
        return read == item or any(round(item, places) == read for places in range(16))
    return bool(read == item or (_attributes(item) and _attributes(read) == _attributes(item)))


def _as_declared(item: Any, dump: Any) -> Any:
    """Pydantic shows a subclass as the base that was declared, so only that much is stored."""
    if type(item) in (list, tuple) and type(dump) is type(item) and len(item) == len(dump):
        return type(item)(map(_as_declared, item, dump))
    if type(item) is dict and type(dump) is dict and item.keys() == dump.keys():
        return {key: _as_declared(each, dump[key]) for key, each in item.items()}
    if is_model(type(item)) and type(dump) is dict:
        base: Any
        for base in filter(is_model, type(item).__mro__[:-2]):
            if set((keys := field_keys(base)).values()) == dump.keys():
                if base is type(item):
                    break
                fields = {name: getattr(item, name) for name in keys}
                return base.model_construct(item.model_fields_set & keys.keys(), **fields)
    return item


def _is_default(field: Any, item: Any) -> bool:
    with suppress(Exception):  # a factory may need other fields, and `==` may not give a bool
        default = _ABSENT if field.is_required() else field.get_default(call_default_factory=True)
        return bool(item == default)
    return False


def _is_secret(item: Any) -> bool:
    return hasattr(type(item), "get_secret_value")


def _is_tagged(data: Any, tag: str) -> bool:
    return isinstance(data, dict) and data.get("$") == tag
