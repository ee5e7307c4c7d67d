"""`ponder ask`."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from ponder.cli.driver import Driver
from ponder.cli.errors import EXIT
from ponder.cli.options import AsJson, Setup, Thread, with_setup
from ponder.core.errors import UsageError

Task = Annotated[str, typer.Argument(metavar="TASK", help="What to do; - reads standard input.")]


@with_setup
def ask(task: Task, setup: Setup, thread: Thread = None, as_json: AsJson = False) -> None:
    """Give an agent a task, and watch it work."""
    task = _piped() if task == "-" else task
    driver = Driver(setup)
    outcome = driver.start(task, thread)
    driver.report(outcome, as_json=as_json)
    raise typer.Exit(EXIT[outcome.status])


def _piped() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").strip()
    except UnicodeDecodeError as error:
        raise UsageError(f"Standard input is not UTF-8 text: {error}") from error
