"""What a function's signature says about it."""

from __future__ import annotations

import functools
import inspect
import re
import typing
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, Generic, TypeVar

from pydantic import ConfigDict, Field, PydanticUserError, create_model

from ponder.core.errors import ToolError, UsageError
from ponder.core.messages import Json
from ponder.core.shape import Shape
from ponder.tools.docstrings import read_docstring

D = TypeVar("D")

_UNRESOLVED = (NameError, AttributeError, SyntaxError, TypeError)


@dataclass(frozen=True, slots=True)
class ToolContext(Generic[D]):
    """Given to a tool that has a parameter of this type. The model never sees it."""

    deps: D
    idempotency_key: str
    """The same for this call on every resume and retry, and different for every other call."""
    run_id: str
    agent: str
    thread: str | None = None


class Signature:
    """A function's parameters as a schema, and the way back from arguments to a call."""

    def __init__(self, function: Callable[..., Any], *, scoped: bool = False) -> None:
        """A `scoped` function takes a `Run` first, which is none of the model's business."""
        target = _unwrap(function)
        self.name: str = getattr(target, "__name__", type(target).__name__)
        self.description, notes = read_docstring(_docstring(target))
        self.context = context_parameter(function)
        self._fixed = set(function.keywords if isinstance(function, functools.partial) else ())
        every = [p for p in _parameters(self.name, function) if p.name not in self._fixed]
        self.method = inspect.isfunction(target) and bool(every) and every[0].name == "self"
        """Whether the function is defined in a class, and has yet to be bound to an instance."""
        named = [p for p in every[self.method + scoped :] if p.kind is not p.VAR_KEYWORD]
        self.positional = [p.name for p in named if p.kind is p.POSITIONAL_ONLY]
        # Fields go by alias, so a parameter may be called `schema`, `json` or `_private`.
        self._names = {f"p{i}": p for i, p in enumerate(named) if p.name != self.context}
        fields: dict[str, Any] = {
            key: _field(p, _parameter_type(self.name, p, target), notes.get(p.name))
            for key, p in self._names.items()
        }
        open_ended = any(p.kind is p.VAR_KEYWORD for p in every)
        # NaN is neither above nor below any amount, so it would slip past an approval predicate.
        config = ConfigDict(extra="allow" if open_ended else "forbid", allow_inf_nan=False)
        try:
            self._shape, self.parameters = _build(self.name, fields, config)
        except UsageError as error:
            raise self._blame(fields, error) from error
        self.returns = _return_shape(function, target)

    def validate(self, arguments: Json) -> Json:
        if taken := sorted(self._fixed & arguments.keys()):
            raise ToolError(f"{taken[0]}: There is no such parameter")
        valid = self._shape.validate(arguments)
        named = {p.name: getattr(valid, key) for key, p in self._names.items()}
        return named | (valid.model_extra or {})

    def _blame(self, fields: dict[str, Any], error: UsageError) -> UsageError:
        for key, field in fields.items():
            try:
                _build(self.name, {key: field}, ConfigDict())
            except UsageError as cause:
                if "typing_extensions" in str(cause):  # a TypedDict, on Python 3.11
                    return cause
                return UsageError(
                    f"Tool {self.name}: a model can't write the parameter `{self._names[key]}`. "
                    "Use a type that JSON can carry, or pass it in `deps` and take a ToolContext."
                )
        return error


def context_parameter(function: Callable[..., Any]) -> str | None:
    """The name of the parameter that takes a `ToolContext`, if there is one."""
    with suppress(ValueError):  # some built-in functions have no signature
        for parameter in inspect.signature(function).parameters.values():
            try:
                found = _is_context(_resolve(parameter.annotation, _unwrap(function)))
            except _UNRESOLVED:  # its type may be imported only for checkers
                found = bool(re.match(r"(\w+\.)*ToolContext\b", str(parameter.annotation)))
            if found:
                return parameter.name
    return None


def _is_context(hint: Any) -> bool:
    origin = typing.get_origin(hint) or hint
    if origin in (Annotated, typing.Union, UnionType):
        return any(map(_is_context, typing.get_args(hint)))
    return origin is ToolContext


def _unwrap(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def _docstring(target: Any) -> str:
    """For a callable object, its class's, or else its `__call__` method's."""
    if inspect.isroutine(target) or target.__doc__:
        return inspect.getdoc(target) or ""
    return inspect.cleandoc(target.__call__.__doc__ or "")


def _parameters(name: str, function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        found = list(inspect.signature(function).parameters.values())
    except ValueError as error:
        raise UsageError(f"Tool {name} has no signature. Wrap it in a typed function.") from error
    if any(p.kind is p.VAR_POSITIONAL for p in found):
        raise UsageError(f"Tool {name}: a model can't fill *args. Take a list instead.")
    return found


def _resolve(hint: Any, target: Any) -> Any:
    """One annotation at a time, so that one which can't be resolved spoils no other."""
    if hint is inspect.Parameter.empty:
        return Any
    function = inspect.unwrap(target)
    function = function if inspect.isroutine(function) else type(function).__call__
    holder = type("holder", (), {"__annotations__": {"hint": hint}})
    scope = getattr(function, "__globals__", {})
    return typing.get_type_hints(holder, scope, {}, include_extras=True)["hint"]


def _parameter_type(name: str, parameter: inspect.Parameter, target: Any) -> Any:
    try:
        return _resolve(parameter.annotation, target)
    except _UNRESOLVED as error:
        raise UsageError(
            f"Tool {name}: the type of `{parameter.name}` can't be resolved ({error}). "
            "Define or import it at the top level of the module."
        ) from error


def _return_shape(function: Callable[..., Any], target: Any) -> Shape | None:
    with suppress(UsageError, *_UNRESOLVED):  # any value can be stored, so any type is allowed
        hint = _resolve(inspect.signature(function).return_annotation, target)
        if hint not in (Any, str, type(None)):
            return Shape(hint)
    return None


def _field(parameter: inspect.Parameter, hint: Any, note: str | None) -> tuple[Any, Any]:
    metadata = getattr(hint, "__metadata__", ())
    note = next((item for item in metadata if isinstance(item, str)), note)
    if note and not any(getattr(item, "description", None) for item in metadata):
        hint = Annotated[hint, Field(description=note)]
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[hint, Field(alias=parameter.name)], default


def _build(name: str, fields: dict[str, Any], config: ConfigDict) -> tuple[Shape, Json]:
    try:
        shape = Shape(create_model(name, __config__=config, **fields))
    except PydanticUserError as error:
        raise UsageError(f"Tool {name}: {error.message}") from error
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Default value .* is not JSON serializable")
        return shape, shape.schema
