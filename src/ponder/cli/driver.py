"""Starting and resuming runs in front of a person."""

from __future__ import annotations

import secrets
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from ponder.cli import setups, terminal
from ponder.cli.assembly import assemble
from ponder.cli.errors import in_flags, reworded
from ponder.cli.loading import load_deps
from ponder.cli.options import Setup
from ponder.cli.pauses import ask_about, describe
from ponder.cli.storage import choose_store, look_up
from ponder.console import Console, summary
from ponder.core.blocking import blocking
from ponder.core.codec import as_text
from ponder.core.errors import StoreError, UsageError
from ponder.core.outcome import Outcome
from ponder.core.pauses import Answer, Approve, Pause
from ponder.runtime import lifecycle
from ponder.stores import MemoryStore

_LIMITS = ("steps", "turns", "tokens", "cost", "seconds")


class Driver:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.agent = assemble(setup)
        self.store = choose_store(None, self.agent)
        self._deps = load_deps(setup.deps)

    def start(self, task: str, thread: str | None) -> Outcome[Any]:
        run_id = secrets.token_hex(6)  # known from the start, to be told after Ctrl-C
        try:
            start = partial(self.agent.run_sync, task, run_id=run_id, thread=thread)
            return self._watch(run_id, start)
        finally:
            if not self._resumable(run_id):
                setups.forget(run_id)

    def resume(self, run_id: str, answers: Mapping[str, Answer]) -> Outcome[Any]:
        # A run that was given its own model or limits goes back to them unless told otherwise.
        limited = any(name.startswith("max_") for name in self.setup.given())
        resume = partial(
            self.agent.resume_sync,
            run_id,
            answers,
            model=self.agent.model if self.setup.model else None,
            limits=self.agent.limits if limited else None,
        )
        return self._watch(run_id, resume)

    def consult(self, run_id: str, by: str | None) -> Outcome[Any]:
        """Resume a run, asking about each pause once, until it ends or only those left wait."""
        asked: list[Pause] = []
        while True:
            pauses = self.pauses(run_id)
            with self._interruptible(run_id):
                answers = ask_about([pause for pause in pauses if pause not in asked], by)
            try:
                outcome = self.resume(run_id, answers)
            except UsageError as error:
                edited = any(isinstance(a, Approve) and a.arguments for a in answers.values())
                if not edited or self.pauses(run_id) != pauses:
                    raise
                terminal.note(in_flags(str(error)), "red")
                continue
            asked += pauses
            if outcome.status != "paused" or all(pause in asked for pause in outcome.pauses):
                return outcome

    def pauses(self, run_id: str) -> list[Pause]:
        return blocking(lifecycle.inspect)(self.store, run_id).pauses

    def report(self, outcome: Outcome[Any], *, as_json: bool = False) -> None:
        """The answer, then how the run ended and how it can go on."""
        if as_json:
            terminal.say_json(outcome.to_dict())
        elif outcome.output is not None:
            terminal.say(as_text(outcome.output))
        for pause in outcome.pauses:
            terminal.note(describe(pause))
        terminal.note(summary(reworded(outcome)))
        if outcome.status != "ok":
            limit = (outcome.stop_reason or "").removeprefix("max_")
            self._how_to_resume(outcome.run_id, f" --max-{limit} N" if limit in _LIMITS else "")

    def _watch(self, run_id: str, work: Callable[..., Outcome[Any]]) -> Outcome[Any]:
        remembering = setups.remembering(run_id, self.setup, self.store)
        with remembering, self._interruptible(run_id), terminal.prints_aside():
            return work(deps=self._deps, on_event=Console(answer=False), verbose=False)

    @contextmanager
    def _interruptible(self, run_id: str) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            terminal.note("\nInterrupted.", "yellow")
            self._how_to_resume(run_id)
            raise

    def _how_to_resume(self, run_id: str, options: str = "") -> None:
        if self._resumable(run_id):
            terminal.note(f"To go on: ponder resume {shlex.quote(run_id)}{options}")

    def _resumable(self, run_id: str) -> bool:
        try:
            return not isinstance(self.store, MemoryStore) and bool(look_up(self.store, run_id))
        except StoreError:
            return True  # for all we know
