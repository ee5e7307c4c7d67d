import asyncio
import json
import threading
import time

import aiohttp
import pytest

from ponder import Agent, Call, Limits, Message, ModelError, Respond, stores, tool
from ponder.core.model import Completion, Profile
from ponder.engines import ReAct
from ponder.packs import Pack
from ponder.testing import Say, ScriptedModel

pytestmark = pytest.mark.slow


class Gate(threading.Event):
    async def passed(self):
        while not self.is_set():
            await asyncio.sleep(0.01)


class Hesitant:
    """Writes half of its reply, and the rest when it is told to."""

    name = "hesitant"

    def __init__(self):
        self.begun, self.gate = threading.Event(), Gate()

    async def profile(self):
        return Profile()

    async def complete(self, request, on_delta=None):
        on_delta("text", "One ")
        self.begun.set()
        await self.gate.passed()
        on_delta("text", "two")
        return Completion(Message("assistant", "One two"))


@tool(repeatable=True)
async def count(n: int) -> int:
    """Count on."""
    return n + 1


@tool(approval=True)
def refund() -> str:
    """Refund."""
    return "refunded"


def counter(steps, gate=None, **options):
    async def first(_):
        await gate.passed()
        return Call("count", {"n": 0})

    calls = [Say(calls=[Call("count", {"n": n})], thought=f"Step {n}") for n in range(steps)]
    script = [first if gate else calls[0], *calls[1:], "Done"]
    engine, limits = ReAct(max_steps=steps + 1), Limits()
    return Agent(ScriptedModel(script), tools=[count], engine=engine, limits=limits, **options)


def stored(frames):
    return [data for _, data in frames if "id" in data]


def draft(frames):
    text = ""
    for name, data in frames:
        text = "" if name == "restart" else text + data["text"] if name == "text_delta" else text
    return text


def up_to(frames, wanted):
    seen = []
    for frame in frames:
        seen.append(frame)
        if frame[0] == wanted:
            return seen
    raise AssertionError(f"No {wanted} came after {seen}")


def test_text_comes_as_it_is_written_and_survives_a_dropped_connection(serve):
    model = Hesitant()
    api = serve(Agent(model))
    run = api.start(wait=False)
    assert model.begun.wait(60)
    frames = api.frames(run)
    before = up_to(frames, "text_delta")
    assert draft(before).strip() == "One"
    frames.close()

    frames = api.frames(run, last=stored(before)[-1]["id"])
    after = up_to(frames, "text_delta")
    model.gate.set()
    after += frames
    assert draft(before + after) == "One two"
    assert stored(before + after) == api.events(run)
    assert (after[-1][0], after[-1][1]["output"]) == ("run", "One two")


def test_deltas_come_after_earlier_steps_and_before_their_own_call(serve, tmp_path):
    gate = Gate()
    api = serve(counter(30, gate, store=tmp_path / "runs.db"))
    frames = api.frames(api.start(wait=False))
    up_to(frames, "run")
    gate.set()
    written, calls = {}, 0
    for name, data in frames:
        if name == "text_delta":
            written[data["key"]] = written.get(data["key"], "") + data["text"]
            assert len(written) == 1
        elif name == "model_call":
            assert written.pop(data["key"], "") == data["message"]["content"]
            calls += 1
    assert (written, calls) == ({}, 31)


def test_a_stream_picks_up_after_any_event(serve):
    api = serve(counter(2))
    run = api.start()
    events = api.events(run)
    for seen, event in enumerate(events, 1):
        assert stored(api.frames(run, last=event["id"])) == events[seen:]
    assert stored(api.frames(run, after=events[2]["id"])) == events[3:]
    reply = api.get(f"runs/{run['run_id']}/stream", headers={"Last-Event-ID": "x"})
    assert reply.status_code == 422


def test_ids_hold_when_a_stopped_run_is_resumed(serve):
    model = ScriptedModel([Call("count", {"n": 1}), "So far", "All of it"])
    agent = Agent(model, tools=[count], limits=Limits(turns=1))
    api = serve(agent)
    run = api.start()
    before = api.events(run)
    assert (run["status"], before[-2]["content"]) == ("stopped", "So far")
    agent.resume_sync(run["run_id"], limits=Limits(turns=5))
    later = stored(api.frames(run, last=before[-1]["id"]))
    assert before[:-2] + before[-1:] + later == api.events(run)


def test_a_stream_ends_at_a_pause_unless_it_follows(serve):
    api = serve(Agent(ScriptedModel([Call("refund"), ModelError("Down"), "Done"]), tools=[refund]))
    run = api.start()
    assert list(api.frames(run))[-1] == ("run", run)
    frames = api.frames(run, follow=True)
    seen = up_to(frames, "run")
    api.answer(run, answer="approve")
    while seen[-1][1].get("status") != "error" or seen[-1][0] != "run":
        seen += up_to(frames, "run")
    api.accepted(f"runs/{run['run_id']}/resume", {})
    seen += frames
    assert (seen[-1][1]["status"], stored(seen)) == ("ok", api.events(run))


async def test_a_viewer_follows_a_run_that_someone_else_drives(serve, tmp_path):
    gate, path = Gate(), tmp_path / "runs.db"
    agent, api, run = counter(3, gate, store=path), serve(store=path), {"run_id": "theirs"}
    driving = asyncio.create_task(agent.run("Go", run_id="theirs"))
    while not await agent.store.info("theirs"):
        await asyncio.sleep(0.01)
    frames = api.frames(run)
    seen = await asyncio.to_thread(up_to, frames, "run")
    gate.set()
    seen += await asyncio.to_thread(list, frames)
    assert len(stored(seen)) == len((await driving).trace)
    assert stored(seen) == api.events(run)


