"""benchmarks/quality.py, on small sets of its own and a scripted server."""

import json
import sqlite3
import sys
from contextlib import closing

import pytest
from support.wire import Reply, error

from ponder import Call

AREA = {
    "name": "geo.area",
    "description": "An area.",
    "parameters": {"type": "dict", "properties": {"side": {"type": "integer"}}},
}
SUMS = [{"id": f"sum-{n}", "question": f"Sum {n}?", "expected": "7"} for n in range(3)]


@pytest.fixture
def quality(benchmark, wire, tmp_path, monkeypatch, capsys):
    def run(name, items, *options, status=0):
        lines = "".join(json.dumps({"id": "a", "question": "Well?"} | i) + "\n" for i in items)
        (tmp_path / "items.jsonl").write_text(lines)
        usual = ["--data", tmp_path, "--model", "m", "--base-url", wire.url]
        monkeypatch.setattr(sys, "argv", ["quality.py", name, *map(str, [*usual, *options])])
        assert benchmark("quality").main() == status
        run.out = capsys.readouterr().out
        return json.loads(run.out.splitlines()[-1])

    return run


def calling(name, **arguments):
    return Reply(calls=[Call(name, json.dumps(arguments), "c1")])


def chain(answer):
    return Reply(f"First this, then that. The answer is {answer}.")


@pytest.mark.parametrize(("side", "correct"), [(2, 1), ("2", 0), ("two", 0)])
def test_bfcl_is_scored_on_the_first_reply_as_written(quality, wire, monkeypatch, side, correct):
    monkeypatch.setenv("PONDER_API_KEY", "open-sesame")
    wire.script(lambda body: calling(body["tools"][0]["function"]["name"], side=side))
    item = {"category": "simple", "functions": [AREA], "expected": [{"geo.area": {"side": [2]}}]}
    summary = quality("bfcl", [item])
    assert [summary[key] for key in ("set", "n", "correct", "tokens")] == ["bfcl", 1, correct, 120]
    assert summary["categories"]["simple"]["correct"] == correct
    assert ("expected" in quality.out) != correct
    assert [seen.headers["authorization"] for seen in wire.requests] == ["Bearer open-sesame"]


def test_an_outage_is_neither_a_right_refusal_nor_kept(quality, wire, tmp_path):
    item = {"category": "irrelevance", "functions": [AREA], "expected": []}
    wire.script(*[error(503)] * 3, Reply("I can't."))
    summary = quality("bfcl", [item], "--store", tmp_path / "kept", status=1)
    assert (summary["correct"], summary["failed"]) == (0, 1)
    assert quality("bfcl", [item], "--store", tmp_path / "kept")["correct"] == 1


def test_spider_is_scored_on_the_last_query_that_ran(quality, wire, tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.sqlite")) as database:
        database.executescript("CREATE TABLE t(x); INSERT INTO t VALUES (1), (2);")
    queries = ["SELECT x FROM t", "SELECT sum(x) FROM t", "SELECT y FROM t"]
    item = {"database": "a.sqlite", "expected": [[3]], "ordered": False, "hardness": "easy"}
    wire.script(*[calling("sql_query", query=query) for query in queries], Reply("No idea."))
    assert quality("spider", [item])["correct"] == 1
    wire.script(calling("sql_query", query=queries[0]), Reply("3"))
    assert quality("spider", [item], "--max-steps", 1)["correct"] == 0
    assert "max_steps" in quality.out


def test_wtq_and_hotpotqa_are_given_their_sources(quality, wire, tmp_path):
    (tmp_path / "t.csv").write_text("city,people\nOslo,700\nBergen,290\n")
    wire.script(calling("csv_query", query="SELECT sum(people) FROM t"))
    wire.script(calling("finish", answer=["990"]))
    item = {"table": "t.csv", "expected": ["990"], "expected_canonical": ["990.0"]}
    assert quality("wtq", [item])["correct"] == 1
    assert "990" in wire.bodies[-1]["messages"][-1]["content"]

    (tmp_path / "corpus.jsonl").write_text('{"title": "Oslo", "text": "Oslo is in Norway."}\n')
    wire.script(calling("search_documents", query="Oslo"), Reply("In Norway"))
    summary = quality("hotpotqa", [{"expected": "Norway"}])
    assert (summary["correct"], summary["f1"]) == (0, 0.6667)
    assert "is in Norway" in wire.bodies[-1]["messages"][-1]["content"]


def test_samples_vote(quality, wire):
    wire.script(chain(6), chain(7), chain(7))
    summary = quality("gsm8k", SUMS[:1], "--samples", 3)
    assert (summary["correct"], summary["calls"]) == (1, 3)


def test_a_store_resumes_only_the_same_setup(quality, wire, tmp_path, benchmark, monkeypatch):
    store = ["--store", tmp_path / "kept.jsonl"]
    wire.script(chain(7), chain(7), chain(0))
    assert quality("gsm8k", SUMS, *store, "--limit", 1)["n"] == 1
    with store[1].open("a") as file:
        file.write('{"key": "cut sho')
    assert quality("gsm8k", SUMS, *store, "--skip", 1)["n"] == 2
    summary = quality("gsm8k", SUMS, *store)
    assert (summary["correct"], summary["tokens"], len(wire.requests)) == (2, 360, 3)

    wire.script(chain(0), calling("finish", answer=0), chain(0))
    for changed, options in [("model", ["--model", "n"]), ("engine", ["--engine", "react"])]:
        assert quality("gsm8k", SUMS, *store, "--limit", 1, *options)["correct"] == 0
        assert changed in quality.out.splitlines()[0]
    (tmp_path / "edited.py").touch()
    monkeypatch.setattr("ponder.__file__", str(tmp_path / "edited.py"))
    assert quality("gsm8k", SUMS, *store, "--limit", 1)["correct"] == 0
    assert "source" in quality.out.splitlines()[0]
