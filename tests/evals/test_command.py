"""`ponder compare`, against a scripted server."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support.wire import Reply, error

from ponder import Call

APP = '''
from ponder import Agent, ToolContext, tool

@tool(approval=True)
def refund(ctx: ToolContext) -> str:
    """Refund."""
    return ctx.deps

agent = Agent(tools=[refund], store="own.db")
terse = Agent(instructions="Be terse.")
deps = "refunded"

def short(case, outcome):
    print("noise")
    return len(outcome.output) < 3
'''


@pytest.fixture(autouse=True)
def folder(ponder):
    Path("desk.py").write_text(APP)
    Path("cases.csv").write_text("question,answer\nOne?,1\nTwo?,2\nThree?,3\n")


@pytest.fixture
def command(wire):
    return ["compare", "cases.csv", "--base-url", wire.url, "--tool-calls", "native"]


def test_every_engine_meets_every_model(ponder, command, wire):
    wire.script(*[lambda body: Reply("It is 1." if body["model"] == "a" else "9")] * 8)
    command += ["--engines", "react,functions", "--models", "a,b", "--scorer", "number"]
    command += ["--limit", "2", "--csv", "cases.csv"]
    status, out, _ = ponder(*command, "--html", "report.html")
    assert status == 0
    assert re.findall(r"(?m)^(\w+ / \w) +(\d/\d)", out) == [
        ("react / a", "1/2"),
        ("react / b", "0/2"),
        ("functions / a", "1/2"),
        ("functions / b", "0/2"),
    ]
    assert "can't be told apart" in out
    assert all("csv_query" in str(body["tools"]) for body in wire.bodies)
    assert Path("report.html").read_text("utf-8").count("<details>") == 6
    trials = json.loads(ponder(*command, "--json")[1])["trials"]
    assert {trial["reused"] for trial in trials} == {True}
    wire.script(*[Reply("1")] * 8)
    assert "from the store" not in ponder(*command, "--tag", "again")[1]


def test_your_own_agents_and_scorer(ponder, command, wire):
    wire.script(*[lambda body: Reply("1" if "terse" in str(body) else "Well, 1")] * 6)
    command += ["--model", "m", "--agents", "desk:agent,desk:terse", "--scorer", "desk:short"]
    found = json.loads(ponder(*command, "--json")[1])
    assert [each["correct"] for each in found["standings"]] == [0, 3]
    assert found["scorer"] == "short"


def test_a_judge_on_the_same_server(ponder, command, wire):
    verdict = json.dumps({"reason": "It agrees.", "correct": True})
    wire.script(Reply("Just one"), Reply(calls=[Call("finish", verdict, "c")]))
    _, out, _ = ponder(*command, "--model", "m", "--judge", "big", "--limit", "1")
    assert "1/1" in out
    assert "model-judged by big" in out


def test_a_pause_and_an_outage_are_reported_and_can_be_finished(ponder, command, wire):
    command += ["--agent", "desk", "--deps", "desk", "--models", "m", "--concurrency", "1"]
    wire.script(Reply(calls=[Call("refund", "{}", "c")]), *[error(503)] * 3, Reply("3"))
    status, out, _ = ponder(*command)
    assert (status, "1 of 3 paused" in out, "1 of 3 cut short" in out) == (1, True, True)
    wire.script(Reply("2"))
    status, _, err = ponder(*command)
    assert status == 3
    wire.script(Reply("1"))
    assert ponder("resume", re.search(r"resume (\S+)", err)[1], "--approve", "all")[0] == 0
    assert wire.bodies[-1]["messages"][-1]["content"] == "refunded"
    status, out, _ = ponder(*command)
    assert (status, "3/3" in out) == (0, True)
    assert not Path("own.db").exists()


@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
@pytest.mark.slow
def test_a_stopped_process_goes_on_where_it_was(command, wire, ending):
    reached, release = threading.Event(), threading.Event()
    held = Reply("lost", wait=lambda: (reached.set(), release.wait(30)))
    wire.script(Reply("1"), held, Reply("2"), Reply("3"))
    command = [sys.executable, "-m", "ponder", *command, "--model", "m", "--concurrency", "1"]
    terminal = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=terminal) as first:
        assert reached.wait(30)
        first.send_signal(getattr(signal, ending))
        err = first.communicate()[1].decode()
    release.set()
    if ending == "SIGINT":
        assert (first.returncode, "1/3" in err, "goes on from here" in err) == (130, True, True)
    assert "3/3" in subprocess.check_output(command, text=True)
    assert len(wire.requests) == 4


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--engines", "react,nope"], "No engine is called 'nope'"),
        (["--engines", "react,react"], "different names"),
        (["--models", "a,b"], "not both"),
        (["--scorer", "fuzzy"], "--scorer is exact"),
        (["--scorer", "desk:nope"], "Can't load desk:nope"),
        (["--scorer", "f1", "--judge", "m"], "not both"),
        (["--html", "nowhere/report.html"], "Can't write"),
        (["--html", "cases.csv"], "names the file of cases"),
        (["--concurrency", "0"], "at least 1"),
        (["--limit", "0"], "above 0"),
    ],
)
def test_bad_input_is_refused_before_any_model_call(ponder, command, wire, options, words):
    status, out, err = ponder(*command, "--model", "m", *options)
    assert (status, out, wire.requests) == (2, "", [])
    assert words in err
