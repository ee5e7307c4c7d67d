import pytest

from ponder import ToolError
from ponder.toolkits import CSVToolkit

OFFER = "If you meant this, run it: "
SALES = "Order Date,Unit Price,a,b,a-b,Note\n2024-01-05,3,9,4,0,Unit Price\n"
SALES += "2024-02-01,5,9,1,0,Zoë\n"


@pytest.fixture
def sales(save):
    return CSVToolkit(save(SALES, "2024-sales.csv"))


@pytest.mark.parametrize(
    "query",
    [
        "SELECT sum(Unit Price) FROM 2024-sales",
        "SELECT sum(unit_price) FROM `2024-sales` WHERE Order Date > '2023-12-31'",
        "SELECT sum(UnitPrice) FROM [2024-sales]",
        "SELECT sum('Unit Price') FROM table",
    ],
)
def test_names_get_the_quotes_that_they_lack(sales, query):
    result = sales.query(query)
    assert result.rows == [[8]]
    assert result.sql.startswith('SELECT sum("Unit Price") FROM "2024-sales"')


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        ('SELECT sum(a-b) FROM "2024-sales"', [[13]]),
        ("SELECT a FROM 2024-sales WHERE Note = 'Unit Price'", [[9]]),
        ("""SELECT 'Unit Price', max("Unit Price") FROM "2024-sales" """, [["Unit Price", 5]]),
        ("SELECT 'from table' FROM 2024-sales LIMIT 1", [["from table"]]),
    ],
)
def test_what_is_valid_as_written_keeps_its_meaning(sales, query, rows):
    assert sales.query(query).rows == rows


@pytest.mark.parametrize(
    "query",
    ["SELECT max(price) AS top FROM 2024-sales ORDER BY top", "SELECT max(Unit Price) FROM x"],
)
def test_a_wrong_name_is_an_error_that_offers_the_query(sales, query):
    with pytest.raises(ToolError) as raised:
        sales.query(query)
    assert sales.query(str(raised.value).partition(OFFER)[2]).rows == [[5]]


def test_nothing_is_offered_that_would_fail_too(sales):
    with pytest.raises(ToolError) as raised:
        sales.query("SELECT price, weight FROM 2024-sales")
    assert OFFER not in str(raised.value)


def test_an_empty_result_offers_the_query_with_the_nearest_value(sales):
    result = sales.query("SELECT b FROM 2024-sales WHERE Note = 'zoe'")
    assert result.rows == []
    assert sales.query(result.notes[-1].removeprefix(OFFER)).rows == [[1]]
    assert OFFER not in sales.query("FROM 2024-sales WHERE Note = 'zoe' AND b = 7").for_model()


def test_a_column_that_shares_the_wrong_tables_name_is_kept(sales):
    with pytest.raises(ToolError) as raised:
        sales.query("SELECT note.b FROM note WHERE note = 'Zoë'")
    assert sales.query(str(raised.value).partition(OFFER)[2]).rows == [[1]]


def test_a_text_that_names_a_column_stays_a_text(sales):
    labelled = sales.query("SELECT 'Unit Price' AS measure FROM 2024-sales LIMIT 1")
    assert (labelled.rows, labelled.notes) == ([["Unit Price"]], [])
    doubtful = sales.query("SELECT max('Unit Price') FROM 2024-sales")
    assert doubtful.rows == [["Unit Price"]]
    assert sales.query(doubtful.notes[1].removeprefix(OFFER)).rows == [[5]]


def test_a_query_with_no_table_is_told_so(sales):
    with pytest.raises(ToolError, match="Name a table with FROM"):
        sales.query("SELECT weight")


def test_a_hint_is_given_once(staff):
    assert len(staff.query("FROM staff WHERE department IN ('HR', 'IT')").notes) == 1


GAMES = '''\
Home Team,Song,Result,Crowd
Lions,"""Hey Jude""",W 3-1,1200
Bears,Yellow,L 0-2,900
Wolves,"""Hey Jude""",W 2-0,closed
Aces,Clocks,L 1-2,400
'''


@pytest.mark.parametrize(
    ("condition", "offered", "rows"),
    [
        ("Song = 'Hey Jude'", "Song ILIKE '%Hey Jude%'", [["Lions"], ["Wolves"]]),
        ("Result = 'L'", "Result ILIKE '%L%'", [["Bears"], ["Aces"]]),
        ("Song = 'Bears'", "home_team = 'Bears'", [["Bears"]]),
        ("home_team LIKE 'a%'", "home_team ILIKE 'a%'", [["Aces"]]),
        (
            "home_team IN ('lions', 'bears')",
            "home_team IN ('Lions', 'Bears')",
            [["Lions"], ["Bears"]],
        ),
    ],
)
def test_an_empty_result_offers_a_query_with_no_double_quote(read, condition, offered, rows):
    games = read(GAMES)
    result = games.query(f"SELECT home_team FROM t WHERE {condition}")
    assert result.rows == []
    assert result.notes[-1] == f"{OFFER}SELECT home_team FROM t WHERE {offered}"
    assert games.query(result.notes[-1].removeprefix(OFFER)).rows == rows


def test_a_true_zero_gets_no_offer(read):
    result = read(GAMES).query("SELECT count(*) FROM t WHERE Song = 'Yellow' AND Result = 'W 3-1'")
    assert result.for_model() == "count(*)\n0"


def test_arithmetic_on_numbers_with_stray_text_offers_to_skip_it(read):
    games = read(GAMES)
    with pytest.raises(ToolError, match="holds 'closed'") as raised:
        games.query("SELECT sum(Crowd) FROM t WHERE home_team != 'Crowd'")
    assert games.query(str(raised.value).partition(OFFER)[2]).rows == [[2500]]
