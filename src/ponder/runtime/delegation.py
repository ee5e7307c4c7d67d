"""One agent's work on one task: the run's own agent, or one that it hands a task to."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ponder.core.codec import as_text, decode, preserve
from ponder.core.controls import Limits
from ponder.core.errors import PonderError, ToolError, UnreadableReply, UsageError, describe
from ponder.core.messages import Call, Message
from ponder.core.outcome import Diagnostic
from ponder.core.prompts import fill
from ponder.runtime.asking import check_stop_when
from ponder.runtime.budget import Budget
from ponder.runtime.chat import ToolResult
from ponder.runtime.closing import best_effort
from ponder.runtime.dispatch import permitted
from ponder.runtime.halts import Failed, Stopped
from ponder.runtime.people import abandon
from ponder.runtime.records import Record, effect_of, result_message
from ponder.runtime.scope import Frame, Scope, path_of
from ponder.runtime.spec import Engine, ModelSource, Spec, Worker, engine_name, models_of, shape_of
from ponder.tools import Toolkit, ToolRegistry

if TYPE_CHECKING:
    from ponder.runtime.run import Run

MAX_DEPTH = 32  # of agents within agents; a team can hold the agent that leads it


@dataclass(frozen=True, slots=True)
class Notice:
    """In the place of an answer: there is none, and the model must not make one up."""

    text: str


@dataclass(frozen=True, slots=True)
class Report:
    """How handed-off work ended. A pause or an outage is no ending: it goes to the top."""

    agent: str
    output: Any = None
    stop_reason: str | None = None
    """Set if it stopped early, with `output` its best answer so far, or if it failed."""
    error: str | None = None
    exception: Exception | None = field(default=None, repr=False, compare=False)
    _scope: Scope | None = field(default=None, repr=False, compare=False)

    @property
    def exchanges(self) -> list[Message]:
        """Every call that was made for it, each with its result: what is done already."""
        done = results(self._scope) if self._scope else ()
        return [
            m for each in done for m in (Message("assistant", calls=(each.call,)), each.message)
        ]

    @property
    def status(self) -> str:
        return "error" if self.error else "stopped" if self.stop_reason else "ok"

    @property
    def text(self) -> str:
        """For a model to read. Work that did not finish says so."""
        if self.error:
            return f"{self.agent} failed: {self.error}"
        answer = "" if self.output is None else as_text(self.output)
        if self.stop_reason:
            return f"{self.agent} stopped before finishing ({self.stop_reason}). {answer}".strip()
        return answer


def spec_for(
    frame: Frame,
    worker: Worker | Engine,
    output: Any,
    instructions: str | None,
    model: ModelSource | None,
) -> Spec:
    """Who takes the work: an agent as it is, or an engine in the place of this agent's own."""
    if isinstance(worker, Worker):
        spec, notes = worker.spec, []
    else:
        own: dict[str, Any] = {"limits": Limits(), "stop_when": None, "output": None}
        own |= {"tools": list(frame.tools.values()), "gates": ()}
        spec = replace(frame.spec, engine=worker, engine_name=engine_name(worker), **own)
        notes = frame.notes
    return replace(
        spec,
        models=models_of(model) or spec.models or frame.spec.models,
        output=spec.output if output is None else shape_of(output),
        instructions="\n\n".join(filter(None, [spec.instructions, instructions, *notes])),
    )


async def delegate(
    scope: Scope, spec: Spec, task: Sequence[Message], history: bool, stage: str | None
) -> Report:
    journal = scope.journal
    if len(scope.frame.lineage) > MAX_DEPTH:
        why = f"Work was handed on {MAX_DEPTH} times over. Does {spec.name} hand work to itself?"
        raise Failed("max_depth", PonderError(why))
    key, recorded = scope.advance("delegate")
    if recorded and recorded["agent"] != spec.name:
        raise scope.mismatch(key, f"the agent {recorded['agent']!r}", f"the agent {spec.name!r}")
    if not recorded:
        scope.go_live()
        asked = journal.ref(task[-1])
        journal.add(
            "delegate", key, agent=spec.name, engine=spec.engine_name, stage=stage, task=asked
        )
    budget = Budget(spec.limits, journal, path_of(key, spec.name))
    frame = Frame(spec, task, scope.frame.history if history else (), budget, scope.frame)
    inner = scope.child(key, spec.name, frame)
    record = journal.get(key + ":return")
    if record:
        await inner.revisit(perform(inner))
    else:
        report = await perform(inner)
        scope.go_live()
        abandon(inner, f"{spec.name} stopped without it.")
        ending = write_report(report)
        scope.attempt.values[key + ":return"] = read_output(spec, ending)  # for listeners
        record = journal.add("return", key + ":return", **ending)
    output = scope.attempt.values[record["key"]] = read_output(spec, record)
    if spec.output and spec.output is scope.frame.spec.output and record["status"] == "ok":
        scope.frame.validated = [output]
    trouble = record.get("stop_reason"), record.get("error")
    report = Report(spec.name, output, *trouble, _scope=inner)
    for above in scope.frame.lineage:
        above.state.observations += [] if output is None else [output]
        above.state.errors += [report.error] if report.error else []
    return report


