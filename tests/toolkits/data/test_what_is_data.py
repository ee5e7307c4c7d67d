"""Which rows of a file are data: not its totals, nor what stands above and below its table."""

from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ponder.toolkits import CSVToolkit


def lines(text):
    return text.replace(" / ", "\n").replace("~", "") + "\n"


@pytest.mark.parametrize(
    ("text", "total", "aside"),
    [
        ("k,n / a,1 / b,2 / Total,3", 3, 1),
        ("k,n / All regions total,9 / a,4 / b,5", 9, 1),
        ("k,n / a,4 / b,5 / ~ / ,9", 9, 1),
        ("k,n / a,4 / b,6 / Summe:,10 / Average,5", 10, 2),
        ("k,n / 東京,4 / 大阪,5 / 合計,9", 9, 1),
        ("k,n / a,100.4 / b,200.4 / TOTAL,300.9", 300.8, 1),
        ("k,n / a,4 / b,5 / Subtotal,9 / Tax,1 / Total,10", 10, 2),
        ("g,k,n / A,x,1 / A,y,2 / A Total,,3 / B,x,4 / B Total,,4 / Grand Total,,7", 7, 3),
        ("y,k,n / 2020,All,5 / 2020,m,2 / 2020,f,3 / 2021,All,9 / 2021,m,4 / 2021,f,5", 14, 2),
        ("k,n / N,1 / S,20 / N,3 / S,40 / N total,4 / S total,60 / Total,64", 64, 3),
        ("k,n / Total Recall,7 / a,4 / b,5 / Total,16", 16, 1),
        ("k,n / a,2 / Colgate Total,2 / b,5 / Colgate Total,1 / c,3", 13, 0),
        ("k,n / a,1 / b,2 / Total Recall,3 / c,9", 15, 0),
        ("k,n / a,5 / Total,5", 5, 1),
        ("k,n / Total,5 / a,5", 5, 1),
        ("k,n / East,10 / North,5 / Total,35 / West,20", 35, 1),
        ("k,n / a,10 / b,20 / Gesamtergebnis,30", 30, 1),
        ("k,n / a,10 / b,20 / Общий итог,30", 30, 1),
        # No word tells these.
        ("k,n / a,1012 / b,2020 / c,305 / World,3337", 3337, 1),
        ("k,n / Kopā,33.37 / a,10.12 / b,20.20 / c,3.05", 33.37, 1),
        ("k,n / East,30 / a,10 / b,20 / c,0 / West,12 / a,5 / b,7 / Grand Total,42", 42, 3),
        ("k,n / EU,7 / DE,3 / a,1 / b,2 / FR,4 / a,4 / US,9 / NY,9 / a,5 / b,4 / All,16", 16, 6),
        ("g,k,n / E,a,1 / E,b,2 / E,,3 / W,a,4 / W,b,6 / W,,10 / ,,13", 13, 3),
        # And these only look like totals.
        ("k,n / Rent,500 / Food,250 / Fuel,150 / Gym,100", 1000, 0),
        ("k,n / a,12.34 / b,12.34 / c,12.34 / d,12.34 / e,12.34", 61.7, 0),
        ("k,n / a,1234 / b,0 / c,0 / d,1234", 2468, 0),
        ("k,n / a,1234 / b,-20 / c,20 / d,1234", 2468, 0),
        ("d,n / 2025-01-01,1012 / 2025-01-02,2020 / 2025-01-03,305 / 2025-01-04,3337", 6674, 0),
        ("rank,k,n / 1,Shell,50 / 2,BP,40 / 3,Total,30", 120, 0),
    ],
)
def test_rows_that_add_up_others_are_set_aside(read, text, total, aside):
    toolkit = read(lines(text))
    result = toolkit.query("SELECT sum(n)::DOUBLE FROM t")
    assert result.rows == [[total]]
    assert toolkit.tables[0].totals == "t_totals" * bool(aside)
    if aside:
        assert result.notes == ["t: Rows of totals are left out, so nothing counts twice."]
        assert "Its rows of totals are in t_totals." in toolkit.info().for_model()
        assert len(toolkit.query("FROM t_totals").rows) == aside


def test_a_total_that_does_not_add_up_is_kept_with_a_warning(read):
    result = read(lines("firm,n / a,1 / b,2 / Total,9")).query("SELECT sum(n) FROM t")
    assert result.rows == [[12]]
    assert "'Total' is not the sum of other rows" in result.notes[0]


def test_a_sum_that_could_be_chance_is_kept_with_a_warning(read):
    toolkit = read(lines("k,n / a,101 / b,202 / c,322 / World,625"))
    result = toolkit.query("SELECT sum(n) FROM t")
    assert result.rows == [[1250]]
    assert "'World' is the sum of the others" in result.notes[0]


def test_a_total_far_down_does_not_spoil_a_column_of_dates(read):
    toolkit = read("day,n\n" + "2024-01-31,2\n" * 50_000 + "Total,100000\n")
    assert toolkit.query("SELECT sum(n), max(day) FROM t").rows == [[100_000, date(2024, 1, 31)]]


def test_totals_under_a_root_are_found_by_a_new_toolkit(save):
    root = save(lines("k,n / a,1 / b,2 / Total,3")).parent
    assert CSVToolkit(root=root).query("FROM t_totals").rows == [["Total", 3]]


