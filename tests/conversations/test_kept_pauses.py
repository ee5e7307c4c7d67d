"""With on_pending="keep" a customer chats on while an approval waits."""

import asyncio

import pytest
from support.scenarios import TASK, WITHOUT_TOOLS, Mortal, agent_for, effects_of
from support.scripts import MODES, errors, sent

from ponder import Agent, Approve, Call, ModelError, Prompts, Reject, Respond, UsageError, tool
from ponder.engines import engine_names
from ponder.stores import MemoryStore, delete
from ponder.testing import ScriptedModel

KEEP = {"thread": "t", "user": "ada", "on_pending": "keep"}
REFUND = Call("refund", {"order": 7})


def desk(shop, *script, store=None, **options):
    model = ScriptedModel(script, **options)
    return Agent(model, tools=shop.tools, store=store), model


def approve(outcome):
    return outcome.run_id, {pause.id: Approve() for pause in outcome.pauses}


@pytest.mark.parametrize("mode", MODES)
async def test_the_result_enters_the_thread_after_the_turns_between(shop, any_store, mode):
    script = REFUND, "We open at 9.", "Refunded.", "Yes."
    agent, model = desk(shop, *script, store=any_store, tool_calls=mode)
    paused = await agent.run("Refund 7", **KEEP)
    assert (await agent.run("Hours?", **KEEP)).output == "We open at 9."
    assert Prompts().waiting in sent(model.requests[1])
    assert await agent.pending("t", user="ada") == paused.pauses
    assert (await agent.resume(*approve(paused))).output == "Refunded."
    assert "Hours?" in sent(model.requests[2])
    last = await agent.run("Done?", thread="t", user="ada")
    text = sent(model.requests[3])
    assert text.index("We open at 9.") < text.index("REFUNDED-7") < text.index("Refunded.")
    assert last.model_calls[0].request == model.requests[3]
    assert [e.text for e in await agent.transcript("t", user="ada")] == [
        *("Refund 7", "Hours?", "We open at 9.", "Refunded.", "Done?", "Yes.")
    ]
    assert shop.effects == ["refund 7"]
    for run in await any_store.runs():
        assert (await agent.replay(run.run_id)).status == "ok"


async def test_the_pending_call_can_not_be_made_again(shop):
    again, other = Call("refund", {"order": "7"}), Call("refund", {"order": 8})
    agent, _ = desk(shop, REFUND, "Hello.", again, "It waits.", other)
    await agent.run("Refund 7", **KEEP)
    await agent.run("Hi", **KEEP)
    second = await agent.run("Refund 7, I said", **KEEP)
    assert (second.status, errors(second)) == ("ok", [Prompts().waiting])
    await agent.run("And 8", **KEEP)
    assert [p.arguments for p in await agent.pending()] == [{"order": 7}, {"order": 8}]


@pytest.mark.parametrize("engine", sorted({*engine_names()} - WITHOUT_TOOLS))
async def test_any_engine_is_kept_open_and_finishes(shop, engine):
    agent = agent_for(engine, shop)
    paused = await agent.run(TASK, **KEEP)
    chat = Agent(model := ScriptedModel(["Soon.", "Done."]), store=agent.store)
    await chat.run("When?", **KEEP)
    assert Prompts().waiting in sent(model.requests[0])
    assert (await shop.finish(agent, paused)).status == "ok"
    assert shop.effects == effects_of(engine)
    await chat.run("Well?", **KEEP)
    assert "REFUNDED-7" in sent(model.requests[1])


async def test_a_rejection_enters_the_thread_too(shop):
    agent, model = desk(shop, REFUND, "Hello.", "Sorry.", "No.")
    (pause,) = (await agent.run("Refund 7", **KEEP)).pauses
    await agent.run("Hi", **KEEP)
    await agent.resume(pause.run_id, {pause.id: Reject("Too late")})
    await agent.run("Well?", **KEEP)
    assert "Too late" in sent(model.requests[-1])


async def test_other_choices_apply_to_a_kept_run_as_well(shop):
    agent, model = desk(shop, REFUND, "Hello.", "Dropped.")
    paused = await agent.run("Refund 7", **KEEP)
    await agent.run("Hi", **KEEP)
    assert (await agent.run("More", thread="t", user="ada")).stop_reason == "thread_paused"
    await agent.run("Forget it", **KEEP | {"on_pending": "reject"})
    assert "declined" in sent(model.requests[-1])
    assert await agent.pending() == []
    with pytest.raises(UsageError, match="moved on"):
        await agent.resume(paused.run_id)
    assert shop.effects == []


