"""`ponder runs import-chats` and `ponder runs save`: conversations from logs, and into tests."""

from __future__ import annotations

import inspect
import os
from pathlib import Path
from string import Template
from typing import Annotated, Any

import typer

from ponder import evals
from ponder.agent import Agent
from ponder.cli import terminal
from ponder.cli.assembly import choose_store, load, load_agent, split
from ponder.cli.backtest import InThread, OldName, Runs, Sample, Seed, Since, Until, filters
from ponder.cli.options import AgentName, OfUser, StoreUrl, option
from ponder.cli.reports import writing
from ponder.core.blocking import blocking
from ponder.core.errors import UsageError
from ponder.core.store import Store
from ponder.evals.saving import save_runs
from ponder.evals.selection import Filters
from ponder.evals.text import one_line

TESTS = Template('''"""Stored runs as regression tests. The model is asked, and no tool runs."""

import asyncio
import sys
from pathlib import Path

import pytest

from ponder.evals import backtest_sync, load_runs

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE / $folder))

$imports

RUNS = [
$runs
]


@pytest.fixture(scope="module")
def store():
    return asyncio.run(load_runs(HERE / $data))


@pytest.mark.parametrize("run_id", RUNS)
def test_the_agent_makes_the_same_writes(store, run_id):
    report = backtest_sync($arguments)
    assert report.turns[0].verdict == "same", f"\\n{report}"
''')


def import_chats(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A JSON or JSON Lines file.")],
    keep_system: Annotated[
        bool, option("Keep the system messages.", None, "--keep-system")
    ] = False,
    agent: AgentName = None,
    store: StoreUrl = None,
) -> None:
    """Add conversations in Chat Completions form to the store, as an agent's threads."""
    owner = load_agent(agent) if agent else Agent()
    target = choose_store(store, owner)
    added = blocking(evals.import_chats)(owner, file, target, keep_system=keep_system)
    terminal.note(f"Turns imported: {len(added):,}." + " The store has them all." * (not added))


def save(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="NAME.jsonl for cases, or test_NAME.py for tests."),
    ],
    since: Since = None,
    until: Until = None,
    user: OfUser = None,
    thread: InThread = None,
    runs: Runs = None,
    sample: Sample = None,
    seed: Seed = None,
    agent_name: OldName = None,
    agent: AgentName = None,
    store: StoreUrl = None,
) -> None:
    """Save runs as cases for `ponder compare`, or as pytest regression tests."""
    chosen = filters(since, until, user, thread, runs, sample, seed, agent_name)
    if file.suffix not in (".jsonl", ".py"):
        raise UsageError("Name a .jsonl file for cases, or a .py file for tests.")
    if file.exists():
        raise UsageError(f"{file} exists already. Give another name, or delete it.")
    owner = load_agent(agent) if agent else Agent()
    source = choose_store(store, owner)
    with writing(file):
        if file.suffix == ".jsonl":
            evals.write_cases(cases := blocking(evals.cases_from)(owner, source, **chosen), file)
            terminal.note(f"Cases saved: {len(cases):,}.")
        elif agent is None:
            raise UsageError("Tests need --agent, the agent that they are to import.")
        else:
            _save_tests(file, agent, owner, source, chosen)
    terminal.note("They hold what your users wrote, so read them before you share them.", "dim")


def _save_tests(file: Path, name: str, agent: Agent[Any], store: Store, chosen: Filters) -> None:
    folder = file.with_name(f"{file.stem}_runs")
    if folder.exists():
        raise UsageError(f"{folder} exists already. Give another name, or delete it.")
    source, attribute = split(name, "agent")
    is_file = source.endswith(".py")
    home, module = (
        (Path(source).expanduser().parent, Path(source).stem) if is_file else (".", source)
    )
    found = load(name, "agent", call=False)
    made = attribute if isinstance(found, Agent) else f"{attribute}()"
    made = f"asyncio.run({made})" if inspect.iscoroutinefunction(found) else made
    renamed = [f"agent_name={old!r}"] if (old := chosen.get("agent_name")) else []
    if not all(part.isidentifier() for part in module.split(".")):
        raise UsageError(f"A test can't import {source}. Give the file a name without - or spaces.")
    runs = blocking(save_runs)(agent, store, folder, **chosen)
    text = TESTS.substitute(
        folder=repr(Path(os.path.relpath(home, file.parent)).as_posix()),
        imports=f"from {module} import {attribute.partition('.')[0]}  # noqa: E402",
        runs="\n".join(f"    {run.run_id!r},  # {one_line(run.task, 50)!r}" for run in runs),
        data=repr(folder.name),
        arguments=", ".join([made, "store", "runs=[run_id]", *renamed]),
    )
    file.write_text(text, encoding="utf-8")
    terminal.note(f"Tests saved: {len(runs):,}, with their runs in {folder}.")
