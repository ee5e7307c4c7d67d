import pytest
from support.scenarios import (
    NESTED_TASK,
    TASK,
    Shop,
    agent_for,
    effects_of,
    essence,
    nested_agent,
)

from ponder import Agent, Call, Policy, ReplayMismatch, Step, UsageError
from ponder.engines import ReAct, engine_names
from ponder.stores import export
from ponder.testing import ScriptedModel


async def finished(engine, store, **options):
    shop = Shop()
    agent = nested_agent(shop, store) if engine == "nested" else agent_for(engine, shop, store)
    task = NESTED_TASK if engine == "nested" else TASK
    return await shop.finish(agent, await agent.run(task, **options))


def step(outcome, type, tool=None):
    return next(each for each in outcome.steps if (each.type, each.tool) == (type, tool))


@pytest.mark.parametrize("engine", [*engine_names(), "nested"])
async def test_a_fork_at_any_step_shares_what_came_before_and_does_the_rest_anew(engine, store):
    source = await finished(engine, store)
    before = await export(store, source.run_id)
    for index, at in enumerate(source.steps):
        shop = Shop()
        agent = nested_agent(shop, store) if engine == "nested" else agent_for(engine, shop, store)
        paused = await agent.fork(source.run_id, index if index % 2 else at)
        assert not [effect for effect in shop.effects if "refund" in effect], index
        assert all(pause.kind == "approval" for pause in paused.pauses), index
        assert essence(await shop.finish(agent, paused)) == essence(source), index

        def effects(steps, type):
            changes = (s for s in steps if s.type == type and s.tool in ("log", "refund"))
            return {f"{s.tool} {s.arguments['order']}" for s in changes}

        later = effects(source.steps[index:], "tool_call")
        if at.tool != "run_python":
            assert not effects(source.steps[:index], "tool_result") & {*shop.effects}, index
        assert later <= {*shop.effects}, index
        assert len(shop.effects) == len({*shop.effects}), index
    assert await export(store, source.run_id) == before
    assert engine == "nested" or effects_of(engine) == sorted(effects(source.steps, "tool_call"))


@pytest.mark.parametrize("type", ["tool_call", "tool_result"])
async def test_a_fork_goes_on_from_an_edited_result(type, shop, any_store):
    source, heard = await finished("react", any_store), []
    fork = await agent_for("react", shop, any_store).fork(
        source.run_id, step(source, type, "refund"), result="Bounced.", on_event=heard.append
    )
    assert (fork.results("refund"), fork.output) == (["Bounced."], "No refund for order 7.")
    assert (fork.run_id != source.run_id, shop.effects, shop.model_calls) == (True, [], 1)
    assert [event.type for event in heard if isinstance(event, Step)] == ["response"]
    newer, older = await any_store.runs()
    assert newer.created >= older.updated


async def test_a_fork_at_the_answer_asks_another_model_for_that_alone(shop, store):
    source, other = await finished("react", store), ScriptedModel(["Voilà."], name="other")
    fork = await agent_for("react", shop, store).fork(source.run_id, -1, model=other)
    assert (fork.output, fork.steps[:-1] != [], shop.effects) == ("Voilà.", True, [])
    assert [call.model for call in fork.model_calls] == ["scripted", "scripted", "other"]


async def test_a_fork_at_the_answer_does_not_repeat_what_was_done_since_the_last_reply(shop, store):
    async def engine(run):
        reply = await run.ask(run.chat())
        await run.act([Call("log", {"order": 1})])
        return reply.answer

    agent = Agent(ScriptedModel(["Done."]), engine=engine, tools=shop.tools, store=store)
    fork = await agent.fork((await agent.run("Go")).run_id, -1)
    assert (fork.output, shop.effects) == ("Done.", ["log 1"])


async def test_an_approval_is_not_spent_twice(shop, store):
    async def engine(run):
        await run.act([Call("refund", {"order": 1}), Call("refund", {"order": 2})])

    async def quick(_):
        pass

    shop = Shop(during=quick)
    agent = Agent(engine=engine, tools=shop.tools, store=store)
    source = await shop.finish(agent, await agent.run("Go"))
    fork = await agent.fork(source.run_id, step(source, "tool_result", "refund"), result="No.")
    assert [pause.arguments for pause in fork.pauses] == [{"order": 2}]
    assert shop.effects == ["refund 1", "refund 2"]


