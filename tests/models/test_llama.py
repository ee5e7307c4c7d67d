"""Real llama.cpp, with models so small that only the form of their replies is judged."""

import asyncio
import json
import subprocess
import sys
from dataclasses import replace

import pytest
import xllamacpp
from support.asking import STOCK, Heard, arguments, ask, result, stored
from support.wire import Reply

from ponder import Agent
from ponder.core.errors import ContextOverflow, ModelError
from ponder.core.model import Profile
from ponder.models import Local, Price, weights

pytestmark = pytest.mark.real_model
TINY, SMALL = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))

# SmolLM2's own template has no place for tools. With this one the server parses native calls.
TEMPLATE = r"""
{%- if tools %}{{ '<|im_start|>system\nTools:\n' }}
{%- for tool in tools %}{{ tool.function | tojson }}{% endfor %}{{ '<|im_end|>\n' }}{% endif %}
{%- for m in messages %}{{ '<|im_start|>' + m.role + '\n' + (m.content or '') }}
{%- for call in m.tool_calls or [] %}
{{- '<tool_call>{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson }}{{ '}</tool_call>' }}
{%- endfor %}{{ '<|im_end|>\n' }}{% endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""


@pytest.fixture(scope="module")
def tool_server():
    params = xllamacpp.CommonParams()
    params.model.path, params.chat_template = str(weights.find(TINY)), TEMPLATE
    params.n_ctx, params.api_keys, params.ui, params.verbosity = 1024, ["test-key"], False, 0
    server = xllamacpp.Server(params)
    yield {"base_url": server.listening_address + "/v1", "api_key": "test-key", "temperature": 0}
    del server  # which stops it


def shape(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


async def test_the_server_says_that_this_model_needs_json_mode():
    assert await Local(TINY).profile() == Profile("json", 8192, images=False).with_repairs()
    own = Local(TINY, tool_calls="text", repairs=False, price=Price(0, 0))
    assert await own.profile() == Profile("text", 8192, priced=True, images=False)


async def test_one_server_serves_a_file_and_wants_its_key():
    first, second = await asyncio.gather(Local(TINY).serve(), Local(weights.find(TINY)).serve())
    assert first.base_url == second.base_url
    with pytest.raises(ModelError, match="HTTP 401"):
        await ask(replace(first, api_key="wrong"))


async def test_a_schema_is_enforced_in_order_and_on_one_line():
    options = [shape(zeta={"enum": ["x", "y"]}, alpha={"type": "boolean"}), shape(z={"const": 1})]
    text = (await ask(Local(TINY), "Tell a story.", schema={"anyOf": options})).message.content
    assert list(json.loads(text)) in (["zeta", "alpha"], ["z"])
    assert text == json.dumps(json.loads(text))


async def test_so_is_a_schema_with_rarer_keywords():
    schema = shape(code={"type": "string", "pattern": "^[A-C]{2}$"})
    text = (await ask(Local(TINY), "Tell a story.", schema=schema)).message.content
    assert set(json.loads(text)["code"]) <= set("ABC")


async def test_replies_repeat_end_at_the_limit_and_use_the_prompt_cache():
    model = Local(TINY, max_tokens=8)
    first, second = [await ask(model, "Tell a long story.") for _ in range(2)]
    assert first.message == second.message
    assert (second.finish, second.usage.output_tokens) == ("length", 8)
    assert second.usage.cached_tokens >= second.usage.input_tokens - 1
    wild = Local(TINY, max_tokens=8, temperature=5, extra={"seed": 1, "min_p": 0})
    assert (await ask(wild, "Tell a long story.")).message != first.message


@pytest.mark.parametrize("thinking", [False, True])
async def test_thinking_is_passed_to_the_template(wire, thinking):
    wire.oracle = None
    wire.script(Reply("Hi."))
    await ask(replace(await Local(TINY, thinking=thinking).serve(), base_url=wire.url))
    assert wire.bodies[0]["chat_template_kwargs"] == {"enable_thinking": thinking}


async def test_a_prompt_beyond_the_context_is_an_overflow():
    model = Local(TINY, context=256)
    assert (await model.profile()).context == 256
    with pytest.raises(ContextOverflow):
        await ask(model, "word " * 400)


@pytest.mark.timeout(60)
async def test_cancelling_frees_the_model():
    endless, begun = Local(TINY, max_tokens=8000, extra={"ignore_eos": True}), asyncio.Event()
    task = asyncio.create_task(ask(endless, heard=lambda *_: begun.set()))
    await begun.wait()
    task.cancel()
    assert (await ask(Local(TINY, max_tokens=2))).message.content


def test_a_process_ends_cleanly_and_quietly_in_the_middle_of_a_reply():
    weights.find(TINY)
    code = f"""if True:
        import asyncio, threading
        from ponder import Agent, TextDelta
        from ponder.models import Local
        model = Local({TINY!r}, max_tokens=8000, extra={{"ignore_eos": True}})
        begun = threading.Event()
        run = Agent(model).run("Hi", on_event=lambda e: type(e) is TextDelta and begun.set())
        threading.Thread(target=asyncio.run, args=(run,), daemon=True).start()
        begun.wait()"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")


async def test_each_api_carries_a_native_call_and_its_result(tool_server, adapter, stream):
    model = adapter("m", **tool_server, stream=stream, max_tokens=60)
    assert await model.profile() == Profile("native", 1024, images=False)
    task = 'Reply with <tool_call>{"name": "stock", "arguments": {"sku": "A1"}}</tool_call>'
    reply = await ask(model, task, tools=[STOCK], tool_choice="required", parallel=False)
    [call] = reply.message.calls
    assert (call.name, list(arguments(call))) == ("stock", ["sku"])
    history, heard = [task, stored(reply.message), result(call, "7")], Heard()
    answer = await ask(model, *history, "Say hello.", heard=heard)
    assert answer.message.content == heard.joined("text") != ""
    assert answer.usage.input_tokens > 0 < answer.usage.output_tokens


async def test_each_api_completes_a_run(adapter, stream):
    served = await Local(TINY).serve()
    model = adapter("m", base_url=served.base_url, api_key=served.api_key, temperature=0)
    outcome = await Agent(replace(model, stream=stream)).run("What is the capital of France?")
    assert outcome.status == "ok"
    assert "Paris" in outcome.output


async def test_a_real_model_calls_a_tool_in_json_mode():
    def stock(sku: str) -> int:
        """How many of a product are in stock."""
        return {"A1": 417}.get(sku, 0)

    outcome = await Agent(Local(SMALL), tools=[stock]).run("How many units of SKU A1 are in stock?")
    assert outcome.model_calls[0].request.mode == "json"
    assert outcome.results("stock")[0] == 417
    assert "417" in outcome.output
