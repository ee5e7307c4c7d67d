"""Every kind of record comes back from its line as it was, and is in the manual."""

import re
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from ponder.journal.codec import FORMAT, read_records, upcast, write_record
from ponder.journal.records import KINDS

DATA = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=4,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.sampled_from(list(KINDS.values())), st.data())
def test_a_record_survives_its_line(kind, data):
    fields = {name: data.draw(DATA.filter(lambda value: value is not None)) for name in kind.stored}
    fields |= {"at": data.draw(st.floats(0, 1e10))} | (
        {"format": FORMAT} if "format" in fields else {}
    )
    line = write_record(kind(**fields))
    (read,) = read_records("r", [line])
    assert (type(read), {name: getattr(read, name) for name in fields}) == (kind, fields)
    assert (write_record(read), "\n" in line) == (line, False)


def test_upcasting_marks_a_refused_turn_and_can_be_repeated():
    for status, blocked in [(400, True), (503, False)]:
        old = {"kind": "end", "stop_reason": "model_error", "error": f"HTTP {status}: No."}
        assert upcast(old) == upcast(upcast(old)) == old | {"blocked": blocked}


def test_the_manual_names_every_kind_of_record_and_every_field():
    manual = (Path(__file__).parents[2] / "docs/journal.md").read_text("utf-8")
    names = {name for kind in KINDS.values() for name in (kind.kind, *kind.stored)}
    assert names - set(re.findall(r"`(\w+)`", manual)) == set()
