from dataclasses import replace

import pytest

from ponder import Agent, Call, Message, ModelError, Prompts, tool
from ponder.calling.json_mode import MAX_CALLS
from ponder.core.model import Completion
from ponder.engines import ReAct
from ponder.testing import ScriptedModel

NO_CALL = '{"calls": [], "answer": "Welcome."}'


def price(product: str) -> int:
    return len(product)


def ask(product: str):
    return Call("price", {"product": product})


async def test_a_reply_that_repeats_a_call_makes_it_once():
    runaway = [ask("tea"), ask("milk")] * (MAX_CALLS // 2)
    model = ScriptedModel([runaway, [ask("x"), ask("x")], "ok"], tool_calls="json", repairs=True)
    assert sorted((await Agent(model, tools=[price]).run("Tea, milk, x")).results("price")) == [
        1,
        3,
        4,
    ]


async def test_at_first_an_answer_has_to_come_after_an_empty_list_of_calls():
    model = ScriptedModel(
        [ask("tea"), "3", Completion(Message("assistant", NO_CALL))], tool_calls="json"
    )
    agent = Agent(model, tools=[price], engine="functions")
    await agent.run("Go", thread="t")
    assert (await agent.run("Thanks", thread="t")).output == "Welcome."
    forms = [[each["required"] for each in request.schema["anyOf"]] for request in model.requests]
    assert forms[0] == forms[2] == [["calls"], ["calls", "answer"]]
    assert forms[1] == [*forms[0], ["answer"]]


async def test_after_a_cycle_the_schema_allows_only_an_answer():
    model = ScriptedModel([ask("tea"), ask("milk")] * 2 + ["ok"], tool_calls="json", repairs=True)
    await Agent(model, tools=[price]).run("Tea and milk")
    assert ["calls" in str(request.schema) for request in model.requests] == [True] * 4 + [False]


async def test_an_outage_in_the_closing_call_is_reported():
    model = ScriptedModel([ask("tea"), ModelError("overloaded")])
    outcome = await Agent(model, tools=[price], engine=ReAct(max_steps=1)).run("Go")
    assert (outcome.status, outcome.output) == ("stopped", None)
    assert [(found.code, "overloaded" in found.message) for found in outcome.diagnostics] == [
        ("closing_failed", True)
    ]


@pytest.mark.parametrize(("repairs", "last"), [(True, "none"), (False, "auto")])
async def test_after_a_repeated_native_call_only_a_small_model_must_answer(repairs, last):
    def today() -> str:
        """The day of the week."""
        return "Monday"

    model = ScriptedModel([Call("today"), Call("today"), "Monday."], repairs=repairs)
    outcome = await Agent(model, tools=[tool(today, repeatable=True)]).run("What day is it?")
    assert outcome.output == "Monday."
    assert [request.tool_choice for request in model.requests] == ["auto", "auto", last]


LISTED = '[\n  {\n    "name": "price",\n    "arguments": {"product": "tea"}\n  }\n]'


@pytest.mark.parametrize(
    ("text", "repairs", "results"),
    [
        (f"I must look that up.\n\n{LISTED}", True, [3]),
        (f"I must look that up.\n\n{LISTED}", False, []),
        (f"A call looks like this:\n```json\n{LISTED}\n```", True, []),
        (f"A call looks like this:\n{LISTED}\nShall I make it?", True, []),
        ('Our staff:\n[{"name": "Ada"}]', True, []),
    ],
)
async def test_a_list_of_calls_that_ends_a_reply_is_recovered(text, repairs, results):
    model = ScriptedModel([text, "It is 3."], repairs=repairs)
    outcome = await Agent(model, tools=[price]).run("What does tea cost?")
    assert outcome.results("price") == results
    assert outcome.output == ("It is 3." if results else text)


class Trained(ScriptedModel):
    async def profile(self):
        return replace(await super().profile(), tool_trained=True)


@pytest.mark.parametrize("kind", [ScriptedModel, Trained])
async def test_a_model_that_knows_tools_is_led_to_no_tool_and_may_look_further(kind):
    model = kind([ask("tea"), "3"], tool_calls="json")
    outcome = await Agent(model, tools=[price, tool(price, name="cost")]).run("Tea")
    system, *_, result = (message.content for message in model.requests[1].messages)
    assert ('"name": "price"' not in system) is (kind is Trained)
    assert result.endswith(Prompts().look_further) is (kind is Trained)
    rebuilt = outcome.model_calls[1].request.messages
    assert (rebuilt[0].content, rebuilt[-1].content) == (system, result)


@pytest.mark.parametrize("kind", [ScriptedModel, Trained])
async def test_a_model_that_knows_tools_is_told_that_a_typed_answer_needs_no_sentence(kind):
    model = kind([ask("tea"), ["3"]], tool_calls="json")
    outcome = await Agent(model, tools=[price], output=list[str]).run("Tea")
    assert outcome.output == ["3"]
    result = model.requests[1].messages[-1].content
    assert result.endswith(Prompts().values_only) is (kind is Trained)


@pytest.mark.parametrize(("repairs", "output"), [(True, "3"), (False, "...")])
async def test_the_placeholder_of_the_example_is_no_answer_of_a_small_model(repairs, output):
    model = ScriptedModel(["...", "3"], tool_calls="json", repairs=repairs)
    assert (await Agent(model, tools=[price]).run("Tea")).output == output


@pytest.mark.parametrize(
    ("engine", "after"), [("react", "after_result"), ("autonomous", "after_step")]
)
async def test_an_autonomous_model_is_not_told_to_answer_after_one_part(engine, after):
    model = ScriptedModel([ask("tea"), "3 and 4"], tool_calls="json")
    await Agent(model, tools=[price], engine=engine).run("Tea and milk")
    assert model.requests[1].messages[-1].content.endswith(f"3\n{getattr(Prompts(), after)}")
