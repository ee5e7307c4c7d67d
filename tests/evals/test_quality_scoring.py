"""The benchmark's scoring rules, and its choice of items."""

import sqlite3
from collections import Counter
from contextlib import closing

import pytest


@pytest.fixture
def scoring(benchmark):
    return benchmark("quality_scoring")


@pytest.fixture
def items(benchmark, data):
    return lambda name: benchmark("quality_harness").read_lines(data / name / "items.jsonl")


def gold(value):
    if isinstance(value, dict):
        chosen = {key: [v for v in values if v != ""] for key, values in value.items()}
        return {key: gold(values[0]) for key, values in chosen.items() if values}
    return [gold(each) for each in value] if isinstance(value, list) else value


def test_gold_calls_score_in_full_and_spoilt_ones_do_not(scoring, items, benchmark):
    for item in items("bfcl"):
        calls = [{name: gold(a) for name, a in call.items()} for call in item["expected"]]
        assert scoring.bfcl(calls[::-1], item), item["id"]
        assert not scoring.bfcl([*calls, {item["functions"][0]["name"]: {}}], item)
        assert not calls or not scoring.bfcl([{"other": {}}, *calls[1:]], item)
        assert all(benchmark("quality").as_tool(function).spec for function in item["functions"])


def test_gold_queries_score_in_full_and_an_extra_column_does_not(scoring, items, data):
    for item in items("spider"):
        url = (data / "spider" / item["database"]).as_uri() + "?immutable=1"
        with closing(sqlite3.connect(url, uri=True)) as database:
            rows = database.execute(item["gold_sql"]).fetchall()
        assert scoring.spider([row[::-1] for row in rows], item), item["id"]
        assert not scoring.spider([(*row, 1) for row in rows], item)
        assert not scoring.spider(None, item)


def test_gold_answers_score_in_full_and_others_do_not(scoring, items):
    for item in items("wtq"):
        assert scoring.wtq(item["expected"], item), item["id"]
        assert scoring.wtq(item["expected_canonical"], item), item["id"]
        assert not scoring.wtq([*item["expected"], "something else"], item)
        assert not scoring.wtq(None, item)
    for item in items("gsm8k"):
        assert scoring.gsm8k(item["solution"], item)
        assert scoring.gsm8k(float(item["expected"]), item)
        assert not scoring.gsm8k(int(item["expected"]) + 0.5, item)
        assert not scoring.gsm8k(None, item)
    for item in items("hotpotqa"):
        assert scoring.hotpotqa(f"The {item['expected'].upper()}.", item)
        assert scoring.hotpotqa_f1(item["expected"], item) == 1
        assert not scoring.hotpotqa(f"It is {item['expected']}", item)


@pytest.mark.parametrize(
    ("kind", "accepted", "value", "right"),
    [
        ("float", [5.0], 5, True),
        ("float", [5], 5.0, True),
        ("integer", [5], 5.0, False),
        ("integer", [5], "5", False),
        ("integer", [1], True, False),
        ("integer", [5, ""], "", False),
        ("array", ["my_data"], "my_data", True),
        ("array", ["my_data"], "MyData", False),
        ("string", ["New York, NY"], "newyork-ny", True),
        ("string", ["New York"], "York", False),
        ("array", [["A b", "c"]], ["ab", "C"], True),
        ("array", [["a", "c"]], ["c", "a"], False),
        ("dict", [{"k": ["a", "b"], "o": [1, ""]}], {"k": "B"}, True),
        ("dict", [{"k": ["a"]}], {"k": "a", "o": 1}, False),
        ("dict", [{"k": ["a"]}], {}, False),
    ],
)
def test_an_argument_needs_the_right_type_and_value(scoring, kind, accepted, value, right):
    function = {"name": "f", "parameters": {"properties": {"x": {"type": kind}}}}
    item = {"functions": [function], "expected": [{"f": {"x": accepted}}]}
    assert scoring.bfcl([{"f": {"x": value}}], item) is right


def test_calls_are_paired_one_to_one_and_need_what_the_schema_requires(scoring):
    schema = {"properties": {"x": {"type": "integer"}, "y": {"type": "integer"}}, "required": ["x"]}
    expected = [{"f": {"x": [1, 2, ""]}}, {"f": {"x": [1]}}]
    item = {"functions": [{"name": "f", "parameters": schema}], "expected": expected}
    one, two = {"f": {"x": 1}}, {"f": {"x": 2}}
    assert scoring.bfcl([one, two], item)
    for other in (two, {"f": {}}, {"f": {"x": 1, "y": 1}}):
        assert not scoring.bfcl([other, one if other != two else two], item)


@pytest.mark.parametrize(
    ("given", "expected", "canonical", "right"),
    [
        (["100000"], "100,000", "100000.0", True),
        (["1,000"], "1000", "1000.0", False),
        (["2", "2.0"], "2", "2.0", True),
        (["2.1"], "2", "2.0", False),
        (['"Pelé (footballer)"[1]†'], "pele", "pele", True),
        (["1990\u201391."], "1990-91", "1990-91", True),
        (["xx-11-01"], "1 November", "xx-11-01", True),
        (["2009-11-01"], "1 November", "xx-11-01", False),
        (["It is Pele"], "pele", "pele", False),
    ],
)
def test_table_answers_match_as_text_number_or_date(scoring, given, expected, canonical, right):
    assert scoring.wtq(given, {"expected": [expected], "expected_canonical": [canonical]}) is right


def test_f1_counts_shared_words_but_not_half_a_yes(scoring):
    assert scoring.hotpotqa_f1("New York City", {"expected": "the New York"}) == 0.8
    assert scoring.hotpotqa_f1("yes it is", {"expected": "yes"}) == 0


def test_any_slice_of_the_items_is_an_even_sample(benchmark, items):
    spread = benchmark("quality_harness").spread
    assert set(Counter(i["category"] for i in spread(items("bfcl"))[7:32]).values()) == {5}
    assert len({item["database"] for item in spread(items("spider"))[:10]}) == 10
    assert len({item["id"] for item in spread(items("spider"))}) == 100
