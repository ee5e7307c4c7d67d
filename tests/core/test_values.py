"""A value comes back from the journal as it went in, and is validated once."""

import copy
import json
import pickle
import sqlite3
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum, Flag, IntEnum
from fractions import Fraction
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypeVar
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    RootModel,
    SecretStr,
    WrapValidator,
    computed_field,
    field_serializer,
    field_validator,
    model_serializer,
    model_validator,
)
from typing_extensions import TypeAliasType, TypedDict

from ponder import Agent, Approve, Call, Respond, ToolError, tool
from ponder.core.codec import as_text, decode, dumps, encode, preserve
from ponder.core.shape import Shape
from ponder.testing import Say, ScriptedModel

quick = settings(derandomize=True, deadline=None, max_examples=25, database=None)
T = TypeVar("T")
runs = []


def hundredfold(euros):
    runs.append(euros)
    return euros * 100


Cents = Annotated[int, Field(le=1000), AfterValidator(hundredfold)]
Early = Annotated[int, BeforeValidator(hundredfold)]
Around = Annotated[int, WrapValidator(lambda value, inner: hundredfold(inner(value)))]
Plain = Annotated[int, PlainValidator(hundredfold)]


class Price(BaseModel):
    cents: Cents


class Discounted(Price):
    off: Early = 0


class Fee(BaseModel):
    cents: int

    @model_validator(mode="after")
    def convert(self):
        self.cents = hundredfold(self.cents)
        return self


class Tip(BaseModel, frozen=True):
    cents: int = Field(validation_alias="euros", serialization_alias="amount")

    @field_validator("cents")
    @classmethod
    def convert(cls, euros):
        return hundredfold(euros)

    @field_serializer("cents")
    def show(self, cents):
        return f"{cents / 100:.2f}"


class Toll(BaseModel):
    cents: Around

    @model_serializer
    def show(self):
        return f"{self.cents} cents"


@dataclass
class Fare:
    cents: int

    def __post_init__(self):
        self.cents = hundredfold(self.cents)


@pydantic.dataclasses.dataclass(frozen=True, slots=True)
class Duty:
    cents: Plain


class Pair(NamedTuple):
    net: Cents
    price: Price


class Entry(TypedDict):
    cents: Cents
    price: NotRequired[Price]


class Page(BaseModel, Generic[T]):
    items: list[T]


@dataclass
class Box(Generic[T]):
    item: T


class Prices(RootModel[list[Price]]): ...


class Tree(BaseModel):
    cents: Cents
    branches: list["Tree"] = []


euros = st.integers(1, 1000)
cents = st.fixed_dictionaries({"cents": euros})
LEAVES = [
    *((kind, euros) for kind in (Cents, Early, Around, Plain)),
    *((kind, cents) for kind in (Price, Fee, Toll, Fare, Duty, Entry)),
    (Tip, st.fixed_dictionaries({"euros": euros})),
    (Pair, st.tuples(euros, cents).map(list)),
    (Prices, st.lists(cents, max_size=2)),
    (Tree, st.fixed_dictionaries({"cents": euros, "branches": st.lists(cents, max_size=2)})),
    (Decimal, st.decimals(-9, 9, places=2).map(str)),
    (date, st.dates().map(str)),
]
NESTINGS = [
    lambda kind, data: (list[kind], st.lists(data, max_size=2)),
    lambda kind, data: (Sequence[kind], st.lists(data, max_size=2)),
    lambda kind, data: (tuple[kind, str], st.tuples(data, st.just("x")).map(list)),
    lambda kind, data: (tuple[kind, ...], st.lists(data, max_size=2)),
    lambda kind, data: (dict[int, kind], st.dictionaries(euros, data, max_size=2)),
    lambda kind, data: (kind | None, data | st.none()),
    lambda kind, data: (Page[kind], st.fixed_dictionaries({"items": st.lists(data, max_size=2)})),
    lambda kind, data: (Box[kind], st.fixed_dictionaries({"item": data})),
]


def journaled(data):
    return json.loads(dumps(data))


def again(kind, value):
    return Shape(kind, restore_only=True).restore(journaled(preserve(value)))


