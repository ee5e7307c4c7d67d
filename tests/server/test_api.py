import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import jsonschema
import pytest

from ponder import Agent, Call, Limits, ModelError, ToolContext, UsageError, tool
from ponder.server import Server
from ponder.testing import Say, ScriptedModel
from ponder.toolkits import ask_human


@pytest.fixture
def paid():
    return []


@pytest.fixture
def shop(paid, tmp_path):
    """Refunds each amount in its task, and answers with the last result."""

    @tool(approval=True)
    def refund(ctx: ToolContext, amount: Decimal) -> dict:
        """Refund an amount."""
        paid.append(amount)
        return {"paid": amount, "from": ctx.deps}

    def reply(request):
        last = request.messages[-1]
        if last.role == "tool":
            return last.content
        amounts = [word for word in last.content.split() if word.isdigit()]
        return Say(calls=[Call("refund", {"amount": n}) for n in amounts], thought="Hm.")

    model = ScriptedModel(lambda r: reply(r) if r.messages[-1].content != "Hi" else "Hello")
    return Agent(model, tools=[refund], name="shop", store=tmp_path / "runs.db")


def refused(reply, status, words):
    assert (reply.status_code, list(reply.json())) == (status, ["detail"]), reply.text
    assert words in reply.json()["detail"]


def test_a_run_is_started_paused_edited_and_finished(serve, shop, paid):
    api = serve(shop, deps="till")
    run = api.start("Refund 9", thread="t")
    assert (run["status"], run["thread"], run["task"], paid) == ("paused", "t", "Refund 9", [])
    [pause] = api.read("pauses")["pauses"]
    assert (pause["id"], pause["task"]) == (run["pauses"][0]["id"], "Refund 9")
    assert (pause["tool"], pause["answers"]) == ("refund", ["approve", "reject", "respond"])

    done = api.answer(run, answer="approve", arguments={"amount": 4}, by="ops")
    assert (done["status"], done["usage"]["turns"], paid) == ("ok", 2, [4])
    assert api.read("pauses") == {"pauses": [], "next": None}
    events = api.events(run)
    [result] = [e for e in events if e.get("type") == "tool_result"]
    assert result["result"] == {"paid": "4", "from": "till"}
    [answered] = [e for e in events if e["event"] == "pause_answered"]
    assert answered["answer"] == {"answer": "approve", "arguments": {"amount": 4}, "by": "ops"}


def test_every_reply_fits_the_openapi_document(serve, shop):
    api = serve(shop)
    document = api.get(f"{api.url}/openapi.json").json()
    for schema in document["components"]["schemas"].values():
        schema["additionalProperties"] = False

    def check(route, data, method="get"):
        replies = document["paths"][f"/api/{route}"][method]["responses"]
        [content] = (replies.get("200") or replies["202"])["content"].values()
        jsonschema.validate(data, content["schema"] | {"components": document["components"]})

    run = api.start("Refund 9")
    check("runs", run, "post")
    for route in ("info", "runs", "pauses"):
        check(route, api.read(route))
    check("runs/{run_id}/resume", api.answer(run, answer="reject", reason="No"), "post")
    path = f"runs/{run['run_id']}/events"
    check("runs/{run_id}/events", api.read(path))
    for name, data in api.frames(run):
        check("runs/{run_id}/stream", data)
        if name == "model_call":
            request = api.read(f"{path}/{data['id']}/request")
            check("runs/{run_id}/events/{event_id}/request", request)


def test_the_reference_page_has_every_route_and_needs_nothing_from_elsewhere(serve, shop):
    api = serve(shop)
    page = api.get(f"{api.url}/docs").text
    paths = api.get(f"{api.url}/openapi.json").json()["paths"]
    assert len(paths) > 10
    assert [path for path in paths if path not in page] == []
    assert "//" not in page
    assert api.get(f"{api.url}/docs.css").headers["content-type"].startswith("text/css")