async def test_a_kept_run_can_be_cancelled(shop):
    agent, model = desk(shop, REFUND, "Hello.", "No.")
    paused = await agent.run("Refund 7", **KEEP)
    await agent.run("Hi", **KEEP)
    assert (await agent.cancel(paused.run_id)).stop_reason == "cancelled"
    await agent.run("Well?", thread="t", user="ada")
    assert "cancelled" in sent(model.requests[-1])


async def test_an_approval_waits_for_the_turn_that_is_going(shop, any_store):
    asked, go = asyncio.Event(), asyncio.Event()

    async def slowly(request):
        asked.set()
        await go.wait()
        return "Hello."

    agent, _ = desk(shop, REFUND, slowly, "Refunded.", store=any_store)
    paused = await agent.run("Refund 7", **KEEP)
    chatting = asyncio.create_task(agent.run("Hi", **KEEP))
    await asked.wait()
    approving = asyncio.create_task(agent.resume(*approve(paused)))
    await asyncio.sleep(0.1)
    go.set()
    assert [(await each).output for each in (chatting, approving)] == ["Hello.", "Refunded."]


async def test_a_resumed_run_is_told_what_was_done_meanwhile(shop):
    agent, model = desk(shop, REFUND, Call("log", {"order": 9}), "Logged.", "Refunded.")
    paused = await agent.run("Refund 7", **KEEP)
    await agent.run("Log 9", **KEEP)
    await agent.resume(*approve(paused))
    assert "LOGGED-9" in sent(model.requests[-1])


async def test_an_approval_outlasts_summaries_of_its_thread(shop):
    def reply(request):
        last = request.messages[-1]
        if Prompts().summarise in last.content:
            return "Chat."
        return REFUND if last.content == "Refund 7" else "Words. " * 40

    agent = Agent(model := ScriptedModel(reply, context=1500), tools=shop.tools)
    paused = await agent.run("Refund 7", **KEEP)
    for turn in range(20):
        await agent.run(f"Turn {turn}", **KEEP)
        assert Prompts().waiting in sent(model.requests[-1])
    assert "Refund 7" not in sent(model.requests[-1])
    await agent.resume(*approve(paused))
    for turn in range(20):
        await agent.run(f"Later {turn}", **KEEP)
        assert sent(model.requests[-1]).count("REFUNDED-7") == 1
    assert Prompts().waiting not in sent(model.requests[-1])


async def test_a_question_is_kept_like_an_approval():
    async def engine(run):
        if run.task == "Ask":
            return f"Size {(await run.ask_human('Which size?')).value}."
        return (await run.ask(run.chat())).answer

    agent = Agent(model := ScriptedModel(["Hello.", "Yes."]), engine=engine)
    (pause,) = (await agent.run("Ask", **KEEP)).pauses
    await agent.run("Hi", **KEEP)
    await agent.resume(pause.run_id, {pause.id: Respond("M")})
    await agent.run("Got it?", **KEEP)
    assert [m.role for m in model.requests[-1].messages[-3:]] == ["user", "assistant", "user"]
    assert model.requests[-1].messages[-2].content == "Size M."


async def test_a_kept_run_that_pauses_again_is_told_of_in_parts():
    first, second = (tool(lambda n=n: f"DID-{n}", name=n, approval=True) for n in "ab")
    model = ScriptedModel([Call("a"), "1", Call("b"), "2", "Both.", "3"])
    agent = Agent(model, tools=[first, second])
    paused = await agent.run("Go", **KEEP)
    await agent.run("One", **KEEP)
    paused = await agent.resume(*approve(paused))
    await agent.run("Two", **KEEP)
    assert "DID-a" in sent(model.requests[-1])
    assert "b({})" in sent(model.requests[-1])
    await agent.resume(*approve(paused))
    await agent.run("Three", **KEEP)
    assert [sent(model.requests[-1]).count(f"DID-{n}") for n in "ab"] == [1, 1]


