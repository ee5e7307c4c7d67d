"""The commands for changing an agent, or what it did: `check`, `restart` and `undo`."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Annotated

import typer
from rich.text import Text

from ponder.cli import setups, terminal
from ponder.cli.assembly import assemble, choose_store, load_deps, require
from ponder.cli.driver import Driver, describe_write, user_name
from ponder.cli.options import EXIT, AsJson, By, OfUser, RunId, Setup, in_flags, with_setup
from ponder.core.blocking import blocking
from ponder.core.codec import as_data
from ponder.core.errors import UsageError
from ponder.core.store import list_runs
from ponder.core.text import clip
from ponder.runner.checks import OPEN, RunCheck
from ponder.runner.leases import stored_id
from ponder.stores.reading import read_only

Runs = Annotated[
    list[str] | None,
    typer.Argument(metavar="[RUN]...", help="By default, every open run.", show_default=False),
]

_STYLES = {"resumes": "green", "unsure": "yellow", "breaks": "bold red"}


@with_setup
def check(setup: Setup, runs: Runs = None, user: OfUser = None, as_json: AsJson = False) -> None:
    """Say whether this code will resume each open run. Nothing is called, or stored."""
    if not setup.agent:
        raise UsageError("Give the --agent that is to be deployed.")
    agent = assemble(setup)
    store = read_only(choose_store(None, agent))
    for run in runs or ():
        require(store, blocking(stored_id)(store, run, user), user)
    with terminal.prints_aside():
        found = blocking(agent.check)(*runs or (), deps=load_deps(setup.deps), user=user)
    if as_json:
        terminal.say_json([as_data(each) for each in found])
    else:
        for each in sorted(found, key=lambda each: [*_STYLES].index(each.verdict)):
            text = "\n".join(_lines(each, setup))
            terminal.say(terminal.labelled(each.verdict, text, _STYLES[each.verdict]))
        terminal.say(_total(found))
    checked = {each.run.run_id for each in found}
    listed = (run for status in OPEN for run in blocking(list_runs)(store, user, status=status))
    others = Counter(r.agent for r in listed if r.run_id not in checked and r.agent != agent.name)
    for name, count in () if runs else others.items():
        terminal.note(f"Not checked: the open runs of the agent {name!r} ({count:,}).", "yellow")
    raise typer.Exit(0 if all(each.ok for each in found) else EXIT["error"])


def _lines(found: RunCheck, setup: Setup) -> Iterator[str]:
    yield f"{found.run.run_id}  {clip(terminal.one_line(found.run.task), 70)}"
    yield from map(in_flags, filter(None, [*found.notes, found.problem, found.remedy]))
    if "restart" in (found.remedy or "").lower():
        words = ["ponder", "restart", found.run.run_id, "--agent", setup.agent or ""]
        if setup.store:  # a URL may hold a password
            words += ["--store", "URL" if "://" in setup.store else setup.store]
        yield f"To restart: {shlex.join(words)}"


def _total(found: list[RunCheck]) -> Text:
    counts = Counter[str](each.verdict for each in found)
    words = {"resumes": "will resume", "unsure": "may break", "breaks": "will break"}
    parts = [f"{counts[verdict]:,} {said}" for verdict, said in words.items() if counts[verdict]]
    total = f"{len(found):,} run{'s' * (len(found) != 1)} checked: {', '.join(parts)}."
    return Text(total if found else "No open runs.", "bold")


@with_setup
def restart(
    run: RunId, setup: Setup, by: By = None, user: OfUser = None, as_json: AsJson = False
) -> None:
    """Begin a run again on this code. The writes that it has made are not made again."""
    driver = Driver(setups.setup_of(run, setup, user))
    outcome = driver.supersede(run, "restart", by or user_name())
    driver.report(outcome, as_json=as_json)
    raise typer.Exit(EXIT[outcome.status])


@with_setup
def undo(
    run: RunId, setup: Setup, by: By = None, user: OfUser = None, as_json: AsJson = False
) -> None:
    """Reverse a run's writes, the latest first, and name those that can't be."""
    driver = Driver(setups.setup_of(run, setup, user))
    outcome = driver.supersede(run, "undo", by or user_name())
    if as_json:
        terminal.say_json(outcome.to_dict())
    elif outcome.output is None:  # it waits for a person, or could not be carried out
        driver.report(outcome)
    else:
        for write in reversed(outcome.writes):
            terminal.say(describe_write(write))
        terminal.say(outcome.output, "bold")
    raise typer.Exit(EXIT[outcome.status])
