import asyncio
from decimal import Decimal

import pytest

from ponder import Agent, Approve, Call, Message, Policy, UsageError, tool
from ponder.engines import ReAct, Supervisor
from ponder.packs import Finalising, Memory, Planning, Tooling
from ponder.testing import ScriptedModel


def count(n: int) -> dict:
    return {"total": Decimal(n) / 10}


def endless(request):
    return (
        "enough" if request.tool_choice == "none" else Call("count", {"n": len(request.messages)})
    )


async def test_a_runs_overrides_outrank_the_configuration_which_outranks_the_agent():
    async def steps(agent, **options):
        return len((await agent.run("Go", **options)).results("count"))

    plain = Agent(ScriptedModel(endless), tools=[count], engine=ReAct(max_steps=1))
    agent = plain.configure(Planning(max_steps=2, prompt="Count on."))
    assert await steps(agent, overrides=Planning(max_steps=3)) == 3
    assert "Count on." in plain.model.requests[0].messages[0].content
    assert (await steps(agent), await steps(plain)) == (2, 1)


async def test_a_run_with_overrides_needs_them_to_resume():
    agent = Agent(ScriptedModel(endless), tools=[count])
    stopped = await agent.run("Go", overrides=[Planning(max_steps=1)])
    with pytest.raises(UsageError, match="overrides="):
        await agent.resume(stopped.run_id)
    outcome = await agent.resume(stopped.run_id, overrides=[Planning(max_steps=2)])
    assert len(outcome.results("count")) == 2


async def test_planning_reaches_the_planner():
    planner = ScriptedModel([{"steps": []}])
    settings = Planning(model=planner, prompt="At most $max_steps", max_steps=4, parallel=False)
    agent = Agent(ScriptedModel(["ok"]), engine="plan").configure(settings)
    assert (await agent.run("Go")).output == "ok"
    assert planner.requests[0].messages[0].content.startswith("At most 4")


def test_a_setting_that_the_engine_lacks_is_refused():
    with pytest.raises(UsageError, match="react has no setting 'max_replans'"):
        Agent().configure(Planning(max_replans=1))
    with pytest.raises(UsageError, match="not one of"):
        Agent().configure({"max_steps": 1})
    with pytest.raises(UsageError, match="timeout"):
        Tooling(timeout=0)


async def test_tooling_sets_timeouts_and_what_is_permitted():
    @tool(repeatable=True)
    async def hang() -> None:
        await asyncio.Event().wait()

    model = ScriptedModel([[Call("hang"), Call("count", {"n": 1})], "ok"] * 2)
    agent = Agent(model, tools=[hang, count], policy=Policy(deny=["hang"]))
    agent = agent.configure(Tooling(timeout=0.05, deny=["count"]))
    errors = {s.tool: s.error for s in (await agent.run("Go")).steps if s.error}
    assert ("timed out" in errors["hang"], "not allowed" in errors["count"]) == (True, True)
    outcome = await agent.run("Go", overrides=Tooling(allow=["count"], deny=[], timeout=60))
    assert [s.tool for s in outcome.steps if s.error] == ["hang"]


async def test_the_users_memory_takes_the_place_of_the_threads():
    kept, loads = (
        {"t": [{"role": "user", "content": "I am Ada"}, Message("assistant", "Hello")]},
        [],
    )

    def load(thread):
        loads.append(thread)
        return kept[thread][:2]

    async def save(thread, messages):
        kept[thread] += messages

    model = ScriptedModel([Call("count", {"n": 1}), "Ada", "Still Ada"])
    agent = Agent(model, tools=[tool(count, approval=True)]).configure(Memory(load=load, save=save))
    paused = await agent.run("Who am I?", thread="t")
    await agent.resume(paused.run_id, {paused.pauses[0].id: Approve()})
    await agent.resume(paused.run_id)
    assert (loads, [m.content for m in kept["t"][2:]]) == (["t"], ["Who am I?", "Ada"])
    outcome = await agent.run("And now?", thread="t")
    assert [m.content for m in model.requests[-1].messages[1:]] == ["I am Ada", "Hello", "And now?"]
    assert outcome.model_calls[0].request == model.requests[-1]


async def test_memory_that_cannot_be_saved_is_reported():
    def save(thread, messages):
        raise OSError("disk full")

    outcome = await Agent(ScriptedModel(["ok"])).configure(Memory(save=save)).run("Go")
    assert (outcome.output, "disk full" in outcome.diagnostics[0].message) == ("ok", True)


async def test_the_last_result_can_be_the_answer_untouched():
    script = [Call("count", {"n": 1}), Call("count", {"n": 11}), Call("count", {"n": "x"}), "Done."]
    agent = Agent(tools=[count]).configure(Finalising(mode="last_result"))
    assert (await agent.run("Go", model=ScriptedModel(script))).output == {"total": Decimal("1.1")}
    usual = Finalising(mode="synthesise")
    assert (await agent.run("Go", model=ScriptedModel(script), overrides=usual)).output == "Done."
    outcome = await agent.run("Go", model=ScriptedModel(["No need."]))
    assert (outcome.output, outcome.diagnostics[0].code) == ("No need.", "no_result")


async def test_another_model_can_write_the_answer():
    writer = ScriptedModel(["Polished."])
    agent = Agent(ScriptedModel([Call("count", {"n": 5}), "Rough."]), tools=[count])
    agent = agent.configure(Finalising(model=writer, prompt="Polish $answer with $results"))
    assert (await agent.run("Go")).output == "Polished."
    assert writer.requests[0].messages[-1].content == 'Polish Rough. with {"total": "0.5"}'


async def test_a_workers_memory_does_not_replace_the_threads():
    worker = Agent(ScriptedModel(lambda request: "done"), name="worker")
    worker = worker.configure(Memory(load=lambda thread: [Message("user", "Private note")]))
    model = ScriptedModel(lambda request: "merged")
    agent = Agent(model, engine=Supervisor([worker], routing="round_robin"))
    await agent.run("First", thread="t")
    outcome = await agent.run("Second", thread="t")
    assert [m.content for m in outcome.messages] == ["First", "merged", "Second", "merged"]
    requests = [worker.model.requests[-1], model.requests[-1]]
    assert ["Private note" in str(each.messages) for each in requests] == [True, False]
    assert [call.request for call in outcome.model_calls] == requests


async def test_memory_saves_the_answer_in_its_final_form():
    async def vague(run):
        return "about forty"

    kept = []
    agent = Agent(ScriptedModel([41]), engine=vague, output=int)
    outcome = await agent.configure(Memory(save=lambda _, said: kept.extend(said))).run("Go")
    assert (outcome.output, kept[-1].content) == (41, "41")
    assert {step.stage for step in outcome.steps if step.tool} == {"memory"}