@pytest.mark.parametrize("leaf", LEAVES, ids=lambda leaf: getattr(leaf[0], "__name__", ""))
@quick
@given(nestings=st.lists(st.sampled_from(NESTINGS), max_size=3), draw=st.data())
def test_a_validated_value_is_rebuilt_without_its_validators(leaf, nestings, draw):
    kind, data = leaf
    for nest in nestings:
        kind, data = nest(kind, data)
    value = pydantic.TypeAdapter(kind).validate_python(draw.draw(data))
    runs.clear()
    assert (repr(again(kind, value)), runs) == (repr(value), [])
    # Ids are hashed from this form, so a value must give the same one after it was stored.
    assert encode(decode(journaled(preserve(value)))) == encode(value)


@pytest.mark.parametrize("kind", [Price, Fee, Fare, Duty, Entry, Tree])
@quick
@given(data=cents)
def test_what_an_older_release_stored_is_rebuilt_too(kind, data):
    value = Shape(list[kind]).validate([data])
    assert Shape(list[kind]).restore(journaled(encode(value))) == value


def test_an_older_releases_serialized_field_is_read_back_by_its_validator():
    class Sum(BaseModel):
        cents: Annotated[Early, PlainSerializer(lambda cents: cents // 100)]

    assert Shape(Sum).restore({"cents": 5}).cents == 500


class Colour(Enum):
    RED = "red"


class Level(IntEnum):
    NONE = 0


class Mode(Flag):
    READ, WRITE = 1, 2


class Money:
    def __init__(self, text):
        self.text = text

    def __eq__(self, other):
        return self.text == other.text

    def __repr__(self):
        return "<money>"


class Odd(BaseModel):
    model_config = ConfigDict(extra="allow", arbitrary_types_allowed=True)
    cents: Cents
    words: Annotated[str, AfterValidator(str.split)]
    money: Annotated[Money, PlainValidator(Money), PlainSerializer(lambda money: money.text)]
    path: Annotated[Path, AfterValidator(lambda path: "in" / path)]
    anything: Any = None


class Cached(BaseModel):
    cents: Cents
    _label: str = PrivateAttr("")

    @model_validator(mode="after")
    def label(self):
        self._label = f"{self.cents} cents"
        return self


@dataclass
class Indexed:
    names: list[str]
    count: int = field(init=False, repr=False)

    def __post_init__(self):
        self.count = len(self.names)


Basket = TypeAliasType("Basket", "list[Price | Basket]")


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Price | Fee, Fee(cents=5)),
        (Fee | dict[str, int], {"cents": 5}),
        (list[Price], [Price(cents=1), Discounted(cents=2, off=1)]),
        (BaseModel, Price(cents=1)),
        (str | Colour, Colour.RED),
        (Colour | str, "red"),
        (dict[Colour, Level], {Colour.RED: Level.NONE}),
        (Mode, Mode.READ | Mode.WRITE),
        (Literal[Colour.RED, "red"], Colour.RED),
        (int | bool | float, True),
        (str | Path, Path("a/b")),
        (frozenset[tuple[int, int]], frozenset({(1, 2)})),
        (deque[Price], deque([Price(cents=1)])),
        (Counter[str], Counter("aab")),
        (OrderedDict[str, Fare], OrderedDict(a=Fare(1))),
        (defaultdict[str, list[int]], defaultdict(list, a=[1])),
        (NewType("Bill", Price), Price(cents=1)),
        (Basket, [Price(cents=1), [Price(cents=2)]]),
        (Basket | dict[str, Any], {"any": Price(cents=1)}),
        (list[Annotated[float, AfterValidator(round)]], [3]),
        (Annotated[int, AfterValidator(str)] | None, "5"),
        (Fraction, Fraction(1, 3)),
        (IPv4Address, IPv4Address("127.0.0.1")),
        (HttpUrl, HttpUrl("https://example.com/a")),
        (datetime, datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))),
        (Odd, Odd(cents=1, words="a b", money="5 EUR", path="x", more=date(2030, 1, 2))),
        (Cached, Cached(cents=5)),
        (Indexed, Indexed(["a"])),
    ],
    ids=lambda each: type(each).__name__,
)
def test_the_very_value_comes_back(kind, value):
    back = again(kind, value)
    assert (back, repr(back)) == (value, repr(value))


