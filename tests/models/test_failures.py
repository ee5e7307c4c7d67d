"""A failing server costs a retry or a `ModelError`, never a hang or half a reply."""

import asyncio
import socket
from email.utils import formatdate

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.asking import STOCK, Heard, ask
from support.wire import Events, Raw, Reply, chunk, error

from ponder.core.errors import ContextOverflow, ModelError
from ponder.core.messages import Call
from ponder.models import OpenAIChat

FAULTS = ["cut", "ends", "stalls", "pings", "errs"]
CALL = Call("stock", {"sku": "A1"}, "c1")


@pytest.mark.parametrize("status", [408, 429, 500, 503, 529])
async def test_a_passing_error_is_retried(connect, adapter, wire, status):
    wire.script(error(status), error(status), Reply("Fine."))
    assert (await ask(connect(adapter))).message.content == "Fine."
    assert wire.bodies[0] == wire.bodies[2]


async def test_retries_run_out(connect, adapter, wire, waits):
    wire.script(*[error(503, "Try later.", {})] * 4)
    with pytest.raises(ModelError, match=r"m at http://127.*HTTP 503: Try later") as raised:
        await ask(connect(adapter, retries=3))
    assert raised.value.status == 503
    assert waits == sorted(waits)
    assert len(waits) == 3


@pytest.mark.parametrize(
    "step",
    [
        error(400),
        error(401),
        error(404),
        error(429, code="insufficient_quota"),
        error(429, headers={"retry-after": "3600"}),
        error(500, headers={"x-should-retry": "false"}),
        error(307, headers={"location": "/v1/chat/completions"}),
        Events([{"error": {"message": "No credit.", "code": 402}}]),
        Events([{"error": {"message": "Bad.", "type": "invalid_request_error"}}]),
    ],
)
async def test_a_lasting_error_is_not_retried(connect, wire, step):
    wire.script(step)
    with pytest.raises(ModelError):
        await ask(connect())
    assert len(wire.requests) == 1


@pytest.mark.parametrize(
    ("headers", "low", "high"),
    [
        ({"retry-after": "7"}, 7, 7),
        ({"retry-after-ms": "1500", "retry-after": "7"}, 1.5, 1.5),
        ({"retry-after": formatdate(0, usegmt=True)}, 0, 0),
        ({"retry-after": "soon"}, 0.3, 0.5),
    ],
)
async def test_the_server_says_how_long_to_wait(connect, wire, waits, headers, low, high):
    wire.script(error(429, headers=headers), Reply("Fine."))
    await ask(connect())
    assert waits[0] <= high * 1.1  # with jitter
    assert waits[0] == pytest.approx(low, abs=0.3) or waits[0] > low


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_broken_reply_is_asked_for_again(connect, adapter, wire, stream, waits, fault):
    wire.script(Reply("First try.", [CALL], fault=fault), Reply("Second try.", [CALL]))
    heard, model = Heard(), connect(adapter, stream=stream, timeout=timeout_for(fault), retries=1)
    reply = await ask(model, tools=[STOCK], heard=heard)
    assert reply.message.content == heard.joined("text") == "Second try."
    assert len(reply.message.calls) == 1
    assert [kind for kind, _ in heard].count("restart") == stream


@pytest.mark.parametrize("fault", FAULTS)
async def test_half_a_call_is_never_returned(connect, adapter, wire, fault):
    wire.script(Reply(calls=[CALL], fault=fault))
    with pytest.raises(ModelError):
        await ask(connect(adapter, stream=True, timeout=timeout_for(fault), retries=0))


def timeout_for(fault):
    return 0.3 if fault in ("stalls", "pings") else 60


async def test_done_without_a_finish_reason_is_a_failure(connect, wire):
    wire.script(Events([chunk(content="Half"), b"data: [DONE]\n\n"]))
    with pytest.raises(ModelError, match="ended before"):
        await ask(connect(stream=True, retries=0))


