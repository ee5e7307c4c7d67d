"""Reading a tool's undo function: what it asks for by the names of its parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from ponder.core.errors import UsageError
from ponder.core.messages import Json
from ponder.tools.signature import ToolContext, context_parameter


class Reversal:
    """An undo function. It takes any of the call's arguments by name, all of them as `arguments`,
    what the tool returned as `result`, and a `ToolContext`."""

    def __init__(self, tool: str, function: Callable[..., Any], offered: Collection[str]) -> None:
        try:
            every = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            raise UsageError(f"Tool {tool}: undo= takes a function, not {function!r}.") from None
        self._function = function
        self._takes_all = any(p.kind is p.VAR_KEYWORD for p in every)
        named = [p for p in every if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        self._names = {p.name for p in named}
        bare = "ctx" if "ctx" in self._names and "ctx" not in offered else None  # as in a lambda
        self._context = context_parameter(function) or bare
        self.needs_result = "result" in self._names
        self.is_method = bool(named) and named[0].name == "self"
        """It is defined in the tool's class, and has yet to be bound to an instance."""
        known = {*offered, "arguments", "result", self._context}
        for each in named[self.is_method :]:
            if each.default is each.empty and (
                each.name not in known or each.kind is each.POSITIONAL_ONLY
            ):
                raise UsageError(
                    f"Tool {tool}: nothing can fill `{each.name}` in its undo function. That gets "
                    f"these by name: {', '.join([*offered, 'arguments', 'result'])}."
                )

    def bind(self, arguments: Json, result: Any, context: ToolContext[Any]) -> Callable[[], Any]:
        """The function, with what it asks for of one call."""
        given = {"arguments": arguments, **arguments, "result": result}
        given = {name: value for name, value in given.items() if name in self._names}
        given = (arguments if self._takes_all else {}) | given
        return partial(
            self._function, **given | ({self._context: context} if self._context else {})
        )
