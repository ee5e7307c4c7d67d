import json
import math
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import PurePosixPath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from ponder import Agent, Call, Image, tool
from ponder.core.codec import as_text, decode, dumps, encode
from ponder.testing import ScriptedModel

quick = settings(derandomize=True, deadline=None, max_examples=100, database=None)

scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(),
    st.sampled_from(["$", "v", "\ud800", "\0"]),
    st.binary(),
    st.decimals(allow_nan=False),
    st.dates(),
    st.datetimes(),
    st.times(),
    st.timedeltas(),
    st.uuids(),
)
values = st.recursive(
    scalars | st.sets(scalars | st.tuples(scalars), max_size=3) | st.builds(Image, st.binary()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(scalars, inner, max_size=3),
    max_leaves=8,
)


def stored(value):
    return decode(json.loads(dumps(encode(value))))


@quick
@given(values)
def test_a_value_comes_back_from_storage_and_can_be_shown(value):
    assert stored(value) == value
    assert isinstance(as_text(value), str)


@pytest.mark.parametrize("value", [{"$": "decimal", "v": "1"}, {"$": None}, {"a": {"$": "map"}}])
def test_data_that_looks_like_a_tag_stays_data(value):
    assert stored(value) == value
    assert json.loads(as_text(value)) == value


def test_an_integer_of_any_size_is_kept():
    huge = 10**5000 + 1
    assert stored([huge, -huge]) == [huge, -huge]
    assert as_text(huge) == "1" + "0" * 4999 + "1"


def test_nan_and_trailing_zeros_are_kept():
    assert math.isnan(stored(math.nan))
    assert as_text({"price": stored(Decimal("1.10"))}) == '{"price": "1.10"}'


class Colour(Enum):
    RED = "red"


class Item(BaseModel):
    due: date


@dataclass
class Line:
    price: int
    total: int = field(init=False)

    def __post_init__(self):
        self.total = 2 * self.price


class Missing(datetime):
    """As pandas has one."""

    def __ne__(self, other):
        return True

    def isoformat(self):
        return "NaT"


@pytest.mark.parametrize(
    ("value", "kept"),
    [
        (Colour.RED, "red"),
        (Item(due=date(2026, 1, 2)), {"due": date(2026, 1, 2)}),
        (Line(2), {"price": 2, "total": 4}),
        (Line, str(Line)),
        (PurePosixPath("a/b"), "a/b"),
        (range(2), [0, 1]),
        (Missing(1, 1, 1), None),
    ],
)
def test_other_objects_are_kept_as_plain_data(value, kept):
    assert stored(value) == kept


async def test_a_circular_result_is_reported_and_the_run_goes_on():
    circle = []
    circle += [circle, circle]
    model = ScriptedModel([Call("get"), "Done."])
    outcome = await Agent(model, tools=[tool(lambda: circle, name="get")]).run("Go")
    assert outcome.status == "ok"
    assert "circular" in outcome.results("get")[0]
