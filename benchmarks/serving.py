"""`ponder serve` on SQLite, in a process of its own. Prints a Markdown table for each measure.

    python benchmarks/serving.py [streams] [long_run] [listing]

It needs the dev group, and for the page `chromium` on PATH.
"""

import asyncio
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import aiohttp
from measures import chosen
from playwright.async_api import Page, async_playwright

from ponder import Agent, Call, Limits, Message, tool
from ponder.core.model import Completion, OnDelta, Profile, Request
from ponder.engines import ReAct

TOKEN = "benchmark"
ROUNDS = 5
WORDS = ["Looking ", "up ", "the ", "next ", "key."]

WATCH_TASKS = """
window.longest = 0;
new PerformanceObserver((tasks) => {
    for (const task of tasks.getEntries()) longest = Math.max(longest, task.duration);
}).observe({ type: "longtask" });
"""


class Counter:
    """Given the task "20 0.5", it looks up 20 keys, and takes half a second over each reply."""

    name = "counter"

    async def profile(self) -> Profile:
        return Profile()

    async def complete(self, request: Request, on_delta: OnDelta | None = None) -> Completion:
        task = next(message for message in request.messages if message.role == "user")
        steps, seconds = map(float, task.content.split())
        last = request.messages[-1]
        key = int(last.call_id) + 1 if last.role == "tool" else 1
        for word in WORDS:
            await asyncio.sleep(seconds / len(WORDS))
            if on_delta:
                on_delta("text", word)
        calls = (Call("lookup", {"key": key}, str(key)),) if key <= steps else ()
        return Completion(Message("assistant", "".join(WORDS), calls=calls))


@tool(repeatable=True)
async def lookup(key: int) -> str:
    """Look up a key."""
    return str(key).ljust(1024, "x")


agent = Agent(Counter(), tools=[lookup], engine=ReAct(2001), limits=Limits())


