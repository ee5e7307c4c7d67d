"""Reading type annotations: what is under an alias, and the types of a class's fields."""

from __future__ import annotations

import dataclasses
import typing
from contextlib import suppress
from functools import lru_cache
from types import NoneType
from typing import Annotated, Any, TypeVar, get_args, get_origin

from typing_extensions import is_typeddict

from ponder.core.messages import Image, Json
from ponder.core.objects import is_model

_QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Final")


def bare(hint: Any) -> Any:
    """The type under an alias, a `NewType`, a type variable or `Annotated`."""
    origin = get_origin(hint)
    if origin is Annotated or getattr(origin, "_name", None) in _QUALIFIERS:
        return bare(get_args(hint)[0])
    if type(alias := origin or hint).__name__ == "TypeAliasType":
        scope = {"__annotations__": {"value": alias.__value__}, "__module__": alias.__module__}
        with suppress(NameError):
            names = {alias.__name__: alias}
            target = typing.get_type_hints(type("Alias", (), scope), localns=names)["value"]
            return bare(_filled(target, alias.__type_params__, get_args(hint)))
    if isinstance(hint, typing.NewType):
        return bare(hint.__supertype__)
    if isinstance(hint, TypeVar):
        return bare(hint.__bound__ or Any)
    return NoneType if hint is None else hint


def _filled(hint: Any, variables: tuple[Any, ...], types: tuple[Any, ...]) -> Any:
    known = dict(zip(variables, types, strict=False))
    if isinstance(hint, TypeVar):
        return known.get(hint, hint)
    inner = getattr(hint, "__parameters__", ()) if known and get_origin(hint) else ()
    return hint[tuple(known.get(each, each) for each in inner)] if inner else hint


def has_fields(kind: Any) -> bool:
    """Whether a class is a model, a dataclass, a named tuple or a typed dict."""
    if not isinstance(kind, type) or kind is Image:
        return False
    named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    return named_tuple or is_model(kind) or is_typeddict(kind) or dataclasses.is_dataclass(kind)


def field_hints(hint: Any) -> Json:
    """The types of a class's fields, with those of a generic class filled in."""
    kind = get_origin(hint) or hint
    hints = _class_hints(kind)
    if kind is hint:
        return hints
    variables = getattr(kind, "__parameters__", ())
    return {name: _filled(each, variables, get_args(hint)) for name, each in hints.items()}


@lru_cache(maxsize=512)
def _class_hints(kind: Any) -> Json:
    if is_model(kind):
        fields = getattr(kind, "__pydantic_fields__", {})
        return {name: field.annotation for name, field in fields.items()}
    try:
        hints = typing.get_type_hints(kind, localns={kind.__name__: kind})
    except (NameError, TypeError):  # it names a class that is local to some function
        hints = dict(kind.__annotations__)
    return {name: hints.get(name, Any) for name in getattr(kind, "_fields", hints)}
