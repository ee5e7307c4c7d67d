"""A process that dies at any record of a second plan or round repeats no side effect."""

from itertools import count

import pytest
from support.scenarios import Mortal, Shop
from support.scripts import sent

from ponder import Agent, Call
from ponder.engines import PlanAndExecute, Supervisor
from ponder.stores import MemoryStore
from ponder.testing import ScriptedModel


async def halfway(run):
    """Logs the order and fails, unless its task is only to finish."""
    if "Finish" in run.task:
        return "finished"
    await run.act([Call("log", {"order": 7})])
    raise RuntimeError("lost the thread")


def replanning(shop, store):
    def reply(request):
        if not request.schema:
            return "ok"
        if "LOGGED-7" not in sent(request):
            return {"steps": [{"id": "1", "description": "Handle it"}]}
        log = {"id": "1", "description": "Log", "tool": "log", "arguments": {"order": "7"}}
        return {"steps": [log, {"id": "2", "description": "Finish {{1}}"}]}

    engine = PlanAndExecute(executor=halfway)
    return Agent(ScriptedModel(reply), tools=shop.tools, engine=engine, store=store)


def rerouting(shop, store):
    def reply(request):
        task = "Finish it" if "LOGGED-7" in sent(request) else "Handle it"
        return {"assignments": [{"worker": "clerk", "task": task}]} if request.schema else "ok"

    clerk = Agent(name="clerk", tools=shop.tools, engine=halfway)
    return Agent(ScriptedModel(reply), engine=Supervisor([clerk]), store=store)


@pytest.mark.parametrize("build", [replanning, rerouting])
async def test_a_crash_at_any_record_changes_nothing(build):
    for lives in count(1):
        shop, store = Shop(), MemoryStore()
        process = Mortal(store, lives)
        await build(shop, process).run("Go", run_id="r")
        agent = build(shop, store)
        outcome = await shop.finish(agent, await agent.resume("r"))
        assert (outcome.status, outcome.usage.turns, shop.effects) == ("ok", 3, ["log 7"]), lives
        if not process.dead:
            break
    assert lives > 15
