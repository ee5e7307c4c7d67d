import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.stores import ids, info, save, take

from ponder import Agent
from ponder.core.errors import Busy, UnknownRun, UsageError
from ponder.stores import MemoryStore, delete, export, import_run, prune
from ponder.testing import ScriptedModel

HOUR, OLD = timedelta(hours=1), 7200


async def test_prune_deletes_only_what_is_old_and_not_needed(store):
    for run in [
        info("old", age=OLD),
        info("crashed", status="running", age=OLD),
        info("new"),
        info("paused", status="paused", age=OLD),
        info("leased", age=OLD),
        *(info(f"idle{n}", "idle", age=OLD) for n in (1, 2, 3)),
        info("waiting1", "waiting", age=OLD),
        info("waiting2", "waiting", "paused", age=OLD),
        *(info(f"busy{n}", "busy", age=OLD) for n in (1, 2)),
    ]:
        await save(store, run)
    before = set(await ids(store))
    leases = [await take(store, "run:leased"), await take(store, "thread:busy")]
    deleted = await prune(store, HOUR)
    for lease in leases:
        await lease.release()
    assert deleted == ["old", "crashed", "idle1", "idle2"]
    assert set(await ids(store)) == before - set(deleted)
    await save(store, info("idle4", "idle"))
    assert await ids(store, thread="idle") == ["idle4", "idle3"]


async def test_prune_can_keep_to_one_thread(store):
    for run_id in ["a1", "b1", "a2", "b2"]:
        await save(store, info(run_id, run_id[0], age=OLD))
    assert await prune(store, HOUR, thread="b") == ["b1"]


async def test_prune_spares_a_run_that_paused_after_it_was_listed():
    class Resumed(MemoryStore):
        async def runs(self, **filters):
            listing = await super().runs(**filters)
            await save(self, info(status="paused"))
            return listing

    store = Resumed()
    await save(store, info(age=OLD))
    assert await prune(store, HOUR) == []


async def test_prune_gets_through_many_runs():
    store = MemoryStore()
    for n in range(250):
        await save(store, info(str(n), age=OLD))
    assert len(await prune(store, HOUR)) == 250
    with pytest.raises(UsageError, match="negative"):
        await prune(store, -HOUR)


async def test_delete_refuses_a_live_run_and_an_unknown_one(store):
    await save(store, info("r", "t", "paused"))
    lease = await take(store, "thread:t")
    with pytest.raises(Busy):
        await delete(store, "r")
    await lease.release()
    await delete(store, "r")
    for function in (delete, export):
        with pytest.raises(UnknownRun, match="'r'"):
            await function(store, "r")


async def test_a_run_moves_between_stores_unchanged(store):
    source, run, records = MemoryStore(), info("r", "t", "paused"), ['{"a": 1.10}', '"\u2028\x85"']
    await save(source, run, records)
    text = await export(source, "r")
    as_windows_saves_it = "\ufeff" + text.replace("\n", "\r\n") + "\r\n"
    assert await import_run(store, as_windows_saves_it) == run
    assert await store.read("r") == records
    assert await export(store, "r") == text
    with pytest.raises(UsageError, match="already has"):
        await import_run(store, text)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text(st.characters(categories=["L", "Cc", "Z", "P"])), st.sampled_from(["", "\ud800"]))
async def test_any_names_survive_an_export(text, half_a_pair):
    text += half_a_pair
    source, target = MemoryStore(), MemoryStore()
    run = replace(info(text, text), agent=text, task=text)
    await save(source, run)
    await import_run(target, (await export(source, text)).encode().decode())
    assert await target.runs() == [run]


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda text: "", "not an export"),
        (lambda text: text.partition("\n")[2], "not an export"),
        (lambda text: text.replace('"ok"', '"fine"'), "not an export"),
        (lambda text: text[:-3], "Line 2"),
        (lambda text: text + "[" * 100_000, "Line 3"),
    ],
)
async def test_a_damaged_export_stores_nothing(damage, problem):
    source, target = MemoryStore(), MemoryStore()
    await save(source, info(), ['{"a":1}'])
    with pytest.raises(UsageError, match=problem):
        await import_run(target, damage(await export(source, "r")))
    assert await target.runs() == []


@pytest.fixture
def agent(store):
    return Agent(ScriptedModel(lambda request: "Noted."), store=store)


async def test_deleting_a_run_deletes_its_forks_and_theirs_and_no_other(store, agent):
    source, twin = [(await agent.run("My card is 4111")).run_id for _ in range(2)]
    fork = (await agent.fork(source, -1, thread="what-if")).run_id
    deeper = (await agent.fork(fork, -1)).run_id
    sibling = (await agent.fork(source, -1)).run_id
    twins = (await agent.fork(twin, -1)).run_id
    assert await delete(store, sibling) == [sibling]
    assert await delete(store, source) == [deeper, fork, source]
    assert await ids(store) == [twins, twin]


async def test_a_fork_is_found_when_the_one_that_it_came_from_is_gone(store, agent):
    source = (await agent.run("My card is 4111")).run_id
    fork = (await agent.fork(source, -1)).run_id
    deeper = (await agent.fork(fork, -1)).run_id
    await store.delete(fork)
    assert await delete(store, source) == [deeper, source]


async def test_nothing_is_deleted_while_a_fork_is_in_use(store, agent):
    source = (await agent.run("My card is 4111", thread="ada")).run_id
    fork = (await agent.fork(source, -1, thread="what-if")).run_id
    later = (await agent.run("And now?", thread="what-if")).run_id
    with pytest.raises(UsageError, match=f"'what-if' has gone on.*{later}"):
        await delete(store, source)
    await delete(store, later)
    lease = await take(store, "thread:what-if")
    with pytest.raises(Busy):
        await delete(store, source)
    await lease.release()
    assert await delete(store, source) == [fork, source]


async def test_prune_keeps_a_run_for_as_long_as_its_fork(store, agent):
    source = (await agent.run("My card is 4111", thread="ada")).run_id
    latest = (await agent.run("Thanks", thread="ada")).run_id
    fork = (await agent.fork(source, -1)).run_id
    await asyncio.sleep(0.01)  # stored times are rounded
    assert await prune(store, timedelta(0), thread="ada") == []
    assert set(await prune(store, timedelta(0))) == {source, fork}
    assert await ids(store) == [latest]
