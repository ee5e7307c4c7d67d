"""One attempt at a run, under its lease: from a loaded journal to an outcome."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

from ponder.core.codec import as_text, decode, encode, preserve
from ponder.core.controls import Limits, State
from ponder.core.errors import StoreError, UnknownRun, UsageError, describe
from ponder.core.messages import Json
from ponder.core.outcome import Outcome
from ponder.core.store import Store
from ponder.journal import views
from ponder.journal.codec import FORMAT
from ponder.journal.history import History, load_history
from ponder.journal.log import Journal
from ponder.journal.records import Called, End, Resume, Summary
from ponder.runner import leases, threads
from ponder.runner.figures import check_figures
from ponder.runner.mailbox import Mailbox
from ponder.runtime import hooks, pauses
from ponder.runtime.compaction import summarise_thread
from ponder.runtime.events import Listeners
from ponder.runtime.frame import DEFAULT_LIMITS, Attempt, Brake, Budget, Frame, StandIn
from ponder.runtime.halts import Failed, Halt, Paused, Sealed, Stopped
from ponder.runtime.inbox import Inbox
from ponder.runtime.pauses import Answers
from ponder.runtime.perform import Report, ending, perform, restore_output
from ponder.runtime.restarts import told_of_writes
from ponder.runtime.run import make_run
from ponder.runtime.scope import Pass, Scope
from ponder.runtime.spec import Listener, Spec
from ponder.runtime.undo import Tools, Undoing
from ponder.tools import Tool, ToolRegistry
from ponder.tools.signature import USER

Finish: TypeAlias = Callable[[Journal, End, BaseException | None], object]
"""Adds an attempt's `End`, given what caused it, and any record that must be stored with it."""

UNDO_SETTINGS: Json = {"engine": Undoing.name, "held": None}
"""Those in which an undo differs from its agent's other runs."""


@dataclass(eq=False)
class Job:
    """An agent with what one caller brings to its run."""

    spec: Spec
    store: Store
    deps: Any = None
    listeners: Sequence[Listener] = ()
    given: Sequence[str] = ()
    """The settings that the caller passed in place of the agent's own."""
    own: Spec | None = None
    """The agent as it is without them."""
    stand_in: StandIn | None = None
    """Answers in the place of the tools. Sub-agents' listeners then hear nothing."""

    def settings(self) -> Json:
        """The fields of the record that opens an attempt."""
        spec = self.spec
        groups = ([each] if isinstance(each, Tool) else each.tools for each in spec.tools)
        return {
            "format": FORMAT,
            "agent": spec.name,
            "engine": spec.engine_name,
            "model": spec.models[0].name if spec.models else None,
            "tools": [tool.name for group in groups for tool in group],
            "limits": write_limits(spec.limits),
            "deps": self.deps is not None or None,
            "given": sorted(self.given) or None,
            "held": bool(spec.packs and hooks.holds_drafts(spec.packs)) or None,
        }


def write_limits(limits: Limits) -> Json:
    usual = vars(DEFAULT_LIMITS)
    return {name: encode(limit) for name, limit in vars(limits).items() if limit != usual[name]}


def reopen(job: Job, journal: Journal) -> Job:
    """Begin another attempt. Raises `UsageError` if the job lacks what the last attempt had.

    What a caller gave once holds until it is given again: limits are restored, and the rest,
    which can't be, is asked for.
    """
    last = journal.opening
    if needed := lacking(job, journal):
        raise UsageError(f"To go on, run {journal.run_id} needs {'; '.join(needed.values())}.")
    # A fork, which is not stored yet, asks for each approval again.
    if "tools" in job.given and "tools" not in (last.given or ()) and journal.saved:
        _check_not_swapped(job, journal)
    inheriting = inherit(job, journal)
    journal.add(Resume(**inheriting.settings() | (UNDO_SETTINGS if journal.start.undoes else {})))
    return replace(inheriting, given=job.given)


