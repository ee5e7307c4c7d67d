"""An agent with many tools: its model is shown a few, and a search for the rest.

This only decides what a model is shown. Any permitted tool can still be called, and no effect
depends on what was shown, so a run replays the same whatever the settings are by then.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from ponder.core.codec import decode
from ponder.core.controls import ToolNames
from ponder.core.errors import UsageError
from ponder.core.messages import Message, ToolSpec
from ponder.core.prompts import Prompts, fill
from ponder.journal.codec import effect_of
from ponder.journal.log import Journal
from ponder.journal.records import Result
from ponder.tools import Tool, tool
from ponder.tools.search import search_by_keywords
from ponder.tools.tool import call_off_loop

T = TypeVar("T", Tool, ToolSpec)

MOST_SHOWN = 120  # providers refuse more than 128, and an engine adds a few of its own
SMALL_PACK = 10  # tools; those of such a pack are always shown, since its prompt may name them


@dataclass(frozen=True)
class SearchSettings:
    """When and how an agent's tools are searched. `ToolSearch` documents the fields."""

    above: int | None = 100
    always: Any = ()
    k: int = 5
    search: Callable[[str, Sequence[Tool]], Any] | None = None

    def __post_init__(self) -> None:
        if (self.above or 0) < 0 or not 1 <= self.k <= MOST_SHOWN // 2:
            raise UsageError(f"above is None or at least 0, and k is from 1 to {MOST_SHOWN // 2}.")
        if not callable(self.search or print):
            raise UsageError(f"search= takes a function of a query and tools, not {self.search!r}.")
        object.__setattr__(self, "always", ToolNames.of(self.always))


class _Found(list[str]):
    """The names of the tools that a search found."""

    prompts: Prompts

    def for_model(self) -> str:
        prompts = self.prompts
        return fill(prompts.tools_found, tools=", ".join(self)) if self else prompts.no_tools_found


class Catalog:
    """One agent's permitted tools, and which of them are on offer so far.

    Args:
        taken: The names that the search can't have.
        pinned: The names of further tools that are always shown.
        used: The names of the tools that the thread has used, the latest last.
    """

    def __init__(
        self,
        tools: Sequence[Tool],
        settings: SearchSettings,
        prompts: Prompts,
        journal: Journal,
        *,
        taken: Container[str],
        pinned: Container[str],
        used: Iterable[str],
    ) -> None:
        self._settings, self._prompts, self._journal = settings, prompts, journal
        self._tools = {each.name: each for each in tools}
        self._always = [
            t.name for t in tools if t.role or t.name in pinned or settings.always.covers(t)
        ]
        self._recent: dict[str, int] = {}  # in the order of their first mention, with their last
        self._mentions = self._results = 0
        self._note(used)
        name = "search_tools"
        while name in taken:
            name += "_"
        made = tool(self._search, name=name, description=prompts.search_tools, repeatable=True)
        self.search = replace(made, role="search", worded=("query",))

    def narrow(self, tools: Sequence[T]) -> list[T]:
        """What a model is shown of these tools, with the search if any of them are left out."""
        given: dict[str, Any] = {each.name: each for each in tools}
        own: list[str] = [name for name in given if name not in self._tools]
        if len(given) - len(own) <= (self._settings.above or 0):
            return list(tools)
        given[self.search.name] = self.search if isinstance(tools[0], Tool) else self.search.spec
        names = dict.fromkeys([self.search.name, *own, *self._on_offer()])
        return [given[name] for name in names if name in given]

    def _on_offer(self) -> list[str]:
        """The names of the tools that are always shown, and of those that were found or used."""
        results = self._journal.of_kind(Result)
        for result in results[self._results :]:
            name = self._journal.call(effect_of(result.key)).called.tool
            self._note(_names(decode(result.value)) if name == self.search.name else [name])
        self._results = len(results)
        others = [name for name in self._recent if name not in self._always]
        room = max(MOST_SHOWN - len(self._always), self._settings.k)
        latest = {*sorted(others, key=self._recent.__getitem__)[-room:]}
        return [*self._always, *(name for name in others if name in latest)]

    def _note(self, names: Iterable[str]) -> None:
        for name in filter(self._tools.__contains__, names):
            self._recent[name] = self._mentions = self._mentions + 1

    async def _search(self, query: str) -> _Found:
        search, tools = self._settings.search or search_by_keywords, list(self._tools.values())
        names = dict.fromkeys(_names(await call_off_loop(partial(search, query, tools))))
        found = _Found(islice(filter(self._tools.__contains__, names), self._settings.k))
        found.prompts = self._prompts
        return found


def called_in(messages: Iterable[Message]) -> Iterator[str]:
    """The name of each tool that these messages call."""
    return (call.name for message in messages for call in message.calls)


def _names(found: Any) -> Iterator[str]:
    """A hook can put anything in the place of a search's result."""
    for each in found if isinstance(found, Iterable) else ():
        yield each.name if isinstance(each, Tool) else str(each)
