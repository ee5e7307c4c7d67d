"""Pauses: asking, and reading the answer once there is one."""

from __future__ import annotations

import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from ponder.core.codec import decode
from ponder.core.errors import UsageError
from ponder.core.pauses import ANSWERS, Answer, Pause, PauseKind, Reject
from ponder.runtime import records
from ponder.runtime.halts import Paused
from ponder.runtime.journal import Journal
from ponder.runtime.records import Record
from ponder.runtime.scope import Scope


def wait(scope: Scope, key: str, kind: PauseKind, prompt: str, **details: Any) -> Answer:
    """The answer to the pause at `key`. If there is none yet, the scope pauses."""
    journal = scope.journal
    if answered := journal.get(key + ":answer"):
        return records.read_answer(answered)
    scope.go_live()
    agent = scope.frame.spec.name
    pause = journal.get(key) or journal.add(
        "pause", key, pause=kind, agent=agent, prompt=prompt, **details
    )
    if pause.get("deadline", float("inf")) > time.time():
        raise Paused
    return records.read_answer(journal.add("answer", key + ":answer", **pause["default"]))


def decline_all(journal: Journal, scope: str, reason: str, by: str | None = None) -> None:
    """Close the open pauses of work that will not go on."""
    for pause in journal.open_pauses(scope):
        journal.add(
            "answer", pause["key"] + ":answer", **records.write_answer(Reject(reason, by=by))
        )


def read_pause(run_id: str, record: Record) -> Pause:
    deadline = record.get("deadline")
    return Pause(
        records.digest(run_id, record["key"], size=6),
        run_id,
        record["agent"],
        record["pause"],
        record["prompt"],
        record.get("tool"),
        decode(record.get("arguments")),
        tuple(record.get("options", ())),
        datetime.fromtimestamp(deadline, UTC) if deadline else None,
    )


def match_answers(journal: Journal, answers: Mapping[str, Answer]) -> dict[str, Answer]:
    """The answers by their pauses' keys, or an error before any of them is recorded."""
    pauses = {read_pause(journal.run_id, r).id: r for r in journal.of_kind("pause")}
    for pause_id, answer in answers.items():
        if pause_id not in pauses:
            waiting = [id for id, r in pauses.items() if r["key"] + ":answer" not in journal]
            raise UsageError(
                f"Run {journal.run_id} has no pause {pause_id!r}. "
                f"It waits on: {', '.join(waiting) or 'nothing'}"
            )
        kind = pauses[pause_id]["pause"]
        if not isinstance(answer, ANSWERS[kind]):
            fitting = ", ".join(f"{option.__name__}()" for option in ANSWERS[kind])
            raise UsageError(f"Pause {pause_id} ({kind}) takes one of {fitting}, not {answer!r}.")
    return {pauses[pause_id]["key"]: answer for pause_id, answer in answers.items()}
