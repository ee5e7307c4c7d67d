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


def test_the_reconciliation_has_both_sides_in_front_of_it(tmp_path):
    example = runpy.run_path(str(EXAMPLES / "reconcile.py"))
    queries = {"sql_query": "SELECT * FROM orders", "csv_query": "SELECT * FROM report"}
    steps = [
        {"id": name, "description": name, "tool": name, "arguments": {"query": query}}
        for name, query in queries.items()
    ]
    agent = example["build"](tmp_path, ScriptedModel([{"steps": steps}, "1003"]))
    orders, report = (dict(step.result["rows"]) for step in agent.run_sync(example["TASK"]).plan)
    assert [order for order in orders if orders[order] != report[order]] == [1003]
