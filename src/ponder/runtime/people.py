"""Pauses: asking, and reading the answer once there is one."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from ponder.core.codec import as_text, decode
from ponder.core.errors import UsageError
from ponder.core.messages import Json
from ponder.core.pauses import ANSWERS, Answer, Approve, Pause, PauseKind, Reject, Respond
from ponder.core.prompts import fill
from ponder.runtime.halts import Paused
from ponder.runtime.journal import Journal
from ponder.runtime.records import (
    Record,
    effect_of,
    read_answer,
    stable_id,
    write_answer,
    write_value,
)
from ponder.runtime.scope import Scope

_ABOUT_CALLS = ("approval", "unknown_outcome")
_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def wait(
    scope: Scope, key: str, kind: PauseKind, prompt: str | None = None, **details: Any
) -> Answer:
    """The answer to the pause at `key`. If there is none yet, the scope pauses."""
    journal = scope.journal
    pause = journal.get(key)
    if pause and pause["pause"] != kind:
        raise scope.mismatch(key, f"a {pause['pause']}", f"a {kind}")
    if answered := journal.get(key + ":answer"):
        return read_answer(answered)
    scope.go_live(settling=kind == "unknown_outcome")
    if pause is None:
        _check(key, kind, details)
        pause = journal.add("pause", key, pause=kind, prompt=prompt, **details)
    if pause.get("deadline", _LATEST) > time.time():
        raise Paused
    return read_answer(journal.add("answer", key + ":answer", **pause["default"]))


def ask(
    scope: Scope,
    kind: PauseKind,
    prompt: str,
    options: Sequence[str],
    timeout: float | None,
    default: Answer | None,
) -> Answer:
    """An engine's own question."""
    details: Json = {"options": list(options) or None}
    if timeout is not None:
        fallback = default or Reject("Nobody answered in time.")
        details |= {"deadline": time.time() + timeout, "default": write_answer(fallback)}
    elif default:
        raise UsageError("A default needs a timeout, after which it applies.")
    return wait(scope, scope.advance("pause")[0], kind, prompt, **details)


def sleep(scope: Scope, seconds: float) -> None:
    ask(scope, "wait", f"Waiting for {seconds:g} seconds.", (), seconds, Approve())


def ask_approval(scope: Scope, call: str) -> Json | None:
    """None if the call may run, and else the fields of its result."""
    match wait(scope, call + ":approval", "approval"):
        case Reject(reason):
            return {"error": fill(scope.frame.spec.prompts.declined, reason=reason or "")}
        case Respond(value):
            return write_value(value)
    return None


def ask_about(scope: Scope, started: Record) -> Json | None:
    """The same, for a call that began and gave no result."""
    match wait(scope, started["key"] + ":unknown", "unknown_outcome"):
        case Reject(reason):
            return {"error": f"{scope.frame.spec.prompts.unknown} {reason or ''}".strip()}
        case Respond(value):
            return write_value(value)
    return None


def abandon(scope: Scope, reason: str) -> None:
    """Give up on what is unfinished in a scope, or pause if that leaves a side effect in doubt."""
    journal = scope.journal
    for started in journal.doubts(scope.path):
        with suppress(Paused):
            # Time can run out before the replay reaches a call that has its answer by now.
            if fields := ask_about(scope, started):
                key = effect_of(started["key"]) + ":result"
                journal.add("result", key, **{"text": fields.get("error")} | fields)
    if any(pause["pause"] == "unknown_outcome" for pause in journal.open_pauses(scope.path)):
        raise Paused
    decline_all(journal, scope.path, reason)


def decline_all(journal: Journal, scope: str, reason: str, by: str | None = None) -> None:
    """Close the open pauses of work that will not go on."""
    for pause in journal.open_pauses(scope):
        journal.add("answer", pause["key"] + ":answer", **write_answer(Reject(reason, by=by)))


def open_pauses(journal: Journal) -> list[Pause]:
    return [read_pause(journal, record) for record in journal.open_pauses()]


def read_pause(journal: Journal, record: Record) -> Pause:
    key, kind, deadline = record["key"], record["pause"], record.get("deadline")
    effect = journal[effect_of(key)]
    tool, arguments, prompt = effect.get("tool"), decode(effect.get("arguments")), ""
    if kind == "approval":
        prompt = f"Approve {tool}({as_text(arguments)})?"
    elif kind == "unknown_outcome":
        arguments |= edits(journal, effect["key"])
        prompt = f"{tool} was started but gave no result. It may have run, or may still finish."
    return Pause(
        # A run id can be used again, and an old approval must not then release another call.
        stable_id(journal.run_id, key, *map(effect.get, ("tool", "arguments", "prompt")), size=6),
        journal.run_id,
        journal.owner(key)["agent"],
        kind,
        record.get("prompt", prompt),
        tool,
        arguments,
        tuple(record.get("options", ())),
        None if deadline is None else datetime.fromtimestamp(deadline, UTC),
    )


def edits(journal: Journal, call: str) -> Json:
    """The arguments that a person changed when approving a call."""
    answer = journal.get(call + ":approval:answer") or {}
    return decode(answer.get("arguments")) or {}


def _check(key: str, kind: PauseKind, details: Json) -> None:
    if kind not in ANSWERS or (kind in _ABOUT_CALLS) == (key == effect_of(key)):
        raise UsageError(f'A person is asked a "question" or for a "review", not {kind!r}.')
    if not 0 <= details.get("deadline", 0) < _LATEST:
        raise UsageError("A wait or timeout must be a finite number of seconds.")
    if "default" in details and not isinstance(read_answer(details["default"]), ANSWERS[kind]):
        raise UsageError(f"The default does not fit: a {kind} takes {fitting(kind)}.")


def fitting(kind: PauseKind) -> str:
    return "one of " + ", ".join(f"{answer.__name__}()" for answer in ANSWERS[kind])
