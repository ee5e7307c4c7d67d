"""Showing a pause to a person, and reading their answer."""

from __future__ import annotations

import getpass
import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from rich.text import Text

from ponder.cli import terminal
from ponder.core.codec import as_text
from ponder.core.pauses import Answer, Approve, Pause, PauseKind, Reject, Respond, Retry

_CHOICES: dict[PauseKind, tuple[str, ...]] = {
    "approval": ("approve", "edit", "reject", "stand in", "later"),
    "review": ("approve", "edit", "reject", "later"),
    "question": (),
    "wait": ("go on now", "later"),
    "unknown_outcome": ("try again", "stand in", "reject", "later"),
}


def describe(pause: Pause) -> Text:
    lines = [f"{pause.id} · {pause.kind} · {pause.agent}", pause.prompt]
    if pause.kind == "unknown_outcome":
        lines.append(f"{pause.tool}({as_text(pause.arguments)})")
    lines += [f"{number}. {option}" for number, option in enumerate(pause.options, 1)]
    if pause.deadline:
        lines.append(f"Until {pause.deadline.astimezone():%Y-%m-%d %H:%M:%S %Z}.")
    return terminal.labelled("pause", "\n".join(lines), "bold yellow")


def ask_about(pauses: Sequence[Pause], by: str | None) -> dict[str, Answer]:
    """The answers by pause id. Ctrl-D leaves the rest for later."""
    answers, now = {}, datetime.now(UTC)
    with suppress(EOFError):
        for pause in pauses:
            if pause.kind == "wait" and pause.deadline and pause.deadline <= now:
                continue
            terminal.note(describe(pause))
            if answer := (_question if pause.kind == "question" else _decision)(pause, by):
                answers[pause.id] = answer
    return answers


def response(pause: Pause | None, text: str, by: str | None) -> Respond:
    """A question's answer is text. What stands in for a result or a draft may be JSON."""
    return Respond(text if pause and pause.kind == "question" else _value(text), by=by)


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
    """There is no default, so that a stray Enter decides nothing."""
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
            edits[name] = typed if isinstance(value, str) else _value(typed)
    return edits


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
