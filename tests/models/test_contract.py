"""What every adapter does. The scripted server holds both directions to the official SDKs' types.

With PONDER_LIVE="openai:NAME,anthropic:NAME", the same tests also run on those hosted models.
"""

import json
import os
import struct
import zlib
from dataclasses import replace

import pytest
from support import small_servers
from support.asking import STOCK, TOTAL, Heard, arguments, ask, result, stored
from support.wire import Reply

from ponder.core.messages import Call, Image, Message, ToolSpec
from ponder.core.model import Model
from ponder.models import Anthropic, Bedrock, Gemini, Ollama, OpenAIChat, OpenAIResponses, resolve

LIVE = [f"live:{name.strip()}" for name in os.environ.get("PONDER_LIVE", "").split(",") if name]
ADAPTERS = [OpenAIChat, OpenAIResponses, Anthropic, Gemini, Bedrock, Ollama]
REAL = [pytest.param(name, marks=pytest.mark.real_model) for name in ("ollama", "llama_cpp")]
A1, B2 = Call("stock", {"sku": "A1"}, "c1"), Call("stock", {"sku": "B2"}, "c2")


def red_square():
    def part(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", 64, 64, 8, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress((b"\0" + b"\xff\0\0" * 64) * 64)
    return Image(b"\x89PNG\r\n\x1a\n" + part(header) + part(pixels) + part(b"IEND"))


@pytest.fixture(scope="module")
def ollama():
    with small_servers.ollama() as settings:
        yield Ollama("m", **settings)


@pytest.fixture(scope="module")
def llama_cpp():
    with small_servers.llama_cpp() as settings:
        yield OpenAIChat("m", **settings)


@pytest.fixture(params=[*ADAPTERS, *REAL, *LIVE])
def model(request, connect, stream):
    if request.param in ADAPTERS:
        return connect(request.param, stream=stream)
    if request.param in LIVE:
        return replace(resolve(request.param.removeprefix("live:")), stream=stream)
    if "image" in request.node.name:
        pytest.skip("The model that the real servers run sees no images.")
    if "parallel" in request.node.name and not small_servers.CAPABLE:
        pytest.skip("So small a model makes one call at a time. Set PONDER_CONTRACT_MODEL.")
    return replace(request.getfixturevalue(request.param), stream=stream)


async def test_it_answers_and_reports_the_same_text_as_it_goes(model, wire):
    wire.script(Reply("Paris, naïvely 🗼"))
    heard, system = Heard(), Message("system", "Be brief.")
    reply = await ask(model, system, "What is the capital of France?", heard=heard)
    assert isinstance(model, Model)
    assert (await model.profile()).tool_calls == "native"
    assert "Paris" in reply.message.content == heard.joined("text")
    assert (reply.message.role, reply.finish, reply.usage.turns) == ("assistant", "stop", 1)
    assert reply.usage.input_tokens > 0 < reply.usage.output_tokens


@pytest.mark.parametrize("strict", [False, True])
async def test_parallel_calls_are_answered_and_the_model_goes_on(model, wire, strict):
    wire.script(Reply("Checking.", [A1, B2], "Two lookups."), Reply("There are 12."))
    model = replace(model, strict=strict)
    task = "Look up the stock of A1 and of B2, both at once. Then give their sum in digits."
    first = stored((await ask(model, task, tools=[STOCK])).message)
    assert [(call.name, call.arguments) for call in first.calls] == [
        ("stock", {"sku": "A1"}),
        ("stock", {"sku": "B2"}),
    ]
    results = map(result, first.calls, ["5", "7"])
    second = await ask(model, task, first, *results, tools=[STOCK])
    assert "12" in second.message.content
    assert not second.message.calls


async def test_one_call_can_be_required(model, wire):
    wire.script(Reply(calls=[A1]))
    task = "Look up the stock of A1, and then of B2."
    reply = await ask(model, task, tools=[STOCK], tool_choice="required", parallel=False)
    assert [arguments(call) for call in reply.message.calls] == [{"sku": "A1"}]


async def test_tools_can_be_turned_off_after_a_failed_call(model, wire):
    wire.script(Reply(calls=[A1]), Reply("I could not find out."))
    task = "Look up the stock of A1."
    first = stored((await ask(model, task, tools=[STOCK])).message)
    history = [task, first, result(first.calls[0], "The database is down.", is_error=True)]
    reply = await ask(model, *history, "Answer now.", tools=[STOCK], tool_choice="none")
    assert reply.message.content
    assert not reply.message.calls


async def test_calls_that_another_provider_made_are_accepted(model, wire):
    wire.script(Reply("There are 41."))
    call = replace(A1, id="functions.stock:0")
    made = Message("assistant", "\n", (call,), reasoning="Hm.", opaque={"other/api": ["theirs"]})
    reply = await ask(model, "How many A1, in digits?", made, result(call, "41"), tools=[STOCK])
    assert "41" in reply.message.content
    assert not any(b"theirs" in request.raw for request in wire.requests)


async def test_a_reply_follows_a_schema(model, wire):
    wire.script(Reply('{"total": 5}'))
    reply = await ask(model, 'Add 2 and 3. Reply in JSON: {"total": integer}', schema=TOTAL)
    assert json.loads(reply.message.content) == {"total": 5}


async def test_it_sees_an_image_in_a_message(model, wire):
    wire.script(Reply("Red."))
    reply = await ask(model, Message("user", "Name this colour.", images=(red_square(),)))
    assert "red" in reply.message.content.lower()
    assert all(b"iVBORw0KGgo" in request.raw for request in wire.requests)


async def test_it_sees_an_image_in_a_result(model, wire):
    wire.script(Reply(calls=[Call("photo", {}, "c1")]), Reply("Red."))
    tools = [ToolSpec("photo", "A photo of the wall.", {"type": "object", "properties": {}})]
    task = "Take a photo, and name the colour of the wall."
    first = stored((await ask(model, task, tools=tools)).message)
    photo = result(first.calls[0], "[image]", images=(red_square(),))
    reply = await ask(model, task, first, photo, tools=tools)
    assert "red" in reply.message.content.lower()
    assert all(b"iVBORw0KGgo" in request.raw for request in wire.requests[1:])


async def test_a_reply_that_hits_the_limit_says_so(model, wire):
    wire.script(Reply("Once upon", finish="length"))
    reply = await ask(replace(model, max_tokens=16), "Write a long story.")
    assert reply.finish == "length"
