"""The time to recall one user's facts, as the store grows.

    python benchmarks/recall.py

It fills three SQLite stores with made-up facts, and takes turns among them, so that the ratios
hold on a busy machine. Each query is for another user, and nothing is cached.
"""

import asyncio
import random
import statistics
import tempfile
import time
from pathlib import Path

from ponder import Agent, Call
from ponder.packs import Remember
from ponder.stores import MemoryStore
from ponder.testing import ScriptedModel

SIZES = [(100_000, 1000), (10_000, 100), (10_000, 1000)]  # facts, users
QUERIES = 300
MEMORY, SPACE = Remember(), "memory:remember"

rng = random.Random(0)
WORDS = ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(2000)]
WEIGHTS = [1 / rank for rank in range(1, len(WORDS) + 1)]  # as in real text, a few are common


def phrase(length):
    return " ".join(rng.choices(WORDS, WEIGHTS, k=length))


async def filled(path, facts, users):
    agent = Agent(store=path).use(MEMORY)
    for number in range(facts // users):  # so that a user's facts lie far apart in the file
        draft, writes = MemoryStore(), []  # a batch of plain writes fills the file much faster
        for user in (f"user {each}" for each in range(users)):
            await MEMORY.of(draft, user).set(f"topic {number}", phrase(8))
            ((key, item),) = (await draft.items(user, SPACE)).items()
            writes.append(agent.store.put(user, SPACE, key, item))
        await asyncio.gather(*writes)
    return agent


async def search(agent, user, query):
    await MEMORY.of(agent.store, user).search(query)


async def whole_run(agent, user, query):
    model = ScriptedModel([Call("recall", {"query": query}), "Done."])
    assert (await agent.run(query, user=user, model=model)).status == "ok"


async def main(folder):
    agents = [await filled(folder / f"{n}.db", *size) for n, size in enumerate(SIZES)]
    for work in search, whole_run:
        times = [[] for _ in agents]
        for number in range(QUERIES):
            query = phrase(4)
            for agent, (_, users), taken in zip(agents, SIZES, times, strict=True):
                began = time.perf_counter()
                await work(agent, f"user {number * 7 % users}", query)
                taken.append(time.perf_counter() - began)
        medians = [*map(statistics.median, times)]
        for (facts, users), median in zip(SIZES, medians, strict=True):
            ratio = f"the largest takes {medians[0] / median:.2f} times that"
            print(f"{work.__name__}: {facts} facts, {users} users: {median * 1e3:.2f} ms; {ratio}")
    for agent in agents:
        await agent.store.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        asyncio.run(main(Path(name)))
