import asyncio
from datetime import timedelta
from functools import partial

import pytest
from support.scenarios import TASK, Mortal, Shop, agent_for

from ponder import Agent, Call, Limits, Prompts, Respond, UsageError
from ponder.stores import MemoryStore, delete, export, prune
from ponder.testing import ScriptedModel


def parrot(store, **options):
    def reply(request):
        text = request.messages[-1].content
        return f"Gist of {text.count('user: ')}" if Prompts().summarise in text else "ok"

    return Agent(ScriptedModel(reply, **options), engine="functions", store=store)


async def say(agent, *tasks, thread="t"):
    """Each task is also its run's id."""
    for task in tasks:
        await asyncio.sleep(0.002)
        outcome = await agent.run(task, thread=thread, run_id=task[:8])
    return outcome


def heard(agent, role="user"):
    return [m.content for m in agent.model.requests[-1].messages if m.role == role]


async def next_turn(agent):
    """What a provider is sent on the thread's next run, as roles and contents."""
    model = ScriptedModel(["Hello."])
    outcome = await agent.replace(engine="functions").run("Next", thread="t", model=model)
    assert outcome.status == "ok"
    return [(m.role, m.content) for m in model.requests[0].messages]


async def test_a_thread_goes_on_with_tasks_exchanges_and_answers_and_replays_nothing(
    shop, any_store
):
    agent = agent_for("functions", shop, any_store)
    await shop.finish(agent, await agent.run(TASK, thread="t"))
    sent = await next_turn(Agent(store=any_store, name="colleague"))
    assert [role[0] for role, _ in sent] == list("uattatau")
    assert [text for role, text in sent if role != "assistant"] == [
        TASK, "FOUND-7", "LOGGED-7", "REFUNDED-7", "Next"
    ]  # fmt: skip
    assert (sent[-2][1], shop.effects) == ("REFUNDED-7", ["log 7", "refund 7"])


async def test_of_a_sub_agents_calls_only_the_side_effects_are_in_the_thread(shop, store):
    agent = agent_for("supervisor", shop, store)
    await shop.finish(agent, await agent.run(TASK, thread="t"))
    task, answer, note, following = (text for _, text in await next_turn(agent))
    assert (task, answer, following) == (TASK, "REFUNDED-7", "Next")
    assert ("LOGGED-7" in note, "REFUNDED-7" in note, "FOUND-7" in note) == (True, True, False)


async def test_calls_made_in_branches_or_later_on_are_paired_with_their_results(shop, store):
    async def engine(run):
        first, second = (await run.ask(run.chat(), tools=run.tools)).calls
        await run.ask(run.chat(task="Is that wise?"))
        await run.gather(lambda branch: branch.act([first]))
        await run.act([second, Call("lookup", {"order": 3})])

    calls = [Call("log", {"order": 1}, "call_0"), Call("log", {"order": 2}, "call_1")]
    agent = Agent(ScriptedModel([calls, "Yes."]), engine=engine, tools=shop.tools, store=store)
    await agent.run("Go", thread="t")
    results = [text for role, text in await next_turn(agent) if role == "tool"]
    assert results == ["LOGGED-1", "LOGGED-2", "FOUND-3"]


async def test_threads_at_the_same_time_share_nothing(any_store):
    agent = parrot(any_store)
    one, two = await asyncio.gather(*(say(agent, f"{t}1", f"{t}2", thread=t) for t in "ab"))
    assert [m.content for m in one.messages] == ["a1", "ok", "a2", "ok"]
    assert [m.content for m in two.messages] == ["b1", "ok", "b2", "ok"]
    assert one.usage.turns == two.usage.turns == 1


