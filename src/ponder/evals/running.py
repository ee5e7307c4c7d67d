"""Run every agent on every case as durable runs, and score them."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from os import PathLike
from typing import Any, TypeVar, cast

from ponder.agent import Agent
from ponder.core.blocking import blocking
from ponder.core.errors import UsageError
from ponder.core.store import Store
from ponder.evals import scorers
from ponder.evals.cases import Case, read_cases
from ponder.evals.comparison import Comparison, Trial, cut_short
from ponder.evals.dialogue import Dialogue, SimulatedUser
from ponder.evals.identity import fingerprint
from ponder.evals.scorers import Scorer
from ponder.evals.scoring import ending_of, name_of, score_of, with_store, wrong_calls
from ponder.evals.selection import opened
from ponder.evals.writes import Tools
from ponder.journal.log import Journal

T = TypeVar("T")


async def compare(
    agents: Mapping[str, Agent[Any]],
    cases: Iterable[Case] | str | PathLike[str],
    *,
    scorer: Scorer | None = scorers.exact,
    repeats: int = 1,
    user: SimulatedUser | None = None,
    approve: bool = False,
    store: Store | str | PathLike[str] = "memory",
    concurrency: int = 4,
    deps: Any = None,
    tag: str = "",
    on_trial: Callable[[Trial], object] | None = None,
) -> Comparison:
    """Run every agent on every case, score the answers, and test the differences.

    The agents' tools really run. `compare_sync` is the blocking form.

    Args:
        agents: The agents, by the names to use in reports.
        cases: The cases, or the path of a file that `read_cases` can read.
        scorer: A built-in scorer, a `Judge`, or your own function of a case and an outcome. With
            None, only the cases' `expected_calls` count.
        repeats: How often each agent tries each case, for pass^k.
        user: Plays the user in the cases that have a `simulated_user`.
        approve: Approve each call that waits for approval. Otherwise its trial stays paused.
        store: Where the runs are saved, in place of the agents' own stores. A trial that it
            already holds is reused if the case and the agent are unchanged.
        concurrency: The most runs at once.
        deps: The value that tools read as `ToolContext.deps`.
        tag: A label for this sample. Trials with another tag are not reused.
        on_trial: A function that is called with each trial as it ends.
    """
    listed = _numbered(read_cases(cases) if isinstance(cases, str | PathLike) else cases)
    _check(agents, listed, repeats, user)
    check_settings(scorer, concurrency)
    scorers.check(scorer, listed)
    inputs = _inputs(listed, user)
    trials: dict[tuple[str, int, int], Trial] = {}

    async def attempt(which: tuple[str, int, int]) -> None:
        name, index, repeat = which
        agent, case = agents[name], listed[index]
        run_id = f"eval-{setups[name]}-{inputs[index]}" + f"-try{repeat}" * (repeat > 1)
        dialogue = Dialogue(agent, case, run_id, deps, user, approve)
        await dialogue.hold()
        *earlier, last = dialogue.outcomes
        how = *await _score(scorer, dialogue), dialogue.reused, repeat, earlier, dialogue.said
        trials[which] = Trial(name, case, last, *how)
        if on_trial:
            on_trial(trials[which])

    order = [*product(agents, range(len(listed)), range(1, repeats + 1))]
    async with opened(store) as kept:
        scorer = with_store(scorer, kept)
        agents = {name: agent.replace(store=kept) for name, agent in agents.items()}
        setups = {name: fingerprint(name, agent, deps, tag) for name, agent in agents.items()}
        # One agent at a time suits a prefix cache, but a missing key should show at the start.
        await work_through(sorted(order, key=lambda each: each[1:] != (0, 1)), attempt, concurrency)
    return Comparison(name_of(scorer), [trials[each] for each in order])


compare_sync = blocking(compare)
"""The blocking form of `compare`."""


async def work_through(items: Sequence[T], work: Callable[[T], Awaitable[None]], most: int) -> None:
    """Do `work` on each item in order, `most` at a time. The first error stops the rest."""
    waiting = iter(items)

    async def worker() -> None:
        for item in waiting:
            await work(item)

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(min(most, len(items))):
                workers.create_task(worker())
    except ExceptionGroup as group:
        raise group.exceptions[0] from group.exceptions[0].__cause__


async def _score(scorer: Scorer | None, dialogue: Dialogue) -> tuple[float | None, str]:
    """Return a trial's score, or None if it can't have one, and a note for the report."""
    agent, case, outcome = dialogue.agent, dialogue.case, dialogue.outcomes[-1]
    if dialogue.broken:
        return None, dialogue.broken
    if outcome.status == "paused":
        return None, " ".join(pause.prompt for pause in outcome.pauses)
    if cut_short(outcome):
        return None, ending_of(outcome)
    if outcome.status == "error":
        return 0.0, ending_of(outcome)
    if case.expected_calls is not None:
        store = cast(Store, agent.store)
        turns = [await Journal.load(store, each.run_id) for each in dialogue.outcomes]
        if wrong := wrong_calls(case.expected_calls, turns, Tools(agent.spec)):
            return 0.0, wrong
    if scorer is None or not scorers.is_scored(scorer, case):
        return 1.0, ""
    return await score_of(scorer, case, outcome)


def _numbered(cases: Iterable[Case]) -> list[Case]:
    listed = list(cases)
    if not listed or not all(isinstance(case, Case) for case in listed):
        raise UsageError("A comparison needs at least one Case, or the path of a file of cases.")
    return [replace(case, id=case.id or str(number)) for number, case in enumerate(listed, 1)]


def _check(agents: object, cases: Sequence[Case], repeats: int, user: object) -> None:
    named = agents.values() if isinstance(agents, Mapping) else ()
    if not named or not all(isinstance(agent, Agent) for agent in named):
        raise UsageError('A comparison needs agents by name, as in {"react": agent}.')
    if repeats < 1:
        raise UsageError("The number of repeats must be at least 1.")
    if not isinstance(user, SimulatedUser | None):
        raise UsageError(f"user= takes SimulatedUser(model), not {user!r}.")
    if user is None and (played := [case.id for case in cases if case.simulated_user]):
        raise UsageError(f"Case {played[0]} has a simulated_user. Give user=SimulatedUser(model).")


def check_settings(scorer: object, concurrency: int) -> None:
    if not (scorer is None or callable(scorer)):
        raise UsageError(f"A scorer is a function of a case and an outcome, not {scorer!r}.")
    if concurrency < 1:
        raise UsageError("The concurrency must be at least 1.")


def _inputs(cases: list[Case], user: SimulatedUser | None) -> list[str]:
    """Return a key for each case's input. Identical cases get different keys, so each runs."""
    seen, keys = Counter[str](), []
    for case in cases:
        later = [*case.follow_ups], case.simulated_user and (case.simulated_user, user)
        shown = fingerprint(case.task, case.context, case.documents, case.as_user, *later)
        seen[shown] += 1
        keys.append(shown if seen[shown] == 1 else f"{shown}-{seen[shown]}")
    return keys
