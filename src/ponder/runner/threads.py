"""The order of a thread's runs: which one is the latest, and how a new one follows it."""

from __future__ import annotations

import json
from contextlib import suppress
from itertools import takewhile

from ponder.core.errors import Busy, UnknownRun, UsageError
from ponder.core.messages import Message
from ponder.core.prompts import Prompts, fill
from ponder.core.store import Lease, RunInfo, Store, list_runs
from ponder.core.text import clip
from ponder.journal.codec import write_message
from ponder.journal.log import CallState, Journal, is_linked, link
from ponder.journal.records import Answered, End, Link, Received, Start
from ponder.journal.transcript import SideEffect, side_effects, waiting_calls
from ponder.provenance.marks import has_untrusted
from ponder.runner import leases
from ponder.runner.leases import ThreadPaused
from ponder.runtime.frame import Attempt

LATER_MESSAGES = 10  # that a kept run is told of when it is resumed


async def latest(store: Store, thread: str | None, user: str | None) -> RunInfo | None:
    runs = await list_runs(store, user, thread=thread, limit=1) if thread is not None else []
    return runs[0] if runs else None


async def moved_on(store: Store, run: RunInfo) -> bool:
    """Whether a later run has followed this one in its thread, without keeping it open."""
    last = await latest(store, run.thread, run.user)
    if last is None or last.run_id == run.run_id:
        return False
    kept = (await Journal.load(store, last.run_id)).start.kept or ()
    return not any(link(run).items() <= each.items() for each in kept)


async def check_may_go_on(store: Store, run: RunInfo) -> None:
    if await moved_on(store, run):
        why = f"Run {run.run_id} can't be resumed, because its thread has moved on."
        raise UsageError(f"{why} Send a new message.")


async def check_at_rest(store: Store, start: Start, run_id: str) -> None:
    """Raise `Busy` if a thread's latest run is going. One that waits for a worker holds no lease,
    and must not be taken for a crashed one."""
    last = await latest(store, start.thread, start.user)
    if last and last.status == "running" and last.run_id != run_id:
        raise Busy(
            f"Thread {last.thread!r} is busy with run {last.run_id}. Wait for it, or cancel it."
        )


async def previous(store: Store, start: Start, lease: Lease) -> Journal | None:
    """The run that a new one will follow, under their thread's lease."""
    last = await latest(store, start.thread, start.user)
    return await leases.load_for_writing(store, last.run_id, lease) if last else None


async def follow(store: Store, start: Start, previous: Journal, on_pending: str) -> list[Journal]:
    """Link a new run to those before it, and keep or close each of them that is still open.

    Returns those that it closed, which are not stored yet. Raises `Busy` if one is in the way.
    """
    if not previous.end and previous.opening.queued:
        raise Busy(f"Thread {start.thread!r} is busy: run {previous.run_id} waits for a worker.")
    closed, kept, late = [], [], []
    start.speaker = previous.speaker
    for named, journal in [*await kept_by(store, previous), (link(previous.info()), previous)]:
        if _is_open(journal) and not _stays_open(journal, on_pending):
            leases.close(journal, "The conversation moved on.")
            closed.append(journal)
        start.untrusted = start.untrusted or has_untrusted(journal) or None
        now = named | {"upto": len(journal.records)}
        if journal is previous:
            start.follows = now if _is_open(journal) else named
        elif any(isinstance(r, Answered | End) for r in journal.records[named["upto"] :]):
            late.append(now | {"since": named["upto"]})
            if journal.speaker != journal.copy(named["upto"]).speaker:  # it has handed off since
                start.speaker = journal.speaker
        else:
            now = named
        kept += [now] if _is_open(journal) else []
    start.kept, start.late = kept or None, late or None
    return closed


async def look_on(store: Store, start: Start, on_pending: str) -> None:
    """Give a dry run its thread's history, and take it out of the thread, which stays as it is."""
    if last := await latest(store, start.thread, start.user):
        previous = await Journal.load(store, last.run_id)
        await follow(store, start, previous, on_pending)  # what it closes is not stored
        start.follows = link(previous.info()) | {"upto": previous.saved}
    start.thread = None


