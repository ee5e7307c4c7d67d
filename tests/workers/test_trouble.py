"""Outages, drains, and clients that stop half way."""

import asyncio
import socket

import pytest
from temporalio.client import Client as Temporal

from ponder import AgentFinished, Approve, Call, ModelError, StoreError, tool
from ponder.stores import PostgresStore
from ponder.testing import ScriptedModel
from ponder.workers import Client, TemporalError, Worker


def endings(outcome):
    return [e.stop_reason for e in outcome.trace if isinstance(e, AgentFinished)]


async def asking(run):
    return type(await run.ask_human("Well?", kind="review")).__name__


class Hooked:
    """A store that calls `before` and `after` around each write of records."""

    def __init__(self, store, before=None, after=None):
        self._store, self._before, self._after = store, before, after
        for name in ("request_cancel", "info", "read", "runs", "delete", "close"):
            setattr(self, name, getattr(store, name))

    async def lease(self, name, on_cancel):
        lease = await self._store.lease(name, on_cancel)
        hooks = self

        class Lease:
            check, release = lease.check, lease.release

            async def append(self, *arguments, **options):
                if hooks._before:
                    await hooks._before()
                await lease.append(*arguments, **options)
                if hooks._after:
                    await hooks._after()

        return Lease()


async def test_a_providers_outage_is_waited_out(hire, working):
    client = hire(ScriptedModel([ModelError("down", status=503), ModelError("gone"), "Back"]))
    async with working(client):
        outcome = await client.outcome(await client.submit("Go"))
    assert (outcome.output, endings(outcome)) == ("Back", ["model_error", "model_error", None])


async def test_an_outage_that_lasts_fails_the_run_until_it_is_resumed(hire, working):
    down = ModelError("down", status=429)
    client = hire(ScriptedModel([down, down, down, "Back"]))
    async with working(client, outage_seconds=0.5):
        run_id = await client.submit("Go")
        failed = await client.outcome(run_id)
        assert (failed.error, endings(failed)) == ("down", ["model_error"] * 2)
        await client.resume(run_id)
        assert (await client.outcome(run_id)).output == "Back"


async def test_a_refused_request_is_not_sent_again(hire, working):
    client = hire(ScriptedModel([ModelError("no such key", status=401)]))
    async with working(client):
        outcome = await client.outcome(await client.submit("Go"))
    assert (outcome.error, endings(outcome)) == ("no such key", ["model_error"])


async def test_a_worker_with_the_wrong_agent_fails_the_run_and_loses_nothing(hire, working):
    client = hire(engine=asking)
    run_id = await client.submit("Go")
    async with working(hire(ScriptedModel([]))):
        outcome = await client.outcome(run_id)
    assert outcome.stop_reason == "usage_error"
    assert "the engine 'asking'" in outcome.error
    async with working(client):
        await client.resume(run_id)
        assert (await client.outcome(run_id)).status == "paused"


async def test_a_failing_store_is_tried_again_and_its_words_stay_here(
    hire, working, store, temporal
):
    writes = []

    async def fail():
        writes.append(None)
        if len(writes) in (1, 2, 3):  # once with the attempt's end, once without
            raise StoreError("SECRET")

    client = hire(ScriptedModel(lambda _: "Done"))
    async with working(hire(client.agent.model, store=Hooked(store, before=fail))):
        run_id = await client.submit("Go")
        outcome = await client.outcome(run_id)
        connected = await Temporal.connect(temporal.address)
        workflow = connected.get_workflow_handle(f"ponder.{client.agent.name}/{run_id}")
        await workflow.result()
    assert (outcome.output, endings(outcome)) == ("Done", ["store_error", None])
    history = (await workflow.fetch_history()).to_json()
    assert "StoreError" in history
    assert "SECRET" not in history


