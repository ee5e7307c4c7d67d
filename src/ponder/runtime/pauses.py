"""Pauses: asking a person, reading the answer, and checking the answers that a caller brings."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from ponder.core.errors import ToolError, UsageError
from ponder.core.outcome import Diagnostic
from ponder.core.pauses import ANSWERS, Answer, Approve, Pause, PauseKind, Reject, Respond, Retry
from ponder.core.prompts import fill
from ponder.journal.codec import read_answer, write_answer
from ponder.journal.log import CallState, Journal
from ponder.journal.records import Answered, Result, Waiting
from ponder.journal.views import open_pauses, read_pause
from ponder.runtime.given import given_result
from ponder.runtime.halts import Paused
from ponder.runtime.scope import Scope
from ponder.tools import Tool

TOOL_ITSELF = "the process that ran the tool"
"""Who answers an `unknown_outcome` pause when the tool's result turns up after all."""

_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def ask_person(
    scope: Scope,
    kind: PauseKind,
    prompt: str,
    name: str | None = None,
    options: Sequence[str] = (),
    timeout: float | None = None,
    default: Answer | None = None,
) -> Answer:
    """The answer to an engine's own question. If there is none yet, the scope pauses."""
    if kind not in ("question", "review", "wait"):
        raise UsageError(f'A person is asked a "question" or for a "review", not {kind!r}.')
    if default and timeout is None:
        raise UsageError("A default needs a timeout, after which it applies.")
    if default and not isinstance(default, ANSWERS[kind]):
        raise UsageError(f"The default does not fit: a {kind} takes {_fitting(kind)}.")
    name = name and scope.named(name)
    key, pause = scope.claim(Waiting, name or prompt, None if kind == "wait" else prompt)
    if pause is None:
        pause = Waiting(name=name, pause=kind, prompt=prompt, options=list(options) or None)
        if timeout is not None:
            pause.deadline = time.time() + timeout
            pause.default = write_answer(default or Reject("Nobody answered in time."))
        if not 0 <= (pause.deadline or 0) < _LATEST:
            raise UsageError("A wait or timeout must be a finite number of seconds.")
        _check_may_pause(scope)
        scope.journal.add(pause, key)
    elif pause.pause != kind:
        raise scope.mismatch(key, f"a {pause.pause}", f"a {kind}")
    return _answer(scope, pause)


def ask_about(scope: Scope, key: str, pause: Waiting) -> Answer:
    """The answer to a pause that is no effect of the engine, and so is filed under `key`."""
    if (asked := scope.journal.get(Waiting, key)) is None:
        scope.go_live(settling=pause.result is not None)
        _check_may_pause(scope)
        asked = scope.journal.add(pause, key)
    return _answer(scope, asked)


def ask_approval(scope: Scope, call: CallState, **fields: Any) -> Result | None:
    """Pause for a person to approve a tool call. `fields` are those of a new pause's record.

    Returns the result to record in the tool's place, or None if the tool may run.
    """
    if call.approval is None:
        scope.go_live()
        _check_may_pause(scope)
    match _answer(scope, call.approval or scope.journal.add_approval(call, **fields)):
        case Reject(reason):
            return Result(error=fill(scope.frame.spec.prompts.declined, reason=reason or ""))
        case Respond(value):
            return given_result(scope.attempt.tools.get(call.called.key), value)
    return None


def ask_what_happened(scope: Scope, call: CallState) -> Result | None:
    """Pause to ask a person whether an interrupted tool call took effect.

    Returns the result to record, or None if they chose to run the tool again.
    """
    assert call.started
    if (pause := scope.journal.inquiry(call.started)) is None:
        scope.go_live(settling=True)
        pause = scope.journal.add_inquiry(call.started)
    match _answer(scope, pause):
        case Reject(reason):
            return Result(error=f"{scope.frame.spec.prompts.unknown} {reason or ''}".strip())
        case Respond(value):
            return given_result(scope.attempt.tools.get(call.called.key), value)
    return None


def abandon(scope: Scope, reason: str) -> None:
    """Give up on what is unfinished in a scope, or pause if that leaves a side effect in doubt."""
    journal = scope.journal
    for call in journal.doubts(scope.path):
        with suppress(Paused):
            # Time can run out before the replay reaches a call that has its answer by now.
            if result := ask_what_happened(scope, call):
                result.text = result.text or result.error
                journal.add(result, call.called.key)
    if any(pause.pause == "unknown_outcome" for pause in journal.open_pauses(scope.path)):
        raise Paused
    decline_all(journal, scope.path, reason)


