import json

import pytest

from ponder.core.codec import as_text, decode, dumps, preserve
from ponder.core.shape import Shape

pd = pytest.importorskip("pandas")
np = pytest.importorskip("numpy")

SALES = pd.DataFrame({"region": ["n", "n", "s"], "year": [1, 2, 1], "sum": [1.5, 2.0, 3.0]})
TOTALS = SALES.groupby("region")["sum"].sum()
FRAMES = {
    "plain": SALES,
    "empty": SALES[:0],
    "joined": pd.concat([SALES, SALES]),
    "twin columns": pd.concat([SALES, SALES], axis=1),
    "grouped": SALES.groupby(["region", "year"]).sum(),
    "pivoted": SALES.pivot_table(index="region", columns="year"),
    "big integers": pd.DataFrame({"id": [2**60 + 1], "share": [0.5]}),
    "gaps": pd.DataFrame(
        {"n": pd.array([1, None], dtype="Int64"), "at": pd.to_datetime(["2030-01-31", None])}
    ),
    "series": SALES["sum"],
    "totals": TOTALS,
    "joined series": pd.concat([TOTALS, TOTALS]),
    "grouped series": SALES.groupby(["region", "year"])["sum"].sum(),
}


@pytest.mark.parametrize("name", FRAMES)
def test_a_frame_comes_back_whole(name):
    value, stored = FRAMES[name], json.loads(dumps(preserve(FRAMES[name])))
    back = Shape(type(value), restore_only=True).restore(stored)
    same = pd.testing.assert_frame_equal if value.ndim == 2 else pd.testing.assert_series_equal
    same(back, value, check_index_type=False)
    assert as_text(decode(stored)) == as_text(value)


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (SALES[["year"]], {"columns": ["year"], "rows": [[1], [2], [1]]}),
        (
            pd.concat([TOTALS[:1], TOTALS[:1]]).to_frame(),
            {
                "columns": ["sum"],
                "index_names": ["region"],
                "index": ["n", "n"],
                "rows": [[3.5], [3.5]],
            },
        ),
        (TOTALS, {"n": 3.5, "s": 3.0}),
        (pd.concat([TOTALS[:1], TOTALS[:1]]), [["n", 3.5], ["n", 3.5]]),
        (SALES["year"], [1, 2, 1]),
        ([pd.NA, pd.NaT, np.int64(2), np.bool_(True)], [None, None, 2, True]),
        (np.array(["2030-01-31"], dtype="datetime64[ns]"), ["2030-01-31T00:00:00"]),
    ],
)
def test_a_model_reads_every_row_with_its_label(value, shown):
    assert json.loads(as_text(value)) == shown
