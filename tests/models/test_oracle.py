"""The scripted server is only worth trusting if the providers' SDKs agree with it."""

import anthropic
import openai
import pytest
from support import oracle
from support.wire import Reply

from ponder.core.messages import Call

REPLY = Reply("Checking.", [Call("stock", {"sku": "A1"}, "c1")], "Hm.")
HELLO = [{"role": "user", "content": "Hello"}]
BLOCKS = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]


def test_the_openai_sdk_reads_its_chat_stream(wire):
    wire.script(REPLY)
    with (
        openai.OpenAI(base_url=wire.url, api_key="k") as client,
        client.chat.completions.stream(model="m", messages=HELLO) as events,
    ):
        message = events.get_final_completion().choices[0].message
    assert message.content == "Checking."
    assert message.tool_calls[0].function.arguments == '{"sku": "A1"}'


def test_the_openai_sdk_reads_its_responses_stream(wire):
    wire.script(REPLY)
    with (
        openai.OpenAI(base_url=wire.url, api_key="k") as client,
        client.responses.stream(model="m", input=HELLO) as events,
    ):
        response = events.get_final_response()
    assert response.output_text == "Checking."
    assert [item.type for item in response.output] == ["reasoning", "message", "function_call"]


def test_the_anthropic_sdk_reads_its_messages_stream(wire):
    wire.script(REPLY)
    settings = {"api_key": "k", "open_telemetry": {"traces": False}}
    with (
        anthropic.Anthropic(base_url=wire.url.removesuffix("/v1"), **settings) as client,
        client.messages.stream(model="m", messages=BLOCKS, max_tokens=9) as events,
    ):
        thinking, text, call = events.get_final_message().content
    assert (thinking.signature, text.text, call.input) == ("sig-1", "Checking.", {"sku": "A1"})


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("completions", {"model": "m", "messages": HELLO, "stop_sequences": ["x"]}),
        ("completions", {"model": "m", "messages": [{"role": "tool", "content": "7"}]}),
        ("responses", {"model": "m", "input": [{"type": "function_call", "name": "f"}]}),
        ("responses", {"model": "m", "input": HELLO, "tools": [{"type": "function", "name": "f"}]}),
        ("messages", {"model": "m", "messages": []}),
        ("messages", {"model": "m", "messages": [], "max_tokens": "9"}),
    ],
)
def test_a_wrong_request_is_caught(api, body):
    with pytest.raises(AssertionError):
        oracle.check_request(api, body)
