"""A tool: a function, its schema, and the terms on which a model may call it."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import inspect
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import cache, cached_property, partial
from types import MethodType
from typing import Any, Generic, Literal, TypedDict, Unpack, overload

from typing_extensions import ParamSpec, TypeVar

from ponder.core.codec import decode
from ponder.core.errors import ToolError, UsageError
from ponder.core.messages import Json, ToolSpec
from ponder.core.schema import sketch_fields
from ponder.core.shape import Shape
from ponder.tools.signature import Signature, ToolContext, context_parameter
from ponder.tools.undo import Reversal

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any)


class ToolOptions(TypedDict, total=False):
    """The keyword arguments of `tool` and `Tool.replace`. `Tool` describes each."""

    name: str
    description: str
    approval: bool | Callable[..., bool]
    approver: Literal["staff", "user"]
    public: bool
    repeatable: bool
    writes: bool | None
    undo: Callable[..., Any] | None
    on_repeat: Literal["refuse", "ask", "run"]
    timeout: float | None
    category: str | None
    shortcut_for: str | None
    worded: tuple[str, ...]
    untrusted: bool | tuple[str, ...]
    allow_untrusted: bool | tuple[str, ...]
    scoped: bool


@dataclass(frozen=True, eq=False)
class Tool(Generic[P, R]):
    """A function that a model can call, with its schema and the terms on which it runs.

    Make one from a name, a JSON Schema and a callable, or from a typed function with `tool`.
    The function gets its arguments by keyword. If it returns an object with a `for_model()`
    method, the model reads that method's text; otherwise it reads the value as JSON.
    """

    name: str
    parameters: Json = field(repr=False)
    function: Callable[P, R] = field(repr=False)
    description: str = ""
    _: KW_ONLY
    approval: bool | Callable[..., bool] = False
    """Whether a person must approve each call; or a function of the arguments that decides."""
    approver: Literal["staff", "user"] = "staff"
    """Whether the run's own user may give that approval, as when they confirm their booking."""
    public: bool = False
    """Whether a customer's chat client is sent each call's arguments and result, as for a card or
    a chart. Otherwise it learns only the tool's name, and whether the call succeeded."""
    repeatable: bool = False
    """Whether running a call twice is harmless. Only then is it run again after a crash."""
    writes: bool | None = None
    """Whether a repeatable tool changes something, so that a dry run must not make its calls."""
    undo: Callable[..., Any] | None = field(default=None, repr=False)
    """Reverses a call. It takes, by name, any of the call's arguments and its `result`."""
    on_repeat: Literal["refuse", "ask", "run"] = "refuse"
    """What happens when a run makes a call again that has succeeded, unless it is `repeatable`:
    the model is reminded of the first result, a person is asked, or the tool runs again."""
    timeout: float | None = 300
    """Seconds. A tool that is not repeatable then pauses the run, since it may have had effect."""
    category: str | None = None
    """A label of your own, by which a `HumanGate` or a `ToolRegistry` can select tools."""
    shortcut_for: str | None = None
    """The name of a tool that can do all that this one can. A model whose profile has
    `hide_shortcuts` is shown only that one, since each further choice costs it accuracy."""
    worded: tuple[str, ...] = ()
    """The parameters that a model words itself, such as a title. The check for made-up arguments
    leaves them alone, and only the addresses and codes in them count as untrusted."""
    untrusted: bool | tuple[str, ...] = False
    """Whether its results hold text that strangers wrote, such as an email; or the fields that do.
    A side effect with an argument that came only from such text waits for a person."""
    allow_untrusted: bool | tuple[str, ...] = False
    """The parameters that may take a value from untrusted text without asking, or True for all."""
    scoped: bool = False
    """The function is async and takes a `Run` first. Its effects are journaled one by one, as an
    engine's are, so it can pause; `repeatable` and `timeout` are for those effects to settle."""
    signature: Signature | None = field(default=None, repr=False)
    options_for: Callable[[Json], ToolOptions] | None = field(default=None, repr=False)
    """Set by Ponder on a tool whose calls differ in kind, such as one that both reads and writes.
    It takes a call's validated arguments, and returns the options that differ for that call."""
    role: Literal["engine", "handoff", "question", "search"] | None = field(
        default=None, repr=False
    )
    """Set by Ponder on its own tools, which have no effect outside the run: `allow` need not
    name an engine's, and `HumanGate()` asks about neither those nor a question to a person."""

    def __post_init__(self) -> None:
        named = isinstance(self.name, str) and self.name
        if not (named and isinstance(self.parameters, Mapping) and callable(self.function)):
            raise UsageError("A tool needs a name, a JSON Schema and a callable, in that order.")
        if self.timeout is not None and self.timeout <= 0:
            raise UsageError(f"Tool {self.name}: timeout must be above 0, or None for no limit.")
        if self.on_repeat not in ("refuse", "ask", "run"):
            raise UsageError(f'Tool {self.name}: on_repeat is "refuse", "ask" or "run".')
        if self.approver not in ("staff", "user"):
            raise UsageError(f'Tool {self.name}: approver is "staff" or "user".')
        if self.repeatable and self.on_repeat == "ask":
            raise UsageError(f"Tool {self.name}: a repeatable tool runs again without asking.")
        if not isinstance(self.untrusted, bool | tuple | list):
            raise UsageError(f"Tool {self.name}: untrusted= is True, False or a tuple of fields.")
        if self.shortcut_for == self.name:
            raise UsageError(f"Tool {self.name}: shortcut_for must name another tool.")
        if self.writes is False and (self.undo or not self.repeatable):
            raise UsageError(f"Tool {self.name}: writes=False is for a repeatable read.")
        if self.scoped and (self.undo or self.writes):
            raise UsageError(f"Tool {self.name}: a scoped tool writes only through other tools.")
        _ = self.spec, self.reversal  # a mistake in either is reported where the tool is defined

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function directly, as if it were not a tool."""
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., R]:
        """A tool that was defined as a method is bound to its instance, as a method is."""
        if instance is None or not self.unbound:
            return self
        bound = MethodType(self.function, instance)
        signature = Signature(bound, scoped=self.scoped)
        undo = self.undo
        if undo and self.reversal and self.reversal.is_method:
            undo = MethodType(undo, instance)
        return dataclasses.replace(self, function=bound, signature=signature, undo=undo)

    @property
    def unbound(self) -> bool:
        """Whether this is a method that was not taken from an instance."""
        return bool(self.signature and self.signature.method)

    @property
    def may_repeat(self) -> bool:
        """Whether a run may make the same call twice without asking."""
        return self.repeatable or self.on_repeat == "run"

    @property
    def is_write(self) -> bool:
        """Whether a call changes something, as far as the tool's options tell."""
        return not self.scoped and bool(self.writes or self.undo or not self.repeatable)

    @cached_property
    def reversal(self) -> Reversal | None:
        """How to call `undo`."""
        if self.undo is None:
            return None
        names = self.signature.names if self.signature else self.spec.parameters["properties"]
        function = self.undo.function if isinstance(self.undo, Tool) else self.undo
        return Reversal(self.name, function, names)

    def replace(self, **changes: Unpack[ToolOptions]) -> Tool[P, R]:
        """A copy with other options."""
        return dataclasses.replace(self, **changes)

    @cached_property
    def spec(self) -> ToolSpec:
        """What a model is told about this tool."""
        schema = self.parameters if self.signature else self._shape.schema
        if schema.get("type", "object") != "object":
            raise UsageError(f"Tool {self.name}: its parameters must be a schema of type object.")
        schema = {"type": "object", "properties": {}} | schema
        if unknown := {*self.worded} - schema["properties"].keys():
            raise UsageError(f"Tool {self.name}: worded= names no parameter {min(unknown)!r}.")
        allowed = () if isinstance(self.allow_untrusted, bool) else self.allow_untrusted
        if {*allowed} - schema["properties"].keys():
            why = f"allow_untrusted= takes a tuple of its parameters, and not {allowed!r}"
            raise UsageError(f"Tool {self.name}: {why}.")
        return ToolSpec(self.name, self.description, schema, self.shortcut_for, self.worded)

    @cached_property
    def defaults(self) -> Json:
        """The defaults in a hand-written schema, which `validate` leaves to the function."""
        fields = {} if self.signature else self.spec.parameters["properties"]
        schemas = ((name, each) for name, each in fields.items() if isinstance(each, Mapping))
        return {name: each["default"] for name, each in schemas if "default" in each}

    def validate(self, arguments: Json) -> Json:
        """The arguments as the function takes them, or a `ToolError` for the model."""
        try:
            valid: Json = (self.signature or self._shape).validate(arguments)
        except ToolError as error:
            expected = f"{self.name}({sketch_fields(self.spec.parameters)})"
            raise ToolError(f"Invalid arguments. {error}. Expected: {expected}") from error
        return valid

    def for_call(self, arguments: Json) -> Tool[P, R]:
        """This tool, with the options that hold for a call with these validated arguments."""
        changes = self.options_for(arguments) if self.options_for else None
        return self.replace(**changes) if changes else self

    def needs_approval(self, arguments: Json, context: ToolContext[Any] | None = None) -> bool:
        """Whether the tool's own `approval` setting asks for a person on these arguments."""
        if not callable(self.approval):
            return bool(self.approval)
        name = self._approval_context
        return bool(self.approval(**(arguments | {name: context} if name else arguments)))

    @property
    def takes_context(self) -> bool:
        """Whether the function has a `ToolContext` parameter."""
        return self._context is not None

    async def invoke(self, arguments: Json, context: ToolContext[Any] | None) -> Any:
        """Run the function on validated arguments. A blocking one runs off the event loop."""
        keywords = arguments | {self._context: context} if self._context else dict(arguments)
        first = [keywords.pop(name) for name in self.signature.positional] if self.signature else []
        function: Callable[..., Any] = self.function
        return self.accept(await call_off_loop(partial(function, *first, **keywords)), arguments)

    def accept(self, value: Any, arguments: Json) -> Any:
        """A result as it is to be stored, with plain data validated as the annotated type."""
        if self.signature is None or self.signature.returns is None:
            return value
        if any(value is arguments.get(name) for name in self.signature.like_result):
            return value  # an argument of the same type has been validated already
        return self.signature.returns.accept(value)

    def restore(self, data: Any) -> Any:
        """A result from the journal, as the function's return annotation describes it."""
        returns = self.signature and self.signature.returns
        return returns.restore(data) if returns else decode(data)

    @cached_property
    def _shape(self) -> Shape:
        try:
            shape = Shape(dict(self.parameters))
        except UsageError as error:
            raise UsageError(f"Tool {self.name}: {error}") from error
        shape.whole = True
        return shape

    @cached_property
    def _approval_context(self) -> str | None:
        """The predicate's parameter for the `ToolContext`. A lambda can only say so by its name."""
        assert callable(self.approval)
        names = {self._context, "ctx"} - self.spec.parameters["properties"].keys()
        with suppress(ValueError):  # some built-in functions have no signature
            named = (name for name in inspect.signature(self.approval).parameters if name in names)
            return context_parameter(self.approval) or next(named, None)
        return None

    @cached_property
    def _context(self) -> str | None:
        return self.signature.context if self.signature else context_parameter(self.function)