def inherit(job: Job, journal: Journal) -> Job:
    """A job with what an earlier caller gave the run, as far as that can be restored."""
    last = journal.opening
    inherited = {*(last.given or ())} - {*job.given}
    if "limits" in inherited:
        job = replace(job, spec=replace(job.spec, limits=Limits(**decode(last.limits))))
    return replace(job, given=[*job.given, *inherited])


def lacking(job: Job, journal: Journal) -> dict[str, str]:
    """What the run's last attempt had and the job has not, in words, by its kind."""
    last, found = journal.opening, {}
    now = job.settings() | (UNDO_SETTINGS if journal.start.undoes else {})
    inherited = {*(last.given or ())} - {*job.given}
    if last.agent != now["agent"] or last.engine != now["engine"]:
        found["agent"] = f"the agent {last.agent!r} with the engine {last.engine!r}"
    if last.deps and job.deps is None:
        found["deps"] = "deps=, which are never stored"
    if "model" in inherited and last.model != now["model"]:
        found["model"] = f"model=, which was {last.model}"
    if "overrides" in inherited:
        found["overrides"] = "its overrides=, which are never stored"
    # Some toolkits learn their tools only when they are prepared.
    unready = any(not isinstance(each, Tool) and not each.tools for each in job.spec.tools)
    missing = [name for name in last.tools if name not in now["tools"]]
    if "tools" in inherited and (last.tools or now["tools"]):  # equal names prove nothing
        found["tools"] = f"tools=, which were: {', '.join(last.tools) or 'none'}"
    elif missing and "tools" not in job.given and not (unready or journal.start.undoes):
        found["missing"] = f"tools= with {', '.join(missing)}"
    return found


def _check_not_swapped(job: Job, journal: Journal) -> None:
    """An approval was asked for the agent's own tool, so it must not release another."""
    own, given = ToolRegistry(job.own.tools if job.own else ()), ToolRegistry(job.spec.tools)
    calls = (journal.call(called.key) for called in journal.of_kind(Called))
    waiting = [call.called for call in calls if (call.approval or call.started) and not call.result]
    # An agent that is used as a tool brings the tools that are called inside it.
    outer = [r for each in waiting for r in journal.enclosing(each.key) if isinstance(r, Called)]
    for called in [*waiting, *outer]:
        before, now = own.get(called.tool), given.get(called.tool)
        if before and now and _doer(before) != _doer(now):
            raise UsageError(
                f"Run {journal.run_id} waits on a call of the agent's own {called.tool}, so "
                "another tool can't take its place. Answer that pause first."
            )


def _doer(tool: Tool) -> object:
    return getattr(tool.function, "worker", tool.function)  # each as_tool() is a new function


def add_end(journal: Journal, end: End, cause: BaseException | None) -> None:
    journal.add(end)


async def attempt(
    job: Job,
    journal: Journal,
    brake: Brake,
    listeners: Callable[[], Listeners],
    answers: Answers | None = None,
    finish: Finish = add_end,
) -> Outcome[Any]:
    """Drive the engine until it ends or pauses. The journal's last opening begins this attempt."""
    stored, opened = journal.saved, journal.openings[-1]
    past = await _history(job, journal, leased=True)
    if opened:
        await rehearse(job, journal, answers, past)
    scope, start = _root_scope(job, journal, past, brake), journal.start
    # Only the thread's latest run is steered. A kept one learns what it has missed instead.
    if start.thread and (not stored or await threads.catch_up(scope.attempt, job.spec.prompts)):
        scope.attempt.inbox = Inbox.of(job.store, start.thread, start.user)
    if not job.stand_in:
        scope.attempt.subscribe = lambda each, key: _subscribe(listeners(), scope, each, key)
    if job.listeners:
        listeners().follow(scope.attempt, since=opened)
    try:
        async with Mailbox(job.store, journal) as mailbox:
            end, cause = await _drive(scope)
    except UsageError as error:
        journal.add(End(status="error", stop_reason="usage_error", error=str(error)))
        if journal.saved > opened:  # else only the listeners hear: the stored run stays as it was
            await _store(job, journal)
        raise
    if mailbox.has_answers and end.status == "paused":
        journal.add(end)  # stored only with what follows, so that nobody takes it for the outcome
        journal.on_add = None
        return await attempt(reopen(job, journal), journal, brake, listeners, None, finish)
    check_figures(scope, end)
    finish(journal, end, cause)
    unsaved = await _store(job, journal)
    if isinstance(cause, asyncio.CancelledError):
        raise cause
    outcome = _outcome(job, journal, scope.attempt)
    if unsaved:
        # Its pauses are those in the store, since only they can be answered.
        failure: Json = {"status": "error", "stop_reason": "store_error", "output": None}
        failure |= {"error": describe(unsaved), "exception": unsaved}
        return replace(outcome, **failure, pauses=views.open_pauses(journal.copy(journal.saved)))
    return outcome if cause is None else replace(outcome, exception=cause)


