"""LlamaIndex's real OpenAI model, against a server on loopback."""

import httpx2
import pytest
from llama_index.core.llms import MockLLM
from llama_index.llms.openai import OpenAI
from support import oracle
from support.wire import Reply, Wire, error

from ponder import Agent, Approve, Call, Image, TextDelta, UsageError, tool
from ponder.interop import LlamaIndexModel


@pytest.fixture
def wire():
    with Wire(oracle) as server:
        yield server


@pytest.fixture
async def model(wire):
    async with httpx2.AsyncClient() as client:
        settings = {"api_key": "k", "api_base": wire.url, "async_http_client": client}
        yield LlamaIndexModel(OpenAI("gpt-4.1", max_retries=0, **settings))


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def heard(request):
    events = []
    return events, {"on_event": events.append} if request.param else {}


@tool(approval=True)
def stock(sku: str) -> int:
    """How many are in stock."""
    return {"A1": 5, "B2": 7}[sku]


async def test_it_calls_tools_across_a_pause_and_reports_usage(model, wire, heard):
    calls = [Call("stock", {"sku": sku}, f"c{sku}") for sku in ("A1", "B2")]
    wire.script(Reply(calls=calls), Reply("There are 12."))
    agent = Agent(model, tools=[stock], store="memory", **heard[1])
    paused = await agent.run("How many?")
    outcome = await agent.resume(paused.run_id, {pause.id: Approve() for pause in paused.pauses})
    assert (outcome.output, outcome.results("stock")) == ("There are 12.", [5, 7])
    assert (outcome.usage.input_tokens, outcome.usage.output_tokens) == (200, 40)
    assert wire.bodies[0]["tools"][0]["function"]["parameters"]["required"] == ["sku"]
    assert [m.get("tool_call_id") for m in wire.bodies[1]["messages"][-2:]] == ["cA1", "cB2"]
    streamed = "".join(each.text for each in heard[0] if isinstance(each, TextDelta))
    assert streamed == ("There are 12." if heard[1] else "")


async def test_a_call_that_was_cut_off_is_not_completed_into_another(model, wire, heard):
    wire.script(Reply(calls=[Call("stock", '{"sku": "A', "c1")], finish="length"), Reply("Sorry."))
    outcome = await Agent(model, tools=[stock], **heard[1]).run("How many?")
    assert (outcome.output, outcome.pauses) == ("Sorry.", [])


@pytest.mark.parametrize(
    "step", [Reply("Half an", fault="ends"), Reply("No", finish="refusal"), error(401, "key k")]
)
async def test_a_reply_that_went_wrong_is_no_answer(model, wire, step):
    wire.script(step)
    outcome = await Agent(model, on_event=lambda _: None).run("Hello")
    assert outcome.status == "error"


async def test_it_sees_an_image(model, wire):
    wire.script(Reply("Red."))
    await Agent(model).run("Colour?", attachments=[Image(b"\x89PNG\r\n\x1a\n" + bytes(40))])
    assert b"data:image/png;base64,iVBORw0KGgo" in wire.requests[0].raw


async def test_a_model_without_tools_gets_them_as_text():
    assert (await LlamaIndexModel(MockLLM()).profile()).tool_calls == "text"
    with pytest.raises(UsageError, match="can't call tools"):
        LlamaIndexModel(MockLLM(), tool_calls="native")
    with pytest.raises(UsageError, match="LlamaIndexModel"):
        Agent(MockLLM())


async def test_an_error_does_not_quote_a_key(wire):
    wire.script(error(403, "sk-12345 has expired, at https://example.com/v1?api_key=67890&v=2"))
    async with httpx2.AsyncClient() as client:
        llm = OpenAI("gpt-4.1", api_key="sk-12345", api_base=wire.url, async_http_client=client)
        outcome = await Agent(LlamaIndexModel(llm)).run("Hello")
    assert "[secret] has expired, at https://example.com/v1?api_key=[secret]&v=2" in outcome.error
