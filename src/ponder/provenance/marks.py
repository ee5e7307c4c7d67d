"""The marks by which a journal tells untrusted text from the rest."""

from __future__ import annotations

from typing import Literal, TypeAlias

from ponder.core.messages import Json
from ponder.journal.codec import IMPORTED
from ponder.journal.log import Journal
from ponder.journal.records import Asked, Attributed, Called, Received, Source
from ponder.tools import Tool

Mark: TypeAlias = Literal["untrusted", "relayed"] | list[str] | None

MARKED_SINCE = 3  # the journal's format


def mark(tool: Tool | None) -> Mark:
    """How far a tool's results are trusted, as `Called.trust` has it."""
    if tool and tool.untrusted:
        return "untrusted" if tool.untrusted is True else [*tool.untrusted]
    return "relayed" if tool and (tool.scoped or tool.role) else None


def is_marked(journal: Journal) -> bool:
    """Whether a run's calls were stored with their marks."""
    return journal.start.format >= MARKED_SINCE and journal.start.engine != IMPORTED


def is_grounded(reply: Json) -> bool:
    """Whether a model read something at its provider, as with a search, for this stored reply."""
    return "provider_calls" in reply or "citations" in reply


def has_untrusted(journal: Journal) -> bool:
    """Whether a run, or one before it in its thread, has been given untrusted text."""
    start, received = journal.start, (each.message for each in journal.of_kind(Received))
    return bool(
        start.untrusted
        or start.documents
        or any("files" in each or "images" in each for each in (*start.messages, *received))
        or any(is_grounded(each.message) for each in journal.of_kind(Asked))
        or any(each.trust not in (None, "relayed") for each in journal.of_kind(Called))
        or any(not each.trusted for each in journal.of_kind(Source))
        or any(each.untrusted for each in journal.of_kind(Attributed))
    )
