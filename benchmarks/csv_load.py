"""Load and aggregate a large CSV file with CSVToolkit and with plain DuckDB.

    python benchmarks/csv_load.py [MEGABYTES]

It writes a file of that size (1,000 by default) and one a tenth as large, measures each reader in
a process of its own, and deletes the files. The exit status is 1 if a target is missed.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

BYTES_A_ROW = 86
ORDERS = """
SELECT i AS order_id,
       'Customer ' || hash(i) % 500000 AS customer,
       ['North', 'South', 'East', 'West'][1 + i % 4] AS region,
       lpad((hash(i, 1) % 99999)::VARCHAR, 5, '0') AS zip,
       DATE '2020-01-01' + (hash(i, 2) % 1800)::INT AS ordered,
       1 + hash(i, 3) % 20 AS quantity,
       ((hash(i, 4) % 100000) * 0.01)::DECIMAL(9, 2) AS amount,
       'Left at door ' || i % 997 || ', signed for' AS note
FROM range({rows}) t(i)
"""
QUERY = "SELECT region, count(*), sum(amount) FROM orders GROUP BY region ORDER BY region"


def plain(path):
    db = duckdb.connect()
    db.execute("SET enable_progress_bar = false")
    db.execute("CREATE TABLE orders AS FROM read_csv(?)", [path])
    return db.execute(QUERY).fetchall()


def measure(reader, path):
    """In the child process. Importing DuckDB and Ponder is left out of the time."""
    from ponder.toolkits import CSVToolkit

    start = time.perf_counter()
    rows = plain(path) if reader == "duckdb" else CSVToolkit(path).query(QUERY).rows
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    print(json.dumps({"seconds": seconds, "memory": megabytes, "sums": [str(r[2]) for r in rows]}))


def compare(megabytes, folder):
    path = Path(folder, "orders.csv")
    orders = ORDERS.format(rows=megabytes * 1_000_000 // BYTES_A_ROW)
    with duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false")
        db.sql(orders).write_csv(str(path))
        exact = db.execute(f"WITH orders AS ({orders}) {QUERY}").fetchall()
    results = {}
    for reader in ("duckdb", "ponder"):
        output = subprocess.check_output([sys.executable, __file__, reader, path])
        found = results[reader] = json.loads(output)
        found["exact"] = found["sums"] == [str(row[2]) for row in exact]
        print(
            f"{path.stat().st_size / 1e6:6,.0f} MB  {reader}  {found['seconds']:6.2f} s  "
            f"{found['memory']:6,.0f} MB of memory  sums {'' if found['exact'] else 'in'}exact"
        )
    return results


def main(megabytes):
    with tempfile.TemporaryDirectory() as folder:
        small, large = compare(megabytes // 10, folder), compare(megabytes, folder)
    ours = large["ponder"]
    ratio = ours["seconds"] / large["duckdb"]["seconds"]
    growth = ours["seconds"] / small["ponder"]["seconds"]
    print(f"{ratio:.2f} times DuckDB's time (target: at most 1.3)")
    print(f"{ours['memory']:,.0f} MB of memory (target: under 2,000)")
    print(f"{growth:.1f} times as long for 10 times the data (target: about 10, at most 13)")
    return ratio <= 1.3 and ours["memory"] < 2000 and growth <= 13 and ours["exact"]


if __name__ == "__main__":
    if len(sys.argv) == 3:
        measure(*sys.argv[1:])
    else:
        sys.exit(not main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000))
