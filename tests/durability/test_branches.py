"""Work that is given up while it waits for a person, or is in the middle of a side effect."""

import asyncio

import pytest
from support.scenarios import Mortal, Shop

from ponder import Agent, Call, Limits, PauseAnswered, Respond, Retry, UsageError


def act(name, order=7):
    return lambda run: run.act([Call(name, {"order": order})])


async def turns(count):
    """A wait that is measured in turns of the event loop, so that no machine is too slow."""
    for _ in range(count):
        await asyncio.sleep(0)


async def soon(run):
    await turns(20)
    return "soon"


def slow_shop(*, stuck=False):
    """Its side effects outlast `soon`. If it is `stuck`, the first never ends."""

    async def during(name):
        await (asyncio.Event().wait() if stuck and len(shop.effects) == 1 else turns(200))

    shop = Shop(during=during)
    return shop


def racing(loser, then=None):
    async def engine(run):
        async with run.as_completed({"loser": loser, "winner": soon}) as branches:
            async for branch in branches:
                if then:
                    await then(run)
                return branch.value

    return engine


async def log_twice(run):
    await act("log", 1)(run)
    await act("log", 2)(run)


async def stop(run):
    run.stop("enough", "Stopped.")


async def fail(run):
    raise KeyError("bug")


def declined(outcome):
    return [e.answer.reason for e in outcome.trace if isinstance(e, PauseAnswered)]


async def test_the_order_of_completion_is_replayed(store):
    delays = {"a": 0.03, "b": 0.0, "c": 0.015}

    async def engine(run):
        bodies = {n: lambda r, n=n: r.act([Call("wait", {"name": n})]) for n in "abc"}
        async with run.as_completed(bodies) as branches:
            order = [branch.name async for branch in branches]
        await run.ask_human("Go on?")
        return order

    async def wait(name: str) -> None:
        await asyncio.sleep(delays[name])
        finished.append(name)

    finished = []
    agent = Agent(engine=engine, tools=[wait], store=store)
    (pause,) = (await agent.run("Go")).pauses
    assert (await agent.resume(pause.run_id, {pause.id: Respond("Yes")})).output == finished


@pytest.mark.parametrize("then", [None, stop, fail])
async def test_leaving_lets_a_side_effect_finish_and_starts_no_other(then, store):
    shop = slow_shop()
    outcome = await Agent(engine=racing(log_twice, then), tools=shop.tools, store=store).run("Go")
    assert (outcome.results("log"), shop.effects) == (["LOGGED-1"], ["log 1"])
    assert (outcome.pauses, outcome.diagnostics) == ([], [])


async def test_leaving_starts_no_branch_that_is_queued(shop):
    async def engine(run):
        async with run.as_completed({"a": act("log", 1), "b": act("log", 2)}, limit=1) as branches:
            return (await anext(branches)).name

    assert (await Agent(engine=engine, tools=shop.tools).run("Go")).output == "a"
    assert shop.effects == ["log 1"]


async def test_leaving_declines_what_a_branch_waits_for(shop, store):
    agent = Agent(engine=racing(act("refund")), tools=shop.tools, store=store)
    done = await agent.run("Go")
    assert (done.status, done.pauses, declined(done)) == ("ok", [], ["It is no longer needed."])


async def test_when_the_engine_itself_pauses_its_branches_finish_or_pause_too(store):
    async def loser(run):
        await log_twice(run)
        await act("refund")(run)

    shop, engine = slow_shop(), racing(loser, lambda run: run.ask_human("Go on?"))
    paused = await Agent(engine=engine, tools=shop.tools, store=store).run("Go")
    assert [pause.kind for pause in paused.pauses] == ["question", "approval"]
    assert shop.effects == ["log 1", "log 2"]


async def test_a_crash_while_leaving_does_not_hide_the_side_effect_in_flight(store):
    process = Mortal(store, 100)

    async def die(_):
        await turns(200)
        process.dead = True

    async def after_a_lookup(run):
        await act("lookup")(run)

    shop = Shop(during=lambda name: die(name) if name == "log" else asyncio.sleep(0))
    agent = Agent(engine=racing(act("log"), after_a_lookup), tools=shop.tools, store=process)
    await agent.run("Go", run_id="r")
    agent = agent.replace(store=store)
    (pause,) = (await agent.resume("r")).pauses
    done = await agent.resume("r", {pause.id: Retry()})
    assert (pause.kind, done.output, done.results("log")) == (
        "unknown_outcome",
        "soon",
        ["LOGGED-7"],
    )


def timing_out(body):
    async def engine(run):
        async with run.as_completed({"only": body}, timeout=0.2) as branches:
            error = (await anext(branches)).error
        await run.ask_human("Go on?")
        return type(error).__name__

    return engine


