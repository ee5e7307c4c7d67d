"""`Agent.undo` reverses a run's writes, each once."""

import asyncio
from datetime import timedelta

import pytest
from support.scenarios import TASK, WITHOUT_TOOLS, Mortal, Shop, agent_for
from support.travel import BOOK, CHARGE, EMAIL, SEARCH, UPGRADE, Booking, Travel, statuses

from ponder import (
    Agent,
    Approve,
    Call,
    Policy,
    Reject,
    ToolContext,
    ToolError,
    UnknownOutcome,
    UnknownRun,
    UsageError,
    tool,
)
from ponder.engines import PlanAndExecute, engine_names
from ponder.evals import cases_from
from ponder.evals.saving import save_runs
from ponder.packs import HumanGate, Pack
from ponder.stores import delete, prune
from ponder.testing import Say, ScriptedModel

DONE = ["book Oslo", "charge 90"]
UNDONE = [*DONE, "refund 90", "cancel OSLO"]


async def test_writes_are_undone_latest_first_and_only_once(travel, store):
    agent = travel.agent(store, SEARCH, BOOK, CHARGE)
    run = await agent.run("Book Oslo")
    assert statuses(run) == [("book", "made"), ("charge", "made")]
    asked = len(travel.requests)
    undone = await agent.undo(run.run_id, by="ops")
    assert (undone.status, statuses(undone)) == ("ok", [("book", "undone"), ("charge", "undone")])
    again = await agent.undo(run.run_id)
    assert (again.run_id, again.output) == (undone.run_id, undone.output)
    assert (travel.log[1:], len(travel.requests)) == (UNDONE, asked)
    old = await agent.replay(run.run_id)
    assert (old.output, undone.run_id in old.diagnostics[0].message) == ("Done.", True)
    assert (await agent.replay(undone.run_id)).output == undone.output


async def test_what_has_no_undo_is_named_and_a_later_release_can_add_one(travel, store):
    agent = travel.agent(store, BOOK, EMAIL, CHARGE)
    run_id = (await agent.run("Book Oslo")).run_id
    first = await agent.undo(run_id)
    assert (first.status, first.stop_reason) == ("stopped", "not_all_undone")
    assert [write.reason for write in first.writes] == [None, "The tool has no undo.", None]
    assert (await agent.undo(run_id)).run_id == first.run_id

    apologising = travel.email.replace(undo=lambda text: travel.log.append(f"sorry for {text}"))
    second = await agent.replace(tools=[travel.book, apologising]).undo(run_id)
    assert second.status == "ok"
    assert travel.log[3:] == ["refund 90", "cancel OSLO", "sorry for Booked."]


async def test_a_failure_holds_up_earlier_writes_and_a_refusal_does_not(travel, store):
    agent = travel.agent(store, BOOK, CHARGE)
    run_id = (await agent.run("Book Oslo")).run_id
    travel.failing["refund"] = ConnectionError("down")
    failed = await agent.undo(run_id)
    assert (failed.status, travel.log) == ("stopped", DONE)
    assert "waits" in failed.writes[0].reason
    assert "ConnectionError" in failed.writes[1].reason
    travel.failing["refund"] = ToolError("It has been settled.")
    refused = await agent.undo(run_id)
    assert statuses(refused) == [("book", "undone"), ("charge", "made")]
    assert "It has been settled." in refused.writes[1].reason
    travel.failing.clear()
    assert (await agent.undo(run_id)).status == "ok"
    assert travel.log == [*DONE, "cancel OSLO", "refund 90"]


async def test_an_undo_gets_what_it_names(store):
    seen = []

    def back(arguments, result, nights, ctx):
        seen.append((arguments, result, nights, ctx.deps, ctx.user, ctx.undo_data))

    @tool(undo=back, approval=True)
    def book(city: str, ctx: ToolContext[str], nights: int = 1) -> Booking:
        ctx.undo_data["before"] = b"SECRET"
        return Booking(code="A1")

    model = ScriptedModel([BOOK, "Done."])
    agent = Agent(model, tools=book, store=store)
    run = await agent.run("Go", deps="db", user="ann", run_id="r")
    run = await agent.resume(run.run_id, {run.pauses[0].id: Approve({"city": "Rome"})}, deps="db")
    assert "SECRET" not in repr([run.messages, run.to_dict()])
    with pytest.raises(UsageError, match="deps="):
        await agent.undo("r", user="ann")
    with pytest.raises(UnknownRun):
        await agent.undo(run.run_id, user="bob", deps="db")
    assert (await agent.undo("r", user="ann", deps="db")).user == "ann"
    arguments = {"city": "Rome", "nights": 1}
    assert seen == [(arguments, Booking(code="A1"), 1, "db", "ann", {"before": b"SECRET"})]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"undo": lambda town: None}, "nothing can fill `town`.*city, arguments, result"),
        ({"undo": "cancel"}, "takes a function"),
        ({"writes": False}, "repeatable"),
    ],
)
def test_a_mistake_is_reported_where_the_tool_is_defined(options, said):
    def book(city: str): ...

    with pytest.raises(UsageError, match=said):
        tool(book, **options)


