"""A tool call's progress, and the questions that it asks before it has a result."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from ponder.core.pauses import Answer
from ponder.journal.log import CallState
from ponder.journal.records import Waiting
from ponder.runtime import admission, hooks
from ponder.runtime.pauses import ask_about
from ponder.runtime.scope import Scope
from ponder.tools import Tool
from ponder.tools.live import LIVE, InputNeeded, LiveCall


async def answers(scope: Scope, call: CallState) -> list[tuple[Any, Answer]]:
    """The state and the answer of each question that a call has asked. An open one pauses."""
    given = ((each.state, ask_about(scope, each.key, each)) for each in call.questions)
    return [(state, await admission.heard(scope, answer)) for state, answer in given]


async def ask(scope: Scope, call: CallState, needed: InputNeeded) -> None:
    """Pause for the answer to a tool's question."""
    prompt, *options = await hooks.screen_question(scope, [needed.prompt, *needed.options])
    pause = Waiting(pause="question", prompt=prompt, options=options or None, state=needed.state)
    # A form has the question's words too, as no hook has seen them.
    pause.schema = None if any(h.point == "on_question" for h in scope.hooks) else needed.schema
    key = f"{call.called.key}:question{len(call.questions) + 1}"
    ask_about(scope, key, scope.journal.add(pause, key))


class Line:
    """What a tool's function has of the run while it is called."""

    def __init__(self, scope: Scope, call: CallState) -> None:
        self._scope, self._call, self._is_open = scope, call, False
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()

    @contextmanager
    def open(
        self, tool: Tool, given: Sequence[tuple[Any, Answer]], is_retry: bool
    ) -> Iterator[None]:
        """Set `LIVE` for a block. Progress that comes after it is dropped."""
        asked = given if self._scope.may_pause else None
        token = LIVE.set(LiveCall(tool.function, self.report, asked, tool.repeatable or is_retry))
        self._is_open = True
        try:
            yield
        finally:
            self._is_open = False
            LIVE.reset(token)

    def report(self, done: float, total: float | None, message: str) -> None:
        scope = self._scope
        if threading.get_ident() != self._thread:
            with suppress(RuntimeError):  # a tool that timed out can outlive the loop
                self._loop.call_soon_threadsafe(self.report, done, total, message)
        elif self._is_open and (audience := scope.attempt.audience):
            unchecked = scope.held or any(hook.point == "around_call" for hook in scope.hooks)
            audience.progress(self._call.called, done, total, "" if unchecked else message)
