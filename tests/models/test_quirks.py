"""How providers differ from the APIs that they follow. Their wording is from public reports."""

import json
import re
import threading
import typing
from decimal import Decimal
from pathlib import Path

import pytest
from support.asking import STOCK, TOTAL, Heard, arguments, ask, result, stored
from support.wire import Events, Raw, Reply, chunk, error

from ponder import Agent, Call, Message, Step, Tool, UsageError
from ponder.core.errors import ContextOverflow, ModelError
from ponder.core.messages import ToolSpec
from ponder.models import Anthropic, Bedrock, Gemini, Ollama, OpenAIChat, OpenAIResponses, resolve

EVERY = [OpenAIChat, OpenAIResponses, Anthropic, Gemini, Bedrock, Ollama]
MADE = Message("assistant", calls=(Call("stock", {"sku": "A1"}, "call_of_another_model"),))
HISTORY = ["How many A1?", MADE, result(MADE.calls[0], "7")]


def chat_reply(finish="stop", content="Hi.", **usage):
    choice = {"message": {"content": content}, "finish_reason": finish}
    return Raw({"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 1} | usage})


@pytest.mark.parametrize(
    ("kind", "sent"),
    [
        (OpenAIChat, '"reasoning_effort":"low"'),
        (OpenAIResponses, '"reasoning":{"effort":"low"}'),
        (Anthropic, '"output_config":{"effort":"low"}'),
        (Gemini, '"thinkingLevel":"LOW"'),
        (Bedrock, '"outputConfig":{"effort":"low"}'),
        (Ollama, '"think":"low"'),
    ],
)
async def test_one_setting_asks_every_provider_to_think(connect, wire, kind, sent):
    wire.script(Reply("Hi."))
    await ask(connect(kind, reasoning="low"))
    assert sent in wire.requests[0].raw.decode()


@pytest.mark.parametrize(
    ("kind", "refusal", "sent"),
    [
        (Anthropic, "adaptive thinking is not supported on this model", '"budget_tokens":1024'),
        (Gemini, "Thinking level is not supported for this model.", '"thinkingBudget":1024'),
        (Ollama, 'think value "low" is not supported for this model', '"think":true'),
    ],
)
async def test_an_older_model_is_asked_to_think_in_its_own_way(connect, wire, kind, refusal, sent):
    wire.script(error(400, refusal), Reply("Hi."))
    await ask(connect(kind, reasoning="low"))
    assert sent in wire.requests[1].raw.decode()


@pytest.mark.parametrize("kind", [Gemini, Bedrock])
async def test_signed_reasoning_goes_back_as_it_came(connect, wire, stream, kind):
    wire.script(Reply("Checking.", MADE.calls, "Hm.", usage=(100, 20, 30, 0)), Reply("Seven."))
    model, heard = connect(kind, stream=stream), Heard()
    first = await ask(model, tools=[STOCK], heard=heard)
    assert (first.message.reasoning, heard.joined("reasoning")) == ("Hm.", "Hm.")
    assert (first.usage.input_tokens, first.usage.cached_tokens) == (100, 30)
    await ask(model, "Hello", stored(first.message), HISTORY[-1], tools=[STOCK])
    assert re.search(b'ignature":"(sig-1|c2lnLTE=)"', wire.requests[1].raw)


@pytest.mark.parametrize("kind", [Gemini, Bedrock, Ollama])
@pytest.mark.parametrize("fault", ["cut", "ends", "errs"])
async def test_a_broken_stream_is_withdrawn_and_tried_again(connect, wire, waits, kind, fault):
    wire.script(Reply("Wrong answer", fault=fault), Reply("Right."))
    reply = await ask(connect(kind), heard=(heard := Heard()))
    assert reply.message.content == heard.joined("text") == "Right."


@pytest.mark.parametrize("kind", [Gemini, Bedrock])
async def test_a_filtered_reply_is_a_refusal(connect, wire, stream, kind):
    wire.script(Reply("The first step", finish="refusal"))
    assert (await ask(connect(kind, stream=stream))).finish == "refusal"


@pytest.mark.parametrize("finish", ["content_filter: PROHIBITED_CONTENT", "SAFETY"])
async def test_so_is_one_that_chat_completions_words_oddly(connect, wire, finish):
    wire.script(chat_reply(finish))
    assert (await ask(connect())).finish == "refusal"


async def test_gemini_is_told_that_another_models_call_has_no_signature(connect, wire):
    wire.script(error(400, "Function call is missing a thought_signature."), Reply("Seven."))
    await ask(connect(Gemini), *HISTORY, tools=[STOCK])
    assert b"skip_thought_signature_validator" in wire.requests[1].raw


async def test_a_wait_in_the_body_is_obeyed(connect, wire, waits):
    wire.script(error(503, headers={}, details=[{"retryDelay": "17.5s"}]), Reply("Hi."))
    await ask(connect(Gemini))
    assert waits == [17.5]


@pytest.mark.parametrize(
    ("kind", "slip"),
    [
        (OpenAIChat, error(400, "Failed to call a function.", code="tool_use_failed")),
        (Gemini, Raw({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]})),
        (Bedrock, Raw({"stopReason": "malformed_tool_use"})),
    ],
)
async def test_a_call_that_the_provider_could_not_read_is_asked_for_again(
    connect, wire, waits, kind, slip
):
    wire.script(slip, Reply(calls=MADE.calls))
    assert (await ask(connect(kind), tools=[STOCK])).message.calls


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "the input token count is 9000 but model only supports up to 8192"),
        (400, "The prompt (length 9000) is longer than the maximum model length of 8192"),
        (500, "Context size has been exceeded."),
        (400, "This model's maximum prompt length is 8192"),
        (413, "Limit 8192, Requested 9000, please reduce your message size"),
        (400, "Input is too long for requested model."),
        (400, "Prompt contains 9000 tokens, too large for model with 8192 maximum"),
    ],
)
async def test_each_wording_of_an_overflow_is_known(connect, wire, status, words):
    wire.script(error(status, words))
    with pytest.raises(ContextOverflow):
        await ask(connect())