async def test_a_repeatable_write_is_undone_too(travel, store):
    tools = [
        travel.charge.replace(repeatable=True),
        travel.email.replace(repeatable=True, writes=True),
    ]
    agent = travel.agent(store, CHARGE, EMAIL, tools=tools)
    undone = await agent.undo((await agent.run("Go")).run_id)
    assert statuses(undone) == [("charge", "undone"), ("email", "made")]


@pytest.mark.parametrize("error", [UnknownOutcome("No reply."), None])
async def test_a_repeatable_write_that_gave_no_answer_is_named(travel, store, error):
    @tool(repeatable=True, writes=True, timeout=60 if error else 0.001)
    async def pay() -> None:
        if error:
            raise error
        await asyncio.Event().wait()

    agent = travel.agent(store, Call("pay"), tools=[pay])
    assert statuses(await agent.undo((await agent.run("Go")).run_id)) == [("pay", "unknown")]


async def test_calls_that_failed_or_never_ran_are_not_undone(travel, store):
    travel.failing["charge"] = ToolError("Declined.")
    agent = travel.agent(store, BOOK, CHARGE, UPGRADE)
    paused = await agent.run("Go")
    assert statuses(await agent.undo(paused.run_id)) == [("book", "undone")]
    assert await agent.pending() == []
    late = await agent.resume(paused.run_id, {paused.pauses[0].id: Approve()})
    assert (late.stop_reason, travel.log) == ("cancelled", ["book Oslo", "cancel OSLO"])
    with pytest.raises(UsageError, match="was undone"):
        await agent.resume(paused.run_id)


async def test_what_may_or_may_not_have_happened_is_named_and_left(travel, store):
    agent = travel.agent(store, BOOK, CHARGE)
    travel.failing = {"charge": UnknownOutcome("Timed out."), "cancel": UnknownOutcome("Again.")}
    run_id = (await agent.run("Go")).run_id
    asking = await agent.undo(run_id)
    assert [(pause.kind, pause.tool) for pause in asking.pauses] == [
        ("unknown_outcome", "undo_book")
    ]
    assert (await agent.undo(run_id)).pauses == asking.pauses == await agent.pending()
    await agent.resume(asking.run_id, {asking.pauses[0].id: Reject()})
    travel.failing.clear()
    assert statuses(await agent.undo(run_id)) == [("book", "unknown"), ("charge", "unknown")]
    assert travel.log == ["book Oslo"]


async def test_a_result_that_a_hook_withheld_is_not_made_up(travel, store):
    async def withhold(ctx, call, proceed):
        await proceed(call)
        raise ToolError("No.")

    agent = travel.agent(store, BOOK, CHARGE).use(Pack("secrecy", around_call=withhold))
    undone = await agent.undo((await agent.run("Go")).run_id)
    assert statuses(undone) == [("book", "made"), ("charge", "undone")]
    assert "result" in undone.writes[0].reason


async def test_gates_policies_and_output_types_are_not_in_the_way(travel, store):
    model = ScriptedModel([BOOK, Say({"code": "A"})])
    agent = Agent(model, tools=travel.tools, store=store, output=Booking)
    run_id = (await agent.run("Go")).run_id
    strict = agent.replace(policy=Policy(allow=["search"])).use(HumanGate())
    outputs = [(await strict.undo(run_id)).output for _ in range(2)]
    assert outputs == ["Writes undone: 1 of 1."] * 2


