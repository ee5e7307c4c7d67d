"""The `delegate` effect: handing a task to a sub-agent."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias

from ponder.core.codec import as_text
from ponder.core.controls import Limits
from ponder.core.errors import (
    PonderError,
)
from ponder.core.messages import Json, Message
from ponder.core.pauses import Approve, Reject, Respond
from ponder.core.prompts import fill
from ponder.journal.codec import scope_path
from ponder.journal.log import reworded
from ponder.journal.records import Delegated, Return
from ponder.runtime import admission
from ponder.runtime.frame import Budget, Frame
from ponder.runtime.halts import Failed
from ponder.runtime.pauses import abandon
from ponder.runtime.perform import Report, ending, perform, restore_output
from ponder.runtime.scope import Scope
from ponder.runtime.spec import (
    Body,
    ModelSource,
    Spec,
    Worker,
    engine_name,
    models_of,
    shape_of,
)

MAX_DEPTH = 32  # of agents within agents; a team can hold the agent that leads it

Recall: TypeAlias = bool | Literal["own"]
"""Whether a sub-agent sees the thread's earlier runs; with "own", also its own work in them."""


def spec_for(
    frame: Frame,
    worker: Worker | Body,
    output: Any,
    instructions: str | None,
    model: ModelSource | None,
) -> Spec:
    """Who takes the work: an agent as it is, or an engine in the place of this agent's own."""
    if isinstance(worker, Worker):
        spec, notes = worker.spec, []
    else:
        own: Json = {"limits": Limits(), "stop_when": None, "output": None, "on_event": None}
        own |= {"tools": list(frame.tools.values()), "packs": (), "check": None, "inner": True}
        own |= {"lead": None, "team": (), "in_team": False}
        spec = replace(frame.spec, engine=worker, engine_name=engine_name(worker), **own)
        notes = frame.notes
    return replace(
        spec,
        models=models_of(model) or spec.models or frame.spec.models,
        output=spec.output if output is None else shape_of(output),
        instructions="\n\n".join(filter(None, [spec.instructions, instructions, *notes])),
    )


async def delegate(
    scope: Scope, spec: Spec, task: Sequence[Message], history: Recall, stage: str | None
) -> Report:
    """Run a sub-agent in a scope and a frame of its own."""
    attempt, journal, above = scope.attempt, scope.journal, scope.frame
    key, recorded = scope.claim(Delegated, spec.name)
    if spec.on_event and attempt.subscribe:
        attempt.subscribe(spec.on_event, key)
    if not recorded:
        _check_bounds(above, spec)
        last = next((m for m in reversed(task) if m.role == "user"), task[-1])
        asked = journal.ref(last if last.ref else replace(last, images=(), files=()))
        who: Json = {"agent": spec.name, "engine": spec.engine_name, "stage": stage}
        who |= {"speaks": spec.in_team or None, "remembers": history == "own" or None}
        journal.add(Delegated(**who, task=asked, **admission.flags(scope, spec)), key)
    budget = Budget(spec.limits, journal, scope_path(key, spec.name), fresh=not recorded)
    shown = _history_for(scope, spec, history == "own") if history else ()
    frame = Frame(spec, task, shown, budget, above, bool(history), above.speaks and spec.in_team)
    frame.examples += above.examples if spec.inner else []  # the notes are in its instructions
    if above.shared and (history or spec.inner):
        frame.shared = above.shared
        frame.notes += [text for text in above.shared if text not in (spec.instructions or "")]
    inner = scope.child(key, spec.name, frame)
    if record := journal.get(Return, key):
        await inner.revisit(perform(inner))
        attempt.values[record.key] = restore_output(spec, record.output)
    else:
        report = _refusal(scope, key, inner) or await perform(inner)
        if spec.in_team and report.status != "ok":  # the agent above ends, and may be resumed
            return report
        scope.go_live()
        abandon(inner, f"{spec.name} stopped without it.")
        record = Return(**ending(report), handoff=report.handoff)
        attempt.values[key + Return.suffix] = restore_output(spec, record.output)  # for listeners
        journal.add(record, key)
    output = attempt.values[record.key]
    if spec.output and spec.output is above.spec.output:
        above.validated.append(output)
    for each in () if scope.aside else above.lineage:
        each.state.observations += [] if output is None else [output]
        each.state.errors += [record.error] if record.error else []
    how = record.stop_reason, record.error, None, bool(record.blocked)
    return Report(spec.name, output, *how, inner, record.handoff)


def _refusal(scope: Scope, key: str, inner: Scope) -> Report | None:
    """The report in the place of work that a policy or a person does not allow."""
    spec, prompts = inner.frame.spec, scope.frame.spec.prompts
    if spec.inner or spec.in_team:  # a handoff is a tool call, and was checked as one
        return None
    if any(spec.name in policy.deny for policy in scope.frame.policies):
        return Report(spec.name, None, "denied", prompts.denied_agent)
    match admission.approval(scope, key, spec.name):
        case Reject(reason):
            return Report(spec.name, None, "rejected", fill(prompts.declined, reason=reason or ""))
        case Respond(value):
            return Report(spec.name, value)
        case Approve({"task": task}):
            inner.frame.task = reworded(inner.frame.task, Message("user", as_text(task)))
    return None


def _check_bounds(above: Frame, spec: Spec) -> None:
    if len(above.lineage) > MAX_DEPTH:
        why = f"Work was handed on {MAX_DEPTH} times over. Does {spec.name} hand work to itself?"
        raise Failed("max_depth", PonderError(why))
    for frame in above.lineage:
        if not frame.budget.may_delegate():
            why = (
                f"{frame.spec.limits.delegations} tasks were handed to sub-agents. Does "
                f"{spec.name} hand work to itself? If not, raise Limits(delegations=)."
            )
            raise Failed("delegations", PonderError(why))


def _history_for(scope: Scope, spec: Spec, with_own_work: bool) -> Sequence[Message]:
    """The history of the agent above, less the turns that this agent's own packs refused."""
    runs, shown = scope.attempt.past.runs, []
    refused = {m.ref for run in runs if spec.name in run.blocked_by for m in run.messages}
    worked = (run for run in runs if with_own_work and spec.name in run.work)
    # Its work on a turn comes straight after that turn's task.
    own = {m.ref: run.work[spec.name] for run in worked for m in run.messages[:1]}
    if not (refused or own):
        return scope.frame.history
    for message in scope.frame.history:
        shown += [] if message.ref in refused else [message, *own.get(message.ref, ())]
    return shown
