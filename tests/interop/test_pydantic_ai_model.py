"""Pydantic AI's own provider classes, with their SDKs, against a scripted server."""

import json
from base64 import b64encode
from decimal import Decimal

import pytest
from anthropic import AsyncAnthropic
from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider
from support.pdfs import pdf
from support.wire import Reply, error

from ponder import Agent, Approve, Attachment, Call, Image, Message, TextDelta, UsageError, tool
from ponder.calling.json_mode import spell
from ponder.core.errors import ContextOverflow
from ponder.core.messages import ToolSpec
from ponder.core.model import Request
from ponder.interop import PydanticAIModel
from ponder.models import Price

# A test model's retirement date must not break the suite.
pytestmark = pytest.mark.filterwarnings("ignore::pydantic_ai.exceptions.DeprecatedModelWarning")

STOCK = Call("stock", {"sku": "A1"}, "c1")
HELLO = [Message("user", "Hello")]
every_api = pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
both_ways = pytest.mark.parametrize("listener", [None, lambda event: None], ids=["whole", "stream"])


def stock(sku: str) -> int:
    """How many there are."""
    return 7


@pytest.fixture
async def connect(wire):
    openai = AsyncOpenAI(base_url=wire.url, api_key="sk-secret", max_retries=0)
    anthropic = AsyncAnthropic(base_url=wire.url[:-3], api_key="sk-secret", max_retries=0)

    def connect(api="chat", **options):
        if api == "anthropic":
            provider = AnthropicProvider(anthropic_client=anthropic)
            return PydanticAIModel(AnthropicModel("claude-opus-5-5", provider=provider), **options)
        kind, name = (
            (OpenAIChatModel, "gpt-4o") if api == "chat" else (OpenAIResponsesModel, "gpt-6.1-sol")
        )
        return PydanticAIModel(kind(name, provider=OpenAIProvider(openai_client=openai)), **options)

    async with openai, anthropic:
        yield connect


@every_api
@both_ways
async def test_parallel_calls_run_and_usage_adds_up(wire, connect, api, listener):
    calls = [STOCK, Call("stock", {"sku": "B2"}, "c2")]
    wire.script(Reply(calls=calls, usage=(100, 20, 40, 0)), Reply("Seven each."))
    agent = Agent(connect(api, price=Price(1, 10)), tools=[stock], on_event=listener)
    outcome = await agent.run("How many?")
    assert (outcome.output, outcome.results("stock")) == ("Seven each.", [7, 7]), outcome.error
    used = outcome.usage
    assert (used.input_tokens, used.output_tokens, used.cached_tokens) == (200, 40, 40)
    assert used.cost == Decimal("0.0006")


@every_api
async def test_text_arrives_in_pieces(wire, connect, api):
    wire.script(Reply("Seven crates."))
    pieces = [e.text async for e in Agent(connect(api)).stream("Hi") if isinstance(e, TextDelta)]
    assert len(pieces) > 1
    assert "".join(pieces) == "Seven crates."


@pytest.mark.parametrize("api", ["responses", "anthropic"])
@both_ways
async def test_signed_reasoning_goes_back_after_a_resume(wire, connect, api, listener, tmp_path):
    wire.script(Reply(calls=[STOCK], reasoning="Look it up.", signature="s1gn"), Reply("Seven."))
    gated = tool(stock, approval=True)
    agent = Agent(connect(api), tools=[gated], store=tmp_path / "runs.db", on_event=listener)
    paused = await agent.run("How many?")
    assert paused.model_calls[0].message.reasoning == "Look it up."
    again = agent.replace(model=connect(api))
    assert (await again.resume(paused.run_id, {paused.pauses[0].id: Approve()})).output == "Seven."
    assert b'"s1gn"' in wire.requests[1].raw


async def test_one_providers_reasoning_is_not_sent_to_another(wire, connect):
    wire.script(Reply("One.", reasoning="Private.", signature="s1gn"), Reply("Two."))
    agent = Agent(connect("anthropic"))
    await agent.run("First", thread="t")
    await agent.run("Second", thread="t", model=connect("responses"))
    assert b"One." in wire.requests[1].raw
    assert b"s1gn" not in wire.requests[1].raw


@every_api
async def test_images_reach_the_model_from_a_task_and_from_a_tool(wire, connect, api):
    def photo() -> Image:
        return Image(b"from the tool")

    wire.script(Reply(calls=[Call("photo", {}, "c1")]), Reply("A crate."))
    task = [Message("user", "What is it?", images=(Image(b"from the user"),))]
    assert (await Agent(connect(api), tools=[photo]).run(task)).output == "A crate."
    assert b64encode(b"from the user") in wire.requests[1].raw
    assert b64encode(b"from the tool") in wire.requests[1].raw


@every_api
async def test_a_pdf_reaches_the_model_whole(wire, connect, api):
    wire.script(Reply("84.20"))
    await Agent(connect(api)).run("Total?", attachments=Attachment(data := pdf("Total")))
    assert b64encode(data) in wire.requests[0].raw


