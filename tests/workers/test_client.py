"""What a client can do, with a worker in the same process."""

import asyncio
import time
from decimal import Decimal

import pytest
from pydantic import BaseModel
from temporalio.client import Client as Temporal
from temporalio.client import WorkflowExecutionStatus

from ponder import (
    Agent,
    AgentStarted,
    Approve,
    Call,
    Limits,
    Outcome,
    PauseAnswered,
    Reject,
    Respond,
    Step,
    StoreError,
    ToolContext,
    UnknownRun,
    UsageError,
    tool,
)
from ponder.testing import ScriptedModel
from ponder.workers import Client, TemporalError, Worker


class Total(BaseModel):
    amount: Decimal


@tool(approval=True)
def refund(ctx: ToolContext[list], amount: int) -> str:
    """Refund an order."""
    ctx.deps.append(amount)
    return f"Refunded {amount}."


def refunding(request):
    last = request.messages[-1]
    return last.content if last.role == "tool" else Call("refund", {"amount": 90})


def echo(request):
    return "+".join(m.content for m in request.messages if m.role == "user")


async def workflow_of(temporal, client, run_id):
    connected = await Temporal.connect(temporal.address)
    return connected.get_workflow_handle(f"ponder.{client.agent.name}/{run_id}")


async def until_closed(workflow):
    while (await workflow.describe()).status != WorkflowExecutionStatus.COMPLETED:
        await asyncio.sleep(0.05)


async def test_a_run_has_the_events_and_the_typed_outcome_that_it_has_alone(hire, working):
    @tool
    def price() -> Decimal:
        """The price."""
        return Decimal("1.10")

    def reply(request):
        return {"amount": "1.10"} if request.messages[-1].role == "tool" else Call("price", {})

    heard = []
    client = hire(ScriptedModel(reply), tools=[price], output=Total, on_event=heard.append)
    run_id = await client.submit("Add it up", context="In euros", documents=["A menu"])
    async with working(client):
        *events, outcome = [event async for event in client.follow(run_id)]
    assert (outcome.status, outcome.output) == ("ok", Total(amount=Decimal("1.10")))
    assert outcome.results("price") == [Decimal("1.10")]
    assert "In euros" in outcome.model_calls[0].request.messages[0].content
    assert "A menu" in outcome.model_calls[0].request.messages[0].content
    assert isinstance(heard[0], AgentStarted)
    assert heard[-1].output == outcome.output

    alone = await client.agent.run("Add it up")
    assert [(type(e), e.key) for e in events] == [(type(e), e.key) for e in alone.trace]


async def test_a_pause_holds_no_workflow_and_is_answered_once(hire, working, temporal):
    paid, client = [], hire(ScriptedModel(refunding), tools=[refund])
    async with working(client, deps=paid):
        run_id = await client.submit("Refund")
        (pause,) = (await client.outcome(run_id)).pauses
        assert await client.pending() == [pause]
        await until_closed(await workflow_of(temporal, client, run_id))

        with pytest.raises(UsageError, match="its pause stays open"):
            await client.resume(run_id, {pause.id: Approve({"amount": "many"})})
        answers = [{pause.id: Approve({"amount": 40}, by="ops")}] * 4
        receipts = await asyncio.gather(*(client.resume(run_id, each) for each in answers))
        (first,) = [receipt for receipt in receipts if not receipt.diagnostics]
        events = [event async for event in client.follow(run_id, first.position)]
        late = await client.resume(run_id, {pause.id: Reject()})

    assert [type(event) for event in events[:2]] == [PauseAnswered, AgentStarted]
    assert (events[-1].status, paid) == ("ok", [40])
    assert [each.code for each in late.diagnostics] == ["already_answered"]


async def test_only_ids_reach_temporal(hire, working, temporal):
    async def engine(run):
        answer = await run.ask_human("SECRET question")
        await run.sleep(0.1)
        return f"{answer.value} output"

    client = hire(engine=engine)
    async with working(client):
        run_id = await client.submit("SECRET task", thread="SECRET thread", context="SECRET")
        (pause,) = (await client.outcome(run_id)).pauses
        await client.resume(run_id, {pause.id: Respond("SECRET", by="SECRET")})
        assert (await client.outcome(run_id, past_pauses=True)).output == "SECRET output"
        workflow = await workflow_of(temporal, client, run_id)
        await until_closed(workflow)

    connected, found = await Temporal.connect(temporal.address), []
    async with asyncio.timeout(60):
        while len(found) < 2:  # the listing lags
            await asyncio.sleep(0.1)
            found = [each async for each in connected.list_workflows(f"WorkflowId='{workflow.id}'")]
    for each in found:
        history = await connected.get_workflow_handle(each.id, run_id=each.run_id).fetch_history()
        sent = b"".join(event.SerializeToString() for event in history.events)
        assert run_id.encode() in sent
        assert b"SECRET" not in sent


