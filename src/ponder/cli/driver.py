"""Start and resume runs at a terminal, and prompt the user about their pauses."""

from __future__ import annotations

import getpass
import json
import math
import secrets
import shlex
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, Literal

from rich.text import Text

from ponder.cli import setups, terminal
from ponder.cli.artifacts import save_artifacts
from ponder.cli.assembly import assemble, choose_store, load_deps, look_up
from ponder.cli.options import Setup, in_flags, reworded
from ponder.cli.signals import INTERRUPTIONS, until_signal
from ponder.console import Console, summary
from ponder.core.blocking import blocking
from ponder.core.codec import as_text
from ponder.core.errors import StoreError, UsageError
from ponder.core.outcome import Outcome, Write
from ponder.core.passages import Passage, cited_in
from ponder.core.pauses import Answer, Approve, Pause, PauseKind, Reject, Respond, Retry
from ponder.core.text import clip
from ponder.packs.rag import place
from ponder.runner import stored
from ponder.runner.leases import check_user, stored_id
from ponder.stores import MemoryStore

_LIMITS = ("steps", "turns", "tokens", "cost", "seconds")

_WRITES = {
    "made": ("stands", "bold red"),
    "unknown": ("unknown", "bold yellow"),
    "undone": ("undone", "green"),
    "rehearsed": ("not made", "bold yellow"),
}

_CHOICES: dict[PauseKind, tuple[str, ...]] = {
    "approval": ("approve", "edit", "reject", "stand in", "later"),
    "review": ("approve", "edit", "reject", "later"),
    "question": (),
    "wait": ("go on now", "later"),
    "unknown_outcome": ("try again", "stand in", "reject", "later"),
}


class Driver:
    """Runs the agent that some options describe, and prints its progress and outcome."""

    def __init__(self, setup: Setup, user: str | None = None, out: Path | None = None) -> None:
        check_user(user)
        self.setup, self.user, self._out = setup, user, out
        self.agent = assemble(setup)
        self.store = choose_store(None, self.agent)
        self._deps = load_deps(setup.deps)

    def start(
        self, task: str, thread: str | None, files: Sequence[Path] = (), *, dry_run: bool = False
    ) -> Outcome[Any]:
        """Start a run, and save its options if it can be resumed."""
        # Known from the start, to be told after Ctrl-C.
        run_id = blocking(stored_id)(self.store, secrets.token_hex(6), self.user)
        try:
            start = partial(self.agent.run, task, run_id=run_id, thread=thread, attachments=files)
            return self._watch(run_id, partial(start, dry_run=dry_run))
        finally:
            if not self._resumable(run_id):
                setups.forget(run_id)

    def resume(self, run_id: str, answers: Mapping[str, Answer]) -> Outcome[Any]:
        """Resume a run with answers to its pauses, by pause id."""
        # A run that was given its own model or limits goes back to them unless told otherwise.
        limited = any(name.startswith("max_") for name in self.setup.given())
        resume = partial(
            self.agent.resume,
            run_id,
            answers,
            model=self.agent.model if self.setup.model else None,
            limits=self.agent.limits if limited else None,
        )
        return self._watch(run_id, resume)

    def supersede(
        self, run_id: str, how: Literal["undo", "restart"], by: str | None
    ) -> Outcome[Any]:
        """Undo or restart a run, and save the options for the run that does so."""
        work = partial(getattr(self.agent, how), run_id, by=by, deps=self._deps, verbose=False)
        if how == "restart":
            model = self.agent.model if self.setup.model else None
            work = partial(work, model=model, on_event=Console(answer=False))
        with terminal.prints_aside():
            outcome: Outcome[Any] = until_signal(work)
        for each in {run_id, outcome.run_id}:
            setups.remember(each, self.setup, self.store)
        return outcome

    def consult(self, run_id: str, by: str | None) -> Outcome[Any]:
        """Resume a run, prompting once for each pause, until it ends or all were skipped."""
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
        return blocking(stored.inspect)(self.store, run_id).pauses

    def report(self, outcome: Outcome[Any], *, as_json: bool = False) -> None:
        """Print the answer, how the run ended and how to resume it, and save its artifacts."""
        if as_json:
            terminal.say_json(outcome.to_dict())
        elif outcome.output is not None:
            terminal.say(as_text(outcome.output))
        for number, passage in _cited(outcome).items():
            terminal.note(terminal.labelled(f"[{number}]", terminal.one_line(place(passage))))
        for write in (each for each in outcome.writes if each.status == "rehearsed"):
            terminal.note(describe_write(write))
        for pause in outcome.pauses:
            terminal.note(describe_pause(pause))
        terminal.note(summary(reworded(outcome)))
        if outcome.artifacts:
            save_artifacts(outcome, self._out, stored=self._resumable(outcome.run_id))
        if outcome.status != "ok":
            limit = (outcome.stop_reason or "").removeprefix("max_")
            self._how_to_resume(outcome.run_id, f" --max-{limit} N" if limit in _LIMITS else "")

    def _watch(self, run_id: str, work: Callable[..., Awaitable[Outcome[Any]]]) -> Outcome[Any]:
        remembering = setups.remembering(run_id, self.setup, self.store)
        with remembering, self._interruptible(run_id), terminal.prints_aside():
            console = Console(answer=False)
            work = partial(work, user=self.user)
            return until_signal(partial(work, deps=self._deps, on_event=console, verbose=False))

    @contextmanager
    def _interruptible(self, run_id: str) -> Iterator[None]:
        try:
            yield
        except INTERRUPTIONS:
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


