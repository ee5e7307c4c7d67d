"""`ponder backtest`: put a changed agent through stored conversations."""

from __future__ import annotations

import re
import sys
import time
from collections import Counter
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ponder import evals
from ponder.cli import reports, terminal
from ponder.cli.assembly import assemble, data_folder, load_deps
from ponder.cli.options import EXIT, AsJson, OfUser, Setup, option, with_setup
from ponder.cli.reports import CONCURRENCY, Concurrency, JudgeName, ScorerName
from ponder.cli.signals import until_signal
from ponder.core.blocking import blocking
from ponder.core.errors import UsageError
from ponder.evals import Backtest, Turn
from ponder.evals.playback import UNRECORDED
from ponder.evals.selection import Filters
from ponder.evals.turns import MAX_ROWS, as_lines
from ponder.journal.codec import digest
from ponder.stores import open_store

CHANGED, INCONCLUSIVE = EXIT["error"], EXIT["stopped"]
KEEP_SECONDS = 7 * 86_400  # for the progress of a backtest that nobody goes on with

Since = Annotated[str | None, option("Only runs from this date, time or age, such as 7d.", "WHEN")]
Until = Annotated[str | None, option("Only runs up to this date, time or age.", "WHEN")]
InThread = Annotated[str | None, option("Only the runs of this thread.", "NAME")]
Runs = Annotated[list[str] | None, option("Only this run. Repeatable.", "RUN", "--run")]
Sample = Annotated[int | None, option("Only N of the runs, at random.", "N")]
Seed = Annotated[int | None, option("Draw another --sample.", "N")]
OldName = Annotated[str | None, option("The name that the agent had in these runs.", "NAME")]

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_COLOURS = {"  ~": "red", "  +": "red", "  -": "red", "  !": "yellow"}


@with_setup
def backtest(
    setup: Setup,
    since: Since = None,
    until: Until = None,
    user: OfUser = None,
    thread: InThread = None,
    runs: Runs = None,
    sample: Sample = None,
    seed: Seed = None,
    agent_name: OldName = None,
    live_reads: Annotated[
        bool, option("Run the reads that were not recorded.", None, "--live-reads")
    ] = False,
    ignore: Annotated[
        list[str] | None,
        option("An argument in which writes may differ. Repeatable.", "[TOOL.]ARG"),
    ] = None,
    scorer: ScorerName = None,
    judge: JudgeName = None,
    concurrency: Concurrency = CONCURRENCY,
    keep: Annotated[
        str | None, option("Keep finished turns in this other store, and reuse them.", "URL")
    ] = None,
    every: Annotated[bool, option("List every turn in the table.", None, "--all")] = False,
    html: Annotated[Path | None, option("Write old and new side by side here.", "FILE")] = None,
    as_json: AsJson = False,
) -> None:
    """See what a changed agent would have done in stored conversations. No write runs."""
    chosen = filters(since, until, user, thread, runs, sample, seed, agent_name)
    scoring, agent = reports.choose_scorer(scorer, judge, setup), assemble(setup)
    if html:
        reports.check_report(html, getattr(agent.store, "path", None), "the store")
    scratch = None if keep else _scratch(repr(agent.store), setup.given(), repr(runs), user, thread)
    kept, differing = open_store(keep or scratch or ""), Counter[bool]()
    with terminal.prints_aside(), reports.progress("Backtesting", None, resumable=True) as advance:

        def on_turn(turn: Turn, total: int) -> None:
            differing[bool(turn.differences)] += 1
            advance(total, f"Backtesting: {differing[True]} with other writes")
            done = differing.total()
            if not sys.stderr.isatty() and done < total and done % max(total // 10, 20) == 0:
                terminal.note(f"{done} of {total} turns, {differing[True]} with other writes")

        work = partial(
            evals.backtest,
            agent,
            live_reads=live_reads,
            ignore=ignore or (),
            scorer=scoring,
            concurrency=concurrency,
            deps=load_deps(setup.deps),
            keep=kept,
            on_turn=on_turn,
            **chosen,
        )
        report = until_signal(work, notice=None)
    if as_json:
        terminal.say_json(report.to_dict())
    for line in () if as_json else as_lines(report, None if every else MAX_ROWS):
        terminal.say(line, _COLOURS.get(line[:3], "") if sys.stdout.isatty() else "")
    if html:
        reports.write_report(html, report)
    _advise(report)
    blocking(kept.close)()
    if scratch and not any(turn.failed for turn in report.turns):
        _remove(scratch)
    raise typer.Exit(CHANGED if report.writes_differ else 0 if report.conclusive else INCONCLUSIVE)


def filters(
    since: str | None,
    until: str | None,
    user: str | None,
    thread: str | None,
    runs: list[str] | None,
    sample: int | None,
    seed: int | None,
    agent_name: str | None,
) -> Filters:
    """The options that choose runs, as the library takes them."""
    if seed is not None and sample is None:
        raise UsageError("--seed is for --sample.")
    return Filters(
        since=_when("--since", since),
        until=_when("--until", until),
        user=user,
        thread=thread,
        runs=runs or None,
        sample=sample,
        seed=seed or 0,
        agent_name=agent_name,
    )


def _when(flag: str, text: str | None) -> date | None:
    if text is None:
        return None
    with suppress(ValueError, OverflowError):
        if age := re.fullmatch(r"(\d{1,6}(?:\.\d+)?)([smhdw])", text):
            return datetime.now() - timedelta(**{_UNITS[age[2]]: float(age[1])})
        return date.fromisoformat(text) if len(text) <= 10 else datetime.fromisoformat(text)
    raise UsageError(
        f"{flag} takes 2026-03-01, 2026-03-01T09:00 or an age such as 7d, not {text!r}."
    )


def _scratch(*about: object) -> Path:
    """The file for one command's progress. It holds customers' words, so none stays for long."""
    folder = data_folder() / "backtests"
    for old in folder.glob("*.db"):
        with suppress(OSError):
            if time.time() - old.stat().st_mtime > KEEP_SECONDS:
                _remove(old)
    return folder / f"{digest(str(Path.cwd()), *about)}.db"


def _remove(database: Path) -> None:
    for file in database.parent.glob(f"{database.name}*"):
        file.unlink(missing_ok=True)


def _advise(report: Backtest) -> None:
    if any(turn.new and turn.new.stop_reason == UNRECORDED for turn in report.turns):
        terminal.note("To follow turns past a read that was not recorded, add --live-reads.", "dim")
    if any(turn.failed for turn in report.turns):
        terminal.note("Run this command again to retry only the turns that failed.", "yellow")
    elif not report.conclusive:
        terminal.note("No turn could be followed, so this says nothing about the agent.", "yellow")
