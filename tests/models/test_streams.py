"""Replies as real servers split them up."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.asking import Heard, ask
from support.wire import Events, Raw, Reply, chunk

from ponder.core.messages import Call
from ponder.core.usage import UNREPORTED, Usage
from ponder.models.framing import EventParser


def piece(arguments, name=None, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


X1, X2 = '{"x":1}', '{"x":2}'
SPLITS = {
    "no index": (
        [[piece(X1, "f", id="a")], [piece(X2, "f", id="b")]],
        [Call("f", X1, "a"), Call("f", X2, "b")],
    ),
    "no id, name repeated": (
        [[piece('{"x"', "f", index=0)], [piece(":1}", "f", index=0)]],
        [Call("f", X1)],
    ),
    "a nested object starts a piece": (
        [[piece('{"x":', "f", index=0)], [piece("{}}", "f", index=0)]],
        [Call("f", '{"x":{}}')],
    ),
    "interleaved": (
        [
            [piece('{"x"', "f", index=0, id="a"), piece('{"x"', "g", index=1, id="b")],
            [piece(":2}", index=1)],
            [piece(":1}", index=0)],
        ],
        [Call("f", X1, "a"), Call("g", X2, "b")],
    ),
    "interleaved by id alone": (
        [
            [piece('{"x"', "f", id="a"), piece('{"x"', "f", id="b")],
            [piece(":1}", id="a")],
            [piece(":2}", id="b")],
        ],
        [Call("f", X1, "a"), Call("f", X2, "b")],
    ),
    "every index zero": (
        [
            [piece(X1, "f", index=0, id="a")],
            [piece("", "f", index=0, id="b")],
            [piece(X2, index=0)],
        ],
        [Call("f", X1, "a"), Call("f", X2, "b")],
    ),
    "neither index nor id": ([[piece(X1, "f"), piece(X2, "f")]], [Call("f", X1), Call("f", X2)]),
    "one id for two": (
        [[piece(X1, "f", index=0, id="a")], [piece(X2, "f", index=1, id="a")]],
        [Call("f", X1, "a"), Call("f", X2, "a")],
    ),
    "a new id on each piece": (
        [[piece('{"x"', "f", index=0, id="a")], [piece(":1}", index=0, id="b")]],
        [Call("f", X1, "a")],
    ),
    "an object": ([[piece({"x": 1}, "f", index=0)]], [Call("f", {"x": 1})]),
    "no arguments": ([[piece(None, "f", index=0)]], [Call("f", "")]),
}


@pytest.mark.parametrize(("chunks", "calls"), SPLITS.values(), ids=SPLITS)
async def test_each_piece_goes_to_its_own_call(connect, wire, chunks, calls):
    events = [chunk(tool_calls=pieces) for pieces in chunks]
    wire.script(Events([chunk(content="\n"), *events, chunk("stop")]))
    assert list((await ask(connect(stream=True))).message.calls) == calls


async def test_streaming_changes_nothing_in_the_reply(connect, adapter, wire):
    reply = Reply("Checking.", [Call("f", {}, "c1")], "Hm, hm.", usage=(100, 20, 60, 5))
    wire.script(reply, reply)
    heard = Heard()
    whole, streamed = await ask(connect(adapter)), await ask(connect(adapter), heard=heard)
    assert ["stream" in body for body in wire.bodies] == [False, True]
    assert whole.usage == streamed.usage == Usage(1, 100, 20, 60, 5)
    assert whole.message.opaque == streamed.message.opaque
    assert whole.message.reasoning == streamed.message.reasoning == "Hm, hm."
    assert heard == [
        ("reasoning", "Hm,"),
        ("reasoning", " hm."),
        ("text", "Chec"),
        ("text", "king."),
    ]


async def test_with_streaming_off_a_listener_gets_the_whole_text(connect, adapter, wire):
    wire.script(Reply("Hello.", reasoning="Hm."))
    await ask(connect(adapter, stream=False), heard=(heard := Heard()))
    assert heard == [("reasoning", "Hm."), ("text", "Hello.")]


async def test_a_server_may_ignore_the_wish_for_a_stream(connect, wire):
    wire.script(Raw({"choices": [{"message": {"content": [{"type": "text", "text": "Hi."}]}}]}))
    reply = await ask(connect(), heard=(heard := Heard()))
    assert (heard, reply.usage) == ([("text", "Hi.")], UNREPORTED)


async def test_a_call_that_was_cut_off_is_passed_on_as_it_is(connect, adapter, wire):
    wire.script(Reply(calls=[Call("write", '{"text":"first li', "c1")], finish="length"))
    reply = await ask(connect(adapter, stream=True))
    assert (reply.finish, reply.message.calls[0].arguments) == ("length", '{"text":"first li')


async def test_a_withheld_reply_says_so(connect, adapter, wire, stream):
    wire.script(Reply("No", finish="refusal"))
    assert (await ask(connect(adapter, stream=stream))).finish == "refusal"


async def test_thinking_that_only_the_total_counts_is_output(connect, wire):
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 42}
    wire.script(Events([chunk("stop", content="Hi."), {"choices": [], "usage": usage}]))
    assert (await ask(connect())).usage == Usage(1, 10, 32, 0, 30)


@settings(derandomize=True, deadline=None)
@given(
    events=st.lists(st.lists(st.text("a: é\u2028\x0c", max_size=5), min_size=1, max_size=3)),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    size=st.integers(1, 20),
)
def test_events_survive_any_chunking(events, newline, size):
    frames = ("".join(f"data: {line}\n" for line in lines) + ": hi\nid: 1\n\n" for lines in events)
    data = ("\ufeff" + "".join(frames) + "data: unfinished\n").replace("\n", newline).encode()
    parser = EventParser()
    found = [e for at in range(0, len(data), size) for e in parser.feed(data[at : at + size])]
    assert found == ["\n".join(lines).encode() for lines in events]
