"""Pools, proxies, cancelling and taking turns."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from support.asking import ask
from support.wire import Reply, error

from ponder import Message
from ponder.core.model import Request
from ponder.models import OpenAIChat


async def test_a_connection_is_used_again(connect, adapter, wire, stream, monkeypatch):
    monkeypatch.setattr("ponder.models.connections.LINGER", 60)
    wire.script(*[Reply("Hi.")] * 3)
    for _ in range(3):
        await ask(connect(adapter, stream=stream))
    assert len({request.port for request in wire.requests}) == 1


async def test_there_is_no_cap_on_connections(connect, wire):
    everyone = threading.Barrier(130, timeout=60)
    wire.oracle = None
    wire.script(*[Reply("Hi.", wait=everyone.wait)] * 130)
    model = connect()
    assert len(await asyncio.gather(*(ask(model) for _ in range(130)))) == 130


def test_a_model_outlives_its_loops_without_a_warning(wire):
    wire.script(*[Reply("Hi.")] * 3)
    code = f"""if True:
        import asyncio, gc
        from ponder.core.messages import Message
        from ponder.core.model import Request
        from ponder.models import OpenAIChat
        model = OpenAIChat("m", base_url={wire.url!r})
        for _ in range(3):
            print(asyncio.run(model.complete(Request([Message("user", "Hi")]))).message.content)
            gc.collect()"""
    ran = subprocess.run([sys.executable, "-Werror", "-c", code], capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("Hi.\n" * 3, "")


async def test_cancelling_hangs_up(connect, adapter, wire):
    wire.script(Reply("Hello there.", fault="stalls"))
    begun = asyncio.Event()
    task = asyncio.create_task(ask(connect(adapter), heard=lambda *_: begun.set()))
    await begun.wait()
    task.cancel()
    await asyncio.wait([task])
    assert await asyncio.to_thread(wire.hung_up.wait, 30)
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_the_proxy_variables_apply_except_on_loopback(connect, wire, monkeypatch):
    monkeypatch.setenv("http_proxy", wire.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "other.invalid")
    wire.script(Reply("Hi."), Reply("Hi."))
    await ask(OpenAIChat("m", base_url="http://model.invalid/v1"))
    await ask(connect())
    paths = ["http://model.invalid/v1/chat/completions", "/v1/chat/completions"]
    assert [request.path for request in wire.requests] == paths


def test_concurrency_is_limited_across_loops(connect, wire):
    inside, peaks, pair = [], [], threading.Barrier(2, timeout=60)

    def visit():
        inside.append(None)
        pair.wait()
        time.sleep(0.01)
        peaks.append(len(inside))
        inside.pop()

    wire.script(*[Reply("Hi.", wait=visit)] * 8)
    model = connect(concurrency=2)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: asyncio.run(ask(model)), range(8)))
    assert max(peaks) == 2


async def test_a_caller_that_gives_up_frees_its_place(connect, wire):
    wire.script(Reply("Hello there.", fault="stalls"), Reply("Hi."))
    model, begun = connect(concurrency=1), asyncio.Event()
    tasks = [asyncio.create_task(ask(model, heard=lambda *_: begun.set())) for _ in range(4)]
    await begun.wait()
    for task in tasks[:3]:
        task.cancel()
    assert (await tasks[3]).message.content == "Hi."


async def test_requests_are_spaced_out(connect, wire):
    wire.script(*[Reply("Hi.")] * 4)
    model, start = connect(requests_per_minute=1200), time.monotonic()
    await asyncio.gather(*(ask(model) for _ in range(4)))
    assert all(request.at - start >= 0.049 * i for i, request in enumerate(wire.requests))


async def test_a_long_request_arrives_whole_also_when_it_is_sent_again(connect, wire, waits):
    texts = [f"{number} é " * 40 for number in range(999)]
    roles = ["user", "assistant"] * 500
    wire.script(error(503), Reply("Hi."))
    await connect().complete(Request([*map(Message, roles, texts)]))
    for request in wire.requests:
        assert [each["content"] for each in json.loads(request.raw)["messages"]] == texts
    assert len(wire.requests) == 2