@pytest.mark.parametrize(
    ("provider", "refusal", "holds"),
    [
        ("mistral", "must be a-z, A-Z, 0-9, with a length of 9.", r'"tool_call_id":"\w{9}"'),
        ("deepseek", "`reasoning_content` must be passed back", '"reasoning_content":""'),
    ],
)
async def test_a_quirk_is_known_of_a_preset_and_learnt_of_another_server(
    connect, wire, provider, refusal, holds
):
    wire.script(Reply("7"), error(400, refusal), Reply("7"))
    await ask(connect(provider=provider), *HISTORY, tools=[STOCK])
    await ask(connect(), *HISTORY, tools=[STOCK])
    assert [bool(re.search(holds, r.raw.decode())) for r in wire.requests] == [True, False, True]
    *_, call, answer = wire.bodies[0]["messages"]
    assert call["tool_calls"][0]["id"] == answer["tool_call_id"]


async def test_openrouter_gets_cache_marks_for_claude_and_says_what_it_cost(connect, wire):
    wire.script(chat_reply(cost=0.0012), chat_reply(), chat_reply(cost=0.0012))
    messages = [Message("system", "Be brief."), *HISTORY]
    claude = connect(name="anthropic/new-model", provider="openrouter")
    assert (await claude.profile()).priced
    assert (await ask(claude, *messages)).usage.cost == Decimal("0.0012")
    marked = ["cache_control" in json.dumps(each) for each in wire.bodies[0]["messages"]]
    assert marked == [True, False, False, True]
    await ask(connect(name="other/model", provider="openrouter"), *messages)
    assert b"cache_control" not in wire.requests[1].raw
    assert (await ask(connect())).usage.cost is None  # another server's is in who knows what


async def test_mistrals_and_moonshots_usage_and_thinking_are_read(connect, wire):
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]
    last = chunk("stop")
    last["choices"][0]["usage"] = {"prompt_tokens": 9, "completion_tokens": 1, "cached_tokens": 5}
    wire.script(chat_reply(content=parts, num_cached_tokens=4), Events([chunk(content="Hi"), last]))
    mistral, moonshot = await ask(connect()), await ask(connect(stream=True))
    assert (mistral.usage.cached_tokens, mistral.message.reasoning) == (4, "Hm.")
    assert (moonshot.usage.input_tokens, moonshot.usage.cached_tokens) == (9, 5)