@pytest.mark.parametrize("engine", sorted({*engine_names()} - WITHOUT_TOOLS))
async def test_in_every_engine(engine, store):
    shop, reversed_ = Shop(), []
    shop.tools[1:] = [
        each.replace(undo=lambda order, result: reversed_.append(result)) for each in shop.tools[1:]
    ]
    agent = agent_for(engine, shop, store)
    run = await shop.finish(agent, await agent.run(TASK))
    assert (await agent.undo(run.run_id)).status == "ok"
    assert sorted(reversed_) == ["LOGGED-7", "REFUNDED-7"]


async def test_sub_agents_have_their_own_undo_for_a_tool_of_one_name(store):
    log = []

    def clerk(name):
        saving = tool(lambda: "saved", name="save", on_repeat="run", undo=lambda: log.append(name))
        return Agent(ScriptedModel([Call("save"), "Done."]), tools=saving)

    async def engine(run):  # nothing but a replay finds these two
        return [(await run.delegate(clerk(name))).output for name in "ab"]

    agent = Agent(engine=engine, store=store)
    assert (await agent.undo((await agent.run("Go")).run_id)).status == "ok"
    assert log == ["b", "a"]


async def test_writes_are_undone_by_code_that_could_not_resume_the_run(travel, store):
    desk = Agent(name="desk", tools=travel.tools)
    calls = [Call("desk", {"task": "Go"}), BOOK, "Booked.", "Done."]
    agent = Agent(ScriptedModel(calls), tools=desk.as_tool(), store=store)
    run_id = (await agent.run("Go")).run_id
    assert statuses(await agent.replace(engine="plan").undo(run_id)) == [("book", "undone")]


async def test_the_thread_learns_of_it_and_the_person_sees_no_machinery(travel, store):
    agent = travel.agent(store, BOOK, EMAIL)
    first = await agent.run("Book Oslo", thread="t")
    waiting = await travel.agent(store, UPGRADE).run("And a suite", thread="t")
    await agent.undo(first.run_id)
    assert await agent.pending() == waiting.pauses
    await travel.agent(store).run("Is it booked?", thread="t", on_pending="keep")
    assert 'no longer have any effect:\n- book({"city": "Oslo"})' in travel.told
    assert 'could not be undone:\n- email({"text": "Booked."})' in travel.told
    said = [entry.text for entry in await agent.transcript("t")]
    assert said == ["Book Oslo", "Done.", "And a suite", "Is it booked?", "Done."]


async def test_a_fork_undoes_only_what_it_did_itself(travel, store):
    agent = travel.agent(store, BOOK, CHARGE)
    run = await agent.run("Go")
    fork = await agent.fork(run.run_id, next(s for s in run.steps if s.tool == "charge"))
    undone = await agent.undo(fork.run_id)
    assert statuses(undone) == [("book", "made"), ("charge", "undone")]
    assert "original run" in undone.writes[0].reason
    for again in (agent.undo(undone.run_id), agent.fork(undone.run_id, 0)):
        with pytest.raises(UsageError, match="undo"):
            await again


async def test_a_run_that_is_going_is_not_undone(travel, store):
    outcomes = []

    @tool
    async def meddle() -> None:
        outcomes.append(await agent.undo("r"))

    agent = travel.agent(store, BOOK, Call("meddle"), tools=[travel.book, meddle])
    assert (await agent.run("Go", run_id="r")).status == "ok"
    assert (outcomes[0].stop_reason, travel.log) == ("busy", ["book Oslo"])


async def test_an_undo_stays_for_as_long_as_its_run(travel, store):
    agent = travel.agent(store, BOOK)
    await agent.run("Go", run_id="r", thread="t")
    await travel.agent(store, UPGRADE).run("More", thread="t")
    undo_id = (await agent.undo("r")).run_id
    await travel.agent(store).run("Hello", thread="t", on_pending="keep")
    assert await prune(store, timedelta(0)) == []
    with pytest.raises(UsageError, match="Delete that run first"):
        await delete(store, undo_id)
    assert [await delete(store, each) for each in ("r", undo_id)] == [["r"], [undo_id]]