def _outcome(job: Job, journal: Journal, seen: Attempt) -> Outcome[Any]:
    work = seen.past.work() if seen.past.runs else ()
    return views.outcome(journal, job.spec.prompts, seen.history, seen.values, work)


async def _drive(scope: Scope) -> tuple[End, BaseException | None]:
    """How the attempt ends, and the exception behind that."""
    attempt, journal, brake = scope.attempt, scope.journal, scope.attempt.brake
    brake.phase = "driving"
    if journal.start.user is not None:
        USER.set(journal.start.user)  # the run has a task of its own, and so this context
    try:
        scope.go_live()
        if attempt.past.runs:
            await _summarise(scope)
        report = await perform(scope)
    except Paused:
        return End(status="paused"), None
    except Failed as failure:
        error = failure.error
        report = Report("", None, failure.reason, describe(error), error, failure.blocked)
    except (Sealed, asyncio.CancelledError) as error:
        cancelled = End(status="stopped", stop_reason="cancelled")
        if brake.cause == "request":
            pauses.decline_all(journal, "", "The run was cancelled.")
            return cancelled, None
        for call in journal.doubts():  # a loop that closes cancels every task, past the brake
            if call.started and not journal.inquiry(call.started):
                journal.add_inquiry(call.started)
        return cancelled, asyncio.CancelledError() if isinstance(error, Sealed) else error
    finally:
        brake.phase = "ending"
    if report.status == "ok" and journal.open_pauses():  # left by an attempt that had stopped
        pauses.decline_all(journal, "", "It is no longer needed.")
    attempt.values[journal.next_key(End)] = report.output
    return End(**ending(report)), report.exception


async def _summarise(scope: Scope) -> None:
    hooks.inherit(scope)
    with suppress(Stopped):  # the engine's first model call will stop in the same way
        await summarise_thread(scope)
    scope.frame.state = State()
    if scope.journal.of_kind(Summary):
        scope.attempt.history[:] = scope.attempt.past.messages(scope.frame.spec.prompts)


def _subscribe(listeners: Listeners, scope: Scope, listener: Listener, key: str) -> None:
    if scope.attempt.audience is None:
        listeners.follow(scope.attempt, since=len(scope.journal.records))
    listeners.add(listener, key)


async def _store(job: Job, journal: Journal) -> StoreError | None:
    """Store how the attempt ended. Returns the error if that can't be done."""
    try:
        if not _only_polled(journal):
            await journal.flush()
    except StoreError as error:
        leases.keep_unsaved(job.store, journal)
        return error
    return None


def _only_polled(journal: Journal) -> bool:
    """Resuming a paused run to no effect must not make it grow."""
    match journal.records[max(journal.saved - 1, 0) :]:
        case [End(status="paused"), Resume() as now, End(status="paused")]:
            last = journal.records[journal.openings[-2]]
            names = ("model", "limits", "deps", "given")
            return all((getattr(last, n) or None) == (getattr(now, n) or None) for n in names)
    return False


