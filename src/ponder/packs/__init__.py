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
from ponder.runtime.inputs import InputContext

_MODULES = {
    "Block": "guard",
    "Fact": "memories",
    "Guard": "guard",
    "GuardContext": "guard",
    "Memories": "memories",
    "Redactor": "redactor",
    "Remember": "remember",
    "Review": "guard",
    "Skills": "skills",
    "ToolSearch": "tool_search",
}

if TYPE_CHECKING:
    from ponder.packs.guard import Block, Guard, GuardContext, Review
    from ponder.packs.memories import Fact, Memories
    from ponder.packs.redactor import Redactor
    from ponder.packs.remember import Remember
    from ponder.packs.skills import Skills
    from ponder.packs.tool_search import ToolSearch
else:
    # Type checkers must not see this, or they would accept any misspelt name.
    __getattr__, __dir__ = lazy_exports(__name__, _MODULES)

__all__ = [
    "RAG",
    "Ask",
    "Block",
    "Fact",
    "Finalising",
    "Guard",
    "GuardContext",
    "HookContext",
    "HumanGate",
    "InputContext",
    "Memories",
    "Memory",
    "Pack",
    "Passage",
    "Planning",
    "Redactor",
    "Remember",
    "Reply",
    "Review",
    "Settings",
    "Skills",
    "TextIndex",
    "ToolResult",
    "ToolSearch",
    "Tooling",
    "map_text",
]
