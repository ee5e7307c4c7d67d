import pytest

from ponder.core.errors import ToolError
from ponder.toolkits import SQLToolkit


async def offer(toolkit, query):
    with pytest.raises(ToolError) as raised:
        await toolkit.sql_query(query)
    return str(raised.value).partition("If you meant this, run it: ")[2]


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        ("SELECT customers.name FROM customers WHERE id = 1", [["Ada"]]),
        ("SELECT nam AS n FROM customer WHERE id = 2 ORDER BY n", [["Bo"]]),
        ("SELECT name FROM t WHERE id = 1", [["Ada"]]),
        ("SELECT a.name FROM t a JOIN customer b ON a.customer_id = b.id WHERE a.id = 2", [["Bo"]]),
        ("SELECT id FROM t JOIN customer ON customer_id = customer.id WHERE name = 'Ada'", [[1]]),
        ("SELECT name FROM t JOIN customer c ON t.buyer = c.key WHERE t.id = 1", [["Ada"]]),
        ("SELECT name FROM customer c WHERE 1 IN (SELECT id FROM t WHERE cust = c.id)", [["Ada"]]),
    ],
)
async def test_a_failed_query_comes_back_with_one_that_works(shop, query, rows):
    toolkit = SQLToolkit(shop.url)
    assert (await toolkit.sql_query(await offer(toolkit, query))).rows[:1] == rows


@pytest.mark.parametrize(
    "query",
    [
        "SELECT weight FROM customer",
        "SELECT 1 FROM warehouses",
        "SELECT code FROM customer",
        "SELECT nam FROM (SELECT name FROM customer)",
    ],
)
async def test_nothing_is_offered_where_there_is_no_telling(lite, query):
    assert await offer(SQLToolkit(lite.url), query) == ""


async def test_an_offer_names_no_hidden_table_and_is_never_a_write(lite):
    assert await offer(SQLToolkit(lite.url, tables=["t"]), "SELECT name FROM t") == ""
    writer = SQLToolkit(lite.url, read_only=False)
    assert await offer(writer, "DELETE FROM t WHERE id IN (SELECT idd FROM customer)") == ""


async def test_example_queries_come_first_unless_they_are_replaced(lite):
    assert "For example" in (await SQLToolkit(lite.url).prepare()).partition("Tables")[0]
    assert (await SQLToolkit(lite.url, examples="Mine").prepare()).startswith("Mine\n\nSQLite")
    assert (await SQLToolkit(lite.url, examples="").prepare()).startswith("SQLite")
    assert "LIMIT" not in await SQLToolkit(lambda sql: [], dialect="mssql", schema="t").prepare()


async def test_an_offer_keeps_the_rows_that_have_no_partner(new_shop):
    shop = new_shop("sqlite")
    shop.run("INSERT INTO customer VALUES (9, 'Cy')")
    toolkit = SQLToolkit(shop.url)
    meant = await offer(toolkit, "SELECT name FROM customer WHERE customer_id IS NULL")
    assert (await toolkit.sql_query(meant)).rows == [["Cy"]]
