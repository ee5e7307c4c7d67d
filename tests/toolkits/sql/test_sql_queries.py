import asyncio
import json
from datetime import date
from decimal import Decimal
from uuid import UUID

import pytest
from sqlalchemy import create_engine

from ponder.core.codec import encode
from ponder.core.errors import ToolError
from ponder.toolkits import SQLToolkit

SLOW = "SELECT sum(a.id * b.id - c.id * d.id) FROM t a, t b, t c, t d"


async def rows(database, sql, **options):
    return (await SQLToolkit(database, **options).sql_query(sql)).rows


@pytest.mark.parametrize(
    "written",
    [
        "```sql\nSELECT name FROM customer WHERE id = 1\n```",
        '"SELECT name FROM customer WHERE id = 1;"',
        "SQLQuery: SELECT name FROM customer WHERE id = 1",
        "-- who\nSELECT name /* is; it */ FROM customer WHERE id = 1;; -- all",
        "WITH c AS (SELECT * FROM customer) SELECT name FROM c WHERE id = 1 ORDER BY name",
    ],
)
async def test_wrapping_and_comments_do_not_matter(shop, written):
    assert await rows(shop.url, written) == [["Ada"]]


async def test_backtick_names_are_left_alone(lite):
    result = await SQLToolkit(lite.url).sql_query("SELECT `name` FROM `customer`")
    assert (result.sql, result.rows) == ("SELECT `name` FROM `customer`", [["Ada"], ["Bo"]])


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM t; -- all",
        "SELECT * FROM t LIMIT 400",
        "SELECT * FROM (SELECT * FROM t LIMIT 300) AS s",
        "SELECT id FROM t UNION ALL SELECT id FROM customer",
        "SELECT a.id, b.id FROM t a, t b, t c, t d",
    ],
)
async def test_the_model_is_told_when_rows_are_capped(shop, sql):
    result = await SQLToolkit(shop.url, max_rows=50).sql_query(sql)
    assert (len(result.rows), result.truncated) == (50, True)
    assert "only the first 50; there are more rows" in result.for_model()


async def test_a_result_that_just_fits_is_not_truncated(shop):
    result = await SQLToolkit(shop.url, max_rows=2).sql_query("SELECT * FROM customer")
    assert (len(result.rows), result.truncated) == (2, False)


async def test_a_limit_with_an_offset_keeps_its_meaning(lite):
    assert await rows(lite.url, "SELECT id FROM t LIMIT 5, 10", max_rows=2) == [[6], [7]]


async def test_no_rows_still_names_the_columns(shop):
    result = await SQLToolkit(shop.url).sql_query("SELECT id, note FROM t WHERE id < 0")
    assert result.for_model() == "id | note\n(0 rows)"


@pytest.mark.parametrize(
    ("condition", "found"), [("= 'drop; it'", 1), ("LIKE '50%'", 2), ("= 'a :b'", 3)]
)
async def test_text_in_a_query_stays_text(shop, condition, found):
    sql = f"SELECT id, updated_at FROM t WHERE note {condition}"
    assert [row[0] for row in await rows(shop.url, sql)] == [found]


async def test_a_query_can_be_explained(shop):
    assert await rows(shop.url, "EXPLAIN SELECT * FROM t WHERE id = 1")


async def test_the_query_after_a_failed_one_works(shop):
    engine = create_engine(shop.url, pool_size=1)
    toolkit = SQLToolkit(engine)
    with pytest.raises(ToolError, match="nonesuch"):
        await toolkit.sql_query("SELECT nonesuch(id) FROM t")
    assert (await toolkit.sql_query("SELECT count(*) FROM t")).rows == [[500]]
    engine.dispose()


async def test_a_slow_query_is_stopped(shop):
    toolkit = SQLToolkit(shop.url, timeout=0.2)
    with pytest.raises(ToolError, match=r"timed out after 0\.2 s"):
        await toolkit.sql_query(SLOW)