async def test_thinking_is_no_stall_until_the_text_has_begun(connect, wire, monkeypatch):
    monkeypatch.setattr("ponder.models.remote.STALL_SECONDS", 0.01)
    wire.script(
        Reply("Hi.", wait=lambda: threading.Event().wait(0.2)), Reply("Hi.", fault="stalls")
    )
    assert (await ask(connect(retries=0))).message.content == "Hi."
    with pytest.raises(ModelError, match="nothing arrived"):
        await ask(connect(retries=0, stream=True))


async def test_a_hosted_models_context_is_known():
    model = Anthropic("claude-sonnet-5-5", api_key="k")
    assert (await model.profile()).context == 1_000_000


# Schemas


@pytest.mark.parametrize("kind", EVERY)
async def test_alternatives_and_tuples_are_offered_in_a_form_that_all_accept(connect, wire, kind):
    pair = {"type": "array", "prefixItems": [{"type": "integer"}, {"type": "integer"}]}
    ways = [{"properties": {name: pair}, "required": [name]} for name in ("pages", "lines")]
    wire.script(Reply("Hi."))
    await ask(connect(kind), tools=[ToolSpec("f", "F.", {"type": "object", "oneOf": ways})])
    sent = wire.requests[0].raw.decode()
    assert ("oneOf" in sent, sent.count('"items":{"type":"integer"}')) == (False, 2)
    assert "Give one of these: pages; lines." in sent


@pytest.mark.parametrize("kind", [Anthropic, Bedrock])
async def test_a_parameter_travels_under_a_plain_name_and_arrives_under_its_own(
    connect, wire, stream, kind
):
    fields = {"page[size]": {"type": "integer"}, "page_size": {"type": "string"}}
    listing = Tool("listing", {"type": "object", "properties": fields}, lambda **given: given)

    def call(body):
        [renamed] = {*re.findall(r'"(page_size\w+)"', json.dumps(body))}
        return Reply(calls=[Call("listing", {renamed: 3, "page_size": "A4"}, "c1")])

    wire.script(call, Reply("Done."))
    outcome = await Agent(connect(kind, stream=stream), tools=[listing]).run("List")
    assert outcome.results("listing") == [{"page[size]": 3, "page_size": "A4"}]


async def test_schemas_that_are_too_much_to_enforce_are_still_sent(connect, wire):
    refusal = error(400, "Schemas contains too many parameters with union types (limit: 16)")
    wire.script(refusal, Reply("{}"), refusal, Reply(calls=MADE.calls))
    await ask(connect(Anthropic), schema=TOTAL)
    reply = await ask(connect(Anthropic, strict=True), tools=[STOCK])
    assert arguments(reply.message.calls[0]) == {"sku": "A1"}
    assert ("output_config" in wire.bodies[1], "strict" in wire.bodies[3]["tools"][0]) == (0, 0)


# The provider's own tools

PAGE = {"url": "https://example.com/tides", "title": "Tides"}


def claude(stop, *blocks):
    usage = {"input_tokens": 10, "output_tokens": 1}
    return Raw({"type": "message", "content": blocks, "stop_reason": stop, "usage": usage})


SEARCH = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "tides"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []}
CITED = {"type": "text", "text": "At six.", "citations": [PAGE]}
ACTION = {"type": "search", "query": "tides"}
SEARCHED = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": ACTION}
SAID = {"type": "output_text", "text": "At six.", "annotations": [PAGE]}
GROUNDED = {
    "content": {"parts": [{"text": "At six."}]},
    "finishReason": "STOP",
    "groundingMetadata": {
        "webSearchQueries": ["tides"],
        "groundingChunks": [{"web": {"uri": PAGE["url"], "title": "Tides"}}],
    },
}


