import sqlite3
from collections import namedtuple

import pytest

from ponder.core.errors import ToolError
from ponder.toolkits import SQLToolkit

Row = namedtuple("Row", "a b")


async def sent_for(sql, **options):
    seen = []
    await SQLToolkit(seen.append, **options).sql_query(sql)
    return seen[0]


@pytest.mark.parametrize(
    ("dialect", "sql", "sent"),
    [
        (None, "SELECT * FROM t; -- all", "SELECT * FROM t LIMIT 51"),
        (None, "SELECT * FROM t LIMIT 5", "SELECT * FROM t LIMIT 5"),
        (None, "SELECT * FROM t LIMIT 500", "SELECT * FROM t LIMIT 51"),
        (None, "SELECT 'drop; it' UNION SELECT 2", "SELECT 'drop; it' UNION SELECT 2 LIMIT 51"),
        (None, "SELECT string_agg(a, ''), random()", "SELECT string_agg(a, ''), random() LIMIT 51"),
        (None, "SELECT /*+ a hint; */ 1", "SELECT 1 LIMIT 51"),
        (None, "SELECT a FROM t LIMIT 5, 100", "SELECT a FROM t LIMIT 5, 51"),
        (None, "SELECT 1 OFFSET 5", "SELECT * FROM (SELECT 1 OFFSET 5) AS q LIMIT 51"),
        ("mysql", "(SELECT a FROM t) LIMIT 2", "(SELECT a FROM t) LIMIT 2"),
        ("mysql", "SELECT * FROM t LIMIT 5, 100", "SELECT * FROM t LIMIT 51 OFFSET 5"),
        ("mssql", "SELECT TOP 5 * FROM t", "SELECT TOP 5 * FROM t"),
        ("mssql", "SELECT * FROM t", "SELECT TOP 51 * FROM t"),
        (
            "postgresql",
            "SELECT * FROM t FETCH FIRST 99 ROWS ONLY",
            "SELECT * FROM t FETCH FIRST 51 ROWS ONLY",
        ),
        (
            "sqlite",
            "SELECT * FROM (SELECT * FROM t LIMIT 900) AS s",
            "SELECT * FROM (SELECT * FROM t LIMIT 900) AS s LIMIT 51",
        ),
        (
            "sqlite",
            "SELECT * FROM t LIMIT 50 + 50",
            "SELECT * FROM (SELECT * FROM t LIMIT 50 + 50) AS q LIMIT 51",
        ),
        (None, "(SELECT a FROM t) LIMIT 2", "(SELECT a FROM t) LIMIT 2"),
        ("sqlite", "EXPLAIN QUERY PLAN SELECT 1", "EXPLAIN QUERY PLAN SELECT 1"),
    ],
)
async def test_the_row_limit_goes_into_the_query(dialect, sql, sent):
    assert await sent_for(sql, dialect=dialect, max_rows=50) == sent


@pytest.mark.parametrize("dialect", [None, "sqlite", "postgresql", "mysql", "mssql"])
@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM t",
        "SELECT 1; DROP TABLE t",
        "SELECT 1 DROP TABLE t",
        "WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d",
        "WITH d AS (SELECT 1) UPDATE t SET a = 1",
        "SELECT * INTO u FROM t",
        "EXPLAIN ANALYZE DELETE FROM t",
        "EXPLAIN (ANALYZE) WITH d AS (SELECT 1) DELETE FROM t",
        "SELECT wipe()",
        "SELECT nextval('s')",
        "SELECT * FROM wipe()",
        "SELECT mine.total(1)",
        "SELECT * FROM t WHERE ((",
        "PRAGMA user_version = 1",
    ],
)
async def test_what_is_not_plainly_a_read_never_reaches_the_function(dialect, sql):
    seen = []
    with pytest.raises(ToolError):
        await SQLToolkit(seen.append, dialect=dialect).sql_query(sql)
    assert seen == []


@pytest.mark.parametrize(
    "sql", [r"SELECT 'a\', '; DROP TABLE t; --'", 'SELECT $$ " $$; DROP TABLE t; --"']
)
async def test_with_no_dialect_doubtful_quoting_is_refused(sql):
    with pytest.raises(ToolError, match="standard SQL"):
        await sent_for(sql)


@pytest.mark.parametrize(
    "returned",
    [
        lambda: [{"a": 1, "b": 2}, {"b": 4, "a": 3}],
        lambda: [(1, 2), (3, 4)],
        lambda: ((1, 2), (3, 4)),
        lambda: (Row(n, n + 1) for n in (1, 3)),
        lambda: (["a", "b"], [(1, 2), (3, 4)]),
        lambda: {"columns": ["a", "b"], "rows": [[1, 2], [3, 4]]},
    ],
)
async def test_rows_may_come_in_any_usual_form(returned):
    async def later(sql):
        return returned()

    for function in (lambda sql: returned(), later):
        result = await SQLToolkit(function).sql_query("SELECT a, b FROM t")
        assert (result.columns, result.rows) == (["a", "b"], [[1, 2], [3, 4]])


async def test_a_cursor_is_read_up_to_the_cap(lite):
    connection = sqlite3.connect(lite.engine.url.database, check_same_thread=False)
    result = await SQLToolkit(connection.execute, max_rows=2).sql_query("SELECT id FROM t")
    connection.close()
    assert (result.sql, result.rows, result.truncated) == (
        "SELECT id FROM t LIMIT 3",
        [[1], [2]],
        True,
    )


async def test_no_rows_still_names_the_columns(execute):
    result = await SQLToolkit(execute).sql_query("SELECT id, note AS n FROM t WHERE id < 0")
    assert result.for_model() == "id | n\n(0 rows)"


async def test_a_given_schema_is_used_and_the_database_is_not_asked(execute):
    toolkit = SQLToolkit(execute, schema="t(id, note)", examples="", dialect="sqlite")
    assert await toolkit.prepare() == "SQLite database. Tables:\nt(id, note)"
    assert await toolkit.sql_schema() == "t(id, note)"
    assert execute.seen == []


async def test_with_no_schema_the_tables_are_found_through_the_function(execute):
    toolkit = SQLToolkit(execute, dialect="sqlite")
    assert "sql_list_tables" in await toolkit.prepare()
    assert await toolkit.sql_list_tables() == "customer, secret, t"
    assert "name, e.g. Ada | Bo" in await toolkit.sql_schema(["customer"])
    with pytest.raises(ToolError, match=r"No column nam; nearest: customer\.name"):
        await toolkit.sql_query("SELECT nam FROM customer")


async def test_the_table_list_holds(execute):
    toolkit = SQLToolkit(execute, tables=["t"])
    assert await toolkit.sql_list_tables() == "t"
    with pytest.raises(ToolError, match="secret is not allowed"):
        await toolkit.sql_query("SELECT * FROM secret")
    assert execute.seen == []


def test_an_unknown_function_counts_as_a_write(execute):
    query = SQLToolkit(execute, read_only=False, approval=True).tools[0]
    assert query.needs_approval({"query": "SELECT wipe()"})
    assert not query.needs_approval({"query": "SELECT julianday(updated_at) FROM t"})


@pytest.mark.parametrize("place", ["postgresql://me:hunter2@db/shop", "user=me password=hunter2"])
async def test_a_password_in_the_functions_error_is_hidden(place):
    def execute(sql):
        raise ConnectionError(f"no answer from {place}")

    with pytest.raises(ToolError, match="ConnectionError: no answer") as raised:
        await SQLToolkit(execute).sql_query("SELECT 1")
    assert "hunter2" not in str(raised.value)
