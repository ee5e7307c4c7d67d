"""The runs that undo a run, or restart it, and so put an end to it.

The old run is marked with its successor's id before that is stored. So however often a command is
sent, and wherever its process dies, the same successor does the work.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import count
from typing import Literal

from ponder.core.errors import UsageError
from ponder.core.messages import Json, Message
from ponder.core.prompts import fill
from ponder.core.store import Store
from ponder.journal.codec import FORMAT, write_message
from ponder.journal.log import Journal
from ponder.journal.records import Attributed, Received, Start, Superseded
from ponder.journal.writes import UNDO_UNKNOWN, Written, idempotency_keys, inherited, writes
from ponder.provenance.marks import has_untrusted
from ponder.runner import leases, threads
from ponder.runner.attempt import UNDO_SETTINGS, Job, inherit, lacking, tools_of
from ponder.runner.commands import Supersede
from ponder.runtime import inputs
from ponder.runtime.inbox import Mail
from ponder.runtime.undo import INCOMPLETE

How = Literal["undo", "restart"]

_REASONS = {"undo": "The run was undone.", "restart": "The run was restarted."}


async def latest(store: Store, old: Journal) -> Journal | None:
    """The last of a run's successors that got as far as to be stored."""
    for mark in reversed(old.of_kind(Superseded)):
        if await store.info(mark.run_id):
            return await Journal.load(store, mark.run_id)
    return None


async def is_unfinished(store: Store, successor: Journal) -> bool:
    """Whether a successor has work left that it can still do."""
    end = successor.end
    is_over = end is not None and (end.status == "ok" or end.stop_reason == INCOMPLETE)
    closed = successor.of_kind(Superseded) or await threads.moved_on(store, successor.info())
    return not (is_over or closed)


def check_may_follow(job: Job, old: Journal, how: How, queued: bool) -> None:
    """Raise `UsageError` unless a run can be undone, or restarted, by this job."""
    run = f"Run {old.run_id}"
    if old.start.undoes:
        raise UsageError(f"{run} is an undo. To go on with it, undo {old.start.undoes['of']}.")
    for mark in old.of_kind(Superseded):
        if mark.how == "restart" != how:
            raise UsageError(f"{run} was restarted as {mark.run_id}, which has all its writes.")
        if mark.how == "undo" != how:
            raise UsageError(f"{run} was undone, so it can't be restarted. Send its task again.")
    if how == "restart" and old.end and old.end.status == "ok":
        raise UsageError(f"{run} has ended well, so there is nothing to restart. Fork it.")
    if how == "undo" and old.start.agent != job.spec.name:
        raise UsageError(f"{run} is the agent {old.start.agent!r}'s, which has to undo it.")
    needed = {"deps", "tools"} | ({"model", "overrides"} if how == "restart" else set())
    needed -= {"deps"} if queued else set()  # whoever advances it has those
    if missing := [text for what, text in lacking(job, old).items() if what in needed]:
        raise UsageError(f"To {how} run {old.run_id}, give {'; '.join(missing)}.")


async def undo_start(job: Job, old: Journal, earlier: Journal | None) -> Start | None:
    """The first record of a run that undoes `old`. None if it could add nothing to `earlier`."""
    prompts, tools = job.spec.prompts, await tools_of(job, old.run_id)
    listed = [Written(**each) for each in _standing(job, old)]
    settled = {each.ref: each for each in writes(earlier, prompts)} if earlier else {}
    for write in listed:
        before = settled.get(write.ref)
        if before and (before.status == "undone" or before.reason == UNDO_UNKNOWN):
            write.status, write.reason = before.status, before.reason
        else:
            write.reason = tools.obstacle(write)
    if earlier and not any(each.status == "made" and not each.reason for each in listed):
        return None
    task = Message("user", fill(prompts.undo, run=old.run_id))
    return Start(
        **job.settings() | UNDO_SETTINGS,
        messages=[write_message(task)],
        thread=old.start.thread,
        user=old.start.user,
        undoes={"of": old.run_id, "writes": [each.stored(old.run_id) for each in listed]},
    )


async def restart_start(job: Job, old: Journal) -> tuple[Job, Start]:
    """The first record of a run that does the task of `old` again, and the job that runs it."""
    if not old.was_restarted:  # else it was closed for a successor that must still come
        await threads.check_may_go_on(job.store, old.info())
    job = inherit(job, old)
    own: Json = {"fork": None, "queued": None, "failing_since": None}
    own |= dict.fromkeys(("follows", "after", "kept", "late")) if old.start.thread else {}
    earlier = {"of": old.run_id, "writes": _standing(job, old), "keys": idempotency_keys(old)}
    earlier["tools"] = (old.start.restarts or {}).get("tools", old.start.tools)
    start = replace(old.start, **job.settings(), **own, restarts=earlier)
    if not start.verdict:  # one that was blocked, or is for a person to review, stays so
        start = replace(start, guarded=None, sent=None)
        start = await inputs.screen(job.spec, start, job.deps) if job.spec.packs else start
    return job, start


async def hand_over(
    store: Store, old: Journal, last: Journal | None, start: Start, command: Supersede
) -> Mail:
    """End and mark a run, under its lease. Returns its successor, as a message for its thread.

    A mark beyond the `last` successor is used again, even if its run has been stored since.
    """
    how, by = command.how, command.by
    await threads.check_at_rest(store, start, old.run_id)
    marks = old.of_kind(Superseded)
    if not marks or (last and last.run_id == marks[-1].run_id):
        if old.info().status in ("running", "paused"):
            leases.close(old, _REASONS[how], by)
        old.add(Superseded(format=FORMAT, how=how, run_id=await _free_id(store, old, how), by=by))
        await old.flush()
    return Mail(old.of_kind(Superseded)[-1].run_id, start, "reject", "keep")


def carry_over(old: Journal, new: Journal) -> None:
    """Give a restarted run the messages that steered the old one, and its distrust."""
    for message in (each for each in old.of_kind(Received) if each.id):
        new.add(replace(message))
    # The model is told of the old writes, which must not make their text pass for its own.
    if has_untrusted(old) and (told := [text for each in inherited(new) for text in each.told]):
        quoted = Attributed(name="the writes before the restart", text="\n".join(told))
        new.add(replace(quoted, untrusted=True), tag="restart")


def check_not_superseded(journal: Journal) -> None:
    for mark in journal.of_kind(Superseded):
        what = "was undone" if mark.how == "undo" else f"was restarted as {mark.run_id}"
        raise UsageError(f"Run {journal.run_id} {what}, so it can't be resumed.")


def _standing(job: Job, old: Journal) -> list[Json]:
    listed = writes(old, job.spec.prompts)
    return [each.stored(old.run_id) for each in listed if each.status in ("made", "unknown")]


async def _free_id(store: Store, old: Journal, how: How) -> str:
    for number in count(1):
        run_id = f"{old.run_id}.{how}{number if number > 1 else ''}"
        if not await store.info(run_id):
            break
    return run_id
