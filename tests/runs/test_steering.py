import asyncio
import copy
import itertools
from dataclasses import dataclass, fields
from decimal import Decimal

import pytest
from support.scripts import ENGINES, MODES, check, made, raw, sent, stock

from ponder import Agent, Call, Limits, ModelError, Policy, Prompts, Usage, tool
from ponder.engines import Autonomous, ReAct
from ponder.testing import Say, ScriptedModel


def endless(usage=None):
    """A model that calls for as long as it may."""
    count = itertools.count()

    def reply(request):
        last = request.messages[-1].content.endswith(Prompts().wrap_up)
        return Say("Best guess.") if last else Say(calls=[check(str(next(count)))], usage=usage)

    return ScriptedModel(reply, priced=True) if usage and usage.cost else ScriptedModel(reply)


async def never(_):
    await asyncio.Event().wait()


async def test_the_goal_rules_context_and_documents_reach_the_prompt():
    model = ScriptedModel(["Done."])
    agent = Agent(model, goal="G1", instructions="I2", policy=Policy(rules=["R3", "R4"]))
    await agent.run("Go", context={"C5": 1}, documents=["D6", {"text": "D7"}])
    system = model.requests[0].messages[0].content
    assert all(mark in system for mark in ("G1", "I2", "R3", "R4", "C5", "D6", "D7"))


async def test_one_document_need_not_be_in_a_list():
    model = ScriptedModel(["Done."])
    await Agent(model).run("Go", documents={"text": "D7"})
    assert "D7" in sent(model.requests[0])


@pytest.mark.parametrize("mode", MODES)
async def test_every_prompt_can_be_replaced_and_the_request_read_back(mode):
    prompts = Prompts(**{each.name: f"<{each.name}> $result" for each in fields(Prompts)})
    script = [raw(""), Call("long"), Call("nope"), 1]
    model = ScriptedModel(script, tool_calls=mode)
    tools, policy = [tool(lambda: "x" * 60_000, name="long")], Policy(rules="r")
    settings = {"goal": "g", "output": int, "engine": Autonomous(max_steps=2), "policy": policy}
    outcome = await Agent(model, tools=tools, prompts=prompts, **settings).run("Go", context="c")
    everything = repr(model.requests)
    openings = [text.partition("$")[0].partition("\n")[0] for text in vars(Prompts()).values()]
    assert [text for text in openings if len(text) > 8 and text in everything] == []
    assert all(
        f"<{name}>" in everything for name in ("goal", "rules", "error", "preview", "wrap_up")
    )
    assert [call.request for call in outcome.model_calls] == model.requests


async def test_prompts_may_be_replaced_in_a_subclass():
    @dataclass(frozen=True)
    class Terse(Prompts):
        tools: str = "Kit: $tools"

    model = ScriptedModel(["Done."], tool_calls="text")
    outcome = await Agent(model, tools=[stock], prompts=Terse()).run("Go")
    assert "Kit:" in sent(outcome.model_calls[0].request)


async def test_out_of_steps_there_is_one_last_call_with_tools_off():
    model = endless()
    outcome = await Agent(model, tools=[stock], engine=ReAct(max_steps=3)).run("Go")
    assert (outcome.status, outcome.stop_reason) == ("stopped", "max_steps")
    assert (outcome.output, len(made(outcome)), outcome.usage.turns) == ("Best guess.", 3, 4)
    assert model.requests[-1].tool_choice == "none"


@pytest.mark.parametrize("last", ["Best guess.", ModelError("down"), check("more")])
async def test_a_stopped_run_goes_on_with_a_higher_limit_however_its_last_call_went(last):
    model = ScriptedModel([check("1"), last, check("2"), "Done."])
    agent = Agent(model, tools=[stock], engine=ReAct(max_steps=1))
    stopped = await agent.run("Go")
    assert (stopped.status, stopped.output) == ("stopped", last if isinstance(last, str) else None)
    outcome = await agent.replace(engine=ReAct(max_steps=5)).resume(stopped.run_id)
    assert (outcome.status, outcome.output, outcome.results("stock")) == ("ok", "Done.", [7, 7])
    assert Prompts().wrap_up not in sent(model.requests[-1])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("engine", [ReAct(max_steps=1), Autonomous(max_steps=1)])
async def test_the_last_answer_may_be_plain_prose(engine, mode):
    model = ScriptedModel([check(), raw("About seven.")], tool_calls=mode)
    assert (await Agent(model, tools=[stock], engine=engine).run("Go")).output == "About seven."


