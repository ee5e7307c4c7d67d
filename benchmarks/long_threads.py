"""What a turn costs late in a long thread, beside an early one. Prints Markdown tables.

    python benchmarks/long_threads.py [large] [small]

A support chat on SQLite, with a model behind loopback HTTP in a process of its own. Of every five
turns, one looks up an order and one makes a refund. The time is the CPU time of Ponder's process,
in all its threads, so the model's own and the waits for the disk are left out.
"""

import asyncio
import json
import re
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import Process
from pathlib import Path
from typing import Any

from measures import chosen

from ponder import Agent, tool
from ponder.models import OpenAIChat
from ponder.stores import SQLiteStore

WINDOWS = {"large": 128_000, "small": 8_000}
EARLY, LATE = 10, 1000
THREADS = 5  # each figure for one turn is the median of this many threads
STRETCH = 250  # turns up to the late one, which hold a summary in either window

SAYS = [
    "Please refund order {n}, because the kettle arrived with a crack in its lid.",
    "Thanks. How long does it usually take until the money is back on my card?",
    "Where is order {n}? It was meant to be here yesterday, and I have heard nothing.",
    "Can I still change the delivery address? I will be at my office all of next week.",
    "One more thing: does the warranty cover the filter, or only the machine itself?",
]
ANSWER = (
    "Thank you for letting me know. I have checked that for you, and it is all in hand. It usually "
    "takes three to five working days, and you will get an email when it is done."
)
SUMMARY = "The customer has asked about several orders, and had refunds for damaged kettles. " * 12


@tool(repeatable=True)
async def find_order(order: int) -> dict[str, Any]:
    """Look up an order."""
    return {"order": order, "status": "in transit", "carrier": "DHL", "items": ["kettle", "filter"]}


async def refund(order: int, reason: str) -> str:
    """Refund an order."""
    return f"Refunded 49.90 EUR. Receipt RF-{order}."


class Provider(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        last = request["messages"][-1]
        message: dict[str, Any] = {"content": ANSWER if "tools" in request else SUMMARY}
        asked = re.match(r"(Please refund|Where is) order (\d+)", last["content"])
        if asked and last["role"] == "user":
            name, arguments = "find_order", dict[str, Any](order=int(asked[2]))
            if "refund" in asked[1]:
                name, arguments["reason"] = "refund", "cracked lid"
            function = {"name": name, "arguments": json.dumps(arguments)}
            message = {"tool_calls": [{"id": f"call_{asked[2]}", "function": function}]}
        usage = {"prompt_tokens": 1, "completion_tokens": 1}
        reply = {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def provider() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        process = Process(target=server.serve_forever, daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            process.terminate()


class CountingStore(SQLiteStore):
    """Counts the calls that read, and the rows that they return."""

    reads = rows = 0


def _counted(name: str) -> Any:
    async def method(store: CountingStore, *arguments: Any, **options: Any) -> Any:
        found = await getattr(SQLiteStore, name)(store, *arguments, **options)
        store.reads += 1
        if name == "read_many":
            store.rows += sum(map(len, found.values()))
        else:
            store.rows += len(found) if isinstance(found, list | dict) else 1
        return found

    return method


for _name in ("info", "read", "read_many", "runs", "threads", "count", "items"):
    setattr(CountingStore, _name, _counted(_name))


@dataclass
class Cost:
    ms: float
    reads: float
    rows: float
    summaries: int = 0

    @classmethod
    def of(cls, costs: Sequence["Cost"], average: Any) -> "Cost":
        columns = zip(*((each.ms, each.reads, each.rows) for each in costs), strict=True)
        return cls(*map(average, columns))


class Desk:
    def __init__(self, url: str, window: int, path: Path) -> None:
        self.store = CountingStore(path)
        model = OpenAIChat("desk", base_url=url, api_key="-", context=window, tool_calls="native")
        self.agent = Agent(model, engine="functions", tools=[find_order, refund], store=self.store)

    async def turn(self, user: str, number: int) -> Cost:
        store, text = self.store, SAYS[number % len(SAYS)].format(n=10_000 + number)
        store.reads = store.rows = 0
        began = time.process_time()
        outcome = await self.agent.run(text, thread="main", user=user)
        cost = Cost(1000 * (time.process_time() - began), store.reads, store.rows)
        assert outcome.status == "ok", outcome.error
        cost.summaries = sum(call.stage == "summary" for call in outcome.model_calls)
        return cost


async def measure(url: str, window: int, path: Path) -> None:
    desk, late, early = Desk(url, window, path), dict[int, list[Cost]](), dict[int, list[Cost]]()
    for number in range(1, LATE + 1):
        for thread in range(THREADS):
            late.setdefault(number, []).append(await desk.turn(f"long {thread}", number))
            # Short threads run beside the long ones, so that both meet the same load.
            if number > LATE - STRETCH:
                batch, turn = divmod(number - 1, EARLY)
                cost = await desk.turn(f"short {thread} {batch}", turn + 1)
                early.setdefault(turn + 1, []).append(cost)

    def stretch(costs: dict[int, list[Cost]], last: int, length: int) -> list[Cost]:
        return [each for number in range(last - length + 1, last + 1) for each in costs[number]]

    async def first_met(user: str, number: int) -> Cost:
        other = Desk(url, window, path)  # another store object shares no histories with this one
        await other.turn(f"before {user}", 1)  # it opens its connections
        cost = await other.turn(user, number)
        await other.store.close()
        return cost

    batch, median, mean = (LATE - 1) // EARLY, statistics.median, statistics.mean
    tenth, whole = Cost.of(early[EARLY], median), stretch(late, LATE, STRETCH)
    fullest = max(range(LATE - STRETCH + 5, LATE + 1, 5), key=lambda n: Cost.of(late[n], median).ms)
    cold = [
        Cost.of([await first_met(user.format(n), number) for n in range(THREADS)], median)
        for user, number in ((f"short {{}} {batch}", EARLY + 1), ("long {}", LATE + 1))
    ]
    summaries = sum(each.summaries for each in whole) // THREADS
    print(f"\nA window of {window:,} tokens. The stretch has {summaries} summaries.\n")
    print("| early turn, and late turn | CPU, ms | store reads | rows read |\n|---|---|---|---|")
    row(f"{EARLY} and {LATE:,}", tenth, Cost.of(late[LATE], median))
    row(f"{EARLY} and the slowest of its kind, {fullest}", tenth, Cost.of(late[fullest], median))
    means = Cost.of(stretch(early, EARLY, len(SAYS)), mean), Cost.of(whole, mean)
    row(f"mean of 6 to {EARLY}, and of {LATE - STRETCH + 1} to {LATE:,}", *means)
    row(f"{EARLY + 1} and {LATE + 1:,}, where the thread is new to the process", *cold)
    await desk.store.close()


def row(name: str, early: Cost, late: Cost) -> None:
    pairs = ((early.ms, late.ms), (early.reads, late.reads), (early.rows, late.rows))
    cells = (f"{round(a, 1):,g} → {round(b, 1):,g} ({b / a:.1f}x)" for a, b in pairs)
    print(f"| {name} | {' | '.join(cells)} |")


def main() -> None:
    names = chosen(WINDOWS, __doc__)
    with provider() as url, tempfile.TemporaryDirectory() as folder:
        for name in names:
            asyncio.run(measure(url, WINDOWS[name], Path(folder, f"{name}.db")))


if __name__ == "__main__":
    main()
