"""Names, presets, keys, prices, and finding out what a server can do."""

import asyncio
import subprocess
import sys
import traceback
from dataclasses import replace
from decimal import Decimal

import pytest
from support.asking import ask
from support.wire import Events, Raw, Reply, error

from ponder.core.errors import ModelError, UsageError
from ponder.core.model import Profile
from ponder.models import (
    Anthropic,
    Bedrock,
    Fallback,
    Gemini,
    Local,
    Ollama,
    OpenAIChat,
    OpenAIResponses,
    Price,
    resolve,
)

KEY = "sk-very-secret"


@pytest.mark.parametrize(
    ("name", "kind", "inner"),
    [
        ("openai:gpt-5", OpenAIResponses, "gpt-5"),
        ("azure:mine", OpenAIResponses, "mine"),
        ("anthropic:claude", Anthropic, "claude"),
        ("gemini:flash", Gemini, "flash"),
        ("ollama:qwen3:8b", Ollama, "qwen3:8b"),
        ("vertex:flash", Gemini, "flash"),
        ("bedrock:amazon.nova-pro-v1:0", Bedrock, "amazon.nova-pro-v1:0"),
        ("mistral:large", OpenAIChat, "large"),
        ("openrouter:a/b", OpenAIChat, "a/b"),
        ("local", Local, "local"),
        ("local:a/b", Local, "local:a/b"),
    ],
)
def test_a_name_gives_one_model(name, kind, inner):
    assert (type(resolve(name)), resolve(name).name) == (kind, inner)
    assert resolve(name) is resolve(name)


@pytest.mark.parametrize("name", ["", "gpt-5", "openai", "openai:", "nobody:x"])
def test_a_wrong_name_lists_the_right_ones(name):
    with pytest.raises(UsageError, match="anthropic, gemini"):
        resolve(name)


def test_a_fallback_is_one_flat_chain():
    chain = Fallback("openai:a", Fallback(own := Local(), "ollama:b"))
    assert chain.models == (resolve("openai:a"), own, resolve("ollama:b"))
    assert chain.name == "a | local | b"
    for wrong in ((), (3,)):
        with pytest.raises(UsageError):
            Fallback(*wrong)


