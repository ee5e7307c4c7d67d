"""`ponder serve`, and a user's own app, in processes that are really stopped."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.temporal import temporal_server

from ponder import Agent
from ponder.cli import main
from ponder.cli.assembly import load_agent
from ponder.testing import ScriptedModel

pytestmark = pytest.mark.slow

CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("desk.py"), tmp_path)
    monkeypatch.chdir(tmp_path)
    for name in ("PONDER_TOKEN", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def launch():
    started = []

    def start(*arguments, **options):
        with Path("log").open("a") as log:
            command = [sys.executable, "-m", *arguments]
            options = {"stdout": subprocess.PIPE, "stderr": log, "text": True} | options
            started.append(subprocess.Popen(command, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def server(launch, connect):
    def start(*options):
        process = launch("ponder", "serve", "--port", "0", *options)
        url = re.fullmatch(r"(http://127.0.0.1:\d+)/\?token=(\S+)\n", process.stdout.readline())
        assert url, lines("log")
        return process, connect(*url.groups())

    return start


def lines(name):
    return Path(name).read_text().splitlines() if Path(name).exists() else []


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, lines("log")
        time.sleep(0.02)


def stored(frames):
    return [data for _, data in frames if "id" in data]


def test_a_killed_server_goes_on_and_so_does_its_stream(server):
    process, api = server("--agent", "desk", "--deps", "desk")
    thinking, shipping = api.start("pay think", wait=False), api.start("ship", wait=False)
    wait_for(lambda: len(lines("ledger")) == 3)
    before = api.events(thinking)
    process.kill()
    process.wait()
    Path("gate").touch()

    _, again = server("--agent", "desk", "--deps", "desk")
    assert again.headers["Authorization"] != api.headers["Authorization"]
    *frames, (_, run) = again.frames(thinking, last=before[-1]["id"])
    assert run["output"] == "paid thought"
    assert before + stored(frames) == again.events(thinking)
    assert again.until(shipping, "paused")["pauses"][0]["kind"] == "unknown_outcome"
    assert sorted(lines("ledger")) == ["pay till", "ship", "think", "think"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_server_that_is_told_to_stop_leaves_nothing_in_doubt(server, number):
    process, api = server("--agent", "desk", "--token", "open-sesame")
    run = api.start("ship pay", wait=False)
    frames = api.frames(run)
    wait_for(lambda: next(frames)[1].get("type") == "tool_call")
    wait_for(lambda: lines("ledger") == ["ship"])
    api.get(f"{api.url}/?token=open-sesame")
    process.send_signal(number)
    assert all(name != "error" for name, _ in frames)  # and it ends
    Path("gate").touch()
    assert (process.wait(60), process.stdout.read(), lines("log")) == (0, "", [])

    _, api = server("--agent", "desk")
    assert api.until(run, "ok")["output"] == "shipped paid"
    assert lines("ledger") == ["ship", "pay None"]


@pytest.mark.parametrize("stall", ["reading", "sending"])
def test_a_stalled_client_is_dropped_at_shutdown(server, stall):
    process, api = server("--agent", "desk:wordy", "--token", "t")
    run = api.start("recite " * 8)
    head = "HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer t\r\n"
    request = {
        "reading": f"GET /api/runs/{run['run_id']}/stream {head}\r\n",
        "sending": f"POST /api/runs {head}Expect: 100-continue\r\nContent-Length: 9\r\n\r\n",
    }
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(("127.0.0.1", int(api.url.rpartition(":")[2])))
        client.sendall(request[stall].encode())
        received = b""
        while (b"data:" if stall == "reading" else b"100") not in received:
            received += client.recv(1024)
        process.terminate()
        assert (process.wait(60), lines("log")) == (0, [])


def test_a_mounted_server_starts_and_stops_with_its_app(launch, connect):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        api = connect(f"http://127.0.0.1:{listening.getsockname()[1]}/agent")
        fd = listening.fileno()
        uvicorn = ("uvicorn", "desk:app", "--factory", "--fd", str(fd))
        process = launch(*uvicorn, pass_fds=[fd])
        run = api.start("think pay", wait=False)
        frames = api.frames(run, follow=True, token="open-sesame")
        next(frames)
        wait_for(lambda: lines("ledger") == ["think"])
        process.terminate()
        list(frames)
        access_log = process.communicate(timeout=60)[0]
        assert "/stream?follow=true" in access_log
        assert "sesame" not in access_log + "".join(lines("log"))

        Path("gate").touch()
        launch(*uvicorn, pass_fds=[fd])
        wait_for(lambda: len(lines("ledger")) == 4)  # with no request to wake it
        assert lines("ledger") == ["think", "closed", "think", "pay their till"]
        assert api.until(run, "ok")["output"] == "thought paid"


def test_with_no_agent_it_is_a_viewer_and_a_token_from_the_environment_is_not_logged(
    launch, connect
):
    run = Agent(ScriptedModel(["Hello"]), store="runs.db").run_sync("Hi")
    options = ("--store", "runs.db", "--port", "0", "--allow-host", "runs.example")
    process = launch("ponder", "serve", *options, env=os.environ | {"PONDER_TOKEN": "kept"})
    api = connect(re.fullmatch(r"(http://127.0.0.1:\d+)/\n", process.stdout.readline())[1], "kept")
    assert api.read(f"runs/{run.run_id}")["output"] == "Hello"
    assert api.post("runs", json={"task": "Hi"}).status_code == 403
    assert api.get("info", headers={"Host": "runs.example"}).json()["viewer"]


def test_workers_advance_what_the_server_takes_in(server, launch):
    with temporal_server() as temporal:
        queue = ("--temporal", temporal.address, "--namespace", "other", "--task-queue", "q")
        _, api = server("--agent", "desk", *queue)
        run = api.start("pay refund", wait=False)
        frames = api.frames(run, follow=True)
        assert (next(frames)[1]["status"], lines("ledger")) == ("running", [])

        launch("ponder", "worker", "--agent", "desk", "--deps", "desk", *queue)
        paused = next(data for name, data in frames if name == "run")
        assert api.answer(paused, answer="approve")["output"] == "paid refunded"
        assert list(frames)[-1][1]["status"] == "ok"
        at = next(e["id"] for e in api.events(run) if e.get("type") == "tool_result")
        fork = api.accepted(f"runs/{run['run_id']}/fork", {"at": at, "result": "free"})
        assert fork["pauses"][0]["tool"] == "refund"
        assert api.post(f"runs/{fork['run_id']}/cancel").json()["status"] == "stopped"
        assert lines("ledger") == ["pay till", "refund"]


def test_while_temporal_is_down_nothing_is_stored(server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        old = Agent(ScriptedModel(["Hello"]), name="desk", store="runs.db").run_sync("Hi")
        _, api = server("--agent", "desk", "--temporal", f"127.0.0.1:{closed.getsockname()[1]}")
        at = api.events({"run_id": old.run_id})[-2]["id"]
        for path, body in {"runs": {"task": "pay"}, f"runs/{old.run_id}/fork": {"at": at}}.items():
            reply = api.post(path, json=body)
            assert (reply.status_code, "Temporal" in reply.json()["detail"]) == (503, True)
    assert len(api.read("runs")["runs"]) == 1


def test_nothing_that_a_server_prints_can_command_a_terminal(server):
    process, api = server("--agent", "desk:noisy")
    assert api.start("echo")["status"] == "ok"
    process.terminate()
    assert process.wait(60) == 0
    assert_tame(Path("log").read_text(), "printed", "warned", "logged", "raised")


@pytest.mark.parametrize(
    ("arguments", "ways"),
    [
        (("ask", "echo", "--agent", "desk:noisy"), ("printed", "warned", "logged", "raised")),
        (("runs", "--agent", "desk:broken"), ("uncaught",)),
    ],
)
def test_nor_can_what_other_commands_print(launch, arguments, ways):
    printed = launch("ponder", *arguments).communicate(timeout=60)[0]
    assert_tame(printed + Path("log").read_text(), *ways)


def assert_tame(printed, *ways):
    assert not CONTROLS.search(printed)
    assert [way for way in ways if rf"{way} \x1b]0;owned" not in printed] == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--store nowhere.db", "no store at"),
        ("--deps desk", "--deps goes with --agent"),
        ("--temporal 127.0.0.1:1", "--temporal goes with --agent"),
        ("--agent desk --task-queue q", "--task-queue goes with --temporal"),
        ("--agent desk --deps desk --temporal 127.0.0.1:1", "to the workers"),
        ("--agent desk --temporal nowhere", "HOST:PORT"),
        ("--agent nowhere", "Can't load nowhere"),
        ("--port 70000", "Can't listen on port 70000"),
        ("--port TAKEN", "in use"),
        ("--host=", "--host is empty"),
        ("--port 0 --token=", "A token is"),
        ("--port 0 --allow-host *", "A host is"),
    ],
)
def test_bad_options_are_refused_in_one_line(options, words, monkeypatch, capsys, request):
    request.addfinalizer(load_agent.cache_clear)
    request.addfinalizer(lambda: sys.modules.pop("desk", None))
    monkeypatch.setattr(sys, "path", list(sys.path))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = options.replace("TAKEN", str(taken.getsockname()[1]))
        monkeypatch.setattr(sys, "argv", ["ponder", "serve", *options.split()])
        with pytest.raises(SystemExit, match="2"):
            main()
    assert re.fullmatch(f"Error: .*{words}.*\n", capsys.readouterr().err)
    assert not Path("nowhere.db").exists()


def test_several_agents_are_served_behind_a_login(launch, connect):
    agents = ("--agent", "desk.py", "--agent", "desk.py:sales")
    process = launch("ponder", "serve", "--port", "0", *agents, "--auth", "desk.py")
    url = re.fullmatch(r"(http://127.0.0.1:\d+)/\n", process.stdout.readline())
    assert url, lines("log")
    assert connect(url[1], "nobody").get("info").status_code == 401
    run = connect(url[1], "ada").start("refund", agent="sales")
    assert (run["agent"], run["user"], run["status"]) == ("sales", "ada", "paused")


def test_a_chat_opens_in_the_browser_with_its_token_on_no_command_line(launch, connect):
    Path("sales.csv").write_text("region,amount\nnorth,5\n")
    Path("browser").write_text('#!/bin/sh\necho "$1" > opened\n')
    Path("browser").chmod(0o700)
    options = ("--web", "--agent", "desk.py:unnamed", "--csv", "sales.csv")
    process = launch("ponder", "chat", *options, env=os.environ | {"BROWSER": "./browser"})
    url, token = process.stdout.readline().strip().split("/?token=")
    wait_for(lambda: lines("opened"))
    [link] = lines("opened")
    assert token not in link
    assert f"{url}/?token={token}" in Path(link.removeprefix("file://")).read_text()

    api = connect(url, token)
    agent = api.read("info")["agent"]
    assert (agent["name"][:5], len(agent["tools"]) > 4) == ("chat-", True)
    assert agent["description"] == "Ask about sales.csv."
    assert api.start("pay", thread="t")["output"] == "paid"
    process.terminate()
    assert process.wait(60) == 0
