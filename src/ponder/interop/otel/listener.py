"""The listener that turns runs into traces."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from ponder.core.events import AgentFinished, AgentStarted, Event, ModelCall, PauseAnswered, Step
from ponder.core.extras import needs
from ponder.core.outcome import Outcome
from ponder.interop.otel.tree import Tree

with needs("otel"):
    from opentelemetry import trace

_NO_OUTCOME_FOLLOWS = ("cancelled", "usage_error")


@dataclass(frozen=True, slots=True)
class _Attempt:
    tree: Tree
    task: asyncio.Task[Any]
    on_done: Callable[[object], None]


class OpenTelemetry:
    """A listener for `on_event=`. Any number of agents and runs can share one.

    Args:
        provider: By default the global one, which sends nothing until you have set it up.
        content: Also record prompts, replies, arguments, results and error messages.
    """

    deltas = False  # tracing must not change how a model is called

    def __init__(self, provider: trace.TracerProvider | None = None, *, content: bool = False):
        self._tracer = trace.get_tracer("ponder", version("ponder-agents"), provider)
        self._content = content
        self._attempts: dict[str, _Attempt] = {}

    def __call__(self, event: Event | Outcome[Any]) -> None:
        attempt = self._attempts.get(event.run_id)
        match event:
            case AgentStarted(key=""):
                self._close(event.run_id)
                self._begin(event)
            case Outcome() if attempt and attempt.tree.ending:  # not a second caller's "busy"
                self._close(event.run_id, event)
            case AgentStarted() | AgentFinished() | ModelCall() | Step() | PauseAnswered() if (
                attempt
            ):
                attempt.tree.add(event)
                if (ending := attempt.tree.ending) and ending.stop_reason in _NO_OUTCOME_FOLLOWS:
                    self._close(event.run_id)

    def _begin(self, start: AgentStarted) -> None:
        def on_done(_: object) -> None:  # an interrupted run may send no last event
            self._close(start.run_id)

        task = asyncio.current_task()
        assert task
        task.add_done_callback(on_done)
        tree = Tree(self._tracer, start, self._content)
        self._attempts[start.run_id] = _Attempt(tree, task, on_done)

    def _close(self, run_id: str, outcome: Outcome[Any] | None = None) -> None:
        if attempt := self._attempts.pop(run_id, None):
            attempt.task.remove_done_callback(attempt.on_done)
            attempt.tree.close(outcome)
