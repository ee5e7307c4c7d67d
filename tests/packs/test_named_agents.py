"""A policy or a gate that names an agent binds it, and `explain` knows all the agents."""

import pytest

from ponder import Agent, Approve, Call, ContextPolicy, Policy, Reject, Respond, Toolkit
from ponder.engines import Supervisor
from ponder.packs import Guard, HumanGate
from ponder.testing import ScriptedModel

WAYS = ["worker", "handoff", "tool"]


def refund(order: int) -> str:
    """Refund an order."""
    return "Refunded."


def team(way):
    model = ScriptedModel(lambda _: "Billed.")
    billing = Agent(model, name="billing", tools=[refund])
    if way == "worker":
        engine = Supervisor([billing], routing="round_robin", pass_through=True)
        return Agent(ScriptedModel(["Sorry."]), engine=engine), billing, model
    if way == "handoff":
        script = ScriptedModel([Call("transfer_to_billing"), "Sorry."])
        return Agent(script, handoffs=[billing]), billing, model
    script = ScriptedModel([Call("billing", {"task": "Bill"}), "Billed."])
    return Agent(script, tools=[billing.as_tool()]), billing, model


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize("way", WAYS)
async def test_a_denied_agent_gets_no_work(way, by_name):
    agent, billing, model = team(way)
    await agent.replace(policy=Policy(deny=["billing" if by_name else billing])).run("Bill me")
    assert not model.requests


@pytest.mark.parametrize("answer", [Approve(), Reject()])
@pytest.mark.parametrize("way", WAYS)
async def test_a_gated_agent_works_after_one_approval(way, answer):
    agent, billing, model = team(way)
    agent = agent.use(HumanGate([billing]))
    paused = await agent.run("Bill me", strict=True)
    assert ([pause.kind for pause in paused.pauses], model.requests) == (["approval"], [])
    outcome = await agent.resume(paused.run_id, {paused.pauses[0].id: answer})
    assert (outcome.pauses, len(model.requests)) == ([], answer == Approve())


@pytest.mark.parametrize("answer", [Approve({"task": "Bill Ada"}), Respond("By hand.")])
async def test_an_approver_can_edit_or_do_a_workers_task(answer):
    agent, billing, model = team("worker")
    agent = agent.use(HumanGate([billing]))
    paused = await agent.run("Bill me", thread="t")
    assert paused.pauses[0].arguments == {"task": "Bill me"}
    outcome = await agent.resume(paused.run_id, {paused.pauses[0].id: answer})
    tasks = [request.messages[-1].content for request in model.requests]
    expected = ("By hand.", []) if isinstance(answer, Respond) else ("Billed.", ["Bill Ada"])
    assert (outcome.output, tasks) == expected
    assert (await agent.replay(outcome.run_id)).output == outcome.output


async def test_a_gate_finds_a_renamed_tool_and_a_specialists():
    renamed = Agent(ScriptedModel(["Hi."]), tools=Toolkit([refund], prefix="shop"))
    allowing = team("handoff")[0].replace(policy=Policy(allow=["refund"]))
    for agent in (renamed, allowing):
        assert (await agent.use(HumanGate([refund])).run("Hi")).diagnostics == []


def test_explain_shows_input_guards_and_handoffs():
    billing = Agent(name="billing").use(Guard(input=str.strip, name="own"))
    flow = (
        Agent(name="desk", handoffs=[billing])
        .use(Guard(input=str.strip, output=str.strip))
        .explain()
    )
    assert [(step["agent"], step["stage"], step["hook"]) for step in flow["steps"]] == [
        ("desk", "guard", "on_input"),
        ("desk", "react", None),
        ("desk", "guard", "on_output"),
        ("billing", "own", "on_input"),
        ("billing", "react", None),
    ]
    assert [each["tool"] for each in flow["handoffs"]] == [
        "transfer_to_billing",
        "transfer_to_desk",
    ]
    assert flow.mermaid().count("hands off to") == 2


def test_explain_lists_no_summary_for_a_sub_agent_whose_parent_has_none():
    agent = team("tool")[0].replace(context_policy=ContextPolicy(summarise_at=None))
    assert agent.explain()["hooks"] == []
