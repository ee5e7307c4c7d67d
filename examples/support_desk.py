"""A support desk: triage, two specialists, a guard, memory, and refunds that wait for staff.

python examples/support_desk.py ada        # chat as the customer ada, who has orders 1001 and 1002
python examples/support_desk.py --staff    # decide on the refunds that wait, from another terminal

Conversations are kept in desk.db and orders in shop.db, so a process can be killed at any time.
"""

import asyncio
import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from typing import Annotated

from pydantic import Field

from ponder import Agent, Approve, Limits, Outcome, Reject, Retry, ToolContext, ToolError, tool
from ponder.packs import Guard, Redactor, Remember

SHOP = """
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, customer, product, cents, state);
CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id, cents);
INSERT OR IGNORE INTO orders VALUES
    (1001, 'ada', 'kettle', 2500, 'due on Friday'),
    (1002, 'ada', 'blender', 6000, 'delivered'),
    (1003, 'bob', 'toaster', 3000, 'delivered');
"""


@contextmanager
def shop() -> Iterator[sqlite3.Connection]:
    """One transaction on the shop's own database."""
    with closing(sqlite3.connect("shop.db")) as db, db:
        db.executescript(SHOP)
        db.execute("BEGIN IMMEDIATE")
        yield db


def own_order(db: sqlite3.Connection, ctx: ToolContext, order: int) -> tuple[str, int, str]:
    """The customer comes from the login, so no message can reach someone else's order."""
    query = "SELECT product, cents, state FROM orders WHERE id = ? AND customer = ?"
    if found := db.execute(query, (order, ctx.user)).fetchone():
        return found
    raise ToolError(f"This customer has no order {order}.")


@tool(repeatable=True)
def track(ctx: ToolContext, order: int) -> str:
    """Where an order is."""
    with shop() as db:
        product, _, state = own_order(db, ctx, order)
    return f"Order {order}, a {product}, is {state}."


@tool(approval=True)
def refund(
    ctx: ToolContext, order: int, euros: Annotated[Decimal, Field(gt=0, decimal_places=2)]
) -> str:
    """Refund some euros on an order."""
    key, cents = ctx.idempotency_key, int(euros * 100)  # the key makes a retry harmless
    with shop() as db:
        others = "SELECT total(cents) FROM refunds WHERE order_id = ? AND key != ?"
        left = own_order(db, ctx, order)[1] - db.execute(others, (order, key)).fetchone()[0]
        if cents > left:
            raise ToolError(f"Only {left / 100:.2f} euros of order {order} can still be refunded.")
        db.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", (key, order, cents))
    return f"Refunded {euros} euros on order {order}."


shipping = Agent(
    name="shipping", description="Knows where orders are.", tools=[track], handoffs=["billing"]
)
billing = Agent(name="billing", description="Makes refunds.", tools=[refund])
redact = Redactor(["card", "iban", "secret"])
agent = Agent(
    os.environ.get("PONDER_MODEL", "local"),
    name="triage",
    description="Takes any other question.",
    instructions="You are the front desk of a shop that is open from 9 to 17.",
    handoffs=[shipping, billing],
    limits=Limits(turns=12),
    store="desk.db",
).use(Guard(input=redact, output=redact), Remember())


def reply(outcome: Outcome[str]) -> str:
    if outcome.status == "paused":
        return "I have passed that to a colleague for approval. Is there anything else?"
    return outcome.output or "Sorry, that did not work. Please try again."


async def chat(user: str) -> None:
    here = {"user": user, "thread": "support"}
    for run in await agent.store.runs(**here, status="running"):  # cut off by a crash
        await agent.resume(run.run_id)
    for entry in await agent.transcript(**here, limit=10):
        print(f"{entry.agent or user}: {entry.text}")
    while text := await asyncio.to_thread(read, f"{user}: "):
        outcome = await agent.run(text, on_pending="keep", on_busy="queue", **here)
        print(f"{outcome.agent}: {reply(outcome)}")


async def staff() -> None:
    for pause in await agent.pending():
        said = await asyncio.to_thread(read, f"{pause.user}: {pause.prompt} [y/n, or leave it] ")
        if said in ("y", "n"):
            # After a crash inside a refund, its idempotency key makes trying again safe.
            yes = Approve(by="staff") if pause.kind == "approval" else Retry(by="staff")
            answer = yes if said == "y" else Reject(by="staff")
            print(reply(await agent.resume(pause.run_id, {pause.id: answer})))


def read(prompt: str) -> str:
    print(prompt, end="", flush=True)
    return sys.stdin.readline().strip()


if __name__ == "__main__":
    who = sys.argv[1] if sys.argv[1:] else "ada"
    asyncio.run(staff() if who == "--staff" else chat(who))
