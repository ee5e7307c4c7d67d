from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel, field_validator
from support.scripts import ENGINES, MODES, check, errors, raw, sent, stock

from ponder import Agent, Call, Prompts, UsageError
from ponder.engines import ReAct
from ponder.testing import Say, ScriptedModel


class Total(BaseModel):
    total: int


class Person(BaseModel):
    name: str


class Verdict(BaseModel):
    answer: str


SCHEMA = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}


@pytest.mark.parametrize("tools", [[], [stock]], ids=["alone", "with tools"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("output", "value"),
    [
        (Total, Total(total=7)),
        (SCHEMA, {"total": 7}),
        (Verdict, Verdict(answer="yes")),
        (list[Total], [Total(total=7)]),
        (Total | Person, Person(name="stock")),
        (dict[str, int], {"answer": 1}),
        (int, 0),
        (bool, False),
        (Literal["1.10", "b"], "1.10"),
        (date, date(2026, 1, 2)),
        (str | list[int], "see [1]"),
    ],
)
async def test_the_answer_has_the_type_that_was_asked_for(output, value, mode, tools):
    model = ScriptedModel([*[check()] * len(tools), Say(value)], tool_calls=mode)
    outcome = await Agent(model, tools=tools, output=output).run("Go")
    assert (outcome.status, outcome.output, type(outcome.output)) == ("ok", value, type(value))
    assert outcome.results("stock") == [7] * len(tools)


@pytest.mark.parametrize(
    ("output", "text", "value"),
    [
        (Total, 'Final Answer: From [1]: {"total": "7"}.', Total(total=7)),
        (Total, '```json\n{"total": 7}\n```', Total(total=7)),
        (Person, '{"name": "Bo"}', Person(name="Bo")),
        (Literal["a", "b"], 'Final Answer: "a"', "a"),
        (int, 'Final Answer: {"answer": 7}', 7),
    ],
)
async def test_a_typed_answer_is_found_in_text(output, text, value):
    model = ScriptedModel([raw(text)], tool_calls="text")
    assert (await Agent(model, tools=[stock], output=output).run("Go")).output == value


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("engine", ENGINES)
async def test_an_invalid_answer_is_sent_back_and_no_tool_runs_again(engine, mode):
    model = ScriptedModel([check(), {"total": "many"}, check(), {"total": 7}], tool_calls=mode)
    outcome = await Agent(model, tools=[stock], engine=engine, output=Total).run("Go")
    assert (outcome.output, outcome.results("stock")) == (Total(total=7), [7])
    assert "total: Input should be a valid integer" in sent(model.requests[2])


@pytest.mark.parametrize(
    ("retries", "strict", "turns"), [(2, False, 3), (0, False, 1), (2, True, 1)]
)
async def test_retries_are_bounded(retries, strict, turns):
    model = ScriptedModel(lambda _: {"total": "many"})
    outcome = await Agent(model, output=Total, retries=retries).run("Go", strict=strict)
    assert (outcome.status, outcome.stop_reason, outcome.output) == (
        "error",
        "invalid_output",
        None,
    )
    assert outcome.usage.turns == turns


async def test_an_answer_beside_a_call_waits_for_that_calls_result():
    model = ScriptedModel([[Call("finish", {"total": 1}), check()], {"total": 7}])
    outcome = await Agent(model, tools=[stock], output=Total).run("Go")
    assert (outcome.output, errors(outcome)) == (Total(total=7), [Prompts().finish_early, None])
    assert [message.role for message in model.requests[1].messages[-2:]] == ["tool", "tool"]


@pytest.mark.parametrize("mode", MODES)
async def test_in_every_mode_calls_go_before_an_answer(mode):
    model = ScriptedModel([Say({"total": 1}, [check()]), {"total": 7}], tool_calls=mode)
    outcome = await Agent(model, tools=[stock], output=Total).run("Go")
    assert (outcome.results("stock"), outcome.output) == ([7], Total(total=7))


@pytest.mark.parametrize("mode", MODES)
async def test_a_stopped_run_has_a_typed_answer_or_none(mode):
    for last, output in (({"total": 7}, Total(total=7)), ("No idea.", None)):
        model = ScriptedModel([check(), last], tool_calls=mode)
        outcome = await Agent(model, tools=[stock], output=Total, engine=ReAct(1)).run("Go")
        assert (outcome.status, outcome.output) == ("stopped", output)


async def test_an_engine_need_not_know_about_the_type():
    async def seven(run):
        return "It is seven."

    outcome = await Agent(ScriptedModel([{"total": 7}]), engine=seven, output=Total).run("Go")
    assert outcome.output == Total(total=7)


async def test_a_fault_in_your_validator_is_not_blamed_on_the_model():
    class Broken(Total):
        @field_validator("total")
        def fails(cls, value):
            raise KeyError("oops")

    outcome = await Agent(ScriptedModel([{"total": 7}]), output=Broken).run("Go")
    assert (outcome.stop_reason, outcome.error) == ("engine_error", "KeyError: 'oops'")


@pytest.mark.parametrize("output", [type("Opaque", (), {}), {"type": "dict"}])
def test_a_type_that_cannot_be_checked_is_refused_at_once(output):
    with pytest.raises(UsageError):
        Agent(output=output)
