import asyncio
from contextlib import aclosing

import pytest
from support.scenarios import TASK, Shop, agent_for

from ponder import Agent, Call, PauseAnswered, Prompts, Reject
from ponder.stores import MemoryStore
from ponder.testing import ScriptedModel


class Stall:
    """Holds up whatever is called `name`, the first time."""

    def __init__(self, name):
        self.name, self.reached = name, asyncio.Event()

    async def __call__(self, name):
        if name == self.name and not self.reached.is_set():
            self.reached.set()
            await asyncio.Event().wait()


async def stalled(work, stall):
    task = asyncio.create_task(work)
    await stall.reached.wait()
    await asyncio.sleep(0.05)
    return task


class Bank:
    """Its transfers stop halfway until `release` is set."""

    def __init__(self):
        self.ledger, self.halfway, self.release = [], asyncio.Event(), asyncio.Event()

    async def transfer(self, number: int) -> str:
        self.ledger.append(f"debit {number}")
        self.halfway.set()
        await self.release.wait()
        self.ledger.append(f"credit {number}")
        return f"moved {number}"

    def agent(self, shape, store):
        def transfers(*numbers):
            return lambda run: run.act([Call("transfer", {"number": n}) for n in numbers])

        async def in_turn(run):
            await transfers(1)(run)
            await transfers(2)(run)

        async def late(run):
            await self.release.wait()
            await transfers(3)(run)

        async def parallel(run):
            await transfers(1, 4)(run)
            await transfers(2)(run)

        async def branches(run):
            await run.gather(in_turn, late, transfers(4), transfers(5), limit=3)

        async def nested(run):
            await run.gather(lambda branch: branch.delegate(branches))

        async def as_tool(run):
            worker = Agent(engine=branches, tools=[self.transfer]).as_tool()
            await run.act([Call("agent", {"task": "Go"})], tools=[worker])

        engines = {each.__name__: each for each in (in_turn, parallel, branches, nested, as_tool)}
        return Agent(engine=engines[shape], tools=[self.transfer], store=store)


async def by_task(agent, bank):
    task = asyncio.create_task(agent.run("Go", run_id="r"))
    await bank.halfway.wait()
    while not task.done():
        task.cancel()
        await asyncio.sleep(0.001)
    assert task.cancelled()


async def by_timeout(agent, bank):
    async def expire():
        await bank.halfway.wait()
        clock.reschedule(0)

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as clock:
            await asyncio.gather(asyncio.wait_for(agent.run("Go", run_id="r"), 60), expire())


async def by_aclose(agent, bank):
    async with aclosing(agent.stream("Go", run_id="r")) as events:
        await anext(events)
        await bank.halfway.wait()


async def by_break(agent, bank):
    async for _ in agent.stream("Go", run_id="r"):
        await bank.halfway.wait()
        break


async def by_id(agent, bank):
    task = asyncio.create_task(agent.run("Go", run_id="r"))
    await bank.halfway.wait()
    assert (await agent.cancel("r")).stop_reason == (await task).stop_reason == "cancelled"


@pytest.mark.parametrize("cancel", [by_task, by_timeout, by_aclose, by_break, by_id])
@pytest.mark.parametrize("shape", ["in_turn", "parallel", "branches", "nested", "as_tool"])
async def test_a_begun_side_effect_finishes_and_no_other_starts(shape, cancel, store):
    agent = (bank := Bank()).agent(shape, store)
    cancelling = asyncio.create_task(cancel(agent, bank))
    await bank.halfway.wait()
    await asyncio.sleep(0.02)
    begun = [line.split()[1] for line in bank.ledger]
    bank.release.set()
    await cancelling
    while others := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(others)  # asyncio closes a stream that was left in a task of its own
    assert sorted(bank.ledger) == sorted(f"{a} {n}" for a in ("debit", "credit") for n in begun)
    stopped = await agent.run("Go", run_id="r")
    assert (stopped.stop_reason, stopped.pauses, stopped.diagnostics) == ("cancelled", [], [])
    assert sorted(stopped.results("transfer")) == sorted(f"moved {n}" for n in begun)
    assert (await agent.resume("r")).status == "ok"
    assert len(bank.ledger) == len(set(bank.ledger)) > 2 * len(begun)


async def test_a_read_is_cut_short_and_the_next_turn_knows_the_side_effect(any_store):
    shop = Shop(during=(stall := Stall("lookup")))
    agent = agent_for("functions", shop, any_store)
    task = await stalled(agent.run(TASK, thread="t", run_id="r"), stall)
    while not shop.effects:
        await asyncio.sleep(0.01)
    for outcome in (await agent.cancel("r"), await task):
        assert (outcome.stop_reason, outcome.diagnostics) == ("cancelled", [])

    model = ScriptedModel(["Hello."])
    assert (await agent.run("And now?", thread="t", model=model)).status == "ok"
    told = [m.content for m in model.requests[0].messages if m.role == "tool"]
    assert told == [Prompts().not_run, "LOGGED-7"]


