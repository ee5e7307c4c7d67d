"""What an engine puts in the journal itself: values that can change, steps and sources."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ponder.core.codec import decode, encode
from ponder.core.messages import Json
from ponder.core.passages import Passage
from ponder.runtime.halts import Failed
from ponder.runtime.journal import Journal
from ponder.runtime.records import digest, read_message, write_message
from ponder.runtime.scope import Scope
from ponder.runtime.tasks import read_messages
from ponder.tools.tool import call_off_loop


async def once(scope: Scope, function: Callable[[], Any]) -> Any:
    key, record = scope.advance("once")
    if record is None:
        scope.go_live()
        try:
            value = encode(await call_off_loop(function))
        except Exception as error:
            raise Failed("engine_error", error) from error
        record = scope.journal.add("once", key, value=value)
    return decode(record.get("value"))


async def recall(scope: Scope, load: Callable[[], Any]) -> None:
    async def loaded() -> list[Json]:
        return [write_message(each) for each in read_messages(await call_off_loop(load) or ())]

    frame, stored = scope.frame, await once(scope, loaded)
    if frame.parent:  # a sub-agent's memory is not the run's history
        frame.history = [read_message(data, "") for data in stored]
    else:
        recalled = [read_message(data, f"@recalled/{n}") for n, data in enumerate(stored)]
        frame.history = scope.attempt.history[:] = recalled


def emit(scope: Scope, type: str, content: str, result: object, stage: str | None) -> None:
    if scope.halt:
        raise scope.halt
    scope.emitted += 1
    key = f"{scope.path}#step{scope.emitted}"
    if key not in scope.journal and not scope.replay_only:
        fields = {"type": type, "content": content, "result": encode(result), "stage": stage}
        scope.journal.add("step", key, **fields)
    for frame in scope.frame.lineage:
        frame.state.thoughts += [content] if type == "thought" else []


def cite(journal: Journal, passage: Passage) -> int:
    key = "source:" + digest(passage.text, passage.source)
    if key not in journal:
        number = 1 + sum(1 for _ in journal.of_kind("source"))
        journal.add("source", key, number=number, passage=encode(passage))
    return int(journal[key]["number"])
