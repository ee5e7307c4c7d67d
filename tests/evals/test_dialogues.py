"""`compare` on cases of several turns, with expected calls, a simulated user and repeats."""

import itertools
import json
from decimal import Decimal

import pytest

from ponder import Agent, Approve, Call, ModelError, Respond, ToolError, UsageError, tool
from ponder.evals import (
    Case,
    Judge,
    SimulatedUser,
    cases_from,
    compare,
    html_report,
    read_cases,
    write_cases,
)
from ponder.evals.statistics import pass_hat, wilson
from ponder.stores import MemoryStore
from ponder.testing import ScriptedModel
from ponder.toolkits import HumanToolkit

REFUND = Call("refund", {"order": 7, "euros": 40})


def refund(order: int, euros: float = 40) -> str:
    if order > 100:
        raise ToolError("No such order.")
    return "Refunded."


@tool(repeatable=True)
def look(order: int) -> str:
    return "Paid."


def desk(request):
    """Asks for the order's number, and refunds once it has one."""
    last = request.messages[-1]
    if last.tool == "refund":
        return "Refunded."
    return REFUND if "7" in last.content else "Which order?"


async def trial(model, case, *, tools=(refund, look), **options):
    agent = Agent(ScriptedModel(model), tools=tools)
    (found,) = (await compare({"desk": agent}, [case], **options)).trials
    return found


async def test_follow_ups_go_on_in_one_thread_and_the_last_answer_is_scored():
    found = await trial(desk, Case("Refund me", "Refunded", follow_ups=["Order 7"]))
    said = [message.content for message in found.conversation]
    assert (found.verdict, said) == ("right", ["Refund me", "Which order?", "Order 7", "Refunded."])
    assert found.outcome.messages[0].content == "Refund me"
    assert found.to_dict()["calls"] == found.usage.turns == 3


@pytest.mark.parametrize(
    ("calls", "expected", "note"),
    [
        ([REFUND], [Call("refund", {"order": 7})], ""),
        ([Call("refund", {"order": "7"})], [REFUND], ""),
        ([Call("look", {"order": 7}), REFUND], ["refund"], ""),
        ([Call("refund", {"order": 700}), REFUND], [REFUND], ""),
        ([REFUND, Call("refund", {"order": 8})], ["refund", REFUND], ""),
        ([REFUND], ["look", "refund"], "Missing: look()."),
        ([REFUND], [], "Not expected: refund(order=7, euros=40)."),
        ([Call("refund", {"order": 700})], ["refund"], "Missing: refund()."),
        (
            [REFUND],
            [{"name": "refund", "arguments": {"euros": 4}}],
            "Missing: refund(euros=4). Not expected: refund(order=7, euros=40).",
        ),
    ],
)
async def test_expected_calls(calls, expected, note):
    found = await trial([*calls, "Done."], Case("Go", expected_calls=expected))
    assert (found.verdict, found.note) == ("wrong" if note else "right", note)


@pytest.mark.parametrize(("written", "verdict"), [("4.00", "right"), ("5", "wrong")])
async def test_an_expected_argument_is_read_as_the_tool_reads_it(written, verdict):
    def pay(euros: Decimal) -> str:
        return "Paid."

    case = Case("Go", expected_calls=[Call("pay", {"euros": 4})])
    found = await trial([Call("pay", {"euros": written}), "Done."], case, tools=[pay])
    assert found.verdict == verdict


async def test_a_case_with_calls_and_an_answer_needs_both_unless_there_is_no_scorer():
    case = Case("Order 7", "All done", expected_calls=[REFUND])
    assert (await trial(desk, case)).verdict == "wrong"
    assert (await trial(desk, case, scorer=None)).verdict == "right"
    with pytest.raises(UsageError, match="needs a scorer"):
        await trial(desk, Case("Go", "Done"), scorer=None)


async def test_approvals_wait_unless_they_are_to_be_approved():
    case, tools = Case("Order 7", expected_calls=[REFUND]), tool(refund, approval=True)
    assert (await trial(desk, case, tools=tools)).verdict == "paused"
    assert (await trial(desk, case, tools=tools, approve=True)).verdict == "right"


def customer(request):
    chat = request.messages[-1].content
    return {"message": "It is 7." if "Order 7" in request.messages[0].content else "?"} | {
        "done": "Assistant: Refunded." in chat
    }


async def test_a_simulated_user_sees_only_the_chat_and_is_not_run_twice():
    played, store = ScriptedModel(customer), MemoryStore()
    case = Case("Refund me", simulated_user="Order 7 broke.", expected_calls=[REFUND])
    found = await trial(desk, case, user=SimulatedUser(played), store=store)
    assert (found.verdict, len(found.conversation), found.usage.turns) == ("right", 4, 3)
    assert "euros" not in str(played.requests[-1].messages)
    again = await trial(desk, case, user=SimulatedUser(played), store=store)
    assert (again.reused, again.conversation, len(played.requests)) == (True, found.conversation, 2)


