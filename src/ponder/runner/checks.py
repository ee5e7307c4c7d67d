"""Whether an agent's present code will resume its open runs. Nothing is called, or stored."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

from ponder.core.errors import ReplayMismatch, StoreError, ToolError, UsageError, describe
from ponder.core.pauses import Pause
from ponder.core.store import RunInfo, RunStatus, list_runs
from ponder.journal import views
from ponder.journal.codec import read_records
from ponder.journal.log import Journal
from ponder.journal.records import Superseded
from ponder.runner import leases, threads
from ponder.runner.attempt import Job, lacking, replay_scope
from ponder.runtime.halts import Failed, Halt
from ponder.runtime.lookahead import Lookahead
from ponder.runtime.matching import told
from ponder.runtime.perform import perform
from ponder.stores.reading import read_only

Verdict: TypeAlias = Literal["resumes", "breaks", "unsure"]

OPEN: tuple[RunStatus, ...] = ("paused", "running")

RESTART = "Let it end on the old code, or restart the run, which keeps its writes."
KEEP = "Keep the tool as it was, or restart the run, which keeps its writes."
PATCH = "Put the change behind run.patched(), or restart the run, which keeps its writes."


@dataclass(frozen=True, slots=True)
class RunCheck:
    """What `Agent.check` found for one run."""

    run: RunInfo
    """The run's id, task, status, thread and user."""
    verdict: Verdict
    """It is "unsure" where only calling a model or a tool, or asking a person, would tell."""
    problem: str | None = None
    """Why it does not resume, or may not."""
    remedy: str | None = None
    """What to do about that."""
    key: str | None = None
    """Where in the journal the code departs from the run."""
    notes: tuple[str, ...] = ()
    """What a resume will do differently, or must be given."""
    pauses: tuple[Pause, ...] = ()
    """What the run waits for."""

    @property
    def ok(self) -> bool:
        """Whether the run will resume."""
        return self.verdict == "resumes"


class _Trouble(NamedTuple):
    verdict: Verdict
    problem: str
    remedy: str
    key: str | None = None


async def check_runs(job: Job, run_ids: Sequence[str], user: str | None) -> list[RunCheck]:
    """Check the runs with these ids, or else each of the agent's open runs, the oldest first."""
    leases.check_user(user)
    job = replace(job, store=read_only(job.store))
    try:
        named = [await leases.find(job.store, run_id, user) for run_id in run_ids]
        found = [await _check(job, run) for run in named or await _open_runs(job, user)]
    finally:
        await job.store.close()
    return [*filter(None, found)]


async def _open_runs(job: Job, user: str | None) -> list[RunInfo]:
    store, name = job.store, job.spec.name
    # Listed twice, since a run can pause, or be resumed, between two queries.
    listed = [run for s in (*OPEN, OPEN[0]) for run in await list_runs(store, user, status=s)]
    is_new = not await store.runs(agent=name, limit=1)
    runs = sorted({run.run_id: run for run in listed[::-1]}.values(), key=lambda run: run.created)
    return [run for run in runs if run.agent == name or (is_new and await _is_renamed(job, run))]


async def _check(job: Job, run: RunInfo) -> RunCheck | None:
    """Check one run. None if it has been deleted since it was listed."""
    if not (lines := await job.store.read(run.run_id)):
        return None
    try:
        journal = Journal(run.run_id, read_records(run.run_id, lines))
    except StoreError as error:
        return RunCheck(run, "breaks", describe(error), "This release can't read it.")
    found = partial(RunCheck, run, pauses=tuple(views.open_pauses(journal)))
    if run.status == "ok":
        return found("resumes", notes=("It has ended, so nothing is left to resume.",))
    if run.status not in OPEN and (
        journal.of_kind(Superseded) or await threads.moved_on(job.store, run)
    ):
        return found("breaks", "Another run has taken its place.", "Fork it.")
    lacks = lacking(job, journal)
    notes = tuple(f"It needs {lacks[what]}." for what in ("deps", "model") if what in lacks)
    if "agent" in lacks:
        was, now = journal.opening, job.spec
        why = f"It is a run of {was.agent!r} with the engine {was.engine!r}"
        return found("breaks", f"{why}, not of {now.name!r} with {now.engine_name!r}.", RESTART)
    if given := [lacks[what] for what in ("tools", "overrides") if what in lacks]:
        return found("unsure", f"It needs {'; '.join(given)}.", "Give the check the same.")
    if "missing" in lacks:
        gone = lacks["missing"].removeprefix("tools= with ")
        return found("breaks", f"The agent no longer has {gone}.", KEEP)
    ahead = Lookahead()
    if (trouble := await _replay(job, journal, ahead)) is None:
        trouble = _unmakeable(journal, ahead)
    elif "deps" in lacks:
        why = f"It was checked without its deps. {trouble.problem}"
        trouble = _Trouble("unsure", why, "Give the check deps=.", trouble.key)
    elif ahead.stood_in:
        why = f"{trouble.problem} That may depend on what comes of {ahead.stood_in[0]}."
        trouble = trouble._replace(verdict="unsure", problem=why)
    return found(*trouble) if trouble else found("resumes", notes=(*notes, *ahead.notes()))


async def _replay(job: Job, journal: Journal, ahead: Lookahead) -> _Trouble | None:
    """What keeps a run from getting back to where it was."""
    scope, report = await replay_scope(job, journal), None
    ahead.watch(scope.attempt)
    try:
        report = await perform(scope)
    except ReplayMismatch as error:
        why = f"The run did {error.recorded}, but the code now does {error.now}."
        return _Trouble("breaks", why, PATCH, error.key)
    except UsageError as error:
        return _Trouble("breaks", describe(error), RESTART)
    except Failed as failure:
        why = f"It could not be replayed: {describe(failure.error)}"
        return _Trouble("unsure", why, "Mend that, and check again.")
    except Halt:
        pass
    # An engine may well choke on a stand-in. Had it any calls to come, that would be a mismatch.
    if report and report.stop_reason == "engine_error" and not ahead.stood_in:
        return _Trouble("breaks", f"The engine now raises {report.error}", "Mend the engine.")
    for record, stop in ahead.unreached():
        if stop:
            why = f"The run now stops ({stop}) before {told(record)}."
            return _Trouble("breaks", why, RESTART, record.key)
        why = f"It comes to {told(record)} only after work that has yet to be done."
        return _Trouble("unsure", why, PATCH, record.key)
    return None


def _unmakeable(journal: Journal, ahead: Lookahead) -> _Trouble | None:
    """A call that a person is asked about, or has approved, and that no longer fits its tool."""
    for key, tool in ahead.tools.items():
        call = journal.call(key)
        refused = call.decision and call.decision.answer != "approve"
        if (call.approval or call.starts) and not (call.result or refused):
            try:
                if tool is None:
                    raise ToolError("the tool is gone")
                tool.validate(call.arguments)
            except ToolError as error:
                cause = error.__cause__ or error
                why = f"It waits on {told(call.called)}, which no longer fits ({cause})."
                return _Trouble("breaks", why, KEEP, key)
    return None


async def _is_renamed(job: Job, run: RunInfo) -> bool:
    """Whether another agent's run looks like one of this agent's from before it got its name."""
    with suppress(StoreError, LookupError):
        was, now = (await Journal.load(job.store, run.run_id)).opening, job.settings()
        shares_tools = {*was.tools} & {*now["tools"]} or was.tools == now["tools"]
        return bool(shares_tools and was.engine == now["engine"])
    return False
