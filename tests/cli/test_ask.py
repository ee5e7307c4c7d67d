import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support.wire import Reply, error

from ponder import Call

AVERAGE = "SELECT avg(salary) FROM staff WHERE department = 'Engineering'"


def query(sql, tool="csv_query"):
    return Reply("Looking.", [Call(tool, {"query": sql}, "c1")])


def test_steps_go_to_standard_error_and_the_answer_to_standard_output(wire):
    wire.script(query(AVERAGE), Reply("It is 94,000."))
    command = [sys.executable, "-m", "ponder", "ask", "Average?", "--csv", "staff.csv"]
    result = subprocess.run([*command, *wire.options], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "It is 94,000.\n")
    for part in ("thought  Looking.", "call  csv_query", "94000", "ok · 4 steps", "240 tokens"):
        assert part in result.stderr


def test_json_is_alone_on_standard_output_even_if_the_users_code_prints(ponder):
    result = ponder("ask", "owner", "--agent", "shop", "--deps", "shop:find_owner", "--json")
    assert (result.json["status"], result.json["output"]) == ("ok", "the co-op")
    assert "Opening the shop" in result.err
    assert "Looking up the owner" in result.err


def test_several_files_and_a_database_are_queried_together(ponder, wire):
    Path("cities.csv").write_text("city,people\nLisbon,545\n")
    with closing(sqlite3.connect("orders.db")) as database:
        database.executescript("CREATE TABLE orders (total); INSERT INTO orders VALUES (77)")
    joined = query("SELECT sum(people) FROM staff JOIN cities USING (city)")
    wire.script(joined, query("SELECT total FROM orders", "sql_query"), Reply("Done."))
    sources = ["--csv", "staff.csv", "--csv", "cities.csv", "--db", "orders.db"]
    steps = ponder("ask", "Go", *sources, *wire.options, "--json").json["steps"]
    assert [s["result"]["rows"] for s in steps if s["type"] == "tool_result"] == [[[2180]], [[77]]]


@pytest.mark.parametrize(
    ("content", "options", "row"),
    [
        (b"a,b;c\nx,y;z\n", ["--separator", ";"], ["x,y", "z"]),
        (b"a,b,c\td\nx,y,z\tw\n", ["--separator", r"\t"], ["x,y,z", "w"]),
        (b"a,b\n\xe9,x\n", ["--encoding", "cp1251"], ["й", "x"]),
        (b'a,b\n"x,y\n', ["--quote", ""], ['"x', "y"]),
        (b"a,b\nx^,y,z\n", ["--escape", "^", "--separator", ","], ["x,y", "z"]),
        (b"a,b\nc,d\ne,f\n", ["--skip-rows", "1"], ["e", "f"]),
        (b"a,b\nc,d\n", ["--no-header"], ["a", "b"]),
        (b"a;b\n1.234;x\n", ["--decimal", ","], [1234, "x"]),
        (b"a,b\n01/02/2026,x\n", ["--day-first"], ["2026-02-01", "x"]),
        (b"a,b\n01/02/2026,x\n", ["--month-first"], ["2026-01-02", "x"]),
        (b"a,b\nzip,x\n", ["--missing", "zip"], [None, "x"]),
        (b"a,b\n1,2\n", ["--as-text", "a"], ["1", 2]),
        (b"a,b\n1,2\n", ["--as-text", "*"], ["1", "2"]),
    ],
)
def test_csv_overrides_take_effect(ponder, wire, content, options, row):
    Path("t.csv").write_bytes(content)
    wire.script(query("SELECT * FROM t"), Reply("Done."))
    steps = ponder("ask", "Go", "--csv", "t.csv", *options, *wire.options, "--json").json["steps"]
    assert steps[2]["result"]["rows"][0] == row