@pytest.mark.parametrize(
    ("kind", "own", "replies", "sent_back"),
    [
        (
            Anthropic,
            {"type": "web_search_20250305", "name": "web_search"},
            [claude("pause_turn", SEARCH), claude("end_turn", FOUND, CITED)],
            b"web_search_tool_result",
        ),
        (
            OpenAIResponses,
            {"type": "web_search"},
            [Raw({"output": [SEARCHED, {"type": "message", "id": "m1", "content": [SAID]}]})],
            b"web_search_call",
        ),
        (Gemini, {"googleSearch": {}}, [Raw({"candidates": [GROUNDED]})], b"At six."),
    ],
)
async def test_a_providers_search_is_in_the_trace_with_its_citations(
    connect, wire, kind, own, replies, sent_back
):
    wire.script(*replies, Reply("Bye."))
    events = []
    agent = Agent(connect(kind, provider_tools=[own], stream=False), store="memory")
    outcome = await agent.run("When is high tide?", thread="t", on_event=events.append)
    assert (outcome.output, own in wire.bodies[0]["tools"]) == ("At six.", True)
    [step] = [e for e in events if isinstance(e, Step) and e.type == "provider_call"]
    assert ("tides" in step.content, step.result["citations"]) == (True, [PAGE])
    assert (await agent.run("Thanks", thread="t")).output == "Bye."
    assert sent_back in wire.requests[-1].raw


def test_settings_that_a_provider_cannot_take_are_refused():
    with pytest.raises(UsageError, match="no provider_tools"):
        Ollama("m", provider_tools=[{"type": "web_search"}])
    with pytest.raises(UsageError, match="credential="):
        Anthropic("m", credential=object())
    with pytest.raises(UsageError, match="reasoning must be"):
        Gemini("m", reasoning="very")


@pytest.mark.parametrize("host", ["ollama.com", "gpu.example:443"])
def test_a_host_on_the_internet_gets_its_key_over_https(monkeypatch, host):
    monkeypatch.setenv("OLLAMA_HOST", host)
    monkeypatch.setenv("OLLAMA_API_KEY", "k")
    assert str(resolve("ollama:m")._address) == f"https://{host}/v1"  # no request may be made


def test_the_manual_names_only_models_that_their_sdks_list():
    from anthropic.resources.messages.messages import DEPRECATED_MODELS
    from anthropic.types import Model as Claude
    from google.genai._gaos.types.interactions.model import Model as Google
    from openai.types import ChatModel

    def listed(kind):
        return (
            [kind]
            if isinstance(kind, str)
            else [n for a in typing.get_args(kind) for n in listed(a)]
        )

    current = {*listed(Claude), *listed(Google), *listed(ChatModel)} - DEPRECATED_MODELS.keys()
    root = Path(__file__).parents[2]
    pages = [root / "README.md", *(root / "docs").rglob("*.md"), *(root / "examples").rglob("*.*y")]
    text = "\n".join(page.read_text("utf-8") for page in [*pages, *(root / "src").rglob("*.py")])
    named = set(re.findall(r"""[:",](?!gpt-2\b)(?:claude|gpt|gemini)-[\w.-]+""", text))
    assert named
    assert {name[1:] for name in named} - current == set()


async def test_gemini_enforces_strict_tools_if_its_model_can(connect, wire):
    wire.script(error(400, "Function calling mode `VALIDATED` is not enabled."), Reply("Hi."))
    await ask(connect(Gemini, strict=True), tools=[STOCK])
    configs = [body.get("toolConfig") for body in wire.bodies]
    assert configs == [{"functionCallingConfig": {"mode": "VALIDATED"}}, None]


@pytest.mark.parametrize(
    ("setting", "value"),
    [("extra", None), ("headers", None), ("headers", {"x-key": None}), ("max_tokens", "5")],
)
def test_a_setting_of_the_wrong_type_is_named(setting, value):
    with pytest.raises(UsageError, match=setting.removesuffix("s")):
        Gemini("m", **{setting: value})


async def test_claude_on_bedrock_has_its_thinking_turned_on(connect, wire):
    wire.script(error(400, "This model does not support the effort parameter."), Reply("Hi."))
    await ask(connect(Bedrock, "us.anthropic.m", reasoning="high"))
    first, then = wire.bodies
    assert first["additionalModelRequestFields"] == {"thinking": {"type": "adaptive"}}
    assert (first["outputConfig"], "outputConfig" in then) == ({"effort": "high"}, False)
    budget = then["additionalModelRequestFields"]["thinking"]["budget_tokens"]
    assert budget < then["inferenceConfig"]["maxTokens"]


async def test_a_name_as_google_lists_it_has_its_price_and_context(connect):
    profile = await connect(Gemini, "models/gemini-3.8-flash", provider="gemini").profile()
    assert (profile.priced, profile.context is None) == (True, False)
