"""What `compare` and `backtest` share: scorers, a progress bar, and the report's file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from ponder.cli import terminal
from ponder.cli.assembly import assemble, load, names_provider
from ponder.cli.options import OF_THE_MODEL, Setup, option
from ponder.cli.signals import INTERRUPTIONS
from ponder.core.errors import UsageError
from ponder.core.model import Model
from ponder.evals import Backtest, Comparison, Judge, Scorer, html_report
from ponder.evals.scorers import SCORERS

CONCURRENCY = 4

Concurrency = Annotated[int, option(f"Runs at once; {CONCURRENCY} by default.", "N")]
ScorerName = Annotated[
    str | None, option("exact (the default), number, f1, rows, none or module:function.", "NAME")
]
JudgeName = Annotated[str | None, option("Have this model score the answers.", "MODEL")]


def choose_scorer(name: str | None, judge: str | None, setup: Setup) -> Scorer | None:
    if name and judge:
        raise UsageError("Give --scorer or --judge, not both.")
    if judge:
        return Judge(other_model(judge, setup))
    if (word := (name or "exact").lower()) in (*SCORERS, "none"):
        return SCORERS.get(word)
    if not name or ":" not in name:
        raise UsageError(
            f"--scorer is {', '.join(SCORERS)}, none or module:function, not {name!r}. "
            "For a model as the judge, use --judge MODEL."
        )
    found: Scorer = load(name, "score", call=False)
    return found


def other_model(name: str, setup: Setup) -> Model:
    """The model for a judge or a simulated user."""
    own = Setup(model=name, store="memory")
    if not names_provider(name):  # it is on the same server as the agent's
        own = replace(own, **{each: getattr(setup, each) for each in OF_THE_MODEL})
    return assemble(own).spec.models[0]


def check_report(path: Path, source: Path | None, what: str) -> None:
    """Refuse a report that can't be written, or would replace its `source`, before any work."""
    with writing(path):
        existed = path.exists()
        if existed and source and source.exists() and path.samefile(source):
            raise UsageError(f"--html names {what}. Give the report another name.")
        path.open("a").close()
        if not existed:
            path.unlink()


def write_report(path: Path, result: Comparison | Backtest) -> None:
    with writing(path):
        path.write_text(html_report(result), encoding="utf-8")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Can't write {path}: {error.strerror}.") from error


@contextmanager
def progress(label: str, total: int | None, *, resumable: bool) -> Iterator[Callable[..., None]]:
    """Show a bar on a terminal. The function counts one more, and can set `total` and `label`."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task(label, total=total)

    def advance(total: int | None = None, label: str | None = None) -> None:
        bar.update(task, advance=1, total=total, description=label)

    try:
        with bar:
            yield advance
    except INTERRUPTIONS:
        terminal.note("Interrupted." + " The same command goes on from here." * resumable, "yellow")
        raise
