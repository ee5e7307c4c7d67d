"""Rebuilding a stored value as the Python type that it had.

The value was validated before it was stored, and a validator may change what it is given. So
objects are put together field by field here, and their validators do not run again.
"""

from __future__ import annotations

import copy
import dataclasses
import inspect
import typing
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, get_args, get_origin
from uuid import UUID

from pydantic import TypeAdapter
from typing_extensions import is_typeddict

from ponder.core.artifacts import Artifact
from ponder.core.codec import CODEC, decode, dumps, encode, preserve
from ponder.core.frames import restore_frame
from ponder.core.hints import bare, field_hints, has_fields
from ponder.core.messages import Image, Json
from ponder.core.objects import field_keys, is_model, remember
from ponder.core.withheld import MASK, Masked, stand_in

_SCALARS = (NoneType, bool, int, float, str, bytes, Decimal, UUID, Image)
_SCALARS += (date, datetime, time, timedelta, Artifact)  # type: ignore[assignment]


class _Misfit(Exception):
    """The data is not a value of the type that was tried."""


class Restorer:
    """Rebuilds the values of one type annotation.

    It tries twice. The exact pass believes the class names in the data. The lax pass is for data
    without them: what older releases stored, or a dict that a hook gave in place of a model.
    """

    def __init__(self, hint: Any) -> None:
        self._hint = hint

    def restore(self, data: Any) -> Any:
        """Return the data as the annotated type if it fits, and otherwise as plain data."""
        if _tag(data) == "object" and data.get("unfit"):
            return self.guess(data["v"])
        with suppress(Exception):  # the tool has run, so no odd annotation may lose its result
            for lax in (False, True):
                with suppress(_Misfit):
                    return self._build(self._hint, data, lax)
            if _has_text(data) or not _has_tag(data, "object"):
                with suppress(_Misfit):
                    return _validated(self._hint, data)
            return self.guess(data)
        return decode(data)

    def guess(self, data: Any) -> Any:
        """Return plain data, but with objects of any class that the annotation mentions."""
        if isinstance(data, list):
            return [self.guess(item) for item in data]
        if isinstance(data, dict) and "$" not in data:
            return {key: self.guess(item) for key, item in data.items()}
        if _tag(data) in ("object", "tuple"):
            for kind in self._classes:
                with suppress(_Misfit):
                    return self._build(kind, data, False) if _named(kind, data) else _refuse()
        return decode(data)

    @cached_property
    def validates(self) -> bool:
        """Whether the annotation has a class with fields, a validator or a constraint in it."""
        return any(has_fields(each) or get_origin(each) is Annotated for each in self._parts)

    @cached_property
    def _classes(self) -> list[type]:
        found = (hint for hint in self._parts if isinstance(hint, type))
        return [k for k in found if issubclass(k, Enum) or (has_fields(k) and not is_typeddict(k))]

    @cached_property
    def _parts(self) -> list[Any]:
        seen, waiting = list[Any](), [self._hint]
        while waiting:
            if (hint := waiting.pop()) not in seen:
                seen.append(hint)
                waiting += [bare(hint), get_origin(hint), *get_args(hint)]
                waiting += field_hints(hint).values() if has_fields(hint) else ()
        return seen

    def _build(self, hint: Any, data: Any, lax: bool) -> Any:
        converted = any(hasattr(item, "func") for item in getattr(hint, "__metadata__", ()))
        hint = bare(hint)
        kind, parts = get_origin(hint) or hint, get_args(hint)
        if kind in (typing.Union, UnionType):
            return self._choose(parts, data, lax)
        if kind is Literal:
            return self._literal(parts, data, lax)
        if kind in (Any, object) or not isinstance(kind, type):
            return self.guess(data)
        if kind in _SCALARS:
            value = decode(data)
            if type(value) is kind and _tag(data) not in ("object", "text"):
                return value
            if converted and not (isinstance(value, dict) or _has_text(data)):
                return self.guess(data)  # its validator gave it another type
            return _validated(kind, data) if lax and not isinstance(value, bool) else _refuse()
        if hasattr(kind, "get_secret_value") and decode(data) in (MASK, repr(MASK.encode())):
            return _attempt(kind, Masked(MASK))
        if _tag(data) == "text" and "state" in data:
            return self._own(kind, data)
        if is_typeddict(kind):
            return self._typed_dict(hint, data, lax)
        if has_fields(kind) or issubclass(kind, Enum):
            return self._instance(hint, data, lax)
        if _tag(data) == "frame" and hasattr(kind, "iloc"):
            return _attempt(restore_frame, kind, data, decode)
        if issubclass(kind, Mapping):
            return self._mapping(kind, parts or (Any, Any), data, lax)
        builtin = kind.__module__.partition(".")[0] in ("builtins", "collections")
        if builtin and issubclass(kind, Iterable) and kind is not bytearray:
            return self._collection(kind, parts, data, lax)
        if issubclass(kind, _SCALARS):  # such as a subclass of str, which was stored as its base
            value = decode(data)
            for base in (str, int, float, bytes):
                if issubclass(kind, base) and type(value) is base:
                    return _attempt(base.__new__, kind, value)
        return _validated(hint, data)  # paths, URLs and the like, which are stored as text

    def _own(self, declared: type, data: Json) -> Any:
        """An object of a user's plain class, from its attributes."""
        named = (each for each in _family(declared) if each.__name__ == data["type"])
        value = _attempt(object.__new__, next(named, None))
        for name, item in data["state"].items():
            _attempt(object.__setattr__, value, name, self.guess(item))
        return value

    def _choose(self, options: tuple[Any, ...], data: Any, lax: bool) -> Any:
        def likelihood(option: Any) -> tuple[bool, int]:
            """A scalar's own type comes first; then, the class that has the most of its keys."""
            option, keys = bare(option), decode(data) if lax else None
            if not (isinstance(keys, dict) and has_fields(option)):
                return option not in _SCALARS, 0
            return True, len(keys.keys() ^ field_hints(option).keys())

        for is_lax in (False, True)[: 1 + lax]:
            for option in sorted(options, key=likelihood):
                with suppress(_Misfit):
                    return self._build(option, data, is_lax)
        raise _Misfit

    def _literal(self, options: tuple[Any, ...], data: Any, lax: bool) -> Any:
        for option in options:
            with suppress(_Misfit):
                if self._build(type(option), data, lax and isinstance(option, Enum)) == option:
                    return option
        raise _Misfit

    def _collection(self, kind: Any, parts: tuple[Any, ...], data: Any, lax: bool) -> Any:
        tag = _tag(data)
        items = data["v"] if tag in ("set", "tuple") else data
        if not isinstance(items, list) or (not lax and (tag == "set") != issubclass(kind, Set)):
            raise _Misfit
        hints = [parts[0] if parts else Any] * len(items)
        if kind is tuple and parts and parts[-1] is not ...:
            hints = list(parts) if len(parts) == len(items) else _refuse()
        if tag == "tuple" and kind is not list and not parts:
            return self.guess(data)
        if inspect.isabstract(kind):
            kind = set if issubclass(kind, Set) else list
        return _attempt(kind, [self._build(h, i, lax) for h, i in zip(hints, items, strict=True)])

    def _mapping(self, kind: Any, parts: tuple[Any, ...], data: Any, lax: bool) -> Any:
        key_hint, item_hint = (*parts, Any)[:2]
        pairs = [
            (self._build(key_hint, key, lax), self._build(item_hint, item, lax))
            for key, item in _pairs(data, lax)
        ]
        value = _attempt(dict, pairs)
        if kind is defaultdict:
            empty = _attempt(lambda: _adapter(defaultdict[Any, item_hint]).validate_python({}))  # type: ignore[valid-type]
            return defaultdict(empty.default_factory, value)
        return value if inspect.isabstract(kind) else _attempt(kind, value)

    def _typed_dict(self, hint: Any, data: Any, lax: bool) -> Any:
        hints, pairs = field_hints(hint), _attempt(dict, _pairs(data, lax))
        if not (get_origin(hint) or hint).__required_keys__ <= pairs.keys():
            raise _Misfit
        return {key: self._build(hints.get(key, Any), item, lax) for key, item in pairs.items()}

    def _instance(self, hint: Any, data: Any, lax: bool) -> Any:
        declared = get_origin(hint) or hint
        named = _named(declared, data)
        if named is None and not lax:
            raise _Misfit
        kind, lax = named or declared, named is None
        hint = hint if kind is declared else kind
        shown = data["v"] if _tag(data) in ("object", "tuple") else data
        if issubclass(kind, Enum):
            members = (m for m in kind if dumps(encode(m)) == dumps(encode(decode(shown))))
            return _attempt(kind, next(members, decode(shown)))
        if issubclass(kind, tuple):
            hints = field_hints(hint).values()
            if not isinstance(shown, list) or len(shown) != len(hints):
                raise _Misfit
            pairs = zip(hints, shown, strict=True)
            return tuple.__new__(kind, [self._field(each, item, lax) for each, item in pairs])
        if not lax:
            return self._object(hint, data, shown, lax)
        value = self._object(hint, {"derived": True}, shown, lax)
        # Older releases stored only a serializer's output, and it takes validators to undo that.
        with suppress(Exception):
            if encode(value) != data and encode(again := _validated(hint, data)) == data:
                return again
        return value

    def _field(self, hint: Any, data: Any, lax: bool) -> Any:
        try:
            return self._build(hint, data, lax)
        except _Misfit:
            if lax or _has_text(data):
                raise
            return self.guess(data)  # a validator may leave a field with another type

    def _object(self, hint: Any, stored: Json, shown: Any, lax: bool) -> Any:
        kind, hints = get_origin(hint) or hint, field_hints(hint)
        keys, state, values = field_keys(kind), stored.get("state", {}), {}
        if getattr(kind, "__pydantic_root_model__", False):
            rest = {"root": shown}
        else:
            rest = _attempt(dict, _pairs(shown, lax)) if lax or isinstance(shown, dict) else {}
        for name, key in keys.items():
            key = key if key in rest else name
            if name in stored.get("hidden", ()):
                values[name] = stand_in(f"{kind.__name__}.{name}", decode(rest.pop(key, None)))
                continue
            if name not in state and key not in rest:
                continue
            written = rest.pop(key, None)
            try:
                values[name] = self._field(hints.get(name, Any), state.get(name, written), lax)
            except _Misfit:
                whole = stored if "v" in stored else shown
                values[name] = _validated_field(hint, name, written, whole)
                _same_text(values[name], state.get(name, written))
        extra = {k: self.guess(v) for k, v in rest.items() if k not in stored.get("computed", ())}
        if lax and extra and getattr(kind, "model_config", {}).get("extra") == "forbid":
            raise _Misfit
        value = _assemble(kind, values, extra, stored)
        if "hidden" in stored:
            remember(value, stored, CODEC)
        return value


