import asyncio
import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ponder import ToolError
from ponder.toolkits import CSVToolkit

MEDALS = """\
Nation (code),Region,Gold Medals
Côte d'Ivoire,Africa,2
Peru,America,7
Chile,America,1
Cuba,America,3
Ghana,Africa,4
Brazil,America,5
Total,,22
"""


@pytest.fixture
def medals(save):
    return CSVToolkit(save(MEDALS, "2024 medals.csv"))


async def test_every_example_answers_its_question(medals):
    lines = (await medals.prepare()).splitlines()
    assert lines[1:4] == [
        "data(nation_code, Region, gold_medals)",
        "First rows, by rowid:",
        "Côte d'Ivoire | Africa | 2",
    ]
    pairs = [line.split("? ") for line in lines if "? SELECT" in line]
    assert {question: medals.query(sql).rows for question, sql in pairs} == {
        "What is the gold_medals of Côte d'Ivoire": [[2]],
        "How many times is the Region Africa": [[2]],
        "What is the total gold_medals": [[22]],
        "Which nation_code has the most gold_medals": [["Peru"]],
        "Which Region is the most common": [["America"]],
        "Which nation_code is first": [["Côte d'Ivoire"]],
        "Which nation_code is last": [["Brazil"]],
        "Which nation_code comes after Côte d'Ivoire": [["Peru"]],
    }


@pytest.mark.parametrize(("examples", "rest"), [("", ""), ("Mine", "\nMine")])
async def test_your_examples_take_the_place_of_rows_and_queries(read, examples, rest):
    prompt = await read("name,pay\nAda,1\n", examples=examples).prepare()
    assert prompt == f"Tables for csv_query (DuckDB SQL):\nt(name, pay){rest}"


async def test_the_prompt_is_bounded_for_long_cells_and_names(read):
    assert len(await read(f"name,note\nAda,{'x' * 100_000}\n").prepare()) < 1_000
    assert len(await read(f"{'n' * 1_000},note\nAda,x\n").prepare()) < 1_100


async def test_a_table_with_no_rows_has_no_examples(read):
    assert (await read("name,pay\n").prepare()).endswith("t(name, pay)")


def test_every_tool_takes_the_names_that_the_prompt_shows(medals):
    assert medals.info("data").tables[0].name == "2024 medals"
    assert medals.search("peru", "nation_code", "data").rows == [["Peru", "America", 7]]
    assert medals.filter("gold_medals", "=", "7").rows == [["Peru", "America", 7]]
    found = medals.aggregate("sum", "gold_medals", "gold_medals > 5", "nation_code, region")
    assert found.rows == [["Peru", "America", 7]]


async def test_a_name_that_could_mean_two_columns_is_not_used(read):
    toolkit = read("a b,a-b,c d,c_d\n1,2,3,4\n")
    assert 't("a b", "a-b", "c d", c_d)' in await toolkit.prepare()
    assert toolkit.query("SELECT c_d FROM t").rows == [[4]]


async def test_under_a_root_a_table_keeps_its_name(save):
    root = save("n\n2\n", "exports/data.csv").parent
    toolkit = CSVToolkit(save("n\n1\n", "my file.csv"), root=root)
    assert '"my file"(n)' in await toolkit.prepare()
    assert toolkit.query("FROM data").rows == [[2]]


WORDS = "Current Date Order By No Time User Count Left Not 2024 % km² Émile İl 名前 हिन्दी ß"
HEADING = st.lists(st.sampled_from([*WORDS.split(), *" -./()'#"]), min_size=1, max_size=4)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(HEADING.map(" ".join), min_size=2, max_size=8))
def test_any_heading_can_be_queried_as_the_prompt_writes_it(headings):
    headings = ["Current Date", *headings]
    row, text = list(range(101, 101 + len(headings))), io.StringIO()
    csv.writer(text).writerows([headings, row])
    with CSVToolkit(data=text.getvalue(), separator=",", skip_rows=0) as toolkit:
        names = asyncio.run(toolkit.prepare()).splitlines()[1].removeprefix("data(")[:-1]
        assert toolkit.query(f"SELECT {names} FROM data ORDER BY {names}").rows == [row]


def test_rowid_is_the_place_in_the_file(read):
    toolkit = read("n\n" + "".join(f"{n}\n" for n in range(300_000, 0, -1)))
    assert toolkit.query("SELECT count(*) FROM t WHERE rowid + n = 300001").rows == [[300_000]]
    assert toolkit.query("FROM t LIMIT 1").columns == ["n"]
    with pytest.raises(ToolError, match="run it: SELECT n FROM t WHERE rowid = 1"):
        toolkit.query("SELECT n FROM x WHERE rowid = 1")


def test_a_files_own_rowid_wins(read):
    assert read("RowID,n\n9,1\n").query("SELECT rowid, * FROM t").rows == [[9, 9, 1]]