async def test_cancelling_a_call_stops_its_query(shop):
    engine = create_engine(shop.url, pool_size=1, max_overflow=0, pool_timeout=20)
    toolkit = SQLToolkit(engine, timeout=None)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(toolkit.sql_query(SLOW), 0.3)
    assert (await toolkit.sql_query("SELECT 1")).rows == [[1]]  # the one connection is free
    engine.dispose()


async def test_parallel_calls_each_get_their_own_rows(shop):
    toolkit = SQLToolkit(shop.url)
    calls = [toolkit.sql_query(f"SELECT note FROM t WHERE id = {n}") for n in range(10, 30)]
    assert [r.rows for r in await asyncio.gather(*calls)] == [[[f"n{n}"]] for n in range(10, 30)]


async def test_values_are_exact_readable_and_survive_the_journal(postgres):
    key = UUID(int=7)
    toolkit = SQLToolkit(postgres.url)
    result = await toolkit.sql_query(
        f"SELECT 12.10 AS n, DATE '2024-02-29' AS d, '{key}'::uuid AS u, '\\x00ff'::bytea AS b, "
        "NULL AS z, 0.00000001 AS tiny"
    )
    assert result.rows == [
        [Decimal("12.10"), date(2024, 2, 29), key, b"\x00\xff", None, Decimal("1e-8")]
    ]
    assert result.for_model().endswith(f"12.10 | 2024-02-29 | {key} | x'00ff' | NULL | 0.00000001")
    assert toolkit.tools[0].restore(json.loads(json.dumps(encode(result)))) == result


@pytest.mark.parametrize(
    ("sql", "advice"),
    [
        ("SELECT nam FROM customer", "No column nam; nearest: customer.name."),
        ("SELECT c.nam FROM customer c", "No column c.nam; nearest: customer.name."),
        ("SELECT name FROM t", "It is in customer, which the query does not join."),
        ("SELECT zip FROM customer", "Columns: customer(id, name)."),
        ("SELECT * FROM customers", "nearest: customer."),
        ("SELECT * FROM qqq", "Tables: customer, secret, t."),
        ("SELECT id FROM t, customer", "as in table.column"),
        ("SELECT 'open", "a quote or a comment is not closed"),
        ("SELECT * FROM t WHERE", "syntax|incomplete"),
        (" ; ", "empty"),
        ("SELECT '\0'", "not text"),
        ("SELECT " + "(" * 5000 + "1" + ")" * 5000, "nested too deeply"),
        ("SELECT " + "1+" * 60_000, "longer than 100,000"),
    ],
    ids=lambda text: text[:30],
)
async def test_an_error_leads_to_a_repair(shop, sql, advice):
    with pytest.raises(ToolError) as raised:
        await rows(shop.url, sql)
    assert any(words in str(raised.value) for words in advice.split("|"))


@pytest.mark.parametrize(
    "sql", ['SELECT "nam" FROM customer', "SELECT count(*) FROM customer WHERE \"nam\" = 'Bo'"]
)
async def test_sqlite_does_not_take_a_misspelt_name_for_a_string(lite, sql):
    with pytest.raises(ToolError, match=r"No column nam; nearest: customer\.name"):
        await rows(lite.url, sql)
    assert await rows(lite.url, 'SELECT "id" FROM customer WHERE "name" = "Bo"') == [[2]]


@pytest.mark.parametrize("through", ["file", "allow-list", "function", "no dialect"])
async def test_every_spider_gold_query_gives_its_rows(data, through):
    items = [json.loads(line) for line in (data / "spider/items.jsonl").read_text().splitlines()]
    assert len(items) == 100
    for item in items:
        toolkit = direct = SQLToolkit(data / "spider" / item["database"])
        if through == "allow-list":
            names = (await direct.sql_list_tables()).replace('"', "").split(", ")
            toolkit = SQLToolkit(data / "spider" / item["database"], tables=names)
        elif through != "file":
            dialect = "sqlite" if through == "function" else None
            toolkit = SQLToolkit(direct.sql_query, dialect=dialect)
        found, expected = (await toolkit.sql_query(item["gold_sql"])).rows, item["expected"]
        if not item["ordered"]:
            found, expected = sorted(found, key=repr), sorted(expected, key=repr)
        assert found == expected, item["id"]
