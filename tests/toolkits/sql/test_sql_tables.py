from decimal import Decimal

import psycopg
import pytest
from sqlalchemy import NullPool, create_engine, event

from ponder.core.errors import ToolError, UsageError
from ponder.toolkits import SQLToolkit

SALES = "SELECT {0}, round(sum(total), 2) AS s FROM invoice GROUP BY 1 ORDER BY s DESC LIMIT 1"


async def test_the_prompt_has_the_dialect_and_a_compact_schema(shop):
    dialect = {"sqlite": "SQLite", "postgres": "PostgreSQL", "mariadb": "MySQL"}[shop.kind]
    assert await SQLToolkit(shop.url, examples="").prepare() == (
        f"{dialect} database. Tables:\ncustomer(id, name)\nsecret(code)\n"
        "t(id, note, updated_at, customer_id)\nForeign keys: t.customer_id = customer.id"
    )


async def test_the_prompt_is_read_once(lite):
    engine, connections = create_engine(lite.url, poolclass=NullPool), []
    event.listen(engine, "connect", lambda *_: connections.append(1))
    toolkit = SQLToolkit(engine)
    assert not connections
    first = await toolkit.prepare()
    connections.clear()
    assert await toolkit.prepare() == first
    assert not connections


async def test_a_given_schema_replaces_the_reflected_one(lite):
    prompt = await SQLToolkit(lite.url, schema="t: one row a visit", examples="").prepare()
    assert prompt == "SQLite database. Tables:\nt: one row a visit"


async def test_the_schema_has_keys_and_sample_values(shop):
    toolkit = SQLToolkit(shop.url)
    text = await toolkit.sql_schema(["T"])
    assert "id INTEGER primary key, e.g. 1 | 2 | 3" in text.replace("(11)", "")
    assert " references customer.id" in text
    assert "e.g. drop; it | 50% off | a :b" in text
    assert "Ada" not in text
    assert "Ada" in await toolkit.sql_schema()
    with pytest.raises(ToolError, match="No table custmer; nearest: customer"):
        await toolkit.sql_schema(["custmer"])


async def test_table_names_may_come_as_one_string(lite):
    schema = SQLToolkit(lite.url).tools[1]
    text = await schema(**schema.validate({"tables": "customer, secret"}))
    assert [line for line in text.splitlines() if line[0] != " "] == ["customer", "secret"]


async def test_odd_names_are_shown_as_a_query_must_write_them(scratch):
    q = "`" if scratch.kind == "mariadb" else '"'
    scratch.run(
        f"CREATE TABLE {q}Order %{q} ({q}Unit Price{q} INT, {q}select{q} INT)",
        f"INSERT INTO {q}Order %{q} VALUES (41, 42)",
    )
    toolkit = SQLToolkit(scratch.url)
    assert f"{q}Order %{q}({q}Unit Price{q}, {q}select{q})" in await toolkit.prepare()
    assert "e.g. 41" in await toolkit.sql_schema(["Order %"])


async def test_a_broken_view_does_not_hide_the_rest(new_shop):
    shop = new_shop("sqlite")
    shop.run("CREATE VIEW v AS SELECT * FROM secret", "DROP TABLE secret")
    toolkit = SQLToolkit(shop.url)
    assert "customer(id, name)" in await toolkit.prepare()
    assert "v can't be read: no such table" in await toolkit.sql_schema()


async def test_wide_tables_are_only_named_in_the_prompt(new_shop):
    shop = new_shop("sqlite")
    shop.run(f"CREATE TABLE wide ({', '.join(f'column_{n}' for n in range(300))})")
    assert await SQLToolkit(shop.url, examples="").prepare() == (
        "SQLite database. Tables: customer, secret, t, wide. "
        "First see their columns with sql_schema."
    )


async def test_a_large_database_is_described_on_demand(postgres):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        for schema in ("sales", "hr"):
            tables = "".join(f"CREATE TABLE {schema}.part_{n} (id int);" for n in range(1000))
            connection.execute(f"CREATE SCHEMA {schema}; {tables}")
        connection.execute("CREATE VIEW hr.headcount AS SELECT 7 AS people")
    engine, sent = create_engine(url, poolclass=NullPool), []
    event.listen(engine, "before_cursor_execute", lambda *args: sent.append(args[2]))
    toolkit = SQLToolkit(engine, prefix="dw", examples="")

    assert await toolkit.prepare() == (
        "PostgreSQL database for dw_sql_query. Find tables with dw_sql_list_tables, "
        "then see their columns with dw_sql_schema."
    )
    assert len(sent) < 15
    assert not any("pg_attribute" in sql for sql in sent)
    assert "(100 of 2,001; narrow it" in await toolkit.sql_list_tables()
    assert await toolkit.sql_list_tables("HEAD") == "hr.headcount"
    assert await toolkit.sql_list_tables("%_999") == "hr.part_999, sales.part_999"
    assert await toolkit.sql_schema(["headcount"]) == "hr.headcount\n  people INTEGER, e.g. 7"
    with pytest.raises(ToolError, match=r"nearest: hr\.part_5, sales\.part_5"):
        await toolkit.sql_schema(["part_5"])
    with pytest.raises(ToolError, match="2,001 tables"):
        await toolkit.sql_schema()
    allowed = SQLToolkit(engine, tables=["hr.part_1"])
    assert (await allowed.prepare()).endswith("Tables:\nhr.part_1(id)")
    assert (await allowed.sql_query("SELECT count(*) FROM hr.part_1")).rows == [[0]]
    with pytest.raises(ToolError, match="not allowed"):
        await allowed.sql_query("SELECT * FROM sales.part_1")


