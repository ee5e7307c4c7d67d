"""Sources other than a plain CSV file, and joins across them."""

import bz2
import gzip
import json
import lzma
import sqlite3
import zipfile
from contextlib import closing
from datetime import date, timedelta
from decimal import Decimal as D

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ponder import ToolError, UsageError
from ponder.toolkits import DataToolkit

CSV = "item,price\ntea,1.10\njam,2.25\n"
RECORDS = [{"item": "tea", "price": 1.1}, {"item": "jam", "price": 2.25}]
COLUMNS = {"item": ["tea", "jam"], "price": [1.1, 2.25]}
ROWS = [["tea", D("1.1")], ["jam", D("2.25")]]
LINES = "\n".join(map(json.dumps, RECORDS))


def names(toolkit):
    return [table.name for table in toolkit.tables]


def parquet(path, sql):
    path.parent.mkdir(parents=True, exist_ok=True)
    duckdb.connect().sql(sql).write_parquet(str(path))
    return path


SAVED = {
    "t.csv.gz": gzip.compress(CSV.encode("utf-16"), mtime=0),
    "t.csv.bz2": bz2.compress(CSV.encode()),
    "t.tsv.xz": lzma.compress(CSV.replace(",", "\t").encode()),
    "t.xls": CSV.replace(",", "\t"),
    "t.json": json.dumps(RECORDS, indent=2).encode("utf-16"),
    "t.jsonl": LINES.encode("utf-8-sig"),
    "t.jsonl.gz": gzip.compress(LINES.encode(), mtime=0),
    "chat/t.json": f"```json\n// Prices\n{json.dumps(RECORDS)}\n```\n",
    "reply/t.json": json.dumps({"page": 1, "result": {"items": RECORDS}}, indent=1),
    "columns/t.json": json.dumps(COLUMNS),
    "arrays/t.json": json.dumps([["item", "price"], ["tea", 1.1], ["jam", 2.25]]),
    "pandas/t.json": pd.DataFrame(COLUMNS).to_json(),
    "split/t.json": pd.DataFrame(COLUMNS).to_json(orient="split"),
}


@pytest.mark.parametrize("name", SAVED)
def test_the_same_table_in_another_form(save, name):
    result = DataToolkit(save(SAVED[name], name)).query("FROM t")
    assert (result.columns, result.rows, result.notes) == (["item", "price"], ROWS, [])


def test_zstandard_and_zip(tmp_path):
    duckdb.connect().sql("SELECT 7 AS n").write_csv(str(tmp_path / "z.csv.zst"))
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("../stock.csv", CSV)
        archive.writestr("out/prices.csv", CSV)
        archive.write(parquet(tmp_path / "p.parquet", "SELECT 2 AS m"), "out/more.parquet")
        archive.writestr("README.md", "Not data")
    toolkit = DataToolkit(tmp_path / "z.csv.zst", tmp_path / "export.zip")
    assert names(toolkit) == ["z", "prices", "more"]
    assert toolkit.query("SELECT sum(n * m) FROM z, prices, more").rows == [[28]]


def test_json_keeps_its_nesting_and_guesses_no_date():
    order = {"zip": "0123", "on": "01/02/2024", "paid": True, "rate": 1.234, "a/b": 1}
    order |= {"buyer": {"name": "Ada"}, "lines": [{"sku": "x", "qty": 2}, {"sku": "y", "qty": 3}]}
    toolkit = DataToolkit(data=json.dumps([order, {"late": 1}]))
    result = toolkit.query("SELECT * EXCLUDE (lines) FROM data")
    assert dict(zip(result.columns, result.rows[0], strict=True)) == {
        **{"zip": "0123", "on": "01/02/2024", "paid": True, "rate": D("1.234"), "a/b": 1},
        **{"buyer_name": "Ada", "late": None},
    }
    assert "day or the month" in toolkit.query('SELECT max("on") FROM data').notes[0]
    assert toolkit.query("SELECT sum(l.qty) FROM data, unnest(lines) AS u(l)").rows == [[5]]


