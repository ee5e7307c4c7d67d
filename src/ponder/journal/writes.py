"""A run's writes, which are its calls that changed something, and how each of them stands.

A run that undoes or restarts another has that one's writes in its first record, so it needs no
other journal to go on.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from ponder.core.codec import decode, encode
from ponder.core.messages import Json
from ponder.core.outcome import Write, WriteStatus
from ponder.core.prompts import Prompts
from ponder.journal.codec import effect_of, stable_id
from ponder.journal.log import CallState, Journal
from ponder.journal.records import Called, Result, Started, UndoData
from ponder.journal.transcript import in_words, is_for_the_user

UNKNOWN = "Nobody knows whether it took effect."
UNDO_UNKNOWN = "Its undo was interrupted, and nobody knows whether that took effect."
HELD_UP = "It waits for a later call's undo, which failed."


@dataclass(kw_only=True)
class Written:
    """One write, with all that it takes to undo it, or to tell a restarted run of it."""

    ref: str
    """Its call's key, after `@RUN/` if another run made it."""
    agent: str
    tool: str
    arguments: Any
    told: list[str]
    """Its arguments and its result, as a model may be told them."""
    status: WriteStatus = "made"
    reason: str | None = None
    """Why it is not undone."""
    result: Json | None = None
    """The `value`, `text` and `error` of its result, if it has one."""
    undo_data: Any = None
    shared: bool | None = None
    """A fork has it from its source, and only that can undo it."""

    def stored(self, run_id: str) -> Json:
        """This write for the first record of another run than `run_id`, which made it."""
        ref = self.ref if self.ref.startswith("@") else f"@{run_id}/{self.ref}"
        return {k: v for k, v in (vars(self) | {"ref": ref}).items() if v is not None}

    def settle(self, undo: CallState) -> None:
        """Take in what has come of a call that undoes it."""
        if undo.succeeded:
            self.status, self.reason = "undone", None
        elif undo.took_effect:
            self.status, self.reason = "unknown", UNDO_UNKNOWN
        elif undo.result:
            self.reason = undo.result.error

    def public(self) -> Write:
        return Write(self.tool, decode(self.arguments), self.agent, self.status, self.reason)


def inherited(journal: Journal) -> list[Written]:
    """The writes of the run that this one undoes or restarts, as they stood when it began."""
    start = journal.start
    earlier = start.undoes or start.restarts
    found = [Written(**each) for each in earlier["writes"]] if earlier else []
    return [replace(each, shared=True) for each in found] if start.fork else found


def writes(journal: Journal, prompts: Prompts) -> list[Written]:
    """A run's writes in the order in which they ended, those of its sub-agents included."""
    positions = {
        effect_of(record.key): position
        for position, record in enumerate(journal.records)
        if isinstance(record, Called | Started | Result)
    }
    found, own_from = {each.ref: each for each in inherited(journal)}, _own_from(journal)
    for key in sorted(positions, key=positions.__getitem__):
        call = journal.call(key)
        if call.called.undoes in found:
            found[call.called.undoes].settle(call)
        elif (status := _status(call)) and is_for_the_user(call):
            found[key] = _written(journal, call, status, prompts)
            found[key].shared = positions[key] < own_from or None
    if journal.start.undoes and journal.end and journal.end.output is not None:
        for each in found.values():
            each.reason = each.reason or (HELD_UP if each.status == "made" else None)
    return list(found.values())


def _status(call: CallState) -> WriteStatus | None:
    """How a call stands as a write. None if it is not one, or changed nothing."""
    result = call.result
    if result and result.rehearsed:
        return "rehearsed"
    if result and result.in_doubt:
        return "unknown"
    if call.review or (result and result.seconds is not None and call.succeeded):
        return "made" if call.starts or call.called.writes else None
    if call.took_effect:  # a person has said what came of it, or nobody knows
        return "made" if call.succeeded else "unknown"
    # A repeatable write leaves no record of its start, so it may be under way.
    may_run = call.called.writes and not result and (call.decision or not call.approval)
    rejected = call.decision and call.decision.answer != "approve"
    return "unknown" if may_run and not rejected else None


def _written(journal: Journal, call: CallState, status: WriteStatus, prompts: Prompts) -> Written:
    key, result = call.called.key, call.result
    data = journal.get(UndoData, key)
    return Written(
        ref=key,
        agent=journal.owner(key).agent,
        tool=call.called.tool,
        arguments=encode(call.arguments),
        told=[*in_words(journal, call, prompts)],
        status=status,
        reason=UNKNOWN if status == "unknown" else None,
        result={"value": result.value, "text": result.text, "error": result.error}
        if result
        else None,
        undo_data=data and data.value,
    )


def _own_from(journal: Journal) -> int:
    """The position of the first record that a fork does not share with its source."""
    if (fork := journal.start.fork) is None:
        return 0
    # Before format 3, only the time tells.
    return int(fork.get("shared") or sum(each.at < fork["at"] - 0.001 for each in journal.records))


# Idempotency keys


def idempotency_key(journal: Journal, call: CallState) -> str:
    """A call's key for other services. One that a restarted run makes again keeps its first key."""
    called, start = call.called, journal.start
    if start.restarts and not start.fork and (keys := start.restarts["keys"].get(_identity(call))):
        calls = (journal.call(each.key) for each in journal.of_kind(Called))
        same = [each for each in calls if _identity(each) == _identity(call)]
        if (count := same.index(call)) < len(keys):
            return str(keys[count])
    # After a power cut, or with a run id that is used again, another call can have this key.
    return stable_id(journal.run_id, called.key, called.tool, call.proposed, size=16)


def idempotency_keys(journal: Journal) -> dict[str, list[str]]:
    """The keys of a run's repeatable calls, for the run that restarts it."""
    keys: dict[str, list[str]] = defaultdict(list)
    for call in (journal.call(each.key) for each in journal.of_kind(Called)):
        if not call.starts:
            keys[_identity(call)].append(idempotency_key(journal, call))
    earlier = journal.start.restarts["keys"] if journal.start.restarts else {}
    return earlier | {name: own + earlier.get(name, [])[len(own) :] for name, own in keys.items()}


def _identity(call: CallState) -> str:
    return stable_id(call.called.tool, call.proposed, size=8)
