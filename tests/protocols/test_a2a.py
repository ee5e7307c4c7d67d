"""Our A2A server, with the A2A SDK's client on a real port."""

import asyncio
import threading
from contextlib import AsyncExitStack, asynccontextmanager
from uuid import uuid4

import httpx
import pytest
from pydantic import BaseModel
from support.a2a_peer import PNG  # first, since it turns the SDK's telemetry off
from support.serving import serving

# isort: split
from a2a import helpers, types
from a2a.client import A2AClientError, ClientConfig, create_client
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette

from ponder import Agent, Approve, Artifact, Call, Limits, Reject, Respond, tool
from ponder.interop import a2a_agent
from ponder.packs import Block, Guard
from ponder.server import Caller, Server
from ponder.testing import Say, ScriptedModel
from ponder.toolkits import ask_human

State = types.TaskState


class Desk:
    """A task is a list of calls, such as "status 7, refund 7". The answer is their results."""

    def __init__(self, store):
        self.store, self.paid, self.release = store, [], threading.Event()
        self.model = ScriptedModel(self.reply)

    def reply(self, request):
        said = [i for i, m in enumerate(request.messages) if m.role == "user"]
        asked = [i for i in said if "\n" not in request.messages[i].content][-1]  # not a note
        task = request.messages[asked].content
        results = [m.content for m in request.messages[asked:] if m.role == "tool"]
        if task == "crash":
            return RuntimeError("password=hunter2 at db.internal")
        if task == "recap":
            return " / ".join(m.content for m in request.messages if m.role == "user")
        if len(results) >= len(steps := task.split(", ")):
            return " ".join(results)
        name, value = steps[len(results)].split(maxsplit=1)
        arguments = {"question": value} if name == "ask_human" else {"order": int(value)}
        return Say(calls=[Call(name, arguments)], thought="One moment.")

    def agent(self):
        def status(order: int) -> str:
            return f"Order {order} has shipped."

        def pay(order: int) -> str:
            self.paid.append(order)
            return f"Paid {order}."

        async def wait(order: int) -> str:
            while not self.release.is_set():
                await asyncio.sleep(0.01)
            return "Waited."

        tools = [tool(status, public=True), pay, ask_human, tool(wait, repeatable=True)]
        tools += [tool(pay, name="refund", approval=True)]
        tools += [tool(pay, name="book", approval=True, approver="user")]
        about = {"name": "desk", "description": "Orders.", "skills": ["refunds"]}
        return Agent(self.model, tools=tools, store=self.store, **about)


def login(request):
    name = request.headers.get("authorization", "").removeprefix("Bearer ")
    return Caller(name, "operator" if name == "olga" else "customer") if name else None


class Peer:
    """The SDK's client, signed in as one user."""

    def __init__(self, client, http):
        self.client, self.http = client, http

    def events(self, *parts, id=None, context=None, task=None, **configuration):
        parts = [helpers.new_text_part(p) if isinstance(p, str) else p for p in parts]
        ids = {"message_id": id or uuid4().hex, "context_id": context, "task_id": task and task.id}
        message = types.Message(role=types.Role.ROLE_USER, parts=parts, **ids)
        request = types.SendMessageRequest(message=message, configuration=configuration)
        return self.client.send_message(request)

    async def say(self, *parts, **options):
        self.heard = [event async for event in self.events(*parts, **options)]
        return assembled(self.heard)

    async def get(self, task):
        return await self.client.get_task(types.GetTaskRequest(id=task.id))

    async def cancel(self, task):
        return await self.client.cancel_task(types.CancelTaskRequest(id=task.id))

    def subscribe(self, task):
        return self.client.subscribe(types.SubscribeToTaskRequest(id=task.id))

    async def tasks(self, **filters):
        return await self.client.list_tasks(types.ListTasksRequest(**filters))


