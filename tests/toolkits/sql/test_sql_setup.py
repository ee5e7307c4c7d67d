import asyncio
import sqlite3
import subprocess
import sys
import traceback
from contextlib import closing

import pytest
from sqlalchemy import StaticPool, create_engine

from ponder.core.errors import ToolError, UsageError
from ponder.toolkits import SQLToolkit


def test_importing_the_toolkits_loads_no_database_library():
    code = (
        "import sys, ponder.toolkits; "
        "assert not {'sqlalchemy', 'sqlglot', 'duckdb', 'trafilatura'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_tools_have_their_prefix_and_category(lite):
    assert [(t.name, t.category) for t in SQLToolkit(lite.url, prefix="shop").tools] == [
        ("shop_sql_query", "sql"),
        ("shop_sql_schema", "sql"),
        ("shop_sql_list_tables", "sql"),
    ]


@pytest.mark.parametrize("form", ["{}", "sqlite:///{}"])
@pytest.mark.parametrize("read_only", [True, False])
def test_a_missing_file_is_named_and_not_created(tmp_path, form, read_only):
    with pytest.raises(UsageError, match=r"no SQLite file at .*typo\.db"):
        SQLToolkit(form.format(tmp_path / "typo.db"), read_only=read_only)
    assert not list(tmp_path.iterdir())


async def test_a_path_may_hold_any_character(tmp_path):
    path = tmp_path / "50% off? #1 é@x.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE a (b)")
    assert await SQLToolkit(path).sql_list_tables() == "a"


async def test_a_file_that_is_no_database_says_so(tmp_path):
    (tmp_path / "notes.db").write_text("name,salary\n" * 20)
    with pytest.raises(ToolError, match="not a database"):
        await SQLToolkit(tmp_path / "notes.db").prepare()


async def test_an_engine_in_memory_works_if_threads_can_share_it():
    with pytest.raises(UsageError, match="poolclass=StaticPool"):
        SQLToolkit(create_engine("sqlite://"))
    engine = create_engine(
        "sqlite://", poolclass=StaticPool, connect_args={"check_same_thread": False}
    )
    toolkit = SQLToolkit(engine, read_only=False)
    await toolkit.sql_query("CREATE TABLE a (b)")
    statements = ["INSERT INTO a VALUES (1)", "SELECT * FROM a"] * 10
    await asyncio.gather(*map(toolkit.sql_query, statements))
    assert (await toolkit.sql_query("SELECT count(*) FROM a")).rows == [[10]]
    engine.dispose()


async def test_plain_schemes_pick_a_driver(postgres, mariadb):
    for url in (
        postgres.url.replace("postgresql:", "postgres:"),
        mariadb.new_database().replace("mariadb+pymysql:", "mysql:"),
    ):
        assert (await SQLToolkit(url).sql_query("SELECT 1")).rows == [[1]]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://postgres:hunter2@127.0.0.1:{postgres}/postgres",
        "postgresql://hunter2:hunter2@127.0.0.1:{postgres}/postgres",
        "postgresql://postgres:a@hunter2@127.0.0.1:{postgres}/postgres",
        "postgresql://postgres:hunter2",
        "mariadb://ponder:hunter2@127.0.0.1:{mariadb}/test",
        "nonesuch://postgres:hunter2@127.0.0.1:{postgres}/postgres",
        "postgres:hunter2@127.0.0.1:{postgres}/postgres",
        "host=127.0.0.1 port={postgres} password=hunter2",
    ],
)
async def test_a_password_never_reaches_a_message(postgres, mariadb, url):
    with pytest.raises((ToolError, UsageError)) as raised:
        await SQLToolkit(url.format(postgres=postgres.port, mariadb=mariadb.port)).prepare()
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    "options",
    [{"max_rows": 0}, {"timeout": 0}, {"tables": []}, {"dialect": "sequel"}, {"approval": True}],
)
def test_an_option_that_cannot_work_is_refused(lite, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        SQLToolkit(lite.url, **options)


def test_a_bare_connection_is_refused():
    with closing(sqlite3.connect(":memory:")) as connection, pytest.raises(UsageError, match="URL"):
        SQLToolkit(connection)
