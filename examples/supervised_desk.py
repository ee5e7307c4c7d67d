"""A supervisor routes the parts of a request to two workers, and each refund waits for a person.

python examples/supervised_desk.py ["REQUEST"]        # approve at the terminal
ponder serve --agent examples/supervised_desk.py      # approve in a browser
"""

import os
import sys
from decimal import Decimal
from typing import Annotated, NamedTuple

from pydantic import Field

from ponder import Agent, Approve, Limits, Reject, ToolError, tool
from ponder.engines import Supervisor

REQUEST = "Where is order 1001? Also, refund 60 euros on order 1002."


class Order(NamedTuple):
    product: str
    paid: int
    state: str


# These two stand in for a shop's database, and last as long as the process.
ORDERS = {1001: Order("kettle", 25, "due on Friday"), 1002: Order("blender", 60, "delivered")}
refunded = dict.fromkeys(ORDERS, Decimal(0))


@tool(repeatable=True)
def track(order: int) -> str:
    """Where an order is."""
    found = _look_up(order)
    return f"Order {order}, a {found.product}, is {found.state}."


@tool(approval=True)
async def refund(order: int, euros: Annotated[Decimal, Field(gt=0)]) -> str:
    """Refund some euros on an order."""
    left = _look_up(order).paid - refunded[order]
    if euros > left:
        raise ToolError(f"Only {left} euros of order {order} can still be refunded.")
    refunded[order] += euros
    return f"Refunded {euros} euros on order {order}."


def _look_up(order: int) -> Order:
    if order not in ORDERS:
        raise ToolError(f"There is no order {order}.")
    return ORDERS[order]


shipping = Agent(name="shipping", description="Knows where orders are", tools=[track])
billing = Agent(name="billing", description="Makes refunds", tools=[refund])
agent = Agent(
    os.environ.get("PONDER_MODEL", "local"),
    name="desk",
    engine=Supervisor([shipping, billing]),
    limits=Limits(turns=20),
)


def decide(question: str) -> Approve | Reject:
    return Approve() if input(f"{question} [y/N] ").strip().lower() == "y" else Reject()


if __name__ == "__main__":
    outcome = agent.run_sync(" ".join(sys.argv[1:]) or REQUEST, verbose=True)
    while outcome.status == "paused":  # billing's pause surfaces here, on the supervisor's run
        answers = {pause.id: decide(pause.prompt) for pause in outcome.pauses}
        outcome = agent.resume_sync(outcome.run_id, answers, verbose=True)
    outcome.raise_for_status()