@asynccontextmanager
async def running(agents, streaming=True):
    """Gives a function that signs a client in."""
    server = Server(agents, authenticate=login)
    with serving(server) as url:
        async with AsyncExitStack() as clients:

            async def connect(user, path=""):
                headers = {"Authorization": f"Bearer {user}"} if user else {}
                http = httpx.AsyncClient(base_url=url, headers=headers, timeout=60, trust_env=False)
                config = ClientConfig(
                    streaming, httpx_client=await clients.enter_async_context(http)
                )
                return Peer(await create_client(url + path, config), http)

            connect.url = url
            try:
                yield connect
            finally:
                server.end_streams()
    await (agents[0] if isinstance(agents, list) else agents).store.close()


def assembled(events):
    """The task that a client has once it has applied a stream's events."""
    task = types.Task()
    task.CopyFrom(events[0].task)
    for event in events[1:]:
        if event.HasField("status_update"):
            task.status.CopyFrom(event.status_update.status)
        elif event.artifact_update.append:
            task.artifacts[0].parts.extend(event.artifact_update.artifact.parts)
        else:
            del task.artifacts[:]
            task.artifacts.append(event.artifact_update.artifact)
    return task


def answer(task):
    return "".join(helpers.get_artifact_text(each, "") for each in task.artifacts)


def notice(task):
    return helpers.get_message_text(task.status.message)


def pause(task):
    return MessageToDict(task.status.message.metadata)["pauses"][0]


def answers(task, **given):
    return helpers.new_data_part({"answers": {pause(task)["id"]: given}})


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path / "runs.db")


@pytest.fixture
async def connect(desk):
    async with running(desk.agent()) as connect:
        yield connect


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_conversation_with_a_tool_and_an_approval_outlasts_restarts(desk, streaming):
    async with running(desk.agent(), streaming) as connect:
        first = await (await connect("ann")).say("status 7")
        assert (first.status.state, answer(first)) == (
            State.TASK_STATE_COMPLETED,
            "Order 7 has shipped.",
        )
    async with running(desk.agent(), streaming) as connect:
        paused = await (await connect("ann")).say("book 7", context=first.context_id)
        assert (paused.status.state, answer(paused)) == (State.TASK_STATE_INPUT_REQUIRED, "")
        assert (pause(paused)["tool"], pause(paused)["arguments"]) == ("book", {"order": 7})
        assert desk.paid == []
    async with running(desk.agent(), streaming) as connect:
        ann = await connect("ann")
        done = await ann.say(answers(paused, answer="approve"), task=paused)
        assert (done.id, answer(done), desk.paid) == (paused.id, "Paid 7.", [7])
        assert answer(await ann.get(done)) == "Paid 7."
        recap = await ann.say("recap", context=first.context_id)
        assert answer(recap) == "status 7 / book 7 / recap"


async def test_a_stream_has_the_tool_calls_and_the_answer_in_pieces(connect):
    ann = await connect("ann")
    await ann.say("status 7")
    messages = [event.status_update.status.message for event in ann.heard]
    call, result = (data for m in messages for data in helpers.get_data_parts(m.parts))
    assert call["toolCall"]["arguments"] == {"order": 7}
    assert result["toolResult"] == {
        "id": call["toolCall"]["id"],
        "name": "status",
        "result": "Order 7 has shipped.",
    }
    assert ann.heard[-2].artifact_update.last_chunk


async def test_a_message_that_is_sent_again_repeats_nothing(connect, desk):
    ann, again = await connect("ann"), await connect("ann")
    tasks = await asyncio.gather(ann.say("pay 1", id="m"), again.say("pay 1", id="m"))
    tasks.append(await ann.say("pay 1", id="m", context=tasks[0].context_id))
    assert {(task.id, answer(task)) for task in tasks} == {(tasks[0].id, "Paid 1.")}
    assert desk.paid == [1]
    with pytest.raises(errors.InvalidParamsError, match="another task"):
        await ann.say("pay 2", id="m")
    assert (await (await connect("bob")).say("pay 3", id="m")).id != tasks[0].id