def decline_all(journal: Journal, scope: str, reason: str, by: str | None = None) -> None:
    """Close the open pauses of work that will not go on."""
    for pause in journal.open_pauses(scope):
        journal.add_answer(pause, Reject(reason, by=by))


def _answer(scope: Scope, pause: Waiting) -> Answer:
    if answered := scope.journal.get(Answered, pause.key):
        return read_answer(answered)
    scope.go_live(settling=pause.pause == "unknown_outcome")
    if pause.default is None or (pause.deadline or 0) > time.time():
        raise Paused
    return read_answer(scope.journal.add(Answered(**pause.default), pause.key))


def _check_may_pause(scope: Scope) -> None:
    if not scope.may_pause:
        raise UsageError(
            "A hook can pause only before it calls proceed, or that work would be lost."
        )


# The answers that a caller brings to a resume


@dataclass
class Answers:
    """A caller's answers, matched to a run's pauses. Either all of them are stored, or none."""

    fresh: list[tuple[Waiting, Answer]] = field(default_factory=list)
    late: list[Diagnostic] = field(default_factory=list)
    """One for each pause that has been answered before."""
    overruled: bool = False
    """Every one of them lost to a different answer, so the caller has nothing to go on with."""


def match_answers(journal: Journal, given: Mapping[str, Answer]) -> Answers:
    """Raises `UsageError` for an unknown pause id, or an answer of the wrong kind."""
    if not isinstance(given, Mapping):
        raise UsageError(f"Give answers by pause id, as {{pause.id: Approve()}}, not {given!r}.")
    pauses = ((read_pause(journal, record), record) for record in journal.of_kind(Waiting))
    by_id = {pause.id: (pause, record) for pause, record in pauses} if given else {}
    answers = Answers(overruled=bool(given))
    for pause_id, answer in given.items():
        if pause_id not in by_id:
            waiting = ", ".join(pause.id for pause in open_pauses(journal)) or "nothing"
            raise UsageError(
                f"Run {journal.run_id} has no pause {pause_id!r}. It waits on: {waiting}"
            )
        pause, record = by_id[pause_id]
        _check_kind(pause, answer)
        if first := journal.get(Answered, record.key):
            answers.late.append(_late(pause_id, first))
            lost = replace(read_answer(first), by=answer.by) != answer
            answers.overruled &= lost and first.by != TOOL_ITSELF
        else:
            answers.fresh.append((record, answer))
            answers.overruled = False
    return answers


def check_released(journal: Journal, answers: Answers, tools: Mapping[str, Tool | None]) -> None:
    """Refuse an answer that releases a tool call which could not then be made as it was meant.

    `tools` has the tool that a replay found for each call, by the call's key.
    """
    for pause, answer in answers.fresh:
        call = journal.call_of(pause)
        if not (call and call.called.key in tools and isinstance(answer, Approve | Retry)):
            continue
        if (tool := tools[call.called.key]) is None:
            raise UsageError(
                f"To go on, run {journal.run_id} needs the tool {call.called.tool}. "
                "The pause stays open."
            )
        try:
            tool.validate(call.arguments)
        except ToolError as error:
            why = f"The call can't be made, so its pause stays open. {error}"
            raise UsageError(why) from error


def _check_kind(pause: Pause, answer: Answer) -> None:
    if not isinstance(answer, ANSWERS[pause.kind]):
        fitting = _fitting(pause.kind)
        raise UsageError(f"Pause {pause.id} ({pause.kind}) takes {fitting}, not {answer!r}.")
    if isinstance(answer, Approve) and answer.arguments and pause.tool is None:
        raise UsageError("Only a call has arguments to edit. Use Respond(value) instead.")


def _fitting(kind: PauseKind) -> str:
    return "one of " + ", ".join(f"{answer.__name__}()" for answer in ANSWERS[kind])


def _late(pause_id: str, first: Answered) -> Diagnostic:
    who = f", by {first.by}" if first.by else ""
    why = f"Pause {pause_id} was already answered: {first.answer}{who}. {first.reason or ''}"
    return Diagnostic("already_answered", "warning", why.strip(), "The first answer stands.")