def test_fields_that_were_not_set_stay_unset():
    assert again(Discounted, Discounted(cents=1)).model_dump(exclude_unset=True) == {"cents": 100}


@pytest.mark.parametrize("value", ["No such price.", {"other": 1}, None, True])
def test_a_result_that_does_not_fit_its_annotation_comes_back_as_it_is(value):
    assert again(Price, value) == value
    assert again(Decimal, value) == value


def test_secret_private_and_excluded_fields_are_never_stored():
    class Login(BaseModel):
        password: SecretStr
        token: str = Field("", exclude=True)
        _key: str = "hush"

    assert b"hush" not in dumps(preserve(Login(password="hush", token="hush")))


def test_a_subclasss_fields_are_not_shown_where_its_base_was_declared():
    assert as_text(Page[Price](items=[Discounted(cents=1, off=2)])) == '{"items": [{"cents": 100}]}'


class Line(BaseModel, extra="forbid"):
    unit: Cents = Field(alias="unitPrice")
    count: int

    @computed_field
    @property
    def total(self) -> int:
        return self.unit * self.count


class Shelf(NamedTuple):
    free: int
    count: int


class Order(BaseModel):
    lines: list[Line]
    shelf: Shelf


async def result_of(function):
    """What the model reads of a tool's result, and what the caller gets."""
    model = ScriptedModel([Call("read"), "Done."])
    outcome = await Agent(model, tools=[tool(function, name="read")]).run("Go")
    return json.loads(model.requests[-1].messages[-1].content), outcome.results("read")[0]


async def test_the_model_reads_aliases_computed_fields_and_names_at_any_depth():
    order = Order(lines=[Line(unitPrice=2, count=3)], shelf=Shelf(1, 4))

    def typed() -> Order:
        return order

    line = {"unitPrice": 200, "count": 3, "total": 600}
    shown = {"lines": [line], "shelf": {"free": 1, "count": 4}}
    assert await result_of(typed) == (shown, order)
    assert await result_of(lambda: order) == (shown, {"lines": [line], "shelf": (1, 4)})


async def test_a_tuple_is_read_by_position_or_name_without_its_class():
    _, shelf = await result_of(lambda: Shelf(1, 4))
    assert (shelf[1], shelf["1"], shelf["count"], shelf.count) == (4, 4, 4, 4)
    assert pickle.loads(pickle.dumps(shelf)).free == 1


def test_a_database_row_keeps_its_names():
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        row = db.execute("SELECT 1 AS id, count(*)").fetchone()
    assert as_text(decode(preserve(row))) == '{"id": 1, "count(*)": 1}'


def test_keys_that_read_alike_are_all_shown():
    assert as_text({1: "a", "1": "b"}) == '[[1, "a"], ["1", "b"]]'


def test_the_form_that_ids_are_hashed_from_is_fixed():
    arguments = {"line": Line(unitPrice=2, count=3), "shelf": Shelf(1, 4), "colour": Colour.RED}
    written = b'{"line":{"unitPrice":200,"count":3},"shelf":[1,4],"colour":"red"}'
    assert dumps(encode(arguments)) == dumps(encode(decode(preserve(arguments)))) == written


@pytest.mark.parametrize("kind", [Price, Fee, Fare])
async def test_an_object_in_an_edited_approval_is_not_validated_again(kind):
    paid = []

    def pay(sums):
        paid.extend(each.cents for each in sums)

    pay.__annotations__["sums"] = list[kind]
    model = ScriptedModel([Call("pay", {"sums": [{"cents": 9}]}), "Paid."])
    agent = Agent(model, tools=[tool(pay, approval=True)])
    (pause,) = (await agent.run("Pay")).pauses
    await agent.resume(pause.run_id, {pause.id: Approve({"sums": [kind(cents=5), {"cents": 6}]})})
    assert paid == [500, 600]


async def test_a_persons_answer_in_a_tools_place_is_not_validated_again():
    @tool(approval=True)
    def quote() -> Price: ...

    agent = Agent(ScriptedModel([Call("quote"), "Five."]), tools=[quote])
    (pause,) = (await agent.run("Quote")).pauses
    outcome = await agent.resume(pause.run_id, {pause.id: Respond(Price(cents=5))})
    assert outcome.results("quote") == [Price(cents=5)]


