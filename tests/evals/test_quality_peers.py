"""benchmarks/quality_peers.py against a scripted server, in the environment that has the peers."""

import json
import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from support.wire import Reply, error

PYTHON = os.environ.get("PONDER_PEERS_PYTHON")
SCRIPT = Path(__file__).parents[2] / "benchmarks/quality_peers.py"
LOOPBACK_ONLY = """
import sys

def guard(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        raise SystemExit(f"A peer looked for {arguments[0]}.")

sys.addaudithook(guard)
"""

pytestmark = [
    pytest.mark.skipif(not PYTHON, reason="PONDER_PEERS_PYTHON names no Python with the peers."),
    pytest.mark.parametrize("peer", ["smolagents", "dspy"]),
]


def says(peer, query=None, answer=None):
    if peer == "smolagents":
        code = f"print(sql_engine({query!r}))" if query else f"final_answer({answer!r})"
        return Reply(f"Thought: Next.\n<code>\n{code}\n</code>")
    name, arguments = ("sql_engine", {"query": query}) if query else ("submit", {"answer": answer})
    calls = json.dumps({"tool_calls": [{"name": name, "args": arguments}]})
    parts = {"next_thought": "Next.", "tool_calls": calls, "completed": ""}
    return Reply("\n\n".join(f"[[ ## {name} ## ]]\n{text}" for name, text in parts.items()))


@pytest.fixture
def score(peer, wire, tmp_path):
    def run(name, item, *options):
        (tmp_path / "sitecustomize.py").write_text(LOOPBACK_ONLY)
        (tmp_path / "items.jsonl").write_text(json.dumps({"id": "a", "question": "Sum?"} | item))
        command = [PYTHON, SCRIPT, name, "--peer", peer, "--data", tmp_path, "--model", "m"]
        command += ["--base-url", wire.url, "--store", tmp_path / "kept.jsonl", *options]
        own = {"PYTHONPATH": str(tmp_path), "DSPY_CACHEDIR": str(tmp_path), "PONDER_API_KEY": "k"}
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | own)
        assert done.stdout.endswith("}\n"), done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return run


def test_spider_is_scored_on_the_last_query_within_the_step_limit(score, peer, wire, tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.sqlite")) as database:
        database.executescript("CREATE TABLE t(pay); INSERT INTO t VALUES (1), (2);")
    item = {"database": "a.sqlite", "expected": [[3]], "ordered": False}
    wire.script(says(peer, "SELECT sum(pay) FROM t"), says(peer, "DELETE FROM t"))
    wire.script(says(peer, answer="No idea."))
    for _ in range(2):
        summary = score("spider", item, "--max-steps", "2")
        assert [summary[key] for key in ("set", "n", "correct", "tokens")] == ["spider", 1, 1, 360]
    assert len(wire.requests) == 3
    assert wire.requests[0].headers["authorization"] == "Bearer k"
    assert "- pay" in str(wire.bodies[0]["messages"])
    assert all(body["temperature"] == 0 and "tools" not in body for body in wire.bodies)


def test_wtq_is_scored_on_the_answer_and_a_refusal_is_not_kept(score, peer, wire, tmp_path):
    (tmp_path / "t.csv").write_text('city,people\nOslo,"1,700"\nBergen,290\n')
    item = {"table": "t.csv", "expected": ["1,990"], "expected_canonical": ["1990.0"]}
    wire.script(error(401))
    assert score("wtq", item)["failed"] == 1
    wire.script(says(peer, "SELECT sum(people) FROM data"), says(peer, answer=["1990"]))
    assert score("wtq", item)["correct"] == 1
    assert "1990" in str(wire.bodies[-1]["messages"])
