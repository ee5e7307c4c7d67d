"""A thread's history. Each run names the one that it follows; none is replayed or rewritten."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, TypeAlias

from ponder.core.messages import Message
from ponder.core.prompts import Prompts, fill
from ponder.core.store import RunInfo, Store
from ponder.runtime.journal import Journal
from ponder.runtime.records import Record
from ponder.runtime.transcripts import transcript

Link: TypeAlias = dict[str, Any]
"""Names a run. Its id alone would not do, since a deleted run's id can be used again."""


@dataclass(frozen=True)
class EarlierRun:
    link: Link
    messages: list[Message]


@dataclass
class History:
    runs: list[EarlierRun] = field(default_factory=list)
    """Oldest first, from where the summary leaves off."""
    summary: str = ""

    def messages(self, prompts: Prompts) -> list[Message]:
        messages = [message for run in self.runs for message in run.messages]
        if self.summary:
            text = fill(prompts.summary, summary=self.summary)
            messages.insert(0, Message("system", text, ref="@summary"))
        return messages


def link(run: RunInfo) -> Link:
    return {"run_id": run.run_id, "thread": run.thread, "created": run.created}


async def load(store: Store, journal: Journal, prompts: Prompts) -> History:
    """Walk back from a run, as far as the latest summary reaches."""
    runs: list[EarlierRun] = []
    seen, summary, previous = {journal.run_id}, _summary(journal), journal.start.get("follows")
    while previous and previous != summary.get("through"):
        earlier = await Journal.load(store, previous["run_id"])
        if earlier.run_id in seen or not earlier.records or link(earlier.info()) != previous:
            previous = await _before_deleted(store, previous, summary.get("through"), seen)
        else:
            said = transcript(earlier, prompts)
            named = [replace(m, ref=f"@{earlier.run_id}/{m.ref}") for m in said]
            runs.append(EarlierRun(previous, named))
            summary, previous = summary or _summary(earlier), earlier.start.get("follows")
        seen.add(earlier.run_id)
    return History(runs[::-1], summary.get("text", ""))


async def _before_deleted(
    store: Store, deleted: Link, summarised: Link | None, seen: set[str]
) -> Link | None:
    earliest = summarised["created"] if summarised else 0
    for run in await store.runs(thread=deleted["thread"]):
        if earliest <= run.created <= deleted["created"] and run.run_id not in seen:
            return link(run)
    return None


def _summary(journal: Journal) -> Record:
    return [{}, *journal.of_kind("summary")][-1]


def fold(refs: list[str], history: Sequence[Message]) -> list[Any]:
    """Write each stretch of history as [its last message, its length].

    Naming every message in every run would make a thread's size quadratic.
    """
    if not history:
        return refs
    folded: list[Any] = []
    for is_history, group in groupby(refs, key=lambda ref: ref.startswith("@")):
        stretch = list(group)
        short = [stretch[-1], len(stretch)]
        folded += [short] if is_history and unfold([short], history) == stretch else stretch
    return folded


def unfold(folded: Iterable[Any], history: Sequence[Message]) -> list[str]:
    refs: list[str] = []
    for item in folded:
        if isinstance(item, str):
            refs.append(item)
            continue
        last, length = item
        known = [message.ref for message in history if message.role != "system"]
        found = known[: known.index(last) + 1][-length:] if last in known else []
        refs += ["@deleted"] * (length - len(found)) + found
    return refs