def test_a_doubt_about_a_file_is_shown_with_the_option_that_settles_it(ponder):
    Path("t.csv").write_text("day,n\n01/02/2026,1\n")
    result = ponder("ask", "Hi", "--csv", "t.csv", "--agent", "shop")
    assert "--day-first or --month-first" in result.err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--csv gone.csv", "gone.csv"),
        ("--data *.ods", "no file matches"),
        ("--artifacts", "needs --data"),
        ("--csv ragged.csv", "--separator, --escape or --skip-rows"),
        ("--csv staff.csv --encoding klingon", "klingon"),
        ("--csv staff.csv --separator ab", "--separator, --quote and --escape"),
        ("--separator ;", "there is no --csv"),
        ("--db gone.db", "no SQLite file"),
        ("--db staff.csv", "not a database"),
        ("--engine dream", "There are: react"),
        ("--model gpt", "--model NAME --base-url URL"),
        ("--base-url http://127.0.0.1:1/v1", "needs --model"),
        ("--model m --base-url nowhere", "http://HOST:PORT/v1"),
        ("--max-turns 0", "--max-turns must be above 0"),
        ("--store redis://x", "as a store"),
        ("--agent nowhere:agent", "No module named 'nowhere'"),
        ("--agent gone.py", "no file at"),
        ("--agent faulty:agent", "faulty.py, line 2"),
        ("--agent json:__name__", "not an Agent"),
        ("--deps json:nothing", "no attribute 'nothing'"),
    ],
)
def test_bad_input_is_one_line_and_leaves_no_run(ponder, options, words):
    Path("ragged.csv").write_text("a,b\n" + "1,2\n" * 20 + "1,2,3,4\n")
    Path("faulty.py").write_text("\n1 / 0\n")
    assert ponder("ask", "Hi", *options.split()).refused(words)
    assert ponder("runs", "--json").json == []


@pytest.mark.parametrize(
    ("package", "options", "extra"),
    [("duckdb", ["--csv", "staff.csv"], "data"), ("xllamacpp", [], "local")],
)
def test_a_missing_extra_is_named(package, options, extra):
    code = f"import sys; sys.modules[{package!r}] = None; from ponder.cli import main; main()"
    command = [sys.executable, "-c", code, "ask", "Hi", *options]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
    assert f'pip install ".[{extra}]"' in result.stderr