async def test_a_question_takes_the_next_message_also_on_a_second_go():
    def asking(request):
        last = request.messages[-1]
        if last.content == "Refund me":
            return Call("ask_human", {"question": "Which order?"})
        return "Bye." if last.content == "Thanks" else desk(request)

    case, store = Case("Refund me", "Bye", follow_ups=["7", "Thanks"]), MemoryStore()
    for reused in (False, True):
        found = await trial(asking, case, tools=[refund, HumanToolkit()], store=store)
        said = [message.content for message in found.conversation]
        assert said == ["Refund me", "Which order?", "7", "Refunded.", "Thanks", "Bye."]
        assert (found.verdict, found.reused) == ("right", reused)


async def test_a_simulated_user_that_rambles_is_cut_off_and_one_that_fails_is_not_scored():
    case = Case("Refund me", simulated_user="Vague.", expected_calls=[REFUND])
    found = await trial(desk, case, user=SimulatedUser(ScriptedModel(customer), max_messages=3))
    assert (found.verdict, len(found.conversation)) == ("wrong", 6)
    found = await trial(desk, case, user=SimulatedUser(ScriptedModel([ModelError("down")])))
    assert (found.verdict, found.note[:26]) == ("unscored", "The simulated user failed.")
    with pytest.raises(UsageError, match="SimulatedUser"):
        await trial(desk, case)


async def test_a_judge_reads_the_whole_conversation():
    judge = ScriptedModel([{"reason": "Fine.", "correct": True}])
    await trial(desk, Case("Refund me", follow_ups=["Order 7"]), scorer=Judge(judge))
    assert '{"assistant": "Which order?"}' in judge.requests[0].messages[-1].content


async def test_repeats_give_pass_k_and_no_narrower_interval():
    tries = itertools.count()

    def flaky(request):
        return "no" if request.messages[-1].content == "hard" and next(tries) == 1 else "yes"

    agents = {"flaky": Agent(ScriptedModel(flaky)), "sure": Agent(ScriptedModel(lambda _: "yes"))}
    comparison = await compare(agents, [Case("easy", "yes"), Case("hard", "yes")], repeats=3)
    standing = comparison.standings["flaky"]
    assert standing.pass_k == pytest.approx({1: 5 / 6, 2: 2 / 3, 3: 1 / 2})
    assert standing.interval == pytest.approx(wilson(2 * 5 / 6, 2))
    assert [(d.agent, d.n, d.wins) for d in comparison.differences] == [("sure", 2, 1)]
    assert "pass^3" in str(comparison).splitlines()[0]
    assert "pass^3" in html_report(comparison)
    json.dumps(comparison.to_dict())
    assert pass_hat([(1, 1)], 2) is None


def test_cases_of_conversations_survive_their_files(tmp_path):
    cases = [
        Case("Hi", "Bye", id="a", follow_ups=["7"], expected_calls=[REFUND], metadata={"tier": 1}),
        Case("Hi", id="b", simulated_user="Cross.", expected_calls=[], as_user="ana"),
    ]
    write_cases(cases, tmp_path / "cases.jsonl")
    assert read_cases(tmp_path / "cases.jsonl") == cases
    sheet = tmp_path / "cases.csv"
    sheet.write_text('Task,Follow-ups,Expected calls\nHi,"[""7"", ""Bye""]",refund\nHo,Just 7,[]\n')
    read = [(case.follow_ups, case.expected_calls) for case in read_cases(sheet)]
    assert read == [(["7", "Bye"], [Call("refund")]), (["Just 7"], [])]


@pytest.mark.parametrize(
    "fields",
    [
        {"follow_ups": [7]},
        {"expected_calls": [{"tool": "refund"}]},
        {"expected_calls": "[oops"},
        {"expected_calls": [{"name": "refund", "arguments": "7"}]},
        {"simulated_user": True},
    ],
)
def test_a_bad_case_is_named_by_its_line(tmp_path, fields):
    (path := tmp_path / "cases.jsonl").write_text("\n" + json.dumps({"task": "Hi"} | fields))
    with pytest.raises(UsageError, match="line 2"):
        read_cases(path)


async def test_a_stored_conversation_becomes_a_case_that_its_agent_gets_right():
    script = [Call("ask_human", {"question": "Which?"}), Call("look", {"order": 7}), REFUND]
    script += ["Refunded.", "Bye."]
    tools = [tool(refund, approval=True), look, HumanToolkit()]
    agent = Agent(ScriptedModel([*script, ModelError("down")]), tools=tools, store=MemoryStore())
    outcome = await agent.run("Refund me", thread="t", user="ana", context={"tier": "gold"})
    for answer in (Respond("7"), Approve()):
        outcome = await agent.resume(outcome.run_id, {outcome.pauses[0].id: answer})
    for message in ("Thanks", "One more thing"):
        await agent.run(message, thread="t", user="ana")
    (case,) = await cases_from(agent)
    said = {"follow_ups": ["7", "Thanks"], "as_user": "ana", "context": {"tier": "gold"}}
    assert case == Case("Refund me", "Bye.", id="t", expected_calls=[REFUND], **said)
    assert (await trial(script, case, tools=tools, approve=True)).verdict == "right"
