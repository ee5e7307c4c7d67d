"""A plan agent checks a sales report against the orders table. One amount in it is wrong."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from ponder import Agent, Policy, tool
from ponder.engines import PlanAndExecute, Stage
from ponder.engines.plan import PLAN
from ponder.toolkits import CSVToolkit, SQLToolkit

ORDERS = [(1001, 120), (1002, 75), (1003, 310), (1004, 48)]
REPORT = "order_id;amount\n1001;120\n1002;75\n1003;130\n1004;48\n"
TASK = (
    "Read the orders table with sql_query. Read the report table with csv_query. "
    "Compare their rows with differences. Which order is wrong?"
)
# A small model needs to be shown how one step's rows get into another.
HINT = '\nCall differences with the arguments {"orders": "{{1.rows}}", "report": "{{2.rows}}"}.'


@tool(repeatable=True)
def differences(orders: list[list], report: list[list]) -> list[str]:
    """Compare the rows of two results."""
    ordered, reported = dict(orders), dict(report)
    return [
        f"order {id} is {ordered.get(id)} in the orders table but {reported.get(id)} in the report"
        for id in sorted(ordered.keys() | reported.keys())
        if ordered.get(id) != reported.get(id)
    ]


def build(folder: Path, model) -> Agent:
    with closing(sqlite3.connect(folder / "shop.db")) as db, db:
        db.execute("CREATE TABLE orders (order_id INTEGER PRIMARY KEY, amount INTEGER)")
        db.executemany("INSERT INTO orders VALUES (?, ?)", ORDERS)
    (folder / "report.csv").write_text(REPORT)
    # Example queries would distract a small model from the plan.
    orders = SQLToolkit(folder / "shop.db", examples="")
    tools = [orders, CSVToolkit(folder / "report.csv", examples=""), differences]
    policy = Policy(allow=["sql_query", "csv_query", "differences"])
    engine = PlanAndExecute(planner=Stage(prompt=PLAN.prompt + HINT))
    return Agent(model, tools=tools, engine=engine, policy=policy)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        build(Path(folder), os.environ.get("PONDER_MODEL", "local")).run_sync(TASK, verbose=True)
