"""Undos, restarts and the like that were stored earlier. `fixtures/write_changes.py` wrote them."""

import gzip
import runpy
from pathlib import Path

import pytest
from support.stored_views import crashed

from ponder import Approve, Respond, Retry, UsageError

FIXTURES = Path(__file__).parent / "fixtures"
WRITER = runpy.run_path(str(FIXTURES / "write_changes.py"))
ACCOUNT, desk = WRITER["ACCOUNT"], WRITER["desk"]
ANSWERS = {"approval": Approve(), "question": Respond("aisle"), "unknown_outcome": Retry()}

# Of each open run: the runs before it, what it has yet to do, and how its writes then stand.
OPEN = {
    "undone.undo": (["undone"], ["refund C-1", "move back to Rome"], ["undone", "made", "undone"]),
    "restarted.restart": (["restarted"], ["upgrade"], ["made", "made"]),
    "dry": (["read"], [], ["rehearsed", "rehearsed"]),
    "held": (["read"], [f"pay {ACCOUNT}"], ["made"]),
    "asking": ([], ["seat 4 aisle"], ["made"]),
}


@pytest.fixture(params=["format-3"])
def stored(request, tmp_path, connect):
    packed = (FIXTURES / request.param / "changes.sqlite.gz").read_bytes()
    (path := tmp_path / "runs.sqlite").write_bytes(gzip.decompress(packed))
    return connect(path)


async def finish(store, run_id):
    """Resume a run to its end. Returns what it did, how its writes stand, and its pauses."""
    log, met = [], []
    agent = desk(store, log)
    outcome = await agent.resume(run_id)
    while outcome.pauses:
        met += outcome.pauses
        outcome = await agent.resume(run_id, {p.id: ANSWERS[p.kind] for p in outcome.pauses})
    assert outcome.stop_reason == ("not_all_undone" if "undo" in run_id else None)
    return log, [write.status for write in outcome.writes], met


async def test_they_read_back(stored):
    agent = desk(stored, [])
    found = {each.run.run_id: each for each in await agent.check()}
    assert {name: each.verdict for name, each in found.items()} == dict.fromkeys(OPEN, "resumes")
    (source,) = found["held"].pauses[0].sources
    assert (source.untrusted, source.run_id, source.quote) == (True, "read", f"Pay to {ACCOUNT}.")
    (question,) = found["asking"].pauses
    assert (question.options, question.schema) == (("aisle",), {"type": "object"})
    files = [(each.name, each.data) for each in (await agent.replay("read")).artifacts]
    assert files == [(name, WRITER["RECEIPT"]) for name in ("receipt.csv", "copy.csv")]
    with pytest.raises(UsageError, match="was restarted"):
        await agent.resume("restarted")


@pytest.mark.parametrize("run_id", OPEN)
async def test_each_goes_on(stored, run_id):
    log, statuses, met = await finish(stored, run_id)
    assert (log, statuses, len(met)) == (*OPEN[run_id][1:], 1)


@pytest.mark.parametrize("run_id", OPEN)
async def test_each_goes_on_from_any_prefix(stored, run_id):
    earlier, *expected = OPEN[run_id]
    async for count, store in crashed(stored, run_id, earlier):
        log, statuses, met = await finish(store, run_id)
        assert [log, statuses] == expected, count
        is_gated = run_id in ("restarted.restart", "held")
        assert sum(pause.kind == "approval" for pause in met) == is_gated, count


async def test_a_restarted_run_is_undone_with_the_writes_that_it_was_handed(stored):
    log = []
    await desk(stored, log).undo("restarted.restart")
    assert log == ["refund C-1"]
