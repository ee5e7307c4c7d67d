import json
import runpy
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from support.wire import Reply, Wire

from ponder import Call, ToolError
from ponder.engines import engine_names
from ponder.testing import ScriptedModel

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def wire(monkeypatch):
    """The model of the examples that run in a process of their own."""
    with Wire() as server:
        monkeypatch.setenv("PONDER_MODEL", "ollama:scripted")
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        yield server


def run(example, typed="", *arguments):
    command = [sys.executable, EXAMPLES / example, *arguments]
    result = subprocess.run(command, input=typed, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result


def desk(body):
    """The router, either worker or the merge, since the workers ask in any order."""
    tools = [tool["function"]["name"] for tool in body.get("tools", ())]
    *_, before, last = body["messages"]
    if last["role"] == "tool":
        return Reply(last["content"])
    if tools == ["track"]:
        return Reply(calls=[Call("track", {"order": 1001}, "c1")])
    if tools == ["refund"]:
        return Reply(calls=[Call("refund", {"order": 1002, "euros": 60}, "c2")])
    if before["role"] == "assistant":
        return Reply(before["content"])
    tasks = [{"worker": "shipping", "task": "Track it"}, {"worker": "billing", "task": "Refund it"}]
    return Reply(json.dumps({"assignments": tasks}))


def test_every_engine_has_an_example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "patterns")
    loaded = (runpy.run_path(str(path)) for path in (EXAMPLES / "patterns").glob("*.py"))
    shown = {names["agent"].explain()["engine"] for names in loaded if "agent" in names}
    del sys.modules["shop"]  # the command's tests have a module of that name too
    built_in = {"react", "functions", "structured", "autonomous", "cot", "plan", "reflect"}
    assert shown == built_in | {"supervisor", "code"} <= set(engine_names())


def test_the_reconciliation_finds_the_planted_discrepancy(tmp_path):
    example = runpy.run_path(str(EXAMPLES / "reconcile.py"))
    calls = {
        "sql_query": {"query": "SELECT * FROM orders"},
        "csv_query": {"query": "SELECT * FROM report"},
        "differences": {"orders": "{{1.rows}}", "report": "{{2.rows}}"},
    }
    steps = [
        {"id": str(number), "description": name, "tool": name, "arguments": arguments}
        for number, (name, arguments) in enumerate(calls.items(), 1)
    ]
    agent = example["build"](tmp_path, ScriptedModel([{"steps": steps}, "Order 1003"]))
    assert agent.run_sync(example["TASK"]).results("differences") == [
        ["order 1003 is 310 in the orders table but 130 in the report"]
    ]


def test_the_research_assistant_answers_from_the_notes_and_lists_them(wire):
    steps = [
        {"id": name, "description": name, "tool": "search_documents", "arguments": {"query": name}}
        for name in ("Hubble", "Webb")
    ]
    wire.script(Reply(json.dumps({"steps": steps})), Reply("2.4 and 6.5 metres [1] [2]."))
    listed = dict(line.split() for line in run("research_assistant.py").stdout.splitlines())
    assert sorted(listed.values()) == ["hubble.md", "webb.md"]
    findings = wire.requests[-1].raw.decode()
    assert all(f"{number} ({source})" in findings for number, source in listed.items())
    assert "6.5 metres wide" in findings


