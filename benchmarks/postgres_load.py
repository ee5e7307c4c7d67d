"""What a step asks of PostgreSQL, for sizing one. Prints a Markdown table.

    python benchmarks/postgres_load.py URL

Give it an empty database on a server of this machine that has nothing else to do: it reads the
server's CPU time from /proc, and the size of the log from the whole cluster.
"""

import argparse
import asyncio
import os
import time
from pathlib import Path

import psycopg
from peers import compare
from scale import Counter, lookup

from ponder import Agent, tool
from ponder.engines import ReAct

STEPS, RUNS, ROUNDS = 10, 200, 3
FIGURES = ("commits", "appends", "rows", "log_kb", "table_kb", "server_cpu_ms", "steps_s")

TOTALS = """
SELECT (SELECT count(DISTINCT (run, xmin::text)) FROM ponder_records),
    (SELECT count(*) FROM ponder_records),
    pg_total_relation_size('ponder_records') + pg_total_relation_size('ponder_runs')
"""


def counters(server: psycopg.Connection) -> dict[str, float]:
    ticks = 0
    for (pid,) in server.execute("SELECT pid FROM pg_stat_activity").fetchall():
        ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15]))
    commits, log = server.execute(
        "SELECT txid_snapshot_xmax(txid_current_snapshot()), pg_current_wal_lsn() - '0/0'"
    ).fetchone()
    return {
        "commits": commits,
        "log_kb": float(log) / 1024,
        "server_cpu_ms": 1000 * ticks / os.sysconf("SC_CLK_TCK"),
    }


def totals(server: psycopg.Connection) -> dict[str, float]:
    appends, rows, size = server.execute(TOTALS).fetchone()
    return {"appends": appends, "rows": rows, "table_kb": size / 1024}


async def sample(agent: Agent, server: psycopg.Connection, at_once: int) -> compare.Sample:
    """Every figure but the rate is for one step: a model call and a tool call."""

    async def lane() -> None:
        for _ in range(RUNS // at_once):
            assert (await agent.run("Count.")).output == "done"

    await agent.run("Connect.")
    before, began = totals(server) | counters(server), time.perf_counter()
    await asyncio.gather(*(lane() for _ in range(at_once)))
    seconds, after = time.perf_counter() - began, counters(server) | totals(server)
    steps = RUNS * STEPS
    return {name: (after[name] - before[name]) / steps for name in after} | {
        "steps_s": steps / seconds
    }


async def measure(url: str) -> None:
    rows = {}
    with psycopg.connect(url, autocommit=True) as server:
        for name, repeatable in (("side effect", False), ("repeatable", True)):
            tools = [tool(lookup, repeatable=repeatable)]
            agent = Agent(Counter(STEPS), tools=tools, engine=ReAct(STEPS + 1), store=url)
            for at_once in (1, 100):
                samples = [await sample(agent, server, at_once) for _ in range(ROUNDS)]
                rows[f"{name}, {at_once} at once"] = samples
    compare.print_table("per step", FIGURES, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    asyncio.run(measure(parser.parse_args().url))