async def test_an_answer_that_is_sent_again_does_not_go_to_the_next_pause(connect, desk):
    ann = await connect("ann")
    task = await ann.say("ask_human Who?, ask_human Where?, book 1, book 2")
    for _ in range(2):
        assert notice(await ann.say("Ann", id="name", task=task)) == "Where?"
    first = await ann.say("Oslo", task=task)
    with pytest.raises(errors.InvalidParamsError, match=f"approve {pause(first)['id']}"):
        await ann.say("yes", task=task)
    for _ in range(2):
        second = await ann.say(f"approve {pause(first)['id']}", task=task)
        assert (pause(second)["arguments"], desk.paid) == ({"order": 2}, [1])
    for _ in range(2):
        done = await ann.say(f"reject {pause(second)['id']} Too dear.", task=task)
        assert answer(done).startswith("Ann Oslo Paid 1.")
        assert "Too dear." in answer(done)
    with pytest.raises(errors.UnsupportedOperationError, match="answered already"):
        await ann.say(f"approve {pause(second)['id']}", task=task)
    assert desk.paid == [1]


async def test_a_customer_cannot_give_the_approval_of_staff(connect, desk):
    ann, olga = await connect("ann"), await connect("olga")
    task = await ann.say("refund 7")
    assert task.status.state == State.TASK_STATE_INPUT_REQUIRED
    assert pause(task) == {"answerable": False}
    assert notice(task)
    assert "refund" not in str(task.status)
    seen = await olga.get(task)
    for forged in (answers(seen, answer="approve", by="olga"), f"approve {pause(seen)['id']}"):
        with pytest.raises(errors.InvalidRequestError, match="staff"):
            await ann.say(forged, task=task)
    with pytest.raises(errors.UnsupportedOperationError):
        await ann.say("approved", task=task)
    assert answer(await ann.say("status 7", context=task.context_id)) == "Order 7 has shipped."
    assert desk.paid == []

    following = ann.subscribe(task)
    heard = [await anext(following)]
    await olga.say(answers(seen, answer="approve", arguments={"order": 8}), task=task)
    heard += [event async for event in following]
    assert "Paid 8." in answer(assembled(heard))
    assert desk.paid == [8]


async def test_a_task_does_not_exist_for_another_customer(connect):
    ann, bob = await connect("ann"), await connect("bob")
    task = await ann.say("book 7")
    approval = answers(task, answer="approve")
    for attempt in (bob.get, bob.cancel, lambda t: anext(bob.subscribe(t))):
        with pytest.raises(errors.TaskNotFoundError):
            await attempt(task)
    with pytest.raises(errors.TaskNotFoundError):
        await bob.say(approval, task=task)
    assert not (await bob.tasks()).tasks
    assert answer(await bob.say("recap", context=task.context_id)) == "recap"


async def test_a_stranger_learns_only_how_to_sign_in(connect):
    stranger, ann = await connect(None), await connect("ann")
    for path in ("", "/a2a/desk", "/a2a/nobody"):
        text = (await stranger.http.get(f"{path}/.well-known/agent-card.json")).text
        assert "Bearer" in text
        assert "Orders" not in text
    with pytest.raises(A2AClientError, match="401"):
        await stranger.say("status 7")
    card = ParseDict((await ann.http.get("/.well-known/agent-card.json")).json(), types.AgentCard())
    assert (card.name, card.description, card.skills[0].name) == ("desk", "Orders.", "refunds")
    assert await ann.client.get_extended_agent_card(types.GetExtendedAgentCardRequest()) == card


async def test_a_dropped_stream_leaves_the_task_going_and_can_be_taken_up(connect, desk):
    ann = await connect("ann")
    stream = ann.events("wait 1, pay 2")
    task = (await anext(stream)).task
    await stream.aclose()
    following = ann.subscribe(task)
    heard = [await anext(following)]
    assert heard[0].task.status.state == State.TASK_STATE_WORKING
    desk.release.set()
    heard += [event async for event in following]
    assert (answer(assembled(heard)), desk.paid) == ("Waited. Paid 2.", [2])
    with pytest.raises(errors.UnsupportedOperationError):
        await anext(ann.subscribe(task))
    with pytest.raises(errors.TaskNotCancelableError):
        await ann.cancel(task)