def _cited(outcome: Outcome[Any]) -> dict[int, Passage]:
    numbers = cited_in(as_text(outcome.output))
    return {number: each for number, each in outcome.sources.items() if str(number) in numbers}


def describe_pause(pause: Pause) -> Text:
    """Format a pause for the terminal."""
    lines = [f"{pause.id} · {pause.kind} · {pause.agent}", pause.prompt]
    if pause.kind == "unknown_outcome":
        lines.append(f"{pause.tool}({as_text(pause.arguments)})")
    lines += [f"{number}. {option}" for number, option in enumerate(pause.options, 1)]
    if pause.deadline:
        lines.append(f"Until {pause.deadline.astimezone():%Y-%m-%d %H:%M:%S %Z}.")
    asked = terminal.labelled("pause", "\n".join(lines), "bold yellow")
    return asked + terminal.sources(pause.sources)


def describe_write(write: Write) -> Text:
    """Format a write for the terminal, with the reason if it is not undone."""
    call, (label, style) = (
        f"{write.tool}({clip(as_text(write.arguments), 1000)})",
        _WRITES[write.status],
    )
    return terminal.labelled(label, "\n".join(filter(None, [call, write.reason])), style)


def ask_about(pauses: Sequence[Pause], by: str | None) -> dict[str, Answer]:
    """Prompt for each pause, and return the answers by pause id. Ctrl-D skips the rest."""
    answers, now = {}, datetime.now(UTC)
    with suppress(EOFError):
        for pause in pauses:
            if pause.kind == "wait" and pause.deadline and pause.deadline <= now:
                continue
            terminal.note(describe_pause(pause))
            if answer := (_question if pause.kind == "question" else _decision)(pause, by):
                answers[pause.id] = answer
    return answers


def response(pause: Pause | None, text: str, by: str | None) -> Respond:
    """Build the answer to a pause. A question takes text; a tool result or a draft may be JSON."""
    value = text if pause and pause.kind == "question" else parse_value(text)
    respelt = isinstance(value, float) and repr(value) != text.strip()  # 3.10 may be a version
    return Respond(text if respelt else value, by=by)


def user_name() -> str | None:
    with suppress(KeyError, OSError):  # an account without a name, as in some containers
        return getpass.getuser()
    return None


def _question(pause: Pause, by: str | None) -> Answer | None:
    numbered = {str(number): option for number, option in enumerate(pause.options, 1)}
    while not (text := terminal.read("Your answer, /reject or /later:").strip()):
        pass
    if text in ("/reject", "/later"):
        return _rejection(by) if text == "/reject" else None
    return response(pause, text if text in pause.options else numbered.get(text, text), by)


def _decision(pause: Pause, by: str | None) -> Answer | None:
    match _choose(_CHOICES[pause.kind]):
        case "approve" | "go on now":
            return Approve(by=by)
        case "edit" if pause.kind == "approval":
            return Approve(_edits(pause.arguments or {}) or None, by=by)
        case "edit":
            return response(pause, terminal.read("Your version:"), by)
        case "stand in":
            return response(pause, terminal.read(f"The result to give for {pause.tool}:"), by)
        case "reject":
            return _rejection(by)
        case "try again":
            return Retry(by=by)
    return None


def _choose(choices: tuple[str, ...]) -> str:
    """Prompt for one of the choices. There is no default, so a stray Enter decides nothing."""
    menu = ", ".join(f"[{choice[0]}]{choice[1:]}" for choice in choices)
    while True:
        typed = terminal.read(f"{menu}?").strip().lower()
        for choice in choices:
            if typed and choice.startswith(typed):
                return choice


def _rejection(by: str | None) -> Reject:
    return Reject(terminal.read("Why? (optional)").strip() or None, by=by)


def _edits(arguments: dict[str, Any]) -> dict[str, Any]:
    terminal.note("Enter keeps a value.", "dim")
    edits = {}
    for name, value in arguments.items():
        if typed := terminal.read(f"{name} [{as_text(value)}]:"):
            edits[name] = typed if isinstance(value, str) else parse_value(typed)
    return edits


def parse_value(text: str) -> Any:
    """Parse typed text as JSON without rounding any number. Other text is returned unchanged."""
    try:
        return json.loads(text, parse_float=_exact, parse_constant=_exact)
    except (ValueError, ArithmeticError, RecursionError):
        return text


def _exact(digits: str) -> float | Decimal:
    number, exact = float(digits), Decimal(digits)
    if not math.isfinite(number):
        raise ValueError(digits)
    return number if Decimal(repr(number)) == exact else exact
