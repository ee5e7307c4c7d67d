"""A finished tool's result outlasts an outage of the store, for as long as its process lives."""

import asyncio

import pytest
from support.scenarios import TASK, Mortal, Shop, agent_for, effects_of

from ponder import Agent, Call, Limits, Reject, Retry
from ponder.engines import engine_names


class Outage:
    """A shop whose first call to `log` cuts its process off from the store."""

    def __init__(self, store):
        self.link, self.shop = Mortal(store, 10**6), Shop(during=self._during)

    async def _during(self, name):
        self.link.dead |= name == "log" and self.shop.effects == ["log 7"]

    async def begin(self, engine="react", **options):
        self.agent = agent_for(engine, self.shop, self.link)
        failed = await self.agent.run(TASK, run_id="r", **options)
        assert failed.stop_reason == "store_error"
        self.link.dead = False


@pytest.mark.parametrize("engine", [name for name in engine_names() if effects_of(name)])
async def test_a_resume_in_the_same_process_asks_nobody_what_happened(engine, store):
    await (outage := Outage(store)).begin(engine)
    paused = await outage.agent.resume("r")
    assert [pause.kind for pause in paused.pauses] == ["approval"]
    done = await outage.shop.finish(outage.agent, paused)
    assert (done.results("log"), outage.shop.effects) == (["LOGGED-7"], ["log 7", "refund 7"])
    assert len(asyncio.all_tasks()) == 1


async def until_it_is_stored():
    await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()})


@pytest.mark.slow
async def test_the_result_answers_the_pause_that_another_process_has_made_of_it(store):
    await (outage := Outage(store)).begin(limits=Limits(seconds=0.9))
    other = agent_for("react", outage.shop, store)
    (pause,) = (await other.resume("r")).pauses
    await until_it_is_stored()
    assert (pause.kind, await other.pending()) == ("unknown_outcome", [])
    late = await other.resume("r", {pause.id: Retry()})
    assert ([pause.kind for pause in late.pauses], outage.shop.effects) == (["approval"], ["log 7"])


@pytest.mark.slow
async def test_a_run_that_waits_for_something_else_too_stays_paused(store):
    async def engine(run):
        await run.act([Call(name, {"order": 7}) for name in ("refund", "log")])

    outage = Outage(store)
    agent = Agent(engine=engine, tools=outage.shop.tools, store=store)
    await agent.replace(store=outage.link).run("Go", run_id="r")
    assert len((await agent.resume("r")).pauses) == 2
    outage.link.dead = False
    await until_it_is_stored()
    assert [pause.kind for pause in await agent.pending()] == ["approval"]


async def test_what_a_person_has_said_meanwhile_stands(store):
    await (outage := Outage(store)).begin()
    other = agent_for("react", outage.shop, store)
    (pause,) = (await other.resume("r")).pauses
    await other.resume("r", {pause.id: Reject()})
    before = await store.read("r")
    await outage.agent.resume("r")
    assert (await store.read("r"), len(asyncio.all_tasks())) == (before, 1)


async def test_the_next_turn_of_the_thread_knows_the_result(store):
    await (outage := Outage(store)).begin(thread="t")
    following = await outage.agent.run("Handle order 8.", thread="t")
    assert "LOGGED-7" in [message.content for message in following.messages]
