"""What a class hides is not stored or passed on, and returned data is validated once."""

from datetime import UTC, datetime
from typing import Annotated

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    PlainSerializer,
    PlainValidator,
    SecretStr,
    field_serializer,
    model_serializer,
)

from ponder import Agent, Call, Respond, ToolError, tool
from ponder.core.codec import decode, dumps, loads, preserve
from ponder.core.shape import Shape
from ponder.testing import ScriptedModel
from ponder.tools import cached

Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]


class Price(BaseModel):
    cents: Cents = Field(gt=0)


def again(kind, value):
    return Shape(kind, restore_only=True).restore(loads(dumps(preserve(value))))


def holding(hint):
    return type("Holder", (BaseModel,), {"__annotations__": {"x": hint}})


async def returned(hint, value):
    def read():
        return value

    read.__annotations__["return"] = hint
    model = ScriptedModel([Call("read"), "Done."])
    outcome = await Agent(model, tools=[read]).run("Go")
    message = model.requests[-1].messages[-1]
    assert not message.is_error
    return outcome.results("read")[0], message.content


@pytest.mark.parametrize(
    ("hint", "value", "result", "read"),
    [
        (Price, {"cents": 5}, Price(cents=5), '{"cents": 500}'),
        (Price | None, {"cents": 5, "more": 1}, Price(cents=5), '{"cents": 500, "more": 1}'),
        (list[Price], [Price(cents=5), {"cents": 5}], [Price(cents=5)] * 2, None),
        (dict[str, Price], {"a": {"cents": 5}}, {"a": Price(cents=5)}, None),
        (Cents, 5, 500, "500"),
        (Price, {"cents": -5}, {"cents": -5}, '{"cents": -5}'),
        (list[Price], [{"cents": -5}], [{"cents": -5}], '[{"cents": -5}]'),
        (Price, "No such price.", "No such price.", "No such price."),
    ],
)
async def test_returned_data_is_validated_once(hint, value, result, read):
    got, text = await returned(hint, value)
    assert (got, text) == (result, read or text)


async def test_an_argument_that_is_returned_is_not_validated_again():
    def refund(amount: Cents) -> Cents:
        return amount

    model = ScriptedModel([Call("refund", {"amount": 5}), "Done."])
    assert (await Agent(model, tools=[refund]).run("Go")).results("refund") == [500]


class Card(BaseModel):
    owner: str = "Ada"
    number: str = "hush4242"
    pin: SecretStr = SecretStr("hush")
    token: str = Field("", exclude=True)

    @field_serializer("number")
    def mask(self, number):
        return "****" + number[-4:]


class Brief(BaseModel):
    key: str

    @model_serializer
    def show(self):
        return "a key"


class Account(Price):
    password: str


@pytest.mark.parametrize(
    "value",
    [
        Card(token="hush"),
        Brief(key="hush"),
        holding(list[Card])(x=[Card()]),
        holding(Price)(x=Account(cents=1, password="hush")),
        holding(Annotated[str, PlainSerializer(len)])(x="hush"),
        holding(Annotated[str, PlainSerializer(lambda text: text[:2])])(x="hush"),
        holding(Annotated[dict, PlainSerializer(len)])(x={"hush": 1}),
    ],
)
def test_what_a_class_hides_is_not_stored(value):
    back = again(type(value), value)
    assert b"hush" not in dumps(preserve(value))
    assert (type(back), preserve(back)) == (type(value), preserve(value))


@pytest.mark.parametrize(
    ("hint", "write", "value"),
    [
        (int, lambda cents: f"${cents / 100:.2f}", 550),
        (str, str.upper, "Ada"),
        (set[int], sorted, {2, 1}),
        (datetime, datetime.timestamp, datetime(2030, 1, 2, tzinfo=UTC)),
        (Cents, lambda cents: cents // 100, 5),
    ],
)
def test_a_serializer_that_loses_nothing_keeps_the_value_whole(hint, write, value):
    made = holding(Annotated[hint, PlainSerializer(write)])(x=value)
    assert again(type(made), made) == made


class Money:
    def __init__(self, euros):
        self.cents = int(euros) * 100

    def __str__(self):
        return str(self.cents)


def test_a_field_of_an_unknown_type_is_not_converted_again():
    amount = Annotated[Money, PlainValidator(Money)]
    one, many = holding(amount), holding(list[amount])
    assert again(one, one(x=5)).x.cents == again(many, many(x=[5])).x[0].cents == 500


def charge(card: Card | None = None, text: str = ""):
    return text


def test_a_stand_in_is_never_passed_to_a_tool():
    back, data = again(Card, Card(token="hush")), decode(preserve(Card(token="hush")))
    for text in (back.number, back.token, back.pin.get_secret_value(), data["number"], data["pin"]):
        with pytest.raises(ToolError, match="hidden value"):
            tool(charge).validate({"text": text})
    for card in (back, data):
        with pytest.raises(ToolError, match="hidden value"):
            tool(charge).validate({"card": card})
    assert tool(charge).validate({"text": back.owner})["text"] == "Ada"


async def test_a_script_cannot_pass_a_mask_on():
    def card() -> Card:
        return Card()

    script = Call("run_python", {"code": "charge(text=card()['number'])"})
    model = ScriptedModel([script, "Done."])
    outcome = await Agent(model, tools=[card, charge], engine="code").run("Go")
    assert outcome.results("charge") == []
    assert "hidden value" in model.requests[-1].messages[-1].content


async def test_a_cached_tool_serves_a_repeat_from_its_cache():
    ran = []

    def price() -> Price:
        ran.append(1)
        return {"cents": 5}

    model = ScriptedModel([Call("price"), Call("price"), "Done."])
    outcome = await Agent(model, tools=[cached(price)]).run("Go")
    assert (outcome.results("price"), ran) == ([Price(cents=5)] * 2, [1])


async def test_the_caller_gets_the_whole_object_and_an_engine_what_a_replay_would():
    def card() -> Card:
        return Card(token="hush")

    async def engine(run):
        (result,) = await run.act([Call("card")])
        return result.value.number

    outcome = await Agent(engine=engine, tools=[card]).run("Go")
    assert (outcome.results("card"), outcome.output) == ([Card(token="hush")], "****4242")


async def test_a_scoped_tools_data_is_validated_too():
    @tool(scoped=True)
    async def price(run) -> Price:
        return {"cents": 5}

    outcome = await Agent(ScriptedModel([Call("price"), "Done."]), tools=[price]).run("Go")
    assert outcome.results("price") == [Price(cents=5)]


async def test_a_replayed_answer_has_its_hidden_fields():
    async def engine(run):
        card = (await run.ask(run.chat(), output=Card)).answer
        await run.ask_human("Go on?")
        return card.number

    agent = Agent(ScriptedModel(['{"number": "12345678"}']), engine=engine)
    (pause,) = (await agent.run("Go")).pauses
    assert (await agent.resume(pause.run_id, {pause.id: Respond("y")})).output == "12345678"