async def call_off_loop(function: Callable[[], Any]) -> Any:
    """Await an async function; run a blocking one in a thread, with context variables intact.

    A generator's work is done as it is read, so it is read here, into a list.
    """
    if inspect.iscoroutinefunction(function):
        return await function()
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    value = await loop.run_in_executor(_threads(os.getpid()), context.run, _call, function)
    if inspect.isasyncgen(value):
        return [item async for item in value]
    return await value if inspect.isawaitable(value) else value


def _call(function: Callable[[], Any]) -> Any:
    try:
        value = function()
    except StopIteration as error:  # a future can't carry this one, and would never finish
        raise RuntimeError("the function raised StopIteration") from error
    return list(value) if inspect.isgenerator(value) else value


@cache
def _threads(pid: int) -> ThreadPoolExecutor:
    """The loop's own executor has only a few threads, and `asyncio.run` waits for any that is
    stuck. Keyed by process, because a forked child has the pool but not its threads."""
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix="ponder-tool")


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a tool of a typed function, sync or async. Use it as a decorator or call it."""
    if function is None:
        return partial(tool, **options)
    if isinstance(function, Tool):
        return function.replace(**options)
    if not callable(function):
        raise UsageError(f"{function!r} is not a function. To name a tool, use tool(name=...).")
    signature = Signature(function, scoped=options.get("scoped", False))
    settings: dict[str, Any] = {"name": signature.name, "description": signature.description}
    settings |= options
    if settings["name"] == "<lambda>":
        raise UsageError("A lambda has no name to give a model. Use tool(function, name=...).")
    return Tool(parameters=signature.parameters, function=function, signature=signature, **settings)
