"""Parts to add to an agent: packs with `.use()`, and settings with `.configure()`."""

from ponder.core.passages import Passage
from ponder.packs.gate import HumanGate
from ponder.packs.index import TextIndex
from ponder.packs.pack import Pack
from ponder.packs.rag import RAG
from ponder.packs.settings import Finalising, Memory, Planning, Settings, Tooling

__all__ = [
    "RAG",
    "Finalising",
    "HumanGate",
    "Memory",
    "Pack",
    "Passage",
    "Planning",
    "Settings",
    "TextIndex",
    "Tooling",
]
