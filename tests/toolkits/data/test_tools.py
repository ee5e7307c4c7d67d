import asyncio
import gc
import tempfile
from datetime import date
from decimal import Decimal as D

import pytest

from ponder.core.codec import encode
from ponder.core.errors import ToolError, UsageError
from ponder.toolkits import CSVToolkit
from ponder.tools import ToolContext, ToolRegistry


async def call(toolkit, name, **arguments):
    """Call a tool as a run does, and pass its result through the journal's codec."""
    tool = ToolRegistry(toolkit)[name]
    value = await tool.invoke(tool.validate(arguments), ToolContext(None, "key", "run", "agent"))
    assert tool.restore(encode(value)) == value
    return value


def test_the_tools_are_repeatable_and_two_toolkits_do_not_clash(staff):
    registry = ToolRegistry([staff, CSVToolkit(data="a\n1", prefix="hr")])
    names = ["csv_query", "csv_info", "csv_search", "csv_filter", "csv_aggregate"]
    assert [tool.name for tool in registry.in_category("csv")] == names + [f"hr_{n}" for n in names]
    assert all(tool.repeatable for tool in registry)


@pytest.mark.slow
async def test_the_prompt_is_bounded_for_wide_and_many_tables(save):
    wide = ",".join(f"measurement_{i}" for i in range(60)) + "\n" + "x," * 59 + "x"
    prompt = await CSVToolkit([save(wide, f"t{i}.csv") for i in range(14)], prefix="lab").prepare()
    assert len(prompt) < 2000
    assert prompt.endswith("and 2 more; lab_csv_info lists them.")


async def test_answers_cover_the_whole_file_and_previews_say_how_much_they_show(read):
    toolkit = read("n\n" + "".join(f"{9999 if i == 900 else i}\n" for i in range(1000)), max_rows=7)
    assert (await call(toolkit, "csv_aggregate", function="max", column="n")).rows == [[9999]]
    assert "5 of 1,000" in (await call(toolkit, "csv_info")).for_model()
    assert (
        "7 of 990" in (await call(toolkit, "csv_filter", column="n", op=">", value=9)).for_model()
    )
    result = await call(toolkit, "csv_query", query="```sql\nSELECT * FROM t; -- all\n```")
    assert (len(result.rows), result.truncated) == (7, True)
    assert "more rows" in result.for_model()


@pytest.mark.parametrize(
    ("column", "op", "value", "names"),
    [
        ("Department", "=", "Sales", "Zoë Dana"),
        ("department", "!=", "Sales", "Ada Bruno"),
        ("salary", ">", "87000.20", "Ada"),
        ("salary", ">=", "87000.2", "Ada Bruno"),
        ("salary", "<", 9000, "Dana"),
        ("start_date", "<=", "2020-05-18", "Ada Zoë"),
        ("name", "contains", "ZOE", "Zoë"),
        ("name", "contains", "%", ""),
        ("name", "=", "x' OR '1'='1", ""),
    ],
)
async def test_filter(staff, column, op, value, names):
    result = await call(staff, "csv_filter", column=column, op=op, value=value)
    assert [row[0] for row in result.rows] == names.split()


async def test_filter_does_not_take_a_float_for_text(read):
    toolkit = read("version\n3.1\n3.10\n")
    assert toolkit.filter("version", "=", "3.10").rows == [["3.10"]]
    with pytest.raises(ToolError, match="in quotes"):
        await call(toolkit, "csv_filter", column="version", op="=", value=3.10)


def test_filter_on_empty_cells_whole_days_and_padded_numbers(read):
    toolkit = read("id,tag,at,month\n1,a,2024-01-31 10:00,09\n2,,2024-02-01 00:00,10\n")
    for arguments, wanted in [
        (("tag", "=", ""), 2),
        (("tag", "!=", "a"), 2),
        (("at", "<=", "2024-01-31"), 1),
        (("month", ">", "9"), 2),
    ]:
        assert [row[0] for row in toolkit.filter(*arguments).rows] == [wanted]


async def test_search_looks_in_every_column_or_in_one(staff):
    assert len((await call(staff, "csv_search", text="da")).rows) == 2
    assert len((await call(staff, "csv_search", text="2021")).rows) == 1
    assert (await call(staff, "csv_search", text="2021", column="name")).rows == []


@pytest.mark.parametrize(
    ("arguments", "rows"),
    [
        ({"function": "count"}, [[4]]),
        ({"function": "sum", "column": "salary"}, [[D("247900.85")]]),
        ({"function": "min", "column": "start_date"}, [[date(2019, 3, 21)]]),
        ({"function": "max", "column": "salary", "where": "WHERE name > 'C'"}, [[61000]]),
        ({"function": "distinct", "column": "department"}, [["Engineering", 2], ["Sales", 2]]),
        (
            {"function": "avg", "column": "salary", "group_by": "department"},
            [["Engineering", D("92500.15")], ["Sales", D("31450.275")]],
        ),
        (
            {"function": "count", "group_by": "department, name", "where": "salary < 2000 -- low"},
            [["Sales", "Dana", 1]],
        ),
    ],
)
async def test_aggregate(staff, arguments, rows):
    assert (await call(staff, "csv_aggregate", **arguments)).rows == rows


