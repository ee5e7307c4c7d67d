"""Starting, resuming and cancelling runs."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from ponder.core.codec import decode, encode
from ponder.core.controls import Limits
from ponder.core.errors import Busy, StoreError, ToolError, UnknownRun, UsageError
from ponder.core.messages import Json
from ponder.core.outcome import Diagnostic, Outcome
from ponder.core.pauses import Answer, Approve, Pause
from ponder.core.prompts import Prompts
from ponder.core.store import RunInfo, Store, lease_name
from ponder.runtime import attempts, history, people, records, views
from ponder.runtime.attempts import Hold, Job, holding
from ponder.runtime.journal import Journal
from ponder.runtime.listeners import Audience
from ponder.tools import Tool

CANCEL_WAIT = 30  # seconds


class _Refused(Exception):
    pass


async def start(
    job: Job, run_id: str, opening: Json, *, fresh: bool, on_pending: str
) -> Outcome[Any]:
    """`opening` has the fields of the start record. A `fresh` id can't be in the store yet."""
    thread = opening["thread"]

    async def work(audience: Audience) -> Outcome[Any]:
        known = None if fresh else await job.store.info(run_id)
        if known and known.status != "running":
            return await attempts.stored_outcome(job, await Journal.load(job.store, run_id))
        async with holding(job.store, run_id, known.thread if known else thread) as hold:
            journal = Journal(run_id, [], hold.lease)
            if not fresh:
                journal = await Journal.load(job.store, run_id, hold.lease)
            if journal.end:
                return await attempts.stored_outcome(job, journal)
            if journal.records:  # its process died
                return await _continue(job, journal, hold, audience, {}, opening["given"])
            follows = await make_way(job.store, thread, hold, on_pending)
            journal.add("start", "start", **_settings(job), **opening, follows=follows)
            return await attempts.attempt(job, journal, hold, audience)

    return await guarded(job, run_id, work)


async def resume(
    job: Job, run_id: str, answers: Mapping[str, Answer], given: list[str]
) -> Outcome[Any]:
    """`given` names what the caller passed in place of the agent's: model, tools, limits."""

    async def work(audience: Audience) -> Outcome[Any]:
        info = await find(job.store, run_id)
        async with holding(job.store, run_id, info.thread) as hold:
            journal = await Journal.load(job.store, run_id, hold.lease)
            if not journal.records:
                raise UnknownRun(f"Run {run_id} has been deleted.")
            return await _continue(job, journal, hold, audience, answers, given)

    return await guarded(job, run_id, work)


async def cancel(store: Store, run_id: str, by: str | None) -> Outcome[Any]:
    """Stop a run, in whichever process it is, and decline what it waits for."""
    info = await find(store, run_id)
    for _ in range(CANCEL_WAIT * 20):
        if info.status == "ok":
            break
        try:
            async with holding(store, run_id, info.thread) as hold:
                journal = await Journal.load(store, run_id, hold.lease)
                if not journal.end or journal.open_pauses():
                    await attempts.close(journal, "The run was cancelled.", by)
            break
        except Busy:
            if await _followed(store, info):  # the lease is a later run's
                break
            await store.request_cancel(lease_name(run_id, info.thread))
            await asyncio.sleep(0.05)
            info = await find(store, run_id)
    return await inspect(store, run_id)


async def inspect(store: Store, run_id: str) -> Outcome[Any]:
    """A stored run as it stands, with no agent needed. Results are plain data."""
    await find(store, run_id)
    journal = await Journal.load(store, run_id)
    return views.outcome(journal, (await history.load(store, journal)).messages(Prompts()))


async def pending(store: Store, agent: str | None, thread: str | None) -> list[Pause]:
    found = []
    for info in reversed(await store.runs(agent=agent, thread=thread, status="paused")):
        journal = await Journal.load(store, info.run_id)
        found += [people.read_pause(info.run_id, record) for record in journal.open_pauses()]
    return found


async def find(store: Store, run_id: str) -> RunInfo:
    info = await store.info(run_id)
    if info is None:
        raise UnknownRun(
            f"The store has no run {run_id!r}. To keep runs, also across processes, give the "
            'agent a store, such as store="sqlite:///runs.db".'
        )
    return info


async def guarded(
    job: Job, run_id: str, work: Callable[[Audience], Awaitable[Outcome[Any]]]
) -> Outcome[Any]:
    """A busy thread or a failing store gives an outcome, like any other trouble."""
    audience, outcome = Audience(job.listeners), None
    try:
        try:
            outcome = await work(audience)
        except (StoreError, _Refused) as error:
            reasons: dict[type, str] = {Busy: "busy", _Refused: "thread_paused"}
            outcome = Outcome(
                status="error",
                stop_reason=reasons.get(type(error), "store_error"),
                error=str(error),
                run_id=run_id,
                agent=job.spec.name,
                engine=job.spec.engine_name,
                exception=error,
            )
        audience.tell(outcome)
        return outcome
    finally:
        await audience.close(wait=outcome is not None)