async def test_a_stream_says_when_its_run_is_deleted(serve):
    agent = Agent(ScriptedModel([Call("refund")]), tools=[refund])
    run, api = await agent.run("Go"), serve(store=agent.store)
    frames = api.frames({"run_id": run.run_id}, follow=True)
    up_to(frames, "run")
    await stores.delete(agent.store, run.run_id)
    [(name, data)] = frames
    assert (name, data) == ("error", {"detail": f"The store has no run {run.run_id!r}."})


async def follow(session, url, drop_every=None, connected=lambda: None):
    """The ids that a client gets, if it hangs up after every so many events and comes back."""
    ids = []
    while True:
        async with session.get(url, headers={"Last-Event-ID": str([0, *ids][-1])}) as reply:
            async for line in reply.content:
                if line.startswith(b"id: "):
                    ids.append(int(line[4:]))
                    if drop_every and len(ids) % drop_every == 0:
                        break
                elif line == b"event: run\n":
                    if json.loads((await reply.content.readline())[6:])["status"] == "ok":
                        return ids
                    connected()


@pytest.mark.parametrize("runs", [1, 200])
async def test_200_clients_stream_at_once_and_lose_nothing(serve, tmp_path, runs):
    gate, waiting, steps = Gate(), set(), 20 if runs == 1 else 2

    async def reply(request):
        await gate.passed()
        done = sum(message.role == "tool" for message in request.messages)
        return Say(calls=[Call("count", {"n": done})], thought="On") if done < steps else "Done"

    def connected(client):
        waiting.add(client)
        if len(waiting) == 200:
            gate.set()

    api = serve(counter(steps, store=tmp_path / "runs.db").replace(model=ScriptedModel(reply)))
    started = [api.start(wait=False) for _ in range(runs)] * (200 // runs)
    connector = aiohttp.TCPConnector(limit=0)
    headers = {"Authorization": api.headers["Authorization"]}
    async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
        urls = [f"{api.url}/api/runs/{run['run_id']}/stream" for run in started]
        clients = (
            follow(session, url, n % 2 and 3 + n % 30, lambda n=n: connected(n))
            for n, url in enumerate(urls)
        )
        seen = await asyncio.gather(*clients)
    expected = {run["run_id"]: [e["id"] for e in api.events(run)] for run in started[:runs]}
    assert seen == [expected[run["run_id"]] for run in started]
    assert {len(ids) for ids in seen} == {4 * steps + 4}


def test_a_run_of_2000_steps_is_all_there(serve):
    agent = counter(2000)
    outcome = agent.run_sync("Go", run_id="long")
    api, run = serve(store=agent.store), {"run_id": "long"}
    *frames, (_, summary) = api.frames(run)
    results = [data["result"] for _, data in frames if data.get("type") == "tool_result"]
    assert (results, summary["usage"]["turns"]) == (list(range(1, 2001)), 2001)
    assert len(frames) == len(outcome.trace)
    last = [data["id"] for name, data in frames if name == "model_call"][-1]
    assert len(api.read(f"runs/long/events/{last}/request")["messages"]) > 4000


async def napper(run):
    await run.sleep(0.3)
    answer = await run.ask_human("Ship it?", timeout=0.3, default=Respond("nobody said"))
    return answer.value


def test_sleeps_and_deadlines_wake(serve):
    api = serve(Agent(engine=napper))
    assert api.until(api.start(wait=False), "ok")["output"] == "nobody said"


def test_so_do_those_of_runs_from_before_the_start_and_from_other_processes(serve):
    agent = Agent(engine=napper)
    earlier, cancelled = agent.run_sync("Go"), agent.run_sync("Go")
    asyncio.run(agent.cancel(cancelled.run_id))
    foreign = agent.replace(name="other").run_sync("Go")
    api = serve(agent)
    for outcome in (earlier, agent.run_sync("Go")):
        assert api.until({"run_id": outcome.run_id}, "ok")["output"] == "nobody said"
    assert api.read(f"runs/{cancelled.run_id}")["stop_reason"] == "cancelled"
    assert api.read(f"runs/{foreign.run_id}")["pauses"][0]["kind"] == "wait"


def test_a_run_that_needs_what_the_server_lacks_is_left_for_its_owner(serve, caplog):
    agent = Agent(engine=napper)
    theirs = agent.run_sync("Go", deps="theirs")
    api, deadline = serve(agent), time.monotonic() + 60
    while "needs deps=" not in caplog.text:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert api.read(f"runs/{theirs.run_id}")["stop_reason"] is None
    assert agent.resume_sync(theirs.run_id, deps="theirs").pauses[0].kind == "question"


def test_two_servers_share_a_store(serve, tmp_path):
    agent = Agent(ScriptedModel([Call("refund"), "Done"]), tools=[refund], store=tmp_path / "r.db")
    one, other = serve(agent), serve(agent)
    run = one.start()
    frames = one.frames(run, follow=True)
    seen = up_to(frames, "run")
    assert other.answer(run, answer="approve")["output"] == "Done"
    assert stored([*seen, *frames]) == other.events(run)


def test_a_stream_leaves_out_what_a_pack_masks_unless_drafts_are_asked_for(serve):
    async def mask(run, answer):
        return answer.replace("4111", "****")

    gate = Gate()

    async def reply(request):
        await gate.passed()
        return "Your card is 4111."

    api = serve(Agent(ScriptedModel(reply)).use(Pack("mask", after=mask)))
    run = api.start(wait=False)
    frames = api.frames(run)
    seen = up_to(frames, "run")
    gate.set()
    seen += frames
    assert "4111" not in str(seen) + str(list(api.frames(run)))
    assert draft(seen) == "Your card is ****."
    assert "4111" in str(list(api.frames(run, drafts=True)))
