import asyncio

import pytest
from support.scenarios import TASK, Shop, agent_for

from ponder import Agent, Call, PauseAnswered, Reject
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


async def test_a_finished_call_is_kept_and_an_interrupted_one_is_closed_as_unknown(any_store):
    shop = Shop(during=(stall := Stall("log")))
    agent = agent_for("functions", shop, any_store)
    task = await stalled(agent.run(TASK, thread="t", run_id="r"), stall)
    cancelled = await agent.cancel("r")
    for outcome in (cancelled, await task):
        assert (outcome.status, outcome.stop_reason) == ("stopped", "cancelled")
        assert [diagnostic.code for diagnostic in outcome.diagnostics] == ["unknown_outcome"]

    model = ScriptedModel(["Hello."])
    assert (await agent.run("And now?", thread="t", model=model)).status == "ok"
    found, unknown = (m.content for m in model.requests[0].messages if m.role == "tool")
    assert (found, "unknown" in unknown) == ("FOUND-7", True)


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
    shop = Shop(during=(stall := Stall("log")))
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
