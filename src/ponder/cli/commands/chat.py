"""`ponder chat`."""

from __future__ import annotations

import secrets
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import typer

from ponder.cli import terminal
from ponder.cli.driver import Driver
from ponder.cli.errors import EXIT
from ponder.cli.options import By, Setup, Thread, with_setup
from ponder.cli.pauses import user_name
from ponder.core.blocking import blocking
from ponder.core.outcome import Outcome


@with_setup
def chat(setup: Setup, thread: Thread = None, by: By = None) -> None:
    """Talk with an agent, answering its pauses as they come."""
    driver, by = Driver(setup), by or user_name()
    thread = f"chat-{secrets.token_hex(3)}" if thread is None else thread
    terminal.note(f"To come back: --thread {shlex.quote(thread)}. To leave: Ctrl-D.", "dim")
    if terminal.attended() and (waiting := blocking(driver.agent.pending)(thread)):
        _conclude(driver, driver.consult(waiting[0].run_id, by))
    for message in _messages():
        try:
            outcome = driver.start(message, thread)
        except KeyboardInterrupt:
            if terminal.attended():
                continue
            raise
        if outcome.status == "paused" and terminal.attended():
            outcome = driver.consult(outcome.run_id, by)
        _conclude(driver, outcome)


def _messages() -> Iterator[str]:
    lines = iter(lambda: terminal.read(">"), None) if terminal.attended() else sys.stdin
    with suppress(EOFError):
        for line in map(str.strip, lines):
            if line == "/exit":
                return
            if line:
                yield line


def _conclude(driver: Driver, outcome: Outcome[Any]) -> None:
    """A paused thread takes no more messages, and a script's next line counts on this one."""
    driver.report(outcome)
    if outcome.status == "paused" or (outcome.status != "ok" and not terminal.attended()):
        raise typer.Exit(EXIT[outcome.status])
