"""A plan agent checks a sales report against the orders table. One amount in it is wrong."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from ponder import Agent, Policy
from ponder.toolkits import CSVToolkit, SQLToolkit

ORDERS = [(1001, 120), (1002, 75), (1003, 310), (1004, 48)]
REPORT = "order_id;amount\n1001;120\n1002;75\n1003;130\n1004;48\n"
TASK = (
    "Get order_id and amount from the orders table, and from the report. "
    "Which order has a different amount in the two?"
)


def build(folder: Path, model) -> Agent:
    with closing(sqlite3.connect(folder / "shop.db")) as db, db:
        db.execute("CREATE TABLE orders (order_id INTEGER PRIMARY KEY, amount INTEGER)")
        db.executemany("INSERT INTO orders VALUES (?, ?)", ORDERS)
    (folder / "report.csv").write_text(REPORT)
    tools = [SQLToolkit(folder / "shop.db"), CSVToolkit(folder / "report.csv")]
    return Agent(model, tools=tools, engine="plan", policy=Policy(allow=["sql_query", "csv_query"]))


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        build(Path(folder), os.environ.get("PONDER_MODEL", "local")).run_sync(TASK, verbose=True)
