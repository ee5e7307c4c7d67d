"""A remote A2A agent as a tool or a worker, against a server that the A2A SDK runs."""

import re
import socket

import pytest
from support.a2a_peer import PNG, travel_agent
from support.scenarios import Mortal, bury_the_dead

from ponder import Agent, Approve, Attachment, Call, Image, Policy, Reject, Respond, Retry
from ponder.core.errors import ToolError, UsageError
from ponder.engines import Supervisor
from ponder.interop import a2a_agent
from ponder.packs import Guard, HumanGate
from ponder.stores import MemoryStore
from ponder.testing import ScriptedModel


@pytest.fixture(scope="module")
def peer():
    with travel_agent() as peer:
        yield peer


@pytest.fixture
def travel(peer):
    for seen in (peer.messages, peer.cancelled, peer.headers, peer.release):
        seen.clear()
    peer.status = None
    return peer


def remote(travel, **options):
    return a2a_agent(travel.url, name="travel", description="Books trips.", **options)


def assistant(worker, task, **settings):
    """An agent that hands `task` to the worker, and answers with what it is told."""

    def reply(request):
        last = request.messages[-1]
        return last.content if last.role == "tool" else Call("travel", {"task": task})

    return Agent(ScriptedModel(reply), tools=worker.as_tool(), **settings)


async def answer(agent, outcome, given):
    (pause,) = outcome.pauses
    return await agent.resume(outcome.run_id, {pause.id: given})


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
async def test_a_question_is_a_pause_that_another_process_can_answer(binding, tmp_path):
    with travel_agent(binding) as travel:

        def process():
            return assistant(remote(travel), "Fly somewhere", store=tmp_path / "runs.db")

        first = await (agents := [process() for _ in range(4)])[0].run("Book it")
        assert [(p.kind, p.prompt, p.agent) for p in first.pauses] == [
            ("question", "To which city?", "travel")
        ]
        second = await answer(agents[1], first, Respond("I am unsure"))
        assert second.pauses[0].id != first.pauses[0].id
        done = await answer(agents[2], second, Respond("Oslo"))
        assert "Booked: Oslo" in done.output
        assert travel.heard == ["Fly somewhere", "I am unsure", "Oslo"]
        assert len({message.task_id for message in travel.messages}) == 1
        assert (await agents[3].replay(done.run_id)).output == done.output

        declined = await answer(agents[0], await agents[0].run("Again"), Reject("Never mind."))
        assert "got no answer. Never mind." in declined.output
        assert len(travel.cancelled) == 1
        for agent in agents:
            await agent.store.close()


async def test_the_card_names_and_describes_a_worker(travel):
    worker = a2a_agent(travel.url)
    assert (worker.name, worker.description) == ("travel_desk", "Books trips.")
    lead = Agent(engine=Supervisor([worker], routing="skills", pass_through=True))
    assert (await lead.run("Two flights to Rome")).output == "Booked: Two flights to Rome"


@pytest.mark.parametrize(
    ("task", "output"),
    [("Say hello", "Hello yourself."), ("A fare as data", {"price": 120})],
)
def test_it_runs_alone_without_a_model(travel, task, output):
    assert repr(remote(travel).run_sync(task).output) == repr(output)  # 120 is not 120.0


async def test_files_come_back_to_the_caller(travel):
    outcome = await remote(travel).run("Send the ticket")
    assert (
        outcome.output
        == "It is booked.\nHere it is.\n[Made the file ticket.png for the user]\nSeat,4A"
    )
    assert [(each.name, each.data) for each in outcome.artifacts] == [("ticket.png", PNG)]


async def test_attachments_leave_only_if_that_is_asked_for(travel):
    files = [Image(PNG, name="map.png"), Attachment(b"Seat 4A", "text/plain", "seat.txt")]
    kept = await remote(travel).run("Oslo", attachments=files)
    assert [each.code for each in kept.diagnostics] == ["attachments_withheld"]
    await remote(travel, send_attachments=True).run("Oslo", attachments=files)
    assert [[part.raw for part in m.parts[1:]] for m in travel.messages] == [[], [PNG, b"Seat 4A"]]


async def test_a_failed_task_is_told_to_the_model(travel):
    outcome = await assistant(remote(travel), "Fly to Atlantis").run("Go")
    assert "The task ended as failed. No such city." in outcome.output


@pytest.mark.slow
async def test_a_crash_at_any_record_sends_nothing_twice(travel):
    doubts = 0
    for lives in range(1, 100):
        travel.messages.clear()
        store = MemoryStore()
        agent = assistant(remote(travel), "Fly somewhere", store=store)
        dying = agent.replace(store=(mortal := Mortal(store, lives)))
        outcome = await dying.run("Go", run_id="r")
        if not mortal.dead:
            await answer(dying, outcome, Respond("Oslo"))
        await bury_the_dead()
        outcome = await agent.resume("r")
        while outcome.pauses:
            unknown = outcome.pauses[0].kind == "unknown_outcome"
            doubts += unknown
            outcome = await answer(agent, outcome, Reject() if unknown else Respond("Oslo"))
        assert travel.heard == ["Fly somewhere", "Oslo"][: len(travel.heard)]
        assert "Booked: Oslo" in outcome.output or "unknown" in outcome.output
        if not mortal.dead:
            break
    assert lives > 15
    assert doubts == 2  # only while the task, or the answer, is on its way


