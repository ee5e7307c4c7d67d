"""`/v1/chat/completions` of `ponder serve` on SQLite, in front of a scripted model's HTTP API.

    python benchmarks/protocols.py [first_token] [streams]

The server has a process of its own. The model and the clients share this one, and so one clock.
"""

import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
from aiohttp import web
from measures import chosen

TOKEN = "benchmark"
THINKING = 0.05  # seconds before the model's first token
ROUNDS, WARM_UP = 200, 10

AGENT = """
from ponder import Agent
from ponder.models import OpenAIChat

agent = Agent(OpenAIChat("scripted", base_url="{url}/v1"))
"""

first_written: dict[str, float] = {}


def words(task: str) -> list[str]:
    """The reply to the task "NAME COUNT SECONDS": that many words, at that interval."""
    name, count, _ = task.split()
    return [" " * bool(number) + f"{name}-{number}" for number in range(int(count))]


async def model(request: web.Request) -> web.StreamResponse:
    task = (await request.json())["messages"][-1]["content"]
    reply = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await reply.prepare(request)

    async def send(delta: dict, finish_reason: str | None = None) -> None:
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
        await reply.write(f"data: {json.dumps(chunk)}\n\n".encode())

    await asyncio.sleep(THINKING)
    first_written[task] = time.perf_counter()
    for word in words(task):
        await send({"content": word})
        await asyncio.sleep(float(task.split()[2]))
    await send({}, "stop")
    await reply.write(b"data: [DONE]\n\n")
    return reply


async def ask(api: aiohttp.ClientSession, url: str, *said: str) -> tuple[str, float, float]:
    """The reply, and the seconds until its first token: from the request, and from the model."""
    messages = [{"role": ("user", "assistant")[i % 2], "content": s} for i, s in enumerate(said)]
    body = {"model": "agent", "messages": messages, "stream": True}
    text, began, first = "", time.perf_counter(), 0.0
    async with api.post(f"{url}/v1/chat/completions", json=body) as reply:
        async for data in reply.content:
            if data.startswith(b"data: {"):
                text += json.loads(data[6:])["choices"][0]["delta"].get("content", "")
                first = first or (time.perf_counter() if text else 0.0)
    return text, first - began, first - first_written[said[-1]]


async def first_token(api: aiohttp.ClientSession, direct: str, ponder: str) -> None:
    """Each task goes to the model itself, and then through the server."""
    heading("turn", "the model alone", "added from the request on", "added from the model on")
    rows: dict[str, list[tuple[float, float, float]]] = {"first": [], "second": []}
    for number in range(WARM_UP + ROUNDS):
        said: list[str] = []
        for turn, times in rows.items():
            said.append(f"{turn}{number} 3 0")
            _, alone, _ = await ask(api, direct, *said)
            text, whole, relayed = await ask(api, ponder, *said)
            times.append((alone, whole - alone, relayed))
            said.append(text)
    for turn, times in rows.items():
        line(turn, *map(spread, zip(*times[WARM_UP:], strict=True)))


async def streams(api: aiohttp.ClientSession, direct: str, ponder: str, clients: int = 200) -> None:
    """Replies of 200 tokens, 20 a second, all at once."""
    heading("streams", "tokens due", "replies that differ", "first token, from the model on", "all")
    tasks, began = [f"client{number} 200 0.05" for number in range(clients)], time.perf_counter()
    replies = await asyncio.gather(*(ask(api, ponder, task) for task in tasks))
    due = [words(task) for task in tasks]
    wrong = sum(got[0] != "".join(each) for got, each in zip(replies, due, strict=True))
    delays, seconds = [relayed for *_, relayed in replies], time.perf_counter() - began
    line(clients, f"{sum(map(len, due)):,}", wrong, spread(delays), f"{seconds:.1f} s")


@asynccontextmanager
async def served(folder: Path) -> AsyncIterator[tuple[aiohttp.ClientSession, str, str]]:
    """A client, the model's URL and the server's."""
    app = web.Application()
    app.router.add_post("/v1/chat/completions", model)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    direct = f"http://127.0.0.1:{runner.addresses[0][1]}"
    (folder / "relay.py").write_text(AGENT.format(url=direct))
    options = ["--agent", "relay.py", "--store", "runs.db", "--port", "0", "--token", TOKEN]
    server = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "ponder", "serve", *options), cwd=folder, stdout=subprocess.PIPE
    )
    try:
        url = (await server.stdout.readline()).decode().partition("/?")[0]
        async with aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {TOKEN}"},
            connector=aiohttp.TCPConnector(limit=0),
            raise_for_status=True,
        ) as api:
            await ask(api, url, "warm 1 0")
            yield api, direct, url
    finally:
        server.terminate()
        await server.wait()
        await runner.cleanup()


def spread(seconds: list[float]) -> str:
    centiles = statistics.quantiles(seconds, n=100)
    return f"{centiles[49] * 1000:.1f} ms (95th percentile {centiles[94] * 1000:.1f})"


def heading(*columns: str) -> None:
    print()
    line(*columns)
    print("|---" * len(columns) + "|")


def line(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


MEASURES = {measure.__name__: measure for measure in (first_token, streams)}


async def measure(name: str, folder: Path) -> None:
    async with served(folder) as parts:
        await MEASURES[name](*parts)


if __name__ == "__main__":
    for chosen_name in chosen(MEASURES, __doc__):
        with tempfile.TemporaryDirectory() as temporary:
            asyncio.run(measure(chosen_name, Path(temporary)))
