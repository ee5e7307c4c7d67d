from dataclasses import replace
from decimal import Decimal

import pytest

from ponder import (
    Agent,
    Approve,
    Call,
    PauseAnswered,
    Policy,
    Reject,
    Respond,
    Retry,
    Run,
    Toolkit,
    UsageError,
    tool,
)
from ponder.testing import ScriptedModel

TURN = [Call("log"), Call("refund", {"amount": 5}), Call("refund", {"amount": 9})]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def agent(ran, store):
    @tool(approval=lambda amount: amount > 1)
    async def refund(amount: Decimal) -> Decimal:
        ran.append(amount)
        return amount

    async def log() -> None:
        ran.append("log")

    def reply(request):
        return "Done." if request.messages[-1].role == "tool" else TURN

    return Agent(ScriptedModel(reply), tools=[log, refund], store=store)


def told(agent):
    return [m.content for m in agent.model.requests[-1].messages if m.role == "tool"]


def codes(outcome):
    return [diagnostic.code for diagnostic in outcome.diagnostics]


async def test_the_pauses_of_one_turn_show_at_once_and_are_answered_one_by_one(agent, ran):
    paused = await agent.run("Refund")
    five, nine = paused.pauses
    assert (paused.status, ran, five.id != nine.id) == ("paused", ["log"], True)
    assert (nine.kind, nine.tool, nine.arguments) == ("approval", "refund", {"amount": 9})
    assert await agent.pending() == [five, nine]

    paused = await agent.resume(paused.run_id, {nine.id: Approve(by="ops")})
    assert (paused.pauses, await agent.pending(), ran) == ([five], [five], ["log", 9])

    done = await agent.resume(paused.run_id, {five.id: Approve(by="boss")})
    assert (done.status, ran, await agent.pending()) == ("ok", ["log", 9, 5], [])
    answered = [(e.pause, e.answer.by) for e in done.trace if isinstance(e, PauseAnswered)]
    assert answered == [(nine, "ops"), (five, "boss")]
    assert len(agent.model.requests) == 2


async def test_calls_that_must_run_in_order_wait_for_the_approval_before_them(agent, ran):
    async def in_order(run):
        await run.act(TURN[::-1], parallel=False)

    paused = await agent.replace(engine=in_order).run("Refund")
    assert ([pause.arguments for pause in paused.pauses], ran) == ([{"amount": 9}], [])


async def test_the_first_answer_stands(agent, ran):
    paused = await agent.run("Refund")
    nine = paused.pauses[1].id
    await agent.resume(paused.run_id, {nine: Approve(by="ops")})
    for late in (Approve(), Approve({"amount": 900}), Reject()):
        again = await agent.resume(paused.run_id, {nine: late})
        assert (again.status, ran, codes(again)) == ("paused", ["log", 9], ["already_answered"])
        assert "approve, by ops" in again.diagnostics[0].message


async def test_one_bad_answer_keeps_the_others_from_being_taken(agent, ran, store):
    paused = await agent.run("Refund")
    five, nine = (pause.id for pause in paused.pauses)
    before = await store.read(paused.run_id)
    for bad, complaint in [
        ({"nonsense": Approve()}, f"no pause 'nonsense'. It waits on: {five}, {nine}"),
        ({nine: Retry()}, "takes one of Approve"),
        ({nine: True}, "takes one of Approve"),
        ({nine: Approve({"amount": "lots"})}, "stays open. Invalid arguments. amount"),
        ({nine: Approve({"amuont": 4})}, "stays open"),
    ]:
        with pytest.raises(UsageError, match=complaint):
            await agent.resume(paused.run_id, {five: Approve(), **bad})
    with pytest.raises(UsageError, match="by pause id"):
        await agent.resume(paused.run_id, [Approve()])
    with pytest.raises(UsageError, match="by="):
        Approve("ops")
    assert (await store.read(paused.run_id), ran) == (before, ["log"])


async def test_an_edit_runs_and_a_rejection_does_not_and_the_model_is_told_of_both(agent, ran):
    paused = await agent.run("Refund")
    five, nine = (pause.id for pause in paused.pauses)
    done = await agent.resume(
        paused.run_id, {five: Reject("Too late."), nine: Approve({"amount": Decimal("4.10")})}
    )
    assert (ran, done.results("refund")) == (["log", Decimal("4.10")], [Decimal("4.10")])
    _, declined, edited = told(agent)
    assert all(words in declined for words in ("declined", "Do not try it again", "Too late."))
    assert all(words in edited for words in ("deliberately", '{"amount": "4.10"}'))
    assert done.steps[-2].arguments == {"amount": Decimal("4.10")}


async def test_a_response_stands_in_for_the_result(agent, ran):
    paused = await agent.run("Refund")
    done = await agent.resume(paused.run_id, {p.id: Respond("2.50") for p in paused.pauses})
    assert (ran, done.results("refund")) == (["log"], [Decimal("2.50")] * 2)


async def test_a_changed_predicate_does_not_release_a_call(agent, ran):
    paused = await agent.run("Refund")
    lax = agent.replace(tools=[each.replace(approval=False) for each in agent.tools])
    assert ((await lax.resume(paused.run_id)).pauses, ran) == (paused.pauses, ["log"])


