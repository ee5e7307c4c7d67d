"""The `ponder` command's entry point, and its list of subcommands."""

from __future__ import annotations

import io
import sys

import typer

from ponder.cli import (
    backtest,
    changes,
    compare,
    doctor,
    recordings,
    runs,
    services,
    serving,
    tasks,
    terminal,
)
from ponder.cli.options import BAD_INPUT, EXIT, in_flags
from ponder.core.errors import PonderError, UsageError

app = typer.Typer(
    help="Run LLM agents that can pause, crash and resume.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

# --help imports every command, so commands import heavy packages only when they run.
app.command()(tasks.ask)
app.command()(tasks.chat)
app.command()(tasks.resume)
app.command()(runs.show)
app.command()(changes.check)
app.command()(backtest.backtest)
app.command()(changes.restart)
app.command()(changes.undo)
app.command()(tasks.explain)
app.command()(compare.compare)
app.command()(doctor.doctor)
app.command()(serving.serve)
app.command()(services.mcp)
app.command()(services.worker)
runs.app.command()(recordings.import_chats)
runs.app.command()(recordings.save)
app.add_typer(runs.app, name="runs")


@terminal.guarded()
def main() -> None:
    """Run the command line. A `PonderError` becomes one line of text and an exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # an answer outranks a narrow locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="ponder")
    except PonderError as error:
        terminal.note(f"Error: {in_flags(str(error))}", "red")
        sys.exit(BAD_INPUT if isinstance(error, UsageError) else EXIT["error"])
