"""What the worker processes serve. Each side effect is a line in a ledger that they all share."""

import asyncio
import os
import random
from pathlib import Path

from ponder import Agent, Call, ToolContext, tool
from ponder.engines import ReAct
from ponder.stores import PostgresStore
from ponder.testing import ScriptedModel

ACTIONS = ("reserve", "charge", "ship")


class Ledger:
    def __init__(self, folder="."):
        self._path = Path(folder, "ledger")
        self._path.touch()
        self.gate = Path(folder, "gate")

    def write(self, effect):
        with self._path.open("a") as file:
            file.write(f"{os.getpid()}:{effect}\n")

    def entries(self):
        """Each effect, after the id of the process that did it."""
        lines = self._path.read_text().split("\n")[:-1]
        return [(int(pid), effect) for pid, effect in (line.split(":") for line in lines)]

    def effects(self):
        return [effect for _, effect in self.entries()]


@tool(approval=lambda action, order: action == "charge" and order.endswith("0"))
async def do(ctx: ToolContext[Ledger], action: str, order: str) -> str:
    """Take an order one step on."""
    await asyncio.sleep(random.uniform(0, 0.05))  # so that a kill can come before, or after
    ctx.deps.write(f"{action} {order}")
    await asyncio.sleep(random.uniform(0, 0.05))
    while order == "gated" and not ctx.deps.gate.exists():
        await asyncio.sleep(0.02)
    return action


async def reply(request):
    await asyncio.sleep(random.uniform(0, 0.05))
    order = next(m.content for m in request.messages if m.role == "user")
    done = [m.content for m in request.messages if m.role == "tool"]
    if len(done) < len(ACTIONS):
        return Call("do", {"action": ACTIONS[len(done)], "order": order})
    return " ".join(done)


async def clerk(run):
    """An order called "later" first sleeps, which takes a timer in Temporal."""
    if run.task == "later":
        await run.sleep(3)
    return await ReAct()(run)


agent = Agent(ScriptedModel(reply), tools=[do], engine=clerk, name="warehouse")


def with_short_leases():
    return agent.replace(store=PostgresStore(os.environ["PONDER_STORE"], lease_seconds=6))