async def test_sleeps_and_deadlines_wake_by_themselves(hire, working):
    async def engine(run):
        began = await run.once(time.time)
        await run.sleep(0.5)
        size = await run.ask_human("Which size?", timeout=0.5, default=Respond("S"))
        return f"{size.value} {await run.once(time.time) - began >= 1}"

    client = hire(engine=engine)
    async with working(client):
        events = [e async for e in client.follow(await client.submit("Go"), past_pauses=True)]
    assert events[-1].output == "S True"
    assert [e.pause.kind for e in events if isinstance(e, PauseAnswered)] == ["wait", "question"]


async def test_a_sleeping_run_takes_no_place_and_can_be_woken_or_cancelled(hire, working, temporal):
    async def engine(run):
        await run.sleep(1e10)
        return "Awake"

    client = hire(engine=engine)
    async with working(client, concurrency=1):
        woken, cancelled = await client.submit("One"), await client.submit("Two")
        (pause,) = (await client.outcome(woken)).pauses
        assert (await client.outcome(cancelled)).status == "paused"
        await client.resume(woken, {pause.id: Approve()})
        assert (await client.outcome(woken)).output == "Awake"
        assert (await client.cancel(cancelled)).stop_reason == "cancelled"
        await until_closed(await workflow_of(temporal, client, cancelled))
    assert (await client.outcome(cancelled)).stop_reason == "cancelled"


async def test_a_run_is_cancelled_while_queued_or_going_and_stays_so(hire, working, temporal):
    asked = asyncio.Event()

    async def hang(request):
        asked.set()
        await asyncio.Event().wait()

    client = hire(ScriptedModel(hang))
    queued = await client.submit("One")
    assert (await client.cancel(queued, by="ops")).stop_reason == "cancelled"
    async with working(client):
        going = await client.submit("Two")
        await asked.wait()
        assert (await client.cancel(going)).stop_reason == "cancelled"
        for run_id in (queued, going):
            await until_closed(await workflow_of(temporal, client, run_id))
            assert (await client.outcome(run_id)).stop_reason == "cancelled"
    assert len(client.agent.model.requests) == 1


async def test_an_id_that_is_sent_twice_is_one_run(hire, working):
    client = hire(ScriptedModel(echo))
    async with working(client):
        ids = await asyncio.gather(*(client.submit("A", run_id="r", thread="t") for _ in range(4)))
        assert (await client.outcome("r")).output == "A"
        assert await client.submit("A", run_id="r", thread="t") == "r"
        with pytest.raises(UsageError, match="another task"):
            await client.submit("B", run_id="r", thread="t")
        assert (await client.outcome("r")).output == "A"
    assert (ids, len(client.agent.model.requests)) == (["r"] * 4, 1)


async def test_a_thread_takes_one_run_at_a_time_and_loses_none(hire, working):
    client = hire(ScriptedModel(echo))
    first = await client.submit("A", thread="t")
    with pytest.raises(StoreError, match=f"busy with run {first}"):
        await client.submit("B", thread="t")
    assert (await client.agent.run("B", thread="t")).stop_reason == "busy"
    async with working(client):
        assert (await client.outcome(first)).output == "A"
        assert (await client.outcome(await client.submit("B", thread="t"))).output == "A+B"


async def test_a_paused_thread_gives_way_only_when_told_to(hire, working):
    client = hire(ScriptedModel(refunding), tools=[refund])
    async with working(client, deps=[]):
        first = await client.submit("Refund", thread="t")
        (pause,) = (await client.outcome(first)).pauses
        with pytest.raises(StoreError, match="is waiting on run"):
            await client.submit("Again", thread="t")
        second = await client.submit("Again", thread="t", on_pending="reject")
        assert (await client.outcome(second)).status == "paused"
        assert (await client.resume(first, {pause.id: Approve()})).diagnostics
        assert (await client.outcome(first)).stop_reason == "cancelled"
        with pytest.raises(UsageError, match="moved on"):
            await client.resume(first)


