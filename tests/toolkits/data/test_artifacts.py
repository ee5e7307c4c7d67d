"""Charts and exports, and the whole results that they and scripts get."""

import io
import re
import sqlite3
import struct
import zipfile
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal as D

import pyarrow.parquet as pq
import pytest
import vl_convert

from ponder import Agent, ToolError
from ponder.core.messages import Call
from ponder.testing import ScriptedModel
from ponder.toolkits import CSVToolkit, DataToolkit, SQLToolkit

SALES = """\
day,region,units,price
2024-01-01,North,1,2.50
2024-01-01,South,7,1.25
2024-02-01,North,3,4.00
2024-02-01,South,5,1.00
"""


@pytest.fixture(scope="module")
def sales():
    with DataToolkit(data=SALES, max_rows=2) as toolkit:
        yield toolkit


@pytest.fixture
def drawn(monkeypatch):
    """Every chart as SVG too, whose marks are labelled with their values."""
    pictures, render = [], vl_convert.vegalite_to_png

    def both(spec, **options):
        pictures.append(vl_convert.vegalite_to_svg(spec))
        return render(spec, **options)

    monkeypatch.setattr(vl_convert, "vegalite_to_png", both)
    return pictures


@pytest.mark.parametrize(
    ("kind", "query", "mark", "row"),
    [
        (
            "bar",
            "SELECT region, sum(units) n FROM data GROUP BY 1",
            "region: South; n: 12",
            "North | 4",
        ),
        (
            "bar",
            "SELECT sum(units) n, sum(price) p FROM data",
            "measure: p; value: 8.75",
            "16 | 8.75",
        ),
        ("bar", "SELECT day, region, units FROM data", "day: 2024-02-01; units: 5", "South | 5"),
        ("line", "SELECT day, region, units FROM data", "units: 7; region: South", "South | 7"),
        ("scatter", "SELECT units, price FROM data", "units: 7; price: 1.25", "7 | 1.25"),
        ("histogram", "SELECT units // 4 AS n FROM data", "count: 2", "1 | 2 | 2"),
    ],
)
def test_a_chart_shows_the_query_s_numbers(sales, drawn, kind, query, mark, row):
    chart = sales.chart(query, kind)
    assert chart.media_type == "image/png"
    assert struct.unpack(">4xI", chart.data[12:20])[0] > 1000  # its width
    assert mark in drawn[0]
    assert row in chart.description


def test_groups_are_drawn_in_a_fixed_order(sales):
    bars = sales.chart("SELECT region, sum(units) FROM data GROUP BY 1")
    assert "South | 12\nNorth | 4" in bars.description
    line = sales.chart("SELECT day, sum(price) FROM data GROUP BY 1", "line")
    assert "2024-01-01 | 3.75\n2024-02-01 | 5.00" in line.description


def test_a_name_in_a_chart_is_only_text(sales, drawn):
    name = """a.b[0]' + "x" <i>"""
    query = 'SELECT region, max(units) AS "{}" FROM data GROUP BY 1'.format(name.replace('"', '""'))
    assert sales.chart(query, title="../Best <b>").name == "best-b.png"
    assert "&lt;i&gt;: 7" in drawn[0]


@pytest.mark.parametrize(
    ("kind", "query", "cause"),
    [
        ("bar", "SELECT 'North', 120 UNION ALL SELECT 'South', 80", "come from the tables"),
        ("bar", "FROM (VALUES ('North', 120), ('South', 80))", "come from the tables"),
        ("bar", "SELECT DISTINCT region, 120 FROM data", "come from the tables"),
        ("bar", "SELECT DISTINCT region, 120.5::DOUBLE FROM data", "come from the tables"),
        ("bar", "FROM (VALUES ('North', 120)) v(r, n) SEMI JOIN data ON r = region", "come from"),
        ("bar", "SELECT region, CASE region WHEN 'North' THEN 120 END FROM data", "come from"),
        ("bar", "SELECT region FROM data", "column of numbers"),
        ("bar", "SELECT region, units FROM data ORDER BY 2 LIMIT 1", "instead: .* ORDER BY 2$"),
        ("bar", "SELECT region, units FROM data WHERE region = 'north'", "nearest"),
        ("bar", "SELECT i, units FROM data, range(300) AS r(i) WHERE units = 1", "300 bars"),
        ("scatter", "SELECT region, units FROM data", "two columns"),
        ("histogram", "SELECT units, price FROM data", "one column"),
    ],
)
def test_a_query_that_does_not_suit_a_chart_is_explained(sales, kind, query, cause):
    with pytest.raises(ToolError, match=cause):
        sales.chart(query, kind)


