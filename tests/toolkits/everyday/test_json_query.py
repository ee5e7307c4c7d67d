import json

import pytest

from ponder.core.errors import ToolError
from ponder.toolkits import json_query

ORDER = {"id": 2**70, "paid": False, "items": [{"n": "tea", "p": 3}, {"n": "pot", "p": 20}]}


@pytest.mark.parametrize("data", [ORDER, json.dumps(ORDER)], ids=["object", "text"])
@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("id", 2**70),
        ("paid", False),
        ("$.items[0].n", "tea"),
        (".items[].n", ["tea", "pot"]),
        ("items[?p > `10`].{name: n}", [{"name": "pot"}]),
        ("sum(items[].p)", 23),
        ("join(', ', items[].n)", "tea, pot"),
        ("$", ORDER),
    ],
)
def test_a_query_picks_values(data, query, found):
    assert json_query(**json_query.validate({"data": data, "query": query})) == found


@pytest.mark.parametrize(
    ("data", "query", "cause"),
    [
        (ORDER, "total", "keys are: id, paid, items"),
        ("[1]", "total", "is a list"),
        (ORDER, "items[?", "Examples"),
        (ORDER, "sum(items)", "Bad query"),
        (ORDER, "join(id)", "Bad query"),
        ("{'a': 1}", "a", "not JSON"),
        ("[" * 100_000, "a", "nested too deeply"),
        (" " * 1_000_001, "a", "The limit is"),
        (["x" * 1000], " | ".join(["[@, @]"] * 60), "too large"),
        ({"a": "x" * 100_000, "b": [""] * 100_000}, "join(a, b)", "too large"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_its_cause(data, query, cause):
    with pytest.raises(ToolError, match=cause):
        json_query(data, query)
