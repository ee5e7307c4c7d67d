"""Whole runs against a Chat Completions server on loopback, streamed and not."""

import asyncio
import re
from contextlib import aclosing

import pytest
from pydantic import BaseModel
from support.scripts import errors, made, problems, steps, stock
from support.wire import Raw, Reply, Wire, error

from ponder import Agent, Call, Limits, Prompts, TextDelta, UsageError, tool
from ponder.engines import Functions
from ponder.models import OpenAIChat

A1 = Call("stock", '{"sku": "A1"}', "c1")


class Total(BaseModel):
    total: int


def double(n: int):
    return 2 * n


def ping():
    return "pong"


@pytest.fixture
def wire():
    with Wire() as server:
        yield server


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def agent(request, wire):
    def make(*replies, model=None, **settings):
        wire.script(*replies)
        options = {"tool_calls": "native", "stream": request.param} | (model or {})
        chat = OpenAIChat("m", base_url=wire.url, api_key="none", **options)
        return Agent(chat, **{"tools": [stock, double, ping]} | settings)

    return make


async def call(agent, name, arguments, **reply):
    replies = Reply(calls=[Call(name, arguments, "c1")], **reply), Reply("Done.")
    return await agent(*replies).run("Go")


@pytest.mark.parametrize("arguments", ["", "null", "{}", " "])
async def test_no_arguments_may_be_written_in_several_ways(agent, arguments):
    assert (await call(agent, "ping", arguments)).results("ping") == ["pong"]


@pytest.mark.parametrize(
    "arguments", ['"{\\"n\\": 2}"', '{"n":"2"}', '{"n":2}{"n":2}', "{'n': 2,}"]
)
async def test_a_slip_in_the_arguments_is_mended(agent, arguments):
    assert (await call(agent, "double", arguments)).results("double") == [4]


async def test_arguments_may_already_be_an_object(agent):
    calls = [{"id": "c", "function": {"name": "double", "arguments": {"n": 2}}}]
    choice = {"message": {"role": "assistant", "tool_calls": calls}, "finish_reason": "stop"}
    made = agent(Raw({"choices": [choice]}), Reply("Done."), model={"stream": False})
    assert (await made.run("Go")).results("double") == [4]


@pytest.mark.parametrize(
    "arguments",
    ["[2]", '{"n":2}{"n":3}', '{"n": 2', '{"m": 2}', '{"n":' + "[" * 99 + "]" * 99 + "}"],
)
async def test_arguments_that_cannot_be_used_get_the_expected_fields(agent, wire, arguments):
    outcome = await call(agent, "double", arguments)
    assert (outcome.status, outcome.results("double")) == ("ok", [])
    assert "n: integer" in wire.bodies[1]["messages"][-1]["content"]


async def test_a_call_that_was_cut_off_is_not_repaired(agent):
    outcome = await call(agent, "stock", '{"sku":"first li', finish="length")
    assert errors(outcome) == [Prompts().cut_off]


@pytest.mark.parametrize("arguments", ["{}", "[1"])
async def test_an_unknown_tool_gets_the_real_names(agent, arguments):
    assert "stock, double, ping" in errors(await call(agent, "stok", arguments))[0]


async def test_calls_that_share_an_id_each_get_their_own_result(agent, wire):
    calls = [Call("double", {"n": n}, "same") for n in (1, 2)]
    await agent(Reply(calls=calls), Reply("Done.")).run("Go")
    *_, asked, first, second = wire.bodies[1]["messages"]
    ids = [each["id"] for each in asked["tool_calls"]]
    assert len(set(ids)) == 2
    assert [(m["tool_call_id"], m["content"]) for m in (first, second)] == list(
        zip(ids, "24", strict=True)
    )