async def test_a_cancelled_task_stays_cancelled(desk):
    async with running(desk.agent(), streaming=False) as connect:
        ann = await connect("ann")
        paused = await ann.say("book 1, wait 1, pay 2")
        approval = answers(paused, answer="approve")
        going = await ann.say(approval, task=paused, return_immediately=True)
        assert going.status.state == State.TASK_STATE_WORKING
        for _ in range(2):
            assert (await ann.cancel(going)).status.state == State.TASK_STATE_CANCELED
        desk.release.set()
        assert (await ann.say(approval, task=paused)).status.state == State.TASK_STATE_CANCELED
        assert 2 not in desk.paid


async def test_tasks_are_listed_in_pages(connect):
    ann = await connect("ann")
    made = [await ann.say(text, context="c") for text in ("status 1", "book 2", "status 3")]
    await ann.say("status 4")
    first = await ann.tasks(context_id="c", page_size=2)
    rest = await ann.tasks(context_id="c", page_token=first.next_page_token, include_artifacts=True)
    assert [task.id for task in (*first.tasks, *rest.tasks)] == [task.id for task in made[::-1]]
    assert (first.total_size, rest.next_page_token) == (3, "")
    assert (answer(first.tasks[0]), answer(rest.tasks[0])) == ("", "Order 1 has shipped.")
    assert helpers.get_message_text(rest.tasks[0].history[0]) == "status 1"
    (waiting,) = (await ann.tasks(status=State.TASK_STATE_INPUT_REQUIRED, history_length=0)).tasks
    assert (waiting.id, len(waiting.history)) == (made[1].id, 0)
    later = await ann.tasks(status_timestamp_after=made[2].status.timestamp, context_id="c")
    assert [task.id for task in later.tasks] == [made[2].id]


class Fare(BaseModel):
    price: int


async def test_each_agent_has_its_own_address(desk):
    fares = Agent(ScriptedModel(lambda _: {"price": 120}), name="fares", output=Fare)
    async with running([desk.agent(), fares]) as connect:
        default, second = await connect("ann"), await connect("ann", "/a2a/fares")
        task = await second.say("To Oslo?")
        for each in (task, await second.get(task)):
            assert helpers.get_data_parts(each.artifacts[0].parts) == [{"price": 120}]
        with pytest.raises(errors.TaskNotFoundError):
            await default.get(task)
        with pytest.raises(A2AClientError, match="404"):
            await connect("ann", "/a2a/nobody")


def test_a_mounted_server_is_reached_with_its_token(desk):
    server, app = Server(desk.agent().replace(store=None)), Starlette()
    server.mount(app, "/agents")
    with serving(app) as url:
        remote = a2a_agent(f"{url}/agents", headers={"Authorization": f"Bearer {server.token}"})
        assert (remote.name, remote.run_sync("status 7").output) == ("desk", "Order 7 has shipped.")


async def test_files_and_data_reach_the_model():
    model = ScriptedModel(["Seen."])
    async with running(Agent(model)) as connect:
        ann, image = await connect("ann"), helpers.new_raw_part(PNG, "image/png", "a.png")
        await ann.say("Look.", helpers.new_data_part({"order": 7}), image)
        sent = model.requests[0].messages[-1]
        assert (sent.content.replace(" ", ""), sent.images[0].source) == ('Look.\n{"order":7}', PNG)
        with pytest.raises(errors.ContentTypeNotSupportedError):
            await ann.say("Look.", helpers.new_url_part(f"{connect.url}/a.png"))


