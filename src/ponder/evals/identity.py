"""Fingerprint an agent, so that a stored trial is reused only for an unchanged agent.

The fingerprint covers settings, the user's code and the values that the code reads. It must be the
same in every process, so it omits memory addresses, caches and other libraries' private state.
"""

from __future__ import annotations

import dataclasses
import hashlib
import numbers
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Set
from datetime import date, time, timedelta
from enum import Enum
from functools import cache, partial
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from pydantic import BaseModel

from ponder.agent import Agent
from ponder.core.shape import Shape
from ponder.models.settings import Settings

MAX_DEPTH = 60

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_VALUES = (str, bytes, numbers.Number, type(None), date, time, timedelta, Enum, PurePath)
_CONNECTION = {"api_key", "headers", "timeout", "retries", "concurrency", "requests_per_minute"}
_CHANGING = {"signature", "requests", "_load", "_last_turn", "_turns", "_prompt"}
_CHANGING |= {"_versions", "_results", "_flights", "_is_outlined"}
_WORKING_COPIES = {"ponder.toolkits.data.database.Database", "ponder.toolkits.sql.catalog.Catalog"}


def fingerprint(*values: Any) -> str:
    """Return a short hash of the values and of Ponder's own source."""
    return _Walk().digest([_source(), *values])[:16]


class _Walk:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[Any, str]] = {}  # holds each value, so that no id is reused

    def digest(self, value: Any, depth: int = 0) -> str:
        if isinstance(value, _VALUES):
            return repr(value)
        if id(value) not in self._seen and depth < MAX_DEPTH:
            self._seen[id(value)] = value, "cycle"
            parts = [self.digest(part, depth + 1) for part in _parts(value)]
            parts = sorted(parts) if isinstance(value, Set) else parts
            self._seen[id(value)] = value, _hash(ascii([type(value).__name__, *parts]).encode())
        return self._seen.get(id(value), (value, "deep"))[1]


def _parts(value: Any) -> list[Any]:
    match value:
        case dict():
            return list(value.items())
        case list() | tuple() | set() | frozenset():
            return list(value)
        case Agent():
            return [value.spec]
        case Shape():
            return [value.schema]
        case re.Pattern():
            return [value.pattern, value.flags]
        case partial():
            return [value.func, value.args, value.keywords]
        case MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case FunctionType():
            return _function(value)
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case ModuleType():
            return [value.__name__]
        case type():
            return _class(value)
    return [type(value), _attributes(value), getattr(value, "__dict__", {}).get("__wrapped__")]


def _function(function: FunctionType) -> list[Any]:
    closed = []
    for cell in function.__closure__ or ():
        try:
            closed.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            continue
    parts = [function.__code__, function.__defaults__, function.__kwdefaults__, closed]
    if _owner(function.__globals__.get("__name__")) != "user":
        return parts
    names = list(dict.fromkeys(_names(function.__code__)))
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [m for m in used if isinstance(m, ModuleType) and _owner(m.__name__) == "user"]
    return [*parts, used, [vars(module).get(name) for module in modules for name in names]]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _class(kind: type) -> list[Any]:
    own = [vars(base) for base in kind.__mro__ if _owner(base.__module__) == "user"]
    members = (item for each in own for item in each.items())
    return [kind.__qualname__, [v for k, v in members if k[0] != "_" or type(v) is FunctionType]]


def _attributes(value: Any) -> Mapping[str, Any]:
    kind, found = type(value), dict(getattr(value, "__dict__", {}))
    if _owner(kind.__module__) == "library":
        kinds = (*_VALUES, tuple, list, dict) if isinstance(value, BaseModel) else (*_VALUES, tuple)
        return {k: v for k, v in found.items() if str(k)[0] != "_" and isinstance(v, kinds)}
    if f"{kind.__module__}.{kind.__name__}" in _WORKING_COPIES:
        return {}
    found |= {name: getattr(value, name, None) for name in getattr(kind, "__slots__", ())}
    if dataclasses.is_dataclass(value):
        found = {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value) if f.init}
    if not any(_owner(base.__module__) == "ponder" for base in kind.__mro__):
        return found
    left_out = _CHANGING | _CONNECTION if isinstance(value, Settings) else _CHANGING
    return {k: v for k, v in found.items() if k not in left_out} | _tables(value)


def _tables(value: Any) -> dict[str, Any]:
    """Hash a data toolkit's loaded cells, since the toolkit does not keep its files' paths."""
    module = sys.modules.get("ponder.toolkits.data.toolkit")  # importing it would need its extra
    if not (module and isinstance(value, module.DataToolkit)):
        return {}
    return {"cells": value._digest()}


@cache
def _owner(module: str | None) -> str:
    if (module or "").partition(".")[0] == "ponder":
        return "ponder"
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    standard = (module or "").partition(".")[0] in sys.stdlib_module_names and not file
    return "library" if standard or file.startswith(_LIBRARIES) else "user"


@cache
def _source() -> str:
    """Hash Ponder's source, since its prompts and engines are part of every agent."""
    return _hash(b"".join(path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py"))))


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
