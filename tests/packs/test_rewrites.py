"""An answer that is rewritten for a reviewer passes the same packs as the first."""

from ponder import Agent, Approve, Reject
from ponder.packs import HumanGate, Pack
from ponder.testing import ScriptedModel


async def test_a_rewrite_is_masked_by_an_earlier_step():
    async def mask(run, answer):
        return answer.replace("7311", "[pin]")

    model = ScriptedModel(["7311.", "Gladly: 7311."])
    agent = Agent(model).use(Pack("pins", after=mask), HumanGate(review=True))
    outcome = await agent.run("My PIN?")
    for answer in (Reject("Be polite."), Approve()):
        outcome = await agent.resume(outcome.run_id, {outcome.pauses[0].id: answer})
    assert outcome.output == "Gladly: [pin]."
