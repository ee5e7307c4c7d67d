import math
from decimal import Decimal

import pytest
from support.scripts import stock

from ponder import Agent, Limits, Policy, Toolkit, ToolRegistry, Usage, UsageError, tool


@pytest.mark.parametrize(
    "given",
    [
        {"turns": 0},
        {"turns": 2.5},
        {"turns": True},
        {"tokens": "9"},
        {"cost": -1},
        {"cost": Decimal("NaN")},
        {"seconds": math.nan},
        {"seconds": Decimal(1)},
    ],
)
def test_a_limit_that_could_not_be_kept_is_refused(given):
    with pytest.raises(UsageError, match=next(iter(given))):
        Limits(**given)


@pytest.mark.parametrize(
    "given",
    ["stock", ["stock"], stock, [tool(stock)], Toolkit([stock]), [ToolRegistry([stock])]],
)
def test_a_policy_takes_tools_in_any_form(given):
    assert Policy(deny=given).deny == Policy(allow=given).allow == ("stock",)


@pytest.mark.parametrize("given", [[3], [Toolkit()]])
def test_a_policy_refuses_what_names_no_tool(given):
    with pytest.raises(UsageError, match="names of tools"):
        Policy(deny=given)


def test_one_rule_is_not_a_list_of_letters():
    assert Policy(rules="Be brief.").rules == ("Be brief.",)


def test_usage_adds_up_with_its_breakdown():
    one = Usage(1, 10, 1, cost=Decimal(1))
    first, second = (
        Usage(1, 10, 1, cost=Decimal(1), by_agent={"a": one}),
        Usage(2, by_agent={"a": one}),
    )
    assert (first + second).by_agent == {"a": Usage(2, 20, 2, cost=Decimal(2))}
    assert (Usage() + first).cost == 1
    assert (Usage(input_tokens=5) + Usage(input_tokens=3)).input_tokens == 8


def test_an_unknown_count_makes_the_sum_unknown():
    assert (Usage(1, 10, 1) + Usage(1, None, None)).total_tokens is None


def test_denying_an_agent_denies_the_agent_and_not_its_tools():
    assert Policy(deny=[Agent(name="clerk", tools=[stock])]).deny == ("clerk",)