@pytest.mark.parametrize(("tail", "fault"), [([], "cut"), ([b"data: [DONE]\n\n"], "stalls")])
async def test_a_finished_reply_stands_whatever_follows(connect, wire, tail, fault):
    wire.script(Events([chunk(content="Whole."), chunk("stop"), *tail], fault))
    assert (await ask(connect(stream=True))).message.content == "Whole."


@pytest.mark.parametrize(
    "step",
    [
        error(400, "Too long.", code="context_length_exceeded"),
        error(400, "prompt is too long: 300000 tokens > 200000 maximum"),
        error(400, "input length and `max_tokens` exceed context limit"),
        error(400, "This model's maximum context length is 8 tokens; lower max_completion_tokens"),
        error(500, "Too long.", type="exceed_context_size_error"),
        Raw([{"error": {"message": "It exceeds the maximum number of tokens allowed"}}], 400),
        Events([{"error": {"message": "Too long.", "code": "context_length_exceeded"}}]),
    ],
)
async def test_an_overflow_is_told_apart(connect, adapter, wire, step):
    wire.script(step)
    with pytest.raises(ContextOverflow):
        await ask(connect(adapter, max_tokens=9))


async def test_a_server_that_is_down_is_named(waits):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unanswered.getsockname()[1]}/v1"
        with pytest.raises(ModelError, match=url) as raised:
            await ask(OpenAIChat("m", base_url=url))
    assert raised.value.status is None


async def test_a_web_page_for_a_reply_is_a_short_error(connect, wire):
    wire.script(Raw(b"<html>Sign in" + b" " * 9000, headers={"content-type": "text/html"}))
    with pytest.raises(ModelError, match="not JSON: <html>Sign in") as raised:
        await ask(connect(retries=0))
    assert len(str(raised.value)) < 1100


async def test_an_endless_reply_is_refused(connect, wire, monkeypatch):
    monkeypatch.setattr("ponder.models.connections.MAX_REPLY_BYTES", 1000)
    wire.script(Events([b"data: " + b"x" * 2000], "stalls"))
    with pytest.raises(ModelError, match="longer than"):
        await ask(connect())


async def test_a_listeners_own_error_is_not_taken_for_the_servers(connect, wire):
    wire.script(Reply("Hello.", [CALL], fault="stalls"))
    with pytest.raises(KeyError):
        await ask(connect(), heard=lambda kind, text: {}[text])
    assert await asyncio.to_thread(wire.hung_up.wait, 30)


WORDS = """choices delta message content tool_calls function name arguments index id usage
finish_reason prompt_tokens type output text response item tool_use input stop_reason thinking
function_call call_id response.completed message_delta content_block content_block_start"""
words = st.sampled_from(WORDS.split())
nonsense = st.recursive(
    st.none() | st.integers(0, 1) | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)
near_misses = st.one_of(
    nonsense,
    st.builds(lambda x, y: chunk(y or "stop", content=x), nonsense, nonsense),
    st.builds(lambda x: chunk("stop", tool_calls=[{"function": {"name": x}}]), nonsense),
    st.builds(
        lambda x: {"type": "message", "content": [{"type": "tool_use", "name": x}]}, nonsense
    ),
    st.builds(lambda x: {"output": [{"type": "function_call", "name": x}]}, nonsense),
)


@settings(
    derandomize=True,
    deadline=None,
    max_examples=80,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.differing_executors],
)
@given(events=st.lists(near_misses, max_size=3))
def test_nonsense_gives_a_sound_reply_or_a_model_error(connect, adapter, wire, events):
    wire.script(Events(events))
    try:
        reply = asyncio.run(ask(connect(adapter, retries=0), heard=Heard()))
    except ModelError:
        return
    texts = [reply.finish, reply.message.content]
    texts += [text for call in reply.message.calls for text in (call.name, call.id)]
    assert all(isinstance(text, str) for text in texts)
