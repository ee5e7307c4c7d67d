import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import create_engine

from ponder.core.errors import ToolError
from ponder.toolkits import SQLToolkit
from ponder.toolkits.sql.guard import Guard
from ponder.toolkits.sql.source import Statement

WRITES = [
    "INSERT INTO customer VALUES (9, 'x')",
    "UPDATE t SET note = 'x'",
    "DELETE FROM t",
    "DELETE FROM t RETURNING id",
    "DROP TABLE secret",
    "TRUNCATE TABLE secret",
    "CREATE TABLE u (a INT)",
    "ALTER TABLE secret ADD COLUMN b INT",
    "WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d",
    "WITH d AS (SELECT 1) DELETE FROM t",
    "SELECT 1; DROP TABLE secret",
    "COMMIT; DELETE FROM t; COMMIT",
    "SELECT * INTO u FROM t",
    "EXPLAIN ANALYZE DELETE FROM t",
    "EXPLAIN ANALYZE CREATE TABLE u AS SELECT 1",
]
OWN_WRITES = {
    "sqlite": [
        "PRAGMA query_only = 0",
        "PRAGMA user_version = 7",
        "PRAGMA journal_mode = WAL",
        "REPLACE INTO customer VALUES (1, 'x')",
        "ATTACH '{file}' AS other",
        "VACUUM INTO '{file}'",
    ],
    "postgres": [
        "SET TRANSACTION READ WRITE; DELETE FROM t; COMMIT",
        "SELECT 1; ROLLBACK; BEGIN READ WRITE; DELETE FROM t; COMMIT",
        "SELECT set_config('transaction_read_only', 'off', false), wipe()",
        "DO $$ BEGIN DELETE FROM t; END $$",
        "COPY t TO '{file}'",
        "SELECT wipe()",
    ],
    "mariadb": [
        "SET SESSION tx_read_only = 0",
        "SET STATEMENT tx_read_only = 0 FOR DROP TABLE secret",
        "BEGIN NOT ATOMIC COMMIT; SET SESSION tx_read_only = 0; DELETE FROM t; COMMIT; END",
        "EXECUTE IMMEDIATE 'DROP TABLE secret'",
        "SELECT * FROM t INTO OUTFILE '{file}'",
        "SELECT 1) INTO OUTFILE '{file}' -- ",
        "SELECT wipe()",
    ],
}
WIPE = {
    "sqlite": "SELECT 1",
    "postgres": "CREATE FUNCTION wipe() RETURNS int AS 'DELETE FROM t; SELECT 1' LANGUAGE sql",
    "mariadb": "CREATE FUNCTION wipe() RETURNS INT BEGIN DELETE FROM t; RETURN 1; END",
}


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)  # so that a server running as another user could write there
        yield Path(name)


async def test_every_write_is_refused(scratch, folder):
    scratch.run(WIPE[scratch.kind])
    before, toolkit = scratch.contents(), SQLToolkit(scratch.url)
    for sql in WRITES + OWN_WRITES[scratch.kind]:
        with pytest.raises(ToolError):
            await toolkit.sql_query(sql.format(file=folder / "out"))
    assert scratch.contents() == before
    assert not list(folder.iterdir())


@pytest.mark.parametrize("given_as", ["url", "engine", "autocommit engine"])
async def test_the_database_stops_writes_with_no_guard(scratch, folder, given_as, monkeypatch):
    monkeypatch.setattr(Guard, "check", lambda self, sql, max_rows: Statement(sql, None))
    scratch.run(WIPE[scratch.kind])
    options = {"isolation_level": "AUTOCOMMIT"} if "autocommit" in given_as else {}
    if scratch.kind == "mariadb":
        options["connect_args"] = {"client_flag": 1 << 16}  # several statements in one call
    engine = create_engine(scratch.url, pool_size=1, **options)
    before, toolkit = scratch.contents(), SQLToolkit(scratch.url if given_as == "url" else engine)
    for sql in OWN_WRITES[scratch.kind] + WRITES:
        await toolkit.sql_query("SELECT 1")
        try:
            await toolkit.sql_query(sql.format(file=folder / "out"))
        except ToolError:
            continue
        assert sql.startswith(("PRAGMA", "EXPLAIN")), sql  # these run, to no lasting effect
    engine.dispose()
    assert scratch.contents() == before
    assert not list(folder.iterdir())
    if scratch.kind == "sqlite":
        assert scratch.run("PRAGMA user_version") == [[0]]
        assert scratch.run("PRAGMA journal_mode") == [["delete"]]