async def streams(store: Path, clients: int = 200) -> None:
    """Runs of 20 steps, half a second each. Every other client hangs up after every 10 events."""
    heading("runs", "clients", "events due", "not as stored", "delay: median", "99th percentile")
    async with served(store) as (_, api):
        for runs in (1, clients):
            started = await asyncio.gather(*(start(api, "20 0.5") for _ in range(runs)))
            followed, delays = started * (clients // runs), []
            seen = await asyncio.gather(
                *(follow(api, run, delays, drop=n % 2 == 1) for n, run in enumerate(followed))
            )
            stored = {run: (await get(api, f"runs/{run}/events"))["events"] for run in started}
            due = [[event["id"] for event in stored[run]] for run in followed]
            wrong = sum(ids != expected for ids, expected in zip(seen, due, strict=True))
            centiles = statistics.quantiles(delays, n=100)
            line(
                runs, clients, f"{sum(map(len, due)):,}", wrong, ms(centiles[49]), ms(centiles[98])
            )


async def follow(
    api: aiohttp.ClientSession, run_id: str, delays: list[float], *, drop: bool
) -> list[int]:
    """The ids that a client gets. A delay is from a tool's return until its result arrives."""
    ids: list[int] = []
    while True:
        headers = {"Last-Event-ID": str(ids[-1] if ids else 0)}
        async with api.get(f"runs/{run_id}/stream", headers=headers) as reply:
            async for text in reply.content:
                data = json.loads(text[6:]) if text.startswith(b"data: ") else {}
                if data.get("type") == "tool_result":
                    delays.append(time.time() - data["time"] - data["seconds"])
                if "id" in data:
                    ids.append(data["id"])
                    if drop and len(ids) % 10 == 0:
                        break
            else:
                return ids


async def long_run(store: Path, steps: int = 2000) -> None:
    """A step is a model call and a tool call. Chromium reports only tasks of 50 ms or more."""
    run = await agent.replace(store=store).run(f"{steps} 0")
    assert len(run.results("lookup")) == steps
    shown, longest, inspected = [], [], []
    async with served(store) as (url, _), tab() as page:
        await page.add_init_script(WATCH_TASKS)
        for _ in range(ROUNDS):
            shown.append(await load(page, f"{url}/?token={TOKEN}#/run?id={run.run_id}", ".ending"))
            await page.keyboard.press("End")
            began = time.perf_counter()
            await page.keyboard.press("k")
            await page.locator(".request .message").first.wait_for()
            inspected.append(time.perf_counter() - began)
            longest.append(await page.evaluate("longest") / 1000)
    heading("steps", "shown after", "last request shown after", "longest task")
    line(f"{steps:,}", *(ms(statistics.median(of)) for of in (shown, inspected, longest)))


async def listing(store: Path, runs: int = 100_000) -> None:
    """One run in 100 is paused, and each thread has 10."""
    await fill(store, runs)
    heading(f"{runs:,} runs", "first time", "median")
    async with served(store) as (url, api), tab() as page:
        for path in (
            "runs",
            "runs?status=paused",
            "runs?thread=thread-7",
            "runs?agent=nobody",
            f"runs?offset={runs - 50}",
            "pauses",
        ):
            samples = []
            for _ in range(ROUNDS):
                began = time.perf_counter()
                await get(api, path)
                samples.append(time.perf_counter() - began)
            line(f"`{path}`", ms(samples[0]), ms(statistics.median(samples)))
        samples = []
        for _ in range(ROUNDS):
            samples.append(await load(page, f"{url}/?token={TOKEN}#/runs", ".runs"))
        line("the page, until its list shows", ms(samples[0]), ms(statistics.median(samples)))


async def fill(path: Path, runs: int) -> None:
    """With copies of two real runs, which is quicker than running each."""
    plain = agent.replace(store="memory")
    gated = plain.replace(tools=[tool(lookup.function, approval=True)])
    originals = []
    for each in (plain, gated):
        run_id = (await each.run("1 0")).run_id
        originals.append((await each.store.info(run_id), await each.store.read(run_id)))
    store = agent.replace(store=path).store
    lease = await store.lease("filling", lambda: None)

    async def copy(number: int) -> None:
        run, records = originals[number % 100 == 99]
        run = replace(run, run_id=f"run-{number}", thread=f"thread-{number // 10}")
        await lease.append(run, 0, records, sync=False)

    for first in range(0, runs, 1000):
        await asyncio.gather(*map(copy, range(first, min(first + 1000, runs))))
    await lease.release()
    await store.close()


@asynccontextmanager
async def served(store: Path) -> AsyncIterator[tuple[str, aiohttp.ClientSession]]:
    options = ["--agent", "serving", "--store", str(store), "--port", "0", "--token", TOKEN]
    server = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "ponder", "serve", *options),
        cwd=Path(__file__).parent,
        stdout=subprocess.PIPE,
    )
    try:
        url = (await server.stdout.readline()).decode().partition("/?")[0]
        async with aiohttp.ClientSession(
            f"{url}/api/",
            headers={"Authorization": f"Bearer {TOKEN}"},
            connector=aiohttp.TCPConnector(limit=0),
            raise_for_status=True,
        ) as api:
            await get(api, "info")
            yield url, api
    finally:
        server.terminate()
        await server.wait()


@asynccontextmanager
async def tab() -> AsyncIterator[Page]:
    path = shutil.which("chromium") or sys.exit("There is no chromium on PATH.")
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=[offline])
        async with browser:
            yield await browser.new_page()


async def load(page: Page, url: str, selector: str) -> float:
    """The seconds from a blank tab until `selector` shows."""
    await page.goto("about:blank")
    began = time.perf_counter()
    await page.goto(url)
    await page.locator(selector).wait_for()
    return time.perf_counter() - began


async def start(api: aiohttp.ClientSession, task: str) -> str:
    async with api.post("runs", json={"task": task}) as reply:
        return (await reply.json())["run_id"]


async def get(api: aiohttp.ClientSession, path: str) -> dict:
    async with api.get(path) as reply:
        return await reply.json()


def heading(*columns: str) -> None:
    print()
    line(*columns)
    print("|---" * len(columns) + "|")


def line(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def ms(seconds: float) -> str:
    return f"{seconds * 1000:,.0f} ms"


MEASURES = {measure.__name__: measure for measure in (streams, long_run, listing)}


def main() -> None:
    names = chosen(MEASURES, __doc__)
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(MEASURES[name](Path(folder, "runs.db")))


if __name__ == "__main__":
    main()