@pytest.mark.parametrize(
    ("limits", "reason", "turns", "output"),
    [
        (Limits(turns=2), "turns", 3, "Best guess."),
        (Limits(tokens=250), "tokens", 3, None),
        (Limits(cost=0.02), "cost", 2, None),
        (Limits(cost=0.07), "cost", 7, None),
        (Limits(tokens=10_000), "max_steps", 100, None),
    ],
)
async def test_a_limit_stops_the_run_and_what_is_spent_buys_no_more(limits, reason, turns, output):
    model = endless(Usage(1, 90, 10, cost=Decimal("0.01")))
    outcome = await Agent(model, tools=[stock], limits=limits).run("Go")
    assert (outcome.status, outcome.stop_reason) == ("stopped", reason)
    assert (outcome.usage.turns, outcome.output) == (turns, output)


@pytest.mark.timeout(20)
@pytest.mark.parametrize(("steps", "reason"), [(5, "seconds"), (1, "max_steps")])
async def test_a_time_limit_interrupts_any_model_call(steps, reason):
    model = ScriptedModel([check(), never])
    agent = Agent(model, tools=[stock], engine=ReAct(steps), limits=Limits(seconds=0.3))
    outcome = await agent.run("Go")
    assert (outcome.stop_reason, outcome.output) == (reason, None)


async def test_a_cost_limit_says_when_a_reply_had_no_usage():
    model = ScriptedModel([Say("Done.", usage=Usage(1, None, None))], priced=True)
    outcome = await Agent(model, limits=Limits(cost=1)).run("Go")
    assert [found.code for found in outcome.diagnostics] == ["usage_unknown"]


async def test_one_budget_and_one_total_cover_sub_agents():
    def team():
        def says(tokens, *replies):
            return ScriptedModel([Say(**each, usage=Usage(1, tokens, 0)) for each in replies])

        helpers = [
            Agent(says(400, {"answer": "Draft."}), name="writer").as_tool(),
            Agent(says(50, {"answer": "Fine."}), name="critic").as_tool(),
        ]
        calls = [Call("writer", {"task": "Write."}), Call("critic", {"task": "Judge."})]
        return Agent(says(50, {"calls": calls}, {"answer": "Done."}), tools=helpers)

    usage = (await team().run("Go")).usage
    shares = {name: part.total_tokens for name, part in usage.by_agent.items()}
    assert (usage.total_tokens, shares) == (550, {"agent": 100, "writer": 400, "critic": 50})
    assert (await team().run("Go", limits=Limits(tokens=480))).stop_reason == "tokens"


async def test_an_engine_with_no_model_may_stop():
    async def gives_up(run):
        await run.act([check()])
        run.stop("bored")

    outcome = await Agent(tools=[stock], engine=gives_up).run("Go")
    assert (outcome.status, outcome.stop_reason, outcome.output) == ("stopped", "bored", None)


async def test_stop_when_sees_all_that_has_happened():
    seen = []

    def enough(state):
        seen.append(copy.deepcopy(state))
        return bool(state.errors)

    model = ScriptedModel([Say(calls=[check()], thought="Look."), Call("nope"), "Best guess."])
    outcome = await Agent(model, tools=[stock], stop_when=enough).run("Go")
    assert (outcome.stop_reason, outcome.output) == ("stop_when", "Best guess.")
    state = seen[-1]
    assert (state.steps, state.thoughts, state.observations) == (2, ["Look."], [7])
    assert ([call.name for call in state.actions], len(state.errors)) == (["stock", "nope"], 1)


async def test_stop_when_sees_the_candidate_answer():
    agent = Agent(ScriptedModel(["No idea."]), stop_when=lambda state: state.answer == "No idea.")
    outcome = await agent.run("Go")
    assert (outcome.status, outcome.output, outcome.usage.turns) == ("stopped", "No idea.", 1)


@pytest.mark.parametrize("skus", ["AAAA", "ABABA", "ABCABCA"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("engine", ENGINES)
async def test_a_loop_earns_a_warning_and_then_a_stop(engine, mode, skus):
    model = ScriptedModel([*map(check, skus), "Best guess."], tool_calls=mode)
    outcome = await Agent(model, tools=[stock], engine=engine).run("Go")
    assert (outcome.status, outcome.stop_reason, outcome.output) == (
        "stopped",
        "loop",
        "Best guess.",
    )
    warned = [Prompts().loop in sent(request) for request in model.requests]
    assert warned.index(True) == len(skus) - 1


async def test_a_model_that_heeds_the_warning_ends_well():
    model = ScriptedModel([*map(check, "AAAB"), "Done."])
    assert (await Agent(model, tools=[stock]).run("Go")).status == "ok"


async def test_a_result_that_changes_is_progress():
    states = iter(["10%", "10%", "60%", "90%", "done"])
    model = ScriptedModel([*[Call("status")] * 5, "Done."], repairs=True)
    status = tool(lambda: next(states), name="status", on_repeat="run")
    outcome = await Agent(model, tools=[status]).run("Go")
    assert (outcome.status, Prompts().loop in sent(model.requests[-1])) == ("ok", False)
