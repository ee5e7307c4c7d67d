"""What is sent, and what is left out when a server objects."""

import pytest
from support.asking import STOCK, TOTAL, ask, result
from support.wire import Reply, error

from ponder.core.errors import ModelError, UsageError
from ponder.core.messages import Call, Image, Message, ToolSpec
from ponder.models import Anthropic, Local, OpenAIChat, OpenAIResponses, Price


async def test_nothing_optional_is_sent_unasked(connect, wire):
    wire.script(Reply("Hi."))
    await ask(connect(), tools=[STOCK])
    assert wire.bodies[0].keys() == {"model", "messages", "tools"}
    assert "authorization" not in wire.requests[0].headers


@pytest.mark.parametrize(
    ("kind", "field"),
    [(OpenAIChat, "max_tokens"), (OpenAIResponses, "max_output_tokens"), (Anthropic, "max_tokens")],
)
async def test_settings_reach_the_server(connect, wire, kind, field):
    wire.oracle = None
    wire.script(Reply("Hi."), Reply("Hi."))
    model = connect(kind, temperature=0, max_tokens=7, extra={"top_k": 3}, headers={"X-Team": "a"})
    await ask(model)
    await ask(model, temperature=0.9)
    assert wire.bodies[0].items() >= {"model": "m", "temperature": 0, field: 7, "top_k": 3}.items()
    assert wire.bodies[1]["temperature"] == 0.9
    assert wire.requests[0].headers["x-team"] == "a"


async def test_an_extra_object_joins_ours(connect, wire):
    wire.script(Reply("{}"))
    await ask(connect(Anthropic, extra={"output_config": {"effort": "low"}}), schema=TOTAL)
    assert wire.bodies[0]["output_config"].keys() == {"format", "effort"}


async def test_any_text_can_be_sent(connect, adapter, wire):
    wire.script(Reply('a\ud800"\0'))
    assert (await ask(connect(adapter), 'b\ud800"\0%b')).message.content == 'a\ud800"\0'
    assert 'b\\ud800\\"\\u0000%b' in wire.requests[0].raw.decode()


@pytest.mark.parametrize(
    ("kind", "none", "required"),
    [
        (OpenAIChat, None, "required"),
        (OpenAIResponses, "none", "required"),
        (Anthropic, {"type": "none"}, {"type": "any"}),
    ],
)
async def test_tool_choice(connect, wire, kind, none, required):
    wire.script(Reply("Hi."), Reply("Hi."))
    await ask(connect(kind), tools=[STOCK], tool_choice="none")
    await ask(connect(kind), tools=[STOCK], tool_choice="required")
    assert [body.get("tool_choice") for body in wire.bodies] == [none, required]
    assert ("tools" in wire.bodies[0]) == (none is not None)


FORCED = {"tools": [STOCK], "tool_choice": "required"}
SERIAL = {"tools": [STOCK], "parallel": False}


@pytest.mark.parametrize(
    ("kind", "fields", "sent", "objection"),
    [
        (OpenAIChat, {"stop": ["x"]}, "stop", "Unsupported parameter: 'stop'"),
        (OpenAIChat, {"schema": TOTAL}, "response_format", "This response_format is unavailable"),
        (OpenAIChat, FORCED, "tool_choice", "Thinking mode does not support this tool_choice"),
        (OpenAIChat, SERIAL, "parallel_tool_calls", "Unknown name parallel_tool_calls"),
        (OpenAIChat, {}, "stream_options", "body.stream_options: Extra inputs are not permitted"),
        (OpenAIChat, {}, "max_tokens", "'max_tokens' is not supported. Use max_completion_tokens"),
        (OpenAIChat, {"temperature": 1}, "temperature", "'temperature' does not support 1"),
        (OpenAIResponses, {}, "include", "Encrypted content is not supported with this model"),
        (OpenAIResponses, {"schema": TOTAL}, "text", "'text.format' is not supported"),
        (OpenAIResponses, SERIAL, "parallel_tool_calls", "Unsupported: parallel_tool_calls"),
        (Anthropic, FORCED, "tool_choice", "Thinking may not be on when tool_choice forces a call"),
        (Anthropic, SERIAL, "tool_choice", "disable_parallel_tool_use is not permitted"),
        (Anthropic, {"temperature": 1}, "temperature", "temperature: Extra inputs"),
        (Anthropic, {"stop": ["x"]}, "stop_sequences", "stop_sequences: not supported"),
        (Anthropic, {}, "cache_control", "cache_control: Extra inputs are not permitted"),
    ],
)
async def test_a_refused_option_is_dropped_for_good(connect, wire, kind, fields, sent, objection):
    wire.script(error(400, objection), Reply("Hi."), Reply("Hi."))
    model = connect(kind, stream=True, max_tokens=7, retries=0)
    await ask(model, **fields)
    await ask(model, **fields)
    assert [sent in body for body in wire.bodies] == [True, False, False]
    assert 7 in wire.bodies[2].values()