async def test_a_second_run_on_a_busy_thread_is_refused_before_any_tool_runs(any_store):
    async def meanwhile(name):
        if name == "log":
            others.append(await agent.run("Handle order 8.", thread="t"))
            others.extend([await agent.resume("busy"), await agent.resume("first")])

    others, shop = [], Shop(during=meanwhile)
    agent = agent_for("react", shop, any_store)
    await agent.run("Hello", thread="t", run_id="first", model=ScriptedModel(["Hi."]))
    await agent.run(TASK, thread="t", run_id="busy")
    *refused, finished = others
    for outcome in refused:
        assert (outcome.status, outcome.stop_reason, outcome.thread) == ("error", "busy", "t")
        assert ("thread:t" in outcome.error, outcome.diagnostics[0].code) == (True, "busy")
    assert (finished.output, shop.effects, len(await any_store.runs())) == ("Hi.", ["log 7"], 2)


async def test_a_paused_thread_refuses_a_new_run_unless_told_to_decline(shop, store):
    agent = agent_for("react", shop, store, prompts=Prompts(declined="Nein. $reason"))
    paused = await agent.run(TASK, thread="t")
    refused = await agent.run("Hello", thread="t")
    assert (refused.stop_reason, paused.run_id in refused.error) == ("thread_paused", True)
    assert (await agent.pending(), len(await store.runs())) == (paused.pauses, 1)

    moved = await agent.run("Hi", thread="t", on_pending="reject", model=ScriptedModel(["Hi."]))
    assert [m.content for m in moved.messages[-3:-1]] == ["Nein. The conversation moved on.", "Hi"]
    late = await agent.resume(paused.run_id, shop.answers(paused))
    assert (late.stop_reason, "moved on" in late.diagnostics[0].message) == ("cancelled", True)
    with pytest.raises(UsageError, match="has moved on"):
        await agent.resume(paused.run_id)
    assert (await agent.pending(), shop.effects) == ([], ["log 7"])


@pytest.mark.parametrize("engine", ["functions", "code"])
async def test_a_thread_goes_on_after_a_crash_anywhere_and_denies_no_side_effect(engine):
    for position in range(1, 100):
        shop, store = Shop(), MemoryStore()
        agent = agent_for(engine, shop, Mortal(store, position))
        if (await shop.finish(agent, await agent.run(TASK, thread="t"))).status == "ok":
            break
        moved = await Agent(ScriptedModel(["Hi."]), store=store).run(
            "Hello", thread="t", on_pending="reject"
        )
        results = [m for m in moved.messages if m.role == "tool"]
        assert [m.call_id for m in results] == [c.id for m in moved.messages for c in m.calls]
        for result in results:
            acted = shop.effects if engine == "code" else f"{result.tool} 7" in shop.effects
            assert not (acted and "did not run" in result.content), position
    assert 10 < position < 99


async def test_a_thread_goes_on_from_the_runs_that_remain(any_store):
    agent = parrot(any_store)
    await say(agent, "one", "two", "three", "four")
    await delete(any_store, "two")
    await delete(any_store, "four")
    await say(agent, "five")
    assert heard(agent) == ["one", "three", "five"]
    assert await prune(any_store, timedelta(0)) == ["one", "three"]
    await say(agent, "six")
    assert heard(agent) == ["five", "six"]


async def test_a_deleted_runs_id_used_again_brings_no_other_conversation_in(store):
    agent = parrot(store)
    await say(agent, "one", "two", "three", "four")
    for run_id in ("two", "three"):
        await delete(store, run_id)
    await agent.run("A secret", thread="other", run_id="three")
    await agent.run("again", thread="t", run_id="two")
    await say(agent, "five")
    assert heard(agent) == ["one", "four", "again", "five"]


async def test_a_paused_run_outlasts_pruning_and_deleting_its_past(shop, store):
    await say(parrot(store), "one")
    agent = agent_for("react", shop, store)
    paused = await agent.run(TASK, thread="t")
    assert await prune(store, timedelta(0)) == []
    await delete(store, "one")
    done = await shop.finish(agent, paused)
    assert done.status == "ok"
    assert "no longer in the store" in done.model_calls[0].request.messages[1].content


