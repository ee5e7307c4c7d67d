"""`ponder ask`."""

from __future__ import annotations

import uuid
from typing import Annotated

import typer

from ponder.cli import terminal
from ponder.cli.assembly import assemble
from ponder.cli.errors import EXIT
from ponder.cli.loading import load
from ponder.cli.options import AsJson, Setup, Thread, with_setup
from ponder.core.codec import as_text
from ponder.runtime.console import Console, summary


@with_setup
def ask(
    task: Annotated[str, typer.Argument(metavar="TASK", help="A question, or - to read it in.")],
    setup: Setup,
    thread: Thread = None,
    as_json: AsJson = False,
) -> None:
    """Give an agent a task, and watch it work."""
    agent, run_id = assemble(setup), uuid.uuid4().hex[:12]
    deps = load(setup.deps, "deps") if setup.deps else None
    outcome = agent.run_sync(
        task, run_id=run_id, thread=thread, deps=deps, on_event=Console(answer=False), verbose=False
    )
    if as_json:
        terminal.say_json(outcome.to_dict())
    elif outcome.output is not None:
        terminal.say(as_text(outcome.output))
    terminal.note(summary(outcome))
    raise typer.Exit(EXIT[outcome.status])