async def test_a_typed_answer_is_enforced_where_the_model_can(wire, connect):
    class Count(BaseModel):
        total: int

    wire.script(Reply('{"total": 7}'))
    assert (await Agent(connect(), output=Count).run("How many?")).output == Count(total=7)
    assert "total" in wire.bodies[0]["response_format"]["json_schema"]["schema"]["properties"]


async def test_json_mode_calls_tools(wire, connect):
    wire.script(Reply(spell("Look.", [STOCK], None)), Reply(spell("Known.", [], "Seven.")))
    outcome = await Agent(connect(tool_calls="json"), tools=[stock]).run("How many?")
    assert (outcome.output, outcome.results("stock")) == ("Seven.", [7])
    assert "tools" not in wire.bodies[0]


async def test_text_mode_gives_up_a_stop_that_is_refused(wire, connect):
    wire.script(
        error(400, "Unsupported parameter: 'stop'"),
        Reply('Action: stock\nAction Input: {"sku": "A1"}'),
        Reply("Final Answer: Seven."),
    )
    outcome = await Agent(connect(tool_calls="text", repairs=True), tools=[stock]).run(
        "How many A1?"
    )
    assert (outcome.output, outcome.results("stock")) == ("Seven.", [7])
    assert ["stop" in body for body in wire.bodies] == [True, False, False]


async def test_a_requests_settings_are_passed_on(wire, connect):
    wire.script(Reply(calls=[STOCK]))
    tools = [ToolSpec("stock", "Count.", {"type": "object", "properties": {}})]
    await connect().complete(Request(HELLO, tools, "required", parallel=False, temperature=0.9))
    sent = wire.bodies[0]
    assert (sent["tool_choice"], sent["parallel_tool_calls"]) == ("required", False)
    assert sent["temperature"] == 0.9


@every_api
@pytest.mark.parametrize("fault", ["cut", "errs", "ends"])
async def test_a_broken_stream_runs_nothing_and_the_run_resumes(wire, connect, api, fault):
    wire.script(Reply(calls=[STOCK], fault=fault), Reply(calls=[STOCK]), Reply("Seven."))
    agent = Agent(connect(api), tools=[stock], on_event=lambda event: None)
    failed = await agent.run("How many?")
    assert (failed.stop_reason, failed.results("stock")) == ("model_error", [])
    assert (await agent.resume(failed.run_id)).results("stock") == [7]


@pytest.mark.parametrize("provider", ["openai", "azure", "deepseek", "ollama", "openrouter"])
async def test_a_stream_that_closes_early_is_no_answer(wire, provider):
    wire.script(Reply("Seventy crates.", fault="ends"), Reply("Seventy crates."))
    async with AsyncOpenAI(base_url=wire.url, api_key="sk-secret", max_retries=0) as client:
        served_by = infer_provider_class(provider)(openai_client=client)
        model = PydanticAIModel(OpenAIChatModel("openai/gpt-4o", provider=served_by))
        agent = Agent(model, on_event=lambda event: None)
        failed = await agent.run("How many?")
        assert (failed.stop_reason, failed.output) == ("model_error", None)
        assert (await agent.resume(failed.run_id)).output == "Seventy crates."


@every_api
async def test_failures_are_told_apart(wire, connect, api):
    wire.script(error(429), error(401, "Bad key sk-secret"), error(400, "prompt is too long"))
    model = connect(api)
    limited, refused = [await Agent(model).run("Hello") for _ in range(2)]
    assert (limited.exception.status, refused.exception.status) == (429, 401)
    assert "sk-secret" not in json.dumps(refused.to_dict())
    with pytest.raises(ContextOverflow):
        await model.complete(Request(HELLO))


@every_api
@pytest.mark.parametrize("finish", ["length", "refusal"])
@pytest.mark.parametrize("on_delta", [None, lambda *_: None], ids=["whole", "stream"])
async def test_a_cut_off_or_withheld_reply_says_so(wire, connect, api, finish, on_delta):
    wire.script(Reply("Well", finish=finish))
    assert (await connect(api).complete(Request(HELLO), on_delta)).finish == finish


async def test_the_profile_comes_from_the_model_unless_it_is_given(connect):
    assert (await connect().profile()).context == 128_000
    assert (await connect().profile()).priced
    assert (await connect(context=900).profile()).context == 900
    toolless = FunctionModel(lambda *_: None, profile={"supports_tools": False})
    profile = await PydanticAIModel(toolless).profile()
    assert (profile.tool_calls, profile.priced) == ("text", False)


async def test_a_name_or_a_fallback_chain_is_a_model_too():
    chain = FallbackModel(FunctionModel(lambda *_: ModelResponse([TextPart("Hello.")])))
    assert (await Agent(PydanticAIModel(chain)).run("Hi")).output == "Hello."
    assert (await Agent(PydanticAIModel("test")).run("Hi")).status == "ok"


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (object(), {}, "not a Pydantic AI model"),
        ("nobody", {}, "nobody"),
        ("test", {"tool_calls": "xml"}, "not 'xml'"),
        ("test", {"context": 0}, "above zero"),
        ("test", {"price": 3}, "Price"),
    ],
)
def test_bad_settings_are_refused_at_once(model, options, words):
    with pytest.raises(UsageError, match=words):
        PydanticAIModel(model, **options)