def _assemble(kind: Any, values: Json, extra: Json, stored: Json) -> Any:
    """Make an instance that has exactly these fields, without calling its constructor."""
    given, value = set(values) - set(stored.get("unset", ())), object.__new__(kind)
    derived = stored.get("derived", False)
    if is_model(kind):
        for name, field in kind.model_fields.items():
            if name not in values and field.is_required():
                raise _Misfit
            if name not in values:
                values[name] = field.get_default(call_default_factory=True, validated_data=values)
        object.__setattr__(value, "__dict__", {name: values[name] for name in kind.model_fields})
        extras = extra if kind.model_config.get("extra") == "allow" else None
        object.__setattr__(value, "__pydantic_fields_set__", given | set(extras or ()))
        if not kind.__pydantic_root_model__:
            object.__setattr__(value, "__pydantic_extra__", extras)
            object.__setattr__(value, "__pydantic_private__", None)
        derived = ("v" in stored and derived) or bool(kind.__private_attributes__)
    else:
        for field in dataclasses.fields(kind):
            if field.name in values:
                object.__setattr__(value, field.name, values[field.name])
                continue
            derived |= not field.init
            if field.default_factory is not dataclasses.MISSING:
                object.__setattr__(value, field.name, field.default_factory())
            elif field.default is not dataclasses.MISSING:
                object.__setattr__(value, field.name, field.default)
            elif field.init:
                raise _Misfit
    if derived:
        _derive(value, values)
    return value


