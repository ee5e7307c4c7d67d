"""An object among a call's arguments is not validated again after an approval or a hook."""

from dataclasses import replace
from typing import Annotated

from pydantic import AfterValidator, BaseModel

from ponder import Agent, Approve, Call, tool
from ponder.packs import Pack
from ponder.testing import ScriptedModel


class Bill(BaseModel):
    cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]


def bill() -> Bill:
    return Bill(cents=5)


@tool(approval=True)
def pay(bill: Bill, memo: str = "") -> int:
    return bill.cents


async def paid(agent):
    paused = await agent.run("Pay")
    return (await agent.resume(paused.run_id, {paused.pauses[0].id: Approve()})).results("pay")


async def test_an_approved_step_gets_the_object_of_an_earlier_step():
    steps = [
        {"id": "1", "description": "Find", "tool": "bill"},
        {"id": "2", "description": "Pay", "tool": "pay", "arguments": {"bill": "{{1}}"}},
    ]
    model = ScriptedModel([{"steps": steps}, "Paid."])
    assert await paid(Agent(model, tools=[bill, pay], engine="plan")) == [500]


async def test_a_hook_can_pass_on_the_arguments_that_it_validated():
    async def add_memo(ctx, call, proceed):
        arguments = ctx.tool.validate(call.arguments) | {"memo": "desk"}
        return await proceed(replace(call, arguments=arguments))

    model = ScriptedModel([Call("pay", {"bill": {"cents": 5}}), "Paid."])
    assert await paid(Agent(model, tools=[pay]).use(Pack("memo", around_call=add_memo))) == [500]
