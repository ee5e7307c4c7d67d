import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.postgres import postgres_server
from support.wire import Reply, error

from ponder import Agent, Call, Limits
from ponder.testing import ScriptedModel


@pytest.fixture
def paused(ponder):
    def start(task, agent="shop"):
        result = ponder("ask", task, "--agent", agent, "--json")
        assert result.status == 3, result.err
        return result.run, *(pause["id"] for pause in result.json["pauses"])

    return start


def everything_kept():
    return b"".join(path.read_bytes() for path in Path("../data").rglob("*") if path.is_file())


def test_pauses_are_answered_one_by_one_and_each_names_who(ponder, paused, ledger):
    run, five, nine = paused("refund 5, refund 9")
    first = ponder("resume", run, "--approve", nine, "--by", "ops")
    assert (first.status, ledger()) == (3, ["refund 9"])
    assert five in first.err
    second = ponder("resume", run, "--reject", five, "--reason", "Too late")
    assert (second.status, ledger()) == (0, ["refund 9"])
    assert "Too late" in second.out
    shown = ponder("show", run).out
    assert "approve by ops" in shown
    assert "reject by tester: Too late" in shown


def test_the_same_approval_twice_acts_once(ponder, paused, ledger):
    run, pause = paused("refund 5")
    ponder("resume", run, "--approve", pause)
    again = ponder("resume", run, "--approve", pause)
    assert (again.status, ledger()) == (0, ["refund 5"])
    assert "already answered" in again.err


def test_all_means_the_pauses_that_fit_and_have_no_other_answer(ponder, paused, ledger):
    run, _, nine, colour = paused("refund 5, refund 9, colour")
    result = ponder("resume", run, "--approve", "all", "--edit", f'{nine}={{"amount": 4}}')
    assert (result.status, sorted(ledger())) == (3, ["refund 4", "refund 5"])
    assert ponder("resume", run, "--respond", f"{colour}=a=1.50").out.endswith("a=1.50\n")


@pytest.mark.parametrize(
    ("typed", "value"), [("3.10", "3.10"), ("3.1", 3.1), ("NaN", "NaN"), ("[1, 2]", [1, 2])]
)
def test_a_response_keeps_its_spelling(ponder, paused, typed, value):
    run, wait = paused("Write", "shop:editor")
    review = ponder("resume", run, "--approve", wait, "--json").json["pauses"][0]["id"]
    assert ponder("resume", run, "--respond", f"{review}={typed}", "--json").json["output"] == value


def test_an_edited_amount_is_not_rounded(ponder, paused, ledger):
    run, pause = paused("refund 5")
    ponder("resume", run, "--edit", f'{pause}={{"amount": 9007199254740993.0}}')
    assert ledger() == ["refund 9007199254740993"]


def test_a_new_data_folder_is_private(ponder):
    usual = os.umask(0o022)
    try:
        assert ponder("runs").status == 0
    finally:
        os.umask(usual)
    assert Path("../data/ponder").stat().st_mode & 0o777 == 0o700


def test_without_a_terminal_nothing_is_decided(ponder, paused, ledger):
    run, _ = paused("refund 5")
    assert (ponder("resume", run, stdin="approve\n").status, ledger()) == (3, [])


def test_a_wait_is_cut_short_only_by_name(ponder, paused):
    run, wait = paused("Write", "shop:editor")
    assert ponder("resume", run, "--approve", "all").status == 2
    review = ponder("resume", run, "--approve", wait, "--json").json["pauses"][0]["id"]
    assert ponder("resume", run, "--respond", f"{review}=Mine").out == "Mine\n"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--approve nope", "has no pause 'nope'"),
        ("--retry ID", "one of --approve, --reject, --respond."),
        ("--retry all", "no open pause to retry"),
        ("--approve ID --reject ID", "named twice"),
        ("--edit ID", "then ="),
        ("--edit ID=[1]", "JSON object"),
        ('--edit ID={"amount":"lots"}', "stays open"),
        ("--reason why", "goes with --reject"),
    ],
)
def test_a_bad_answer_leaves_the_pause_open(ponder, paused, ledger, options, words):
    run, pause = paused("refund 5")
    result = ponder("resume", run, *options.replace("ID", pause).split())
    assert (result.status, words in result.err) == (2, True), result.err
    assert (ponder("show", run, "--json").json["pauses"][0]["id"], ledger()) == (pause, [])


@pytest.mark.parametrize(
    ("answer", "shipments", "output"),
    [("--retry ID", 2, "shipped"), ("--respond ID=it-went", 1, "it-went")],
)
def test_a_call_that_a_crash_cut_off_is_not_repeated_unasked(
    ponder, ledger, answer, shipments, output
):
    subprocess.run([sys.executable, "-m", "ponder", "ask", "ship", "--agent", "shop"])
    run = ponder("runs", "--status", "running", "--json").json[0]["run_id"]
    (pause,) = ponder("resume", run, "--json").json["pauses"]
    assert (pause["kind"], ledger()) == ("unknown_outcome", ["ship"])
    assert output in ponder("resume", run, *answer.replace("ID", pause["id"]).split()).out
    assert ledger() == ["ship"] * shipments


