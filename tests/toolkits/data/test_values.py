from datetime import date, datetime
from decimal import Decimal as D

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ponder.core.errors import ToolError
from ponder.toolkits import CSVToolkit

JAN_31, FEB_1 = date(2024, 1, 31), date(2024, 2, 1)


def column(values, separator=";", name="v", **options):
    lines = [f"k{separator}{name}", *(f'x{separator}"{value}"' for value in values)]
    return CSVToolkit(data="\n".join(lines), max_rows=5000, **options)


def values_of(toolkit):
    return [row[1] for row in toolkit.query("FROM data").rows]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["1,234.50", "12", "-.5"], [D("1234.5"), 12, D("-0.5")]),
        (["1.234,50", "-12"], [D("1234.5"), -12]),
        (["1\u00a0234,5", "1\u202f000"], [D("1234.5"), 1000]),
        (["1'234.5", "12,34,567"], [D("1234.5"), 1234567]),
        (["1,234,567", "1,000"], [1234567, 1000]),
        (["0.125", "1.234"], [D("0.125"), D("1.234")]),
        (["$5.00", "-$1.25", "($2.00)", "$-1", "3"], [5, D("-1.25"), -2, -1, 3]),
        (["5,00 €", "12,50- €", "\u22121 €"], [5, D("-12.5"), -1]),
        (["12 kg", "0", "1.5 kg"], [12, 0, D("1.5")]),
        (["\uff11\uff12\uff0e\uff15", "3"], [D("12.5"), 3]),
        (["12%", "7.5%"], [12, D("7.5")]),
        (["9.8E+04", "1.5e-3"], [98000, D("0.0015")]),
        (["12345678901234567890.12"], [D("12345678901234567890.12")]),
        (["0.30000000000000004", "1e-300"], [0.1 + 0.2, 1e-300]),
        (["1", "n/a", "NaN", ""], [1, None, None, None]),
        (["31/01/2024", "01/02/2024"], [JAN_31, FEB_1]),
        (["1/31/2024", "2/1/2024"], [JAN_31, FEB_1]),
        (["31.01.24", "01.02.24"], [JAN_31, FEB_1]),
        (["31 Jan 2024", "February 1, 2024", "2024/02/01", "01-FEB-24"], [JAN_31] + [FEB_1] * 3),
        (
            ["1/31/2024 5:30 PM", "2024-02-01"],
            [datetime(2024, 1, 31, 17, 30), datetime(2024, 2, 1)],
        ),
        (["2024-02-01T01:00:00+01:00", "2024-02-01T00:00:00.0Z"], [datetime(2024, 2, 1)] * 2),
    ],
)
def test_numbers_and_dates_as_people_write_them(written, expected):
    assert values_of(column(written)) == expected


@pytest.mark.parametrize(
    "written",
    [
        ["08123", "10115"],
        ["+4930123456", "+3512345678"],
        ["12345678901234567890123", "1"],
        ["NA", "DE", "none"],
        ["1.2.10", "1.2.11"],
    ],
)
def test_identifiers_stay_as_they_are_written(written):
    result = column(written).query("SELECT v FROM data")
    assert (result.rows, result.notes) == ([[value] for value in written], [])


def test_a_heading_can_show_that_figures_are_identifiers():
    assert values_of(column(["1.10", "1.1"], name="app version")) == ["1.10", "1.1"]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (["01/02/2024", "03/04/2024"], "'01/02/2024' could have the day or the month first"),
        (["1.234", "12"], "'1.234' could be for decimals or for thousands"),
        (["1.5", "1,5"], "mix two styles"),
        (["31/01/2024", "01/31/2024"], "mix two styles"),
        (["9", "10", "about 5"], "holds 'about 5'"),
        (["9", "10", "#DIV/0!"], "holds '#DIV/0!'"),
        (["2024-01-31", "2024-02-31"], "holds '2024-02-31'"),
        (["$5", "€5"], "units differ"),
        (["12%", "0.12"], "units differ"),
        (["12E3", "15"], "'12E3' may not be a number"),
        (["2024-01-31 10:00Z", "2024-01-31 10:00"], "have a zone"),
    ],
)
async def test_a_column_in_doubt_stays_text_and_says_why(written, cause):
    toolkit = column(written)
    assert values_of(toolkit) == written
    assert cause in await toolkit.prepare()
    assert cause in toolkit.query("SELECT max(v) FROM data").for_model()
    for refused in (
        lambda: toolkit.aggregate("max", "v"),
        lambda: toolkit.filter("v", ">", "1"),
        lambda: toolkit.query("SELECT sum(v) FROM data"),
    ):
        with pytest.raises(ToolError) as caught:
            refused()
        assert cause in str(caught.value)


