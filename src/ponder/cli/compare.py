"""`ponder compare`: score several agents on a file of cases."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import typer

from ponder import evals
from ponder.agent import Agent
from ponder.cli import reports, setups, terminal
from ponder.cli.assembly import assemble, choose_store, load_deps
from ponder.cli.options import DATA_OPTIONS, EXIT, AsJson, Setup, in_flags, option, with_setup
from ponder.cli.reports import CONCURRENCY, Concurrency, JudgeName, ScorerName
from ponder.cli.signals import until_signal
from ponder.core.errors import UsageError
from ponder.core.store import Store
from ponder.evals import Comparison, SimulatedUser, read_cases
from ponder.stores import MemoryStore

MAX_HINTS = 5

Cases = Annotated[str, typer.Argument(metavar="CASES", help="A JSON Lines or CSV file of cases.")]


@with_setup
def compare(
    cases: Cases,
    setup: Setup,
    engines: Annotated[str | None, option("The engines to compare.", "A,B")] = None,
    models: Annotated[str | None, option("The models to compare.", "A,B")] = None,
    agents: Annotated[str | None, option("Your own agents to compare.", "A,B")] = None,
    scorer: ScorerName = None,
    judge: JudgeName = None,
    user_model: Annotated[
        str | None, option("The model that plays simulated users.", "MODEL")
    ] = None,
    repeats: Annotated[int, option("Try each case K times, and report pass^K.", "K")] = 1,
    approve: Annotated[bool, option("Approve every call that asks.", None, "--approve")] = False,
    limit: Annotated[int | None, option("Only the first N cases.", "N")] = None,
    concurrency: Concurrency = CONCURRENCY,
    tag: Annotated[str, option("Run anew, apart from runs with another tag.", "TEXT")] = "",
    html: Annotated[Path | None, option("Write a report with traces here.", "FILE")] = None,
    as_json: AsJson = False,
) -> None:
    """Score engines, models or agents on your own cases."""
    if limit is not None and limit < 1:
        raise UsageError("--limit must be above 0.")
    listed = read_cases(cases)[:limit]
    if html:
        reports.check_report(html, Path(cases).expanduser(), "the file of cases")
    scoring = reports.choose_scorer(scorer, judge, setup)
    if not user_model and any(case.simulated_user for case in listed):
        raise UsageError("Some cases have a simulated_user. Give --user-model to play them.")
    user = SimulatedUser(reports.other_model(user_model, setup)) if user_model else None
    variants = _variants(setup, agent=agents, engine=engines, model=models)
    # Not the agent's own store, where these runs' pauses would pass for real ones.
    store = choose_store(setup.store)
    deps = load_deps(setup.deps)
    contenders = _assemble(variants)
    total, lasts = len(listed) * len(variants) * repeats, not isinstance(store, MemoryStore)
    with terminal.prints_aside(), reports.progress("Comparing", total, resumable=lasts) as advance:
        work = partial(
            evals.compare,
            contenders,
            listed,
            scorer=scoring,
            repeats=repeats,
            user=user,
            approve=approve,
            store=store,
            concurrency=concurrency,
            deps=deps,
            tag=tag,
            on_trial=lambda _: advance(),
        )
        comparison = until_signal(work)
    if as_json:
        terminal.say_json(comparison.to_dict())
    else:
        terminal.say(in_flags(str(comparison)))
    _how_to_finish(comparison, variants, store)
    if html:
        reports.write_report(html, comparison)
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
    """Build each variant's agent. Variants of one agent share its loaded files and database."""
    no_data: dict[str, Any] = dict.fromkeys(DATA_OPTIONS)
    first: dict[str | None, Agent[Any]] = {}
    agents = {}
    for name, setup in variants.items():
        if loaded := first.get(setup.agent):
            agents[name] = assemble(replace(setup, **no_data)).replace(tools=loaded.tools)
        else:
            agents[name] = first[setup.agent] = assemble(setup)
    return agents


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