async def test_a_tools_files_are_artifacts():
    def chart() -> Artifact:
        return Artifact("sales.png", "image/png", PNG)

    async with running(Agent(ScriptedModel([Call("chart"), "Here."]), tools=chart)) as connect:
        ann = await connect("ann")
        heard = [event async for event in ann.events("Chart it")]
        text, file = (await ann.get(heard[0].task)).artifacts
        assert (text.parts[0].text, file.name, file.parts[0].raw) == ("Here.", "sales.png", PNG)
        assert heard[-2].artifact_update.artifact == file


async def test_a_run_that_did_not_end_well_says_so_and_no_more(desk):
    guard = Guard(input=lambda text: Block("Not that.") if text == "rude" else None)
    async with running(desk.agent().use(guard).replace(limits=Limits(turns=2))) as connect:
        ann = await connect("ann")
        crashed, blocked = await ann.say("crash"), await ann.say("rude")
        assert crashed.status.state == State.TASK_STATE_FAILED
        assert "db.internal" not in str(await ann.get(crashed))
        assert (blocked.status.state, notice(blocked), answer(blocked)) == (
            State.TASK_STATE_REJECTED,
            "Not that.",
            "",
        )
        stopped = await ann.say("status 1, status 2, status 3")
        assert (stopped.status.state, "ended early" in notice(stopped)) == (
            State.TASK_STATE_FAILED,
            True,
        )


def request(method="SendMessage", **message):
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "status 7"}]} | message
    return {"jsonrpc": "2.0", "id": 5, "method": method, "params": {"message": message}}


async def test_errors_have_the_protocols_form(connect):
    ann = await connect("ann")
    task = await ann.say("ask_human Who?")
    cases = [
        ([request()], -32600, "one object"),
        (request("message/send"), -32601, "message/send"),
        (request("CreateTaskPushNotificationConfig"), -32003, "push"),
        (request("GetTask"), -32602, "id: Field required"),
        (request(role="ROLE_AGENT"), -32602, "message.role"),
        (request(parts=[]), -32602, "message.parts"),
        (request(parts=[{"text": "a", "raw": "AA"}]), -32602, "one of"),
        (request(parts=[{"raw": "#"}]), -32602, "base64"),
        (request(parts=[{"text": ""}]), -32602, "empty"),
        (request("SendStreamingMessage", taskId="none"), -32001, "no such task"),
        (request(taskId=task.id, contextId="other"), -32602, "another context"),
        (request(taskId=task.id, parts=[{"data": {"answers": {"x": 1}}}]), -32602, "answers.x"),
    ]
    headers = {"A2A-Version": "1.0", "Content-Type": "application/json"}
    for body, code, words in cases:
        reply = (await ann.http.post("/a2a", json=body, headers=headers)).json()
        assert (reply["error"]["code"], words in reply["error"]["message"]) == (code, True), reply
        assert reply["id"] == (None if isinstance(body, list) else 5)
    broken = await ann.http.post("/a2a", content="{", headers=headers)
    assert broken.json()["error"]["code"] == -32700
    del ann.http.headers["A2A-Version"]
    assert (await ann.http.post("/a2a", json=request())).json()["error"]["code"] == -32009


async def test_ponder_calls_ponder_and_an_approval_stays_with_staff(connect, desk):
    headers = {"Authorization": "Bearer ann"}
    remote = a2a_agent(connect.url, headers=headers)

    async def give(outcome, kind, staff, given):
        (waiting,) = outcome.pauses
        assert (waiting.kind, waiting.staff) == (kind, staff)
        return await remote.resume(outcome.run_id, {waiting.id: given})

    outcome = await remote.run("ask_human Who?, book 1, book 2, refund 3")
    outcome = await give(outcome, "question", False, Respond("Ann"))
    outcome = await give(outcome, "review", True, Approve())
    outcome = await give(outcome, "review", True, Reject("No."))
    olga = await connect("olga")
    (task,) = (await olga.tasks()).tasks
    await olga.say(answers(task, answer="approve"), task=task)
    outcome = await give(outcome, "wait", True, Approve())
    assert (outcome.status, desk.paid) == ("ok", [1, 3])
    assert outcome.output.startswith("Ann Paid 1.")
