import re
from pathlib import Path

import pytest
from support.wire import Reply

from ponder import Call

CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@pytest.fixture
def ask(ponder):
    return lambda *words: ponder("ask", *words, "--agent", "shop", "--json").json["run_id"]


@pytest.fixture
def listed(ponder):
    return lambda *options: [run["run_id"] for run in ponder("runs", "--json", *options).json]


def test_runs_are_listed_newest_first_and_can_be_narrowed(ponder, ask, listed):
    assert ponder("runs").err == "No runs.\n"
    first, second, third = ask("one\nline", "--thread", "t"), ask("refund 5"), ask("three")
    assert listed() == listed("--limit", 0) == [third, second, first]
    assert (listed("--thread", "t"), listed("--status", "paused")) == ([first], [second])
    assert listed("--limit", 1) == [third]
    assert "There are more" in ponder("runs", "--limit", 2).err
    assert re.search(rf"^{first}  ok .* shop +t +one line$", ponder("runs").out, re.MULTILINE)


def test_cancel_declines_the_pauses(ponder, ask, listed, ledger):
    run = ask("refund 5")
    assert "is cancelled" in ponder("runs", "cancel", run, "--by", "ops").err
    assert (listed("--status", "stopped"), ledger()) == ([run], [])
    assert "reject by ops" in ponder("show", run).out
    assert "had ended: ok" in ponder("runs", "cancel", ask("Hi")).err


def test_prune_spares_the_young_and_the_paused_and_delete_does_not(ponder, ask, listed):
    done, paused = ask("Hi"), ask("refund 5")
    ponder("runs", "prune", "--older-than", "1h")
    ponder("runs", "prune", "--older-than", "0s", "--thread", "other")
    assert listed() == [paused, done]
    assert ponder("runs", "prune", "--older-than", "0s").err == "Runs deleted: 1.\n"
    assert listed() == [paused]
    ponder("runs", "delete", paused)
    assert listed() == []
    assert not list(Path("../data").rglob("*.json"))


def test_an_exported_run_resumes_on_another_machine(ponder, ask, ledger, monkeypatch, tmp_path):
    run = ask("refund 5 ünï\u2028😀")
    before, exported = ponder("show", run).out, ponder("runs", "export", run).out
    Path("run.jsonl").write_text(exported)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "elsewhere"))
    assert ponder("runs", "import", "run.jsonl").out == f"{run}\n"
    assert ponder("runs", "import", "-", stdin=exported).refused("already has")
    assert ponder("show", run).out == before
    assert ponder("resume", run, "--agent", "shop", "--approve", "all").status == 0
    assert ledger() == ["refund 5 ok"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("show nope", "has no run 'nope'"),
        ("show ../../x", "has no run"),
        ("runs delete nope", "has no run"),
        ("runs prune --older-than 30", "such as 12h"),
        ("runs --store other.db prune --older-than 0s", "after the word prune"),
        ("runs --limit -1", "negative"),
        ("runs import gone.jsonl", "Can't read gone.jsonl"),
        ("runs import staff.csv", "not JSON"),
    ],
)
def test_bad_input_is_one_line(ponder, command, words):
    assert ponder(*command.split()).refused(words)


def test_a_store_that_cannot_be_opened_is_one_line(ponder):
    result = ponder("runs", "--store", "staff.csv")
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert "not a SQLite database" in result.err


def test_show_gives_the_steps_the_outcome_and_what_the_model_was_sent(ponder, wire):
    call = Call("csv_query", {"query": "SELECT count(*) FROM staff"}, "c1")
    wire.script(Reply("Counting.", [call]), Reply("Twelve."))
    outcome = ponder("ask", "How many?", "--csv", "staff.csv", *wire.options, "--json").json
    run = outcome["run_id"]
    assert ponder("show", run, "--json").json == outcome
    labels = re.findall(r"^ *(\w+)  ", ponder("show", run).out, re.MULTILINE)
    assert labels == ["run", "task", "model", "thought", "call", "result", "model", "answer"]

    request, sent = ponder("show", run, "--request", 2, "--json").json, wire.bodies[1]
    assert [m["content"] for m in request["messages"]] == [m["content"] for m in sent["messages"]]
    assert [t["name"] for t in request["tools"]] == [t["function"]["name"] for t in sent["tools"]]
    assert "user  How many?" in ponder("show", run, "--request", 1).out
    assert ponder("show", run, "--request", 3).refused("The run made 2")


def test_no_text_can_command_the_terminal_or_pass_for_markup(ponder, ask):
    hostile = "\x1b]0;owned\x07\x9b2J\r[bold]x[/nope]"
    talk, paused = ask(hostile, "--thread", hostile), ask("hostile")
    commands = [
        ("ask", hostile, "--agent", "shop"),
        ("ask", "hostile", "--agent", "shop"),
        ("ask", "Hi", "--csv", hostile),
        ("resume", paused, "--reject", "all", "--reason", hostile, "--by", hostile),
        ("runs",),
        *(("runs", "export", run) for run in (talk, paused)),
        *(("show", run, *more) for run in (talk, paused) for more in ([], ["--json"])),
        ("show", talk, "--request", 1),
    ]
    for command in commands:
        result = ponder(*command)
        assert not CONTROLS.search(result.out + result.err), command
        assert "]x[/nope]" in result.out + result.err, command
