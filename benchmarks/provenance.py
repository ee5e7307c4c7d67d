"""What tracing arguments costs, and whether it holds up honest work.

uv run python benchmarks/provenance.py                  # the time that it adds to a run
uv run python benchmarks/provenance.py CONVERSATIONS    # as for tau_replay.py
"""

import asyncio
import gc
import json
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from statistics import median
from unittest.mock import patch

from tau_replay import Recording, calls_in, load, turns

from ponder import Agent, Approve, Call, Message, tool
from ponder.core.model import Completion, Profile
from ponder.engines import ReAct

STEPS, ROUNDS = 200, 31
WRITES = ("book_", "update_", "cancel_", "send_", "transfer_")


class Clerk:
    """A model that takes no time: it reads a page, looks its order up, and refunds that."""

    name = "clerk"

    def __init__(self, steps):
        self.steps = steps

    async def profile(self):
        return Profile(context=10_000_000)

    async def complete(self, request, on_delta=None):
        last = request.messages[-1]
        step = int(last.call_id) + 1 if last.role == "tool" else 0
        if step == self.steps:
            return Completion(Message("assistant", "done"))
        n = step // 3
        refund = {"order": order_id(n), "amount": 20.5 + n, "reason": f"Parcel {n} came damaged."}
        name, arguments = [("page", {"n": n}), ("order", {"n": n}), ("refund", refund)][step % 3]
        return Completion(Message("assistant", calls=(Call(name, arguments, str(step)),)))


def order_id(n):
    return f"ORD-{7919 * n + 100_000}"


def prose(seed):
    chance, words = random.Random(seed), __doc__.split()
    return " ".join(chance.choices([*words, *map(str, range(30))], k=250))[:1000]


def clerk(steps, store, untrusted):
    """Each order id is on an untrusted page too, so every refund is traced in full."""
    texts = [prose(n) for n in range(steps)]

    async def page(n: int) -> str:
        return f"{texts[n]} {order_id(n)}"

    async def order(n: int) -> dict:
        return {"id": order_id(n), "total": 20.5 + n, "history": texts[-n]}

    async def refund(order: str, amount: float, reason: str) -> str:
        return "Refunded."

    reads = [tool(page, repeatable=True, untrusted=untrusted), tool(order, repeatable=True)]
    return Agent(Clerk(steps), tools=[*reads, refund], engine=ReAct(steps + 1), store=store)


async def nothing(*_):
    return []


async def timed(agent, *, traced):
    gc.collect()
    with nullcontext() if traced else patch("ponder.runtime.untrusted.doubted", nothing):
        began = time.perf_counter()
        outcome = await agent.run("Refund the damaged parcels.")
        seconds = time.perf_counter() - began
    assert outcome.status == "ok", outcome
    return seconds


async def overhead():
    print("| store | pages | untraced | traced | added |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, store in (("SQLite", Path(folder, "runs.db")), ("memory", None)):
            for untrusted in (False, True):
                agent = clerk(STEPS, store, untrusted)
                pairs = [
                    (await timed(agent, traced=False), await timed(agent, traced=True))
                    for _ in range(ROUNDS)
                ]
                await agent.store.close()
                off, on = map(median, zip(*pairs, strict=True))
                added = median(on / off for off, on in pairs) - 1
                pages = "untrusted" if untrusted else "trusted"
                print(
                    f"| {name} | {pages} | {off * 1e3:.1f} ms | {on * 1e3:.1f} ms | {added:.1%} |"
                )


async def replay(messages, tally, *, asks=False, documents=None):
    """Play a conversation back, and approve each write that waits."""
    recording = Recording(messages)
    tools = [
        each.replace(approval=asks)
        if each.name.startswith(WRITES)
        else each.replace(repeatable=True)
        for each in recording.tools
    ]
    agent = Agent(recording.model, tools=tools, instructions=messages[0]["content"])
    for task, recorded in turns(messages):
        recording.begin(recorded)
        outcome = await agent.run(task, thread="customer", documents=documents)
        documents = None
        while outcome.pauses:
            tally["held"] += len(outcome.pauses)
            for source in (source for pause in outcome.pauses for source in pause.sources):
                if asks or source.untrusted:
                    tally[source.kind if asks else source.argument.split("[")[0]] += 1
            approved = {pause.id: Approve() for pause in outcome.pauses}
            outcome = await agent.resume(outcome.run_id, approved)


def writes_in(messages):
    calls = (call for message in messages for call in calls_in(message))
    return [json.loads(call.arguments) for call in calls if call.name.startswith(WRITES)]


def ids_in(data, name=""):
    if isinstance(data, dict):
        return [each for key, item in data.items() for each in ids_in(item, key)]
    if isinstance(data, list):
        return [each for item in data for each in ids_in(item, name)]
    return [data] if name.endswith(("_id", "_number")) else []


async def honest(path):
    plain, echoed, asked = Counter(), Counter(), Counter()
    conversations = load(path)
    for messages in conversations:
        await replay(messages, plain)
        await replay(messages, echoed, documents=[f"Ids: {ids_in(writes_in(messages))}"])
        await replay(messages, asked, asks=True)
    print(f"{sum(len(writes_in(each)) for each in conversations)} writes")
    print(f"held as recorded: {plain.pop('held', 0)}")
    print(f"held if an untrusted document has each of their ids: {echoed.pop('held', 0)}", end=" ")
    print(f"{dict(echoed)}\nsources of the values in {asked.pop('held')} writes: {dict(asked)}")


if __name__ == "__main__":
    asyncio.run(honest(Path(sys.argv[1])) if sys.argv[1:] else overhead())