def _derive(value: Any, values: Json) -> None:
    """Private attributes are never stored, so let the class's own code set them on a copy."""
    kind, twin = type(value), copy.deepcopy(value)
    steps: list[Any] = [
        lambda: twin.model_post_init(None) if is_model(kind) else twin.__post_init__()
    ]
    if decorators := getattr(kind, "__pydantic_decorators__", None):
        after = (d for d in decorators.model_validators.values() if d.info.mode == "after")
        steps += [getattr(twin, each.cls_var_name) for each in after]
    for step in steps:
        with suppress(Exception):
            step()
    names = {*getattr(twin, "__dict__", ()), *getattr(kind, "__dataclass_fields__", ())}
    for name in (names | {"__pydantic_private__"}) - values.keys():
        with suppress(AttributeError):
            object.__setattr__(value, name, getattr(twin, name))


def _named(kind: type, data: Any) -> Any:
    """The class that the data names, if that is `kind` or one of its subclasses."""
    if _tag(data) not in ("object", "tuple"):
        return None
    return next((each for each in _family(kind) if each.__name__ == data["type"]), None)


def _family(kind: type) -> Iterator[type]:
    yield kind
    children: list[type] = kind.__subclasses__()
    for child in reversed(children):
        yield from _family(child)


def _pairs(data: Any, lax: bool) -> Any:
    if _tag(data) == "object" and lax:
        return _pairs(data["v"], lax)
    if _tag(data) == "map":
        return data["v"]
    return data.items() if isinstance(data, dict) and "$" not in data else _refuse()


