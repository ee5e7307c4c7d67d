import time
from datetime import UTC, datetime, timedelta

import pytest

from ponder import Agent, Approve, Call, Limits, Reject, ReplayMismatch, Respond, UsageError
from ponder.testing import ScriptedModel
from ponder.toolkits import HumanToolkit, ask_human

QUESTION = Call("ask_human", {"question": "Which size?", "options": ["S", "L"]})


@pytest.fixture
def later(monkeypatch):
    """Sets the wall clock forward."""
    now = time.time
    return lambda **delta: monkeypatch.setattr(
        time, "time", lambda: now() + timedelta(**delta).total_seconds()
    )


def asking(tools, store):
    echo = ScriptedModel([QUESTION, lambda request: request.messages[-1].content])
    return Agent(echo, tools=tools, store=store)


@pytest.mark.parametrize(
    ("answer", "heard"),
    [(Respond("XL"), "XL"), (Reject("Ask later."), "Error: There is no answer. Ask later.")],
)
async def test_a_model_asks_a_person(answer, heard, store):
    agent = asking([ask_human], store)
    (pause,) = (await agent.run("Order a shirt")).pauses
    assert (pause.kind, pause.prompt) == ("question", "Which size?")
    assert (pause.options, pause.deadline, pause.tool) == (("S", "L"), None, None)
    with pytest.raises(UsageError, match="takes one of Respond"):
        await agent.resume(pause.run_id, {pause.id: Approve()})
    assert (await agent.resume(pause.run_id, {pause.id: answer})).output == heard


@pytest.mark.parametrize(
    ("default", "heard"),
    [("S", "S"), (False, "false"), (None, "Error: There is no answer. Nobody answered in time.")],
)
async def test_after_its_deadline_a_question_takes_its_default(default, heard, store, later):
    agent = asking(HumanToolkit(timeout=3600, default=default), store)
    (pause,) = (await agent.run("Order a shirt")).pauses
    assert timedelta(minutes=59) < pause.deadline - datetime.now(UTC) <= timedelta(hours=1)
    later(minutes=30)
    assert (await agent.resume(pause.run_id)).pauses == [pause]
    later(minutes=61)
    assert (await agent.resume(pause.run_id)).output == heard


async def test_a_late_answer_counts_until_the_default_is_taken(store, later):
    agent = asking(HumanToolkit(timeout=60, default="S"), store)
    (pause,) = (await agent.run("Order a shirt")).pauses
    later(days=1)
    assert (await agent.resume(pause.run_id, {pause.id: Respond("L")})).output == "L"


async def nap(run):
    await run.sleep(86_400)
    return "Awake."


async def test_a_long_wait_is_a_pause_and_uses_none_of_the_time_limit(store, later):
    agent = Agent(engine=nap, store=store, limits=Limits(seconds=60))
    (pause,) = (await agent.run("Wait")).pauses
    assert (pause.kind, await agent.pending()) == ("wait", [pause])
    assert (await agent.resume(pause.run_id)).status == "paused"
    later(days=2)
    done = await agent.resume(pause.run_id)
    assert (done.output, done.seconds < 60) == ("Awake.", True)


async def test_a_wait_can_be_cut_short(store):
    agent = Agent(engine=nap, store=store)
    (pause,) = (await agent.run("Wait")).pauses
    with pytest.raises(UsageError, match="Only a call has arguments"):
        await agent.resume(pause.run_id, {pause.id: Approve({"seconds": 1})})
    assert (await agent.resume(pause.run_id, {pause.id: Approve()})).output == "Awake."


async def test_the_days_before_a_cancellation_are_not_running_time(store, later):
    agent = Agent(engine=nap, store=store)
    paused = await agent.run("Wait")
    later(days=3)
    cancelled = await agent.cancel(paused.run_id)
    assert max(cancelled.seconds, cancelled.trace[-1].seconds) < 60


async def test_an_answer_is_never_given_to_another_kind_of_pause(store):
    async def changed(run):
        return await run.ask_human("Which size?")

    changed.name = "nap"
    (pause,) = (await Agent(engine=nap, store=store).run("Wait")).pauses
    asked = await Agent(engine=changed, store=store).resume(pause.run_id, {pause.id: Approve()})
    assert [(each.kind, each.prompt) for each in asked.pauses] == [("question", "Which size?")]

    async def reviewed(run):
        return await run.ask_human("Which size?", kind="review")

    reviewed.name = "nap"
    with pytest.raises(ReplayMismatch, match=r"a question.*a review"):
        await Agent(engine=reviewed, store=store).resume(pause.run_id)


@pytest.mark.parametrize(
    "engine",
    [
        lambda run: run.sleep(float("inf")),
        lambda run: run.sleep(float("nan")),
        lambda run: run.ask_human("Size?", timeout=1e18),
        lambda run: run.ask_human("Size?", timeout=1, default=Approve()),
        lambda run: run.ask_human("Size?", kind="poll"),
        lambda run: run.ask_human("Size?", kind="approval"),
    ],
)
async def test_a_pause_that_could_never_be_shown_or_answered_is_refused(engine, store):
    with pytest.raises(UsageError):
        await Agent(engine=engine, store=store).run("Ask")
    assert await store.runs() == []


@pytest.mark.parametrize("options", [{"default": "S"}, {"timeout": 0}])
def test_a_question_needs_time_to_be_answered_in(options):
    with pytest.raises(UsageError, match="timeout"):
        HumanToolkit(**options)


async def test_an_engine_cannot_swallow_a_pause(shop, store):
    async def careless(run):
        for effect in (
            lambda: run.ask_human("Sure?"),
            lambda: run.act([Call("log", {"order": 1})]),
        ):
            try:
                await effect()
            except BaseException:
                continue
        return "Done."

    paused = await Agent(engine=careless, tools=shop.tools, store=store).run("Go")
    assert (paused.status, shop.effects) == ("paused", [])