async def test_any_name_travels_as_a_distinct_legal_one_and_maps_back(agent, wire):
    names = ["files.read", "files_read", "files/read", "get-item", "x" * 80, "x" * 81, "3d", "名前"]
    tools = [tool(lambda: 1, name=name) for name in names]

    def call_each(body):
        offered = [each["function"]["name"] for each in body["tools"]]
        assert len(set(offered)) == len(names)
        assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII) for name in offered)
        return Reply(calls=[Call(name, {}, name) for name in offered])

    outcome = await agent(call_each, Reply("Done."), tools=tools).run("Go")
    assert made(outcome) == [(name, {}) for name in names]
    resent = wire.bodies[1]["messages"][2]["tool_calls"]
    assert all(each["function"]["name"] == each["id"] for each in resent)


WRITTEN = '{"name":"stock","arguments":{"sku":"A1"}}'


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>{WRITTEN}</tool_call>",
        f"On it.\n<tool_call>\n{WRITTEN}",
        WRITTEN,
        f"<|tool_call|>[{WRITTEN}]",
    ],
)
async def test_a_call_written_as_text_runs_only_if_the_model_asks_for_that(agent, text):
    recovered = await agent(Reply(text), Reply("Done."), model={"recover_calls": True}).run("Go")
    assert (recovered.results("stock"), recovered.output) == ([7], "Done.")
    left = await agent(Reply(text), Reply("Done.")).run("Go")
    expected = ([Prompts().call_as_text], "Done.") if text.startswith("<") else ([], text)
    assert (made(left), problems(left), left.output) == ([], *expected)


async def test_only_known_tools_are_recovered(agent):
    text = '<tool_call>{"name":"wipe","arguments":{}}</tool_call>'
    outcome = await agent(Reply(text), Reply('{"name": "stock"}'), model={"repairs": True}).run(
        "Go"
    )
    assert (made(outcome), outcome.output) == ([], '{"name": "stock"}')


async def test_a_server_that_refuses_stop_is_not_sent_it_again(agent, wire):
    refusal = error(400, "Unsupported parameter: 'stop'", param="stop")
    rambling = Reply("Action: stock\nAction Input: A1\nObservation: 99\nFinal Answer: 99")
    small = {"tool_calls": "text", "repairs": True, "check_arguments": False}
    made = agent(refusal, rambling, Reply("Final Answer: 7"), model=small)
    assert (await made.run("Go")).output == "7"
    assert ["stop" in body for body in wire.bodies] == [True, False, False]


async def test_no_stop_sequence_cuts_reasoning_or_an_answer(agent, wire):
    answer = "Report\nObservation: all is well."
    text = f"Action: stock\nAction Input: A1\nObservation: 9\nNo.</think>\nFinal Answer: {answer}"
    outcome = await agent(Reply(text), model={"tool_calls": "text"}).run("Go")
    assert (made(outcome), outcome.output, "stop" in wire.bodies[0]) == ([], answer, False)


@pytest.mark.parametrize("opening", ["<think>maybe [1] or {x}", "maybe [1] or {x}\n"])
async def test_reasoning_is_kept_apart_from_the_answer(agent, opening):
    outcome = await agent(Reply(opening + '</think>{"total":3}'), output=Total).run("Go")
    assert outcome.output == Total(total=3)
    assert outcome.model_calls[0].message.reasoning == "maybe [1] or {x}"


async def test_a_think_block_that_was_cut_off_is_not_an_empty_success(agent):
    outcome = await agent(Reply("<think>still going", finish="length"), tools=[]).run("Go")
    assert (outcome.status, outcome.stop_reason, outcome.output) == ("stopped", "truncated", None)


async def test_a_refusal_is_an_error_and_is_not_retried(agent):
    outcome = await agent(Reply("No.", finish="refusal")).run("Go")
    assert (outcome.status, outcome.stop_reason) == ("error", "refusal")


async def test_a_typed_answer_never_forces_a_format_or_a_choice_while_tools_are_on(agent, wire):
    final = Reply(calls=[Call("finish", {"total": 7}, "c2")])
    outcome = await agent(Reply(calls=[A1]), final, output=Total).run("Go")
    assert (outcome.results("stock"), outcome.output) == ([7], Total(total=7))
    assert not any({"response_format", "tool_choice"} & body.keys() for body in wire.bodies)


