"""Runs that a release stored open as they did then, and go on as they would have.

`fixtures/write_scenarios.py` stored them, together with what that release made of each. The files
never change: a failure here means that an upgrade would alter or strand a user's run.
"""

import gzip
import json
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
from support.stored_scenarios import SCENARIOS, SUMMARY, World, text_of
from support.stored_views import continuation, crashed, data, like, view

from ponder import Agent, Limits
from ponder.engines import engine_names

FIXTURES = Path(__file__).parent / "fixtures"
SETS = sorted(path.parent for path in FIXTURES.glob("format-*/*/expected.json.gz"))


def unpacked(folder, name):
    return gzip.decompress((folder / f"{name}.gz").read_bytes())


@cache
def expectations(folder):
    return json.loads(unpacked(folder, "expected.json"))


def label(folder):
    return f"{folder.parent.name}-{folder.name}"


def stored(*states):
    """Parametrize a test over the stored runs that are in one of these states."""
    cases = [
        pytest.param(
            folder,
            run,
            id=f"{label(folder)}-{run['scenario'] + '-fork' if run['state'] == 'forked' else id}",
        )
        for folder in SETS
        for id, run in expectations(folder).items()
        if not states or run["state"] in states
    ]
    return pytest.mark.parametrize(("folder", "run"), cases)


@pytest.fixture
def sqlite(folder, tmp_path, connect):
    path = tmp_path / "runs.sqlite"
    path.write_bytes(unpacked(folder, "runs.sqlite"))
    return connect(path)


@pytest.fixture
def postgres(folder, server, connect):
    import psycopg

    url = server.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(unpacked(folder, "postgres.sql"))
    return connect(url)


async def assert_opens(store, run):
    world, run_id = World(), run["info"]["run_id"]
    agent = SCENARIOS[run["scenario"]].agent(world, store)
    info = data(await store.info(run_id))
    assert {name: info[name] for name in run["info"]} == run["info"]
    assert like(run["view"], view(await agent.replay(run_id))) == run["view"], run_id
    if run["info"]["thread"] and run["info"]["status"] == "paused":
        pending = data(await agent.pending(run["info"]["thread"]))
        assert like(run["view"]["pauses"], pending) == run["view"]["pauses"]
    assert (world.effects, world.requests) == ([], [])


async def assert_continues(store, run, expected, where):
    """Ids are null in `expected` where the journal had not yet fixed them."""
    found = await continuation(SCENARIOS[run["scenario"]], store, run["info"]["run_id"])
    for name in ("pauses", "effects") if expected["settled"] else ("pauses",):
        fixed = [each for each in expected[name] if each[-1]]
        assert [each for each in fixed if each not in found[name]] == [], where

    def tally(source, name):
        return Counter(tuple(each[:-1]) for each in source[name])

    if expected["settled"]:
        assert found["ending"] == expected["ending"], where
        assert tally(found, "effects") == tally(expected, "effects"), where
        assert tally(found, "pauses") == tally(expected, "pauses"), where
        assert found["model_calls"] == expected["model_calls"], where
    else:
        assert found["ending"][0] != "error" or found["ending"] == expected["ending"], where
        recorded = tally(run.get("prefixes", [expected])[0], "effects")
        assert not (tally(found, "effects") - tally(expected, "effects")) & recorded, where


def test_the_release_stored_a_run_of_each_of_its_engines():
    runs = expectations(FIXTURES / "format-1/scenarios").values()
    released = {"react", "functions", "structured", "autonomous", "cot", "plan", "reflect"}
    released |= {"supervisor", "code"}
    for state in ("ended", "crashed", "queued", "forked"):
        assert {run["view"]["engine"] for run in runs if run["state"] == state} >= released
    assert released <= set(engine_names())


@stored()
async def test_a_run_opens_with_the_same_trace_and_resumes_with_the_same_ids(sqlite, run):
    await assert_opens(sqlite, run)
    if "resumed" in run:
        run_id = run["info"]["run_id"]
        before = await sqlite.read(run_id)
        await assert_continues(sqlite, run, run["resumed"], run_id)
        assert (await sqlite.read(run_id))[: len(before)] == before


@stored("ended", "forked")
@pytest.mark.slow
async def test_a_run_cut_anywhere_resumes_and_repeats_nothing(sqlite, run):
    run_id = run["info"]["run_id"]
    assert len(run["prefixes"]) == len(await sqlite.read(run_id)) - 1
    async for count, store in crashed(sqlite, run_id, run["earlier"]):
        await assert_continues(store, run, run["prefixes"][count - 1], f"{count} records")


@stored("ended")
async def test_its_thread_goes_on(sqlite, run):
    world, info = World(), run["info"]
    agent = Agent(world.model("Goodbye."), store=sqlite)
    outcome = await agent.run("That is all.", thread=info["thread"])
    assert (outcome.status, outcome.output) == ("ok", "Goodbye.")
    (request,) = world.requests
    if run["scenario"] == "summarised_thread":
        assert SUMMARY in text_of(request)
        assert all(f"LOGGED-{order}" in text_of(request) for order in (1, 2))
    if run["scenario"] == "thread_with_a_refused_turn":
        assert ("LOGGED-1" in text_of(request), "FORBIDDEN" in text_of(request)) == (True, False)
    else:
        assert info["task"] in text_of(request)
    if info["status"] == "ok" and isinstance(run["view"]["output"], str):
        assert run["view"]["output"] in text_of(request)


@pytest.mark.parametrize("folder", SETS[:1], ids=label)
async def test_a_stopped_run_goes_on_with_a_higher_limit(sqlite):
    world, scenario = World(), SCENARIOS["stopped_by_turns"]
    agent = scenario.agent(world, sqlite)
    paused = await agent.resume("stopped_by_turns", limits=Limits(turns=9))
    outcome = await scenario.finish(agent, paused)
    assert (outcome.status, outcome.output) == ("ok", "FOUND-7 LOGGED-7 REFUNDED-7")
    assert [name for name, _ in world.effects] == ["refund 7"]


@pytest.mark.parametrize("folder", SETS, ids=label)
async def test_a_postgres_database_opens_whole_and_its_runs_resume(folder, postgres):
    runs = expectations(folder)
    assert [info.run_id for info in await postgres.runs()] == list(reversed(runs))
    for run in runs.values():
        await assert_opens(postgres, run)
    for run_id, run in runs.items():
        if run["state"] in ("paused", "crashed", "queued"):
            await assert_continues(postgres, run, run["resumed"], run_id)
    agent = Agent(World().model("Goodbye."), store=postgres)
    await agent.run("That is all.", thread="react", run_id="new")
    assert [info.run_id for info in await postgres.runs(thread="react")] == ["new", "react"]