def _tag(data: Any) -> str | None:
    return data.get("$") if isinstance(data, dict) else None


def _has_tag(data: Any, tag: str) -> bool:
    items = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    return _tag(data) == tag or any(_has_tag(item, tag) for item in items)


def _has_text(data: Any) -> bool:
    """Whether it holds an object that could be stored only as its `str()`."""
    return _has_tag(data, "text")


def _validated(hint: Any, data: Any) -> Any:
    """Build a value with its validators, where there is no other way to."""
    value = decode(data)
    if _tag(data) == "object" and "computed" in data:
        value = {key: item for key, item in value.items() if key not in data["computed"]}
    built = _attempt(lambda: _adapter(hint).validate_python(value, strict=False, by_name=True))
    _same_text(built, data)
    return built


def _same_text(value: Any, data: Any) -> None:
    """Refuse a value that was rebuilt from its `str()` if a validator has converted it again."""
    if _has_text(data) and encode(decode(_attempt(preserve, value))) != encode(decode(data)):
        raise _Misfit


def _validated_field(hint: Any, name: str, item: Any, whole: Any) -> Any:
    """Build a field that only a validator can make: one in its annotation, or else its class's."""
    with suppress(_Misfit, AttributeError):
        return _validated(hint.__pydantic_fields__[name].rebuild_annotation(), item)
    return getattr(_validated(hint, whole), name)


def _adapter(hint: Any) -> TypeAdapter[Any]:
    try:
        return _cached_adapter(hint)
    except TypeError:  # its metadata can't be hashed
        return TypeAdapter(hint)


_cached_adapter = lru_cache(maxsize=256)(TypeAdapter)


def _attempt(function: Any, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:  # users' constructors and validators may raise anything
        raise _Misfit from error


def _refuse() -> typing.NoReturn:
    raise _Misfit
