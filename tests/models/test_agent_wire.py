"""Whole runs over HTTP."""

import subprocess
import sys
from decimal import Decimal

import pytest
from pydantic import BaseModel
from support.wire import Events, Raw, Reply, chunk, error

from ponder import Agent, Approve, Call, Image, Limits, Restart, TextDelta, UsageError, tool
from ponder.models import Anthropic, Fallback, OpenAIChat, Price

A1 = Call("stock", {"sku": "A1"}, "c1")
KEY = "sk-very-secret"
FAILURES = {
    "429": error(429),
    "503": error(503),
    **{f: Reply("Let me see.", [A1], fault=f) for f in ("cut", "ends", "stalls", "errs")},
}


@pytest.fixture
def asked():
    return []


@pytest.fixture
def stock(asked):
    def stock(sku: str) -> int:
        """How many of a product are in stock."""
        asked.append(sku)
        return 7

    return stock


@pytest.mark.parametrize("engine", ["react", "functions"])
async def test_a_run_with_a_tool(connect, adapter, wire, stream, stock, engine):
    wire.script(Reply("\n", [A1], "Look it up."), Reply("Seven."))
    outcome = await Agent(connect(adapter, stream=stream), tools=[stock], engine=engine).run("A1?")
    assert (outcome.status, outcome.output, outcome.results("stock")) == ("ok", "Seven.", [7])
    assert (outcome.usage.turns, outcome.usage.total_tokens) == (2, 240)


@pytest.mark.parametrize(
    ("mode", "call", "answer"),
    [
        ("json", '{"action": "stock", "action_input": {"sku": "A1"}}', '{"answer": "Seven."}'),
        ("text", 'Action: stock\nAction Input: {"sku": "A1"}', "Final Answer: Seven."),
    ],
)
async def test_calls_written_in_the_text(connect, adapter, wire, stock, mode, call, answer):
    wire.script(Reply(call, reasoning="Hm."), Reply(answer))
    outcome = await Agent(connect(adapter, tool_calls=mode), tools=[stock]).run("A1?")
    assert (outcome.output, outcome.results("stock")) == ("Seven.", [7])
    assert not any("tools" in body for body in wire.bodies)


async def test_a_typed_answer_with_strict_tools(connect, adapter, wire, stock):
    class Count(BaseModel):
        total: int
        unit: str = "pieces"

    wire.script(Reply(calls=[A1]), Reply(calls=[Call("finish", {"total": 7, "unit": None}, "c2")]))
    outcome = await Agent(connect(adapter, strict=True), tools=[stock], output=Count).run("A1?")
    assert outcome.output == Count(total=7)


async def test_a_tools_image_reaches_the_model(connect, adapter, wire):
    def photo() -> Image:
        """Take a photo."""
        return Image(b"pixels")

    wire.script(Reply(calls=[Call("photo", {}, "c1")]), Reply("Nice."))
    assert (await Agent(connect(adapter), tools=[photo]).run("Look.")).output == "Nice."
    assert b"cGl4ZWxz" in wire.requests[1].raw


async def test_streamed_calls_without_ids_run_and_are_answered(connect, wire, stock, asked):
    pieces = [{"function": {"name": "stock", "arguments": f'{{"sku":"{s}"}}'}} for s in "AB"]
    events = [chunk(content="Checking."), *(chunk(tool_calls=[p]) for p in pieces), chunk("stop")]
    wire.script(Events(events), Reply("Fourteen."))
    outcome = await Agent(connect(stream=True), tools=[stock]).run("A and B?")
    *_, made, first, second = wire.bodies[1]["messages"]
    ids = [call["id"] for call in made["tool_calls"]]
    assert (outcome.output, sorted(asked)) == ("Fourteen.", ["A", "B"])
    assert ids == [first["tool_call_id"], second["tool_call_id"]]
    assert len(set(filter(None, ids))) == 2


async def test_a_call_cut_off_at_the_limit_does_not_run(connect, adapter, wire, stock, asked):
    wire.script(Reply(calls=[Call("stock", '{"sku": "A', "c1")], finish="length"), Reply("Sorry."))
    outcome = await Agent(connect(adapter, stream=True), tools=[stock]).run("A1?")
    assert (outcome.output, asked) == ("Sorry.", [])


async def test_reasoning_goes_back_unchanged_after_a_resume(
    connect, adapter, wire, stream, stock, tmp_path
):
    def agent(**settings):
        return Agent(connect(adapter, stream=stream), **settings)

    wire.script(*[Reply("Checking.", [A1], " Hm…\n", "s1-signed"), Reply("Seven.")] * 2)
    await agent(tools=[stock]).run("A1?")
    gated = {"tools": [tool(stock, approval=True)], "store": f"sqlite:///{tmp_path}/runs.db"}
    paused = await agent(**gated).run("A1?")
    outcome = await agent(**gated).resume(paused.run_id, {paused.pauses[0].id: Approve()})
    assert outcome.output == "Seven."
    assert wire.requests[3].raw == wire.requests[1].raw
    assert "s1-signed" in wire.requests[3].raw.decode()
    assert " Hm…\\n" in wire.requests[3].raw.decode()


