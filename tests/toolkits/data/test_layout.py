import csv
import io
import unicodedata
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ponder.core.errors import UsageError
from ponder.toolkits import CSVToolkit
from ponder.toolkits.csv import CSVFile

pytestmark = pytest.mark.slow

HEADER = "item,price,sold\n"
BODY = "café,1.50,2024-01-31\nthé vert,1200.25,2024-02-01\nKäse für zwei,3.00,2024-02-02\n"
CLEAN = HEADER + BODY
ROWS = [
    ["café", Decimal("1.50"), date(2024, 1, 31)],
    ["thé vert", Decimal("1200.25"), date(2024, 2, 1)],
    ["Käse für zwei", Decimal("3.00"), date(2024, 2, 2)],
]
SAVED = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows-1252, semicolons": CLEAN.replace(",", ";").replace(".", ",").encode("cp1252"),
    "utf-16, tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "bars": CLEAN.replace(",", "|"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "windows line ends at first": CLEAN.replace("\n", "\r\n", 2),
    "windows line ends later": HEADER + BODY.replace("\n", "\r\n"),
    "no last line end": CLEAN.rstrip(),
    "title": "Sales, first quarter\n\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "title with no gap": "Sales\n" + CLEAN,
    "export details": "Exported by,Ada\nOn,2024-03-01\n" + CLEAN,
    "group names": "Product,Sale,\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "repeated header": CLEAN.replace("thé", HEADER + "thé"),
    "joined files": CLEAN.replace("thé", "\ufeff" + HEADER + "thé"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in the rows": HEADER + BODY.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": '"' + CLEAN.replace(",", '", "').replace("\n", '"\n"')[:-1],
    "no-break spaces": CLEAN.replace(" ", "\u00a0"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, content):
    result = read(content).query("FROM t")
    assert (result.columns, result.rows, result.notes) == (["item", "price", "sold"], ROWS, [])


@pytest.mark.parametrize("data", [CLEAN, "\ufeff" + CLEAN, CLEAN.encode("utf-16")])
def test_content_can_be_given_in_place_of_a_path(data):
    assert CSVToolkit(data=data).query("SELECT item, price, sold FROM data").rows == ROWS


def test_a_quoted_header_after_a_byte_order_mark(read):
    assert read('\ufeff"city, state",qty\nA,1\n').query("FROM t").columns == ["city, state", "qty"]


def test_a_short_windows_file(read):
    toolkit = read("item;price\ncafé;1,50\n".encode("cp1252"))
    assert toolkit.query("FROM t").rows == [["café", Decimal("1.50")]]


@pytest.mark.parametrize(
    ("content", "header", "count"),
    [
        ("name\nAda\nBob\n", ["name"], 2),
        ("name\n\nAda\nBob\n", ["name"], 2),
        (",value\n0,a\n1,b\n", ["column1", "value"], 2),
        ("name,qty\nAda,1\n\nBob,n/a\nCy,2\nDi,3\n", ["name", "qty"], 4),
        ("From:,shop\nOn:,Monday\n\nname,qty\nCy,2\n", ["name", "qty"], 1),
        ("Sales\nitem,2023,2024\ntea,1,2\n", ["item", "2023", "2024"], 1),
        ('"two\nlines",b\r\n1,2\r\n', ["two lines", "b"], 1),
        ("a,b\n", ["a", "b"], 0),
    ],
)
def test_the_header_is_found_and_no_row_is_lost(read, content, header, count):
    [table] = read(content).tables
    assert ([column.name for column in table.columns], table.row_count) == (header, count)


def test_guesses_are_shown(read):
    text = read("Prices\n\nitem;price\ncafé;1,50\nitem;price\n".encode("utf-16")).info().for_model()
    for guess in ("utf-16", "separator ';'", "decimal commas", "'Prices'", "1 repeat"):
        assert guess in text


@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        (b"a\ncaf\xe9\n", {"encoding": "cp1251"}, [["cafй"]]),
        ("a:b\n1:2\n", {"separator": ":"}, [[1, 2]]),
        ("a\n1,5\n2,5\n", {"separator": ";"}, [[Decimal("1.5")], [Decimal("2.5")]]),
        ("a,b\n'x,y',2\n", {"quote": "'"}, [["x,y", 2]]),
        ('a,b\n"Big" Al,2\n', {"quote": ""}, [['"Big" Al', 2]]),
        ("a,b\nx^,y,2\n", {"escape": "^"}, [["x,y", 2]]),
        ("x,y\na,b\n1,2\n", {"skip_rows": 1}, [[1, 2]]),
        ("1,2\n3,4\n", {"header": False}, [[1, 2], [3, 4]]),
        ("T\n\n1,2\n3,4\n", {"header": False}, [[1, 2], [3, 4]]),
        ("a,b\n?,?\n1,x\n", {"missing": ["?"]}, [[None, None], [1, "x"]]),
        ("a,b\n 1.10,2\n", {"as_text": ["a"]}, [[" 1.10", 2]]),
    ],
)
def test_each_guess_can_be_overridden(read, content, options, rows):
    assert read(content, **options).query("FROM t").rows == rows


