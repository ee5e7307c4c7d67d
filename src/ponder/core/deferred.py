"""A dataclass field whose value costs nothing until it is read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar, cast

T = TypeVar("T")


class Deferred(Generic[T]):
    """Takes a value, or a function that the first read calls for it. `default` is such a one."""

    def __init__(self, default: Callable[[], T]) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: object, value: T | Callable[[], T]) -> None:
        # A dataclass passes a field's default, which is this descriptor, when it is given no value.
        vars(instance)[self._name] = self._default if isinstance(value, Deferred) else value

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return cast(T, self)
        values = vars(instance)
        if callable(value := values[self._name]):
            values[self._name] = value()
        return cast(T, values[self._name])
