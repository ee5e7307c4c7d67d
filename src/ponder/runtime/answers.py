"""The answers that a caller brings to a resume. Either all of them are taken, or none."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ponder.core.codec import decode
from ponder.core.errors import ToolError, UsageError
from ponder.core.outcome import Diagnostic
from ponder.core.pauses import ANSWERS, Answer, Approve, Pause, Retry
from ponder.runtime import people
from ponder.runtime.journal import Journal
from ponder.runtime.records import Record, effect_of, read_answer
from ponder.tools import Tool


@dataclass
class Answers:
    fresh: dict[str, Answer] = field(default_factory=dict)
    """By their pauses' keys."""
    late: list[Diagnostic] = field(default_factory=list)
    """One for each pause that has been answered before."""
    overruled: bool = False
    """Every one of them lost to a different answer, so the caller has nothing to go on with."""


def match(journal: Journal, given: Mapping[str, Answer]) -> Answers:
    if not isinstance(given, Mapping):
        raise UsageError(f"Give answers by pause id, as {{pause.id: Approve()}}, not {given!r}.")
    pauses = {r["key"]: people.read_pause(journal, r) for r in journal.of_kind("pause")}
    keys = {pause.id: key for key, pause in pauses.items()}
    answers = Answers(overruled=bool(given))
    for pause_id, answer in given.items():
        if pause_id not in keys:
            waiting = ", ".join(pause.id for pause in people.open_pauses(journal)) or "nothing"
            raise UsageError(
                f"Run {journal.run_id} has no pause {pause_id!r}. It waits on: {waiting}"
            )
        key = keys[pause_id]
        _check_kind(pauses[key], answer)
        if first := journal.get(key + ":answer"):
            answers.late.append(_late(pause_id, first))
            answers.overruled &= replace(read_answer(first), by=answer.by) != answer
        else:
            answers.fresh[key], answers.overruled = answer, False
    return answers


def check_calls(journal: Journal, tools: Mapping[str, Tool | None]) -> None:
    """Refuse an answer, not yet stored, that releases a call which could not then be made."""
    for record in journal.records[journal.saved :]:
        key = effect_of(record["key"])
        if record["kind"] != "answer" or key not in tools:
            continue
        if isinstance(read_answer(record), Approve | Retry):
            call, tool = journal[key], tools[key]
            if tool is None:
                raise UsageError(
                    f"To go on, run {journal.run_id} needs the tool {call['tool']}. "
                    "The pause stays open."
                )
            try:
                tool.validate(decode(call["arguments"]) | people.edits(journal, key))
            except ToolError as error:
                raise UsageError(
                    f"The call can't be made, so its pause stays open. {error}"
                ) from error


def _check_kind(pause: Pause, answer: Answer) -> None:
    if not isinstance(answer, ANSWERS[pause.kind]):
        fitting = people.fitting(pause.kind)
        raise UsageError(f"Pause {pause.id} ({pause.kind}) takes {fitting}, not {answer!r}.")
    if isinstance(answer, Approve) and answer.arguments and pause.tool is None:
        raise UsageError("Only a call has arguments to edit. Use Respond(value) instead.")


def _late(pause_id: str, first: Record) -> Diagnostic:
    who = f", by {first['by']}" if "by" in first else ""
    why = (
        f"Pause {pause_id} was already answered: {first['answer']}{who}. {first.get('reason', '')}"
    )
    return Diagnostic("already_answered", "warning", why.strip(), "The first answer stands.")
