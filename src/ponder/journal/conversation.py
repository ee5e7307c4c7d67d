"""A thread as the person in it saw it: their messages, and the answers."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise
from typing import Literal, NamedTuple

from ponder.core.codec import as_text, decode
from ponder.core.messages import Json
from ponder.core.pauses import Pause
from ponder.journal.codec import names_in
from ponder.journal.log import Journal
from ponder.journal.records import End, Received, Start
from ponder.journal.views import open_pauses


class TranscriptEntry(NamedTuple):
    """One message of a conversation, as `Agent.transcript` gives it."""

    role: Literal["user", "assistant"]
    """Who wrote it."""
    text: str
    """The message. A typed answer is written as JSON."""
    time: datetime
    """When it entered the conversation."""
    run_id: str
    """The run that it belongs to, or that it will be once it has waited for its turn."""
    status: str
    """How that run stands: "waiting", "running", "paused", "ok", "stopped" or "error"."""
    agent: str | None = None
    """The agent that gave an answer."""
    pauses: tuple[Pause, ...] = ()
    """On the message that began a run: what the run waits for now."""
    attachments: tuple[str, ...] = ()
    """The names of the images and files that came with it."""


def conversation(
    journals: Sequence[Journal], waiting: Sequence[tuple[str, Start]]
) -> list[TranscriptEntry]:
    """The entries of a thread's runs, oldest first, and then those of the messages that wait."""
    entries, left = [], {journal.run_id: deque(_entries(journal)) for journal in journals}

    def place(run_id: str, upto: float = math.inf) -> None:
        while (own := left.get(run_id)) and own[0][0] < upto:
            entries.append(own.popleft()[1])

    # What a kept run went on to say comes before the first run that was told of it, or else last.
    for before, journal in pairwise(journals):
        kept = {named["run_id"]: named["upto"] for named in journal.start.kept or ()}
        place(before.run_id, kept.get(before.run_id, math.inf))
        for named in journal.start.late or ():
            place(named["run_id"], named["upto"])
        for named in before.start.kept or ():  # the run that was told of its end may be deleted
            place(named["run_id"], kept.get(named["run_id"], math.inf))
    for journal in [*journals[-1:], *journals]:
        place(journal.run_id)
    seen = {*left, *(each.id for journal in journals for each in journal.of_kind(Received))}
    for run_id, start in (each for each in waiting if each[0] not in seen):
        entries += _said(start.messages, start.at, run_id, "waiting")
    return entries


def _entries(journal: Journal) -> Iterator[tuple[int, TranscriptEntry]]:
    start, run_id, status = journal.start, journal.run_id, journal.info().status
    if start.undoes or journal.was_restarted:  # the person sent neither, or sees it in another run
        return
    agent, said = journal.speaker, None
    # A draft that waits for review is not for the person's eyes.
    pauses = (replace(p, prompt="") if p.kind == "review" else p for p in open_pauses(journal))
    *earlier, last = _said(start.messages, start.at, run_id, status)
    for entry in (*earlier, last._replace(pauses=tuple(pauses))):
        yield 0, entry
    for position, record in enumerate(journal.records):
        if isinstance(record, Received) and record.id:
            yield position, _said([record.message], record.at, run_id, status)[0]
        elif isinstance(record, End) and record.output is not None:
            text, when = as_text(decode(record.output)), datetime.fromtimestamp(record.at, UTC)
            if text != said:  # a run that is resumed can end as it did before
                yield position, TranscriptEntry("assistant", text, when, run_id, status, agent)
            said = text


def _said(messages: list[Json], at: float, run_id: str, status: str) -> list[TranscriptEntry]:
    """The messages of a task that a person can have seen."""
    when = datetime.fromtimestamp(at, UTC)
    shown = (
        m
        for m in messages
        if m["role"] == "user" or (m["role"] == "assistant" and "calls" not in m)
    )
    return [
        TranscriptEntry(m["role"], m.get("content", ""), when, run_id, status, attachments=names)
        for m in shown
        for names in [tuple(names_in(m))]
    ]