def test_each_list_in_a_json_document_is_a_table():
    toolkit = DataToolkit(data=json.dumps({"goods": RECORDS, "shops": [{"city": "Oslo"}]}))
    assert names(toolkit) == ["goods", "shops"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"a": 1}\n{"a": \n', "not valid JSON"),
        ('[{"a": 1}, {"a": 2', "not valid JSON"),
        ('[{"a": 1},\n{"a": 2},\n]', "line [23] column"),
        ('[{"a": 1}, 2]', "not all its records"),
        ("[]", "empty"),
        pytest.param('{"a":' * 100_000, "nested too deeply", id="deep"),
        (gzip.compress(CSV.encode() * 99, mtime=0)[:-20], "damaged or incomplete"),
        (b"PAR1\x15\x00" + bytes(40), "Parquet|magic"),
        ("<html><table><tr><td>1</td></tr></table></html>", "web page"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(save, content, cause):
    with pytest.raises(UsageError, match=rf"t\.bin: .*({cause})"):
        DataToolkit(save(content, "t.bin"))


def test_a_file_that_unpacks_past_the_limit_is_refused(save, monkeypatch):
    monkeypatch.setattr("ponder.toolkits.data.readers.archives.ALWAYS_ALLOWED", 1_000_000)
    with pytest.raises(UsageError, match="unpacks to more than 1 MB"):
        DataToolkit(save(gzip.compress(b"1\n" * 1_000_000), "t.csv.gz"))


def test_parquet_is_queried_in_place_and_opens_no_other_file(tmp_path):
    path = parquet(tmp_path / "t.parquet", "SELECT i AS n, i > 0 AS ok FROM range(3) AS r(i)")
    other = parquet(tmp_path / "other.parquet", "SELECT 1")
    toolkit = DataToolkit(path)
    assert toolkit.query("SELECT n FROM t WHERE rowid = 2").rows == [[1]]
    assert toolkit.filter("ok", "=", "false").rows == [[0, False]]
    with pytest.raises(ToolError):
        toolkit.query(f"""FROM (WITH "{other}" AS (SELECT 1) SELECT 1), '{other}'""")
    parquet(path, "SELECT 50::BIGINT AS n, true AS ok")
    assert toolkit.aggregate("sum", "n").rows == [[50]]


def test_a_partitioned_parquet_folder_is_one_table(tmp_path):
    for year in (2023, 2024):
        parquet(tmp_path / f"sales/year={year}/x.parquet", "SELECT 5 AS n")
    result = DataToolkit(tmp_path / "sales").query("SELECT year, n FROM sales ORDER BY rowid")
    assert result.rows == [[2023, 5], [2024, 5]]


def test_a_folder_has_a_table_for_each_data_file(save, tmp_path):
    for name in ("budget.csv", "2023/actual.csv", "2024/actual.csv", ".old/x.csv", "~$b.xlsx"):
        save(CSV, name)
    save("Read me", "notes.txt")
    assert names(DataToolkit(tmp_path)) == ["budget", "2023_actual", "2024_actual"]


def test_a_glob_of_like_files_is_one_table_with_one_reading(save, tmp_path):
    save("day,n\n01/02/2024,1\n02/02/2024,2\nTotal,3\n", "sales_feb.csv")
    save("January\n\nday;n\n30/01/2024;4\n31/01/2024;5\nTotal;9\n", "sales_jan.csv")
    toolkit = DataToolkit(tmp_path / "sales_*.csv")
    assert toolkit.query("SELECT file, min(day), sum(n) FROM sales GROUP BY 1 ORDER BY 1").rows == [
        ["sales_feb.csv", date(2024, 2, 1), 3],
        ["sales_jan.csv", date(2024, 1, 30), 9],
    ]
    save(CSV, "sales_prices.csv")
    assert names(DataToolkit(tmp_path / "*")) == ["sales_feb", "sales_jan", "sales_prices"]
    with pytest.raises(UsageError, match="no file matches"):
        DataToolkit(tmp_path / "*.json")


def test_a_glob_of_parquet_files(tmp_path):
    for name in "ab":
        parquet(tmp_path / f"log_{name}.parquet", "SELECT 5 AS n")
    rows = DataToolkit(tmp_path / "log_*.parquet").query("FROM log").rows
    assert rows == [[5, "log_a.parquet"], [5, "log_b.parquet"]]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).astype({"item": "category"}).set_index("item"),
        pl.DataFrame(COLUMNS),
        pl.LazyFrame(COLUMNS),
        pa.table(COLUMNS),
    ],
    ids=["pandas", "pandas index", "polars", "lazy", "arrow"],
)
def test_a_data_frame_keeps_its_types(frame):
    toolkit = DataToolkit(frame)
    assert toolkit.query("SELECT item, price FROM data").rows == [["tea", 1.1], ["jam", 2.25]]
    assert toolkit.search("TEA").rows == [["tea", 1.1]]


async def test_a_join_across_a_frame_a_file_and_sqlite(save, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db:
        db.executescript("""
            CREATE TABLE buyer (id INTEGER PRIMARY KEY, zip TEXT, photo BLOB);
            CREATE TABLE sale (buyer REFERENCES buyer, item TEXT, paid REAL, day DATE, odd);
            CREATE TABLE unused (n INTEGER, note TEXT);
            INSERT INTO buyer VALUES (1, '10115', x'00ff'), (2, '', NULL);
            INSERT INTO sale VALUES (1, 'tea', 0.1, '2024-01-31', 1), (1, 'jam', 0.2, NULL, 'x');
        """)
    cities = pl.DataFrame({"zip": ["10115"], "city": ["Berlin"]})
    toolkit = DataToolkit(tmp_path / "shop.db", save(CSV, "goods.csv"), {"places": cities})
    result = toolkit.query(
        "SELECT city, sum(paid), sum(price), max(day) FROM sale JOIN goods USING (item) "
        "JOIN buyer ON buyer.id = sale.buyer JOIN places USING (zip) GROUP BY city"
    )
    assert result.rows == [["Berlin", D("0.3"), D("3.35"), date(2024, 1, 31)]]
    assert toolkit.query("FROM buyer").rows == [[1, "10115", b"\0\xff"], [2, "", None]]
    assert "\nForeign keys: sale.buyer = buyer.id\n" in await toolkit.prepare()
    with pytest.raises(ToolError) as raised:
        toolkit.query("SELECT zip, sum(paid) FROM sale GROUP BY zip")
    assert toolkit.query(str(raised.value).partition("run it: ")[2]).rows == [["10115", D("0.3")]]


@pytest.mark.slow
async def test_many_tables_are_searched_and_not_listed(tmp_path):
    with closing(sqlite3.connect(tmp_path / "big.db")) as db:
        db.executescript("".join(f"CREATE TABLE t{n} (c{n} INT);" for n in range(60)))
        db.execute("CREATE TABLE z (refund_cents INT)")
    toolkit = DataToolkit(tmp_path / "big.db")
    assert "refund" not in await toolkit.prepare() + toolkit.info().for_model()
    assert toolkit.info("refunds").for_model() == "z, 0 rows: refund_cents"


def test_months_and_infinity_are_not_turned_into_days():
    query = "SELECT age(DATE '2025-03-10', DATE '1990-01-05'), INTERVAL 2 DAY, DATE 'infinity'"
    rows = DataToolkit(data=CSV).query(query).rows
    assert rows == [["35 years 2 months 5 days", timedelta(days=2), "infinity"]]
