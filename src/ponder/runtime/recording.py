"""What an engine puts in the journal itself: values that can change, steps and sources."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ponder.core.codec import decode, preserve
from ponder.core.messages import Json
from ponder.core.passages import Passage
from ponder.journal.codec import digest, read_message, write_message
from ponder.journal.log import Journal
from ponder.journal.records import Attributed, Emitted, Once, Source
from ponder.provenance.marks import MARKED_SINCE
from ponder.runtime.halts import Failed
from ponder.runtime.scope import Pass, Scope
from ponder.runtime.tasks import read_files, read_messages
from ponder.tools.tool import call_off_loop


async def once(scope: Scope, function: Callable[[], Any], name: str | None) -> Any:
    name = scope.named(_name_of(function) if name is None else name)
    key, record = scope.claim(Once, name)
    if record is None and (stand_in := scope.attempt.stand_in):
        given = stand_in.value(name, scope.frame.spec.name)
        record = given and scope.journal.add(given, key)
    if record is None:
        try:
            value = preserve(await call_off_loop(function))
        except Exception as error:
            raise Failed("engine_error", error) from error
        record = scope.journal.add(Once(name=name, value=value), key)
    return decode(record.value)


def _name_of(function: Callable[..., Any]) -> str:
    """A name that stays the same in every process, and when the function moves."""
    while isinstance(function, partial):
        function = function.func
    name = str(getattr(function, "__qualname__", type(function).__name__))
    name = name.rpartition("<locals>.")[2]
    if name.endswith("<lambda>") and inspect.isfunction(function):
        code = function.__code__  # lambdas differ only in what they mention
        constants = (repr(c) for c in code.co_consts if isinstance(c, str | int | float))
        return "lambda-" + digest(sorted({*code.co_names, *code.co_freevars, *constants}), size=4)
    return name


async def recall(scope: Scope, load: Callable[[], Any]) -> None:
    async def loaded() -> list[Json]:
        messages = await read_files(read_messages(await call_off_loop(load) or ()))
        return [*map(write_message, messages)]

    frame, stored = scope.frame, await once(scope, loaded, "recall")
    if frame.parent:  # a sub-agent's memory is not the run's history
        frame.history = [read_message(data, "") for data in stored]
    else:
        recalled = [read_message(data, f"@recalled/{n}") for n, data in enumerate(stored)]
        frame.history = scope.attempt.history[:] = recalled


def emit(scope: Scope, type: str, content: str, result: object, stage: str | None) -> None:
    if scope.halt:
        raise scope.halt
    scope.emitted += 1
    if not scope.journal.get(Emitted, scope.path, scope.emitted) and scope.mode is Pass.LIVE:
        step = Emitted(type=type, content=content, result=preserve(result), stage=stage)
        scope.journal.add(step, scope.path, scope.emitted)
    for frame in () if scope.aside else scope.frame.lineage:
        frame.state.thoughts += [content] if type == "thought" else []


def cite(journal: Journal, passage: Passage, untrusted: bool) -> int:
    tag = digest(passage.text, passage.source)
    number = 1 + len(journal.of_kind(Source))
    source = journal.get(Source, tag=tag)
    if source is None:
        source = Source(number=number, passage=preserve(passage), trusted=not untrusted or None)
        journal.add(source, tag=tag)
    return source.number


def attribute(scope: Scope, text: str, name: str, untrusted: bool | Sequence[str]) -> None:
    pieces = untrusted if isinstance(untrusted, bool) else sorted(untrusted)
    tag = digest(text, name, pieces)
    is_marked = scope.journal.start.format >= MARKED_SINCE
    if is_marked and scope.mode is Pass.LIVE and not scope.journal.get(Attributed, tag=tag):
        scope.journal.add(Attributed(name=name, text=text, untrusted=pieces or None), tag=tag)
