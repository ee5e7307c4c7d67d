import pytest

from ponder import Agent, Call, Policy, Prompts
from ponder.testing import ScriptedModel

GERMAN = Prompts(unknown_tool="Kein $tool. Nimm: $tools", denied_tool="Nie $tool. Nimm: $tools")


def stock(sku: str) -> int:
    return 7


def refund(order: str) -> str:
    return "Refunded."


@pytest.mark.parametrize("mode", ["native", "json", "text"])
@pytest.mark.parametrize("arguments", [{"order": "7"}, "{not an object"])
@pytest.mark.parametrize(
    ("name", "told"),
    [("cancel", "Kein cancel. Nimm: stock"), ("refund", "Nie refund. Nimm: stock")],
)
async def test_a_refused_call_is_answered_in_the_agent_s_own_words(mode, arguments, name, told):
    model = ScriptedModel([Call(name, arguments), "Gut."], tool_calls=mode)
    agent = Agent(model, tools=[stock, refund], policy=Policy(deny=[refund]), prompts=GERMAN)
    outcome = await agent.run("Los")
    assert [step.error for step in outcome.steps if step.error] == [told]
    assert told in model.requests[-1].messages[-1].content
