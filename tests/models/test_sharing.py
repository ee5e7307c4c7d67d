"""What the calls to one model share: its back-off, and the encoded start of a conversation."""

import asyncio
import time
from collections import Counter
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from support.asking import STOCK, Heard, ask
from support.wire import Reply, error

from ponder import Agent, Call, Image, Message, ModelError
from ponder.core.model import Model, Request, convert_history
from ponder.models import Fallback, OpenAIChat
from ponder.testing import ScriptedModel


@asynccontextmanager
async def limited(rate, headers, latency=0):
    """A provider that accepts `rate` requests in each second. Yields its model and statuses."""
    accepted, statuses = Counter(), []

    async def handle(request):
        second = int(time.monotonic())
        accepted[second] += 1
        statuses.append(200 if accepted[second] <= rate else 429)
        if statuses[-1] == 429:
            return web.json_response({"error": {"message": "Wait."}}, status=429, headers=headers)
        await asyncio.sleep(latency)
        return web.json_response({"choices": [{"message": {"content": "Hi."}}]})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", handle)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    try:
        yield OpenAIChat("m", base_url=url, tool_calls="native"), statuses
    finally:
        await runner.cleanup()


@pytest.mark.slow
async def test_a_hundred_runs_get_through_a_rate_limit_of_a_quick_or_a_slow_provider():
    await asyncio.gather(burst({"retry-after": "1"}, latency=0), burst({}, latency=3))


async def burst(headers, latency):
    async with limited(20, headers, latency) as (model, statuses):
        agent = Agent(model)
        outcomes = await asyncio.gather(*(agent.run("Hi") for _ in range(100)))
    assert Counter(outcome.status for outcome in outcomes) == {"ok": 100}
    assert 429 in statuses


async def test_a_provider_that_refuses_everyone_uses_up_the_retries():
    async with limited(0, {"retry-after": "1"}) as (model, statuses):
        results = await asyncio.gather(*(ask(model) for _ in range(50)), return_exceptions=True)
    assert [result.status for result in results] == [429] * 50
    assert len(statuses) <= 50 * 3


async def test_a_new_call_waits_for_another_calls_back_off(connect, wire):
    wire.script(error(429, headers={"retry-after": "1"}), Reply("Hi."), Reply("Hi."))
    model = connect(concurrency=1)
    await asyncio.gather(ask(model), ask(model))
    refused, *later = wire.requests
    assert all(request.at >= refused.at + 0.99 for request in later)


def conversation():
    messages = [Message("system", "Be brief."), Message("user", "Go")]
    for n in range(9):
        images = (Image(b"pixels"),) if n % 3 == 0 else ()
        messages += [
            Message("assistant", calls=(Call("stock", {"sku": n}, f"c{n}"),)),
            Message("tool", str(n), call_id=f"c{n}", tool="stock", images=images),
        ]
        if n % 4 == 0:
            messages += [Message("assistant", "" if n else "So."), Message("user", "More")]
    return messages


async def test_a_request_is_the_same_whatever_was_sent_before(connect, adapter, wire):
    model, kept = connect(adapter), conversation()
    ends = [i + 1 for i, message in enumerate(kept) if message.role in ("tool", "user")]

    def views(messages):
        edited = [messages[0], Message("user", "Stop"), *messages[2:]]
        return [*(messages[:end] for end in ends), edited, messages[:2] + messages[6:], messages]

    for index, view in enumerate(views(kept)):
        wire.script(Reply("Hi."), Reply("Hi."))
        await model.complete(Request(view, [STOCK]))
        await model.complete(Request(views(conversation())[index], [STOCK]))
        assert wire.requests[-2].raw == wire.requests[-1].raw


def test_only_the_end_of_a_history_is_converted_again():
    messages, seen = conversation(), []

    def convert(some):
        seen.extend(some)
        return list(some)

    convert_history(messages[:-4], "form", convert)
    seen.clear()
    assert convert_history(messages, "form", convert) == messages
    assert seen == messages[-6:]


async def test_a_fallback_is_a_model_that_withdraws_a_failed_members_text(connect, wire):
    wire.script(Reply("First try.", fault="cut"))
    chain, heard = Fallback(connect(retries=0), ScriptedModel(["Second."], context=9)), Heard()
    assert isinstance(chain, Model)
    assert (await chain.profile()).context is None
    assert (await ask(chain, heard=heard)).message.content == heard.joined("text") == "Second."


async def test_a_fallback_sends_native_tools_only_to_members_that_take_them():
    small = ScriptedModel(["No tools here."], tool_calls="json")
    down = ScriptedModel([ModelError("down")] * 2)
    reply = await ask(Fallback(down, small, ScriptedModel(["Third."])), tools=[STOCK])
    assert reply.message.content == "Third."
    with pytest.raises(ModelError, match="down"):
        await ask(Fallback(down, small), tools=[STOCK])
    assert small.requests == []
