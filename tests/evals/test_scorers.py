from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ponder import Agent, Call, Outcome, UsageError
from ponder.evals import Case, compare, exact, f1, number, rows
from ponder.evals.scorers import same_rows
from ponder.evals.statistics import holm, mcnemar, wilson
from ponder.testing import ScriptedModel
from ponder.toolkits import CSVToolkit


@pytest.mark.parametrize(
    ("scorer", "output", "expected", "score"),
    [
        (exact, " New  york.", "New York", True),
        (exact, "It is New York", "New York", False),
        (exact, "3.5", "35", False),
        (exact, "7", "007", False),
        (exact, "7.", 7, True),
        (exact, True, "TRUE", True),
        (exact, True, 1, False),
        (exact, {"b": 1, "a": ["X"]}, '{"a": ["x"], "b": 1.0}', True),
        (exact, None, "null", False),
        (number, "In 2024 it was $85,000.50 [2].", 85000.5, True),
        (number, "It fell by -$5", "(5)", True),
        (number, "It is -5", 5, False),
        (number, "Pages 3-5", 5, True),
        (number, 1234.5, "1.234,5 €", True),
        (number, "33.3333", "33.33", True),
        (number, "33.34", "33.33", False),
        (number, 1_000_000_001, "1,000,000,000", False),
        (number, 0.1 + 0.2, 0.3, True),
        (number, 1e-9, 0, False),
        (number, "No idea", 0, False),
        (f1, "New York City", "the New York", 0.8),
        (number, 1234567, "1.234.567", True),
        (number, -3.25, "3.25-", True),
        (f1, "Zoe\u0308", "Zoë", 1),
        (f1, None, "A", 0),
    ],
)
def test_answers_get_their_scores(scorer, output, expected, score):
    outcome = Outcome(status="ok", output=output, run_id="r", agent="a", engine="e")
    assert scorer(Case("?", expected), outcome) == score


async def test_rows_are_those_of_the_last_query_that_succeeded():
    queries = ["SELECT 1", "SELECT pay / 3, name FROM data ORDER BY name", "SELECT nothing"]
    script = [*(Call("csv_query", {"query": query}) for query in queries), "Done."]
    with CSVToolkit(data="name,pay\nAda,1\nBo,6\n") as table:
        outcome = await Agent(ScriptedModel(script), tools=table).run("?")
    expected = '[["Bo", 2], ["Ada", 0.333333333333333]]'
    assert rows(Case("?", expected), outcome)[0]
    assert not rows(Case("?", expected, metadata={"ordered": "TRUE"}), outcome)[0]
    assert not rows(Case("?", ["Ada", "Bo"]), outcome)[0]
    assert rows(Case("?", [1, 2]), await Agent(ScriptedModel(["[2, 1]"])).run("?"))[0]


TABLES = st.lists(st.tuples(*[st.integers(0, 1)] * 3), min_size=3, max_size=3)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(TABLES, TABLES, st.booleans())
def test_rows_match_if_some_order_of_columns_makes_them_equal(ours, theirs, ordered):
    arrange = list if ordered else sorted
    moved = ([tuple(row[i] for i in order) for row in ours] for order in permutations(range(3)))
    expected = any(arrange(each) == arrange(theirs) for each in moved)
    assert same_rows(ours, theirs, ordered=ordered) == expected


@pytest.mark.parametrize(
    ("expected", "words"),
    [
        ([1, None], "Case 2 has no expected"),
        ([1, "many"], "Case 2 expects 'many', which is not a number"),
        (["1,5", "1,234"], "Case 2 .* two ways"),
    ],
)
async def test_cases_that_cannot_be_scored_are_refused_before_any_run(expected, words):
    cases = [Case("?", each) for each in expected]
    with pytest.raises(UsageError, match=words):
        await compare({"a": Agent(ScriptedModel([]))}, cases, scorer=number)


def test_the_statistics_give_the_textbook_values():
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    assert [mcnemar(6, 0), mcnemar(1, 9), mcnemar(0, 0)] == [2 / 64, 22 / 1024, 1]
    assert mcnemar(5000, 5000) == 1
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