async def test_thinking_bound_to_an_older_prefix_costs_one_request(connect, wire, stock):
    stale = error(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    again = Reply(calls=[Call("stock", {"sku": "B2"}, "c2")])
    wire.script(Reply(calls=[A1], reasoning="Hm."), stale, again, Reply("Fourteen."))
    outcome = await Agent(connect(Anthropic), tools=[stock]).run("A1 and B2?")
    assert outcome.output == "Fourteen."
    assert [b"sig-1" in request.raw for request in wire.requests] == [False, True, False, False]


@pytest.mark.parametrize("failure", FAILURES)
async def test_a_failure_ends_in_an_error_that_resumes(
    connect, adapter, wire, stock, asked, failure
):
    wire.script(Reply(calls=[Call("stock", {"sku": "B2"}, "c0")]), FAILURES[failure])
    patience = 0.5 if failure == "stalls" else 60
    agent = Agent(connect(adapter, stream=True, retries=0, timeout=patience), tools=[stock])
    failed = await agent.run("B2, then A1?")
    assert (failed.status, failed.stop_reason, asked) == ("error", "model_error", ["B2"])
    wire.script(Reply(calls=[A1]), Reply("Fourteen."))
    outcome = await agent.resume(failed.run_id)
    assert (outcome.status, outcome.output, asked) == ("ok", "Fourteen.", ["B2", "A1"])


async def test_a_retry_withdraws_what_was_streamed(connect, adapter, wire, stock, asked, waits):
    wire.script(FAILURES["cut"], error(429), Reply("Let me see.", [A1]), Reply("Seven."))
    events = [e async for e in Agent(connect(adapter), tools=[stock]).stream("A1?")]
    shown = "".join(
        "|" if type(e) is Restart else e.text for e in events if type(e) in (Restart, TextDelta)
    )
    assert shown == "Let me see.|Let me see.|Seven."  # text before a call is not the answer
    assert (events[-1].output, asked) == ("Seven.", ["A1"])


async def test_an_overflow_shrinks_the_request(connect, adapter, wire):
    def manual() -> str:
        """Read the manual."""
        return "word " * 2000

    too_long = error(400, "prompt is too long")
    wire.script(Reply(calls=[Call("manual", {}, "c1")]), too_long, Reply("Read."))
    assert (await Agent(connect(adapter), tools=[manual]).run("Read it.")).output == "Read."
    assert len(wire.requests[2].raw) < len(wire.requests[1].raw) / 2


async def test_a_fallback_takes_over_in_its_own_mode(connect, wire, stock, asked):
    wire.script(Reply(calls=[A1], reasoning="Hm."), error(529), Reply("Final Answer: Seven."))
    chain = Fallback(
        connect(Anthropic, "first", retries=0), connect(name="next", tool_calls="text")
    )
    outcome = await Agent(chain, tools=[stock]).run("A1?")
    assert (outcome.output, asked) == ("Seven.", ["A1"])
    assert [call.model for call in outcome.model_calls] == ["first", "next"]
    assert "model_fallback" in [diagnostic.code for diagnostic in outcome.diagnostics]
    assert b"sig-1" not in wire.requests[2].raw


async def test_a_cost_limit_stops_the_run(connect, adapter, wire, stock):
    wire.script(Reply(calls=[A1], usage=(1_000_000, 0, 0, 0)), Reply("Seven.", usage=(0, 0, 0, 0)))
    model = connect(adapter, "gpt-4o-2024-08-06", provider="openai")
    outcome = await Agent(model, tools=[stock], limits=Limits(cost=1)).run("A1?")
    assert (outcome.status, outcome.stop_reason) == ("stopped", "cost")
    assert outcome.usage.cost == Decimal("2.5")


async def test_a_cost_limit_needs_a_price(connect, wire):
    with pytest.raises(UsageError, match="price"):
        await Agent(connect(), limits=Limits(cost=1)).run("Hello")
    assert not wire.requests
    wire.script(Reply("Hi."))
    outcome = await Agent(connect(price=Price(1, 5)), limits=Limits(cost=1)).run("Hello")
    assert outcome.usage.cost == Decimal("0.0002")


async def test_a_key_reaches_no_journal_trace_or_console(connect, adapter, wire, tmp_path, capsys):
    late = Events([chunk(content="Hel"), {"error": {"message": f"Lost {KEY}", "code": 401}}])
    wire.script(error(401, f"Wrong key {KEY}"), late)
    chain = Fallback(connect(adapter, api_key=KEY), connect(api_key=KEY))
    agent = Agent(chain, store=f"sqlite:///{tmp_path}/runs.db", verbose=True)
    events = [event async for event in agent.stream("Hello")]
    outcome = events[-1]
    assert "Lost [secret]" in outcome.error
    assert KEY not in f"{events} {outcome.trace} {outcome.to_dict()} {agent} {capsys.readouterr()}"
    journal = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"Lost [secret]" in journal
    assert KEY.encode() not in journal


def test_blocking_runs_leave_no_open_connection_at_exit(wire):
    wire.script(Reply("Hi."), Reply("Hi."))
    code = f"""if True:
        from ponder import Agent
        from ponder.models import OpenAIChat
        agent = Agent(OpenAIChat("m", base_url={wire.url!r}))
        print(agent.run_sync("Hi").output, agent.run_sync("Hi").output)"""
    ran = subprocess.run([sys.executable, "-Werror", "-c", code], capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("Hi. Hi.\n", "")


_EXACT = '{"amount": 12345678901234567.89, "version": 3.10, "rate": 0.5}'
_BODIES = {
    Anthropic: '{"type":"message","content":[{"type":"tool_use","id":"c","name":"pay","input":@}]}',
    OpenAIChat: '{"choices":[{"message":{"tool_calls":'
    '[{"function":{"name":"pay","arguments":@}}]}}]}',
}


@pytest.mark.parametrize("kind", _BODIES)
async def test_arguments_that_come_as_an_object_keep_their_digits(connect, wire, kind):
    def pay(amount: Decimal, version: str, rate: float) -> str:
        return f"{amount} {version} {rate}"

    wire.script(Raw(body=_BODIES[kind].replace("@", _EXACT).encode()), Reply("Paid."))
    outcome = await Agent(connect(kind), tools=[pay]).run("Pay")
    assert outcome.results("pay") == ["12345678901234567.89 3.10 0.5"]