def test_a_stored_object_that_was_changed_is_validated_like_any_data():
    def pay(price: Price): ...

    stored = decode(preserve(Price(cents=5)))
    assert tool(pay).validate({"price": copy.deepcopy(stored)}) == {"price": Price(cents=5)}
    stored["cents"] = 7
    assert tool(pay).validate({"price": stored}) == {"price": Price(cents=7)}


def test_a_secrets_mask_is_never_taken_for_the_secret():
    class Login(BaseModel):
        password: SecretStr

    def enter(login: Login): ...

    with pytest.raises(ToolError, match=r"login is or holds a hidden value"):
        tool(enter).validate({"login": decode(preserve(Login(password="hush")))})


async def test_an_output_is_the_same_from_an_engine_a_sub_agent_and_the_store():
    async def quote(run):
        return Fee(cents=5)

    inner = Agent(engine=quote, name="quote", output=Fee)
    assert [(await inner.run("Go", run_id="q")).output.cents for _ in range(2)] == [500, 500]
    model = ScriptedModel([Call("quote", {"task": "Go"}), "Five."])
    outcome = await Agent(model, tools=[inner.as_tool()]).run("Go")
    assert outcome.results("quote") == [Fee(cents=5)]


def in_metadata(sender: Annotated[str, Field(alias="from")]): ...
def in_default(sender: str = Field(alias="from")): ...
def described(sender: Annotated[str, Field(validation_alias="from"), "Who."], **more): ...


@pytest.mark.parametrize("function", [in_metadata, in_default, described])
def test_a_parameter_goes_by_its_alias_and_a_stored_call_may_use_its_name(function):
    made = tool(function)
    assert list(made.parameters["properties"]) == ["from"]
    assert made.validate({"from": "Ada"}) == made.validate({"sender": "Ada"}) == {"sender": "Ada"}


class Card(BaseModel):
    kind: Literal["card"]
    amount: float


class Switch(BaseModel):
    kind: Literal["switch"]
    amount: bool


def taking(kind):
    def function(x): ...

    function.__annotations__["x"] = kind
    return tool(function)


@pytest.mark.parametrize(
    ("kind", "written"),
    [
        *((kind, True) for kind in (int, float, Decimal, str, int | None, Level, timedelta)),
        (Literal[0, 1], False),
        (list[int], "[true]"),
        (dict[str, float], {"a": True}),
        (Card | Switch, {"kind": "card", "amount": True}),
        (list[int] | list[str], [True]),
        (Card, {"kind": "card", "amount": "NaN"}),
        (Card, {"kind": "card", "amount": float("inf")}),
        (str, 3.10),
        (str, 2.0),
        (list[str], "[3.10]"),
        (int, 1e23),
        (int, 9007199254740993.0),
        (float, 2**53 + 1),
        (datetime, 20300131),
        (datetime | None, "20300131"),
        (date, 0),
    ],
)
def test_a_conversion_that_would_change_the_meaning_is_sent_back(kind, written):
    with pytest.raises(ToolError, match=r"x[.\w]* must be"):
        taking(kind).validate({"x": written})


@pytest.mark.parametrize(
    ("kind", "written", "taken"),
    [
        (str, 310, "310"),
        (int, "2.0", 2),
        (bool, "true", True),
        (int | bool, True, True),
        (Decimal, "3.10", Decimal("3.10")),
        (Any, 3.5, 3.5),
        (Card | Switch, {"kind": "switch", "amount": True}, Switch(kind="switch", amount=True)),
        (Annotated[date, Field(strict=True)], "2030-01-31", date(2030, 1, 31)),
    ],
)
def test_a_conversion_that_loses_nothing_is_made(kind, written, taken):
    assert repr(taking(kind).validate({"x": written})["x"]) == repr(taken)


async def test_a_version_written_as_a_number_is_asked_for_again():
    def install(version: str) -> str:
        return version

    slip = Say(calls=[Call("install", '{"version": 3.10}')])
    model = ScriptedModel([slip, Call("install", {"version": "3.10"}), "Done."])
    assert set((await Agent(model, tools=[install]).run("Go")).results("install")) == {"3.10"}
