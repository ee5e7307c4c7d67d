import json
import socket

import httpx
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from support.serving import serving

from ponder import Agent
from ponder.server import Server
from ponder.testing import ScriptedModel

pytestmark = pytest.mark.slow

JSON = {"Content-Type": "application/json"}


def greeter():
    return Agent(ScriptedModel(lambda _: "Hello"))


@pytest.fixture
def api(serve):
    return serve(greeter(), hosts=["Agents.example"], origins=["https://app.example"])


@pytest.fixture
def stranger(api):
    with httpx.Client(base_url=api.url, trust_env=False, timeout=60) as client:
        yield client


def test_every_route_of_the_api_needs_the_token(api, stranger):
    run = api.start()
    wrong = ["Bearer", "Bearer open", "Bearer open-sesame2", "Basic open-sesame", b"Bearer \xff"]
    for path, methods in stranger.get("openapi.json").json()["paths"].items():
        url = path.format(run_id=run["run_id"], event_id=1, number=0, pause_id="p")
        for method in methods:
            for headers in [{}, *({"Authorization": value} for value in wrong)]:
                reply = stranger.request(method, f"{url}?token=%ff", headers=headers, content="{")
                assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert len(api.read("runs")["runs"]) == 1


def test_a_token_in_the_url_only_reads(stranger):
    assert stranger.get("api/runs?limit=1&token=open%2Dsesame").status_code == 200
    assert stranger.post("api/runs?token=open-sesame", json={"task": "Hi"}).status_code == 401


def test_a_token_is_generated_if_none_is_given():
    one, other = (Server(store="memory").token for _ in range(2))
    assert (one != other, len(one)) == (True, 32)


@pytest.mark.parametrize("path", ["/", "/docs", "/api/info"])
def test_only_its_own_names_are_answered_to(api, path):
    def status(host):
        return api.get(api.url + path, headers={"Host": host}).status_code

    own = ["localhost", "LOCALHOST:9", "127.0.0.1:80", "[::1]:8765", "agents.example:443"]
    assert {status(host) for host in own} == {200}
    others = ["other.example", "localhost.example", "127.0.0.1.example", "x@localhost", "[", ""]
    others += ["localhost/x", "localhost:x", "sub.agents.example"]
    assert {status(host) for host in others} <= {400, 403}


def test_only_its_own_pages_may_call_it(api):
    def status(origin):
        return api.post("runs", json={"task": "Hi"}, headers={"Origin": origin}).status_code

    others = ["https://other.example", "null", "http://127.0.0.1:1", f"{api.url}.example", ""]
    assert ({status(origin) for origin in others}, api.read("runs")["runs"]) == ({403}, [])
    assert {status(api.url), status("https://app.example")} == {202}


def test_every_reply_has_a_strict_policy(api, stranger):
    for path in ("", "docs", "api/info", "nowhere"):
        headers = stranger.get(path).headers
        assert headers["Content-Security-Policy"].startswith(
            "default-src 'none'; script-src 'self'"
        )
        assert "unsafe" not in headers["Content-Security-Policy"]
        assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
        assert (headers["Referrer-Policy"], headers["Cache-Control"]) == ("no-referrer", "no-store")


def test_only_the_pages_own_files_are_served(stranger):
    assert "<html" in stranger.get("").text
    assert stranger.get("%2e%2e/app.py").status_code == 404


def test_a_large_body_is_refused_without_being_read(api):
    head = "POST /api/runs HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer open-sesame\r\n"
    chunk = b"10000\r\n" + b" " * 0x10000 + b"\r\n"
    for rest in (
        b"Content-Length: 33554433\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n" + 513 * chunk,
    ):
        with socket.create_connection(("127.0.0.1", api.base_url.port), timeout=60) as connection:
            connection.sendall(head.encode() + rest)
            assert connection.recv(100).startswith(b"HTTP/1.1 413")
    assert api.start("x" * 1_000_000)["status"] == "ok"


def nested(depth):
    return '{"task": "Hi", "context": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (nested(33), "32 levels"),
        (nested(200_000), "32 levels"),
        ("", "body: Field required"),
        ("{", "as JSON"),
        (b'{"task": "\xff"}', "as JSON"),
        ("[]", "body: "),
        ('{"task": " "}', "task is empty"),
        ('{"task": 7}', "task"),
        ('{"task": [{"role": "wizard"}]}', "A task is"),
        ('{"task": [{"role": "user", "content": 7}]}', "A task is"),
        ('{"task": [{"role": "user", "content": [{"text": 7}]}]}', "A task is"),
        ('{"task": "Hi", "context": NaN}', "out of range"),
        ('{"task": "Hi", "context": 1e999}', "out of range"),
        ('{"task": "Hi", "context": 1e-999999999}', "out of range"),
        ('{"task": "Hi", "context": ' + "9" * 5000 + "}", "as JSON"),
        ('{"task": "Hi", "model": "local"}', "model: Extra"),
        ('{"task": "Hi", "thread": ""}', "thread"),
        ('{"task": "Hi", "thread": "\\ud800"}', "thread"),
        ('{"task": "Hi", "run_id": "../x"}', "run_id"),
        ('{"task": "Hi", "strict": "no"}', "strict"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_bad_body_is_refused_and_starts_nothing(api, body, words):
    reply = api.post("runs", content=body, headers=JSON)
    assert (reply.status_code, words in reply.json()["detail"]) == (422, True), reply.text
    assert api.read("runs")["runs"] == []


def test_a_body_must_say_that_it_is_json(api):
    assert api.post("runs", content=nested(32), headers=JSON).status_code == 202
    assert api.post("runs", content=nested(2)).status_code == 415


def test_data_that_looks_like_a_stored_tag_or_a_path_stays_data(serve):
    agent, context = greeter(), {"$": "decimal", "v": "x"}
    assert serve(agent).start(context=context, documents=[__file__])["status"] == "ok"
    system = agent.model.requests[0].messages[0].content
    assert (json.dumps(context) in system, system.endswith(__file__)) == (True, True)


def test_under_a_prefix_it_has_everything_and_leaves_the_app_alone(connect):
    app = FastAPI()
    app.get("/own")(lambda: "theirs")
    Server(greeter(), token="open-sesame").mount(app, "/a/b")
    with serving(app) as url:
        api = connect(f"{url}/a/b")
        assert api.start()["output"] == "Hello"
        assert api.get(f"{url}/a/b?token=t").headers["location"] == f"{url}/a/b/?token=t"
        assert api.get(f"{url}/a/b/docs").status_code == api.get(f"{url}/a/b/").status_code == 200
        assert api.get(f"{url}/a/b/openapi.json").json()["servers"] == [{"url": "/a/b"}]
        assert api.get("runs", headers={"Authorization": ""}).status_code == 401
        own = api.get(f"{url}/own", headers={"Host": "other.example"})
        assert (own.json(), "Content-Security-Policy" in own.headers) == ("theirs", False)


def test_mounted_by_hand_it_starts_at_its_first_request():
    app, server = FastAPI(), Server(greeter())
    app.mount("/agent", server)
    client = TestClient(app, headers={"Authorization": f"Bearer {server.token}"})
    for _ in range(2):  # each on a loop of its own
        assert client.post("/agent/api/runs?wait=1", json={"task": "Hi"}).json()["status"] == "ok"