async def test_a_predicate_that_raises_asks_a_person(agent, ran):
    broken = [agent.tools[0], agent.tools[1].replace(approval=lambda: False)]
    paused = await agent.replace(tools=broken).run("Refund")
    assert (len(paused.pauses), ran, codes(paused)) == (2, ["log"], ["approval_failed"])


async def test_a_policy_outranks_an_approval(agent, ran):
    paused = await agent.run("Refund")
    strict = agent.replace(policy=Policy(deny=["refund"]))
    done = await strict.resume(paused.run_id, {p.id: Approve() for p in paused.pauses})
    assert (done.status, ran, "not allowed" in told(agent)[1]) == ("ok", ["log"], True)


async def test_a_call_whose_tool_has_gone_can_be_rejected_but_not_approved(agent, ran):
    paused = await agent.run("Refund")
    five, nine = (pause.id for pause in paused.pauses)
    without = {"tools": agent.tools[:1]}
    assert (await agent.resume(paused.run_id, **without)).pauses == paused.pauses
    with pytest.raises(UsageError, match="needs the tool refund"):
        await agent.resume(paused.run_id, {five: Approve()}, **without)
    done = await agent.resume(paused.run_id, {five: Reject(), nine: Reject()}, **without)
    assert (done.status, done.pauses, "declined" in told(agent)[1]) == ("ok", [], True)


async def test_answers_are_kept_and_the_rest_stay_pending_when_an_attempt_fails(agent, ran):
    class Flaky(Toolkit):
        down = False

        async def prepare(self):
            if self.down:
                raise ConnectionError("no database")
            return ""

    kit = Flaky(agent.tools)
    agent = agent.replace(tools=kit)
    paused = await agent.run("Refund")
    five, nine = paused.pauses
    kit.down = True
    failed = await agent.resume(paused.run_id, {nine.id: Approve()})
    assert (failed.stop_reason, failed.pauses) == ("toolkit_error", [five])
    assert await agent.pending() == [five]
    kit.down = False
    assert ((await agent.resume(paused.run_id)).pauses, ran) == ([five], ["log", 9])


async def test_an_approval_of_a_deleted_run_does_not_release_another_call(agent, ran, store):
    old = await agent.run("Refund", run_id="order-7")
    await store.delete("order-7")
    dearer = [replace(call, arguments={"amount": 5000}) for call in TURN]
    await agent.run("Refund", run_id="order-7", model=ScriptedModel([dearer]))
    with pytest.raises(UsageError, match="no pause"):
        await agent.resume("order-7", {old.pauses[1].id: Approve()})


async def test_polling_a_paused_run_stores_nothing(agent, store):
    paused = await agent.run("Refund")
    before = await store.read(paused.run_id)
    assert (await agent.resume(paused.run_id)).pauses == paused.pauses
    assert await store.read(paused.run_id) == before


async def test_pending_is_by_agent_and_by_thread(agent):
    first, second = await agent.run("Refund", thread="a"), await agent.run("Refund", thread="b")
    await agent.replace(name="other").run("Refund")
    assert await agent.pending() == first.pauses + second.pauses
    assert await agent.pending("b") == second.pauses


async def test_sub_agents_pause_at_the_top_and_resume_one_without_the_other(agent, ran, store):
    east, west = (agent.replace(name=name).as_tool() for name in ("east", "west"))
    boss = ScriptedModel([[Call("east", {"task": "Go"}), Call("west", {"task": "Go"})], "Both."])
    boss = Agent(boss, tools=[east, west], name="boss", store=store)
    paused = await boss.run("Refund")
    assert [pause.agent for pause in paused.pauses] == ["east", "east", "west", "west"]
    assert {pause.run_id for pause in paused.pauses} == {paused.run_id}

    half = await boss.resume(paused.run_id, {p.id: Approve() for p in paused.pauses[2:]})
    assert (half.pauses, half.answers) == (paused.pauses[:2], {"west": "Done."})
    done = await boss.resume(paused.run_id, {p.id: Reject() for p in half.pauses})
    assert (done.output, ran) == ("Both.", ["log", 5, 9])  # they made the same call to log
    assert (done.usage.turns, len(await store.runs())) == (6, 1)


async def test_a_scoped_tool_runs_only_as_it_was_approved(store):
    seen = []

    @tool(scoped=True, approval=True)
    async def greet(run: Run, name: str) -> str:
        seen.append(name)
        return await run.once(lambda: name)

    calls = [Call("greet", {"name": "Ann"}), Call("greet", {"name": "Bob"})]
    agent = Agent(ScriptedModel([calls, "Done."]), tools=[greet], store=store)
    paused = await agent.run("Greet")
    ann, bob = (pause.id for pause in paused.pauses)
    await agent.resume(paused.run_id, {ann: Reject(), bob: Approve({"name": "Cy"})})
    assert (await agent.resume(paused.run_id)).results("greet") == ["Cy"]
    assert set(seen) == {"Cy"}
