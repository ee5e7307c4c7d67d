"""Parts to add to an agent: packs with `.use()`, and settings with `.configure()`."""

from typing import TYPE_CHECKING

from ponder.core.extras import lazy_exports
from ponder.core.passages import Passage
from ponder.core.text import map_text
from ponder.packs.gate import HumanGate
from ponder.packs.index import TextIndex
from ponder.packs.pack import Pack
from ponder.packs.rag import RAG
from ponder.packs.settings import Finalising, Memory, Planning, Settings, Tooling
from ponder.runtime import Ask, HookContext, Reply, ToolResult

_MODULES = {
    "Fact": "memories",
    "Memories": "memories",
    "Remember": "remember",
    "Skills": "skills",
    "ToolSearch": "tool_search",
}

if TYPE_CHECKING:
    from ponder.packs.memories import Fact, Memories
    from ponder.packs.remember import Remember
    from ponder.packs.skills import Skills
    from ponder.packs.tool_search import ToolSearch
else:
    # Type checkers must not see this, or they would accept any misspelt name.
    __getattr__, __dir__ = lazy_exports(__name__, _MODULES)

__all__ = [
    "RAG",
    "Ask",
    "Fact",
    "Finalising",
    "HookContext",
    "HumanGate",
    "Memories",
    "Memory",
    "Pack",
    "Passage",
    "Planning",
    "Remember",
    "Reply",
    "Settings",
    "Skills",
    "TextIndex",
    "ToolResult",
    "ToolSearch",
    "Tooling",
    "map_text",
]
