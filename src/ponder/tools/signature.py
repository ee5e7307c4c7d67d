"""Reading a function's signature and docstring, to describe it to a model as a tool."""

from __future__ import annotations

import functools
import inspect
import re
import typing
import warnings
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import UnionType
from typing import Annotated, Any, Generic, TypeVar

from ponder.core.errors import UsageError
from ponder.core.messages import Json
from ponder.core.schema import KINDS
from ponder.core.shape import Parameters, Scalars, Shape
from ponder.core.store import Store
from ponder.tools.live import Report

D = TypeVar("D")

_UNRESOLVED = (NameError, AttributeError, SyntaxError, TypeError)
_SPHINX = re.compile(r"^:(param|arg|return|raise)", re.MULTILINE)
_NUMPY = re.compile(r"^\w[\w ]*\n-{3,}$", re.MULTILINE)
_GOOGLE = re.compile(r"^(?=(?:Args|Arguments|Parameters|Params|Returns|Raises):\n )", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class ToolContext(Generic[D]):
    """What a tool may know about the call that it is serving.

    Give the tool a parameter of this type and the runtime fills it in. The model never sees it.
    """

    deps: D
    """What the run was given as `deps=`, such as a database client. It is never stored."""
    idempotency_key: str
    """The same for this call on every resume and retry, and different for every other call."""
    run_id: str
    """The id of the run that made the call."""
    agent: str
    """The name of the agent that made the call."""
    thread: str | None = None
    """The conversation that the run belongs to, if any."""
    user: str | None = None
    """Whom the run belongs to: what it was given as `user=`. No model can change it."""
    store: Store | None = field(default=None, repr=False, compare=False)
    """Where the run is kept."""
    undo_data: Json = field(default_factory=dict, repr=False, compare=False)
    """What a tool puts here is stored, for its undo to find here. No model sees it."""
    _trace: Callable[[str], Awaitable[list[str]]] | None = field(
        default=None, repr=False, compare=False, kw_only=True
    )

    _report: Report | None = field(default=None, repr=False, compare=False, kw_only=True)

    def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        """Tell the run's listeners, or an MCP client, how far the call has got."""
        if self._report:
            self._report(done, total, message)

    async def untrusted_words(self, text: str) -> list[str]:
        """The words, addresses and codes of a text that the run has only from untrusted text.

        Keep them with what a tool stores for later threads, and give them to `Run.attribute`.
        """
        return await self._trace(text) if self._trace else []


USER: ContextVar[str | None] = ContextVar("user", default=None)
"""The user of the run that is calling, for a wrapper of a tool that takes no `ToolContext`."""


class Signature:
    """A function's name, description, parameter schema and return type."""

    def __init__(self, function: Callable[..., Any], *, scoped: bool = False) -> None:
        """Read a function. A `scoped` one takes a `Run` first, which the model is not shown."""
        target = _unwrap(function)
        self.name: str = getattr(target, "__name__", type(target).__name__)
        self.description, notes = _read_docstring(_docstring(target))
        self.context = context_parameter(function)
        fixed = set(function.keywords if isinstance(function, functools.partial) else ())
        every = [p for p in _parameters(self.name, function) if p.name not in fixed]
        self.method = inspect.isfunction(target) and bool(every) and every[0].name == "self"
        """Whether the function is defined in a class, and has yet to be bound to an instance."""
        named = [p for p in every[self.method + scoped :] if p.kind is not p.VAR_KEYWORD]
        self.positional = [p.name for p in named if p.kind is p.POSITIONAL_ONLY]
        # Fields go by alias, so a parameter may be called `schema`, `json` or `_private`.
        names = {f"p{i}": p for i, p in enumerate(named) if p.name != self.context}
        self.names = [p.name for p in names.values()]
        hints = {key: _parameter_type(self.name, p, target) for key, p in names.items()}
        extra = "allow" if any(p.kind is p.VAR_KEYWORD for p in every) else "forbid"
        if extra == "forbid" and not fixed and all(map(_is_scalar, names.values(), hints.values())):
            shape: Shape = Scalars(_scalar_schema(names, hints, notes))
        else:
            shape = _any_parameters(self.name, names, hints, notes, extra, fixed)
        self.parameters = shape.schema
        self.validate = shape.validate
        """Turns a model's arguments into the function's, or raises a `ToolError`."""
        self.returns = returns = _return_shape(function, target)
        alike = (key for key in names if returns and hints[key] == returns.source)
        self.like_result = [names[key].name for key in alike]


def context_parameter(function: Callable[..., Any]) -> str | None:
    """Return the name of the parameter that takes a `ToolContext`, if there is one."""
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


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The description, and each parameter's, in the Google, NumPy or Sphinx style."""
    style = "sphinx" if _SPHINX.search(text) else "numpy" if _NUMPY.search(text) else "google"
    if style == "google" and ":\n" not in text:  # spares the import
        return text, {}
    import griffe

    # Griffe wants a blank line before a section, which people often leave out.
    docstring = griffe.Docstring("\n" + _GOOGLE.sub("\n", text))
    prose, notes = [], dict[str, str]()
    for section in docstring.parse(griffe.Parser(style), warnings=False):
        if section.kind == "text":
            prose.append(section.value.strip())
        elif section.kind == "admonition":
            prose.append(f"{section.title}: {section.value.description}")
        elif section.kind in ("parameters", "other parameters"):
            notes |= {p.name: " ".join(p.description.split()) for p in section.value}
    return "\n\n".join(filter(None, prose)), notes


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
    with suppress(*_UNRESOLVED):
        hint = _resolve(inspect.signature(function).return_annotation, target)
        if hint not in (Any, str, type(None)):
            return Shape(hint, restore_only=True)
    return None


def _is_scalar(parameter: inspect.Parameter, hint: Any) -> bool:
    default = parameter.default
    simple = default is parameter.empty or type(default) in (str, int, bool, type(None))
    return simple and hint in (str, int, float, bool)


def _scalar_schema(parameters: Json, hints: Json, notes: dict[str, str]) -> Json:
    """The schema that pydantic would write, with its keys in the same order."""
    fields = {}
    for key, parameter in parameters.items():
        field = {} if parameter.default is parameter.empty else {"default": parameter.default}
        field |= {"description": note} if (note := notes.get(parameter.name)) else {}
        fields[parameter.name] = field | {"type": KINDS[hints[key]]}
    schema: Json = {"additionalProperties": False, "properties": fields}
    if required := [name for name, field in fields.items() if "default" not in field]:
        schema["required"] = required
    return schema | {"type": "object"}


def _any_parameters(
    name: str, parameters: Json, hints: Json, notes: dict[str, str], extra: str, fixed: set[str]
) -> Parameters:
    fields = {key: _field(p, hints[key], notes.get(p.name)) for key, p in parameters.items()}
    shown = {p.name: _alias(p, hints[key]) for key, p in parameters.items()}
    aliases = {own: alias for own, alias in shown.items() if own not in shown.values()}
    names = {key: p.name for key, p in parameters.items()}
    try:
        shape = Parameters(_model(name, fields, extra), names, aliases, fixed)
        _schema_of(shape)
    except UsageError as error:
        raise _blame(name, parameters, fields, error) from error
    return shape


def _alias(parameter: inspect.Parameter, hint: Any) -> str:
    """The name that a model knows a parameter by."""
    for item in (parameter.default, *reversed(getattr(hint, "__metadata__", ()))):
        alias = getattr(item, "validation_alias", None)
        for choice in getattr(alias, "choices", [alias]):
            if isinstance(choice, str):
                return choice
    return parameter.name


def _field(parameter: inspect.Parameter, hint: Any, note: str | None) -> tuple[Any, Any]:
    from pydantic import Field

    metadata = getattr(hint, "__metadata__", ())
    note = next((item for item in metadata if isinstance(item, str)), note)
    if note and not any(getattr(item, "description", None) for item in metadata):
        hint = Annotated[hint, Field(description=note)]
    default = ... if parameter.default is parameter.empty else parameter.default
    aliased = any(getattr(item, "validation_alias", None) for item in metadata)
    return hint if aliased else Annotated[hint, Field(alias=parameter.name)], default


def _model(name: str, fields: Json, extra: Any = "forbid") -> Any:
    from pydantic import PydanticUserError, create_model

    try:
        return create_model(name, __config__={"extra": extra, "allow_inf_nan": False}, **fields)
    except PydanticUserError as error:
        raise UsageError(f"Tool {name}: {error.message}") from error


def _schema_of(shape: Shape) -> Json:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Default value .* is not JSON serializable")
        return shape.schema


def _blame(name: str, parameters: Json, fields: Json, error: UsageError) -> UsageError:
    """Find the parameter that has no schema, so that the error can name it."""
    for key, each in fields.items():
        try:
            _schema_of(Shape(_model(name, {key: each})))
        except UsageError as cause:
            if "typing_extensions" in str(cause):  # a TypedDict, on Python 3.11
                return cause
            return UsageError(
                f"Tool {name}: a model can't write the parameter `{parameters[key]}`. "
                "Use a type that JSON can carry, or pass it in `deps` and take a ToolContext."
            )
    return error