def test_a_side_effect_that_the_end_of_its_loop_cuts_off_waits_for_a_person(store):
    async def main():
        agent = (bank := Bank()).agent("branches", store)
        await by_break(agent, bank)
        return agent

    agent = asyncio.run(main())
    assert {pause.kind for pause in asyncio.run(agent.pending())} == {"unknown_outcome"}


async def test_cancelling_a_paused_run_declines_its_pauses_and_a_late_approval_is_void(shop, store):
    agent = agent_for("react", shop, store)
    paused = await agent.run(TASK, thread="t")
    cancelled = await agent.cancel(paused.run_id, by="ops")
    (answer,) = (event.answer for event in cancelled.trace if isinstance(event, PauseAnswered))
    assert (answer, await agent.pending()) == (Reject("The run was cancelled.", by="ops"), [])

    asked, late = shop.model_calls, await agent.resume(paused.run_id, shop.answers(paused))
    assert (late.stop_reason, late.diagnostics[0].code) == ("cancelled", "already_answered")
    assert (shop.effects, shop.model_calls) == (["log 7"], asked)
    assert (await agent.resume(paused.run_id)).output == "No refund for order 7."


async def test_cancelling_a_finished_run_changes_nothing_and_spares_the_next(store):
    shop = Shop(during=(stall := Stall("lookup")))
    agent = agent_for("react", shop, store)
    old = await agent.run(TASK, thread="t", model=ScriptedModel([ValueError("Down.")]))
    before = await store.read(old.run_id)
    task = await stalled(agent.run(TASK, thread="t", run_id="new"), stall)
    assert (await agent.cancel(old.run_id)).stop_reason == "model_error"
    await asyncio.sleep(0.02)
    assert (task.done(), await store.read(old.run_id)) == (False, before)
    await agent.cancel("new")
    await task


async def test_a_cancelled_task_keeps_its_answers_so_the_same_call_can_be_made_again(store):
    shop = Shop(during=(stall := Stall(None)))
    agent = agent_for("react", shop, store)
    paused, stall.name = await agent.run(TASK), "model"
    task = await stalled(agent.resume(paused.run_id, shop.answers(paused)), stall)
    task.cancel()
    await asyncio.wait([task])
    done = await agent.resume(paused.run_id, shop.answers(paused))
    assert (task.cancelled(), done.status, shop.effects) == (True, "ok", ["log 7", "refund 7"])


class Slow(MemoryStore):
    """Like a store across a network: what is cancelled on the way is lost."""

    async def lease(self, name, on_cancel):
        lease = await super().lease(name, on_cancel)
        lease.append, lease.release = self._slowly(lease.append), self._slowly(lease.release)
        return lease

    def _slowly(self, method):
        async def slow(*args, **options):
            for _ in range(3):
                await asyncio.sleep(0)
            await method(*args, **options)

        return slow


@pytest.mark.parametrize("engine", ["functions", "plan"])
@pytest.mark.parametrize("insistent", [False, True])
async def test_a_task_cancelled_at_any_moment_ends_its_run_and_lets_go(engine, insistent):
    for moment in range(1000):
        shop, store = Shop(), Slow()
        agent = agent_for(engine, shop, store)
        task = asyncio.create_task(agent.run(TASK, run_id="r"))
        for _ in range(moment):
            await asyncio.sleep(0)
        if task.done():
            break
        task.cancel()
        while not task.done():
            await asyncio.sleep(0)
            if insistent:
                task.cancel()
        assert (task.cancelled(), len(asyncio.all_tasks())) == (True, 1), moment
        if info := await store.info("r"):
            assert info.status != "running", moment
            outcome = await agent.resume("r")
            doubted = {f"{p.tool} 7" for p in outcome.pauses if p.kind == "unknown_outcome"}
            assert doubted <= {*shop.effects}, moment
            assert (await shop.finish(agent, outcome)).status == "ok", moment
            assert shop.effects == ["log 7", "refund 7"], moment
    assert 20 < moment < 999


async def test_a_cancelled_engine_cannot_act_on_its_way_out(store):
    async def tidy(run):
        try:
            await run.act([Call("lookup", {"order": 1})])
        finally:
            await run.act([Call("log", {"order": 1})])

    shop = Shop(during=(stall := Stall("lookup")))
    agent = Agent(engine=tidy, tools=shop.tools, store=store)
    task = await stalled(agent.run("Go", run_id="r"), stall)
    await agent.cancel("r")
    assert ((await task).stop_reason, shop.effects) == ("cancelled", [])
    assert ((await agent.resume("r")).status, shop.effects) == ("ok", ["log 1"])
