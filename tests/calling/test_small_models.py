from ponder import Agent, Call, ModelError
from ponder.calling.json_mode import MAX_CALLS
from ponder.engines import ReAct
from ponder.testing import ScriptedModel


def price(product: str) -> int:
    return len(product)


def ask(product):
    return Call("price", {"product": product})


async def test_a_reply_that_ran_round_to_the_limit_makes_each_call_once():
    runaway = [ask("tea"), ask("milk")] * (MAX_CALLS // 2)
    model = ScriptedModel([runaway, [ask("x"), ask("x")], "ok"], tool_calls="json")
    assert (await Agent(model, tools=[price]).run("Go")).results("price") in (
        [3, 4, 1, 1],
        [4, 3, 1, 1],
    )


async def test_after_a_cycle_the_schema_allows_only_an_answer():
    model = ScriptedModel([ask("tea"), ask("milk")] * 2 + ["ok"], tool_calls="json")
    await Agent(model, tools=[price]).run("Go")
    assert ["calls" in str(request.schema) for request in model.requests] == [True] * 4 + [False]


async def test_an_outage_in_the_closing_call_is_reported():
    model = ScriptedModel([ask("tea"), ModelError("overloaded")])
    outcome = await Agent(model, tools=[price], engine=ReAct(max_steps=1)).run("Go")
    assert (outcome.status, outcome.output) == ("stopped", "3")
    assert [(found.code, "overloaded" in found.message) for found in outcome.diagnostics] == [
        ("closing_failed", True)
    ]