async def test_a_fork_sees_its_threads_past_but_stays_out_of_that_thread(store):
    model = ScriptedModel(lambda request: str(len(request.messages)))
    agent = Agent(model, engine="functions", store=store)
    runs = [await agent.run(task, thread="t") for task in ("one", "two", "three")]
    assert (await agent.fork(runs[1].run_id, -1)).thread is None
    await agent.fork(runs[1].run_id, -1, thread="side")
    aside, main = await agent.run("aside", thread="side"), await agent.run("four", thread="t")
    assert [m.content for m in aside.messages[::2]] == ["one", "two", "aside"]
    assert [m.content for m in main.messages[::2]] == ["one", "two", "three", "four"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"at": 99}, "no such step"),
        ({"at": "last"}, "no such step"),
        ({"at": -1, "result": 1}, "Only a tool's step"),
        ({"at": 0, "thread": "t"}, "in use"),
        ({"at": 0, "thread": ""}, "not empty"),
    ],
)
async def test_a_fork_that_cannot_be_made_stores_nothing(options, complaint, shop, store):
    source = await finished("react", store, thread="t")
    with pytest.raises(UsageError, match=complaint):
        await agent_for("react", shop, store).fork(source.run_id, **options)
    assert len(await store.runs()) == 1


@pytest.mark.parametrize("engine", engine_names())
async def test_a_run_replays_with_no_model_and_no_tool_called(engine, shop, store):
    source = await finished(engine, store)
    before = await export(store, source.run_id)
    replayed = await agent_for(engine, shop, store).replace(model=None).replay(source.run_id)
    assert (replayed.output, replayed.steps) == (source.output, source.steps)
    assert (shop.effects, await export(store, source.run_id)) == ([], before)


def named_react(engine):
    engine.name = "react"
    return engine


@named_react
async def shouting(run):
    return (await ReAct()(run)).upper() + "!"


@named_react
async def overdoing(run):
    await ReAct()(run)
    await run.act([Call("log", {"order": 8})])


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"engine": shouting}, "the answer 'REFUNDED-7'.*'REFUNDED-7!'"),
        ({"engine": overdoing}, "an answer.*something more"),
        ({"engine": ReAct(max_steps=1)}, "an answer"),
        ({"tools": []}, "a call of lookup.*does not exist"),
        ({"policy": Policy(deny=["refund"])}, "a call of refund.*not allowed"),
    ],
)
async def test_replay_notices_a_regression(change, complaint, shop, store):
    source = await finished("react", store)
    with pytest.raises(ReplayMismatch, match=complaint):
        await agent_for("react", shop, store).replace(**change).replay(source.run_id)
    assert (shop.effects, shop.model_calls) == ([], 0)


async def test_replay_looks_inside_a_sub_agent_whose_answer_is_recorded(shop, store):
    def over(order):
        async def inner(run):
            await run.act([Call("log", {"order": order})])

        return Agent(engine=lambda run: run.delegate(inner), tools=shop.tools, store=store)

    source = await over(1).run("Go")
    with pytest.raises(ReplayMismatch, match='"order": 2'):
        await over(2).replay(source.run_id)


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("edited", [False, True])
@pytest.mark.parametrize("deployed", [False, True])
async def test_a_fork_at_one_of_parallel_calls_leaves_the_others(order, edited, deployed, store):
    def release(shop, new):
        async def engine(run):
            await (run.once(dict, name="new") if new else run.once(list, name="old"))
            results = await run.act([Call("log", {"order": n}) for n in (1, 2, 3)])
            return [result.value for result in results]

        return Agent(engine=engine, tools=shop.tools, store=store)

    source, shop = await release(Shop(), new=False).run("Go"), Shop()
    at = next(s for s in source.steps if s.type == "tool_result" and s.arguments["order"] == order)
    edit = {"result": "EDITED"} if edited else {}
    fork = await release(shop, deployed).fork(source.run_id, at, **edit)
    assert fork.output == ["EDITED" if edited and n == order else f"LOGGED-{n}" for n in (1, 2, 3)]
    assert shop.effects == ([] if edited else [f"log {order}"])


async def test_a_fork_with_other_tools_asks_about_a_call_that_was_waiting(shop, store):
    async def engine(run):
        await run.act([Call(name, {"order": 7}) for name in ("refund", "log")])

    agent, other = Agent(engine=engine, tools=shop.tools, store=store), Shop()
    source = await shop.finish(agent, await agent.run("Go"))
    fork = await agent.fork(source.run_id, step(source, "tool_result", "log"), tools=other.tools)
    assert ([pause.tool for pause in fork.pauses], other.effects) == (["refund"], ["log 7"])
