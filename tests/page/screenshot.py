"""Takes docs/images/run.png. From tests/: python -m page.screenshot"""

import asyncio
import sqlite3
import tempfile
from contextlib import closing
from decimal import Decimal
from pathlib import Path

from page.browser import TOKEN, chromium, row
from support.serving import serving

from ponder import Agent, tool
from ponder.core.messages import Call
from ponder.engines import Supervisor
from ponder.server import Server
from ponder.testing import Say, ScriptedModel
from ponder.toolkits import SQLToolkit

IMAGE = Path(__file__).parents[2] / "docs" / "images" / "run.png"
TASK = "I was charged twice for order 4417, and the parcel still has not arrived."
CHARGES = """
CREATE TABLE charges (id TEXT, order_id INT, amount REAL, charged_at TEXT);
INSERT INTO charges VALUES
    ('ch_8213', 4417, 84.95, '2026-03-02 09:14:07'), ('ch_8214', 4417, 84.95, '2026-03-02 09:14:09')
"""
QUERY = "SELECT id, amount, charged_at\nFROM charges WHERE order_id = 4417"


@tool(approval=True)
def refund(charge: str, amount: Decimal, reason: str) -> str:
    """Pay a charge back."""
    return f"Refunded {amount}."


@tool(repeatable=True)
async def track_parcel(order: int) -> dict:
    """Where an order's parcel is."""
    await asyncio.sleep(0.9)
    return {"status": "held at depot", "reason": "address incomplete"}


@tool(repeatable=True)
async def delivery_address(order: int) -> str:
    """The address on an order."""
    await asyncio.sleep(0.4)
    return "Unit 12, Dock Road"


@tool
async def rebook_delivery(order: int, address: str) -> str:
    """Ask the carrier to try again."""
    await asyncio.sleep(0.6)
    return "Booked for tomorrow."


def paced(*replies):
    """A model that takes so many seconds over each reply."""
    script = iter(replies)

    async def reply(_):
        seconds, said = next(script)
        await asyncio.sleep(seconds)
        return said

    return ScriptedModel(reply)


def calling(thought, *calls):
    return Say(thought=thought, calls=[Call(name, arguments) for name, arguments in calls])


def support_desk(folder):
    with closing(sqlite3.connect(folder / "shop.db")) as shop:
        shop.executescript(CHARGES)
    order = {"order": 4417}
    duplicate = {"charge": "ch_8214", "amount": "84.95", "reason": "Duplicate of ch_8213"}
    billing = paced(
        (0.7, calling("First, how are charges stored?", ("sql_schema", {"tables": ["charges"]}))),
        (1.0, calling("List every charge on this order.", ("sql_query", {"query": QUERY}))),
        (1.4, calling("Equal charges, two seconds apart: refund one.", ("refund", duplicate))),
        (0.6, "The second charge is refunded."),
    )
    lookups = ("track_parcel", order), ("delivery_address", order)
    rebook = "rebook_delivery", order | {"address": "Unit 12, Dock Road"}
    shipping = paced(
        (0.8, calling("Find the parcel, and check its address.", *lookups)),
        (0.9, calling("The carrier lacked the unit number.", rebook)),
        (0.7, "The parcel was held at the depot. It is rebooked for tomorrow."),
    )
    workers = [
        Agent(billing, name="billing", tools=[SQLToolkit(f"sqlite:///{folder}/shop.db"), refund]),
        Agent(shipping, name="shipping", tools=[track_parcel, delivery_address, rebook_delivery]),
    ]
    assignments = [
        {"worker": "billing", "task": "Check order 4417 for a double charge"},
        {"worker": "shipping", "task": "Find out why order 4417 is late"},
    ]
    router = paced(
        (0.9, {"assignments": assignments}),
        (0.8, "We have refunded the second charge, and your parcel will arrive tomorrow."),
    )
    return Agent(router, name="support", engine=Supervisor(workers))


def main():
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        desk = support_desk(Path(folder))
        run = desk.run_sync(TASK, thread="ticket-2093")
        with serving(Server(desk, token=TOKEN)) as url:
            page = browser.new_page(viewport={"width": 1280, "height": 720})
            page.goto(f"{url}/?token={TOKEN}#/run?id={run.run_id}")
            row(page, "sql_query").click()
            page.get_by_role("cell", name="ch_8214").wait_for()
            page.screenshot(path=IMAGE)
            page.close()


if __name__ == "__main__":
    main()
