import json

import pytest
from support.scenarios import TASK, Shop, agent_for

from ponder import Agent, Approve, Call, Policy, Reject, UsageError, tool
from ponder.engines import PlanAndExecute, Reflect, Stage, Supervisor, engine_names
from ponder.packs import RAG, Finalising, HumanGate, Pack
from ponder.runtime import FlowStep
from ponder.testing import ScriptedModel


def unexplained(agent, outcome):
    by_id = {step["id"]: step for step in agent.explain()["steps"]}
    known = {(step["agent"], step["stage"]) for step in by_id.values()}
    # A sub-agent with no stages of its own works under the stage that handed it the task.
    for step in by_id.values():
        above = step
        while above := by_id.get(above["within"]):
            known.add((step["agent"], above["stage"]))
    return {(event.agent, event.stage) for event in outcome.trace if event.stage} - known


@pytest.mark.parametrize("engine", engine_names())
async def test_every_stage_in_a_trace_is_in_the_flow(engine):
    agent = agent_for(engine, Shop()).use(RAG(["Order 7 is late."]))
    outcome = await agent.run(TASK)
    while outcome.pauses:
        outcome = await agent.resume(outcome.run_id, {p.id: Approve() for p in outcome.pauses})
    assert (outcome.status, unexplained(agent, outcome)) == ("ok", set())
    assert any(event.stage for event in outcome.trace)


async def test_the_stages_of_replanning_packs_and_agents_as_tools_are_in_it_too():
    poet = Agent(ScriptedModel(["a", {"feedback": "", "score": 1}]), name="poet", engine="reflect")
    call = {"id": "1", "description": "x", "tool": "poet", "arguments": {"task": "Rhyme"}}
    script = [{"steps": [call]}, {"confidence": 0}, {"steps": []}, {"confidence": 1}, "a", "b", "c"]
    engine = PlanAndExecute(replan_threshold=0.5, reviewer=Stage(name="doubt"))
    agent = Agent(ScriptedModel(script), tools=[poet.as_tool()], engine=engine)
    agent = agent.use(HumanGate(review=True)).configure(Finalising(prompt="Again"))
    paused = await agent.run("Go")
    outcome = await agent.resume(paused.run_id, {paused.pauses[0].id: Reject("Longer")})
    seen = {event.stage for event in outcome.trace}
    assert {"doubt", "replan", "critique", "finalise", "human_gate"} <= seen
    assert unexplained(agent, outcome) == set()


def desk():
    @tool(approval=True)
    def refund() -> None: ...

    billing = Agent(name='bill "ing"]', tools=[refund], engine=Reflect(max_revisions=1))
    return Agent(name="desk", engine=Supervisor([billing], max_rounds=1), tools=[refund])


def test_the_flow_is_plain_stable_data():
    flow = desk().explain()
    assert json.dumps(flow) == json.dumps(desk().explain())
    assert flow["tools"] == [{"name": "refund", "approval": True, "repeatable": False}]
    assert [(step["id"], step["needs"]) for step in flow["steps"][:3]] == [
        ("route", []),
        ("work", ["route"]),
        ("merge", ["work"]),
    ]
    assert len({step["id"] for step in flow["steps"]}) == len(flow["steps"]) == 8


def test_mermaid_shows_the_edges_and_keeps_names_as_text():
    lines = [line.strip() for line in desk().explain().mermaid().splitlines()]
    assert lines[:4] == ["flowchart TD", 'n0["route"]', 'n1["work"]', "n0 --> n1"]
    assert 'n3["bill #34;ing#34;#93;: draft"]' in lines
    assert {"n1 -. hands work to .-> n3", "n5 -. again .-> n4"} <= set(lines)


def test_an_engine_without_a_flow_is_one_step():
    async def mine(run):
        await run.act([Call("x")])

    assert [step["id"] for step in Agent(engine=mine).explain()["steps"]] == ["mine"]


async def test_a_team_that_holds_its_leader_is_explained_once():
    agent = Agent(name="desk", engine=Supervisor(routing="skills"))
    for number in range(3):
        agent.engine.team.register(Agent(name=f"w{number}", engine=Supervisor([agent])))
    assert len(agent.explain()["steps"]) == 3 + 3 * 3
    outcome = await agent.use(Pack("needy", requires=["clock"])).run("Go", strict=True)
    assert outcome.stop_reason == "missing_requirement"


def test_a_flow_that_names_an_unknown_stage_is_refused():
    async def mine(run): ...

    mine.flow = lambda: [FlowStep("write", needs=["reed"])]
    with pytest.raises(UsageError, match="reed"):
        Agent(engine=mine).explain()


def guarded(log):
    """A desk with a clerk as its tool. Each hook adds its agent, pack and name to the log."""

    def pack(name):
        def hook(point):
            async def noted(run, value=None, proceed=None):
                log.append((getattr(run, "agent", name), name, point))
                return await proceed(value) if proceed else value

            return noted

        points = ("before", "around_ask", "around_call", "after", "on_output", "on_success")
        return Pack(name, **{point: hook(point) for point in points}, requires=["refund"])

    model = ScriptedModel([Call("lookup", {"order": 7}), "ok"])
    clerk = Agent(model, name="clerk", tools=Shop().tools).use(pack("clerk"))
    model = ScriptedModel([Call("clerk", {"task": "Go"}), "ok"])
    desk = Agent(model, name="desk", tools=[clerk.as_tool()], policy=Policy(deny=["log"]))
    return desk.use(HumanGate("refund"), pack("desk"))


async def test_steps_and_hooks_are_in_the_order_in_which_they_run():
    log = []
    agent = guarded(log)
    await agent.run("Go")
    flow, ran = agent.explain(), [entry[1:] for entry in log if entry[0] == "clerk"]
    steps = [(s["stage"], s["hook"]) for s in flow["steps"] if s["agent"] == "clerk"]
    hooks = [(h["pack"], h["hook"]) for h in flow["hooks"] if h["agent"] == "clerk"]
    assert hooks == [
        (None, "summary"),
        ("desk", "around_ask"),
        ("clerk", "around_ask"),
        (None, "policy"),
        ("desk", "around_call"),
        ("clerk", "around_call"),
        ("human_gate", "gate"),
        (None, "approval"),
    ]
    assert steps.pop(1) == ("react", None)
    assert ran == [steps[0], *hooks[1:3], *hooks[4:6], *hooks[1:3], *steps[1:]]
    assert len({step["id"] for step in flow["steps"]}) == len(flow["steps"])
    assert json.loads(json.dumps(flow)) == flow


def test_mermaid_shows_the_hooks():
    chart = guarded([]).explain().mermaid()
    assert 'n0["desk.before"]' in chart
    assert 'subgraph h3["clerk: each tool call"]' in chart
    assert (
        'h3_0["policy of desk"] --> h3_1["desk.around_call of desk"] --> h3_2["clerk.around_call"]'
        ' --> h3_3["human_gate.gate of desk"] --> h3_4["approval: refund"]'
    ) in chart


def test_a_pack_of_any_name_is_shown():
    async def before(run): ...

    agent = Agent(engine="reflect").use(
        *(Pack(n, before=before) for n in ("requirements", "draft"))
    )
    assert [(step["id"], step["needs"]) for step in agent.explain()["steps"][:4]] == [
        ("requirements", []),
        ("draft", ["requirements"]),
        ("draft-2", ["draft"]),
        ("critique", ["draft-2"]),
    ]
