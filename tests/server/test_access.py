"""Every route, as a stranger, as the customer whose run it is, as another, and as an operator."""

from base64 import b64encode

import httpx
import pytest
from fastapi.routing import iter_route_contexts
from starlette.routing import Mount
from support.logins import authenticate
from support.serving import serving

from ponder import Agent, Artifact, Call, tool
from ponder.server import Server
from ponder.testing import ScriptedModel

SECRET = "order-4711"  # in all that is Ada's

# The status for the owner (ada), another customer (bob) and an operator. A stranger gets 401.
# In a path or a body, RUN and PAUSE stand for Ada's paused run, whose thread is "help",
# and ASK and STEP for the ids of two of its events.
APPROVAL = {"answers": {"PAUSE": {"answer": "approve"}}}
A2A = "?A2A-Version=1.0"
A2A_APPROVAL = {
    "messageId": "m",
    "role": "ROLE_USER",
    "taskId": "RUN",
    "parts": [{"data": APPROVAL}],
}
SAID = {"id": "m", "role": "user", "content": "Hi", "parts": [{"type": "text", "text": "Hi"}]}
RESULT = {"role": "tool", "tool_call_id": "call_1_RUN", "content": "Refunded."}
AG_UI = {"threadId": "help", "runId": "r", "messages": [SAID]}
RESOLVED = {"interruptId": "PAUSE", "status": "resolved", "payload": {"approved": True}}
_PART = {"type": "tool-refund", "state": "approval-responded"}
APPROVED = {
    "id": "RUN",
    "role": "assistant",
    "parts": [_PART | {"approval": {"id": "PAUSE", "approved": True}}],
}


def rpc(method, **params):
    """In JSON-RPC, that there is no such task comes with status 200."""
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


ROUTES = [
    ("GET", "/api/info", None, 200, 200, 200),
    ("GET", "/api/runs", None, 200, 200, 200),
    ("GET", "/api/runs?thread=help", None, 200, 200, 200),
    ("GET", "/api/runs?user=ada", None, 200, 403, 200),
    ("GET", "/api/runs?before=RUN", None, 200, 404, 200),
    ("GET", "/api/pauses", None, 403, 403, 200),
    ("GET", "/api/threads", None, 200, 200, 200),
    ("GET", "/api/threads?search=order", None, 200, 200, 200),
    ("GET", "/api/threads?before=RUN", None, 200, 404, 200),
    ("GET", "/api/turns?thread=help", None, 200, 200, 200),
    ("GET", "/api/turns?thread=help&user=ada", None, 200, 403, 200),
    ("GET", "/api/forks?run=RUN", None, 403, 403, 200),
    ("GET", "/api/runs/RUN/turn", None, 200, 404, 200),
    ("GET", "/api/runs/RUN/attachments/0", None, 200, 404, 200),
    ("GET", "/api/runs/RUN/artifacts/0", None, 404, 404, 200),  # hers once the run has its answer
    ("GET", "/api/runs/RUN/pauses/PAUSE/schemas", None, 403, 404, 200),
    ("GET", "/api/runs/RUN", None, 200, 404, 200),
    ("GET", "/api/runs/RUN/events", None, 403, 404, 200),
    ("GET", "/api/runs/RUN/events/ASK/request", None, 403, 404, 200),
    ("GET", "/api/runs/RUN/stream", None, 200, 404, 200),
    ("GET", "/api/runs/RUN/stream?drafts=true", None, 403, 404, 200),
    ("POST", "/api/runs?wait=true", {"task": "Hi", "thread": "help"}, 409, 202, 202),
    ("POST", "/api/runs?wait=true", {"task": "Hi", "run_id": "RUN"}, 422, 202, 202),
    ("POST", "/api/runs?wait=true", {"task": "Hi", "user": "ada"}, 202, 403, 202),
    ("POST", "/api/runs?wait=true", {"task": "Hi", "user": None}, 403, 403, 202),
    ("POST", "/api/runs?wait=true", {"task": "Hi", "context": "I am staff"}, 403, 403, 202),
    ("POST", "/api/runs/RUN/resume", {}, 202, 404, 202),
    ("POST", "/api/runs/RUN/resume?wait=true", APPROVAL, 403, 404, 202),
    ("POST", "/api/runs/RUN/cancel", {}, 200, 404, 200),
    ("POST", "/api/runs/RUN/undo?wait=true", {}, 403, 404, 202),
    ("POST", "/api/runs/RUN/fork?wait=true", {"at": "STEP"}, 403, 404, 202),
    ("GET", "/v1/models", None, 200, 200, 200),
    ("GET", "/v1/models/shop", None, 200, 200, 200),
    ("POST", "/v1/chat/completions", {"model": "shop", "messages": [SAID]}, 200, 200, 200),
    ("POST", "/v1/chat/completions", {"model": "shop", "messages": [RESULT]}, 400, 400, 400),
    ("POST", "/ag-ui", AG_UI, 200, 200, 200),
    ("POST", "/ag-ui", AG_UI | {"resume": [RESOLVED]}, 422, 422, 422),
    ("POST", "/vercel", {"id": "help", "messages": [SAID]}, 200, 200, 200),
    ("POST", "/vercel", {"id": "help", "messages": [SAID, APPROVED]}, 422, 422, 422),
    ("GET", "/vercel/help/stream", None, 204, 204, 204),
    ("POST", "/a2a" + A2A, rpc("GetTask", id="RUN"), 200, 200, 200),
    ("POST", "/a2a" + A2A, rpc("ListTasks"), 200, 200, 200),
    ("POST", "/a2a" + A2A, rpc("CancelTask", id="RUN"), 200, 200, 200),
    ("POST", "/a2a" + A2A, rpc("SendMessage", message=A2A_APPROVAL), 403, 200, 200),
    ("POST", "/a2a/shop" + A2A, rpc("SendStreamingMessage", message=A2A_APPROVAL), 403, 200, 200),
]
# These hold nothing of anyone's.
PUBLIC = ["/", "/docs", "/docs.css", "/openapi.json"]
PUBLIC += ["/.well-known/agent-card.json", "/a2a/shop/.well-known/agent-card.json"]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def server(paid):
    @tool(approval=True)
    def refund(order: str) -> str:
        """Refund an order."""
        paid.append(order)
        return "Refunded."

    @tool(repeatable=True)
    def receipt() -> Artifact:
        """The order's receipt."""
        return Artifact("receipt.txt", "text/plain", SECRET.encode())

    def reply(request):
        said = request.messages[-1].content
        if f"Refund {SECRET}" in said:
            return [Call("receipt"), Call("refund", {"order": SECRET})]
        return " ".join(each.content for each in request.messages if each.role == "user")

    agent = Agent(ScriptedModel(reply), tools=[refund, receipt], name="shop", store="memory")
    return Server(agent, authenticate=authenticate)