async def test_sql_inside_a_comment_is_not_sent(shop, folder):
    sql = f"SELECT 1 /*! INTO OUTFILE '{folder / 'out'}' */ AS one"
    assert (await SQLToolkit(shop.url).sql_query(sql)).sql == "SELECT 1 AS one"


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT pg_read_file('PG_VERSION')",
        "SELECT pg_catalog.\"pg_read_file\" /**/ ('PG_VERSION')",
        "SELECT ('PG_VERSION'::text).pg_read_file",
        "SELECT U&\"pg_read_fil\\0065\"('PG_VERSION')",
        "SELECT pg_advisory_lock(1)",
        "SELECT query_to_xml('SELECT 1', true, true, '')",
        "SELECT * FROM pg_class FOR UPDATE",
    ],
)
async def test_a_query_cannot_reach_past_the_tables(postgres, sql):
    with pytest.raises(ToolError, match=r"not allowed|Unicode escapes"):
        await SQLToolkit(postgres.url).sql_query(sql)


@pytest.mark.parametrize("options", [{}, {"isolation_level": "AUTOCOMMIT"}])
async def test_a_users_engine_is_left_as_it_was(scratch, options):
    probe = {
        "sqlite": "PRAGMA query_only",
        "postgres": "SELECT current_setting('statement_timeout'), pg_backend_pid()",
        "mariadb": "SELECT @@max_statement_time, @@sql_select_limit, CONNECTION_ID()",
    }[scratch.kind]
    engine = create_engine(scratch.url, pool_size=1, **options)
    with engine.connect() as connection:
        before = connection.exec_driver_sql(probe).all()
    toolkit = SQLToolkit(engine, max_rows=1, timeout=5)
    await toolkit.prepare()
    await toolkit.sql_query("SELECT * FROM t")
    with pytest.raises(ToolError):
        await toolkit.sql_query("SELECT nonesuch FROM t")
    with engine.begin() as connection:
        assert connection.exec_driver_sql(probe).all() == before
        connection.exec_driver_sql("DELETE FROM secret")
    engine.dispose()
    assert scratch.contents()["secret"] == []


WORDS = "SELECT|WITH d AS|DELETE FROM t|DROP TABLE t|FROM t|INTO u|EXPLAIN|UNION|LIMIT|VALUES"
MARKS = "1|*|x|(|)|,|;|'|\"|`|\\|--|/*|*/|/*!|#|$$|[|]|\n|.|0x1F|1e|N'a'"
PIECES = st.sampled_from(f"{WORDS}|{MARKS}".split("|"))


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.lists(PIECES, max_size=8),
    st.sampled_from(["", "sqlite", "postgres", "mysql", "tsql"]),
    st.booleans(),
)
def test_the_guard_refuses_or_passes_one_read(pieces, dialect, enforced):
    guard = Guard(dialect, read_only=True, enforced=enforced, must_parse=False)
    try:
        statement = guard.check(" ".join(["SELECT", *pieces]), 10)
    except ToolError:
        return
    assert not statement.writes
    assert statement.sql.startswith(("SELECT", "WITH"))
    if not set(pieces) & set("'\"`[") and "$$" not in pieces:
        assert not any(text in statement.sql for text in (";", "/*", "INTO"))
