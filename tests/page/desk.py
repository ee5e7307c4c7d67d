"""A support desk whose model does what the first word of a message says."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from itertools import takewhile

from ponder import Agent, Call, ModelError, tool
from ponder.testing import ScriptedModel
from ponder.toolkits import ask_human

GATE = "|"


async def until(gate):
    while not gate.is_set():
        await asyncio.sleep(0.02)


def elsewhere(coroutine):
    """Run it in another thread, since this one has Playwright's event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Streaming(ScriptedModel):
    """It writes a word every `pace` seconds, and at a | it waits until `go_on` is set."""

    def __init__(self, script, pace=0.0):
        super().__init__(script)
        self.pace, self.go_on = pace, threading.Event()

    async def complete(self, request, on_delta=None):
        await asyncio.sleep(self.pace)
        completion = await super().complete(request)
        for word in completion.message.content.split(" "):
            if word == GATE:
                await until(self.go_on)
            if on_delta:
                on_delta("text", f"{word} ")
            await asyncio.sleep(self.pace)
        return completion


class Desk:
    """`paid` and `shipped` are what its tools did. A refund lasts until `bank` is set."""

    def __init__(self, store="memory", pace=0.0, name="desk"):
        self.paid, self.shipped, self.broken, self.stalls = [], [], True, False
        self.bank, self.workers = threading.Event(), None
        self.bank.set()
        self.model = Streaming(self._reply, pace)
        tools = [
            tool(self.refund, approval=True),
            tool(self.close_account, approval=True, approver="user"),
            tool(self.ship, timeout=0.05),
            tool(self.stock, repeatable=True),
            ask_human,
        ]
        self.agent = Agent(self.model, tools=tools, name=name, store=store)
        self.run = self.agent.run_sync

    def pending(self):
        return elsewhere(self.agent.pending())

    def run_many(self, tasks):
        async def all_at_once():
            await asyncio.gather(*map(self.agent.run, tasks))

        elsewhere(all_at_once())

    async def refund(self, order: int, amount: Decimal) -> str:
        """Pay back.

        Args:
            amount: In euros.
        """
        self.paid.append(amount)
        await until(self.bank)
        return f"Paid {amount}."

    async def close_account(self, reason: str) -> str:
        """Close the customer's account."""
        return "Closed."

    async def ship(self, order: int) -> str:
        """Send an order. The carrier takes it, and never says so."""
        self.shipped.append(order)
        await asyncio.Event().wait()

    async def stock(self, sku: str) -> int:
        """How many are in stock."""
        return 12

    def _reply(self, request):
        said = [each for each in request.messages if each.role == "user"]
        last = takewhile(lambda each: each.role == "tool", reversed(request.messages))
        if results := [each.content for each in last]:
            return f"{GATE} " * self.stalls + "Result: " + " ".join(reversed(results))
        command, _, rest = said[-1].content.partition(" ")
        match command:
            case "Refund":
                amounts = [word for word in rest.split() if word.isdigit()]
                return [Call("refund", {"order": 7, "amount": each}) for each in amounts]
            case "Close":
                return Call("close_account", {"reason": "Moving"})
            case "Ship":
                return Call("ship", {"order": 7})
            case "Count":
                return Call("stock", {"sku": "A1"})
            case "Ask":
                return Call("ask_human", {"question": "Which colour?", "options": ["Red"]})
            case "Say":
                return rest
            case "Fail" if self.broken:
                return ModelError("The key is wrong.")
        return f"Heard {len(said)}: {said[-1].content}"
