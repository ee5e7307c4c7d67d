"""The marks by which a journal tells untrusted text from the rest."""

from __future__ import annotations

from typing import Literal

from ponder.journal.log import Journal
from ponder.journal.records import Attributed, Called, Received, Source
from ponder.tools import Tool

MARKED_SINCE = 3  # the journal's format


def mark(tool: Tool | None) -> Literal["untrusted", "relayed"] | None:
    """How far a tool's results are trusted, as `Called.trust` has it."""
    if tool and tool.untrusted:
        return "untrusted"
    return "relayed" if tool and (tool.scoped or tool.role) else None


def has_untrusted(journal: Journal) -> bool:
    """Whether a run, or one before it in its thread, has been given untrusted text."""
    start, received = journal.start, (each.message for each in journal.of_kind(Received))
    return bool(
        start.untrusted
        or start.documents
        or any("files" in message for message in (*start.messages, *received))
        or any(each.trust == "untrusted" for each in journal.of_kind(Called))
        or any(not each.trusted for each in journal.of_kind(Source))
        or any(each.untrusted for each in journal.of_kind(Attributed))
    )