def test_an_option_settles_what_is_ambiguous():
    assert values_of(column(["01/02/2024"], day_first=True)) == [FEB_1]
    assert values_of(column(["01/02/2024"], day_first=False)) == [date(2024, 1, 2)]
    assert values_of(column(["1.234"], decimal=",")) == [1234]
    assert values_of(column(["1.234"], decimal=".")) == [D("1.234")]


def test_another_column_settles_what_is_ambiguous():
    toolkit = CSVToolkit(data="a;b;c;d\n1.234;1,5;01/02/2024;31/01/2024\n")
    assert toolkit.query("FROM data").rows == [[1234, D("1.5"), FEB_1, JAN_31]]
    assert toolkit.info().for_model().count("as other columns show") == 2


def test_between_commas_a_point_is_decimal_and_the_result_says_so():
    result = column(["1,234"], separator=",").aggregate("sum", "v")
    assert result.rows == [[1234]]
    assert "'1,234' to be for thousands" in result.for_model()


def test_the_advice_for_stray_text_works():
    toolkit = column(["1,200.50", "$3", "unknown"])
    with pytest.raises(ToolError, match=r"to_number\(v\)"):
        toolkit.aggregate("sum", "v")
    result = toolkit.query("SELECT sum(to_number(v)), to_number('1.234', ',') FROM data")
    assert result.rows == [[D("1203.5"), 1234]]


def test_day_numbers_from_a_spreadsheet_are_pointed_out():
    assert "1899-12-30" in column(["45322"], name="start_date").query("FROM data").notes[0]


def test_two_spellings_of_a_label_are_pointed_out():
    result = column(["Sales"] * 4 + ["SALES."]).aggregate("count", group_by="v")
    assert result.notes == ["v has both 'SALES.' and 'Sales'."]


@pytest.mark.parametrize(
    ("early", "late", "first", "last"),
    [
        ("1", "1.25", 1, D("1.25")),
        ("1.5", "1.255", D("1.5"), D("1.255")),
        ("1.5e1", "1.5e-5", 15, D("0.000015")),
        ("1", "007", "1", "007"),
        ("1", "oops", "1", "oops"),
        ("1", "N/A", 1, None),
        ("1", " 2 ", 1, 2),
        ("1", "9" * 30, "1", "9" * 30),
        ("1 kg", "5", "1 kg", "5"),
        ("1,25", "1.50", "1,25", "1.50"),
        ("2024-02-01", "infinity", "2024-02-01", "infinity"),
        ("2024-02-01", "0024-02-01", "2024-02-01", "0024-02-01"),
        ("", "5", None, 5),
        ("1.234", "1,5", 1234, D("1.5")),
        ("01/02/2024", "31/01/2024", FEB_1, JAN_31),
        ("2024-02-01", "2024-02-01 10:00", datetime(2024, 2, 1), datetime(2024, 2, 1, 10)),
    ],
)
@pytest.mark.slow
def test_a_value_far_down_counts_as_much_as_the_first(early, late, first, last):
    assert values_of(column([early] * 2500 + [late])) == [first] * 2500 + [last]


def test_money_is_summed_and_averaged_exactly():
    toolkit = column(["1.00", "1.01"] * 5)
    assert toolkit.aggregate("sum", "v").rows == [[D("10.05")]]
    assert toolkit.aggregate("avg", "v").for_model() == "avg(v)\n1.005"
    result = toolkit.query("SELECT round(avg(v), 2), avg(v * 3), avg(v / 2) FROM data")
    assert result.rows == [[D("1.01"), D("3.015"), pytest.approx(0.5025)]]
    big = column(["9007199254740993.01", "9007199254740993.03"])
    assert big.query("SELECT avg(v) OVER () FROM data").rows[0] == [D("9007199254740993.02")]


@settings(derandomize=True, deadline=None, max_examples=15, database=None)
@given(
    amounts=st.lists(st.decimals(-(10**12), 10**12, places=2), min_size=1, max_size=6),
    marks=st.sampled_from([",.", ".,", " ,", "'."]),
    dress=st.sampled_from(["{}", "£{}", "{} EUR"]),
)
def test_any_amount_in_any_style_keeps_its_value(amounts, marks, dress):
    written = [dress.format(f"{n:,.2f}".translate(str.maketrans(",.", marks))) for n in amounts]
    assert values_of(column(written)) == amounts