async def test_a_query_joins_files(save):
    toolkit = CSVToolkit(
        save("id,who\n007,Ada\n", "people.csv"), save("id;n\n007;2\n", "Q1 Sales.csv")
    )
    assert toolkit.query("""SELECT who, n FROM 'people.csv' JOIN "Q1 Sales" USING (id)""").rows == [
        ["Ada", 2]
    ]
    assert toolkit.aggregate("sum", "n", table="q1 sales").rows == [[2]]
    assert '"Q1 Sales", 1 rows: id, n' in (await call(toolkit, "csv_info")).for_model()
    with pytest.raises(ToolError, match=r'Name a table. Tables: people, "Q1 Sales"'):
        toolkit.search("Ada")


@pytest.mark.parametrize(
    ("query", "hint"),
    [
        ("FROM staff WHERE department = 'engineering'", "department = 'Engineering'"),
        ("SELECT avg(salary) FROM staff WHERE department LIKE '%eng%'", "'Engineering'"),
        ("SELECT count(*) FROM staff WHERE name = 'Burno'", "name = 'Bruno'"),
        ("FROM staff WHERE department = 'HR'", "has only 'Engineering', 'Sales'"),
    ],
)
def test_an_empty_result_shows_the_nearest_values(staff, query, hint):
    assert hint in staff.query(query).for_model()


def test_a_rightly_empty_result_casts_no_doubt(staff):
    result = staff.query("SELECT name FROM staff WHERE department = 'Sales' AND salary < 0")
    assert result.for_model() == "name\n(0 rows)"


@pytest.mark.parametrize(
    ("name", "arguments", "repair"),
    [
        ("csv_query", {"query": "SELECT salry FROM staff"}, "nearest: salary"),
        ("csv_query", {"query": "SELECT s.salry FROM staff s"}, "nearest: salary"),
        ("csv_query", {"query": "FROM employees"}, "Tables: staff"),
        ("csv_query", {"query": 'FROM staff WHERE department = "Sales"'}, "single quotes"),
        ("csv_query", {"query": "FROM staff WHERE start_date LIKE '2020%'"}, "start_date DATE"),
        ("csv_query", {"query": "SELECT * FRM staff"}, "syntax error"),
        ("csv_query", {"query": "SELECT ?"}, "parameter"),
        ("csv_query", {"query": "SELECT '\ud800'"}, "can't be read"),
        ("csv_query", {"query": "SELECT " + "1+" * 60_000 + "1"}, "longer than"),
        ("csv_filter", {"column": "dept", "op": "=", "value": "x"}, "department"),
        ("csv_filter", {"column": "salary", "op": ">", "value": "1,5"}, "like 1234.5"),
        ("csv_filter", {"column": "start_date", "op": ">", "value": "1/2/20"}, "like 2024-01-31"),
        ("csv_aggregate", {"function": "sum"}, "needs a column"),
        ("csv_aggregate", {"function": "avg", "column": "name"}, "needs numbers"),
    ],
)
async def test_an_error_leads_to_its_repair(staff, name, arguments, repair):
    with pytest.raises(ToolError, match=repair):
        await call(staff, name, **arguments)


@pytest.mark.parametrize(
    "query",
    [
        "DROP VIEW staff",
        "DELETE FROM staff",
        "SELECT 1; DROP VIEW staff",
        "WITH d AS (DELETE FROM staff RETURNING *) SELECT * FROM d",
        "CREATE TEMP TABLE staff AS SELECT 1",
        "SET enable_external_access = true",
        "LOAD json",
        "COPY staff TO '{folder}/out.csv'",
        "ATTACH '{folder}/out.db'",
        "FROM '{folder}/other.csv'",
        "FROM read_text('{folder}/other.csv')",
        "DESCRIBE '{folder}/other.csv'",
        "FROM query('FROM read_csv(''{folder}/other.csv'')')",
        # The name looks like a WITH clause's, so only the database itself stands in the way.
        """FROM (WITH "{folder}/other.csv" AS (SELECT 1) SELECT 1), '{folder}/other.csv'""",
    ],
)
def test_a_query_can_change_nothing_and_reach_no_file(staff, save, tmp_path, query):
    other = save("a\n1\n", "other.csv")
    with pytest.raises(ToolError):
        staff.query(query.format(folder=tmp_path))
    assert list(tmp_path.iterdir()) == [other]
    assert staff.aggregate("count").rows == [[4]]


def test_a_slow_query_is_stopped_and_the_next_one_works():
    toolkit = CSVToolkit(data="a\n1", timeout=0.5)
    with pytest.raises(ToolError, match=r"over 0\.5 s"):
        toolkit.query("SELECT sum(hash(i)) FROM range(1000000000000) t(i)")
    assert toolkit.query("FROM data").rows == [[1]]


def test_a_query_is_held_to_the_memory_limit():
    query = "SELECT len(list(i)) FROM range(10000000) t(i)"
    assert CSVToolkit(data="a\n1").query(query).rows == [[10_000_000]]
    with pytest.raises(ToolError, match=r"allocate|pin block"):
        CSVToolkit(data="a\n1", memory_limit="50MB").query(query)


async def test_parallel_calls_get_their_own_answers(staff):
    calls = [call(staff, "csv_query", query=f"SELECT count(*) + {i} FROM staff") for i in range(20)]
    assert [result.rows for result in await asyncio.gather(*calls)] == [
        [[4 + i]] for i in range(20)
    ]


def test_the_loaded_copies_go_with_the_toolkit(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with CSVToolkit(data="a\n1") as closed:
        closed.query("FROM data")
    CSVToolkit(data="a\n1").query("FROM data")
    gc.collect()
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(UsageError, match="closed"):
        closed.query("FROM data")
