import pytest
from support.stores import ids, info, save, take

from ponder.core.errors import UsageError
from ponder.stores import MemoryStore


async def test_it_keeps_every_thread_and_the_latest_thousand_other_runs():
    store = MemoryStore()
    await save(store, info("chat", "t"))
    for n in range(1005):
        await save(store, info(str(n)))
    assert await ids(store) == [*(str(n) for n in range(1004, 4, -1)), "chat"]


async def test_a_bound_that_is_given_holds_for_threads_too():
    store = MemoryStore(keep=1000)
    for n in range(1005):
        await save(store, info(str(n), thread=f"t{n % 7}"))
    assert await ids(store) == [str(n) for n in range(1004, 4, -1)]
    assert await store.read("4") == []


async def test_a_run_that_is_written_again_counts_as_recent():
    store = MemoryStore(keep=2)
    for run_id in "abac":
        await save(store, info(run_id))
    assert await ids(store) == ["c", "a"]


@pytest.mark.parametrize("ending", ["finished", "deleted"])
async def test_a_paused_run_and_its_thread_stay_until_it_is_over(ending):
    store = MemoryStore(keep=1)
    await save(store, info("alone", status="paused"))
    await save(store, info("earlier", "t"))
    await save(store, info("paused", "t", "paused"))
    for run_id in "xyz":
        await save(store, info(run_id))
    assert await ids(store) == ["z", "paused", "earlier", "alone"]
    if ending == "finished":
        await save(store, info("paused", "t", "ok"))
        assert await ids(store) == ["paused", "alone"]
    else:
        await store.delete("paused")
        assert await ids(store) == ["z", "alone"]


async def test_a_leased_run_stays_until_it_is_released():
    store = MemoryStore(keep=1)
    await save(store, info("r"))
    lease = await take(store)
    await save(store, info("x"))
    assert await ids(store) == ["x", "r"]
    await lease.release()
    assert await ids(store) == ["x"]


async def test_live_runs_that_are_then_deleted_push_nothing_out():
    store = MemoryStore(keep=2)
    await save(store, info("chat", "t"))
    leases = {str(n): await take(store, f"run:{n}") for n in range(10)}
    for run_id, lease in leases.items():
        await lease.append(info(run_id), 0, ["1"], sync=False)
    for run_id, lease in leases.items():
        await lease.release()
        await store.delete(run_id)
    assert await ids(store) == ["chat"]


def test_a_negative_bound_is_refused():
    with pytest.raises(UsageError, match="keep"):
        MemoryStore(keep=-1)