def test_the_data_analyst_saves_a_chart_and_keeps_a_thread(wire, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    query = "SELECT region, SUM(amount) AS total FROM Orders GROUP BY region"
    most = f"SELECT region FROM ({query}) ORDER BY total DESC LIMIT 1"
    wire.script(Reply(calls=[Call("chart", {"query": query, "title": "Sales"}, "a")]), Reply("So."))
    wire.script(Reply(calls=[Call("data_query", {"query": most}, "b")]), Reply("West."))
    saved, rows = run("data_analyst.py", "", "Chart the sales.", "Who leads?").stdout.splitlines()
    assert Path(saved.removeprefix("Saved ")).read_bytes().startswith(b"\x89PNG")
    assert rows.endswith(" gave [['West']]")
    assert b"Chart the sales." in wire.requests[-1].raw


@pytest.mark.parametrize(("typed", "refunded"), [("y\n", True), ("\n", False)])
def test_the_supervised_desk_refunds_only_on_a_yes(wire, typed, refunded):
    wire.script(*[desk] * 6)
    assert "Approve refund(" in run("supervised_desk.py", typed).stdout
    findings = wire.requests[-1].raw.decode()
    assert "due on Friday" in findings
    assert ("Refunded 60 euros" in findings) == refunded


async def test_the_supervised_desk_refunds_no_more_than_was_paid():
    refund = runpy.run_path(str(EXAMPLES / "supervised_desk.py"))["refund"]
    await refund(1002, 40)
    with pytest.raises(ToolError, match="Only 20 euros"):
        await refund(1002, 40)


def test_the_supervised_desk_can_be_served(wire, tmp_path):
    wire.script(*[desk] * 6)
    options = ["--agent", EXAMPLES / "supervised_desk.py", "--store", tmp_path / "runs.db"]
    command = [sys.executable, "-m", "ponder", "serve", "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url, token = server.stdout.readline().strip().split("?token=")
            caller = {"headers": {"Authorization": f"Bearer {token}"}, "params": {"wait": True}}
            with httpx.Client(base_url=url, timeout=60, trust_env=False, **caller) as api:
                paused = api.post("api/runs", json={"task": "Track one, refund another"}).json()
                [pause] = paused["pauses"]
                answers = {pause["id"]: {"answer": "approve", "arguments": {"euros": 45}}}
                done = api.post(f"api/runs/{paused['run_id']}/resume", json={"answers": answers})
        finally:
            server.kill()
    assert (pause["agent"], pause["tool"], done.json()["status"]) == ("billing", "refund", "ok")
    assert "Refunded 45 euros on order 1002." in done.json()["output"]


@pytest.mark.parametrize(
    ("example", "printed"),
    [
        ("redactor.py", ["7 [email]"]),
        ("cost_cap.py", ["7 a@b.org (ok"]),
        ("reply_cache.py", ["7 a@b.org (model calls: 1)", "7 a@b.org (model calls: 0)"]),
    ],
)
def test_the_hooks_run_as_scripts(wire, example, printed):
    wire.script(Reply("7 a@b.org"))
    assert [line.partition(",")[0] for line in run(example).stdout.splitlines()] == printed
    assert b"ada@example.com" not in wire.requests[0].raw


def test_the_support_desk_chats_on_while_a_refund_waits(wire, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(name, **arguments):
        return Reply(calls=[Call(name, arguments, name)])

    wire.script(call("transfer_to_billing"), call("refund", order=1002, euros=12.5))
    wire.script(call("transfer_to_shipping"), call("track", order=1003), Reply("Not yours."))
    typed = "Refund 12.50 on 1002 to card 4111 1111 1111 1111\nWhere is 1003?\n"
    assert "shipping: Not yours." in run("support_desk.py", typed, "ada").stdout
    assert b"This customer has no order 1003" in wire.requests[-1].raw
    assert not any(b"4111" in request.raw for request in wire.requests)

    wire.script(Reply("Your refund is made."))
    assert "ada: Approve refund(" in run("support_desk.py", "y\n", "--staff").stdout
    with closing(sqlite3.connect("shop.db")) as db:
        assert db.execute("SELECT order_id, cents FROM refunds").fetchall() == [(1002, 1250)]
    assert "billing: Your refund is made." in run("support_desk.py", "", "ada").stdout
    assert run("support_desk.py", "", "bob").stdout == "bob: "


def test_the_returns_desk_is_backtested_without_a_refund(wire, tmp_path, monkeypatch):
    def reply(body):
        system, *_, last = body["messages"]
        if "scratched" in str(last["content"]) and "happy" in system["content"]:
            return Reply(calls=[Call("refund", {"order": 1045, "euros": 80}, "c1")])
        return Reply("Sorry about that.")

    monkeypatch.chdir(tmp_path)
    wire.script(*[reply] * 9)
    run("returns_desk.py")
    agent = f"{EXAMPLES / 'returns_desk.py'}:new"
    command = [sys.executable, "-m", "ponder", "backtest", "--agent", agent]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, "+ refund(order=1045, euros=80)" in done.stdout) == (1, True)
    assert "REFUNDED" not in done.stdout + done.stderr