@pytest.mark.parametrize("thread", [None, "t"])
async def test_many_at_once_undo_each_write_once(travel, any_store, thread):
    agent = travel.agent(any_store, BOOK, CHARGE)
    run_id = (await agent.run("Go", thread=thread)).run_id

    async def insist(delay):
        for _ in range(delay):
            await asyncio.sleep(0)
        while (outcome := await agent.undo(run_id)).stop_reason == "busy":
            await asyncio.sleep(0.001 * delay)
        return outcome.run_id, outcome.status

    assert {*await asyncio.gather(*map(insist, range(8)))} == {(f"{run_id}.undo", "ok")}
    assert travel.log == UNDONE


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize("last", [SEARCH, UPGRADE], ids=["ended", "paused"])
async def test_a_crash_at_any_position_leaves_each_done_once_or_asked_about(
    any_store, threaded, last
):
    asked = 0
    for position in range(100):
        travel, name = Travel(), f"cut-{position}"
        agent = travel.agent(any_store, BOOK, CHARGE, last)
        await agent.run("Go", run_id=name, thread=name if threaded else None)
        died = await agent.replace(store=Mortal(any_store, position)).undo(name)
        outcome = await agent.undo(name)
        asked += len(outcome.pauses)
        if outcome.pauses:
            outcome = await agent.resume(outcome.run_id, travel.answers(outcome))
        assert (outcome.status, outcome.run_id) == ("ok", f"{name}.undo"), position
        assert [line for line in travel.log if line != "search Oslo"] == UNDONE, position
        if died.status == "ok":
            break
    assert (asked, 8 < position < 99) == (2, True)


# In the run itself


def planner(travel, store, **options):
    steps = [
        {"id": "1", "description": "Book", "tool": "book", "arguments": BOOK.arguments},
        {"id": "2", "description": "Tell", "tool": "email", "arguments": EMAIL.arguments},
        {"id": "3", "description": "Pay", "tool": "charge", "arguments": CHARGE.arguments},
    ]

    def reply(request):
        travel.requests.append(request)
        return "Sorry." if "results alone" in travel.told else Say({"steps": steps})

    engine = PlanAndExecute(parallel=False, replan_on_failure=False, **options)
    return Agent(ScriptedModel(reply), engine=engine, tools=travel.tools, store=store)


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("asked", [False, True])
async def test_a_plan_is_undone_only_if_it_fails_and_asks_for_that(travel, store, fails, asked):
    travel.failing["charge"] = ToolError("Declined.") if fails else None
    await planner(travel, store, undo_on_failure=asked).run("Go")
    assert ("cancel OSLO" in travel.log) == (fails and asked)


async def test_a_failed_plan_is_undone_once_wherever_it_crashes(store):
    for position in range(1, 100):
        travel, name = Travel(), f"cut-{position}"
        travel.failing["charge"] = ToolError("Declined.")
        agent = planner(travel, store, undo_on_failure=True)
        died = await agent.replace(store=Mortal(store, position)).run("Go", run_id=name)
        outcome = await agent.resume(name)
        if outcome.pauses and outcome.pauses[0].tool != "undo_book":
            continue
        outcome = await agent.resume(name, travel.answers(outcome))
        assert (outcome.stop_reason, outcome.output) == ("step_failed", "Sorry.")
        assert statuses(outcome) == [("book", "undone"), ("email", "made")]
        assert "not_undone" in [each.code for each in outcome.diagnostics]
        assert 'book({"city": "Oslo"}) was undone' in travel.told
        assert statuses(await agent.undo(name)) == [("email", "made")]
        assert travel.log == ["book Oslo", "email", "cancel OSLO"], position
        if died.stop_reason != "store_error":
            break
    assert 20 < position < 99


async def test_an_engine_undoes_its_own_work_and_can_then_do_it_again(travel, store):
    async def attempt(run):
        await run.act([BOOK])
        return [write.status for write in await run.undo()]

    async def engine(run):
        await run.act([CHARGE])
        (undone,) = await run.gather(attempt)
        await run.act([BOOK])
        await run.ask_human("Fine?", kind="review")
        return undone

    agent = Agent(engine=engine, tools=travel.tools, store=store)
    paused = await agent.run("Go")
    assert (await agent.resume(paused.run_id, {paused.pauses[0].id: Approve()})).output == [
        "undone"
    ]
    assert travel.log == ["charge 90", "book Oslo", "cancel OSLO", "book Oslo"]


async def test_an_undone_run_is_saved_neither_as_a_case_nor_as_a_test(travel, store, tmp_path):
    agent = travel.agent(store, BOOK)
    for task in ("Right", "Wrong"):
        await agent.run(task, run_id=task)
    await agent.undo("Wrong")
    assert [case.task for case in await cases_from(agent)] == ["Right"]
    assert [run.run_id for run in await save_runs(agent, store, tmp_path / "runs")] == ["Right"]
