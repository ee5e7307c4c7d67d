"""Data that reaches a tool's types from elsewhere passes their validators, and only once."""

from dataclasses import replace
from datetime import date

import pytest
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, field_validator
from pydantic.dataclasses import dataclass

from ponder import Agent, Call, Respond, ToolError, tool
from ponder.packs import Pack
from ponder.testing import ScriptedModel


class Payment(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def from_euros(cls, euros):
        if euros < 0:
            raise ValueError("It is negative.")
        return euros * 100


async def payments() -> list[Payment]:
    return [Payment(cents=1)]


async def read_then_wait(run):
    (result,) = await run.act([Call("payments")])
    await run.ask_human("Go on?")
    return repr(result.value)


@pytest.mark.parametrize("source", ["person", "hook", "hook's copy", "fork"])
@pytest.mark.parametrize(
    ("given", "read"),
    [
        ([{"cents": 5}], [Payment(cents=5)]),
        ([Payment(cents=5)], [Payment(cents=5)]),
        ([Payment(cents=5), {"cents": 6}], [Payment(cents=5), Payment(cents=6)]),
        ([{"cents": -5}], [{"cents": -5}]),
        ("The bank is closed.", "The bank is closed."),
    ],
)
async def test_a_result_in_the_tools_place_is_validated_once(source, given, read):
    async def hook(ctx, call, proceed):
        return given if source == "hook" else replace(await proceed(call), value=given)

    agent = Agent(engine=read_then_wait, tools=[tool(payments, approval=source == "person")])
    agent = agent.use(Pack("stub", around_call=hook)) if "hook" in source else agent
    outcome = await agent.run("Go")
    if source == "person":
        outcome = await agent.resume(outcome.run_id, {outcome.pauses[0].id: Respond(given)})
    elif source == "fork":
        step = next(step for step in outcome.steps if step.type == "tool_result")
        outcome = await agent.fork(outcome.run_id, step, result=given)
    outcome = await agent.resume(outcome.run_id, {outcome.pauses[0].id: Respond("Yes")})
    assert outcome.output == repr(read)


class ByName(BaseModel):
    model_config = ConfigDict(populate_by_name=True)
    cents: int = Field(0, alias="amountCents")
    due: date | None = Field(None, alias="dueOn")


class ByChoice(BaseModel):
    amount: int = Field(0, validation_alias=AliasChoices("amountCents", "cents"))
    day: date | None = Field(None, validation_alias=AliasChoices("dueOn", "due"))


@dataclass(config=ConfigDict(populate_by_name=True))
class InDataclass:
    cents: int = Field(0, alias="amountCents")
    due: date | None = Field(None, alias="dueOn")


@pytest.mark.parametrize("kind", [ByName, ByChoice, InDataclass])
@pytest.mark.parametrize("slip", [{"cents": True}, {"due": "86400"}])
def test_a_field_is_checked_under_each_of_its_names(kind, slip):
    def pay(money: kind) -> None: ...

    assert tool(pay).validate({"money": {"cents": "5"}}) == {"money": kind(amountCents=5)}
    with pytest.raises(ToolError, match="must be"):
        tool(pay).validate({"money": slip})


@pytest.mark.parametrize("error", [KeyError("zz"), ConnectionError("db.internal is down")])
async def test_a_validator_that_raises_fails_only_its_call(error):
    class Item(BaseModel):
        code: str

        @field_validator("code")
        @classmethod
        def known(cls, code):
            raise error

    def stock(item: Item) -> int: ...

    model = ScriptedModel([Call("stock", {"item": {"code": "zz"}}), "No such item."])
    outcome = await Agent(model, tools=[stock]).run("Any left?")
    told = model.requests[-1].messages[-1].content
    assert (outcome.status, type(error).__name__ in told) == ("ok", True)
    assert "db.internal" not in told
    assert str(error) in repr(outcome.steps)