def test_rows_that_are_not_grouped_get_a_query_that_is(sales):
    with pytest.raises(ToolError, match="same region") as raised:
        sales.chart("SELECT region, units FROM data")
    assert "South | 12" in sales.chart(str(raised.value).partition("run it: ")[2]).description


@pytest.mark.parametrize("format", ["csv", "xlsx", "parquet"])
def test_an_export_has_every_row_and_reads_back_the_same(sales, format):
    query = "SELECT data.*, i FROM data, range(1500) AS r(i) ORDER BY ALL"
    file = sales.export(query, format, "all.csv")
    assert (file.name, file.description[:17]) == (f"all.{format}", "It has 6,000 rows")
    again = DataToolkit(data=file.data).query("SELECT count(*), sum(price), max(day) FROM data")
    assert again.rows == [[6000, D("13125"), date(2024, 2, 1)]]


def test_text_in_an_export_never_becomes_a_formula(sales):
    texts = ["=1+1", "@SUM(A1)", " -2+3", "{=A1}", "<r><t>x</t></r>", "http://example.org"]
    query = f"""SELECT unnest({texts}) AS "=h", -5 AS n, 1234567890123456789 AS id"""
    lines = sales.export(query).data.decode("utf-8-sig").splitlines()
    assert [line.split(",")[0] for line in lines[:4]] == ["'=h", "'=1+1", "'@SUM(A1)", "' -2+3"]
    assert lines[1].endswith(",-5,1234567890123456789")
    book = sales.export(query, "xlsx").data
    sheet = zipfile.ZipFile(io.BytesIO(book)).read("xl/worksheets/sheet1.xml")
    assert not re.search(b"<f[ >]", sheet)
    assert b"hyperlink" not in sheet
    rows = DataToolkit(data=book, as_text=True).query("FROM data").rows
    assert rows == [[text, "-5", "1234567890123456789"] for text in texts]


def test_parquet_keeps_types(sales):
    query = (
        "SELECT 0.10 a, 0.5::DOUBLE b, TIMESTAMP '2024-01-31 10:00' c, true d, 'x'::BLOB e, '007' f"
    )
    [row] = pq.read_table(io.BytesIO(sales.export(query, "parquet").data)).to_pylist()
    assert [*row.values()] == [D("0.10"), 0.5, datetime(2024, 1, 31, 10), True, b"x", "007"]
    assert pq.read_table(io.BytesIO(sales.export("FROM data LIMIT 0", "parquet").data)).shape == (
        0,
        4,
    )


def test_a_run_has_the_files_that_its_tools_made(sales):
    query = {"query": "SELECT region, sum(units) AS units FROM data GROUP BY 1"}
    model = ScriptedModel([Call("chart", query), Call("export", query), "South sold 12."])
    outcome = Agent(model, tools=[sales]).run_sync("Chart and export units by region.")
    assert [file.name for file in outcome.artifacts] == ["units-by-region.png", "export.csv"]
    assert CSVToolkit(data=SALES, artifacts=True).tools[-1].name == "csv_export"


@pytest.fixture
def numbers(tmp_path):
    with closing(sqlite3.connect(tmp_path / "n.db")) as db, db:
        db.execute("CREATE TABLE t (n INTEGER)")
        db.executemany("INSERT INTO t VALUES (?)", ([n] for n in range(6000)))
    return tmp_path / "n.db"


async def test_a_database_is_exported_and_charted_but_not_changed_that_way(numbers):
    toolkit = SQLToolkit(numbers, read_only=False, approval=True, artifacts=True)
    assert len((await toolkit.sql_export("SELECT n FROM t")).data.splitlines()) == 6001
    assert "0 | 500 | 500" in (await toolkit.sql_chart("SELECT n FROM t", "histogram")).description
    for tool in (toolkit.sql_export, toolkit.sql_chart):
        with pytest.raises(ToolError, match="only a SELECT"):
            await tool("DELETE FROM t RETURNING n")


@pytest.mark.parametrize("name", ["data_query", "sql_query"])
async def test_a_script_gets_all_the_rows_or_an_error(numbers, name):
    scripts = [
        f"print(sum(row[0] for row in {name}('SELECT n FROM t')['rows']))",
        f"print({name}('SELECT a.n FROM t AS a, t AS b')['truncated'])",
    ]
    model = ScriptedModel([*(Call("run_python", {"code": code}) for code in scripts), "Done."])
    toolkit = (DataToolkit if name == "data_query" else SQLToolkit)(numbers)
    await Agent(model, tools=[toolkit], engine="code").run("Add them up.")
    seen = " ".join(message.content for message in model.requests[-1].messages)
    assert "17997000" in seen
    assert "more than 100,000 rows" in seen