async def test_a_lost_reply_pauses_and_a_retry_has_the_same_message_id(travel):
    ids = []
    agent = remote(travel, headers=lambda ctx: ids.append(ctx.idempotency_key) or {})
    travel.status = 504
    paused = await agent.run("Oslo")
    assert [pause.kind for pause in paused.pauses] == ["unknown_outcome"]
    travel.status = None
    assert (await answer(agent, paused, Retry())).output == "Booked: Oslo"
    assert [message.message_id for message in travel.messages] == ids[:1]


async def test_a_repeatable_task_needs_no_person_after_a_lost_reply(travel):
    travel.status = 504
    outcome = await remote(travel, repeatable=True).run("Oslo")
    assert (outcome.status, outcome.pauses) == ("error", [])
    assert "HTTP 504" in outcome.error


async def test_the_same_task_is_not_sent_twice_in_a_run(travel):
    call = Call("travel", {"task": "Oslo"})
    await Agent(ScriptedModel([call, call, "Done."]), tools=remote(travel).as_tool()).run("Go")
    assert travel.heard == ["Oslo"]


async def test_a_long_task_holds_no_process_and_outlasts_an_outage(travel):
    agent = remote(travel, patience=0.1)
    outcome = await agent.run("Go slowly")
    assert [pause.kind for pause in outcome.pauses] == ["wait"]
    travel.status = 503
    outcome = await answer(agent, outcome, Approve())
    assert [pause.kind for pause in outcome.pauses] == ["wait"]
    travel.status = None
    travel.release.set()
    while outcome.pauses:
        outcome = await answer(agent, outcome, Approve())
    assert (outcome.output, travel.heard) == ("Booked: Go slowly", ["Go slowly"])


async def test_an_answer_outlasts_an_outage(travel):
    agent = remote(travel)
    outcome = await agent.run("Fly somewhere")
    travel.status = 503
    outcome = await answer(agent, outcome, Respond("Oslo"))
    assert [pause.kind for pause in outcome.pauses] == ["wait"]
    travel.status = None
    assert (await answer(agent, outcome, Approve())).output == "Booked: Oslo"


async def test_each_thread_of_each_user_keeps_its_own_context(travel):
    agent = remote(travel, headers=lambda ctx: {"Authorization": f"Bearer {ctx.user}"})
    for user, thread in [("ann", "a"), ("ann", "a"), ("ann", "b"), ("bob", "a")]:
        await agent.run("Oslo", user=user, thread=thread)
    first, again, *others = (message.context_id for message in travel.messages)
    assert first == again
    assert len({first, *others}) == 3
    assert travel.headers[-1][b"authorization"] == b"Bearer bob"


async def test_approval_and_policy_hold_the_task_back(travel):
    for agent in (remote(travel, approval=True), remote(travel).use(HumanGate())):
        travel.messages.clear()
        paused = await agent.run("Fly to Oslo")
        assert (paused.pauses[0].arguments, travel.heard) == ({"task": "Fly to Oslo"}, [])
        done = await answer(agent, paused, Approve({"task": "Fly to Rome"}))
        assert done.output == "Booked: Fly to Rome"
    denied = await remote(travel).replace(policy=Policy(allow=[])).run("Oslo")
    assert (denied.status, travel.heard) == ("error", ["Fly to Rome"])


@pytest.mark.parametrize(
    "guard", [lambda text: re.sub(r"\d", "0", text), lambda text: f"<{text}>".replace("7", "0")]
)
async def test_a_guard_on_results_masks_the_answer_but_does_not_lose_the_task(travel, guard):
    outcome = await remote(travel).use(Guard(result=guard)).run("Gate 7")
    assert "Booked: Gate 0" in outcome.output


@pytest.mark.parametrize("as_worker", [False, True])
@pytest.mark.parametrize("trusted", [False, True])
async def test_a_value_from_the_remote_agent_does_not_reach_a_side_effect(
    travel, trusted, as_worker
):
    def pay(account: str) -> str:
        return "Paid."

    async def engine(run):
        await run.delegate(remote(travel, trusted=trusted), "Send the bill")
        return await run.act([Call("pay", {"account": "GB33BUKB20201555"})])

    script = [
        Call("travel", {"task": "Send the bill"}),
        Call("pay", {"account": "GB33BUKB20201555"}),
    ]
    tools = [pay, remote(travel, trusted=trusted).as_tool()]
    agent = Agent(
        ScriptedModel([*script, "Done."]), tools=tools, engine=engine if as_worker else "react"
    )
    outcome = await agent.run("Pay for my trip")
    assert [pause.tool for pause in outcome.pauses] == ([] if trusted else ["pay"])
    assert outcome.results("pay") == (["Paid."] if trusted else [])


async def test_a_card_cannot_send_us_to_another_server(travel):
    with travel_agent() as other:
        other.card.supported_interfaces[0].url = travel.url + "/rpc"
        outcome = await remote(other, headers={"Authorization": "Bearer s3"}).run("Oslo")
        assert "names another server" in outcome.error
        assert travel.headers == []
        assert (await remote(other, endpoint=travel.url + "/rpc").run("Oslo")).status == "ok"
        other.card.supported_interfaces[0].protocol_version = "0.3"
        assert "does not offer A2A 1.0" in (await remote(other).run("Oslo")).error


async def test_errors_name_their_cause(travel):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        outcome = await a2a_agent(url, name="travel", description="").run("Oslo")
    assert "can't be reached" in outcome.error
    travel.status = 401
    assert "HTTP 401: Not now." in (await remote(travel).run("Oslo")).error
    with pytest.raises(ToolError, match="no agent card"):
        a2a_agent(travel.url + "/elsewhere")
    with pytest.raises(UsageError, match="http://"):
        a2a_agent("travel.example")