async def go_back(store: Store, start: Start, previous: Journal | None) -> None:
    """Link a new run to the one that `start.after` names, if that is not the `previous` one."""
    if start.after is None or (previous and start.after.get("run_id") == previous.run_id):
        start.after = None
        return
    source = await Journal.load(store, start.after["run_id"]) if start.after else None
    start.speaker = source.speaker if source else None
    if previous and source and source.start.thread != start.thread:
        raise UsageError(f"Run {source.run_id} is of another thread than {start.thread!r}.")
    if source and not previous:
        named, is_open = link(source.info()), _is_open(source)
        start.follows = named | {"upto": len(source.records)} if is_open else named
        start.kept, start.after = [start.follows] if is_open else None, None
        start.untrusted = has_untrusted(source) or None


async def catch_up(attempt: Attempt, prompts: Prompts) -> bool:
    """Tell a resumed run what the thread's other runs did while it was open.

    Returns whether it is the thread's latest.
    """
    store, journal, start = attempt.store, attempt.journal, attempt.journal.start
    later = await _later(store, journal)
    lines = []
    for named in (each for each in start.kept or () if each["thread"] == start.thread):
        with suppress(UnknownRun):
            if is_linked(other := await Journal.load(store, named["run_id"]), named):
                known = {effect for _, effect in _calls(other.copy(named["upto"]), prompts)}
                lines += _lines(attempt, [c for c in _calls(other, prompts) if c[1] not in known])
    for other in later:
        blocked = other.end is not None and other.end.blocked
        if other in later[-LATER_MESSAGES:] and other.is_shown and not blocked:
            lines.append(f"user: {_quoted(other.task()[-1].content)}")
        calls = _calls(other, prompts)
        hidden = [(call, effect._replace(result=prompts.withheld)) for call, effect in calls]
        lines += _lines(attempt, hidden if blocked else calls)
    notes = (each.message["content"] for each in journal.of_kind(Received) if each.id is None)
    told = {line for note in notes for line in note.split("\n")}
    if news := [line for line in lines if line not in told]:
        note = Message("user", fill(prompts.meanwhile, lines="\n".join(news)))
        journal.add(Received(message=write_message(note)))
    return not later


async def _later(store: Store, journal: Journal) -> list[Journal]:
    """The runs that have followed one in its thread, the oldest first."""
    start = journal.start
    last = await latest(store, start.thread, start.user)
    if last is None or last.run_id == journal.run_id:
        return []
    listed = await list_runs(store, start.user, thread=start.thread)
    later = []
    for run in takewhile(lambda run: run.run_id != journal.run_id, listed):
        with suppress(UnknownRun):
            later.append(await Journal.load(store, run.run_id))
    return later[::-1]


def _calls(journal: Journal, prompts: Prompts) -> list[tuple[CallState, SideEffect]]:
    return [*side_effects(journal, prompts), *waiting_calls(journal, prompts)]


def _lines(attempt: Attempt, calls: list[tuple[CallState, SideEffect]]) -> list[str]:
    """Put another run's calls into words, and keep this run from making them again."""
    attempt.elsewhere += [call for call, _ in calls]
    return [f"{each.tool}({each.arguments}): {_quoted(each.result)}" for _, each in calls]


def _quoted(text: str) -> str:
    return json.dumps(clip(text, 300), ensure_ascii=False)


async def kept_by(store: Store, previous: Journal) -> list[tuple[Link, Journal]]:
    """The runs that were open when `previous` began. Those of a fork's source are not its own."""
    found = []
    for named in previous.start.kept or ():
        with suppress(UnknownRun):
            if named["thread"] == previous.start.thread:
                if previous.lease:
                    journal = await leases.load_for_writing(store, named["run_id"], previous.lease)
                else:
                    journal = await Journal.load(store, named["run_id"])
                found += [(named, journal)] if is_linked(journal, named) else []
    return found


def _is_open(journal: Journal) -> bool:
    return journal.info().status in ("paused", "running")


def _stays_open(journal: Journal, on_pending: str) -> bool:
    """Whether a new run leaves an unfinished one as it is. Raises if it may do neither."""
    if not journal.end and journal.opening.queued:
        return True
    if not journal.open_pauses():  # its process died, perhaps just after a person had approved
        return on_pending == "keep" and bool(journal.of_kind(Answered))
    if on_pending == "refuse":
        raise ThreadPaused(
            f"Thread {journal.start.thread!r} is waiting on run {journal.run_id}. Resume or cancel "
            'that run, or pass on_pending="reject" to decline what it waits for. To go on while it '
            'waits, pass on_pending="keep".'
        )
    return on_pending == "keep"
