"""`ToolSearch`: when a model gets a search for tools in place of their schemas."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ponder.packs.pack import Pack
from ponder.runtime import Run
from ponder.runtime.catalog import SearchSettings
from ponder.tools import Tool


class ToolSearch(Pack):
    """A pack that sets when and how a model searches for tools, in sub-agents too.

    With more than 100 tools an agent does so without this pack: its model is shown the tool
    `search_tools`, and then each tool that it finds or that the thread has used.

    Args:
        above: The most tools that are all shown. With None, any number are.
        always: Tools, toolkits or names that are shown from the start.
        k: The most tools that one search finds.
        search: Takes the query and the permitted tools, and returns those that fit, or their
            names, the best first. It may be async. By default, a search by keywords.
    """

    def __init__(
        self,
        above: int | None = SearchSettings.above,
        *,
        always: Any = (),
        k: int = SearchSettings.k,
        search: Callable[[str, Sequence[Tool]], Any] | None = None,
        name: str = "tool_search",
    ) -> None:
        always = SearchSettings(above, always, k, search).always  # a mistake is reported here

        async def before(run: Run) -> None:
            run.set_tool_search(above, always=always, k=k, search=search)

        super().__init__(name, before=before)
