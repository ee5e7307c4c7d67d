"""A specialist takes a conversation over, answers the customer, and keeps the thread."""

import pytest
from pydantic import BaseModel
from support.scenarios import TASK, Mortal, Shop, agent_for, effects_of
from support.scripts import MODES, errors, sent

from ponder import Agent, Approve, Call, Limits, ModelError, Policy, TextDelta, UsageError, tool
from ponder.engines import ReAct, engine_names
from ponder.packs import HumanGate, Pack
from ponder.stores import MemoryStore
from ponder.testing import ScriptedModel

HERE = {"thread": "t", "user": "ada"}
TO_BILLING, TO_TECH, BACK = (Call(f"transfer_to_{name}") for name in ("billing", "tech", "triage"))


def team(script, *, billing=None, store=None, mode="native", **options):
    model = ScriptedModel(script, tool_calls=mode)
    billing = billing or Agent(name="billing", description="Refunds", instructions="Be exact.")
    handoffs = [billing, Agent(name="tech", handoffs=["billing"])]
    return Agent(model, name="triage", handoffs=handoffs, store=store, **options), model


def offered(request):
    return [each.name for each in request.tools]


@pytest.mark.parametrize("mode", MODES)
async def test_the_specialist_answers_and_keeps_the_thread(any_store, mode):
    script = ["Hello.", TO_BILLING, "Which order?", "Found it.", BACK, "Bye.", "Still me."]
    agent, model = team(script, store=any_store, mode=mode)
    outcomes = [await agent.run(text, **HERE) for text in ("Hi", "Refund", "7", "Thanks", "Who?")]
    assert [o.agent for o in outcomes] == ["triage", "billing", "billing", "triage", "triage"]
    conversation = [m.content for m in outcomes[-1].messages]
    assert conversation[:6] == ["Hi", "Hello.", "Refund", "Which order?", "7", "Found it."]
    assert all(text in sent(model.requests[2]) for text in ("Be exact.", "Hello.", "Refund"))
    entries = await agent.transcript(**HERE)
    assert [e.agent for e in entries if e.role == "assistant"] == [o.agent for o in outcomes]
    for outcome in outcomes:
        assert (await agent.replay(outcome.run_id)).agent == outcome.agent
    assert (await agent.run("New", thread="other", model=ScriptedModel(["Hi."]))).agent == "triage"


async def test_each_agent_is_offered_its_own_handoffs_and_the_way_back():
    agent, model = team([TO_TECH, TO_BILLING, "Done."])
    assert (await agent.run("Help")).agent == "billing"
    assert [offered(request) for request in model.requests] == [
        [TO_BILLING.name, TO_TECH.name],
        [TO_BILLING.name, BACK.name],
        [BACK.name, TO_TECH.name],
    ]
    assert "Refunds" in model.requests[0].tools[0].description


async def test_a_circle_ends_with_an_answer():
    def pass_it_on(request):
        return Call(request.tools[0].name) if request.tools else "Nobody else can."

    agent, _ = team(pass_it_on)
    outcome = await agent.run("Help")
    assert (outcome.status, outcome.output) == ("ok", "Nobody else can.")
    assert outcome.usage.turns <= 7


async def test_a_model_that_insists_on_a_circle_is_stopped():
    agent, _ = team(lambda r: BACK if "Be exact." in sent(r) else TO_BILLING)
    outcome = await agent.run("Help")
    assert (outcome.status, outcome.stop_reason) == ("stopped", "loop")


async def test_the_specialist_sees_what_was_found_and_done_before_the_handoff(shop):
    calls = [Call("log", {"order": 7}), Call("transfer_to_billing", {"reason": "money"})]
    script = [Call("lookup", {"order": 7}), calls, "Done.", "Yes."]
    agent, model = team(script, tools=shop.tools[:2])
    first = await agent.run("Refund 7", **HERE)
    assert first.model_calls[-1].request.messages == model.requests[-1].messages
    await agent.run("Sure?", **HERE)
    for request in model.requests[2:]:
        assert [m.content for m in request.messages if m.role == "tool"] == ["FOUND-7", "LOGGED-7"]


@pytest.mark.parametrize("engine", engine_names())
async def test_any_engine_takes_over_pauses_and_survives_any_crash(engine):
    def desk(shop, store):
        billing = agent_for(engine, shop, name="billing_desk")
        triage = ScriptedModel(lambda _: Call("transfer_to_billing_desk"))
        return Agent(triage, name="triage", handoffs=[billing], store=store)

    for lives in range(1, 200, 4):
        shop, dying = Shop(), Mortal(store := MemoryStore(), lives)
        await shop.finish(agent := desk(shop, dying), await agent.run(TASK, run_id="r", thread="t"))
        outcome = await shop.finish(agent := desk(shop, store), await agent.resume("r"))
        assert (outcome.status, outcome.agent) == ("ok", "billing_desk")
        assert shop.effects == effects_of(engine)
        if not dying.dead:
            return
    pytest.fail("The run never got to its end.")


HANDS_OFF = {
    "plan": {"steps": [{"id": "1", "description": "Pass", "tool": TO_BILLING.name}]},
    "code": Call("run_python", {"code": "transfer_to_billing()"}),
}
HANDS_OFF["cot"] = HANDS_OFF["supervisor"] = TO_BILLING.name
HANDS_OFF["planner"] = HANDS_OFF["plan"]