async def test_a_drain_lets_a_run_finish(hire, working):
    asked, go = asyncio.Event(), asyncio.Event()

    async def slow(request):
        asked.set()
        await go.wait()
        return "Done"

    client = hire(ScriptedModel(slow))
    async with working(client, drain_seconds=100):
        run_id = await client.submit("Go")
        await asked.wait()
        asyncio.get_running_loop().call_later(0.5, go.set)
    assert endings(await client.outcome(run_id)) == [None]


async def test_a_drain_hands_a_run_back_only_between_side_effects(hire, working):
    began, go, paid = asyncio.Event(), asyncio.Event(), []

    @tool
    async def pay() -> str:
        """Pay."""
        began.set()
        await go.wait()
        paid.append(1)
        return "Paid"

    async def hang(request):
        await asyncio.Event().wait()

    client = hire(ScriptedModel([Call("pay", {}), hang]), tools=[pay])
    async with working(client):
        run_id = await client.submit("Go")
        await began.wait()
        asyncio.get_running_loop().call_later(1, go.set)
    assert (await client.agent.store.info(run_id)).status == "running"
    async with working(hire(ScriptedModel(["Done"]), tools=[pay])):
        outcome = await client.outcome(run_id)
    assert (outcome.output, endings(outcome), paid) == ("Done", ["interrupted", None], [1])


@pytest.mark.parametrize("thread", [None, "t"])
async def test_a_client_that_writes_late_and_then_dies_loses_nothing(
    hire, working, store, temporal, thread
):
    async def die():
        raise asyncio.CancelledError

    client = hire(engine=asking)
    dying = hire(engine=asking, store=Hooked(store, lambda: asyncio.sleep(0.7), die))
    async with working(client):
        with pytest.raises(asyncio.CancelledError):
            await dying.submit("Go", run_id="r", thread=thread)
        (pause,) = (await client.outcome("r")).pauses
        with pytest.raises(asyncio.CancelledError):
            await dying.resume("r", {pause.id: Approve()})
        assert (await client.outcome("r")).output == "Approve"


async def test_a_client_that_dies_before_it_writes_leaves_nothing(hire, working, store, temporal):
    async def die():
        raise asyncio.CancelledError

    client = hire(engine=asking)
    async with working(client):
        with pytest.raises(asyncio.CancelledError):
            await hire(engine=asking, store=Hooked(store, die)).submit("Go", run_id="r")
        connected = await Temporal.connect(temporal.address)
        await connected.get_workflow_handle(f"ponder.{client.agent.name}/r").result()
        assert await store.runs() == []
        await client.submit("Go", run_id="r")
        assert (await client.outcome("r")).status == "paused"


async def test_without_temporal_nothing_is_stored_but_a_cancel(hire, store):
    agent = hire(engine=asking).agent
    (pause,) = (await agent.run("Go", run_id="r", thread="t")).pauses
    before = await store.read("r")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        client = Client(agent, address)
        for call in (
            client.submit("Next", thread="t", on_pending="reject"),
            client.resume("r", {pause.id: Approve()}),
            Worker(agent, address).run(),
        ):
            with pytest.raises(TemporalError, match=f"Temporal at {address}"):
                await call
        assert (len(await store.runs()), await store.read("r")) == (1, before)
        assert (await client.cancel("r")).stop_reason == "cancelled"


async def test_a_lease_that_a_silent_writer_holds_is_waited_for(hire, working, url):
    """As with a worker on another machine, whose death nobody here can see."""
    import psycopg

    client = hire(ScriptedModel(["Done"]), store=PostgresStore(url))
    run_id = await client.submit("Go")
    with psycopg.connect(url, autocommit=True) as db:
        ((expires,),) = db.execute(
            """INSERT INTO ponder_leases (name, token, process, expires)
            VALUES (%s, 'token', '["elsewhere", 1, "", ""]', extract(epoch FROM now()) + 7)
            RETURNING expires""",
            [f"run:{run_id}"],
        )
    async with working(client):
        outcome = await client.outcome(run_id)
    await client.agent.store.close()
    assert outcome.output == "Done"
    assert outcome.trace[0].time >= expires - 0.01