def test_each_file_can_have_options_of_its_own(save):
    one, other = save("n;x\n1.234;a\n", "a/n.csv"), save("n;x\n1.234;a\n", "b/n.csv")
    toolkit = CSVToolkit(one, CSVFile(other, name="m", decimal=","), decimal=".")
    assert toolkit.query("SELECT n.n, m.n FROM n, m").rows == [[Decimal("1.234"), 1234]]
    with pytest.raises(UsageError, match="both be the table 'n'"):
        CSVToolkit([one, other])


def test_backslash_escapes_are_told_from_backslashes(read):
    assert read("a,b\nx\\, y,1\nz,2\n").query("FROM t").rows == [["x, y", 1], ["z", 2]]
    assert read("a,b\nC:\\,1\nD:\\x,2\n").query("FROM t").rows == [["C:\\", 1], ["D:\\x", 2]]


async def test_awkward_headers_can_all_be_queried_as_the_prompt_writes_them(read):
    toolkit = read('Unit Price,order,,qty,qty,"a\n""b"""\n1,2,3,4,5,"six\nlines"\n')
    names = "unit_price, order_, column3, qty, qty_2, a_b"
    assert f"t({names})" in await toolkit.prepare()
    assert toolkit.query(f"SELECT {names} FROM t").rows == [[1, 2, 3, 4, 5, "six\nlines"]]


def test_a_made_up_name_does_not_take_a_real_one(read):
    assert read("a,A,a_2\n1,2,3\n").query("FROM t").columns == ["a", "A_3", "a_2"]


def test_a_path_is_not_a_pattern(save):
    save("a\n1\n", "x1.csv")
    assert CSVToolkit(save("a\n2\n", "x[1].csv")).query('FROM "x[1]"').rows == [[2]]


def test_the_first_accent_may_be_far_down(read):
    content = "name,n\n" + "plain text here,1\n" * 20_000 + "Käse für zwei,2\n"
    assert read(content.encode("cp1252")).filter("n", "=", "2").rows == [["Käse für zwei", 2]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n1,2,3\n4,5,6\n", "line 2 has 3 fields"),
        ('a,b\n"x\ny",2\n3,4,5\n', "line 4 has 3 fields"),
        ("a,b\nx,y,z\nq,1\nr,2\n", "line 2 has 3 fields"),
        pytest.param("a,b\n" + "1,2\n" * 5000 + "1,2,3\n", "line 5,002 has 3", id="far down"),
        ('a,b\n1,2\n3,"open\n5,6\n', "line 3 has a quote"),
        ("", "it is empty"),
        ("\n,,\n", "it is empty"),
        (b"PK\x03\x04\x14\x00", "workbook"),
        pytest.param("a\n" + "x" * 2_100_000, "line of more than", id="long line"),
        pytest.param("a," * 3000, "the limit is 2,000", id="too wide"),
    ],
)
def test_an_unreadable_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(UsageError, match=cause):
        read(content)


def test_short_rows_are_pointed_out(read):
    result = read("a,b\n1,2\n3\n").query("FROM t")
    assert result.rows == [[1, 2], [3, None]]
    assert "line 3" in result.notes[0]


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (["nowhere.csv"], {}, "nowhere.csv: no such file"),
        ([7], {}, "a path or a data frame, not int"),
        (["a,b\n1,2"], {}, "data="),
        ([], {}, "needs a path"),
        ([], {"root": "nowhere"}, "must be a folder"),
        ([], {"data": b"\xe9,b", "encoding": "utf-8"}, "not utf-8 text"),
        ([], {"data": b"a", "encoding": "klingon"}, "no text encoding"),
        ([], {"data": "a", "separator": "::"}, "one character"),
        ([], {"data": "a", "delimiter": ";"}, "no option 'delimiter'"),
        ([], {"data": "a", "as_text": ["b"]}, "its columns are a"),
        ([], {"data": "a", "max_rows": 0}, "above 0"),
        ([], {"data": "a", "memory_limit": "plenty"}, "memory_limit"),
    ],
)
def test_a_mistake_in_the_arguments_is_named(arguments, options, cause):
    with pytest.raises(UsageError, match=cause):
        CSVToolkit(*arguments, **options)


CELLS = st.text(st.sampled_from("ab1 ,;\t\"'\\#\n\ré"), max_size=6)


@settings(derandomize=True, deadline=None, max_examples=20, database=None)
@given(
    rows=st.lists(st.tuples(CELLS, CELLS, CELLS), max_size=5),
    separator=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
)
@example(rows=[("", "; ", ' "')], separator=";", ending="\n")
def test_whatever_a_csv_writer_writes_is_read_back(tmp_path_factory, rows, separator, ending):
    text = ""
    for row in [("x", "y", "z"), *rows]:
        line = io.StringIO()
        csv.writer(line, delimiter=separator).writerow(row)
        text += line.getvalue().removesuffix("\r\n") + ending
    path = tmp_path_factory.mktemp("written") / "t.csv"
    path.write_bytes(text.encode())
    expected = [[cell or None for cell in row] for row in rows if "".join(row).strip()]

    toolkit = CSVToolkit(path, data=text, as_text=True)

    assert toolkit.query("FROM t").rows == expected
    assert toolkit.query("FROM data").rows == expected
