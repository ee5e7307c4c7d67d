"""How the time of `check` grows with the number of open runs. Prints a Markdown table.

    python benchmarks/open_runs.py

Each run is in SQLite, has made five tool calls, and waits for the approval of a sixth. One in ten
waits on a tool that the new code has changed, so it breaks.
"""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ponder import Agent, Call, tool
from ponder.core.model import Request
from ponder.stores import SQLiteStore
from ponder.testing import ScriptedModel

SIZES = (100, 1000)
REPEATS = 7


@tool(repeatable=True)
async def find_order(order: int) -> str:
    """Look up an order."""
    return f"Order {order}: one kettle, delivered on Monday. " * 10


@tool(approval=True)
async def refund(order: int) -> None:
    """Refund an order."""


@tool(approval=True)
async def replace_item(order: int) -> None:
    """Send a replacement."""


@tool(name="replace_item", approval=True)
async def replace_to_address(order: int, address: str) -> None:
    """Send a replacement."""


def reply(request: Request) -> Call:
    order = int(next(m.content for m in request.messages if m.role == "user").split()[-1])
    if (made := sum(m.role == "tool" for m in request.messages)) < 5:
        return Call("find_order", {"order": order + made})
    return Call("refund" if order % 10 else "replace_item", {"order": order})


old = Agent(ScriptedModel(reply), tools=[find_order, refund, replace_item])
new = old.replace(tools=[find_order, refund, replace_to_address])


async def fill(path: Path, size: int) -> None:
    store = SQLiteStore(path)
    agent = old.replace(model=ScriptedModel(reply), store=store)
    for order in range(size):
        assert (await agent.run(f"Sort out order {order}")).status == "paused"
    await store.close()


async def in_process(path: Path, size: int) -> float:
    began = time.perf_counter()
    found = await new.replace(store=path).check()
    seconds = time.perf_counter() - began
    assert (len(found), sum(not each.ok for each in found)) == (size, size // 10)
    return seconds


def as_command(path: Path, size: int) -> float:
    command = [sys.executable, "-m", "ponder", "check", "--agent", f"{__file__}:new"]
    began = time.perf_counter()
    done = subprocess.run([*command, "--store", path], capture_output=True, text=True, check=False)
    assert done.stdout.endswith(f"{size // 10} will break.\n"), done.stderr
    return time.perf_counter() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = {size: Path(folder, f"{size}.db") for size in SIZES}
        for size, path in paths.items():
            asyncio.run(fill(path, size))
        print(f"| | {SIZES[0]:,} runs | {SIZES[1]:,} runs | ratio |\n|---|---|---|---|")
        ways = {
            "`agent.check()`": lambda path, size: asyncio.run(in_process(path, size)),
            "`ponder check`": as_command,
        }
        for name, measure in ways.items():
            # In turns, so that a change in the machine's load falls on both sizes.
            rounds = [[measure(paths[size], size) for size in SIZES] for _ in range(REPEATS)]
            small, large = map(statistics.median, zip(*rounds, strict=True))
            print(f"| {name} | {small:.2f} s | {large:.2f} s | {large / small:.1f} |")


if __name__ == "__main__":
    main()