def test_the_request_is_the_one_that_the_model_got(serve, shop):
    api = serve(shop)
    api.start("Hi", thread="t")
    run = api.start("Refund 9", thread="t", context={"tier": "gold"})
    path = f"runs/{run['run_id']}/events"
    started, call, *_ = api.events(run)
    request, sent = api.read(f"{path}/{call['id']}/request"), shop.model.requests[-1]
    assert [m["content"] for m in request["messages"]] == [m.content for m in sent.messages]
    assert [m["content"] for m in request["messages"]][1:] == ["Hi", "Hello", "Refund 9"]
    assert "gold" in request["messages"][0]["content"]
    assert request["tools"][0]["parameters"] == sent.tools[0].parameters
    refused(api.get(f"{path}/{started['id']}/request"), 404, "no model_call")


def test_runs_are_filtered_and_paged(serve, shop):
    api = serve(shop)
    ids = [api.start("Hi", thread="ab"[n % 2])["run_id"] for n in range(5)][::-1]
    paused = api.start("Refund 1")["run_id"]

    def listed(**query):
        page = api.read("runs", **query)
        return [run["run_id"] for run in page["runs"]], page["next"]

    assert listed(limit=4) == ([paused, *ids[:3]], 4)
    assert listed(limit=2, offset=4) == (ids[3:], None)
    assert listed(status="paused") == ([paused], None)
    assert listed(thread="a") == (ids[::2], None)
    assert listed(agent="other") == ([], None)
    assert api.read("pauses", thread="a")["pauses"] == []
    refused(api.get("runs?limit=501"), 422, "limit")
    refused(api.get("runs?status=fine"), 422, "status")


def test_events_are_paged(serve, shop):
    api = serve(shop)
    run = api.start("Refund 1 2")
    path, events = f"runs/{run['run_id']}/events", api.events(run)
    first = api.read(path, limit=2)
    assert first == {"events": events[:2], "next": events[1]["id"]}
    assert api.read(path, after=first["next"]) == {"events": events[2:], "next": None}


def test_a_run_id_makes_a_start_safe_to_repeat(serve, shop):
    api = serve(shop)
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda _: api.start("Hi", run_id="once"), range(4)))
    assert {(run["run_id"], run["output"]) for run in runs} == {("once", "Hello")}
    assert len(shop.model.requests) == 1


def test_a_run_with_an_odd_id_can_be_read_and_answered(serve, shop):
    run = shop.run_sync("Refund 1", run_id="a/b #?%")
    api = serve(shop)
    assert api.read("runs/a%2Fb%20%23%3F%25")["run_id"] == run.run_id
    answers = {"answers": {run.pauses[0].id: {"answer": "approve"}}}
    assert api.accepted("runs/a%2Fb%20%23%3F%25/resume", answers)["status"] == "ok"


def test_racing_approvals_refund_once_and_a_late_rejection_is_told(serve, shop, paid):
    api = serve(shop)
    run = api.start("Refund 9")
    with ThreadPoolExecutor(6) as pool:
        runs = list(pool.map(lambda _: api.answer(run, answer="approve", by="ops"), range(6)))
    assert ({each["status"] for each in runs}, paid) == ({"ok"}, [9])
    assert sum(len(each["diagnostics"]) for each in runs) == 5
    late = {"answers": {run["pauses"][0]["id"]: {"answer": "reject"}}}
    refused(api.post(f"runs/{run['run_id']}/resume", json=late), 409, "approve, by ops")


def test_two_pauses_can_be_answered_one_right_after_the_other(serve, shop, paid):
    api = serve(shop)
    run = api.start("Refund 5 9")
    for pause in run["pauses"]:
        api.answer(run | {"pauses": [pause]}, answer="approve", wait=False)
    api.until(run, "ok")
    assert sorted(paid) == [5, 9]


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ({"answer": "approve", "arguments": {"amount": "lots"}}, "amount"),
        ({"answer": "retry"}, "takes one of"),
        ({"answer": "respond"}, "value: Field required"),
        ({"answer": "approve", "argments": {}}, "argments"),
        ({"answer": "maybe"}, "'approve'"),
    ],
)
def test_a_bad_answer_leaves_the_pause_open(serve, shop, paid, answer, words):
    api = serve(shop)
    run = api.start("Refund 9")
    body = {"answers": {run["pauses"][0]["id"]: answer}}
    refused(api.post(f"runs/{run['run_id']}/resume", json=body), 422, words)
    assert (api.read(f"runs/{run['run_id']}"), paid) == (run, [])


