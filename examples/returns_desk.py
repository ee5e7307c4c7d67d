"""A returns desk, and a change to its prompt that is backtested before it ships.

python examples/returns_desk.py                        # four customers write in
ponder backtest --agent examples/returns_desk.py:new   # what would the new prompt have done?

The conversations are kept in returns.db.
"""

import os

from ponder import Agent, tool

ORDERS = {1042: ("kettle", 49), 1043: ("blender", 120), 1044: ("toaster", 35), 1045: ("lamp", 80)}
MESSAGES = {
    "ada": "Order 1042 arrived broken. Please refund my 49 euros.",
    "bob": "Order 1043 arrived broken. Please send me a new one.",
    "cy": "What did I pay for order 1044?",
    "dee": "Order 1045 is scratched. I paid 80 euros. What can you do?",
}


@tool(repeatable=True)
def look_up(order: int) -> str:
    """What an order is, and what it cost."""
    product, euros = ORDERS[order]
    return f"Order {order} is a {product} that cost {euros} euros."


def refund(order: int, euros: int) -> str:
    """Pay money back for an order."""
    print(f"REFUNDED {euros} euros for order {order}")
    return f"Refunded {euros} euros."


def replace(order: int) -> str:
    """Send a new item in place of a damaged one."""
    print(f"SHIPPED a replacement for order {order}")
    return "A new one is on its way."


agent = Agent(
    os.environ.get("PONDER_MODEL", "local"),
    name="returns",
    engine="functions",
    instructions=(
        "You handle returns. Replace damaged items, unless the customer asks for a refund."
    ),
    tools=[look_up, refund, replace],
    store="returns.db",
)
new = agent.replace(instructions="You handle returns. Keep customers happy: refund damaged items.")

if __name__ == "__main__":
    for customer, message in MESSAGES.items():
        print(f"{customer}: {message}")
        print("desk:", agent.run_sync(message, thread=customer).output)