def results(scope: Scope) -> Iterator[ToolResult]:
    """What came of each call in a scope and below it, in the order that they finished."""
    for record in scope.journal.of_kind("result", scope.path):
        key, made = record["key"], scope.journal[effect_of(record["key"])]
        call = Call(made["tool"], decode(made["arguments"]), made["id"])
        value = scope.attempt.values.get(key, decode(record.get("value")))
        yield ToolResult(call, value, record.get("error"), result_message(made, record, key))


def results_so_far(scope: Scope) -> Iterator[ToolResult]:
    """On a replay the journal runs ahead of the engine, so count only what has been reached."""
    for result in results(scope):
        position = result.message.ref.removeprefix(scope.path + "#")
        if int(re.split("[:/]", position)[0]) <= scope.position:
            yield result


def side_effects(scope: Scope) -> Iterator[ToolResult]:
    for result in results_so_far(scope):
        began = effect_of(result.message.ref) + ":started1"
        doubted = began + ":unknown" in scope.journal
        if began in scope.journal and (result.error is None or doubted):
            yield result


def write_report(report: Report) -> dict[str, Any]:
    ending = {"status": report.status, "stop_reason": report.stop_reason, "error": report.error}
    return ending | {"output": preserve(report.output)}


def read_output(spec: Spec | None, record: Record) -> Any:
    data = record.get("output")
    return spec.output.restore(data) if spec and spec.output and data is not None else decode(data)


async def perform(scope: Scope) -> Report:
    """Run a frame's engine to an answer, a stop or an error."""
    frame, name = scope.frame, scope.frame.spec.name
    # With no time left it must still replay to its end, so it is the next new effect that stops it.
    left = 0 if scope.replay_only else frame.budget.seconds_left or 0
    try:
        async with asyncio.timeout(left if left > 0 else None) as clock:
            await _prepare(scope)
            return Report(name, await scope.enter(partial(_answer, frame)))
    except Stopped as stop:
        if stop.frame is not frame:
            raise
        reason = stop.reason
    except UsageError:
        raise
    except UnreadableReply as error:
        if frame.spec.output or error.reason in ("invalid_output", "refusal"):
            return Report(name, None, error.reason, str(error), error)
        return Report(name, error.text or None, error.reason)
    except Exception as error:
        if not clock.expired():
            return Report(name, None, "engine_error", describe(error), error)
        reason = "seconds"
    return Report(name, await _last_word(scope, reason), reason)


async def conform(frame: Frame, run: Run, value: Any) -> Any:
    """A value as the agent's `output=`, which an engine need not know about."""
    spec = frame.spec
    if spec.output and not _is_validated(frame, value):
        try:
            value = spec.output.validate(value)
        except ToolError:
            task = fill(spec.prompts.convert, task=run.task, answer=as_text(value))
            value = (await run.ask(run.chat(task=task))).answer
        frame.validated.append(value)
    return value


def _is_validated(frame: Frame, value: Any) -> bool:
    return any(value is answer for answer in frame.validated)


async def _last_word(scope: Scope, reason: str) -> Any:
    frame, answer = scope.frame, scope.frame.state.answer
    if isinstance(answer, Notice):
        return None if frame.spec.output else answer.text
    if answer is not None and _is_validated(frame, answer):
        return answer
    return await best_effort(scope, reason)


async def _answer(frame: Frame, run: Run) -> Any:
    value = await conform(frame, run, await frame.spec.engine(run))
    preserve(value)  # what can't be stored is the engine's error
    frame.state.answer = value
    check_stop_when(frame)
    return value


async def _prepare(scope: Scope) -> None:
    """Gather the frame's tools, and what its toolkits have to tell the model."""
    frame = scope.frame
    for member in frame.spec.tools:
        if isinstance(member, Toolkit):
            try:
                note = await member.prepare()
            except UsageError:
                raise
            except Exception as error:
                raise Failed("toolkit_error", error) from error
            if note and (not member.tools or any(permitted(frame, t) for t in member.tools)):
                frame.notes.append(note)
    tools, timeout = ToolRegistry(frame.spec.tools), frame.spec.tool_timeout
    frame.tools = {tool.name: tool.replace(timeout=timeout) if timeout else tool for tool in tools}
    for name in sorted({*(frame.spec.policy.allow or ())} - {*frame.tools}):
        why = f"The policy allows {name!r}, but {frame.spec.name} has no such tool."
        scope.attempt.diagnose(Diagnostic("unknown_tool", "warning", why, "Check the name."))