async def test_a_resumed_run_repeats_nothing_that_a_later_turn_did_or_has_pending(shop):
    log, other = Call("log", {"order": 7}), Call("refund", {"order": 8})

    async def engine(run):
        calls = [REFUND, log, other] if run.task == "All" else [log, other]
        return [each.error for each in await run.act(calls, parallel=False)]

    agent = Agent(engine=engine, tools=shop.tools)
    first, _ = await agent.run("All", **KEEP), await agent.run("The rest", **KEEP)
    done = await agent.resume(*approve(first))
    assert done.output == [None, Prompts().made_meanwhile, Prompts().waiting]
    assert shop.effects == ["log 7", "refund 7"]


async def test_the_latest_run_is_told_what_an_earlier_one_did_meanwhile(shop):
    agent, model = desk(shop, REFUND, Call("refund", {"order": 8}), "Seven.", "Eight.")
    first, second = await agent.run("Refund 7", **KEEP), await agent.run("And 8", **KEEP)
    await agent.resume(*approve(first))
    await agent.resume(*approve(second))
    assert "REFUNDED-7" in sent(model.requests[-1])


@pytest.mark.parametrize("on_busy", ["queue", "reject"])
async def test_a_kept_run_whose_process_died_after_the_approval(shop, on_busy):
    store = MemoryStore()
    agent, model = desk(shop, REFUND, "At 9.", "One.", "Two.", "Three.", store=store)
    paused = await agent.run("Refund 7", **KEEP)
    await agent.run("Hours?", **KEEP)
    await agent.replace(store=Mortal(store, 2)).resume(*approve(paused))
    await agent.run("Done?", on_busy=on_busy, **KEEP)
    assert Prompts().not_run not in sent(model.requests[-1])
    if on_busy == "reject":
        await agent.resume(paused.run_id)
    assert (shop.effects, (await store.info(paused.run_id)).status) == (["refund 7"], "ok")
    await agent.run("And now?", **KEEP)
    assert "REFUNDED-7" in sent(model.requests[-1])


@pytest.mark.parametrize("deleted", ["Hours?", "Where?"])
async def test_a_kept_runs_result_is_told_once_whichever_turn_is_deleted(shop, deleted):
    agent, model = desk(shop, REFUND, "At 9.", "Refunded.", "Here.", "Me.", "Yes.")
    paused = await agent.run("Refund 7", **KEEP)
    runs = {"Hours?": await agent.run("Hours?", **KEEP)}
    await agent.resume(*approve(paused))
    runs |= {text: await agent.run(text, **KEEP) for text in ("Where?", "Who?")}
    await delete(agent.store, runs[deleted].run_id)
    await agent.run("Done?", **KEEP)
    text = sent(model.requests[-1])
    assert (text.count("REFUNDED-7"), text.count("Refunded."), deleted in text) == (1, 1, False)
    said = [entry.text for entry in await agent.transcript("t", user="ada")]
    assert said.index("Refunded.") < said.index("Who?")


async def test_an_answer_that_comes_again_after_the_thread_moved_on_is_told_so(shop):
    agent, _ = desk(shop, REFUND, ModelError("down"), "Hello.")
    paused = await agent.run("Refund 7", **KEEP)
    await agent.resume(*approve(paused))
    await agent.run("Hi", **KEEP)
    again = await agent.resume(*approve(paused))
    assert ([each.code for each in again.diagnostics], shop.effects) == (
        ["already_answered"],
        ["refund 7"],
    )


async def test_an_interruption_spares_a_kept_run_behind_a_turn_that_crashed(shop):
    asked, go = asyncio.Event(), asyncio.Event()

    async def slowly(request):
        asked.set()
        await go.wait()
        return "Refunded."

    agent, _ = desk(shop, REFUND, slowly, "Stopped.")
    paused = await agent.run("Refund 7", **KEEP)
    await agent.replace(store=Mortal(agent.store, 1), model=ScriptedModel(["Hi"])).run("Hi", **KEEP)
    approving = asyncio.create_task(agent.resume(*approve(paused)))
    await asked.wait()
    stopping = asyncio.create_task(agent.run("Stop", on_busy="interrupt", **KEEP))
    await asyncio.sleep(0.1)
    go.set()
    assert [(await each).output for each in (approving, stopping)] == ["Refunded.", "Stopped."]
