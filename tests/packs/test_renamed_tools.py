"""A policy or a gate that is given a function holds it under any name."""

import pytest

from ponder import Agent, Call, Policy, Toolkit, tool
from ponder.packs import HumanGate
from ponder.testing import ScriptedModel


def refund(order: int) -> str:
    return "Refunded."


@pytest.mark.parametrize("given", [refund, tool(refund)])
@pytest.mark.parametrize("gated", [False, True])
async def test_a_prefix_does_not_free_a_tool(given, gated):
    model = ScriptedModel([Call("shop_refund", {"order": 7}), "No."])
    guard = {"packs": [HumanGate([given])]} if gated else {"policy": Policy(deny=[given])}
    outcome = await Agent(model, tools=Toolkit([given], prefix="shop"), **guard).run("Refund")
    assert outcome.results("shop_refund") == []