async def make_way(store: Store, thread: str | None, hold: Hold, on_pending: str) -> str | None:
    """The id of the run that a new one on this thread follows."""
    latest = await store.runs(thread=thread, limit=1) if thread is not None else []
    if latest and latest[0].status != "ok":
        journal = await Journal.load(store, latest[0].run_id, hold.lease)
        if journal.open_pauses() and on_pending != "reject":
            raise _Refused(
                f"Thread {thread!r} is waiting on run {journal.run_id}. Resume or cancel that "
                'run, or pass on_pending="reject" to decline what it waits for.'
            )
        if journal.open_pauses() or not journal.end:
            await attempts.close(journal, "The conversation moved on.")
    return latest[0].run_id if latest else None


async def _continue(
    job: Job,
    journal: Journal,
    hold: Hold,
    audience: Audience,
    answers: Mapping[str, Answer],
    given: list[str],
) -> Outcome[Any]:
    matched = people.match_answers(journal, answers)
    fresh = {key: answer for key, answer in matched.items() if key + ":answer" not in journal}
    late = [_late(journal, key) for key in matched if key not in fresh]
    if journal.end and journal.end["status"] == "ok":
        outcome = await attempts.stored_outcome(job, journal)
    else:
        if await _followed(job.store, await find(job.store, journal.run_id)):
            raise UsageError(
                f"Run {journal.run_id} can't be resumed, because its thread has moved on. Fork it."
            )
        job = restored(job, journal, given)
        await _check_edits(job, journal, fresh)
        reopen(job, journal, given)
        for key, answer in fresh.items():
            journal.add("answer", key + ":answer", **records.write_answer(answer))
        outcome = await attempts.attempt(job, journal, hold, audience)
    return replace(outcome, diagnostics=outcome.diagnostics + late)


def reopen(job: Job, journal: Journal, given: list[str]) -> None:
    journal.add("resume", f"resume{len(journal.records)}", **_settings(job), given=given)


def _settings(job: Job) -> Json:
    """What an attempt ran with, for the next one to be checked against."""
    spec = job.spec
    return {
        "format": records.FORMAT,
        "agent": spec.name,
        "engine": spec.engine_name,
        "model": spec.models[0].name if spec.models else None,
        "tools": _tool_names(job),
        "limits": encode({k: v for k, v in vars(spec.limits).items() if v is not None}),
        "deps": job.deps is not None or None,
    }


def _tool_names(job: Job) -> list[str]:
    groups = ([each] if isinstance(each, Tool) else each.tools for each in job.spec.tools)
    return [tool.name for group in groups for tool in group]


def restored(job: Job, journal: Journal, given: list[str]) -> Job:
    """The job with the run's own limits, or an error if it lacks something that the run had."""
    had = [r for r in journal.records if r["kind"] in ("start", "resume")]
    last, now = had[-1], _settings(job)
    replaced = {name for record in had for name in record.get("given", ())} - set(given)
    wanted = []
    if last["agent"] != now["agent"] or last["engine"] != now["engine"]:
        wanted.append(f"the agent {last['agent']!r} with the engine {last['engine']!r}")
    if last.get("deps") and job.deps is None:
        wanted.append("deps=, which are never stored")
    if "model" in replaced and last.get("model") != now["model"]:
        wanted.append(f"model=, which was {last.get('model')}")
    unready = any(not isinstance(each, Tool) and not each.tools for each in job.spec.tools)
    missing = [name for name in last["tools"] if name not in now["tools"]]
    if missing and "tools" not in given and not unready:
        wanted.append(f"tools= with {', '.join(missing)}")
    if wanted:
        raise UsageError(f"To go on, run {journal.run_id} needs {'; '.join(wanted)}.")
    spec = job.spec
    if "limits" in replaced:
        spec = replace(spec, limits=Limits(**decode(last["limits"])))
    return replace(job, spec=spec)


async def _check_edits(job: Job, journal: Journal, answers: Mapping[str, Answer]) -> None:
    """Refuse edited arguments that a tool would not take, while the pause is still open."""
    edits = {k: a.arguments for k, a in answers.items() if isinstance(a, Approve) and a.arguments}
    tools = (await attempts.rehearse(job, journal)).attempt.tools if edits else {}
    for key, arguments in edits.items():
        if journal[key]["pause"] != "approval":
            raise UsageError("Only a call has arguments to edit. Use Respond(value) instead.")
        try:
            if tool := tools.get(records.effect_of(key)):
                tool.validate(decode(journal[key]["arguments"]) | dict(arguments))
        except ToolError as error:
            raise UsageError(f"The edit was refused, and the pause stays open. {error}") from error


def _late(journal: Journal, key: str) -> Diagnostic:
    first, pause = journal[key + ":answer"], people.read_pause(journal.run_id, journal[key])
    who = first.get("by", "someone")
    why = f"Pause {pause.id} was already answered: {first['answer']}, by {who}."
    return Diagnostic("already_answered", "warning", why, "The first answer stands.")


async def _followed(store: Store, info: RunInfo) -> bool:
    latest = await store.runs(thread=info.thread, limit=1) if info.thread is not None else []
    return bool(latest) and latest[0].run_id != info.run_id
