import pytest
from sqlalchemy import create_engine

from ponder import Agent, Call, ToolError, UnknownOutcome
from ponder.testing import ScriptedModel
from ponder.toolkits import SQLToolkit


async def test_a_write_is_committed_and_counted(scratch):
    toolkit = SQLToolkit(scratch.url, read_only=False)
    result = await toolkit.sql_query("UPDATE t SET note = '5% :x' WHERE id < 3; -- both")
    assert result.for_model() == "rows_changed\n2"
    assert scratch.run("SELECT count(*) FROM t WHERE note = '5% :x'") == [[2]]


async def test_a_write_that_returns_many_rows_is_made_whole(scratch):
    toolkit = SQLToolkit(scratch.url, read_only=False, max_rows=2)
    result = await toolkit.sql_query("DELETE FROM t RETURNING id")
    assert (len(result.rows), result.truncated) == (2, True)
    assert scratch.contents()["t"] == []


async def test_a_failed_write_changes_nothing(scratch):
    engine = create_engine(scratch.url, isolation_level="AUTOCOMMIT")
    before, toolkit = scratch.contents(), SQLToolkit(engine, read_only=False, timeout=0.2)
    with pytest.raises(ToolError, match=r"(?i)unique|duplicate"):
        await toolkit.sql_query("INSERT INTO customer VALUES (3, 'Cy'), (1, 'again')")
    with pytest.raises(ToolError, match="timed out"):
        await toolkit.sql_query(
            "INSERT INTO secret SELECT max(a.id * d.id) FROM t a, t b, t c, t d"
        )
    engine.dispose()
    assert scratch.contents() == before


async def test_a_new_table_reaches_the_next_prompt(scratch):
    toolkit = SQLToolkit(scratch.url, read_only=False)
    await toolkit.prepare()
    await toolkit.sql_query("CREATE TABLE fresh (a INT)")
    assert "fresh(a)" in await toolkit.prepare()


@pytest.mark.parametrize("sql", ["BEGIN", "PRAGMA foreign_keys = 0", "DELETE FROM t; SELECT 1"])
async def test_the_session_is_not_the_models_to_change(lite, sql):
    with pytest.raises(ToolError, match="allowed"):
        await SQLToolkit(lite.url, read_only=False).sql_query(sql)


async def test_writes_keep_to_the_table_list(scratch):
    toolkit = SQLToolkit(scratch.url, read_only=False, tables=["t"])
    for sql in [
        "DROP TABLE secret",
        "INSERT INTO secret (code) VALUES ('x')",
        "UPDATE t SET note = (SELECT code FROM secret)",
        "WITH secret AS (SELECT 1) DELETE FROM secret",
        "CALL anything()",
    ]:
        with pytest.raises(ToolError, match=r"not allowed|can't be checked"):
            await toolkit.sql_query(sql)
    assert (await toolkit.sql_query("DELETE FROM t WHERE id = 1")).rows == [[1]]


def test_only_a_tool_that_cannot_write_is_repeatable(lite):
    assert [t.repeatable for t in SQLToolkit(lite.url).tools] == [True, True, True]
    assert [t.repeatable for t in SQLToolkit(lite.url, read_only=False).tools] == [
        False,
        True,
        True,
    ]


@pytest.mark.parametrize(
    ("approval", "sql", "asks"),
    [
        (True, "SELECT * FROM t", False),
        (True, "```sql\nDELETE FROM t\n```", True),
        (True, "WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d", True),
        (True, "EXPLAIN ANALYZE DELETE FROM t", True),
        (False, "DELETE FROM t", False),
        (lambda sql: not sql.startswith("INSERT"), "/* INSERT */ DELETE FROM t", True),
        (lambda sql: not sql.startswith("INSERT"), "INSERT INTO secret VALUES ('x')", False),
    ],
)
def test_approval_is_asked_for_writes_alone(lite, approval, sql, asks):
    query = SQLToolkit(lite.url, read_only=False, approval=approval).tools[0]
    assert query.needs_approval({"query": sql}) is asks


async def test_a_write_that_looks_like_a_read_cannot_skip_approval(new_shop):
    shop = new_shop("postgres")
    shop.run("CREATE FUNCTION wipe() RETURNS int AS 'DELETE FROM t; SELECT 1' LANGUAGE sql")
    with pytest.raises(ToolError, match="read-only transaction"):
        await SQLToolkit(shop.url, read_only=False, approval=True).sql_query("SELECT wipe()")


async def test_a_connection_lost_in_a_write_is_not_called_a_failure(new_shop):
    shop = new_shop("postgres")
    with pytest.raises(UnknownOutcome, match="may or may not have been made"):
        await SQLToolkit(shop.url, read_only=False).sql_query(
            "DELETE FROM secret WHERE pg_terminate_backend(pg_backend_pid())"
        )


def sql(query):
    return Call("sql_query", {"query": query})


@pytest.mark.parametrize(
    ("error", "query", "status"),
    [
        (ConnectionResetError(), "DELETE FROM t", "paused"),
        (TimeoutError(), "DELETE FROM t", "paused"),
        (RuntimeError("server closed the connection unexpectedly"), "DELETE FROM t", "paused"),
        (ConnectionRefusedError(), "DELETE FROM t", "ok"),
        (RuntimeError("violates a foreign key"), "DELETE FROM t", "ok"),
        (ConnectionResetError(), "SELECT 1", "ok"),
    ],
)
async def test_only_a_write_that_got_no_reply_pauses_the_run(error, query, status):
    def execute(sql):
        raise error

    toolkit = SQLToolkit(execute, dialect="sqlite", schema="t(id)", read_only=False)
    outcome = await Agent(ScriptedModel([sql(query), "It failed."]), tools=[toolkit]).run("Go")
    assert outcome.status == status
    assert [pause.kind for pause in outcome.pauses] == ["unknown_outcome"] * (status == "paused")


async def test_a_select_can_be_repeated_after_a_write(new_shop):
    count = sql("SELECT count(*) FROM customer")
    model = ScriptedModel([count, sql("INSERT INTO customer VALUES (3, 'Cy')"), count, "Added."])
    toolkit = SQLToolkit(new_shop("sqlite").url, read_only=False)
    outcome = await Agent(model, tools=[toolkit]).run("Add Cy")
    assert [result.rows for result in outcome.results("sql_query")] == [[[2]], [[1]], [[3]]]


async def test_the_same_write_is_made_once(new_shop):
    shop, insert = new_shop("sqlite"), sql("INSERT INTO customer (name) VALUES ('Cy')")
    toolkit = SQLToolkit(shop.url, read_only=False)
    await Agent(ScriptedModel([insert, insert, "Added."]), tools=[toolkit]).run("Add Cy")
    assert shop.run("SELECT count(*) FROM customer") == [[3]]


async def test_a_new_plan_selects_again_after_a_write(new_shop):
    def step(id, query, *needs):
        call = {"tool": "sql_query", "arguments": {"query": query}}
        return {"id": id, "description": id, "needs": needs, **call}

    count = "SELECT count(*) FROM customer"
    first = [step("1", count), step("2", "INSERT INTO customer VALUES (3, 'Cy')", "1")]
    first += [step("3", "SELECT * FROM nowhere", "2")]
    model = ScriptedModel([{"steps": first}, {"steps": [step("4", count)]}, "Three."])
    toolkit = SQLToolkit(new_shop("sqlite").url, read_only=False)
    outcome = await Agent(model, tools=[toolkit], engine="plan").run("Add Cy")
    assert outcome.plan[-1].result["rows"] == [[3]]