@pytest.mark.parametrize("engine", engine_names())
async def test_any_engine_hands_off(engine):
    agent, _ = team([HANDS_OFF.get(engine, TO_BILLING), "Billing here."], engine=engine)
    outcome = await agent.run("Refund")
    assert (outcome.output, outcome.agent, outcome.diagnostics) == ("Billing here.", "billing", [])


async def test_one_budget_and_one_resume(shop):
    billing = Agent(name="billing", tools=shop.tools)
    script = [TO_BILLING, Call("refund", {"order": 7}), "So far, so good.", "Refunded."]
    agent, _ = team(script, billing=billing, limits=Limits(turns=2))
    paused = await agent.run("Refund 7", **HERE)
    (pause,) = await agent.pending()
    assert (paused.agent, pause.agent) == ("billing", "billing")
    stopped = await agent.resume(pause.run_id, {pause.id: Approve()})
    assert stopped.stop_reason == "turns"
    done = await agent.resume(pause.run_id, limits=Limits(turns=9))
    assert (done.output, shop.effects) == ("Refunded.", ["refund 7"])
    assert done.usage.by_agent.keys() == {"triage", "billing"}


async def test_a_specialists_stop_or_error_is_the_runs(shop):
    billing = Agent(name="billing", tools=shop.tools, engine=ReAct(max_steps=1))
    agent, _ = team([TO_BILLING, Call("lookup", {"order": 7}), "Partly."], billing=billing)
    outcome = await agent.run("Refund")
    assert (outcome.stop_reason, outcome.output) == ("max_steps", "Partly.")
    agent, _ = team([TO_BILLING, ModelError("down"), "Back."])
    failed = await agent.run("Refund")
    assert (failed.stop_reason, (await agent.resume(failed.run_id)).output) == (
        "model_error",
        "Back.",
    )

    async def broken(run):
        raise KeyError("oops")

    agent, _ = team([TO_BILLING], billing=Agent(name="billing", engine=broken))
    assert (await agent.run("Refund")).stop_reason == "engine_error"


async def test_the_specialists_answer_is_streamed_as_the_answer():
    agent, _ = team([TO_BILLING, "Which order was it?"])
    deltas = [e async for e in agent.stream("Refund") if isinstance(e, TextDelta)]
    assert len(deltas) > 1
    assert "".join(e.text for e in deltas if e.final) == "Which order was it?"


async def test_the_leaders_packs_and_policy_hold_for_whoever_answers(shop):
    seen = []

    async def brief(run):
        run.brief("The customer is Ada.")

    async def mask(ctx, output):
        seen.append(output)
        return output.replace("4111", "****")

    note = tool(lambda: "Noted.", name="note")
    pack = Pack("desk", before=brief, on_output=mask, tools=[note])
    script = [TO_BILLING, [Call("note"), Call("log", {"order": 7})], "Card 4111", "Card 4111"]
    billing = Agent(name="billing", tools=shop.tools)
    agent, model = team(script, billing=billing, policy=Policy(allow=["note"]), packs=[pack])
    first, second = await agent.run("Refund", **HERE), await agent.run("Again", **HERE)
    assert (first.output, second.output, len(seen)) == ("Card ****", "Card ****", 2)
    assert [error[:14] for error in errors(first) if error] == ["The tool 'log'"]
    assert "The customer is Ada." in sent(model.requests[-1])
    assert "4111" not in sent(model.requests[-1])


async def test_a_gate_on_everything_does_not_ask_about_a_handoff():
    agent, _ = team([TO_BILLING, "Hello."], packs=[HumanGate()])
    assert (await agent.run("Refund")).status == "ok"


async def test_the_answer_has_the_leaders_type():
    class Reply(BaseModel):
        text: str

    for script in ([TO_BILLING, {"text": "Hi"}], [{"text": "Hi"}]):
        agent, _ = team(script, output=Reply)
        assert (await agent.run("Refund")).output == Reply(text="Hi")


async def test_a_thread_whose_specialist_has_left_goes_back_to_the_leader():
    agent, _ = team([TO_BILLING, "Billing.", "Triage."])
    await agent.run("Refund", **HERE)
    assert (await agent.replace(handoffs=()).run("Hello?", **HERE)).agent == "triage"


async def test_a_run_that_paused_before_there_were_handoffs_goes_on(shop):
    agent, _ = team([Call("refund", {"order": 7}), "Refunded."], tools=shop.tools)
    (pause,) = (await agent.replace(handoffs=()).run("Refund")).pauses
    assert (await agent.resume(pause.run_id, {pause.id: Approve()})).output == "Refunded."


async def test_mistakes_in_a_team_are_named():
    with pytest.raises(UsageError, match="called 'billing'"):
        Agent(handoffs=[Agent(name="billing"), Agent(name="billing")])
    with pytest.raises(UsageError, match="handoffs= takes"):
        Agent(handoffs=[print])
    with pytest.raises(UsageError, match="names 'sales'"):
        await Agent(ScriptedModel([]), handoffs=["sales"]).run("Hi")


async def test_a_kept_run_that_hands_off_gives_the_specialist_the_thread(shop):
    script = [Call("refund", {"order": 7}), "At 9.", TO_BILLING, "Which card?", "Noted.", "Bye."]
    desk, _ = team(script, tools=shop.tools)
    paused = await desk.run("Refund 7", **HERE)
    assert (await desk.run("Hours?", on_pending="keep", **HERE)).agent == "triage"
    assert (await shop.finish(desk, paused)).agent == "billing"
    assert [(await desk.run(text, **HERE)).agent for text in ("Visa", "Thanks")] == ["billing"] * 2
