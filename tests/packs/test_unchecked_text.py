"""Text that a pack refused, masked or has yet to pass does not come back by another way."""

import pytest
from pydantic import BaseModel

from ponder import Agent, Approve, Call, ModelCall, Step, tool
from ponder.engines import Reflect, Supervisor
from ponder.packs import HumanGate, Pack, map_text
from ponder.testing import Say, ScriptedModel

BAD = "s3cret"


def sent(*requests):
    return repr([request.messages for request in requests])


def hide(text):
    return text.replace(BAD, "***")


async def hide_output(_, output):
    return map_text(output, hide)


def echo(text: str = BAD) -> str:
    """Echo."""
    return text


@pytest.mark.parametrize("on_pending", ["keep", "reject"])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("how", ["pauses", "approval", "outage", "raises", "cancelled", "stops"])
async def test_a_task_that_has_not_passed_before_is_in_no_later_turn(how, nested, on_pending):
    async def before(run):
        if BAD in run.task:
            check = tool(echo, approval=how == "approval")
            await run.act([Call("echo", {"text": run.task})], tools=[check])
            if how == "outage":
                await run.once(lambda: 1 / 0)
            if how == "raises":
                raise ValueError("Not allowed.")
            if how == "stops":
                run.stop("blocked", notice="No.")
            await run.ask_human("Let it in?", kind="review")

    model = ScriptedModel(lambda _: "Hi.")
    agent = Agent(model, name="inner", tools=[echo]).use(Pack("check", before=before))
    if nested:
        engine = Supervisor([agent], routing="round_robin", pass_through=True)
        agent = Agent(ScriptedModel(["It failed."]), engine=engine)
    first = await agent.run(BAD, thread="t")
    if how == "cancelled":
        await agent.cancel(first.run_id)
    assert (await agent.run("Do it", thread="t", on_pending=on_pending)).output == "Hi."
    assert BAD not in sent(*model.requests)
    if (how, on_pending) == ("pauses", "keep"):
        await agent.resume(first.run_id, {first.pauses[0].id: Approve()})
        await agent.run("And now?", thread="t")
        assert BAD in sent(model.requests[-1])


async def test_a_result_that_a_sub_agent_masks_is_not_in_its_parents_note():
    async def masked(_, ask, proceed):
        return await proceed(ask.map_text(hide))

    inner = Agent(ScriptedModel([Call("echo"), "Done."]), name="inner", tools=[echo])
    model = ScriptedModel([Call("inner", {"task": "Go"}), "One.", "Two."])
    agent = Agent(model, tools=[inner.use(Pack("mask", around_ask=masked)).as_tool()])
    for _ in range(2):
        await agent.run("Hi", thread="t")
    assert "echo(" in sent(model.requests[-1])
    assert BAD not in sent(*model.requests)


async def test_no_summary_covers_a_turn_that_a_worker_blocked():
    async def before(run):
        if BAD in run.task:
            run.stop("blocked", notice="No.")

    model = ScriptedModel(lambda _: "fine " * 200, context=100_000)
    worker = Agent(model, name="worker").use(Pack("check", before=before))
    summariser = ScriptedModel(lambda request: request.messages[-1].content[:80], context=2000)
    agent = Agent(summariser, engine=Supervisor([worker], routing="round_robin", pass_through=True))
    for task in [BAD, *"abcdef"]:
        await agent.run(task, thread="t")
    assert "Summary" in sent(model.requests[-1])
    assert BAD not in sent(*model.requests)


@pytest.mark.parametrize("first", [[Call("page"), Call("pay")], BAD], ids=["result", "answer"])
async def test_a_hook_that_blocks_the_history_does_not_break_the_thread_for_good(first):
    async def block(ctx, ask, proceed):
        if BAD in sent(ask):
            ctx.stop("blocked", notice="No.")
        return await proceed(ask)

    tools = [tool(echo, name="page", repeatable=True), tool(echo, name="pay", approval=True)]
    replies = [first]
    model = ScriptedModel(lambda _: replies.pop() if replies else "Hi.")
    agent = Agent(model, tools=[t.replace(description="Do.") for t in tools])
    agent = agent.use(Pack("block", around_ask=block))
    outcomes = [await agent.run("Hi", thread="t", on_pending="reject") for _ in range(6)]
    assert [each.status for each in outcomes[-2:]] == ["ok", "ok"]


async def test_a_streamed_request_holds_no_draft():
    model = ScriptedModel([BAD, {"feedback": "Good.", "score": 1}])
    agent = Agent(model, engine="reflect").use(HumanGate(review=True))
    calls = [event async for event in agent.stream("Hi") if isinstance(event, ModelCall)]
    assert BAD in sent(model.requests[-1])
    assert BAD not in sent(*(call.request for call in calls))


class Answer(BaseModel):
    text: str


async def test_an_answer_or_a_thought_beside_a_call_is_a_draft():
    early = Say({"text": BAD}, thought=BAD, calls=[Call("echo", {"text": "a"})])
    model = ScriptedModel([early, {"text": BAD}, {"text": "Hi."}])
    agent = Agent(model, tools=[echo], output=Answer).use(Pack("mask", on_output=hide_output))
    events = [e async for e in agent.stream("Hi", thread="t") if isinstance(e, Step | ModelCall)]
    await agent.run("Again", thread="t")
    assert BAD not in repr(events) + sent(model.requests[-1])


def test_a_mask_covers_keys_and_loses_no_item():
    given = {"total": {"a@x.org": 1, "b@x.org": 2}}
    assert map_text(given, lambda _: "[email]") == {"total": {"[email]": 1, "[email] (2)": 2}}


TOKEN = "Zx81kq9PzLw04mQa77"


@pytest.mark.parametrize("kind", [ConnectionError, RuntimeError, AssertionError])
async def test_no_secret_in_an_exception_reaches_the_model(kind):
    def fail(*_):
        raise kind(f"GET https://crm.example/hooks/{TOKEN} failed")

    def account():
        """The account."""
        return type("Account", (), {"for_model": fail})()

    critique = {"feedback": "Again.", "score": 0}
    model = ScriptedModel([Call("account"), "One.", critique, "Two.", critique])
    await Agent(model, tools=[account], engine=Reflect(verify=fail, max_revisions=1)).run("Hi")
    assert f"It failed a check. {kind.__name__}" in sent(*model.requests)
    assert TOKEN not in sent(*model.requests)
