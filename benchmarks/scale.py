"""Ponder alone, at sizes that the peers are not run at. Prints a Markdown table for each measure.

    python benchmarks/scale.py [resume] [concurrent] [sequential]

Each measure has a process of its own, so that one's memory does not count for the next.
"""

import asyncio
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from measures import chosen
from peers import compare
from peers.drivers.harness import peak_rss_mb

from ponder import Agent, Approve, Call, Message, tool
from ponder.core.model import Completion, OnDelta, Profile, Request
from ponder.engines import ReAct

ROUNDS = 3


class Counter:
    """A model that takes no time and keeps nothing: it looks up `steps` keys, then answers."""

    name = "counter"

    def __init__(self, steps: int) -> None:
        self.steps = steps

    async def profile(self) -> Profile:
        return Profile()

    async def complete(self, request: Request, on_delta: OnDelta | None = None) -> Completion:
        last = request.messages[-1]
        key = int(last.call_id) + 1 if last.role == "tool" else 1
        if key > self.steps:
            return Completion(Message("assistant", "done"))
        return Completion(Message("assistant", calls=(Call("lookup", {"key": key}, str(key)),)))


async def lookup(key: int) -> str:
    """Look up a key."""
    return str(key).ljust(1024, "x")


async def resume(steps: int = 2000) -> None:
    """The run's last call waits for approval, in SQLite. Resuming reads, replays and ends it."""
    gated, samples = tool(lookup, approval=lambda key: key == steps), []
    with tempfile.TemporaryDirectory() as folder:
        for number in range(ROUNDS):
            path = Path(folder, f"{number}.db")
            agent = Agent(Counter(steps), tools=[gated], engine=ReAct(steps + 1), store=path)
            (pause,) = (await agent.run("Count.")).pauses
            await agent.store.close()
            began = time.perf_counter()
            outcome = await agent.resume(pause.run_id, {pause.id: Approve()})
            resumed = time.perf_counter()
            assert (outcome.output, len(outcome.results("lookup"))) == ("done", steps)
            samples.append({"resume_s": resumed - began, "trace_s": time.perf_counter() - resumed})
            await agent.store.close()
    compare.print_table("resume", ("resume_s", "trace_s"), {f"{steps:,} steps": samples})


async def concurrent(runs: int = 5000) -> None:
    """The peers' workload of this name, with ten times the runs. Each needs a socket."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(2 * runs, most), most))
    python, figures = Path(sys.executable), compare.WORKLOADS["concurrent"].figures
    rows = {}
    with compare.server() as port:
        for name, driver, durable in (
            ("aiohttp loop", compare.HERE / "drivers/raw_aiohttp.py", False),
            ("Ponder", compare.HERE.parent / "driver.py", False),
            ("Ponder on SQLite", compare.HERE.parent / "driver.py", True),
        ):
            load = compare.Workload(figures, 5, runs, delay_ms=50, concurrent=True, durable=durable)
            rows[name] = [compare.sample(compare.Entrant(python, driver), load, port, 600)]
    compare.print_table(f"{runs:,} concurrent runs", figures, rows)


async def sequential(runs: int = 50_000) -> None:
    """One agent with no store given. Every other run has a thread, and so is kept."""
    agent, rows = Agent(Counter(1), tools=[lookup]), {}
    for number in range(1, runs + 1):
        outcome = await agent.run("Count.", thread=str(number) if number % 2 else None)
        assert outcome.results("lookup") == [await lookup(1)]
        if number in (runs // 50, runs // 10, runs // 2, runs):
            rows[f"{number:,}"] = [{"peak_rss_mb": peak_rss_mb()}]
    compare.print_table("sequential runs so far", ("peak_rss_mb",), rows)


MEASURES = {measure.__name__: measure for measure in (resume, concurrent, sequential)}


def take(name: str) -> None:
    asyncio.run(MEASURES[name]())


def main() -> None:
    names = chosen(MEASURES, __doc__)
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as processes:
        list(processes.map(take, names))


if __name__ == "__main__":
    main()
