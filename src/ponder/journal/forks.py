"""The records that a fork shares with the run that it is taken from."""

from __future__ import annotations

import time
from dataclasses import replace

from ponder.core.errors import UsageError
from ponder.core.events import Step
from ponder.core.messages import Json
from ponder.core.pauses import Respond
from ponder.journal.codec import (
    belongs_to,
    effect_of,
    opener_of,
    scope_of,
    scope_path,
    write_result,
)
from ponder.journal.log import Journal
from ponder.journal.records import Asked, Called, Ending, Partial, Record, Result, Return, Screened
from ponder.journal.views import Tracer


def fork_records(
    source: Journal, at: Step | int, result: Respond | None, thread: str | None
) -> list[Record]:
    """The journal of a fork at a step, with `result` in place of that step's tool result.

    A prefix of a journal is what a crash would have left, so any prefix can be resumed.
    """
    cut, step = _locate(source, at)
    if result and step.tool is None:
        raise UsageError(f"Only a tool's step has a result to edit, and that is a {step.type}.")
    if source.start.undoes or (source.start.dry_run and thread):
        what = "an undo" if source.start.undoes else "a dry run into a thread"
        raise UsageError(f"Run {source.run_id} can't be forked: that would be a fork of {what}.")
    fork: Json = {"of": source.run_id, "at": round(time.time(), 3)}
    kept = [replace(source.start, thread=thread, fork=fork), *source.records[1:cut]]
    later = source.records[cut:]
    if redone := step.key if step.tool is not None else _answering(kept, later[0]):
        kept = [record for record in kept if not belongs_to(record.key, redone)]
    # A call beside the step that has begun has had its effect, so it keeps its result.
    begun = {call.called.key for call in Journal("", kept).doubts()}
    added = [record for record in later if effect_of(record.key) in begun]
    # No tool gave these results, which a reader of the fork must be able to tell.
    inherited = (source.start.fork or {}).get("given", ())
    given = [key for key in inherited if any(each.key == key + Result.suffix for each in kept)]
    if given := given + ([step.key] if result else []):
        fork["given"] = given
    if result:
        edited = replace(write_result(result.value), key=step.key + Result.suffix, unchecked=True)
        added += [source[step.key], edited]
    records = _without_unused_approvals(kept + [replace(each, at=kept[-1].at) for each in added])
    fork["shared"] = len(records)
    return records


def _locate(source: Journal, at: Step | int) -> tuple[int, Step]:
    """A step, and the position of the record that it comes from."""
    tracer = Tracer(source, (), {})
    steps = [
        (position, event)
        for position, record in enumerate(source.records)
        for event in tracer.events(record)
        if isinstance(event, Step)
    ]
    if isinstance(at, Step):
        steps, at = [(p, s) for p, s in steps if (s.key, s.type) == (at.key, at.type)], 0
    if not (isinstance(at, int) and -len(steps) <= at < len(steps)):
        raise UsageError(
            f"Run {source.run_id} has no such step. Give one of its `steps`, or an index."
        )
    return steps[at]


def _answering(kept: list[Record], ending: Record) -> str | None:
    """The model call that gave an agent's answer, if that was the last thing that it did."""
    if not isinstance(ending, Ending):
        return None
    owner = effect_of(ending.key) if isinstance(ending, Return) else ""
    own = (r for r in reversed(kept) if "#" in r.key and not isinstance(r, Partial | Screened))
    last = next((r for r in own if opener_of(scope_of(r.key)) == owner), None)
    return effect_of(last.key) if isinstance(last, Asked) else None


def _without_unused_approvals(records: list[Record]) -> list[Record]:
    """A person approves one side effect, so a fork can't use that approval for a second."""
    journal, unused = Journal("", records), []
    for called in journal.of_kind(Called):
        call, entered = journal.call(called.key), scope_path(called.key, called.tool)
        ran = call.starts > len(call.questions) or call.result or journal.effects(entered)
        if call.decision and call.decision.answer == "approve" and not ran:
            unused.append(call.decision)
    return [record for record in records if record not in unused]
