"""`ponder check`, `restart`, `undo` and `ask --dry-run`."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

AGENT, NEWER = ("--agent", "travel:agent"), ("--agent", "travel:newer")


@pytest.fixture(autouse=True)
def _travel(folder):
    shutil.copy(Path(__file__).with_name("travel.py"), folder)
    yield
    sys.modules.pop("travel", None)


def test_check_fails_on_a_run_that_would_break_and_restart_saves_it(ponder, ledger):
    run = ponder("ask", "book upgrade", *AGENT).run
    same = ponder("check", *AGENT)
    assert (same.status, same.out.splitlines()[-1]) == (0, "1 run checked: 1 will resume.")
    changed = ponder("check", *NEWER)
    assert (changed.status, changed.out.split()[:2]) == (1, ["breaks", run])
    assert f"ponder restart {run} --agent travel:newer" in changed.out
    (found,) = ponder("check", run, *NEWER, "--json").json
    assert (found["run"]["run_id"], found["verdict"], found["key"]) == (run, "breaks", "#4")

    restarted = ponder("restart", run, *NEWER)
    assert (restarted.status, f"ponder resume {run}.restart" in restarted.err) == (3, True)
    assert ponder("check", *NEWER).status == 0
    assert ponder("resume", f"{run}.restart", "--approve", "all").out == "Done.\n"
    assert ledger() == ["book Oslo", "upgrade 9"]


def test_check_says_what_it_left_out(ponder):
    ponder("ask", "upgrade", *AGENT)
    other = ponder("check", "--agent", "travel:other")
    assert (other.status, other.out) == (0, "No open runs.\n")
    assert "Not checked: the open runs of the agent 'travel' (1)." in other.err
    assert ponder("check").refused("--agent")
    assert ponder("check", "misspelt", *AGENT).refused("`ponder runs` lists")
    assert ponder("check", *AGENT, "--store", "misspelt.db").refused("no store at")
    assert not Path("misspelt.db").exists()


def test_undo_lists_each_write_and_fails_if_one_stands(ponder, ledger):
    run = ponder("ask", "book email", *AGENT, "--json").json["run_id"]
    undone = ponder("undo", run)
    assert (undone.status, [line.split() for line in undone.out.splitlines()]) == (
        4,
        [
            ["stands", "email({})"],
            ["The", "tool", "has", "no", "undo."],
            ["undone", 'book({"city":', '"Oslo"})'],
            ["Writes", "undone:", "1", "of", "2."],
        ],
    )
    assert [each["status"] for each in ponder("undo", run, "--json").json["writes"]] == [
        "undone",
        "made",
    ]
    assert ledger() == ["book Oslo", "email", "cancel Oslo"]
    assert ponder("undo", "nothing").refused("no run 'nothing'")


@pytest.mark.slow
def test_an_undo_whose_process_is_killed_asks_what_happened(ponder, ledger):
    agent = "--agent", "travel:brief"
    run = ponder("ask", "book", *agent, "--json").json["run_id"]
    command = [sys.executable, "-m", "ponder", "undo", run]
    assert subprocess.run(command, env=os.environ | {"DIE": "1"}).returncode == -signal.SIGKILL
    while (asking := ponder("undo", run, "--json")).json["stop_reason"] == "busy":
        time.sleep(0.2)  # until the dead process's lease has run out
    (pause,) = asking.json["pauses"]
    assert (asking.status, pause["kind"]) == (3, "unknown_outcome")
    done = ponder("resume", f"{run}.undo", "--respond", f"{pause['id']}=cancelled")
    assert (done.out, ledger()) == ("Writes undone: 1 of 1.\n", ["book Oslo", "cancel Oslo"])


def test_a_dry_run_lists_its_writes(ponder, ledger):
    dry = ponder("ask", "book upgrade", *AGENT, "--dry-run")
    assert (dry.status, ledger()) == (0, [])
    assert 'not made  book({"city": "Oslo"})\nnot made  upgrade({})' in dry.err
