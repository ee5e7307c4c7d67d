"""A message to a thread whose run is going is queued, steers that run, or interrupts it."""

import asyncio

import pytest
from support.scenarios import TASK, WITHOUT_TOOLS, Mortal, Shop, agent_for, effects_of
from support.scripts import sent
from support.stores import store_at

from ponder import Agent, Call, MessageReceived, UsageError, tool
from ponder.engines import engine_names
from ponder.packs import Guard, Pack
from ponder.stores import MemoryStore
from ponder.testing import ScriptedModel

HERE = {"thread": "t", "user": "ada"}


class Desk:
    """An agent whose first task calls a tool that waits until the test lets it go."""

    def __init__(self, store=None, **options):
        self.entered, self.go, self.done = asyncio.Event(), asyncio.Event(), []
        self.model = ScriptedModel(self.reply)
        self.agent = Agent(self.model, tools=[tool(self.work)], store=store, **options)

    async def work(self) -> str:
        self.entered.set()
        await self.go.wait()
        self.done.append("work")
        return "Worked."

    def reply(self, request):
        said = [m.content for m in request.messages if m.role == "user"]
        return Call("work") if request.messages[-1].content == "Work" else " / ".join(said)

    async def start(self):
        task = asyncio.create_task(self.agent.run("Work", **HERE))
        await self.entered.wait()
        return task

    async def send(self, text, on_busy, **options):
        return await send(self.agent, text, on_busy, **options)


async def send(agent, text, on_busy, **options):
    """Send a message, and return its task once it is stored."""
    task = asyncio.create_task(agent.run(text, on_busy=on_busy, **HERE, **options))
    while text not in await texts(agent) and not task.done():
        await asyncio.sleep(0.005)
    return task


async def texts(agent):
    return [entry.text for entry in await agent.transcript(**HERE)]


async def abandon(*tasks):
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def test_queued_messages_run_in_order_and_each_gets_its_answer(any_store):
    desk = Desk(any_store)
    tasks = [await desk.start(), *[await desk.send(text, "queue") for text in "ABC"]]
    assert (await desk.agent.run("No", **HERE)).stop_reason == "busy"
    assert [e.status for e in await desk.agent.transcript(**HERE)] == ["running", *["waiting"] * 3]
    desk.go.set()
    answers = [outcome.output for outcome in await asyncio.gather(*tasks)]
    assert answers == ["Work", "Work / A", "Work / A / B", "Work / A / B / C"]


async def test_a_message_steers_the_run_before_its_next_model_call(any_store):
    events = []
    desk = Desk(any_store, on_event=events.append)
    going, steering = await desk.start(), await desk.send("In blue", "steer", run_id="m1")
    desk.go.set()
    first, second = await going, await steering
    assert first.output == second.output == "Work / In blue"
    assert (second.run_id, [d.code for d in second.diagnostics]) == (first.run_id, ["steered"])
    assert [e.text for e in events if isinstance(e, MessageReceived)] == ["In blue"]
    assert first.model_calls[-1].request.messages[-1].content == "In blue"
    again = await desk.agent.run("In blue", on_busy="steer", run_id="m1", **HERE)
    assert again.run_id == first.run_id
    with pytest.raises(UsageError, match="another task"):
        await desk.agent.run("In red", on_busy="steer", run_id="m1", **HERE)
    assert (await desk.agent.run("Next", **HERE)).output == "Work / In blue / Next"
    assert (await desk.agent.replay(first.run_id)).output == first.output
    assert (await texts(desk.agent))[:3] == ["Work", "In blue", "Work / In blue"]


@pytest.mark.parametrize("engine", sorted({*engine_names()} - WITHOUT_TOOLS))
async def test_every_engine_is_steered(engine):
    steering = []

    async def during(name):
        if name == "model" and not steering:
            steering.append(None)
            steering[0] = await send(agent, "Mind the gap", "steer")

    shop = Shop(during=during)
    shop.tools[-1] = tool(shop.refund)  # during a pause, the message may get a run of its own
    agent = agent_for(engine, shop)
    outcome = await shop.finish(agent, await agent.run(TASK, **HERE))
    assert (await steering[0]).run_id == outcome.run_id
    assert (outcome.status, shop.effects) == ("ok", effects_of(engine))
    assert sent(agent.model.requests[-1]).count("Mind the gap") == 1
    assert [c.request.messages for c in outcome.model_calls[-1:]] == [
        agent.model.requests[-1].messages
    ]


async def test_a_message_too_late_to_steer_gets_a_run_of_its_own():
    late = []

    async def reply(request):
        if not late:
            late.append(None)
            late[0] = await send(agent, "Two", "steer")
        return f"Got {request.messages[-1].content}"

    agent = Agent(ScriptedModel(reply))
    assert (await agent.run("One", **HERE)).output == "Got One"
    assert (await late[0]).output == "Got Two"


async def test_a_sub_agent_that_is_kept_from_the_thread_is_not_steered():
    desk = Desk(name="inner")
    outer = ScriptedModel([Call("inner", {"task": "Work"}), "Done."])
    agent = Agent(outer, tools=[desk.agent.as_tool()])
    going = asyncio.create_task(agent.run("Go", **HERE))
    await desk.entered.wait()
    steering = await send(agent, "Private", "steer")
    desk.go.set()
    await asyncio.gather(going, steering)
    assert "Private" not in sent(desk.model.requests[-1])
    assert outer.requests[-1].messages[-1].content == "Private"