def long_tasks(count):
    return [f"task {n:03} " + "word " * 60 for n in range(count)]


async def test_history_past_the_context_is_summarised_in_the_view_and_kept_in_the_store(store):
    agent, tasks, stored, turns = parrot(store, context=1000), long_tasks(20), {}, []
    for task in tasks:
        outcome = await say(agent, task)
        stored[outcome.run_id] = await export(store, outcome.run_id)
        sent = agent.model.requests[-1].messages
        assert sum(len(message.content) for message in sent) < 3000
        assert outcome.model_calls[-1].request.messages == sent
        stages = [call.stage for call in outcome.model_calls]
        assert stages in ([None], ["summary", None])
        assert (outcome.usage.turns, outcome.diagnostics) == (len(stages), [])
        turns.append(outcome.usage.turns)
    assert sum(turns) == len(agent.model.requests)
    assert 3 < turns.count(2) < 8
    assert "Gist of" in heard(agent, "system")[0]
    assert heard(agent) == tasks[-len(heard(agent)) :]
    assert stored == {run_id: await export(store, run_id) for run_id in stored}
    asked = [r.messages[-1].content for r in agent.model.requests]
    summarised = "".join(text for text in asked if Prompts().summarise in text)
    assert all(summarised.count(task[:8]) == 1 for task in tasks[: -len(heard(agent))])


async def test_a_run_cut_anywhere_in_compaction_sees_the_same_history_and_pays_once():
    async def attempt(lives):
        store = MemoryStore()
        for task in long_tasks(12):
            await parrot(store).run(task, thread="t")
        first = await parrot(Mortal(store, lives), context=1000).run("Go", thread="t", run_id="r")
        return first, await parrot(store, context=1000).run("Go", thread="t", run_id="r")

    whole, _ = await attempt(1000)
    assert whole.usage.turns > 3
    for lives in range(100):
        first, outcome = await attempt(lives)
        assert (outcome.messages, outcome.usage) == (whole.messages, whole.usage), lives
        if first.status == "ok":
            break


async def test_a_summary_counts_against_the_limits_and_is_not_written_again_on_a_resume(store):
    async def engine(run):
        await run.ask_human("Go on?")
        return (await run.ask(run.chat())).answer

    await say(parrot(store), *long_tasks(5))
    agent = parrot(store, context=1000).replace(engine=engine, limits=Limits(turns=1))
    (pause,) = (await agent.run("Go", thread="t")).pauses
    stopped = await agent.resume(pause.run_id, {pause.id: Respond("Yes")})
    assert stopped.stop_reason == "turns"
    assert [call.stage for call in stopped.model_calls] == ["summary", None]


async def test_deleting_a_run_does_not_bring_back_what_is_summarised(store):
    agent, tasks = parrot(store, context=1000), long_tasks(6)
    await say(agent, *tasks)
    assert heard(agent) == tasks[3:]
    for task in tasks[2:4]:
        await delete(store, task[:8])
    await say(agent, "last")
    assert heard(agent) == [*tasks[4:], "last"]


async def test_a_threads_size_grows_in_step_with_its_turns(store):
    agent, sizes = parrot(store, context=10**6), []
    for _ in range(200):
        outcome = await agent.run("x" * 1000, thread="t")
        sizes.append(len(await export(store, outcome.run_id)))
    assert sizes[-1] < sizes[1] + 50
    assert outcome.model_calls[0].request.messages == agent.model.requests[-1].messages


async def test_an_agent_with_no_store_keeps_threads_and_pauses_but_not_other_runs(shop):
    agent = agent_for("react", shop)
    hello = partial(agent.run, "Hello", model=ScriptedModel(lambda _: "Hi."))
    _, threaded, paused = await hello(), await hello(thread="t"), await agent.run(TASK)
    assert [run.run_id for run in await agent.store.runs()] == [paused.run_id, threaded.run_id]
