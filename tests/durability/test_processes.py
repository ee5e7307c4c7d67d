"""Real processes: killed, frozen, racing each other, and losing their disk or their server."""

import asyncio
import signal
import textwrap
from collections import Counter
from contextlib import ExitStack

import pytest
from support.scenarios import (
    NESTED_TASK,
    TASK,
    Shop,
    agent_for,
    essence,
    nested_agent,
)
from support.stores import child

from ponder import Approve

pytestmark = pytest.mark.slow

_PRELUDE = """
from ponder import Approve
from support.scenarios import NESTED_TASK, TASK, Shop, agent_for, nested_agent
ledger = {ledger!r}
async def hang():
    print("hanging")
    await asyncio.sleep(300)
"""


@pytest.fixture
def ledger(tmp_path):
    return str(tmp_path / "ledger")


@pytest.fixture
def shop(ledger):
    return Shop(ledger)


@pytest.fixture
def process(ledger):
    """Starts a child that shares the test's shop."""
    with ExitStack() as stack:
        yield lambda body, where: stack.enter_context(
            child(_PRELUDE.format(ledger=ledger) + textwrap.dedent(body), where)
        )


def kill(process):
    assert process.hear() == "hanging"
    process.send_signal(signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL


async def uninterrupted(build, task=TASK):
    shop = Shop()
    agent = build(shop)
    return await shop.finish(agent, await agent.run(task))


@pytest.mark.parametrize(
    ("engine", "hangs_in", "then"),
    [
        ("react", "lookup", ["approval"]),
        ("react", "model", []),
        ("plan", "refund", ["unknown_outcome"]),
        ("code", "log", ["unknown_outcome"]),
    ],
)
async def test_a_killed_run_resumes_at_once(engine, hangs_in, then, where, process, shop, connect):
    body = f"""
        async def during(name):
            if name == {hangs_in!r} and (name != "model" or "refund 7" in shop.effects):
                # A side effect that runs beside the lookup must have its result stored first.
                while name == "lookup" and '"LOGGED-7"' not in str(await agent.store.read("r")):
                    await asyncio.sleep(0.01)
                await hang()
        shop = Shop(ledger, during)
        agent = agent_for({engine!r}, shop, store_at(where, lease_seconds=600))
        await shop.finish(agent, await agent.run(TASK, run_id="r"))
    """
    kill(process(body, where))
    agent, whole = (
        agent_for(engine, shop, connect(where)),
        await uninterrupted(lambda shop: agent_for(engine, shop)),
    )
    outcome = await agent.resume("r")
    assert [pause.kind for pause in outcome.pauses] == then
    assert essence(await shop.finish(agent, outcome)) == essence(whole)
    assert shop.effects == ["log 7", "refund 7"]
    assert shop.model_calls == whole.usage.turns + (hangs_in == "model")


async def test_four_nested_patterns_pause_twice_are_killed_and_report_one_usage(
    where, process, shop, connect
):
    body = """
        async def during(name):
            if name == "refund" and len(shop.effects) == 4:
                await hang()
        shop = Shop(ledger, during)
        agent = nested_agent(shop, store_at(where))
        paused = await agent.run(NESTED_TASK, run_id="r")
        print([(pause.kind, pause.agent, pause.arguments["order"]) for pause in paused.pauses])
        for pause in paused.pauses:
            await agent.resume("r", {pause.id: Approve()})
    """
    doomed = process(body, where)
    assert doomed.hear() == str([("approval", "clerk", 7), ("approval", "clerk", 8)])
    kill(doomed)
    agent = nested_agent(shop, connect(where))
    paused = await agent.resume("r")
    assert [(pause.kind, pause.agent) for pause in paused.pauses] == [("unknown_outcome", "clerk")]
    done = await shop.finish(agent, paused)
    assert essence(done) == essence(await uninterrupted(nested_agent, NESTED_TASK))
    assert shop.effects == ["log 7", "log 8", "refund 7", "refund 8"]
    assert (done.usage.turns, done.usage.total_tokens) == (shop.model_calls, 110 * shop.model_calls)
    turns = {name: usage.turns for name, usage in done.usage.by_agent.items()}
    assert turns == {"desk": 2, "planner": 2, "clerk": shop.model_calls - 4}


async def test_eight_processes_resume_one_approval_and_the_tool_runs_once(
    where, process, shop, connect
):
    body = """
        agent = agent_for("react", Shop(ledger), store_at(where))
        await agent.store.runs()
        print("ready")
        for line in sys.stdin:
            run_id, pause_id = line.split()
            outcome = await agent.resume(run_id, {pause_id: Approve(by=str(os.getpid()))})
            print(outcome.status, *(diagnostic.code for diagnostic in outcome.diagnostics))
    """
    agent, seen = agent_for("react", shop, connect(where)), Counter()
    rivals = [process(body, where) for _ in range(8)]
    assert [rival.hear() for rival in rivals] == ["ready"] * 8
    for order in range(50):
        (pause,) = (await agent.run(f"Handle order {order}.")).pauses
        for rival in rivals:
            print(pause.run_id, pause.id, file=rival.stdin, flush=True)
        heard = Counter(rival.hear() for rival in rivals)
        assert (heard["ok"], shop.effects.count(f"refund {order}")) == (1, 1)
        seen += heard
    assert seen["error busy"] > 0
    assert set(seen) <= {"ok", "error busy", "ok already_answered"}
    assert [rival.finish() for rival in rivals] == [[]] * 8


async def when_free(work):
    async with asyncio.timeout(60):
        while (outcome := await work()).stop_reason == "busy":
            await asyncio.sleep(0.05)
    return outcome


@pytest.mark.parametrize("freezes_in", ["model", "log"])
async def test_a_writer_thawed_after_its_lease_neither_appends_nor_starts_a_tool(
    freezes_in, where, process, shop, connect
):
    body = f"""
        from ponder.stores import session
        async def during(name):
            if name == {freezes_in!r}:
                print("freezing")
                for each in session._sessions:  # between two commits, where it holds no lock
                    each._lock.acquire()
                os.kill(os.getpid(), signal.SIGSTOP)
                for each in session._sessions:
                    each._lock.release()
        agent = agent_for("functions", Shop(ledger, during), store_at(where, lease_seconds=1.5))
        agent = agent.replace(tools=[each.replace(approval=False) for each in agent.tools])
        outcome = await agent.run(TASK, run_id="r")
        print(outcome.stop_reason, type(outcome.exception).__name__)
    """
    frozen, store = process(body, where), connect(where)
    assert frozen.hear() == "freezing"
    agent = agent_for("functions", shop, store)
    done = await shop.finish(agent, await when_free(lambda: agent.resume("r")))
    before = await store.read("r")
    frozen.send_signal(signal.SIGCONT)
    assert frozen.finish() == ["store_error", "LeaseLost"]
    assert (done.status, shop.effects) == ("ok", ["log 7", "refund 7"])
    assert await store.read("r") == before


async def test_another_process_is_refused_the_thread_and_can_cancel_its_run(
    where, process, shop, connect
):
    body = """
        async def during(name):
            if name == "log":
                print("hanging")
                await asyncio.to_thread(input)
            elif shop.effects:
                await asyncio.sleep(300)
        shop = Shop(ledger, during)
        agent = agent_for("react", shop, store_at(where))
        print((await agent.run(TASK, run_id="r", thread="t")).stop_reason)
    """
    busy, agent = process(body, where), agent_for("react", shop, connect(where))
    assert busy.hear() == "hanging"
    assert (await agent.run("Handle order 8.", thread="t")).stop_reason == "busy"
    cancelling = asyncio.create_task(agent.cancel("r"))
    assert not (await asyncio.wait([cancelling], timeout=1.5))[0]
    busy.tell()
    cancelled = await cancelling
    assert (cancelled.stop_reason, cancelled.results("log")) == ("cancelled", ["LOGGED-7"])
    assert (busy.finish(), shop.effects) == (["cancelled"], ["log 7"])
    following = await agent.run("Handle order 8.", thread="t")
    assert (following.status, following.messages[0].content) == ("paused", TASK)


async def test_ctrl_c_in_run_sync_lets_a_side_effect_finish(tmp_path, process, shop, connect):
    body = """
        async def during(name):
            if name == "log":
                print("hanging")
                await asyncio.to_thread(input)
        agent = agent_for("plan", Shop(ledger, during), where)
        agent = agent.replace(tools=[each.replace(approval=False) for each in agent.tools])
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            agent.run_sync(TASK, run_id="r")
        except KeyboardInterrupt:
            print("interrupted")
    """
    running = process(body, tmp_path / "runs.db")
    assert running.hear() == "hanging"
    running.send_signal(signal.SIGINT)
    await asyncio.sleep(1)
    running.tell()
    assert (running.finish(), shop.effects) == (["interrupted"], ["log 7"])
    agent = agent_for("plan", shop, connect(tmp_path / "runs.db"))
    stopped = await agent.run(TASK, run_id="r")
    assert (stopped.stop_reason, stopped.results("log")) == ("cancelled", ["LOGGED-7"])


@pytest.mark.parametrize("fills_in", ["model", "log"])
async def test_a_full_disk_is_an_error_and_the_run_resumes(fills_in, tmp_path, process):
    body = f"""
        import resource
        size, (_, hard) = resource.RLIMIT_FSIZE, resource.getrlimit(resource.RLIMIT_FSIZE)
        full = [0]
        async def during(name):
            if name == {fills_in!r} and full:
                resource.setrlimit(size, (full.pop(), hard))
        shop = Shop(during=during)
        agent = agent_for("react", shop, where)
        failed = await agent.run(TASK)
        print(failed.status, failed.stop_reason, where in failed.error)
        resource.setrlimit(size, (hard, hard))
        paused = await agent.resume(failed.run_id)
        print(paused.pauses[0].kind, (await shop.finish(agent, paused)).status, *shop.effects)
    """
    said = " ".join(process(body, tmp_path / "runs.db").finish())
    assert said == "error store_error True approval ok log 7 refund 7"


async def test_a_run_rides_out_a_crash_of_postgresql(server, connect):
    async def during(name):
        if name == "log":
            await asyncio.to_thread(server.restart, "immediate")

    shop = Shop(during=during)
    agent = agent_for("react", shop, connect(server.new_database(), lease_seconds=600))
    paused = await agent.run(TASK)
    assert [pause.kind for pause in paused.pauses] == ["approval"]
    done = await agent.resume(paused.run_id, {paused.pauses[0].id: Approve()})
    assert (done.status, shop.effects) == ("ok", ["log 7", "refund 7"])


@pytest.mark.parametrize("resumed_by", ["this process", "another"])
async def test_a_result_outlasts_a_longer_outage_of_postgresql(resumed_by, server, connect):
    async def during(name):
        if name == "log":
            await asyncio.to_thread(server.stop)

    shop, url = Shop(during=during), server.new_database()
    agent = agent_for("react", shop, connect(url, retry_seconds=0.2))
    try:
        failed = await agent.run(TASK)
        refused = await agent.resume(failed.run_id)
    finally:
        server.start()
    assert (failed.stop_reason, refused.stop_reason) == ("store_error", "store_error")
    if resumed_by == "another":
        agent = agent.replace(store=connect(url))
        while not (await agent.replay(failed.run_id)).results("log"):
            await asyncio.sleep(0.1)
    paused = await when_free(lambda: agent.resume(failed.run_id))
    assert [pause.kind for pause in paused.pauses] == ["approval"]
    done = await shop.finish(agent, paused)
    assert (done.status, shop.effects) == ("ok", ["log 7", "refund 7"])
