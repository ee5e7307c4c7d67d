"""`ponder runs`, and the upkeep of a store."""

from __future__ import annotations

import json
import re
import shutil
import sys
from dataclasses import asdict
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer
from rich.cells import cell_len, set_cell_size
from rich.text import Text

from ponder import stores
from ponder.cli import setups, terminal
from ponder.cli.options import AgentName, AsJson, By, RunId, StoreUrl, option
from ponder.cli.pauses import user_name
from ponder.cli.storage import choose_store
from ponder.core.blocking import blocking
from ponder.core.errors import Busy, UsageError
from ponder.core.store import RunInfo, RunStatus
from ponder.runtime import lifecycle

app = typer.Typer()

InThread = Annotated[str | None, option("Only the runs of this thread.", "NAME")]

PAGE = 20
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@app.callback(invoke_without_command=True)
def runs(
    context: typer.Context,
    status: Annotated[RunStatus | None, option("Only the runs with this status.")] = None,
    thread: InThread = None,
    limit: Annotated[int | None, option(f"How many: {PAGE} by default, 0 for all.", "N")] = None,
    as_json: AsJson = False,
    agent: AgentName = None,
    store: StoreUrl = None,
) -> None:
    """List stored runs, the newest first, or look after them."""
    if command := context.invoked_subcommand:
        if as_json or any(value is not None for value in (status, thread, limit, agent, store)):
            raise UsageError(f"Options go after the word {command}.")
        return
    if (limit := PAGE if limit is None else limit) < 0:
        raise UsageError("--limit can't be negative.")
    listing = blocking(choose_store(store, agent).runs)
    found = listing(thread=thread, status=status, limit=min(limit + 1, 2**31) if limit else None)
    shown = found[: limit or None]
    if as_json:
        terminal.say_json([asdict(run) for run in shown])
    elif shown:
        _print_table(shown)
    if shown != found or not found:
        terminal.note("There are more: raise --limit." if found else "No runs.", "dim")


@app.command()
def cancel(run: RunId, by: By = None, agent: AgentName = None, store: StoreUrl = None) -> None:
    """Stop a run, in whichever process it is, and decline its pauses."""
    found = setups.store_of(run, store, agent)
    outcome = blocking(lifecycle.cancel)(found, run, by or user_name())
    if outcome.stop_reason == "unfinished":
        raise Busy(f"Run {run} was asked to stop, and has not yet.")
    cancelled = outcome.stop_reason == "cancelled"
    terminal.note(
        f"Run {run} " + ("is cancelled." if cancelled else f"had ended: {outcome.status}.")
    )


@app.command()
def delete(run: RunId, agent: AgentName = None, store: StoreUrl = None) -> None:
    """Delete a run, even a paused one."""
    blocking(stores.delete)(setups.store_of(run, store, agent), run)
    setups.forget(run)
    terminal.note(f"Run {run} is deleted.")


@app.command()
def prune(
    older_than: Annotated[str, option("Such as 30d. The units are s, m, h, d and w.", "AGE")],
    thread: InThread = None,
    agent: AgentName = None,
    store: StoreUrl = None,
) -> None:
    """Delete old runs, except paused ones and each thread's latest."""
    if not (age := re.fullmatch(r"(\d{1,6}(?:\.\d+)?)([smhdw])", older_than)):
        raise UsageError(f"--older-than takes an age such as 12h or 30d, not {older_than!r}.")
    span = timedelta(**{_UNITS[age[2]]: float(age[1])})
    deleted = blocking(stores.prune)(choose_store(store, agent), span, thread=thread)
    for run in deleted:
        setups.forget(run)
    terminal.note(f"Runs deleted: {len(deleted)}.")


@app.command()
def export(run: RunId, agent: AgentName = None, store: StoreUrl = None) -> None:
    """Write a run to standard output, as JSON Lines."""
    text = blocking(stores.export)(setups.store_of(run, store, agent), run)
    # Escaped, it is the same JSON, and safe for any terminal or locale.
    print(re.sub(r"[^\n -~]+", lambda found: json.dumps(found[0])[1:-1], text), end="")


@app.command("import")
def import_(
    file: Annotated[str, typer.Argument(metavar="FILE", help="An export; - reads standard input.")],
    agent: AgentName = None,
    store: StoreUrl = None,
) -> None:
    """Add an exported run to the store, and print its id."""
    try:
        text = (sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()).decode()
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"Can't read {file}: {error}") from error
    terminal.say(blocking(stores.import_run)(choose_store(store, agent), text).run_id)


def _print_table(found: list[RunInfo]) -> None:
    """Only the task is cut to fit a terminal, since ids and names are there to be copied."""
    rows = [["RUN", "STATUS", "STARTED", "AGENT", "THREAD", "TASK"]]
    for run in found:
        started = f"{datetime.fromtimestamp(run.created):%Y-%m-%d %H:%M}"
        cells = [run.run_id, run.status, started, run.agent, run.thread or "-", run.task]
        rows.append([terminal.one_line(cell) for cell in cells])
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    room = shutil.get_terminal_size().columns - sum(widths[:-1]) - 2 * len(widths[:-1])
    for *cells, task in rows:
        last = Text(task)
        if sys.stdout.isatty():
            last.truncate(max(room, 12), overflow="ellipsis")
        terminal.say("  ".join([*map(set_cell_size, cells, widths), last.plain]))