def test_a_missing_key_is_named(ponder, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    assert ponder("ask", "Hi", "--model", "anthropic:claude").refused("Set ANTHROPIC_API_KEY.")


def test_the_task_can_be_piped_in(ponder):
    assert ponder("ask", "-", "--agent", "shop", stdin="\ufeffolá\r\n").out == "heard olá\n"
    assert ponder("ask", "-", stdin=b"\xff").refused("not UTF-8")
    assert ponder("ask", "-").refused("empty")


def test_the_model_is_the_options_then_the_agents_then_the_environments(ponder, wire, monkeypatch):
    monkeypatch.setenv("PONDER_MODEL", "qwen3:8b")
    monkeypatch.setenv("PONDER_API_KEY", "sesame")
    wire.script(Reply("One."), Reply("Two."))
    assert ponder("ask", "Hi", "--agent", "shop").out == "heard Hi\n"
    assert ponder("ask", "Hi", "--agent", "shop", *wire.options).out == "One.\n"
    assert ponder("ask", "Hi", "--agent", "shop:modelless", *wire.options[2:]).out == "Two.\n"
    assert [body["model"] for body in wire.bodies] == ["m", "qwen3:8b"]
    assert wire.requests[1].headers["authorization"] == "Bearer sesame"


@pytest.mark.parametrize(("flags", "calls"), [([], 0), (["--repairs"], 1)])
def test_a_call_written_as_text_runs_only_with_repairs(ponder, wire, flags, calls):
    written = '{"name": "csv_query", "arguments": {"sql": "SELECT count(*) FROM staff"}}'
    wire.script(Reply(written), Reply("Counted."))
    outcome = ponder(
        "ask", "Count staff", "--csv", "staff.csv", *wire.options, *flags, "--json"
    ).json
    assert [step["type"] for step in outcome["steps"]].count("tool_call") == calls


def test_the_engine_and_the_calling_mode_can_be_chosen(ponder, wire):
    wire.script(Reply("Final Answer: 4"))
    options = [*wire.options[:4], "--tool-calls", "text", "--engine", "functions"]
    outcome = ponder("ask", "Hi", "--csv", "staff.csv", *options, "--json").json
    assert (outcome["output"], outcome["engine"]) == ("4", "functions")
    assert "tools" not in wire.bodies[0]


@pytest.mark.parametrize("name", ["shop:agent", "shop", "shop.py", "./shop.py:agent", "shop:build"])
def test_an_agent_is_named_by_module_or_file(ponder, name):
    outcome = ponder("ask", "Hi", "--agent", name, "--json").json
    assert outcome["agent"] == ("built" if "build" in name else "shop")


def test_a_thread_remembers(ponder):
    ponder("ask", "one", "--agent", "shop", "--thread", "t")
    assert ponder("ask", "two", "--agent", "shop", "--thread", "t").out == "heard one + two\n"


@pytest.mark.parametrize("limit", ["steps", "turns", "tokens"])
def test_a_limit_stops_the_run_and_a_higher_one_lets_it_finish(ponder, wire, limit):
    wire.script(query(AVERAGE), Reply("So far."))
    stopped = ponder("ask", "Go", "--csv", "staff.csv", *wire.options, f"--max-{limit}", 1)
    # Spent tokens buy no closing call, and a tool's result is no answer.
    assert (stopped.status, stopped.out.strip()) == (4, "" if limit == "tokens" else "So far.")
    wire.steps.clear()
    wire.script(Reply("94,000."))
    assert f"ponder resume {stopped.run} --max-{limit} N" in stopped.err
    resumed = ponder("resume", stopped.run, f"--max-{limit}", 1000)
    assert (resumed.status, resumed.out) == (0, "94,000.\n")


def test_time_and_cost_are_limited_too(ponder):
    late = ponder("ask", "think", "--agent", "shop", "--max-seconds", 0.2)
    assert (late.status, "--max-seconds N" in late.err) == (4, True)
    assert "price" in ponder("ask", "Hi", "--agent", "shop", "--max-cost", 1).err


def test_a_failing_model_gives_status_1_and_the_way_to_go_on(ponder, wire):
    wire.script(error(400, "No such luck."), Reply("Back."))
    failed = ponder("ask", "Hi", *wire.options)
    assert (failed.status, failed.out, "No such luck." in failed.err) == (1, "", True)
    assert ponder("resume", failed.run).out == "Back.\n"


def test_the_store_is_the_options_then_the_agents_then_the_environments(ponder, monkeypatch):
    def tasks(*options):
        return [run["task"] for run in ponder("runs", "--json", *options).json]

    ponder("ask", "default", "--agent", "shop")
    assert tasks("--store", "../data/ponder/runs.db") == ["default"]
    monkeypatch.setenv("PONDER_STORE", "env.db")
    ponder("ask", "env", "--agent", "shop")
    ponder("ask", "own", "--agent", "shop:stored")
    ponder("ask", "given", "--agent", "shop:stored", "--store", "given.db")
    assert tasks() == tasks("--store", "env.db") == ["env"]
    assert tasks("--agent", "shop:stored") == tasks("--store", "shop.db") == ["own"]
    assert tasks("--store", "given.db") == ["given"]


def test_a_run_that_is_not_kept_is_not_offered_for_resuming(ponder):
    result = ponder("ask", "refund 5", "--agent", "shop", "--store", "memory")
    assert (result.status, "ponder resume" in result.err) == (3, False)
    assert not list(Path("../data").rglob("*.json"))


@pytest.mark.parametrize("options", [[], ["--max-tokens", 100_000], ["--max-steps", 5]])
def test_limits_that_a_pack_brings_still_hold(ponder, options):
    result = ponder("ask", "owner", "--agent", "shop:frugal", *options, "--json")
    assert result.json["stop_reason"] == "turns"


def test_max_steps_outranks_what_the_agent_was_configured_with(ponder):
    result = ponder("ask", "owner", "--agent", "shop:patient", "--max-steps", 1, "--json")
    assert result.json["stop_reason"] == "max_steps"


def test_max_steps_is_refused_for_an_engine_that_has_none(ponder):
    result = ponder("ask", "Hi", "--agent", "shop", "--engine", "cot", "--max-steps", 1)
    assert (result.status, "cot has no max_steps. Use --max-turns." in result.err) == (2, True)