# Replaying


async def rehearse(
    job: Job,
    journal: Journal,
    answers: Answers | None,
    past: History | None = None,
    *,
    lenient: bool = False,
) -> Mapping[str, Tool | None]:
    """Replay a copy of the journal, and check the answers against the tools that it finds.
    Returns those tools, by the keys of their calls.

    Without this, one branch could act before another finds that the run can't go on. A caller
    that only queues the run may lack its `deps`, so it is `lenient` about all but the answers.
    """
    scope = _replay_scope(job, journal, past or await _history(job, journal))
    with suppress(Halt):
        await (scope.revisit(perform(scope)) if lenient else perform(scope))
    if answers:
        pauses.check_released(journal, answers, scope.attempt.tools)
    return scope.attempt.tools


async def stored_outcome(job: Job, journal: Journal) -> Outcome[Any]:
    """A run as it stands. It is replayed only to give its values their types."""
    scope = await replay_scope(job, journal)
    await scope.revisit(perform(scope))
    seen = scope.attempt
    if journal.end:
        seen.values[journal.end.key] = restore_output(scope.frame.spec, journal.end.output)
    return _outcome(job, journal, seen)


async def check(job: Job, journal: Journal) -> Outcome[Any]:
    """Run today's engine over a stored run, and raise `ReplayMismatch` where it differs."""
    scope = await replay_scope(job, journal)
    scope.own_pass, end, report = Pass.CHECK, journal.end, None
    scope.finished = end is not None and end.status == "ok"
    try:
        with suppress(Sealed):
            report = await perform(scope)
    except Failed as failure:
        raise failure.error from None
    if end and end.status == "ok":
        if report is None:
            raise scope.mismatch("the end", "an answer", "something more")
        written = preserve(report.output), encode(report.output)  # format 1 stored only the data
        if report.status != "ok" or end.output not in written:
            before = f"the answer {as_text(decode(end.output))[:200]!r}"
            raise scope.mismatch("the end", before, f"end with {report.text[:200]!r}")
    return await stored_outcome(job, journal)


async def replay_scope(job: Job, journal: Journal) -> Scope:
    """The scope in which to `perform` a stored run without doing anything new."""
    return _replay_scope(job, journal, await _history(job, journal))


async def tools_of(job: Job, run_id: str) -> Tools:
    """The tools that made a run's calls. Only a replay finds those that an engine brings."""
    try:
        scope = await replay_scope(job, await Journal.load(job.store, run_id))
    except UnknownRun:
        return Tools(job.spec, {})
    await scope.revisit(perform(scope))
    return Tools(job.spec, {f"@{run_id}/{key}": t for key, t in scope.attempt.tools.items()})


async def _history(job: Job, journal: Journal, *, leased: bool = False) -> History:
    past, start = History(), journal.start
    if start.follows or start.kept:
        from ponder.journal.recent import recall_history

        load = recall_history if leased else load_history
        past = await load(job.store, journal, job.spec.prompts)
    return told_of_writes(past, journal) if start.restarts else past


def _root_scope(job: Job, journal: Journal, past: History, brake: Brake) -> Scope:
    history = past.messages(job.spec.prompts) if past.runs or past.summary else []
    state = Attempt(journal, job.store, make_run, past, history, job.deps, brake, job.stand_in)
    spec, undoes = job.spec, journal.start.undoes
    spec = Undoing(partial(tools_of, job, undoes["of"])).in_place_of(spec) if undoes else spec
    frame = Frame(spec, journal.task(), history, Budget(spec.limits, journal, ""))
    return Scope(state, frame, "", None)


def _replay_scope(job: Job, journal: Journal, past: History) -> Scope:
    scope = _root_scope(job, journal.copy(), past, Brake())
    scope.own_pass = Pass.REPLAY
    return scope
