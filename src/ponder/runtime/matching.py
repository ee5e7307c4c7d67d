"""What a recorded effect is known by, when a replay looks for it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

from ponder.core.codec import as_text, decode
from ponder.core.messages import Json
from ponder.journal.codec import effect_key
from ponder.journal.log import Journal
from ponder.journal.records import Asked, Called, Delegated, Effect, Reserved, Waiting


def unanswered(journal: Journal, path: str) -> Iterator[Asked]:
    """A stand-in for each of a scope's model calls that has a key reserved, and no reply."""
    last = max(map(number_of, journal.effects(path)), default=0)
    for number in count(1):
        key = effect_key(path, number)
        if key not in journal and (ask := journal.get(Reserved, key)):
            empty: Json = {"model": "", "sent": [], "message": {}, "usage": {}}
            yield Asked(key=key, name=ask.name, stage=ask.stage, **empty)
        elif number > last:
            return


def number_of(record: Effect) -> int:
    return int(record.key.rpartition("#")[2])


def name_of(record: Effect) -> str | None:
    if isinstance(record, Called):
        return record.tool
    if isinstance(record, Delegated):
        return record.agent
    if isinstance(record, Waiting) and record.name is None and record.pause != "wait":
        return record.prompt
    return record.name


def fits(record: Effect, name: str, detail: str | None) -> bool:
    own = name_of(record)
    if isinstance(record, Waiting):
        if record.pause == "wait":
            return detail is None and own in (name, None)
        # A question can gain or lose its name, but two names are two questions.
        return own == name or (record.prompt == detail and detail in (own, name))
    if own is None and isinstance(record, Asked):
        return detail in (None, record.stage or "")
    return own in (name, None)


def told(record: Effect) -> str:
    if isinstance(record, Called):
        return f"{record.tool}({as_text(decode(record.arguments))})"
    name = name_of(record)
    return f"{record.kind!r} ({name[:100]})" if name else repr(record.kind)