async def test_limits_reach_the_worker_and_do_not_count_the_queue(hire, working):
    async def engine(run):
        return "".join([(await run.ask(run.chat())).answer for _ in range(3)])

    client = hire(ScriptedModel(lambda _: "x"), engine=engine)
    began = time.time()
    run_id = await client.submit("Go", limits=Limits(turns=1))
    await asyncio.sleep(0.5)
    async with working(client):
        stopped = await client.outcome(run_id)
        assert stopped.stop_reason == "turns"
        assert stopped.seconds < time.time() - began - 0.49
        await client.resume(run_id, limits=Limits(turns=9))
        assert (await client.outcome(run_id)).output == "xxx"


async def test_a_strict_run_is_strict_on_the_worker(hire, working):
    client = hire(ScriptedModel(lambda _: Call("refund", {"amount": "many"})), tools=[refund])
    async with working(client):
        outcome = await client.outcome(await client.submit("Go", strict=True))
    assert outcome.stop_reason == "invalid_call"


async def test_namespaces_and_task_queues_keep_workers_apart(hire, working, temporal, monkeypatch):
    usual = hire(ScriptedModel(echo))
    elsewhere = Client(usual.agent, temporal.address, namespace="other")
    strays = [await usual.submit("A"), await elsewhere.submit("B")]
    own = await Temporal.connect(temporal.address, namespace="other")
    chosen = Client(usual.agent, own, task_queue="urgent")
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "other")
    async with working(usual, task_queue="urgent"):
        assert (await chosen.outcome(await chosen.submit("C"))).output == "C"
    assert [(await usual.agent.store.info(each)).status for each in strays] == ["running"] * 2


async def test_tls_is_taken_from_temporals_own_variables(hire, monkeypatch):
    monkeypatch.setenv("TEMPORAL_API_KEY", "hush-hush")  # which implies TLS; the server has none
    with pytest.raises(TemporalError, match="failed") as caught:
        await hire().submit("Go")
    assert "hush" not in str(caught.value)
    monkeypatch.setenv("TEMPORAL_TLS", "false")
    assert await hire().submit("Go")


async def test_following_ends_when_the_run_is_deleted(hire):
    client = hire()
    run_id = await client.submit("Go")
    waiting = asyncio.create_task(client.outcome(run_id))
    await asyncio.sleep(0.1)
    await client.agent.store.delete(run_id)
    with pytest.raises(UnknownRun):
        await waiting


async def test_following_goes_on_from_any_position(hire):
    client = hire(ScriptedModel(echo))
    outcome = await client.agent.run("A", run_id="r")
    positions = range(len(await client.agent.store.read("r")) + 1)
    tails = [[event async for event in client.follow("r", at)][:-1] for at in positions]
    assert (tails[0], tails[-1]) == (outcome.trace, [])
    assert all(tail == outcome.trace[len(outcome.trace) - len(tail) :] for tail in tails)
    assert [len(tail) for tail in tails] == sorted(map(len, tails), reverse=True)
    (last,) = [event async for event in client.follow("r", 10**6)]
    assert isinstance(last, Outcome)
    assert isinstance(last.trace[-2], Step)


async def test_mistakes_are_named(hire, store):
    client, agent = hire(), Agent(store=store)
    for mistake, named in [
        (lambda: Client(Agent(), "127.0.0.1:1"), "can't be in memory"),
        (lambda: Client(agent, "http://127.0.0.1:1"), "HOST:PORT"),
        (lambda: Client(agent, "127.0.0.1:1", task_queue=""), "can't be empty"),
        (lambda: Worker(agent, "127.0.0.1:1", concurrency=0), "concurrency="),
        (lambda: Worker(agent, "127.0.0.1:1", drain_seconds=float("nan")), "drain_seconds="),
        (lambda: Worker(agent, "127.0.0.1:1", outage_seconds=-1), "outage_seconds="),
    ]:
        with pytest.raises(UsageError, match=named):
            mistake()
    for call, named in [
        (client.submit(" "), "empty"),
        (client.submit("Go", run_id=""), "run id"),
        (client.submit("Go", run_id="x" * 2000), "run id"),
        (client.submit("Go", limits=3), "limits="),
        (client.submit("Go", on_pending="wait"), "on_pending"),
        (client.resume("gone"), "no run"),
        (client.outcome("gone"), "no run"),
        (anext(client.follow("gone")), "no run"),
    ]:
        with pytest.raises(UsageError, match=named):
            await call
    assert await store.runs() == []
