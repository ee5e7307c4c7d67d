"""What a supervisor's workers know of the conversation."""

import pytest
from support.scripts import sent

from ponder import Agent, Call, tool
from ponder.engines import Supervisor
from ponder.testing import ScriptedModel

REQUEST = "Where is order 1001? Also, refund 60 euros on order 1002."


def routes(*tasks, worker="billing"):
    return {"assignments": [{"worker": worker, "task": task} for task in tasks]}


@pytest.mark.parametrize(("options", "told"), [({}, True), ({"request_prompt": ""}, False)])
async def test_a_worker_gets_the_customers_words_and_then_its_task(options, told):
    billing = Agent(model := ScriptedModel(["Done."]), name="billing")
    router = ScriptedModel([routes("Order 1002 refund"), "Done."])
    await Agent(router, engine=Supervisor([billing], **options)).run(REQUEST)
    assert (REQUEST in sent(model.requests[0])) == told
    assert model.requests[0].messages[-1].content == "Order 1002 refund"


async def test_the_words_reach_the_workers_of_a_worker():
    clerk = Agent(model := ScriptedModel(["Done."]), name="clerk")
    billing = Agent(name="billing", engine=Supervisor([clerk], pass_through=True))
    router = ScriptedModel([routes("Refund"), routes("Pay", worker="clerk")])
    await Agent(router, engine=Supervisor([billing], pass_through=True)).run(REQUEST)
    assert REQUEST in sent(model.requests[0])


async def test_codes_that_differ_only_in_case_are_two_tasks():
    billing = Agent(model := ScriptedModel(lambda _: "Done."), name="billing")
    router = ScriptedModel([routes("Void aB3x", "Void Ab3X", "void aB3x."), "Done."])
    await Agent(router, engine=Supervisor([billing])).run("Void both")
    assert len(model.requests) == 2


@pytest.mark.parametrize("keeps", [True, False])
async def test_a_worker_can_keep_its_own_history(any_store, keeps):
    balance = tool(lambda: "BALANCE-40", name="balance", repeatable=True)
    model = ScriptedModel([Call("balance"), "Forty.", "Still forty."])
    workers = [
        Agent(model, name="billing", tools=[balance]),
        Agent(other := ScriptedModel(["No."]), name="tech"),
    ]
    script = [routes("Check"), "40.", routes("Ask", worker="tech"), "No.", routes("Again"), "40."]
    supervisor = Supervisor(workers, worker_history=keeps)
    agent = Agent(router := ScriptedModel(script), engine=supervisor, store=any_store)
    for task in ("Balance?", "Outage?", "Sure?"):
        outcome = await agent.run(task, thread="t")
    assert ("BALANCE-40" in sent(model.requests[-1])) == keeps
    assert "BALANCE-40" not in sent(other.requests[0]) + sent(router.requests[-1])
    assert "BALANCE-40" not in repr(outcome.messages)
    (asked,) = [call for call in outcome.model_calls if call.agent == "billing"]
    assert asked.request.messages == model.requests[-1].messages
