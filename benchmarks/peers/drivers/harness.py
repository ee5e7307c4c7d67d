"""The command line, timing and JSON result line that all drivers share.

A driver calls ``main(build)``, where ``build(config)`` is an async context manager that yields
``run(prompt, run_id) -> answer``. By hand: ``python -m drivers.<peer> --port PORT``.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import resource
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

MODEL = "scripted"
LOOKUP_SCHEMA: Any = {
    "type": "function",
    "function": {
        "name": "lookup",
        "description": "Look up a key.",
        "parameters": {
            "type": "object",
            "properties": {"key": {"type": "string"}},
            "required": ["key"],
        },
    },
}


class Config(argparse.Namespace):
    """One measurement's settings, and the body of the ``lookup`` tool."""

    port: int
    steps: int
    width: int
    delay_ms: int
    result_bytes: int
    runs: int
    warmup: int
    concurrent: bool
    db: str | None
    option: list[str]
    tool_calls: int = 0

    @property
    def base_url(self) -> str:
        """The scripted server's address."""
        return f"http://127.0.0.1:{self.port}/v1"

    @property
    def max_turns(self) -> int:
        """A bound on model calls per run that the script never reaches."""
        return self.steps + 5

    def lookup(self, key: str) -> str:
        """Return the result the server expects for ``key``, padded to ``result_bytes``."""
        self.tool_calls += 1
        return f"value:{key};".ljust(self.result_bytes, "x")


Run = Callable[[str, str], Awaitable[str]]
Build = Callable[[Config], AbstractAsyncContextManager[Run]]


def openai_client(config: Config) -> Any:
    """Return an ``AsyncOpenAI`` client, on its aiohttp transport with ``--option aiohttp``."""
    import openai

    http_client = openai.DefaultAioHttpClient() if "aiohttp" in config.option else None
    return openai.AsyncOpenAI(base_url=config.base_url, max_retries=0, http_client=http_client)


def peak_rss_mb() -> float:
    """Return this process's peak resident memory (``ru_maxrss`` on Linux includes the parent's)."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    with Path("/proc/self/status").open() as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


async def measure(build: Build, config: Config) -> dict[str, float]:
    """Warm up with one-step runs, then time the requested runs and check their answers."""
    prompt = f"steps={config.steps} width={config.width} delay_ms={config.delay_ms}"
    async with build(config) as run:
        for i in range(config.warmup):
            await run("steps=1 width=1 delay_ms=0", f"warmup-{i}")
        config.tool_calls = 0
        wall, cpu = time.perf_counter(), time.process_time()
        if config.concurrent:
            answers = await asyncio.gather(*(run(prompt, f"run-{i}") for i in range(config.runs)))
        else:
            answers = [await run(prompt, f"run-{i}") for i in range(config.runs)]
        result = {
            "wall_s": time.perf_counter() - wall,
            "cpu_s": time.process_time() - cpu,
            "process_cpu_s": time.process_time(),
            "finished_at": time.time(),
            "peak_rss_mb": peak_rss_mb(),
        }
    if set(answers) != {"done"} or config.tool_calls != config.runs * config.steps * config.width:
        raise SystemExit(f"wrong outcome: answers {set(answers)}, {config.tool_calls} tool calls")
    return result


def main(build: Build) -> None:
    """Parse the common command line, measure, and print one JSON line."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    numbers = {"steps": 1, "width": 1, "delay-ms": 0, "result-bytes": 0, "runs": 1, "warmup": 0}
    for name, default in numbers.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--concurrent", action="store_true", help="start all runs at once")
    parser.add_argument("--db", help="persist every run to this SQLite file")
    parser.add_argument("--option", action="append", default=[], help="a driver-specific switch")
    config = parser.parse_args(namespace=Config())
    os.environ["OPENAI_BASE_URL"] = config.base_url
    print(json.dumps(asyncio.run(measure(build, config))), flush=True)