def test_the_id_is_enough_from_any_folder(ponder, wire, monkeypatch):
    Path("t.csv").write_text("a,b\n1,2\n")
    call = Call("csv_query", {"query": "SELECT a || b FROM t"}, "c1")
    wire.script(error(400), Reply("", [call]), lambda body: Reply(body["messages"][-1]["content"]))
    options = ["--csv", "t.csv", "--as-text", "*", "--engine", "functions", "--store", "my.db"]
    run = ponder("ask", "Go", *options, *wire.options).run
    monkeypatch.chdir("..")
    assert ponder("resume", run).out.endswith("12\n")


def test_a_users_agent_resumes_in_its_own_folder_with_its_deps(ponder, ledger, monkeypatch):
    options = ["--agent", "shop:stored", "--deps", "shop:find_owner"]
    run = ponder("ask", "refund 5, owner", *options).run
    monkeypatch.chdir("..")
    assert ponder("resume", run, "--approve", "all").out == "refunded 5 | the co-op\n"
    assert ledger() == ["refund 5"]


def test_options_that_were_refused_are_not_kept(ponder, paused):
    run, _ = paused("refund 5")
    assert ponder("resume", run, "--engine", "structured").status == 2
    assert ponder("resume", run, "--approve", "all").status == 0


def test_an_engine_under_the_users_own_name_resumes_with_more_steps(ponder):
    options = ["--agent", "shop", "--deps", "shop:find_owner", "--engine", "hasty"]
    stopped = ponder("ask", "owner", *options)
    assert stopped.status == 4
    assert ponder("resume", stopped.run, "--max-steps", 5).status == 0


def test_no_key_is_kept(ponder, wire, monkeypatch):
    monkeypatch.setenv("PONDER_API_KEY", "sesame-1")
    wire.script(error(400), Reply("Back."))
    options = ["--base-url", wire.url + "?sig=sesame-2"]
    run = ponder("ask", "Hi", *wire.options, *options).run
    assert ponder("resume", run).refused("Give --base-url again")
    assert ponder("resume", run, *options).out == "Back.\n"
    assert b"sesame" not in everything_kept()


def test_no_password_is_kept_and_one_in_the_environment_needs_no_repeating(ponder, monkeypatch):
    with postgres_server() as server:
        url = server.new_database()
        run = ponder("ask", "refund 5", "--agent", "shop", "--db", url, "--store", url).run
        assert ponder("resume", run).refused("Give --store again")
        assert ponder("resume", run, "--store", url).refused("Give --db again")
        assert ponder("resume", run, "--store", url, "--db", url, "--approve", "all").status == 0
        monkeypatch.setenv("PGPASSWORD", server.password)
        url = url.replace(f":{server.password}", "")
        run = ponder("ask", "refund 5", "--agent", "shop", "--db", url, "--store", url).run
        assert ponder("resume", run, "--approve", "all").status == 0
        assert server.password.encode() not in everything_kept()


def test_a_run_from_a_program_needs_its_agent_named_and_takes_a_new_limit(ponder):
    def owner() -> str:
        return "us"

    model = ScriptedModel([Call("owner"), "So far."])
    agent = Agent(model, tools=[owner], name="shop", store="shop.db")
    run = agent.run_sync("owner", limits=Limits(turns=1)).run_id
    assert ponder("resume", run).refused("has no run")
    assert ponder("resume", run, "--store", "shop.db").refused("Give its --agent")
    assert ponder("resume", run, "--agent", "shop:stored", "--max-turns", 9).out == "us\n"


def test_a_paused_thread_says_which_run_it_waits_on(ponder):
    run = ponder("ask", "refund 5", "--agent", "shop", "--thread", "t").run
    result = ponder("ask", "Hi", "--agent", "shop", "--thread", "t")
    assert result.status == 1
    assert f"waiting on run {run}" in result.err
    assert "on_pending" not in result.err


def test_options_that_a_newer_release_kept_are_refused_and_left_alone(ponder, paused, ledger):
    run, pause = paused("refund 5")
    (file,) = Path("../data").rglob(f"{run}.json")
    assert json.loads(file.read_text())["format"] == 1
    file.write_text(newer := json.dumps({"format": 2, "flags": []}))
    result = ponder("resume", run, "--approve", pause, "--agent", "shop")
    assert (result.status, ledger(), file.read_text()) == (1, [], newer)
    assert "Upgrade Ponder" in result.err
