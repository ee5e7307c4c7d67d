"""`ponder compare`: score several agents on a file of cases."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from ponder import evals
from ponder.agent import Agent
from ponder.cli import setups, terminal
from ponder.cli.assembly import assemble, choose_store, load, load_deps, names_provider
from ponder.cli.options import (
    CSV_OPTIONS,
    EXIT,
    OF_THE_MODEL,
    AsJson,
    Setup,
    in_flags,
    option,
    with_setup,
)
from ponder.cli.signals import INTERRUPTIONS, until_signal
from ponder.core.errors import UsageError
from ponder.core.store import Store
from ponder.evals import Comparison, Judge, Scorer, Trial, html_report, read_cases
from ponder.evals.scorers import SCORERS
from ponder.stores import MemoryStore

CONCURRENCY = 4
MAX_HINTS = 5

Cases = Annotated[str, typer.Argument(metavar="CASES", help="A JSON Lines or CSV file of cases.")]


@with_setup
def compare(
    cases: Cases,
    setup: Setup,
    engines: Annotated[str | None, option("The engines to compare.", "A,B")] = None,
    models: Annotated[str | None, option("The models to compare.", "A,B")] = None,
    agents: Annotated[str | None, option("Your own agents to compare.", "A,B")] = None,
    scorer: Annotated[
        str | None, option("exact (the default), number, f1, rows, or module:function.", "NAME")
    ] = None,
    judge: Annotated[str | None, option("Have this model score the answers.", "MODEL")] = None,
    limit: Annotated[int | None, option("Only the first N cases.", "N")] = None,
    concurrency: Annotated[
        int, option(f"Runs at once; {CONCURRENCY} by default.", "N")
    ] = CONCURRENCY,
    tag: Annotated[str, option("Run anew, apart from runs with another tag.", "TEXT")] = "",
    html: Annotated[Path | None, option("Write a report with traces here.", "FILE")] = None,
    as_json: AsJson = False,
) -> None:
    """Score engines, models or agents on your own cases."""
    if limit is not None and limit < 1:
        raise UsageError("--limit must be above 0.")
    listed = read_cases(cases)[:limit]
    if html:
        _check_report(html, Path(cases))
    scoring = _judge(judge, scorer, setup) if judge else _scorer(scorer or "exact")
    variants = _variants(setup, agent=agents, engine=engines, model=models)
    # Not the agent's own store, where these runs' pauses would pass for real ones.
    store = choose_store(setup.store)
    deps = load_deps(setup.deps)
    contenders = _assemble(variants)
    with terminal.prints_aside(), _progress(len(listed) * len(variants), store) as advance:
        work = partial(
            evals.compare,
            contenders,
            listed,
            scorer=scoring,
            store=store,
            concurrency=concurrency,
            deps=deps,
            tag=tag,
            on_trial=advance,
        )
        comparison = until_signal(work)
    if as_json:
        terminal.say_json(comparison.to_dict())
    else:
        terminal.say(in_flags(str(comparison)))
    _how_to_finish(comparison, variants, store)
    if html:
        with _writing(html):
            html.write_text(html_report(comparison), encoding="utf-8")
    verdicts = {trial.verdict for trial in comparison.trials}
    status = "error" if verdicts & {"failed", "unscored"} else "paused"
    raise typer.Exit(EXIT["ok" if comparison.complete else status])


def _variants(setup: Setup, **lists: str | None) -> dict[str, Setup]:
    """Return the options for every combination, named by the values that distinguish it."""
    choices: dict[str, Any] = {}
    for name, text in lists.items():
        if text is None:
            continue
        if getattr(setup, name):
            raise UsageError(f"Give --{name} or --{name}s, not both.")
        choices[name] = [each.strip() for each in text.split(",") if each.strip()]
        if not choices[name] or len(set(choices[name])) < len(choices[name]):
            raise UsageError(f"--{name}s takes different names, with commas between them.")
    chosen = [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]
    return {" / ".join(each.values()) or "agent": replace(setup, **each) for each in chosen}


def _assemble(variants: dict[str, Setup]) -> dict[str, Agent[Any]]:
    """Build each variant's agent. Variants of one agent share its loaded CSV files and database."""
    no_data: dict[str, Any] = dict.fromkeys(("csv", "db", *CSV_OPTIONS))
    first: dict[str | None, Agent[Any]] = {}
    agents = {}
    for name, setup in variants.items():
        if loaded := first.get(setup.agent):
            agents[name] = assemble(replace(setup, **no_data)).replace(tools=loaded.tools)
        else:
            agents[name] = first[setup.agent] = assemble(setup)
    return agents


def _scorer(name: str) -> Scorer:
    if name.lower() in SCORERS:
        return SCORERS[name.lower()]
    if ":" not in name:
        raise UsageError(
            f"--scorer is {', '.join(SCORERS)} or module:function, not {name!r}. "
            "For a model as the judge, use --judge MODEL."
        )
    found: Scorer = load(name, "score", call=False)
    return found


def _judge(model: str, scorer: str | None, setup: Setup) -> Judge:
    if scorer:
        raise UsageError("Give --scorer or --judge, not both.")
    own = Setup(model=model, store="memory")
    if not names_provider(model):  # it is on the same server as the others
        own = replace(own, **{name: getattr(setup, name) for name in OF_THE_MODEL})
    return Judge(assemble(own).spec.models[0])


def _check_report(path: Path, cases: Path) -> None:
    with _writing(path):
        existed = path.exists()
        if existed and path.samefile(cases.expanduser()):
            raise UsageError("--html names the file of cases. Give the report another name.")
        path.open("a").close()
        if not existed:
            path.unlink()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Can't write {path}: {error.strerror}.") from error


@contextmanager
def _progress(total: int, store: Store) -> Iterator[Callable[[Trial], None]]:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task("Comparing", total=total)
    try:
        with bar:
            yield lambda _: bar.advance(task)
    except INTERRUPTIONS:
        again = "" if isinstance(store, MemoryStore) else " The same command goes on from here."
        terminal.note(f"Interrupted.{again}", "yellow")
        raise


def _how_to_finish(comparison: Comparison, variants: dict[str, Setup], store: Store) -> None:
    if comparison.complete or isinstance(store, MemoryStore):
        return
    paused = [trial for trial in comparison.trials if trial.verdict == "paused"]
    for trial in paused:
        setups.remember(trial.outcome.run_id, variants[trial.agent], store)
    for trial in paused[:MAX_HINTS]:
        terminal.note(f"To answer: ponder resume {trial.outcome.run_id}")
    if len(paused) > MAX_HINTS:
        terminal.note("For the others, see: ponder runs --status paused")
    terminal.note("Run this command again to score what was left out.")
