"""Using a stored run again: forking it at a step, or replaying it with no model."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from ponder.core.codec import as_text, decode, encode, preserve
from ponder.core.errors import UsageError
from ponder.core.events import Step
from ponder.core.outcome import Outcome
from ponder.core.pauses import Respond
from ponder.core.store import Store
from ponder.runtime import attempts, history, lifecycle, settings, threads, views
from ponder.runtime.delegation import perform
from ponder.runtime.halts import Failed, Sealed
from ponder.runtime.holds import Hold, holding
from ponder.runtime.journal import Journal
from ponder.runtime.listeners import Audience
from ponder.runtime.records import Record, compact, effect_of, scope_of, write_value
from ponder.runtime.refusals import guarded
from ponder.runtime.settings import Job


async def fork(
    job: Job,
    run_id: str,
    at: Step | int,
    result: Respond | None,
    *,
    new_id: str,
    thread: str | None,
    given: list[str],
) -> Outcome[Any]:
    async def work(audience: Audience) -> Outcome[Any]:
        async with forked(job.store, run_id, at, result, new_id, thread) as (journal, hold):
            ready = settings.reopen(job, journal, given)
            return await attempts.attempt(ready, journal, hold, audience)

    return await guarded(job, new_id, thread, work)


@asynccontextmanager
async def forked(
    store: Store,
    run_id: str,
    at: Step | int,
    result: Respond | None,
    new_id: str,
    thread: str | None,
) -> AsyncIterator[tuple[Journal, Hold]]:
    """The journal of a fork, under its lease. None of it is stored yet."""
    if thread is not None and not (isinstance(thread, str) and thread):
        raise UsageError(f"A thread's name is text that is not empty, not {thread!r}.")
    start, *rest = _shared(await lifecycle.load(store, run_id), at, result)
    start = start | {"thread": thread, "fork": {"of": run_id, "at": round(time.time(), 3)}}
    async with holding(store, new_id, thread) as hold:
        if await threads.latest(store, thread):
            raise UsageError(f"A fork needs a new thread or none, and {thread!r} is in use.")
        journal = Journal(new_id, [compact(start), *rest], hold.lease)
        journal.saved = 0
        yield journal, hold


def _shared(source: Journal, at: Step | int, result: Respond | None) -> list[Record]:
    """A prefix of a journal is what a crash would have left, so any prefix can be resumed."""
    cut, step = _locate(source, at)
    if result and step.tool is None:
        raise UsageError(f"Only a tool's step has a result to edit, and that is a {step.type}.")
    kept, later = source.records[:cut], source.records[cut:]
    redone = step.key if step.tool is not None else _answering(kept, later[0])
    if redone:
        kept = [r for r in kept if not (r["key"] + ":").startswith((redone + ":", redone + "/"))]
    # A call beside the step that has begun has had its effect, so it keeps its result.
    begun = {effect_of(started["key"]) for started in Journal("", kept).doubts()}
    added = [record for record in later if effect_of(record["key"]) in begun]
    if result:
        edited = {"kind": "result", "key": step.key + ":result", **write_value(result.value)}
        added += [source[step.key], compact(edited)]
    return _asked_anew(kept + [record | {"at": kept[-1]["at"]} for record in added])


def _answering(kept: list[Record], ending: Record) -> str | None:
    """The model call that gave an agent's answer, if that was the last thing that it did."""
    if ending["kind"] not in ("end", "return"):
        return None
    owner = effect_of(ending["key"]) if ending["kind"] == "return" else ""
    own = (r for r in reversed(kept) if "#" in r["key"] and r["kind"] != "partial")
    last = next((r for r in own if scope_of(r["key"]).rpartition("/")[0] == owner), None)
    return effect_of(last["key"]) if last and last["kind"] == "ask" else None


def _asked_anew(kept: list[Record]) -> list[Record]:
    """A person's go-ahead is for one side effect, so a fork can't use it for a second."""
    ran = {effect_of(record["key"]) for record in kept if record["kind"] in ("started", "result")}
    ran |= {scope_of(record["key"]).rpartition("/")[0] for record in kept}
    unused = (r for r in kept if r["key"].endswith(":approval:answer") and r["answer"] == "approve")
    dropped = {record["key"] for record in unused if effect_of(record["key"]) not in ran}
    return [record for record in kept if record["key"] not in dropped]


def _locate(source: Journal, at: Step | int) -> tuple[int, Step]:
    """A step, and the position of the record that it comes from."""
    tracer = views.Tracer(source, (), {})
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


async def replay(job: Job, run_id: str) -> Outcome[Any]:
    """Run today's engine over the recorded effects. Nothing is called, and nothing is stored."""
    journal = await lifecycle.load(job.store, run_id)
    past = await history.load(job.store, journal, job.spec.prompts)
    scope = attempts.root_scope(job, journal.copy(), past)
    scope.revisited = scope.attempt.checking = True
    end, report = journal.end or {}, None
    try:
        with suppress(Sealed):
            report = await perform(scope)
    except Failed as failure:
        raise failure.error from None
    if end.get("status") == "ok":
        if report is None:
            raise scope.mismatch("the end", "an answer", "something more")
        written = (preserve(report.output), encode(report.output))  # as now, and as in format 1
        if report.status != "ok" or end.get("output") not in written:
            before = f"the answer {as_text(decode(end.get('output')))[:200]!r}"
            raise scope.mismatch("the end", before, f"end with {report.text[:200]!r}")
    return await attempts.stored_outcome(job, journal)