async def test_chinook_on_sqlite(data):
    toolkit = SQLToolkit(data / "chinook/Chinook_Sqlite.sqlite")
    prompt = await toolkit.prepare()
    assert "\nAlbum(AlbumId, Title, ArtistId)\n" in prompt
    assert "\nForeign keys: Album.ArtistId = Artist.ArtistId, " in prompt
    assert prompt.partition("Tables:")[2].count("\n") == 12
    assert (await toolkit.sql_query(SALES.format("BillingCountry"))).rows == [["USA", 523.06]]


async def test_chinook_on_postgresql(data, postgres):
    script = (data / "chinook/Chinook_PostgreSql.sql").read_text(encoding="utf-8")
    url = postgres.new_database()
    with psycopg.connect(url) as connection:
        connection.execute(script.partition("\\c chinook;")[2])
    toolkit = SQLToolkit(url)
    assert "album.artist_id = artist.artist_id" in await toolkit.prepare()
    result = await toolkit.sql_query(SALES.format("billing_country"))
    assert result.rows == [["USA", Decimal("523.06")]]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM secret",
        "SELECT * FROM t JOIN secret ON true",
        "SELECT (SELECT code FROM secret) FROM t",
        "SELECT note FROM t UNION SELECT code FROM secret",
        "SELECT * FROM (secret)",
        "SELECT * FROM secret AS t",
        "EXPLAIN SELECT * FROM secret",
        "WITH t AS (SELECT * FROM secret) SELECT * FROM t",
        "WITH secret AS (SELECT * FROM secret) SELECT * FROM secret",
        "WITH a AS (SELECT * FROM secret), secret AS (SELECT 1) SELECT * FROM a",
        "SELECT * FROM (WITH secret AS (SELECT 1) SELECT * FROM secret) AS a, secret",
        "SELECT 'hidden' IN secret",
        "SELECT 'hidden' IN 'secret'",
        "SELECT (TABLE secret)",
        "SELECT * FROM (TABLE secret) AS s",
        "SELECT * FROM sqlite_master",
        "SELECT * FROM information_schema.tables",
        "SELECT * FROM pragma_table_info('secret')",
        "SELECT * FROM other.t",
    ],
)
async def test_a_table_off_the_list_cannot_be_read(shop, sql):
    with pytest.raises(ToolError, match=r"not allowed|in place of TABLE|Syntax error"):
        await SQLToolkit(shop.url, tables=["t"]).sql_query(sql)


async def test_a_table_off_the_list_is_never_mentioned(shop):
    toolkit = SQLToolkit(shop.url, tables=["t"])
    with pytest.raises(ToolError) as raised:
        await toolkit.sql_query("SELECT code FROM t")
    texts = [await toolkit.prepare(), await toolkit.sql_schema(), str(raised.value)]
    assert not any("secret" in text or "customer." in text for text in texts)
    assert await toolkit.sql_list_tables() == "t"
    with pytest.raises(ToolError, match="No table secret"):
        await toolkit.sql_schema(["secret"])


async def test_tables_on_the_list_can_be_read_in_any_way(shop):
    schema = {"sqlite": "main", "postgres": "public"}.get(shop.kind, shop.engine.url.database)
    sql = f"""WITH RECURSIVE n AS (SELECT 1 AS i UNION ALL SELECT i + 1 FROM n WHERE i < 3),
        picked AS (SELECT * FROM {schema}.t JOIN n ON i = id) SELECT count(*) FROM picked, t"""
    assert (await SQLToolkit(shop.url, tables=["t"]).sql_query(sql)).rows == [[1500]]


async def test_a_list_that_matches_nothing_is_a_mistake(lite):
    with pytest.raises(UsageError, match="none of tables"):
        await SQLToolkit(lite.url, tables=["orders"]).prepare()
