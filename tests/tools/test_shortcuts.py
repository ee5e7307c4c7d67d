import pytest

from ponder import Agent, Call, Policy, Toolkit, UsageError, tool
from ponder.testing import ScriptedModel


def query(sql: str) -> int:
    return 1


@tool(shortcut_for="query")
def count_rows() -> int:
    return 2


async def shown(mode, repairs, **settings):
    model = ScriptedModel([Call("hr_count_rows"), "ok"], tool_calls=mode, repairs=repairs)
    agent = Agent(model, tools=[Toolkit([query, count_rows], prefix="hr")], **settings)
    outcome = await agent.run("Count")
    assert outcome.results("hr_count_rows") == [2]
    assert outcome.model_calls[0].request == model.requests[0]
    return "hr_count_rows" in str(model.requests[0])


@pytest.mark.parametrize("repairs", [False, True])
@pytest.mark.parametrize("mode", ["native", "json", "text"])
async def test_a_shortcut_is_hidden_only_if_the_profile_asks_but_always_works(mode, repairs):
    assert await shown(mode, repairs) == (not repairs)


async def test_a_shortcut_is_shown_when_the_longer_way_is_closed():
    assert await shown("json", True, policy=Policy(deny=["hr_query"]))


@pytest.mark.parametrize("repairs", [False, True])
@pytest.mark.parametrize("mode", ["native", "json", "text"])
async def test_a_correction_lists_only_the_tools_that_were_shown(mode, repairs):
    model = ScriptedModel([Call("guess"), "ok"], tool_calls=mode, repairs=repairs)
    await Agent(model, tools=[query, count_rows]).run("Count")
    correction = model.requests[-1].messages[-1].content
    assert ("query" in correction, "count_rows" in correction) == (True, not repairs)


def test_a_tool_is_no_shortcut_for_itself():
    with pytest.raises(UsageError, match="another tool"):
        tool(query, shortcut_for="query")
