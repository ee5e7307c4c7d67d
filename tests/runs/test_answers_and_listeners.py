from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from ponder import Agent, AgentFinished, AgentStarted, Call, Limits, TextDelta, UsageError
from ponder.testing import ScriptedModel


async def test_an_answer_passes_through_its_validators_once():
    cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]
    assert (await Agent(ScriptedModel([3]), output=cents).run("Price?")).output == 300


def test_an_async_stop_condition_is_refused():
    async def never(state):
        return False

    with pytest.raises(UsageError, match="stop_when"):
        Agent(stop_when=never)


async def test_a_spent_budget_never_hands_a_tools_result_over_as_the_answer():
    class Table(BaseModel):
        rows: int

        def for_model(self):
            return f"{self.rows} rows"

    def query() -> Table:
        return Table(rows=3)

    agent = Agent(ScriptedModel([Call("query")]), tools=[query], limits=Limits(tokens=1))
    outcome = await agent.run("Count")
    assert (outcome.stop_reason, outcome.output) == ("tokens", None)
    assert outcome.results("query") == [Table(rows=3)]


@pytest.mark.parametrize("deltas", [True, False])
async def test_a_listener_can_do_without_deltas(deltas):
    def listener(event):
        seen.add(type(event))

    seen, listener.deltas = set(), deltas
    await Agent(ScriptedModel(["Hello"]), on_event=listener).run("Hi")
    assert (TextDelta in seen) == deltas


def test_another_frameworks_part_is_refused_with_the_name_of_its_adapter():
    from langchain_core.language_models import FakeListChatModel
    from langchain_core.tools import Tool

    with pytest.raises(UsageError, match="LangChainModel"):
        Agent(FakeListChatModel(responses=["a"]))
    with pytest.raises(UsageError, match="langchain_tool"):
        Agent(tools=[Tool("echo", str, "Echo.")])


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_run_that_raises_before_it_is_stored_still_tells_listeners_its_end(is_async):
    heard = []

    async def hear(event):
        heard.append(event)

    agent = Agent(on_event=hear if is_async else heard.append)
    with pytest.raises(UsageError, match="no model"):
        await agent.run("Go", run_id="first")
    assert [type(event) for event in heard] == [AgentStarted, AgentFinished]
    assert (heard[-1].status, heard[-1].stop_reason) == ("error", "usage_error")
    assert await agent.store.info("first") is None


async def test_a_sub_agent_with_its_caller_s_name_is_among_the_answers():
    helper = Agent(ScriptedModel(["inner"]))
    model = ScriptedModel([Call("agent", {"task": "Help"}), "outer"])
    assert (await Agent(model, tools=[helper.as_tool()]).run("Go")).answers == {"agent": "inner"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("limits", 30),
        ("policy", ["Be kind."]),
        ("prompts", {"goal": "$goal"}),
        ("instructions", ["Be kind.", "Be brief."]),
        ("stop_when", 3),
        ("on_event", [print]),
        ("store", 3),
    ],
)
async def test_a_setting_of_the_wrong_type_is_refused_by_name(name, value):
    model = ScriptedModel(["Hello"])
    with pytest.raises(UsageError, match=f"{name}= takes"):
        await Agent(model, **{name: value}).run("Go")
    assert model.requests == []
