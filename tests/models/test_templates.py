"""Published chat templates, rendered by real llama.cpp over the weights of a tiny model."""

import json
import os
import subprocess
import sys
import urllib.request
from dataclasses import replace
from pathlib import Path

import pytest
import xllamacpp
from huggingface_hub import hf_hub_download
from support.asking import STOCK, Heard, arguments, ask, result
from support.wire import Raw, Reply

from ponder import Agent, Message, UsageError
from ponder.models import Local, OpenAIChat, weights

pytestmark = pytest.mark.real_model
TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"
A1, B2 = ({"name": "stock", "arguments": {"sku": sku}} for sku in ("A1", "B2"))
WRITTEN = {
    "smollm3": "\n".join(f"<tool_call>\n{json.dumps(call)}\n</tool_call>" for call in (A1, B2)),
    "granite": json.dumps([A1, B2]),  # llama.cpp withholds the control token before it
}


def published(family):
    if family == "smollm3":
        return Path(hf_hub_download("HuggingFaceTB/SmolLM3-3B", "chat_template.jinja")).read_text()
    config = hf_hub_download("ibm-granite/granite-3.3-2b-instruct", "tokenizer_config.json")
    return json.loads(Path(config).read_text())["chat_template"]


@pytest.fixture(scope="module", params=WRITTEN)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def served(family):
    params = xllamacpp.CommonParams()
    params.model.path, params.chat_template = str(weights.find(TINY)), published(family)
    params.n_ctx, params.api_keys, params.ui, params.verbosity = 1024, ["test-key"], False, 0
    server = xllamacpp.Server(params)
    yield {"base_url": server.listening_address + "/v1", "api_key": "test-key"}
    del server  # which stops it


@pytest.fixture
async def local(served):
    model = Local(TINY, tool_calls="native", repairs=False, max_tokens=60)
    return replace(await model.serve(), **served)


@pytest.fixture
async def scripted(local, wire):
    """A client that has seen the real template, and whose replies are then scripted."""
    await local.profile()
    wire.oracle = None
    client = replace(local, base_url=wire.url)
    client._form.extend(local._form)
    return client


def render(served, body):
    url = served["base_url"].removesuffix("/v1") + "/apply-template"
    request = urllib.request.Request(url, json.dumps(body).encode(), {"x-api-key": "test-key"})
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)["prompt"]


async def test_a_template_that_drops_calls_gets_json_mode(local, served):
    profile = await replace(local, tool_calls="auto").profile()
    assert (profile.tool_calls, profile.tool_trained) == ("json", True)
    assert (await OpenAIChat("m", **served).profile()).tool_calls == "json"


async def test_a_server_that_claims_calls_is_not_believed(wire):
    caps = {"supports_tools": True, "supports_tool_calls": True}
    wire.routes["/props"] = Raw({"chat_template_caps": caps})
    wire.routes["/apply-template"] = Raw({"prompt": "Finds a parcel. PX-90417, and no result"})
    assert (await OpenAIChat("m", base_url=wire.url).profile()).tool_calls == "json"


async def test_calls_in_the_models_own_form_are_read_and_go_back(scripted, served, family, wire):
    wire.script(Reply(WRITTEN[family]), Reply("There are 12 [1] <b>in all</b>."))
    heard = Heard()
    first = (await ask(scripted, "Stock?", tools=[STOCK], heard=heard)).message
    assert [arguments(call) for call in first.calls] == [{"sku": "A1"}, {"sku": "B2"}]
    assert first.content == heard.joined("text") == ""

    results = map(result, first.calls, ["five", "seven"])
    second = (await ask(scripted, "Stock?", first, *results, tools=[STOCK], heard=heard)).message
    assert second.content == heard.joined("text") == "There are 12 [1] <b>in all</b>."
    prompt = render(served, wire.bodies[1])
    parts = [STOCK.description, "Stock?", WRITTEN[family], "five", "seven"]
    assert [prompt.index(part) for part in parts] == sorted(map(prompt.index, parts))


