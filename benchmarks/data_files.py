"""Query a large Parquet file in place, and refuse a workbook that unpacks past the limit.

    python benchmarks/data_files.py [GIGABYTES]

It writes a Parquet file of that size (10 by default), measures in a process of its own, and deletes
its files. The exit status is 1 if a target is missed.
"""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import duckdb

from ponder import UsageError
from ponder.toolkits import DataToolkit

BYTES_A_ROW = 44
MEMORY_LIMIT = 1_000  # megabytes: the toolkit's default
EVENTS = """
SELECT i AS id, ['North', 'South', 'East', 'West'][1 + i % 4] AS region,
       (i % 100000 * 0.01)::DECIMAL(9, 2) AS amount, hash(i) % 5000000 AS customer,
       hash(i, 1) AS session, hash(i, 2) AS device, hash(i, 3) / 1e19 AS score
FROM range({rows}) t(i)
"""
QUERIES = [
    "SELECT sum(amount) FROM events",
    "SELECT region, count(*), avg(score) FROM events GROUP BY region",
    "SELECT customer, sum(amount) AS spent FROM events GROUP BY 1 ORDER BY 2 DESC LIMIT 3",
    "SELECT max(COLUMNS(*)) FROM events",
]


def query(path, rows):
    """In the child process."""
    start = time.perf_counter()
    toolkit = DataToolkit(path, timeout=None)
    print(f"opened in {time.perf_counter() - start:.2f} s")
    results = []
    for sql in QUERIES:
        start = time.perf_counter()
        results.append(toolkit.query(sql).rows)
        print(f"{time.perf_counter() - start:6.1f} s  {sql}")
    exact = results[0][0][0] * 100 == int(rows) // 100_000 * sum(range(100_000))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    print(f"the sum is {'' if exact else 'not '}exact")
    print(f"{megabytes:,.0f} MB for the whole process (DuckDB's limit: {MEMORY_LIMIT:,})")
    return exact and megabytes <= MEMORY_LIMIT


def parquet(gigabytes, folder):
    if shutil.disk_usage(folder).free < 1.5e9 * gigabytes:
        sys.exit(f"{folder} needs {1.5 * gigabytes:g} GB of free space.")
    path, rows = Path(folder, "events.parquet"), round(gigabytes * 1e9 / BYTES_A_ROW, -5)
    with duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false")
        db.sql(EVENTS.format(rows=int(rows))).write_parquet(str(path), compression="uncompressed")
    print(f"{path.stat().st_size / 1e9:.1f} GB of Parquet, {rows:,.0f} rows", flush=True)
    return subprocess.run([sys.executable, __file__, path, str(int(rows))]).returncode == 0


def workbook(folder):
    path = Path(folder, "bomb.xlsx")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/workbook.xml", "<workbook/>")
        with book.open("xl/worksheets/sheet1.xml", "w") as sheet:
            for _ in range(1_100):
                sheet.write(b"<row></row>" * 100_000)
    start = time.perf_counter()
    try:
        DataToolkit(path)
    except UsageError as error:
        seconds = time.perf_counter() - start
        print(f"refused in {seconds:.2f} s (target: under 1): {str(error).partition(': ')[2]}")
        return seconds < 1 and "unpacks" in str(error)
    return False


if __name__ == "__main__":
    if len(sys.argv) == 3:
        sys.exit(not query(*sys.argv[1:]))
    with tempfile.TemporaryDirectory() as folder:
        met = [workbook(folder), parquet(float(sys.argv[1]) if sys.argv[1:] else 10, folder)]
    sys.exit(not all(met))