def test_an_edited_amount_is_not_rounded(serve, shop, paid):
    api, amount = serve(shop), "1234567890.123456789012"
    run = api.start("Refund 9")
    answer = f'{{"answer": "approve", "arguments": {{"amount": {amount}}}}}'
    body = f'{{"answers": {{"{run["pauses"][0]["id"]}": {answer}}}}}'
    headers = {"Content-Type": "application/json"}
    api.post(f"runs/{run['run_id']}/resume?wait=true", content=body, headers=headers)
    assert paid == [Decimal(amount)]


def test_a_question_is_answered(serve):
    script = [Call("ask_human", {"question": "Size?"}), lambda r: r.messages[-1].content]
    api = serve(Agent(ScriptedModel(script), tools=[ask_human]))
    assert api.answer(api.start(), answer="respond", value="Large")["output"] == "Large"


def test_a_paused_thread_takes_a_new_run_only_if_told(serve, shop):
    api = serve(shop)
    first = api.start("Refund 9", thread="t")
    refused(api.post("runs", json={"task": "Hi", "thread": "t"}), 409, first["run_id"])
    assert api.start("Hi", thread="t", on_pending="reject")["status"] == "ok"
    assert api.read(f"runs/{first['run_id']}")["stop_reason"] == "cancelled"


def test_a_run_is_cancelled_while_it_works_and_resumed(serve):
    asked = threading.Event()

    async def hang(_):
        asked.set()
        await asyncio.Event().wait()

    api = serve(Agent(ScriptedModel([hang, "Done"])))
    run = api.start(thread="t", wait=False)
    assert asked.wait(60)
    assert (run["status"], run["stop_reason"], run["error"]) == ("running", None, None)
    refused(api.post("runs", json={"task": "More", "thread": "t"}), 409, "busy")
    assert api.post(f"runs/{run['run_id']}/cancel").json()["stop_reason"] == "cancelled"
    assert api.accepted(f"runs/{run['run_id']}/resume", None)["output"] == "Done"


def test_cancelling_declines_a_pause(serve, shop, paid):
    api = serve(shop)
    run = api.start("Refund 9")
    cancelled = api.post(f"runs/{run['run_id']}/cancel", json={"by": "ops"}).json()
    assert (cancelled["status"], cancelled["pauses"], paid) == ("stopped", [], [])
    assert [e["answer"]["by"] for e in api.events(run) if "answer" in e] == ["ops"]


def test_a_failed_run_can_be_resumed(serve):
    api = serve(Agent(ScriptedModel([ModelError("Down"), "Up"])))
    run = api.start()
    assert (run["status"], run["error"]) == ("error", "Down")
    assert api.accepted(f"runs/{run['run_id']}/resume", {})["output"] == "Up"


def test_a_fork_goes_on_from_an_edited_result(serve, shop, paid):
    api = serve(shop)
    run = api.answer(api.start("Refund 9"), answer="approve")
    path, events = f"runs/{run['run_id']}/fork", api.events(run)
    [at] = [event["id"] for event in events if event.get("type") == "tool_result"]
    fork = api.accepted(path, {"at": at, "result": "Expired", "thread": "what-if"})
    assert (fork["output"], fork["fork_of"], fork["thread"]) == (
        "Expired",
        run["run_id"],
        "what-if",
    )
    assert api.accepted(path, {"at": at})["pauses"][0]["kind"] == "approval"
    assert (api.read(f"runs/{run['run_id']}"), paid) == (run, [9])
    refused(api.post(path, json={"at": events[0]["id"]}), 404, "no step")
    refused(api.post(path, json={"at": at, "thread": "what-if"}), 422, "in use")


