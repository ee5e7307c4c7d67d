"""What a model learns of a database beyond its names, and values that Python has no type for."""

import json
from datetime import date, timedelta
from decimal import Decimal

import pytest
from sqlalchemy import StaticPool, create_engine

from ponder.toolkits import SQLToolkit

TICKETS = {
    "sqlite": [
        """CREATE TABLE ticket (
            ref VARCHAR(9) PRIMARY KEY,
            state TEXT DEFAULT '--' CHECK (state IN ('open', 'won''t fix')),
            effort INTEGER -- In minutes
        )"""
    ],
    "postgres": [
        "CREATE TYPE state AS ENUM ('open', 'won''t fix')",
        "CREATE TABLE ticket (ref VARCHAR(9) PRIMARY KEY, state state, effort INTEGER)",
        "COMMENT ON COLUMN ticket.effort IS 'In minutes'",
    ],
    "mariadb": [
        """CREATE TABLE ticket (ref VARCHAR(9) PRIMARY KEY, state ENUM('open', 'won''t fix'),
            effort INTEGER COMMENT 'In minutes')"""
    ],
}


async def test_comments_and_enum_values_are_in_the_prompt_and_the_schema(scratch):
    scratch.run(*TICKETS[scratch.kind])
    toolkit = SQLToolkit(scratch.url)
    values = "one of 'open', 'won''t fix'"
    assert f"ticket(ref, state /* {values} */, effort /* In minutes */)" in await toolkit.prepare()
    _, ref, state, effort = (await toolkit.sql_schema(["ticket"])).splitlines()
    assert ref.endswith("primary key")
    assert state.endswith(f"-- {values}")
    assert effort.endswith("-- In minutes")


async def test_one_table_in_a_thousand_is_found_by_its_columns(new_shop):
    shop = new_shop("sqlite")
    shop.run(
        "BEGIN",
        *(f"CREATE TABLE fact_{n} (id INTEGER, measure_{n} INTEGER)" for n in range(1000)),
        "CREATE TABLE z7 (id INTEGER, refund_cents INTEGER)",
        "CREATE VIEW broken AS SELECT * FROM gone",
    )
    toolkit = SQLToolkit(shop.url, examples="")
    assert len(await toolkit.prepare()) < 200
    assert (await toolkit.sql_list_tables("total refunds")).endswith("\nz7(id, refund_cents)")
    shop.run("CREATE TABLE z8 (courier TEXT)")
    assert "z8(courier)" in await toolkit.sql_list_tables("couriers")
    hidden = SQLToolkit(shop.url, tables=[f"fact_{n}" for n in range(50)])
    assert "z7" not in await hidden.sql_list_tables("refunds")


@pytest.fixture(scope="module")
def ledger(postgres, new_shop):
    shop = new_shop("postgres")
    shop.run(
        *(f"CREATE TABLE fact_{n} (id int)" for n in range(30)),
        "COMMENT ON TABLE fact_7 IS 'Parcels that came back'",
        "CREATE TABLE hit (day date, via varchar(5) CHECK (via IN ('web', 'app'))) "
        "PARTITION BY RANGE (day)",
        "CREATE TABLE hit_old PARTITION OF hit DEFAULT",
    )
    return shop


async def test_postgres_tables_are_found_by_comment_and_partitions_are_not_listed(ledger):
    toolkit = SQLToolkit(ledger.url)
    assert "fact_7(id)" in await toolkit.sql_list_tables("parcel")
    assert (await toolkit.sql_schema(["fact_7"])).startswith("fact_7 -- Parcels that came back")
    assert await toolkit.sql_list_tables("hit") == "hit"
    assert "one of 'web', 'app'" in await toolkit.sql_schema(["hit"])


@pytest.mark.parametrize(
    ("value", "read"),
    [
        ("interval '14 months 3 days'", "1 year 2 mons 3 days"),
        ("interval '3 days'", timedelta(days=3)),
        ("'-infinity'::timestamptz", "-infinity"),
        ("date '0044-03-15 BC'", "0044-03-15 BC"),
        ("time '24:00'", "24:00:00"),
        ("ARRAY[date 'infinity', date '2024-01-31']", ["infinity", date(2024, 1, 31)]),
    ],
)
async def test_postgres_times_that_python_cannot_hold_come_as_text(ledger, value, read):
    engine = create_engine(ledger.url, poolclass=StaticPool)
    assert (await SQLToolkit(engine).sql_query(f"SELECT {value}")).rows == [[read]]
    with engine.connect() as own:
        assert own.exec_driver_sql("SELECT interval '1 month'").scalar() == timedelta(days=30)
    engine.dispose()


async def test_sqlite_text_that_is_not_utf8_is_marked(lite):
    result = await SQLToolkit(lite.url).sql_query("SELECT CAST(x'4be4' AS TEXT), 'Käse'")
    assert result.rows == [["K\ufffd", "Käse"]]


@pytest.mark.parametrize(
    "text",
    [
        '[{"a": 1}, {"a": 2, "b": 0.10}]',
        '{"a": 1}\n{"a": 2, "b": 0.10}\n',
        b'{"columns": ["a", "b"], "data": [[1, null], [2, 0.10]]}',
        json.dumps({"rows": [{"a": 1}, {"a": 2, "b": 0.1}]}),
    ],
)
async def test_a_function_may_return_its_rows_as_json(text):
    result = await SQLToolkit(lambda _: text, schema="t(a, b)").sql_query("SELECT * FROM t")
    assert (result.columns, result.rows) == (["a", "b"], [[1, None], [2, Decimal("0.1")]])


async def test_a_negative_duration_is_shown_with_one_sign():
    rows = [[timedelta(hours=-26, minutes=-5), [timedelta(seconds=-1)]]]
    result = await SQLToolkit(lambda _: rows, schema="t(a, b)").sql_query("SELECT a, b FROM t")
    assert result.for_model() == 'a | b\n-26:05:00 | ["-0:00:01"]'
