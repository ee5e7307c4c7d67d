"""`ponder backtest`, `runs import-chats` and `runs save`, against a scripted server."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support.wire import Reply, error

from ponder import Call

APP = '''
import os
from pathlib import Path
from ponder import Agent, tool
from ponder.models import OpenAIChat

def refund(order: int, euros: int) -> str:
    """Refund."""
    Path("refunded").touch()
    return "Refunded."

@tool(repeatable=True)
def look(order: int) -> str:
    """Look."""
    print("noise")
    return "Paid."

model = OpenAIChat("m", base_url=os.environ["DESK_URL"], tool_calls="native", retries=0)
agent = Agent(model, name="desk", tools=[refund, look], store="runs.db")
'''
DESK = "--agent", "desk:agent"
BACKTEST = "backtest", *DESK, "--concurrency", "1"


def refunding(euros):
    def reply(body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            return Reply("Done.")
        order = int(last["content"].split()[-1])
        return Reply(calls=[Call("refund", {"order": order, "euros": euros(order)}, "c")])

    return [reply] * 6


@pytest.fixture(autouse=True)
def imported(tmp_path, monkeypatch, wire, ponder):
    monkeypatch.setenv("DESK_URL", wire.url)
    Path("desk.py").write_text(APP)
    with Path("log.jsonl").open("w") as log:
        for order in (1, 2, 3):
            call = {"name": "refund", "arguments": json.dumps({"order": order, "euros": 40})}
            messages = [
                {"role": "user", "content": f"<b>\x1b[2JRefund\norder {order}"},
                {"role": "assistant", "tool_calls": [{"id": "c", "function": call}]},
                {"role": "tool", "tool_call_id": "c", "content": "Refunded."},
                {"role": "assistant", "content": "Done."},
            ]
            chat = {"id": f"t{order}", "created": f"2025-03-0{order}T12:00", "messages": messages}
            print(json.dumps(chat), file=log)
    assert ponder("runs", "import-chats", "log.jsonl", *DESK) == (0, "", "Turns imported: 3.\n")


def progress_files():
    return list(Path("data/ponder/backtests").glob("*"))


def test_changed_writes_are_shown_and_exit_with_1(ponder, wire):
    wire.script(*refunding(lambda order: 20 if order == 2 else 40))
    status, out, _ = ponder(*BACKTEST, "--html", "report.html")
    assert status == 1
    assert out.splitlines()[:6] == [
        "turn   writes   answer  tokens   message",
        r"t2 #1  changed  same    ? → 240  <b>\x1b[2JRefund order 2",
        "  ~ refund(order=2, euros=40 → 20)",
        "",
        "turns    2 same, 1 changed, 0 not followed (33% changed, 95% interval 6%-79%)",
        "writes   2 same, 1 changed, 0 new, 0 missing; none was run",
    ]
    page = Path("report.html").read_text()
    assert page.index("t2 #1") < page.index("t1 #1")
    assert ("<ins>20</ins>" in page, "&lt;b&gt;" in page, "<b>\\x1b" in page) == (True, True, False)
    assert (Path("refunded").exists(), progress_files()) == (False, [])


def test_json_filters_and_exit_0(ponder, wire):
    wire.script(*refunding(lambda order: 40)[:4])
    status, out, _ = ponder(*BACKTEST, "--json", "--since", "2025-03-02", "--until", "2025-03-03")
    data = json.loads(out)
    assert (status, data["counts"]) == (0, {"same": 2, "changed": 0, "unfollowed": 0})
    arguments = {"order": 2, "euros": 40}
    same = {"kind": "same", "tool": "refund", "old": arguments, "new": arguments, "declined": False}
    assert (data["turns"][0]["writes"], data["new"]["tokens"]) == ([same], 480)


def test_a_backtest_that_shows_nothing_does_not_pass(ponder, wire):
    look = Reply(calls=[Call("look", {"order": 1}, "c")])
    wire.script(look, look, *refunding(lambda order: 40)[:1])
    status, out, err = ponder(*BACKTEST, "--thread", "t1")
    assert (status, "--live-reads" in err, "no result for look(order=1)" in out) == (4, True, True)


def test_after_an_outage_only_the_failed_turns_run_again(ponder, wire):
    wire.script(*refunding(lambda order: 40)[:4], error(500))
    assert ponder(*BACKTEST)[0] == 4
    wire.script(*refunding(lambda order: 40)[:2])
    status, out, _ = ponder(*BACKTEST, "--all")
    assert (status, len(wire.requests), progress_files()) == (0, 7, [])
    assert [line[:2] for line in out.splitlines()[1:4]] == ["t1", "t2", "t3"]


@pytest.mark.slow
def test_it_goes_on_after_it_is_killed(ponder, wire):
    reached, released = threading.Event(), threading.Event()
    stuck = Reply("Late.", wait=lambda: (reached.set(), released.wait(60)))
    wire.script(*refunding(lambda order: 40)[:4], stuck)
    with subprocess.Popen([sys.executable, "-m", "ponder", *BACKTEST]) as process:
        assert reached.wait(120)
        process.send_signal(signal.SIGKILL)
    released.set()
    wire.script(*refunding(lambda order: 40)[:2])
    status, out, _ = ponder(*BACKTEST)
    assert (status, out.splitlines()[-1]) == (0, "reused   2 turns, from an earlier backtest")


@pytest.mark.parametrize(
    ("options", "why"),
    [
        (["--since", "monday"], "--since takes"),
        (["--seed", "3"], "--seed is for --sample"),
        (["--store", "typo.db"], "There is no store at"),
        (["--html", "runs.db"], "--html names the store"),
        (["--keep", "runs.db"], "being tested"),
        (["--ignore", "euro"], "No tool has an argument 'euro'"),
        (["--user", "ana"], "no runs of the user"),
    ],
)
def test_bad_input(ponder, wire, options, why):
    status, _, err = ponder(*BACKTEST, *options)
    assert (status, why in err, wire.requests) == (2, True, []), err


def test_saved_cases_can_be_compared(ponder, wire):
    assert ponder("runs", "save", "cases.jsonl", *DESK, "--until", "2025-03-02")[0] == 0
    assert "exists already" in ponder("runs", "save", "cases.jsonl", *DESK)[2]
    wire.script(*refunding(lambda order: 20 * order), *refunding(lambda order: 20 * order)[:2])
    _, out, _ = ponder("compare", "cases.jsonl", *DESK, "--repeats", "2", "--json")
    verdicts = [(trial["case"], trial["verdict"]) for trial in json.loads(out)["trials"]]
    assert verdicts == [("t1", "wrong")] * 2 + [("t2", "right")] * 2


@pytest.mark.slow
def test_saved_tests_fail_where_the_writes_change(ponder, wire):
    Path("tests").mkdir()
    assert ponder("runs", "save", "tests/test_refunds.py", *DESK)[0] == 0
    wire.script(*refunding(lambda order: 20 if order == 2 else 40))
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "test_refunds.py"]
    plain = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd="tests", env=plain, capture_output=True, text=True)
    assert "1 failed, 2 passed" in done.stdout
    assert "~ refund(order=2, euros=40 → 20)" in done.stdout
    assert not list(Path().rglob("refunded"))
