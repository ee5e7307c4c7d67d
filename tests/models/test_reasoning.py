"""Reasoning that a provider wants back goes back untouched, and to nobody else."""

import json
from dataclasses import replace

import pytest
from support.asking import STOCK, ask, result, stored
from support.wire import Events, Raw, Reply, chunk, error

from ponder.core.messages import Call, Message
from ponder.models import Anthropic, OpenAIChat, OpenAIResponses

A1, B2 = Call("stock", {"sku": "A1"}, "c1"), Call("stock", {"sku": "B2"}, "c2")
THOUGHTFUL = Reply("Checking.", [A1, B2], "Two lookups.", signature="s1-signed")


async def round_trip(wire, model, step, then=None, **changes):
    """Send a reply back with its results, and give the body of that second request."""
    wire.script(step, Reply("Done."))
    first = replace(stored((await ask(model, tools=[STOCK])).message), **changes)
    await ask(then or model, "Hello", first, *(result(c, "7") for c in first.calls), tools=[STOCK])
    return wire.bodies[-1]


async def test_a_thought_signature_returns_on_its_own_call(connect, wire, stream):
    body = await round_trip(wire, connect(stream=stream), THOUGHTFUL)
    signed, unsigned = body["messages"][1]["tool_calls"]
    assert signed["extra_content"] == {"google": {"thought_signature": "s1-signed"}}
    assert "extra_content" not in unsigned


@pytest.mark.parametrize(
    ("setting", "step", "sent"),
    [
        (None, THOUGHTFUL, "Two lookups."),
        (None, Reply(calls=[A1]), None),
        (False, THOUGHTFUL, None),
        (True, Reply(calls=[A1]), ""),
    ],
)
async def test_reasoning_content_beside_a_call(connect, wire, setting, step, sent):
    body = await round_trip(wire, connect(send_reasoning=setting), step)
    assert body["messages"][1].get("reasoning_content") == sent


async def test_reasoning_content_is_withheld_from_a_server_that_refuses_it(connect, wire):
    wire.script(THOUGHTFUL, error(400, "messages.1.reasoning_content: not permitted"), Reply("Ok"))
    first = stored((await ask(model := connect())).message)
    await ask(model, "Hello", first, result(A1, "5"), result(B2, "7"))
    assert [b"reasoning_content" in request.raw for request in wire.requests[1:]] == [True, False]


async def test_reasoning_details_return_whole(connect, wire):
    wire.oracle = None
    text = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": "xyz", "index": 1}
    pieces = [text | {"text": "Hm"}, text | {"text": "m."}, text | {"signature": "s"}, sealed]
    events = [chunk(reasoning_details=[piece]) for piece in pieces]
    body = await round_trip(wire, connect(), Events([*events, chunk("stop", content="Hi.")]))
    whole = text | {"text": "Hmm.", "signature": "s"}
    assert body["messages"][1]["reasoning_details"] == [whole, sealed]


async def test_gemini_gets_its_stand_in_signature_on_another_models_call(connect, wire):
    wire.script(error(400, "Function call is missing a thought_signature"), Reply("Done."))
    await ask(connect(), "Hello", Message("assistant", calls=(A1,)), result(A1, "7"))
    assert [b"skip_thought" in request.raw for request in wire.requests] == [False, True]


BLOCKS = [
    {"type": "thinking", "thinking": " First… ", "signature": "s1"},
    {"type": "redacted_thinking", "data": "sealed"},
    {"type": "text", "text": "One. "},
    {"type": "tool_use", "id": "c1", "name": "stock", "input": {"sku": "A1"}},
    {"type": "thinking", "thinking": "", "signature": "s2"},
    {"type": "thinking", "thinking": "Second.", "signature": "s3"},
    {"type": "text", "text": "Two."},
    {"type": "tool_use", "id": "c2", "name": "stock", "input": {"sku": "B2"}},
]


def message(blocks):
    return Raw({"type": "message", "content": blocks, "stop_reason": "tool_use"})


async def test_thinking_returns_as_the_same_blocks_in_the_same_order(connect, wire):
    body = await round_trip(wire, connect(Anthropic), message(BLOCKS))
    assert body["messages"][1]["content"] == BLOCKS


async def test_thinking_survives_a_change_to_the_text(connect, wire):
    body = await round_trip(wire, connect(Anthropic), message(BLOCKS), content="Other.")
    changed = [*BLOCKS[:2], {"type": "text", "text": "Other."}, *BLOCKS[3:6], BLOCKS[7]]
    assert body["messages"][1]["content"] == changed


async def test_thinking_that_lost_its_signature_is_dropped(connect, wire):
    blocks = [BLOCKS[2], {"type": "thinking", "thinking": "Cut o", "signature": ""}]
    body = await round_trip(wire, connect(Anthropic), message(blocks))
    assert body["messages"][1]["content"] == blocks[:1]


async def test_reasoning_items_and_phases_return(connect, wire):
    text = {"type": "output_text", "text": "Checking.", "annotations": []}
    said = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    call = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "stock"}
    items = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"},
        said | {"phase": "commentary", "content": [text]},
        call | {"arguments": '{"sku":"A1"}'},
    ]
    dangling = items[0] | {"id": "rs_2"}
    body = await round_trip(wire, connect(OpenAIResponses), Raw({"output": [*items, dangling]}))
    assert body["input"][1:-1] == items
    assert body["store"] is False


async def test_a_streamed_signature_returns_whole(connect, adapter, wire):
    assert "s1-signed" in json.dumps(
        await round_trip(wire, connect(adapter, stream=True), THOUGHTFUL)
    )


@pytest.mark.parametrize("other", [OpenAIChat, OpenAIResponses, Anthropic])
async def test_another_provider_gets_none_of_it(connect, adapter, wire, other):
    elsewhere = connect(other, provider="groq")
    body = json.dumps(await round_trip(wire, connect(adapter), THOUGHTFUL, then=elsewhere))
    assert "Checking." in body
    assert "s1-signed" not in body
    assert "Two lookups" not in body


async def test_what_the_message_holds_is_not_stored_twice(connect, adapter, wire):
    wire.script(THOUGHTFUL, Reply("Checking.", [A1]))
    opaque = json.dumps((await ask(connect(adapter))).message.opaque)
    assert "Checking" not in opaque
    assert "A1" not in opaque
    assert (await ask(connect(adapter))).message.opaque is None


@pytest.mark.parametrize(
    ("kind", "objection"),
    [
        (Anthropic, error(400, "messages.1.content.0: Invalid `signature` in `thinking` block")),
        (OpenAIResponses, error(400, "It is not ours.", code="invalid_encrypted_content")),
        (OpenAIChat, error(400, "Corrupted thought signature.")),
    ],
)
async def test_stale_reasoning_is_left_out_and_later_reasoning_kept(connect, wire, kind, objection):
    later = Reply(calls=[replace(A1, id="c3")], reasoning="More.", signature="s2-signed")
    wire.script(THOUGHTFUL, objection, later, Reply("Done."))
    model, history = connect(kind, retries=0), ["Hello"]
    for _ in range(3):
        reply = stored((await ask(model, *history, tools=[STOCK])).message)
        history += [reply, *(result(call, "7") for call in reply.calls)]
    assert [b"s1-signed" in request.raw for request in wire.requests[1:]] == [True, False, False]
    assert b"s2-signed" in wire.requests[3].raw