async def test_an_answer_in_prose_is_asked_for_again_under_a_format(agent, wire):
    outcome = await agent(Reply("Seven."), Reply('{"total": 7}'), output=Total).run("Go")
    assert outcome.output == Total(total=7)
    assert ("response_format" in wire.bodies[1], "tools" in wire.bodies[1]) == (True, False)


async def test_a_refused_forced_choice_is_enforced_by_correction(agent):
    refusal = error(400, "Thinking may not be enabled when tool_choice forces tool use.")
    replies = refusal, Reply("Guess."), Reply(calls=[A1]), Reply('{"total": 7}')
    outcome = await agent(*replies, engine=Functions(tool_choice="required"), output=Total).run(
        "Go"
    )
    assert (problems(outcome), outcome.output) == ([Prompts().call_required], Total(total=7))


async def test_an_overflow_shrinks_the_request_and_keeps_the_task(agent, wire):
    overflow = error(400, "Too long.", code="context_length_exceeded")
    long = tool(lambda: "x" * 20_000, name="long")
    asking = Reply(calls=[Call("long", {}, "c1")])
    settings = {"tools": [long], "instructions": "Be exact."}
    assert (await agent(asking, overflow, Reply("Done."), **settings).run("Count.")).status == "ok"
    _, refused, retried = wire.requests
    assert len(retried.raw) < len(refused.raw) / 2
    assert b"Be exact." in retried.raw
    assert b"Count." in retried.raw
    again = await agent(asking, overflow, overflow, Reply("Done."), **settings).run("Count.")
    assert again.status == "ok"
    assert len(wire.requests[-1].raw) < len(wire.requests[-2].raw)
    failed = await agent(overflow, **settings).run("Count.")  # nothing is left to cut
    assert (failed.status, failed.stop_reason) == ("error", "model_error")


async def test_usage_is_counted_and_its_absence_is_not_zero(agent):
    usage = (await agent(Reply(calls=[A1]), Reply("7", usage=(50, 5, 40, 2))).run("Go")).usage
    assert (usage.turns, usage.total_tokens, usage.cached_tokens) == (2, 175, 40)
    assert (await agent(Reply("7", usage=None)).run("Go")).usage.total_tokens is None


async def test_a_token_limit_holds_on_an_estimate_and_says_so(agent):
    outcome = await agent(Reply(calls=[A1], usage=None), limits=Limits(tokens=5)).run("Go")
    assert outcome.stop_reason == "tokens"
    assert [found.code for found in outcome.diagnostics] == ["usage_unknown"]


async def test_a_cost_limit_with_no_price_is_refused_before_any_request(agent, wire):
    with pytest.raises(UsageError, match="price"):
        await agent(limits=Limits(cost=1)).run("Go")
    assert not wire.requests


async def test_auto_uses_function_calling_on_a_server_that_tells_nothing(agent, wire):
    await agent(Reply("Done."), model={"tool_calls": "auto"}).run("Go")
    assert len(wire.bodies[0]["tools"]) == 3


async def test_leaving_a_stream_hangs_up_and_keeps_the_partial_text(agent, wire):
    made = agent(Reply("First half. Second half.", fault="stalls"), model={"stream": True})
    async with aclosing(made.stream("Go", run_id="r")) as events:
        async for event in events:
            if isinstance(event, TextDelta):
                break
    assert await asyncio.to_thread(wire.hung_up.wait, 20)
    stored = await made.run("Go", run_id="r")
    assert (stored.stop_reason, steps(stored, "response")[0].content) == (
        "cancelled",
        "First half.",
    )


def test_blocking_calls_keep_working_after_a_loop_has_closed(agent):
    made = agent(Reply("1"), Reply("2"), Reply("3"), Reply("4"))
    outcomes = [asyncio.run(made.run("Go")), made.run_sync("Go")]
    outcomes += [asyncio.run(made.run("Go")), made.run_sync("Go")]
    assert [outcome.output for outcome in outcomes] == ["1", "2", "3", "4"]