def test_a_plan_comes_with_its_dependencies(serve):
    def double(n: int) -> int:
        """Double a number."""
        return 2 * n

    steps = [
        {"id": "a", "description": "One", "tool": "double", "arguments": {"n": 1}},
        {"id": "b", "description": "Two", "tool": "double", "arguments": {"n": 2}, "needs": ["a"]},
    ]
    model = ScriptedModel([{"parts": [], "steps": steps}, "Four"])
    run = serve(Agent(model, tools=[double], engine="plan")).start()
    plan = [(step["id"], step["needs"], step["status"], step["result"]) for step in run["plan"]]
    assert plan == [("a", [], "done", 2), ("b", ["a"], "done", 4)]


def test_deps_can_depend_on_the_run(serve, shop):
    async def till(run):
        return f"till of {run.thread}"

    api = serve(shop, deps_for=till)
    assert (
        "till of ann" in api.answer(api.start("Refund 1", thread="ann"), answer="approve")["output"]
    )


def test_a_run_that_cannot_begin_says_why(serve, shop):
    assert "no model" in serve(Agent()).start()["error"]
    assert "price" in serve(shop.replace(limits=Limits(cost=1))).start("Hi")["error"]
    assert "KeyError" in serve(shop, deps_for=lambda run: {}[run.thread]).start("Hi")["error"]


def test_the_agents_own_listener_still_hears(serve, shop):
    heard = []
    serve(shop.replace(on_event=heard.append)).start("Hi")
    assert "Hello" in [getattr(event, "content", None) for event in heard]


def test_a_viewer_reads_and_changes_nothing(serve, shop, tmp_path):
    paused = shop.run_sync("Refund 9")
    api = serve(store=tmp_path / "runs.db")
    assert (api.read("info")["viewer"], api.read("info")["agent"]) == (True, None)
    assert api.read("pauses")["pauses"][0]["id"] == paused.pauses[0].id
    for action in ("", *(f"/{paused.run_id}/{verb}" for verb in ("resume", "cancel", "fork"))):
        refused(api.post(f"runs{action}", json={}), 403, "only shows runs")
    assert api.read(f"runs/{paused.run_id}")["status"] == "paused"


def test_another_agents_run_is_not_taken_over(serve, shop):
    paused = shop.run_sync("Refund 9")
    api = serve(shop.replace(name="desk"))
    assert api.read("info")["agent"]["tools"] == ["refund"]
    refused(api.post(f"runs/{paused.run_id}/resume"), 422, "'shop'")
    refused(api.post(f"runs/{paused.run_id}/fork", json={"at": 1}), 422, "'shop'")


def test_an_unknown_run_is_a_404_everywhere(serve, shop):
    api = serve(shop)
    for path in ("", "/events", "/stream", "/events/1/request"):
        refused(api.get(f"runs/nope{path}"), 404, "no run 'nope'.")
    for path, body in {"resume": {}, "cancel": {}, "fork": {"at": 1}}.items():
        refused(api.post(f"runs/nope/{path}", json=body), 404, "no run 'nope'.")


def test_any_text_and_value_gets_through(serve):
    odd = "a\x00\x1b[2J\r\n\u2028\ud83d data: x"

    def peek() -> dict:
        """Look."""
        return {"text": odd, "nan": float("nan"), "bytes": b"\xff"}

    api = serve(Agent(ScriptedModel([Call("peek"), odd]), tools=[peek]))
    run = api.start()
    [result] = [data["result"] for _, data in api.frames(run) if data.get("type") == "tool_result"]
    assert (run["output"], result) == (odd, {"text": odd, "nan": "nan", "bytes": "/w=="})


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"agent": Agent(), "store": "memory"},
        {"agent": "app:agent"},
        {"store": "memory", "deps": 1},
        {"agent": Agent(), "deps": 1, "deps_for": print},
        {"store": "memory", "token": ""},
        {"store": "memory", "token": "two words"},
        {"store": "memory", "hosts": ["*"]},
        {"store": "memory", "hosts": ["example.com:80"]},
        {"store": "memory", "origins": ["example.com"]},
    ],
)
def test_a_server_that_could_not_work_is_refused(options):
    with pytest.raises(UsageError):
        Server(**options)