@settings(derandomize=True, deadline=None, max_examples=10, database=None)
@given(st.lists(st.lists(st.integers(1, 999), min_size=2, max_size=4), min_size=1, max_size=4))
def test_any_report_with_subtotals_sums_to_its_rows(groups):
    text = "group,n\n"
    for name, group in enumerate(groups):
        text += "".join(f"g{name},{n}\n" for n in group) + f"g{name} subtotal,{sum(group)}\n"
    amounts = [n for group in groups for n in group]
    toolkit = CSVToolkit(data=f"{text}Total,{sum(amounts)}\n")
    assert toolkit.query("SELECT n FROM data").rows == [[n] for n in amounts]


@pytest.mark.parametrize(
    ("text", "columns", "count"),
    [
        ("2024-01-05,-4.10,Bus / 2024-01-06,9.00,Pay", "column1 column2 column3", 2),
        ("Ada,1990 / Bo,1985 / Cy,2001", "column1 column2", 3),
        ("Ada,Sales / Bo,Sales / Cy,IT / Di,Sales", "column1 column2", 4),
        ("Ada,ada@example.org / Bo,bo@example.org", "column1 column2", 2),
        ("# taken hourly / 1.5,2.5 / 3.5,4.5", "column1 column2", 2),
        ("k,2024 / a,5 / b,7", "k 2024", 2),
        ("k,1,2,3 / a,5,9,2 / b,7,1,1", "k 1 2 3", 2),
        ("k,2024-01-31,2024-02-29 / a,5,6 / b,7,8", "k 2024-01-31 2024-02-29", 2),
        ("k,2024-01,2024-02 / a,5,6 / b,7,8", "k 2024-01 2024-02", 2),
        ("#,k,n / 1,a,5 / 2,b,6", "# k n", 2),
        ("# Staff, by team / # Draft, do not share / k,team / a,x / b,y", "k team", 2),
        ("Balance,2024-01-01,90.00 / day,k,n / 2024-01-02,a,1.00", "day k n", 1),
        ("IBAN,owner,unit / DE1,Ada,EUR / ~ / day,k,n / " + "2024-01-02,a,1 / " * 3, "day k n", 3),
        (",Sales,,Costs, / k,Q1,Q2,Q1,Q2 / a,1,2,3,4", "k Sales_Q1 Sales_Q2 Costs_Q1 Costs_Q2", 1),
        ("k,2023,,2024, / ,in,out,in,out / a,1,2,3,4", "k 2023_in 2023_out 2024_in 2024_out", 1),
        (
            "id,Why?,Pets?, / ,Response,Cat,Dog / 1,So,Cat, / 2,No,,Dog",
            "id Why? Pets?_Cat Pets?_Dog",
            2,
        ),
        ('id,Q1 / Its id,Age? / "{""ImportId"":1}","{""ImportId"":2}" / R1,30', "id Q1", 1),
        ("k,price,n / ,$,- / a,5,1 / b,6,2", "k price n", 2),
        ("# Staff / #name,team / a,x / b,y", "#name team", 2),
        ("k,mass / ,(kg) / a,5 / b,6", "k mass", 2),
        ("k,n / a,unknown / b,5 / c,6", "k n", 3),
        ("k,n / a,1 / b,2 / ~ / Figures are rounded / Source: a, b, c", "k n", 2),
        ("day,n / 2024-01-01,1 / 2024-01-02,2 / (2 rows affected)", "day n", 2),
        ("k,n / a,1 / ~ / b,2 / ~ / c,", "k n", 3),
        ("k,x,n / a,p,1 / b,q,2 / ~ / k,count, / a,9, / b,8,", "k x n", 2),
        ('id\t,k,n / 9001\t,a,1 / "9002"\t,"b, c",2', "id k n", 2),
        ("id,k,n / \t9001,a,1 / \t9002,b,2", "id k n", 2),
    ],
)
def test_the_table_is_told_from_what_surrounds_it(read, text, columns, count):
    [table] = read(lines(text)).tables
    assert " ".join(column.name.replace(" ", "_") for column in table.columns) == columns
    assert table.row_count == count


def test_a_missing_header_is_pointed_out_and_can_be_overruled(read):
    assert "header=True" in read("x,1.5\ny,2.5\n").query("FROM t").notes[0]
    result = read("x,1.5\ny,2.5\n", header=True).query("FROM t")
    assert (result.columns, result.notes) == (["x", "1.5"], [])


def test_a_table_under_a_large_one_is_named_and_can_be_queried(read):
    toolkit = read("day,n\n" + "2024-01-31,1\n" * 20_000 + "\ncode,meaning\nn,units\n")
    result = toolkit.query("SELECT sum(n) FROM t")
    assert result.rows == [[20_000]]
    assert result.notes == ["t: Under it is another table, t_2(code, meaning)."]
    assert toolkit.query("FROM t_2").rows == [["n", "units"]]


def test_cells_written_as_formulas_to_keep_their_zeros(read):
    assert read('sku,n\n="007",="12"\n"=""010""",3\n').query("FROM t").rows == [
        ["007", 12],
        ["010", 3],
    ]
