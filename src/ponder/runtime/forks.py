"""Using a stored run again: forking it at a step, or replaying it with no model."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ponder.core.codec import as_text, encode
from ponder.core.errors import UsageError
from ponder.core.events import Step
from ponder.core.outcome import Outcome
from ponder.core.pauses import Respond
from ponder.runtime import attempts, history, lifecycle, records, views
from ponder.runtime.attempts import Job, holding
from ponder.runtime.delegation import perform
from ponder.runtime.halts import Failed, Sealed
from ponder.runtime.journal import Journal
from ponder.runtime.listeners import Audience
from ponder.runtime.records import Record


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
        await lifecycle.find(job.store, run_id)
        source = await Journal.load(job.store, run_id)
        kept = _records_before(source, at, result)
        kept[0] = {k: v for k, v in kept[0].items() if k != "thread"} | {"fork_of": run_id}
        kept[0] |= {"thread": thread} if thread is not None else {}
        async with holding(job.store, new_id, thread) as hold:
            if await job.store.info(new_id) or (
                thread and await job.store.runs(thread=thread, limit=1)
            ):
                raise UsageError("A fork needs a run id, and a thread if any, that are not in use.")
            journal = Journal(new_id, kept, hold.lease)
            ready = lifecycle.restored(job, journal, given)
            journal.saved = 0
            lifecycle.reopen(ready, journal, given)
            return await attempts.attempt(ready, journal, hold, audience)

    return await lifecycle.guarded(job, new_id, work)


def _records_before(source: Journal, at: Step | int, result: Respond | None) -> list[Record]:
    """A prefix of a journal is what a crash would have left, so any prefix can be resumed."""
    cut, step = _locate(source, at)
    key = records.effect_of(source.records[cut]["key"])
    if result and step.tool is None:
        raise UsageError(f"Only a tool's step has a result to edit, and that is a {step.type}.")
    if step.type == "response" and source.records[cut]["kind"] in ("end", "return"):
        asks = [i for i, r in enumerate(source.records[:cut]) if r["kind"] == "ask"]
        cut = next(
            (i for i in reversed(asks) if source.records[i]["key"].startswith(step.key)), cut
        )
    kept = [r for r in source.records[:cut] if r["kind"] != "end"]
    if step.tool is not None:  # it is done anew, approval included
        kept = [r for r in kept if not (r["key"] + ":").startswith((key + ":", key + "/"))]
    # A call beside the step that has begun has had its effect: it keeps its result.
    begun = {records.effect_of(r["key"]) + ":result" for r in kept if r["kind"] == "started"}
    kept += [r for r in source.records[cut:] if r["key"] in begun]
    if result:
        edited = {k: v for k, v in records.write_value(result.value).items() if v is not None}
        kept += [source[key], source[key] | {"kind": "result", "key": key + ":result"} | edited]
    return kept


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
    if not -len(steps) <= at < len(steps):
        raise UsageError(f"Run {source.run_id} has no such step.")
    return steps[at]


async def replay(job: Job, run_id: str) -> Outcome[Any]:
    """Run today's engine over the recorded effects. Nothing is called, and nothing is stored."""
    await lifecycle.find(job.store, run_id)
    journal = await Journal.load(job.store, run_id)
    scope = attempts.root_scope(job, journal.copy(), await history.load(job.store, journal))
    scope.sealed = scope.attempt.checking = True
    end, report = journal.end or {}, None
    try:
        with suppress(Sealed):
            report = await perform(scope)
    except Failed as failure:
        raise failure.error from None
    if end.get("status") == "ok":
        if report is None:
            raise scope.mismatch("the end", "an answer", "something more")
        if (report.status, encode(report.output)) != ("ok", end.get("output")):
            before = f"the answer {as_text(end.get('output'))[:200]!r}"
            raise scope.mismatch("the end", before, f"end with {report.text[:200]!r}")
    return await attempts.stored_outcome(job, journal)
