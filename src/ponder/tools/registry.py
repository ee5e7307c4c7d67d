"""Collections of tools."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from ponder.core.errors import UsageError
from ponder.core.extras import refuse_foreign
from ponder.tools.tool import Tool, tool


class Toolkit:
    """A group of tools that is given to an agent as one.

    `prefix` goes before each tool's name, so that two toolkits' names don't clash. A subclass may
    define `prepare`, to connect before a run or to add to the system prompt.
    """

    small_model_examples: str = ""
    """A part of the text of `prepare` that is left out unless the model's profile has
    `show_examples`, because only a small model needs it."""

    def __init__(self, tools: Iterable[Callable[..., Any]] = (), *, prefix: str = "") -> None:
        if prefix and prefix[-1].isalnum():
            prefix += "_"
        self.prefix = prefix
        self.tools: Sequence[Tool] = [
            t.replace(name=prefix + t.name, shortcut_for=t.shortcut_for and prefix + t.shortcut_for)
            for t in map(tool, tools)
        ]

    async def prepare(self) -> str:
        """Get ready for a run, and return what the model should know from the start.

        Called before each run, and before `tools` is read for it. The text goes in the system
        prompt, so keep it short, and the same from run to run.
        """
        return ""


ToolSource: TypeAlias = "Callable[..., Any] | Toolkit | Iterable[ToolSource]"


def flatten(source: ToolSource) -> Iterator[Tool | Toolkit]:
    """Yield the tools and toolkits in a `tools=` argument, making tools of plain functions."""
    if isinstance(source, Tool | Toolkit):
        yield source
        return
    refuse_foreign(source)
    if isinstance(source, ToolRegistry):
        yield from source.members
    elif isinstance(source, Iterable) and not isinstance(source, str | bytes | dict | type):
        for member in source:
            yield from flatten(member)
    elif callable(source) and not isinstance(source, type):
        yield tool(source)
    elif hasattr(source, "as_tool"):
        raise UsageError("An agent is not a tool. Give agent.as_tool() in its place.")
    else:
        raise UsageError(f"{source!r} is not a function, tool, toolkit or registry.")


class ToolRegistry:
    """A collection of tools with distinct names, to look up by name or by category.

    Iterate over it, index it by name, or give it to an agent as `tools=`.
    """

    def __init__(self, tools: ToolSource = ()) -> None:
        self.members: list[Tool | Toolkit] = []
        self._by_name: dict[str, Tool] = {}
        self.add(tools)

    def add(self, tools: ToolSource) -> None:
        """Add tools. If one is refused, as for a name in use, it raises and adds none."""
        members, by_name = list(flatten(tools)), dict(self._by_name)
        for member in members:
            for new in member.tools if isinstance(member, Toolkit) else [member]:
                if new.unbound:
                    raise UsageError(f"Tool {new.name} takes `self`, so get it from an instance.")
                if by_name.setdefault(new.name, new) is not new:
                    raise UsageError(
                        f"Two tools are called {new.name!r}. "
                        "Rename one with tool(function, name=...), or give a toolkit a prefix=."
                    )
        self.members += members
        self._by_name = by_name

    def get(self, name: str) -> Tool | None:
        """Return the tool with this name, or None."""
        return self._by_name.get(name)

    def in_category(self, category: str) -> list[Tool]:
        """Return the tools that have this `category`, in the order they were added."""
        return [found for found in self if found.category == category]

    def __getitem__(self, name: str) -> Tool:
        if name not in self._by_name:
            raise KeyError(f"No tool is called {name!r}. There are: {', '.join(self._by_name)}")
        return self._by_name[name]

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._by_name.values())

    def __len__(self) -> int:
        return len(self._by_name)
