"""What a function's signature and docstring say about it."""

from __future__ import annotations

import functools
import inspect
import typing
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from pydantic import ConfigDict, Field, PydanticUserError, create_model

from ponder.core.errors import UsageError
from ponder.core.messages import Json
from ponder.core.shape import Shape

D = TypeVar("D")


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

    def __init__(self, function: Callable[..., Any]) -> None:
        target = _unwrap(function)
        self.name: str = getattr(target, "__name__", type(target).__name__)
        self.description, notes = _read_docstring(inspect.getdoc(target) or "")
        hints = _hints(self.name, target)
        fixed = function.keywords if isinstance(function, functools.partial) else ()
        every = [p for p in inspect.signature(function).parameters.values() if p.name not in fixed]
        if any(p.kind is p.VAR_POSITIONAL for p in every):
            raise UsageError(f"Tool {self.name}: a model can't fill *args. Take a list instead.")
        named = [p for p in every if p.kind is not p.VAR_KEYWORD]
        self.positional = [p.name for p in named if p.kind is p.POSITIONAL_ONLY]
        self.context = context_parameter(function)
        # Fields go by alias, so a parameter may be called `schema`, `json` or `_private`.
        self._names = {f"p{i}": p for i, p in enumerate(named) if p.name != self.context}
        fields: dict[str, Any] = {
            key: _field(p, hints.get(p.name, Any), notes.get(p.name))
            for key, p in self._names.items()
        }
        config = ConfigDict(extra="forbid" if named == every else "allow")
        try:
            self._shape, self.parameters = _build(self.name, fields, config)
        except UsageError as error:
            raise self._blame(fields, error) from error
        self.returns: Shape | None = None
        if hints.get("return", Any) not in (Any, str, type(None)):
            with suppress(UsageError):  # any value can be stored, so any return type is allowed
                self.returns = Shape(hints["return"])

    def validate(self, arguments: Json) -> Json:
        valid = self._shape.validate(arguments)
        named = {p.name: getattr(valid, key) for key, p in self._names.items()}
        return named | (valid.model_extra or {})

    def _blame(self, fields: dict[str, Any], error: UsageError) -> UsageError:
        for key, field in fields.items():
            try:
                _build(self.name, {key: field}, ConfigDict())
            except UsageError:
                return UsageError(
                    f"Tool {self.name}: a model can't write the parameter `{self._names[key]}`. "
                    "Use a type that JSON can carry, or pass it in `deps` and take a ToolContext."
                )
        return error


def context_parameter(function: Callable[..., Any]) -> str | None:
    """The name of the parameter that takes a `ToolContext`, if there is one."""
    with suppress(ValueError):  # some built-in functions have no signature
        for parameter in inspect.signature(function).parameters.values():
            hint = parameter.annotation
            if isinstance(hint, str) and hint.partition("[")[0].endswith("ToolContext"):
                return parameter.name
            if (typing.get_origin(hint) or hint) is ToolContext:
                return parameter.name
    return None


def _unwrap(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def _hints(name: str, target: Any) -> dict[str, Any]:
    function = target if inspect.isroutine(target) else type(target).__call__
    written = dict(getattr(function, "__annotations__", {}))
    written.pop(context_parameter(target), None)  # its type may be imported only for checkers
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    hints: dict[str, Any] = {}
    for key, hint in written.items():
        holder = type("holder", (), {"__annotations__": {key: hint}})
        try:
            hints |= typing.get_type_hints(holder, scope, {}, include_extras=True)
        except NameError as error:
            if key != "return":
                raise UsageError(
                    f"Tool {name}: the type of `{key}` can't be resolved ({error}). "
                    "Define or import it at the top level of the module."
                ) from error
    return hints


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


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The description, and each parameter's, from a Google, NumPy or Sphinx docstring."""
    if "\n" not in text:  # spares the import
        return text, {}
    import griffe

    style = "sphinx" if "\n:" in text else "numpy" if "\n---" in text else "google"
    # Griffe wants a blank line before a section, which people often leave out.
    text = text.replace("\nArgs:\n", "\n\nArgs:\n")
    prose, notes = [], dict[str, str]()
    for section in griffe.Docstring(text).parse(griffe.Parser(style), warnings=False):
        if section.kind == "text":
            prose.append(section.value.strip())
        elif section.kind == "admonition":
            prose.append(f"{section.title}: {section.value.description}")
        elif section.kind in ("parameters", "other parameters"):
            notes |= {p.name: " ".join(p.description.split()) for p in section.value}
    return "\n\n".join(prose), notes