async def test_a_timeout_is_replayed_and_declines_what_the_branch_waits_for(shop, store):
    async def stuck(run):
        await run.gather(act("refund"), lambda _: asyncio.Event().wait())

    agent = Agent(engine=timing_out(stuck), tools=shop.tools, store=store)
    paused = await agent.run("Go")
    assert ([p.kind for p in paused.pauses], declined(paused)) == (["question"], ["Time ran out."])
    done = await agent.resume(paused.run_id, {paused.pauses[0].id: Respond("Yes")})
    assert done.output == "TimeoutError"


async def test_a_timeout_in_a_side_effect_waits_for_a_person(store):
    shop = slow_shop(stuck=True)
    agent = Agent(engine=timing_out(act("log")), tools=shop.tools, store=store)
    paused = await agent.run("Go")
    assert [pause.kind for pause in paused.pauses] == ["unknown_outcome"]
    paused = await agent.resume(paused.run_id, shop.answers(paused))
    assert (paused.results("log"), shop.effects) == (["LOGGED-7"], ["log 7"])


async def test_an_answer_is_kept_even_if_time_runs_out_before_it_is_reached(store):
    async def sluggish(run):
        await asyncio.sleep(60 if shop.effects else 0)
        await act("log")(run)

    shop = slow_shop(stuck=True)
    agent = Agent(engine=timing_out(sluggish), tools=shop.tools, store=store)
    paused = await agent.run("Go")
    paused = await agent.resume(paused.run_id, shop.answers(paused))
    assert (paused.results("log"), paused.pauses[0].kind) == (["LOGGED-7"], "question")


def over(clerk, store):
    async def engine(run):
        return (await run.delegate(clerk)).stop_reason

    return Agent(engine=engine, store=store)


@pytest.mark.parametrize(("then", "reason"), [(stop, "enough"), (fail, "engine_error")])
async def test_a_sub_agent_that_ends_early_leaves_no_pause_behind(then, reason, shop, store):
    clerk = Agent(engine=racing(act("refund"), then), tools=shop.tools, name="clerk")
    done = await over(clerk, store).run("Go")
    assert (done.status, done.output, done.pauses, shop.effects) == ("ok", reason, [], [])


@pytest.mark.parametrize(("answer", "times"), [(Retry(), 2), (Respond("LOGGED-1"), 1)])
async def test_a_sub_agent_out_of_time_settles_its_side_effect_then_stops(answer, times, store):
    shop = slow_shop(stuck=True)
    clerk = Agent(engine=log_twice, tools=shop.tools, name="clerk", limits=Limits(seconds=0.2))
    agent = over(clerk, store)
    (pause,) = (await agent.run("Go")).pauses
    assert (pause.kind, pause.agent) == ("unknown_outcome", "clerk")
    done = await agent.resume(pause.run_id, {pause.id: answer})
    assert (done.output, done.results("log")) == ("seconds", ["LOGGED-1"])
    assert shop.effects == ["log 1"] * times


async def test_a_run_out_of_time_says_which_side_effect_it_interrupted(store):
    shop = slow_shop(stuck=True)
    agent = Agent(engine=log_twice, tools=shop.tools, store=store, limits=Limits(seconds=0.2))
    stopped = await agent.run("Go")
    assert [d.message for d in stopped.diagnostics] == ['log({"order": 1}) was interrupted.']
    paused = await agent.resume(stopped.run_id, limits=Limits())
    done = await shop.finish(agent, paused)
    assert (paused.pauses[0].kind, done.diagnostics) == ("unknown_outcome", [])
    assert shop.effects == ["log 1", "log 2"]


async def two_at_once(run):
    await asyncio.gather(act("log", 1)(run), act("log", 2)(run))


async def own_timeout(run):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(act("log", 1)(run), 0.01)
    await act("log", 2)(run)


async def left_behind(run):
    task = asyncio.create_task(act("log", 1)(run))
    await asyncio.wait([task], timeout=0.01)


@pytest.mark.parametrize("engine", [two_at_once, own_timeout, left_behind])
async def test_timing_that_cannot_be_replayed_is_refused(engine):
    shop = slow_shop(stuck=True)
    with pytest.raises(UsageError, match=r"Use run\.gather"):
        await Agent(engine=engine, tools=shop.tools).run("Go")
    assert shop.effects == ["log 1"]


@pytest.mark.parametrize("width", [1, 2, 3])
async def test_an_engine_that_hands_work_to_itself_without_end_is_refused(width):
    entered = []

    async def split(run):
        entered.append(run)
        return await run.gather(*[lambda branch: branch.delegate(split, "Again")] * width)

    outcome = await Agent(engine=split).run("Go")
    reason = "max_depth" if width == 1 else "delegations"
    assert (outcome.status, outcome.stop_reason, len(entered) <= 1001) == ("error", reason, True)
