import zipfile
from datetime import date, datetime
from decimal import Decimal as D
from pathlib import Path

import pytest
import xlsxwriter

from ponder import UsageError
from ponder.toolkits import DataToolkit


@pytest.fixture
def book(tmp_path):
    """Save sheets of rows. A tuple is a formula with its result, and `merge` has ranges."""

    def save(merge=(), hide="", at=(0, 0), **sheets):
        path = tmp_path / "book.xlsx"
        with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as workbook:
            for name, rows in sheets.items():
                sheet = workbook.add_worksheet(name)
                for cells in merge:
                    sheet.merge_range(cells, "")
                for down, row in enumerate(rows, at[0]):
                    for across, cell in enumerate(row, at[1]):
                        formula = (cell[0], None, cell[1]) if isinstance(cell, tuple) else (cell,)
                        sheet.write(down, across, *formula)
                if name == hide:
                    sheet.hide()
        return path

    return save


def test_each_visible_sheet_is_a_table(book):
    orders = [["Orders, 2024"], [], ["id", "day", "at", "price", "twice", "zip"]]
    orders += [[1, date(2024, 2, 1), datetime(2024, 2, 1, 9, 30), 0.1 + 0.2, ("=D4*2", 0.6), "007"]]
    orders += [[2, date(2024, 3, 4), datetime(2024, 3, 4), 1.234, ("=D5*2", 2.468), "010"]]
    path = book(
        Orders=orders, Empty=[], Zones=[["zip"], ["007"]], Pay=[["x"]], hide="Pay", at=(2, 1)
    )
    toolkit = DataToolkit(path, decimal=",")
    assert [table.name for table in toolkit.tables] == ["Orders", "Zones"]
    result = toolkit.query("FROM Orders JOIN Zones USING (zip)")
    first = [1, date(2024, 2, 1), datetime(2024, 2, 1, 9, 30), D("0.3"), D("0.6"), "007"]
    assert (result.rows, result.notes) == ([first], [])
    assert toolkit.aggregate("sum", "price", table="Orders").rows == [[D("1.534")]]
    assert "Hidden sheets are left out: 'Pay'" in toolkit.info("Zones").for_model()


def test_an_only_sheet_answers_to_both_names(book):
    toolkit = DataToolkit(book(Stock=[["Title"], [], [None, "n", "m"], [None, 1, 2]]))
    assert toolkit.query("FROM book").rows == toolkit.query("FROM Stock").rows == [[1, 2]]


MERGED = [
    ["Sales by quarter"],
    [],
    ["Region", "Day", "Units"],
    [None, None, "Q1", "Q2"],
    ["North", date(2024, 2, 1), 1.125, 2],
    [None, date(2024, 2, 2), 3, 4],
    ["South", date(2024, 2, 3), 5, 6],
]
SPANS = {(0, 0): (1, 4), (2, 0): (2, 1), (2, 1): (2, 1), (2, 2): (1, 2), (4, 0): (2, 1)}


def as_ods(path):
    def cell(place, value):
        down, across = SPANS.get(place, (1, 1))
        kind = {str: "string", date: "date"}.get(type(value), "float")
        held = f'office:{"date-" * (kind == "date")}value="{value}"' * (kind != "string")
        return "<table:covered-table-cell/>" * (value is None) or (
            f'<table:table-cell table:number-rows-spanned="{down}" office:value-type="{kind}" '
            f'table:number-columns-spanned="{across}" {held}><text:p>{value}</text:p>'
            "</table:table-cell>"
        )

    rows = (
        "".join(cell((down, across), value) for across, value in enumerate(row))
        for down, row in enumerate(MERGED)
    )
    table = "".join(
        f"<table:table-row>{row or '<table:table-cell/>'}</table:table-row>" for row in rows
    )
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text", "manifest")
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", f"<manifest:manifest {spaces}/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Sales">{table}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return path


@pytest.mark.parametrize("kind", ["xlsx", "xls", "ods"])
def test_merged_headings_and_labels(book, tmp_path, kind):
    path = {
        "xlsx": book(Sales=MERGED, merge=["A1:D1", "A3:A4", "B3:B4", "C3:D3", "A5:A6"]),
        "xls": Path(__file__).with_name("merged.xls"),
        "ods": as_ods(tmp_path / "book.ods"),
    }[kind]
    result = DataToolkit(path).query("FROM Sales")
    assert (result.columns, result.notes) == (["Region", "Day", "Units Q1", "Units Q2"], [])
    assert result.rows == [MERGED[4], ["North", *MERGED[5][1:]], MERGED[6]]


def test_a_merged_amount_counts_once(book):
    rows = [["order", "item", "postage"], [7, "tea", 5], [None, "jam", None], [8, "tea", 4]]
    toolkit = DataToolkit(book(S=rows, merge=["A2:A3", "C2:C3"]))
    assert toolkit.query("FROM S").rows == [[7, "tea", 5], [7, "jam", None], [8, "tea", 4]]


def test_totals_notes_and_a_second_table_are_kept_out_of_a_sum(book):
    rows = [["day", "n"], [date(2024, 1, 1), 4], [date(2024, 1, 2), 5], ["Total", ("=B2+B3", 9)]]
    rows += [[], ["Targets"], ["team", "goal", "lead"], ["A", 70, "Ada"], [], ["Source: the till"]]
    toolkit = DataToolkit(book(S=rows))
    assert toolkit.query("SELECT sum(n), max(day) FROM book").rows == [[9, date(2024, 1, 2)]]
    assert toolkit.query("FROM book_2").rows == [["A", 70, "Ada"]]


def test_errors_and_formulas_with_no_result_are_pointed_out(book):
    toolkit = DataToolkit(
        book(A=[["n"], [1], [2], [("=1/0", "#DIV/0!")]], B=[["n", "m"], [1, "=A2*2"]])
    )
    assert toolkit.query("SELECT n FROM A").notes == ["n is text, because it holds '#DIV/0!'."]
    assert "no saved results" in toolkit.query("FROM B").notes[0]


def test_a_workbook_past_a_limit_is_refused(book, monkeypatch):
    with pytest.raises(UsageError, match="Cell limit"):
        DataToolkit(book(S=[["a"], *[[]] * 1_000_000, [*[None] * 1_000, 1]]))
    monkeypatch.setattr("ponder.toolkits.data.readers.workbook.MAX_WORKBOOK_BYTES", 1_000_000)
    with zipfile.ZipFile(path := book(S=[["a"]]), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet2.xml", " " * 3_000_000)
    with pytest.raises(UsageError, match="unpacks to 3 MB; the limit is 1 MB"):
        DataToolkit(path)


def test_a_workbook_that_was_cut_short_is_refused(book):
    with pytest.raises(UsageError, match="damaged or incomplete"):
        DataToolkit(data=book(S=[["a"]]).read_bytes()[:-300])