async def test_only_the_option_that_is_blamed_goes(connect, wire):
    wire.script(error(400, "No stop here. Got: {'stream_options': 1, 'stop': 2}"), Reply("Hi."))
    await ask(connect(stream=True), stop=["x"])
    assert wire.bodies[0].keys() - wire.bodies[1].keys() == {"stop"}


async def test_an_option_that_was_not_the_cause_comes_back(connect, wire):
    wire.script(*[error(400, "Please stop sending that.")] * 2, Reply("Hi."))
    model = connect()
    with pytest.raises(ModelError):
        await ask(model, stop=["x"])
    await ask(model, stop=["x"])
    assert ["stop" in body for body in wire.bodies] == [True, False, True]


async def test_one_bad_schema_does_not_cost_the_others(connect, wire):
    wire.script(error(400, "Invalid schema for response_format 'reply'"), *[Reply("{}")] * 3)
    model, odd = connect(), {"anyOf": [TOTAL]}
    for schema in (odd, odd, TOTAL):
        await ask(model, schema=schema)
    assert ["response_format" in body for body in wire.bodies] == [True, False, False, True]


async def test_the_users_own_setting_is_never_dropped(connect, wire):
    wire.script(error(400, "'temperature' is not supported"))
    with pytest.raises(ModelError, match="temperature"):
        await ask(connect(temperature=0.2))


async def test_anthropic_is_asked_to_cache(connect, wire):
    wire.script(Reply("Hi."), Reply("Hi."))
    await ask(connect(Anthropic), Message("system", "Rules."), "Hello")
    await ask(connect(Anthropic, prompt_cache=False), Message("system", "Rules."), "Hello")
    assert [request.raw.count(b"ephemeral") for request in wire.requests] == [2, 0]


async def test_images_in_results_follow_the_whole_batch(connect, wire):
    wire.script(Reply("Hi."))
    calls = (Call("photo", {}, "a"), Call("photo", {}, "b"))
    results = [result(call, "", images=(Image(f"https://x.test/{call.id}"),)) for call in calls]
    await ask(connect(), "Go", Message("assistant", calls=calls), *results)
    *_, first, second, images = wire.bodies[0]["messages"]
    assert (first["role"], second["role"], images["role"]) == ("tool", "tool", "user")
    assert [part["image_url"]["url"][-1] for part in images["content"][1::2]] == ["a", "b"]


ORDER = {
    "type": "object",
    "properties": {
        "sku": {"type": "string", "minLength": 2},
        "size": {"oneOf": [{"type": "integer", "minimum": 1}, {"enum": ["S", "M"]}]},
    },
    "required": ["sku"],
}


async def test_strict_schemas_in_each_providers_subset(connect, wire):
    wire.script(*[Reply("Hi.")] * 3)
    for kind in (OpenAIChat, OpenAIResponses, Anthropic):
        await ask(connect(kind, strict=True), tools=[ToolSpec("order", "Order.", ORDER)])
    chat, responses, messages = (body["tools"][0] for body in wire.bodies)
    assert chat["function"]["strict"] is responses["strict"] is messages["strict"] is True
    sku = {"type": "string", "description": '{"minLength":2}'}
    size = {"anyOf": ORDER["properties"]["size"]["oneOf"]}
    closed = {"type": "object", "additionalProperties": False}
    assert chat["function"]["parameters"] == responses["parameters"]
    assert responses["parameters"] == closed | {
        "properties": {"sku": sku, "size": {"anyOf": [size, {"type": "null"}]}},
        "required": ["sku", "size"],
    }
    size = {"anyOf": [{"type": "integer", "description": '{"minimum":1}'}, {"enum": ["S", "M"]}]}
    assert messages["input_schema"] == closed | {
        "properties": {"sku": sku, "size": size},
        "required": ["sku"],
    }


@pytest.mark.parametrize(
    "field", [{}, {"type": "object"}, {"type": "array", "items": {}}, {"allOf": [TOTAL]}, True]
)
async def test_a_schema_that_strictness_would_narrow_is_sent_as_it_is(connect, wire, field):
    wire.script(Reply("Hi."))
    schema = {"type": "object", "properties": {"any": field}}
    await ask(connect(OpenAIResponses, strict=True), tools=[ToolSpec("f", "F.", schema)])
    assert wire.bodies[0]["tools"][0].items() >= {"strict": False, "parameters": schema}.items()


@pytest.mark.parametrize(
    "setting",
    [
        {"tool_calls": "xml"},
        {"provider": "nobody"},
        {"base_url": "localhost:8080"},
        {"base_url": "http://localhost:port"},
        {"max_tokens": 0},
        {"timeout": -1},
        {"retries": -1},
        {"concurrency": 0},
        {"price": (1, 2)},
        {"extra": {"messages": []}},
        {"extra": {"seed": object()}},
    ],
)
def test_a_wrong_setting_is_refused_at_once(adapter, setting):
    with pytest.raises(UsageError, match=next(iter(setting)).replace("_url", " URL")):
        adapter("m", **setting)


def test_so_is_a_wrong_price_or_local_setting():
    with pytest.raises(UsageError, match="price"):
        Price(-1, 2)
    with pytest.raises(UsageError, match="context"):
        Local(context=0)
