"""Every run has bounds, which lie above real work and say what to do when they are met."""

import itertools

import pytest
from support.scripts import MODES, check, errors, made, problems, stock

from ponder import Agent, Call, Limits, UsageError, tool
from ponder.testing import ScriptedModel


def checks(count):
    return [check(str(n)) for n in range(count)]


def asking(times):
    async def engine(run):
        for _ in itertools.islice(itertools.count(), times):
            await run.ask(run.chat())
        return "Done."

    return engine


def under(worker, **settings):
    async def engine(run):
        return (await run.delegate(worker)).text

    return Agent(engine=engine, **settings)


async def test_an_engine_that_never_ends_is_stopped_by_the_default_turns():
    outcome = await Agent(ScriptedModel(lambda _: "Hm."), engine=asking(None)).run("Go")
    assert (outcome.stop_reason, outcome.usage.turns) == ("turns", Limits().turns + 1)


@pytest.mark.parametrize("turns", [3000, None])
async def test_a_sub_agent_inherits_raised_turns(turns):
    worker = Agent(ScriptedModel(lambda _: "Hm."), name="worker", engine=asking(2510))
    assert (await under(worker, limits=Limits(turns=turns)).run("Go")).output == "Done."


async def test_a_sub_agent_keeps_a_lower_limit_of_its_own():
    model = ScriptedModel(lambda _: "Hm.")
    worker = Agent(model, name="worker", engine=asking(None), limits=Limits(turns=3))
    assert "(turns)" in (await under(worker, limits=Limits(turns=9000)).run("Go")).output
    assert len(model.requests) == 4


@pytest.mark.parametrize("mode", MODES)
async def test_a_reply_with_too_many_calls_runs_none_and_is_sent_back(mode):
    model = ScriptedModel([checks(4), checks(3), "Done."], tool_calls=mode)
    agent = Agent(model, tools=[stock], engine="functions", limits=Limits(calls_per_reply=3))
    outcome = await agent.run("Go")
    assert problems(outcome) == ["Nothing was run: a reply can make at most 3 calls, not 4."]
    assert (outcome.output, len(made(outcome))) == ("Done.", 3)


async def test_a_model_that_keeps_flooding_is_stopped():
    outcome = await Agent(ScriptedModel(lambda _: checks(129)), tools=[stock]).run("Go")
    assert (outcome.stop_reason, outcome.usage.turns, made(outcome)) == ("too_many_calls", 3, [])


@pytest.mark.parametrize(
    ("raised", "own", "count"), [(200, 128, 150), (None, 128, 150), (200, 5, 0)]
)
async def test_a_sub_agent_inherits_raised_calls_per_reply(raised, own, count):
    model, limits = ScriptedModel([checks(150), "Done."]), Limits(calls_per_reply=own)
    worker = Agent(model, name="worker", tools=[stock], limits=limits)
    outcome = await under(worker, limits=Limits(calls_per_reply=raised)).run("Go")
    assert len(made(outcome)) == count


@pytest.mark.parametrize("part", ["task", "context", "documents"])
async def test_a_task_that_is_too_large_is_refused_before_anything_is_stored(part):
    agent = Agent(ScriptedModel([]), limits=Limits(task_bytes=1000))
    given = {"task": "Go", part: "x" * 1000}
    with pytest.raises(UsageError, match=r"Limits\(task_bytes=\)"):
        await agent.run(given.pop("task"), thread="t", **given)
    assert await agent.store.runs() == []


async def test_a_result_that_is_too_large_is_dropped_and_its_call_is_not_repeated():
    model, calls = ScriptedModel([Call("export"), Call("export"), "Done."]), []
    export = tool(lambda: calls.append(1) or "x" * 2000, name="export")
    worker = Agent(model, name="worker", tools=[export])
    outcome = await under(worker, limits=Limits(result_bytes=1000)).run("Go")
    assert errors(outcome)[0] == "The call ran, but its result is over the limit of 1000 bytes."
    assert (calls, outcome.diagnostics[0].code) == ([1], "result_too_large")


@pytest.mark.parametrize("wrong", [0, -1, 1.5, True, "3"])
@pytest.mark.parametrize("name", ["turns", "calls_per_reply", "delegations", "task_bytes"])
def test_a_limit_that_makes_no_sense_is_refused(name, wrong):
    with pytest.raises(UsageError, match=name):
        Limits(**{name: wrong})