def test_naming_a_model_loads_nothing_heavy():
    code = """if True:
        import sys
        from ponder.models import Fallback
        Fallback("local", "openai:a", "anthropic:b", "ollama:c")
        print({"aiohttp", "xllamacpp", "huggingface_hub", "genai_prices"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini", "openrouter", "groq"])
async def test_a_missing_key_names_its_variable(provider, monkeypatch):
    model, variable = resolve(f"{provider}:m"), f"{provider.upper()}_API_KEY"
    with pytest.raises(UsageError, match=variable):
        await model.profile()
    monkeypatch.setenv(variable, KEY)
    assert (await model.profile()).tool_calls == "native"  # a hosted provider is not asked


async def test_azure_names_its_variables(monkeypatch):
    with pytest.raises(UsageError, match="AZURE_OPENAI_ENDPOINT"):
        await resolve("azure:m").profile()
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://mine.openai.azure.com/")
    with pytest.raises(UsageError, match="AZURE_OPENAI_API_KEY"):
        await resolve("azure:m").profile()


@pytest.mark.parametrize(
    ("prefix", "variable", "form", "path"),
    [
        ("OPENAI", "OPENAI_BASE_URL", "http://{}/v1/", "/v1/responses"),
        ("ANTHROPIC", "ANTHROPIC_BASE_URL", "http://{}", "/v1/messages"),
        ("AZURE_OPENAI", "AZURE_OPENAI_ENDPOINT", "http://{}/", "/openai/v1/responses"),
        ("OLLAMA", "OLLAMA_HOST", "{}", "/api/chat"),
    ],
)
async def test_url_and_key_from_the_environment(wire, monkeypatch, prefix, variable, form, path):
    monkeypatch.setenv(variable, form.format(f"127.0.0.1:{wire.server_port}"))
    monkeypatch.setenv(f"{prefix}_API_KEY", KEY + "\n")
    wire.script(Reply("Hi."))
    await ask(resolve(prefix.partition("_")[0].lower() + ":m"))
    assert wire.requests[0].path == path
    assert {KEY, f"Bearer {KEY}"} & set(wire.requests[0].headers.values())


async def test_a_providers_key_does_not_go_to_another_server(connect, adapter, wire, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    wire.script(Reply("Hi."))
    await ask(connect(adapter))
    assert KEY not in str(wire.requests[0].headers)


@pytest.mark.parametrize("where", ["key", "header", "password", "query"])
@pytest.mark.parametrize(
    "step",
    [error(401, f"{'.' * 980} {KEY}"), Events([{"error": f"Bad {KEY}"}]), Raw(KEY.encode())],
)
async def test_credentials_stay_out_of_errors(connect, wire, caplog, where, step):
    settings = {
        "key": {"api_key": KEY},
        "header": {"headers": {"Authorization": f"Token {KEY}"}},
        "password": {"base_url": wire.url.replace("//", f"//me:{KEY}@")},
        "query": {"base_url": f"{wire.url}?key={KEY}"},
    }[where]
    caplog.set_level("DEBUG")
    wire.script(step)
    with pytest.raises(ModelError) as raised:
        await ask(model := connect(retries=0, **settings))
    assert raised.value.__context__ is None
    assert "sk-very" not in f"{traceback.format_exception(raised.value)} {model!r} {caplog.text}"


async def test_a_key_cannot_add_a_header(connect):
    with pytest.raises(UsageError, match="control character"):
        await ask(connect(api_key="a\r\nx-admin: yes"))


def props(tools):
    caps = {"supports_tools": tools}
    return Raw({"chat_template_caps": caps, "default_generation_settings": {"n_ctx": 2048}})


@pytest.mark.parametrize(
    ("routes", "found"),
    [
        ({"/props": props(True)}, Profile("native", 2048)),
        ({"/props": props(False)}, Profile("json", 2048)),
        ({"/props": Raw({"chat_template": "{{ messages }}"})}, Profile("json")),
        ({"/api/show": Raw({"capabilities": ["completion"]})}, Profile("json", images=False)),
        ({"/api/show": Raw({"capabilities": ["completion", "vision"]})}, Profile("json")),
        (
            {"/props": Raw({"chat_template": "", "modalities": {"vision": False}})},
            Profile("json", images=False),
        ),
        ({"/props": Raw({"chat_template": "", "modalities": {"vision": True}})}, Profile("json")),
        (
            {
                "/api/show": Raw(
                    {
                        "capabilities": ["tools"],
                        "model_info": {"general.architecture": "a", "a.context_length": 9000},
                    }
                )
            },
            Profile("native", 9000, images=False),
        ),
        ({"/props": Raw(b"<html>"), "/api/show": error(500)}, Profile("native")),
        ({}, Profile("native")),
    ],
)
async def test_auto_asks_the_server_once(connect, wire, routes, found):
    wire.routes, model = routes, connect(tool_calls="auto")
    assert await asyncio.gather(*(model.profile() for _ in range(20))) == [found] * 20
    assert [probe.path for probe in wire.probes].count("/props") == 1


async def test_explicit_settings_ask_nothing(connect, wire):
    model = connect(tool_calls="text", context=99, recover_calls=True)
    assert await model.profile() == Profile("text", 99, recover_calls=True)
    small = await connect(repairs=True, check_arguments=False).profile()
    assert small == replace(Profile().with_repairs(), check_arguments=False)
    assert not wire.probes


async def test_an_outage_is_shared_but_not_remembered(connect, wire):
    wire.routes["/props"] = [error(503, "Loading model"), error(503, "Loading model"), props(False)]
    model = connect(tool_calls="auto", retries=1)
    failed = await asyncio.gather(*(model.profile() for _ in range(9)), return_exceptions=True)
    assert all("Loading model" in str(failure) for failure in failed)
    assert (await model.profile()).tool_calls == "json"


async def test_your_own_price(connect, adapter, wire):
    wire.script(Reply("Hi.", usage=(1_000_000, 100_000, 500_000, 0)))
    model = connect(adapter, price=Price(2, 10, cache_read=0.2))
    assert (await model.profile()).priced
    assert (await ask(model)).usage.cost == Decimal("2.1")


async def test_a_listed_price_counts_the_cache(connect, wire):
    usage = {"input_tokens": 1000, "output_tokens": 1000}
    usage |= {"cache_read_input_tokens": 1000, "cache_creation_input_tokens": 1000}
    wire.script(Raw({"type": "message", "content": [], "usage": usage}))
    model = connect(Anthropic, "claude-sonnet-4-20250514", provider="anthropic")
    reply = await ask(model)
    assert reply.usage.input_tokens == 3000
    assert reply.usage.cost == Decimal("0.003") + Decimal("0.015") + Decimal("0.00405")
    assert (await model.profile()).priced


async def test_an_unknown_price_is_not_zero(connect, wire, monkeypatch):
    wire.script(Reply("Hi."), Reply("Hi."))
    for model in (connect(name="gpt-4o"), connect(name="unheard-of", provider="openai")):
        assert not (await model.profile()).priced
        assert (await ask(model)).usage.cost is None
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    assert not (await connect(name="gpt-4o", provider="openai").profile()).priced
