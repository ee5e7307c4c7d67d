from typing import Literal

import pytest

from ponder import Agent, Call, Tool
from ponder.core.model import Profile
from ponder.models import Local, OpenAIChat
from ponder.testing import ScriptedModel


class Small(ScriptedModel):
    async def profile(self):
        return Profile((await super().profile()).tool_calls, check_arguments=True)


def refund(order: str, speed: Literal["slow", "fast"], note: str = "") -> str:
    return "Refunded."


def call(order, **more):
    return Call("refund", {"order": order, "speed": "fast", **more})


@pytest.mark.parametrize("mode", ["native", "json", "text"])
async def test_an_invented_argument_is_questioned_and_nothing_runs(mode):
    model = Small([call("12345"), "Which order?"], tool_calls=mode)
    outcome = await Agent(model, tools=[refund], retries=0).run("I want my money back")
    assert (outcome.output, outcome.results("refund")) == ("Which order?", [])
    first, second = outcome.model_calls
    assert "12345" in first.message.content
    assert "invent the order" in second.request.messages[-1].content
    assert "12345" not in str(model.requests[1].messages)
    assert second.request.schema == model.requests[1].schema


@pytest.mark.parametrize("mode", ["native", "json", "text"])
async def test_a_model_that_insists_is_believed(mode):
    model = Small([call("12345"), call("12345"), "Done."], tool_calls=mode)
    agent = Agent(model, tools=[refund], store="memory")
    outcome = await agent.run("I want my money back")
    assert (outcome.output, outcome.results("refund")) == ("Done.", ["Refunded."])
    assert (await agent.replay(outcome.run_id)).output == "Done."


@pytest.mark.parametrize("mode", ["native", "json", "text"])
async def test_a_model_that_leaves_the_argument_blank_must_answer(mode):
    model = Small([call("12345"), call(""), "Which order?"], tool_calls=mode)
    agent = Agent(model, tools=[refund], retries=0, store="memory")
    outcome = await agent.run("I want my money back")
    assert (outcome.output, outcome.results("refund")) == ("Which order?", [])
    assert (await agent.replay(outcome.run_id)).output == "Which order?"


async def test_after_a_blank_no_further_guess_runs():
    model = Small([call("12345"), call(""), call("678"), "Which order?"], tool_calls="json")
    outcome = await Agent(model, tools=[refund], retries=3).run("I want my money back")
    assert (outcome.output, outcome.results("refund")) == ("Which order?", [])
    assert "refund" not in str(model.requests[2].schema)


async def test_a_blank_that_was_not_in_doubt_does_not_stop_a_call():
    model = Small([call("12345"), call("12345", note=""), "Done."])
    outcome = await Agent(model, tools=[refund]).run("I want my money back")
    assert outcome.results("refund") == ["Refunded."]


@pytest.mark.parametrize(
    ("task", "value"),
    [
        ("Refund order 12,345", 12345),
        ("Take 5% off", 0.05),
        ("Book three seats", 3),
        ("Something from Italy", "italian"),
        ("Convert it to euros", "EUR"),
        ("请问北京的天气", "北京"),
        ("Ada and Bo", [{"name": "bo"}]),
        ("Switch it on", True),
    ],
)
async def test_an_argument_that_rewords_the_request_passes(task, value):
    tool = Tool("f", {"properties": {"x": {}}, "required": ["x"]}, dict)
    outcome = await Agent(Small([Call("f", {"x": value}), "Done."]), tools=[tool]).run(task)
    assert outcome.results("f") == [{"x": value}]


@pytest.mark.parametrize("order", ["...", "TSLA"])
async def test_the_examples_placeholder_and_a_code_for_nothing_are_questioned(order):
    outcome = await Agent(Small([call(order), "Hello."]), tools=[refund]).run("Hi...")
    assert (outcome.output, outcome.results("refund")) == ("Hello.", [])


async def test_the_placeholder_never_runs():
    outcome = await Agent(Small([call("..."), call("..."), "Which?"]), tools=[refund]).run("Undo")
    assert (outcome.output, outcome.results("refund")) == ("Which?", [])


async def test_choices_optional_arguments_and_earlier_turns_raise_no_doubt():
    agent = Agent(Small(["Noted.", call("77", note="urgent"), "Done."]), tools=[refund])
    await agent.run("My order is 77", thread="t")
    assert (await agent.run("Undo it", thread="t")).results("refund") == ["Refunded."]


async def test_only_the_first_reply_is_questioned():
    outcome = await Agent(Small([call("77"), call("78"), "Done."]), tools=[refund]).run("Order 77")
    assert len(outcome.results("refund")) == 2


async def test_it_is_a_setting_that_only_the_embedded_model_has_on():
    remote = {"base_url": "http://127.0.0.1:9/v1", "tool_calls": "json"}
    assert not (await OpenAIChat("m", **remote).profile()).check_arguments
    assert (await OpenAIChat("m", check_arguments=True, **remote).profile()).check_arguments
    assert Local().check_arguments