async def test_an_interruption_lets_the_side_effect_finish(any_store):
    desk = Desk(any_store)
    going, stop = await desk.start(), await desk.send("Stop", "interrupt")
    await asyncio.sleep(0.7 if not isinstance(any_store, MemoryStore) else 0.05)
    assert not going.done()
    desk.go.set()
    assert ((await going).stop_reason, desk.done) == ("cancelled", ["work"])
    assert (await stop).output == "Work / Stop"
    assert "Worked." in sent(desk.model.requests[-1])


@pytest.mark.parametrize("on_busy", ["queue", "steer", "interrupt"])
async def test_an_idle_thread_just_runs(on_busy):
    assert (await Desk().agent.run("Hi", on_busy=on_busy, **HERE)).output == "Hi"


async def test_a_message_whose_sender_has_gone_is_run_by_the_one_before(any_store):
    desk = Desk(any_store)
    going = await desk.start()
    await abandon(await desk.send("A", "queue"), await desk.send("B", "queue"))
    desk.go.set()
    assert (await going).output == "Work"
    assert (await texts(desk.agent))[-1] == "Work / A / B"


async def test_the_same_message_sent_twice_runs_once(any_store):
    desk = Desk(any_store)
    tasks = [await desk.start(), *[await desk.send("A", "queue", run_id="a") for _ in range(2)]]
    desk.go.set()
    _, first, second = await asyncio.gather(*tasks)
    assert (first.run_id, first.output) == (second.run_id, "Work / A")
    assert (await texts(desk.agent)).count("A") == 1


@pytest.mark.parametrize("then", ["resume", "queue", "plain"])
async def test_a_crash_loses_no_message(where, connect, then):
    dying = Desk(Mortal(connect(where), lives=10**6))
    going = await dying.start()
    await abandon(await dying.send("A", "queue"))
    dying.agent.store.lives = 1  # the tool's result is the last that it stores
    dying.go.set()
    crashed = await going
    fresh = Desk(connect(where))
    if then == "resume":
        await fresh.agent.resume(crashed.run_id)
    await fresh.agent.run("B", on_busy="queue" if then == "queue" else "reject", **HERE)
    assert await texts(fresh.agent) == ["Work", "Work", "A", "Work / A", "B", "Work / A / B"]
    assert (dying.done, fresh.done) == (["work"], [])


async def test_a_pause_that_comes_up_meanwhile_does_not_refuse_an_accepted_message(shop):
    async def first(request):
        behind.append(await send(agent, "Hours?", "queue"))
        return Call("refund", {"order": 7})

    agent, behind = Agent(ScriptedModel([first, "Nine."]), tools=shop.tools), []
    paused = await agent.run("Refund", **HERE)
    assert (await behind[0]).output == "Nine."
    assert await agent.pending() == paused.pauses


async def test_a_message_that_needs_its_senders_deps_stays_in_the_thread():
    desk = Desk()
    going = await desk.start()
    await abandon(await desk.send("A", "queue", deps="db"))
    desk.go.set()
    await going
    (*_, entry) = await desk.agent.transcript(**HERE)
    assert (entry.text, entry.status) == ("A", "error")
    assert (await desk.agent.resume(entry.run_id, deps="db")).output == "Work / A"


async def test_another_process_steers(where, connect):
    desk, other = Desk(connect(where)), Desk(store := store_at(where))
    going, steering = await desk.start(), await other.send("In blue", "steer")
    desk.go.set()
    assert (await going).output == (await steering).output == "Work / In blue"
    assert other.model.requests == []
    await store.close()


async def test_bad_choices_are_refused():
    agent = Desk().agent
    with pytest.raises(UsageError, match="on_busy is one of"):
        await agent.run("Hi", thread="t", on_busy="wait")
    with pytest.raises(UsageError, match="thread="):
        await agent.run("Hi", on_busy="queue")


async def tag(run, answer):
    await run.ask(run.chat("Name the topic."))
    return answer


async def tag_by_another(run, answer):
    await run.delegate(Agent(name="tagger"), "Name the topic.", history=True)
    return answer


@pytest.mark.parametrize(
    "options",
    [
        {"engine": "reflect"},
        {"packs": [Pack(name="tag", after=tag)]},
        {"packs": [Pack(name="tag", on_success=tag_by_another)]},
    ],
)
async def test_a_message_is_not_taken_in_once_the_answer_is_written(options):
    late, verdict = [], {"feedback": "Good.", "score": 1}

    async def meanwhile(request):
        late.append(await send(agent, "Two", "steer"))
        return "Got One"

    script = ["Hello.", verdict, meanwhile, verdict, "Got Two", verdict]
    agent = Agent(ScriptedModel(script), **options)
    await agent.run("Hi", **HERE)
    assert (await agent.run("One", **HERE)).output == "Got One"
    assert (await late[0]).output == "Got Two"


async def test_what_a_specialists_guard_masks_in_a_steering_message_reaches_no_later_turn():
    desk = Desk(name="billing")
    billing = desk.agent.use(Guard(input=lambda text: text.replace("4111", "****")))
    front = ScriptedModel([Call("transfer_to_billing"), "Hello."])
    agent = Agent(front, handoffs=[billing])
    going = asyncio.create_task(agent.run("Work", **HERE))
    await desk.entered.wait()
    steering = await send(agent, "Card 4111", "steer")
    desk.go.set()
    await going
    assert (await steering).output == "Work / Card ****"
    await agent.replace(handoffs=()).run("Hi", **HERE)
    assert "4111" not in sent(front.requests[-1])