async def test_the_form_is_named_beside_a_system_prompt_that_stays_the_same(scripted, served, wire):
    wire.script(Reply("Five."), Reply("Five."))
    for choice in ("auto", "none"):
        await ask(scripted, Message("system", "Be kind."), "Hi", tools=[STOCK], tool_choice=choice)
    free, held = (render(served, body) for body in wire.bodies)
    assert free == held
    assert "Be kind." in free
    assert scripted._form[0].opening in free


@pytest.mark.parametrize("text", ["[1, 2]", '[{"name": "Ada"}]', "Write <tool_call> and go on."])
async def test_an_answer_that_only_looks_like_calls_stays_an_answer(scripted, wire, text):
    wire.script(Reply(text))
    reply = (await ask(scripted, "Hi", tools=[STOCK])).message
    assert (reply.content, reply.calls) == (text, ())


@pytest.mark.parametrize("family", ["smollm3"], indirect=True)
async def test_a_required_call_is_held_to_its_tools_schema(local):
    asked = await ask(local, "Stock of A1?", tools=[STOCK], tool_choice="required", parallel=False)
    [call] = asked.message.calls
    assert (call.name, list(arguments(call))) == ("stock", ["sku"])
    held = await ask(local, "Stock of A1?", tools=[STOCK], tool_choice="none")
    assert (bool(held.message.content), held.message.calls) == (True, ())


async def test_reasoning_has_a_budget_or_is_refused(local, family, wire):
    thinker = replace(local, reasoning="low")
    if family == "granite":  # its switch does nothing once there is a system prompt
        with pytest.raises(UsageError, match="no way to think"):
            await thinker.profile()
        return
    await thinker.profile()
    wire.oracle = None
    wire.routes["/apply-template"] = Raw({"prompt": "<think>"})
    rehearsed = f"<think>Perhaps {WRITTEN[family]} No need.</think>Hello."
    wire.script(Reply(rehearsed))
    thinker = replace(thinker, base_url=wire.url, headers={})
    outcome = await Agent(thinker, tools=[stock]).run("Hi")
    assert (outcome.raise_for_status().output, outcome.results("stock")) == ("Hello.", [])
    [body] = wire.bodies
    assert (body["thinking_budget_tokens"], body["max_tokens"]) == (256, 316)
    assert body["chat_template_kwargs"]["enable_thinking"] is True


def stock(sku: str) -> int:
    """How many of a product are in stock."""
    return 5


def test_another_process_starts_from_the_kept_system_prompt(tmp_path):
    code = f"""if True:
        import sys
        from ponder import Agent
        from ponder.models import Local
        model = Local({str(weights.find(TINY))!r}, max_tokens=8, prompt_cache=sys.argv[2] == "on")
        outcome = Agent(model, instructions="Answer in few words. " * 30).run_sync(sys.argv[1])
        print(outcome.usage.cached_tokens, repr(outcome.model_calls[0].message.content))"""

    def run(question, cache="on"):
        env = os.environ | {"HF_ASSETS_CACHE": str(tmp_path)}
        command = [sys.executable, "-c", code, question, cache]
        cached, said = subprocess.check_output(command, env=env, text=True).split(" ", 1)
        return int(cached), said

    folder, question = tmp_path / "ponder-prompts", "What is the capital of France?"
    unread, answer = run(question, "off")
    assert (unread, list(folder.iterdir())) == (0, [])
    run("Who wrote Hamlet?")
    [kept] = folder.iterdir()
    made = kept.stat().st_ino
    cached, same = run(question)
    assert (cached > 150, same, kept.stat().st_ino) == (True, answer, made)
    assert folder.stat().st_mode & 0o077 == 0

    kept.write_bytes(b"damaged")
    assert run(question)[1] == answer
    assert kept.stat().st_size > 1000