def call(url, who, method, path, body=None, **names):
    def fill(value):
        if isinstance(value, dict):
            return {fill(key): fill(item) for key, item in value.items()}
        if isinstance(value, list):
            return [*map(fill, value)]
        for name, real in names.items() if isinstance(value, str) else ():
            if value == name:
                return real
            value = value.replace(name, str(real))
        return value

    headers = {"Authorization": f"Bearer {who}"} if who else {}
    settings = {"headers": headers, "timeout": 60, "trust_env": False, "verify": False}
    return httpx.request(method, url + fill(path), json=fill(body), **settings)


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: f"{route[0]} {route[1]}")
def test_who_may_use_a_route(server, paid, route):
    request, (owner, other, operator) = route[:3], route[3:]
    with serving(server) as url:
        task = {"task": f"Refund {SECRET}", "thread": "help"}
        task["attachments"] = [{"name": "a.txt", "data": b64encode(SECRET.encode()).decode()}]
        run = call(url, "ada", "POST", "/api/runs?wait=true", task).json()
        names = {"RUN": run["run_id"], "PAUSE": run["pauses"][0]["id"]}
        events = call(url, "operator", "GET", "/api/runs/RUN/events", **names).json()["events"]
        ids = {event["event"]: event["id"] for event in events}
        names |= {"ASK": ids["model_call"], "STEP": ids["step"]}

        for who, status in ((None, 401), ("nobody", 401), ("bob", other)):
            reply = call(url, who, *request, **names)
            assert (reply.status_code, SECRET in reply.text) == (status, False), reply.text
        assert call(url, "ada", "GET", "/api/runs/RUN", **names).json() == run

        reply = call(url, "ada", *request, **names)
        assert (reply.status_code, paid) == (owner, []), reply.text
        reply = call(url, "operator", *request, **names)
        assert reply.status_code == operator, reply.text


def test_the_table_has_every_route(server):
    tried = [(method, path.partition("?")[0]) for method, path, *_ in ROUTES]
    tried += [("GET", path) for path in PUBLIC]
    missing = []
    for route in iter_route_contexts(server._api.routes):
        if isinstance(route.route, Mount):
            assert route.path == "", "Only the page is mounted."
            continue
        for method in route.methods - {"HEAD"}:
            # A path goes to the first route that fits it, and so counts for no other.
            fits = [each for each in tried if each[0] == method and route.path_regex.match(each[1])]
            tried = [each for each in tried if each not in fits]
            missing += [] if fits else [f"{method} {route.path}"]
    assert missing == []


def test_what_is_public_needs_no_login(server):
    with serving(server) as url:
        assert [call(url, None, "GET", path).status_code for path in PUBLIC] == [200] * len(PUBLIC)
