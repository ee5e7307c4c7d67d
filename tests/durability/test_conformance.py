"""What every registered engine owes its user. `test_crash.py` is part of this too."""

import asyncio
import json
from itertools import product

import pytest
from support.scenarios import (
    MODES,
    TASK,
    WITHOUT_TOOLS,
    Receipt,
    Shop,
    agent_for,
    effects_of,
    essence,
)
from support.stores import child

from ponder import Limits, ModelCall, Outcome, Policy, Step, TextDelta
from ponder.engines import engine_names

ACTING = [name for name in engine_names() if name not in WITHOUT_TOOLS]


@pytest.fixture(params=engine_names())
def engine(request):
    return request.param


async def whole_run(engine, **options):
    shop = Shop()
    agent = agent_for(engine, shop, **options)
    outcome = await shop.finish(agent, await agent.run(TASK))
    assert (outcome.status, outcome.diagnostics, shop.effects) == ("ok", [], effects_of(engine))
    assert outcome.usage.turns == shop.model_calls
    return outcome


@pytest.mark.parametrize("mode", MODES)
async def test_it_does_the_task_in_each_calling_mode_streamed_or_not(engine, mode, shop):
    whole = await whole_run(engine, mode=mode)
    assert whole.output.startswith("REFUNDED-7" if effects_of(engine) else "No refund")
    assert not [call.problem for call in whole.model_calls if call.problem]

    agent = agent_for(engine, shop, mode=mode)
    events = [event async for event in agent.stream(TASK)]
    while (outcome := events[-1]).status == "paused":
        events += [e async for e in agent.resume_stream(outcome.run_id, shop.answers(outcome))]
    assert (essence(outcome), shop.effects) == (essence(whole), effects_of(engine))
    assert [event for event in events if isinstance(event, ModelCall)] == outcome.model_calls
    steps = [(event.key, event.type) for event in events if isinstance(event, Step)]
    assert steps == [(step.key, step.type) for step in outcome.steps]
    assert whole.output in "".join(e.text for e in events if isinstance(e, TextDelta))


@pytest.mark.parametrize("mode", MODES)
async def test_it_gives_typed_output(engine, mode):
    output = (await whole_run(engine, mode=mode, output=Receipt)).output
    assert (type(output), output.refunded) == (Receipt, engine in ACTING)


# The chains of `cot` begin together, so they pass a limit on tokens together.
@pytest.mark.parametrize(
    ("engine", "limit"), [*product(engine_names(), ["turns"]), *product(ACTING, ["tokens"])]
)
async def test_it_stops_at_a_limit_and_goes_on_under_a_higher_one(engine, limit, store):
    whole = await whole_run(engine)
    assert whole.usage.turns > 1
    for allowed in range(1, whole.usage.turns):
        shop = Shop()
        limits = Limits(**{limit: allowed if limit == "turns" else allowed * 110})
        agent = agent_for(engine, shop, store, limits=limits)
        stopped = await shop.finish(agent, await agent.run(TASK))
        assert (stopped.status, stopped.stop_reason) == ("stopped", limit), allowed
        assert allowed <= shop.model_calls <= allowed + 1
        done = await shop.finish(agent, await agent.resume(stopped.run_id, limits=Limits()))
        assert (done.status, done.output, shop.effects) == ("ok", whole.output, effects_of(engine))


async def test_it_stops_when_time_runs_out(engine, store):
    stuck = Shop(during=lambda _: asyncio.Event().wait())
    stopped = await agent_for(engine, stuck, store, limits=Limits(seconds=0.05)).run(TASK)
    assert (stopped.status, stopped.stop_reason) == ("stopped", "seconds")


@pytest.mark.parametrize("engine", ACTING)
async def test_it_never_calls_a_denied_tool_however_the_model_insists(engine, shop):
    agent = agent_for(engine, shop, stubborn=True, policy=Policy(deny=["refund"]))
    outcome = await agent.run(TASK)
    assert (outcome.status, shop.effects) == ("ok", ["log 7"])
    assert any("'refund' is not allowed" in (step.error or "") for step in outcome.steps)


@pytest.mark.parametrize("how", ["task", "stream", "by id"])
async def test_it_can_be_cancelled_and_then_resumed(engine, how, store):
    async def during(name):
        if name == ("log" if engine in ACTING else "model") and not reached.is_set():
            reached.set()
            await asyncio.sleep(0.05 if name == "log" else 60)

    async def leave_early():
        stream = agent.stream(TASK, run_id="r")
        assert not isinstance(await anext(stream), Outcome)
        await reached.wait()
        await stream.aclose()

    reached, shop = asyncio.Event(), Shop(during=during)
    agent = agent_for(engine, shop, store)
    task = asyncio.create_task(leave_early() if how == "stream" else agent.run(TASK, run_id="r"))
    await reached.wait()
    if how == "task":
        task.cancel()
    elif how == "by id":
        await agent.cancel("r")
    await asyncio.wait([task])
    assert len(asyncio.all_tasks()) == 1
    stopped = await agent.run(TASK, run_id="r")
    assert (stopped.stop_reason, stopped.diagnostics) == ("cancelled", [])
    assert stopped.results("log") == ["LOGGED-7"] * (engine in ACTING)
    done = await shop.finish(agent, await agent.resume("r"))
    assert done.status == "ok"
    assert shop.effects in (effects_of(engine), ["log 7"] if how == "by id" else None)


@pytest.mark.slow
async def test_each_pauses_here_and_is_resumed_in_a_new_process(where, connect, tmp_path):
    runs = [(engine, mode) for engine in ACTING for mode in MODES]
    for engine, mode in runs:
        shop = Shop(tmp_path / f"{engine}-{mode}")
        agent = agent_for(engine, shop, connect(where), mode=mode)
        assert (await agent.run(TASK, run_id=f"{engine}-{mode}")).status == "paused"
        await agent.store.close()
    body = f"""
        import json
        from ponder import Approve
        from support.scenarios import Shop, agent_for
        for engine, mode in {runs!r}:
            shop = Shop(f"{tmp_path}/{{engine}}-{{mode}}")
            agent = agent_for(engine, shop, where, mode=mode)
            pause = (await agent.pending())[0]
            done = await agent.resume(pause.run_id, {{pause.id: Approve()}})
            print(json.dumps([done.output, shop.effects, shop.model_calls]))
    """
    with child(body, where) as other:
        for engine, mode in runs:
            whole = await whole_run(engine, mode=mode)
            assert json.loads(other.hear()) == [whole.output, effects_of(engine), whole.usage.turns]
        assert other.finish() == []
