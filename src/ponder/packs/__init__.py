"""Parts to add to an agent: packs with `.use()`, and settings with `.configure()`."""

from ponder.core.passages import Passage
from ponder.core.text import map_text
from ponder.packs.gate import HumanGate
from ponder.packs.index import TextIndex
from ponder.packs.pack import Pack
from ponder.packs.rag import RAG
from ponder.packs.settings import Finalising, Memory, Planning, Settings, Tooling
from ponder.runtime import Ask, HookContext, Reply, ToolResult

__all__ = [
    "RAG",
    "Ask",
    "Finalising",
    "HookContext",
    "HumanGate",
    "Memory",
    "Pack",
    "Passage",
    "Planning",
    "Reply",
    "Settings",
    "TextIndex",
    "ToolResult",
    "Tooling",
    "map_text",
]
