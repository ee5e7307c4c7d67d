import runpy
from pathlib import Path

from ponder.engines import engine_names
from ponder.testing import ScriptedModel

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_every_engine_has_an_example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "patterns")
    loaded = (runpy.run_path(str(path)) for path in (EXAMPLES / "patterns").glob("*.py"))
    shown = {names["agent"].explain()["engine"] for names in loaded if "agent" in names}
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
