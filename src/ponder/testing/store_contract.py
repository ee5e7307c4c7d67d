"""The tests that every store must pass. They need pytest and pytest-asyncio."""

from __future__ import annotations

import asyncio
import json
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

import pytest

from ponder.core.errors import Busy, LeaseLost, StoreError
from ponder.core.store import Lease, RunInfo, Store, lease_name

RUN = RunInfo("r1", None, "support", "Refund order 7", "running", 1700000000.123456, 1700000001.5)
A, B, C = '{"n":1}', '{"n":2}', '{"n":3}'
AWKWARD_TEXT = ["", "a\0b", "\ud800", "\\u0000\\", "'; --\"%s?{0}%_", "é😀\u2028\r\n", "007", "a "]


class StoreContract:
    """A pytest suite for an implementation of `Store`.

    Subclass it under a name that starts with `Test`, and give it a `store` fixture that yields
    an empty store.
    """

    pytestmark = pytest.mark.asyncio

    async def test_an_empty_store_knows_no_run(self, store: Store) -> None:
        assert isinstance(store, Store)
        assert await store.info("r1") is None
        assert await store.read("r1") == []
        assert await store.runs() == []

    @pytest.mark.parametrize("sync", [False, True])
    async def test_records_come_back_in_order(self, store: Store, sync: bool) -> None:
        records = [f'{{"n":{n}}}' for n in range(12)]
        async with _holding(store) as lease:
            await lease.append(RUN, 0, records[:2], sync=sync)
            assert await store.read("r1") == records[:2]
            await lease.append(RUN, 2, records[2:], sync=sync)
        assert await store.read("r1") == records
        assert await store.read("r1", 9) == records[9:]
        assert await store.read("r1", 12) == []

    async def test_many_runs_are_read_at_once_if_the_store_can(self, store: Store) -> None:
        read_many = getattr(store, "read_many", None)
        if read_many is None:
            pytest.skip("read_many is optional")
        journals = {text: [f'"{n}"', A, B] * 4 for n, text in enumerate(AWKWARD_TEXT)}
        for run_id, records in journals.items():
            await _save(store, replace(RUN, run_id=run_id), records)
        await _save(store, RUN, [C])
        unknown: dict[str, list[str]] = {f"unknown{n}": [] for n in range(1200)}
        assert await read_many([*unknown, *journals, *journals]) == unknown | journals
        assert await read_many([]) == {}
        (await read_many(["r1"]))["r1"].append(A)
        assert await store.read("r1") == [C]

    async def test_a_writer_in_mid_run_is_checked_like_a_new_one(self, store: Store) -> None:
        async with _holding(store) as lease:
            await lease.append(RUN, 0, [A], sync=False)
            await lease.append(later := replace(RUN, updated=2e9), 1, [B], sync=False)
            assert await store.info("r1") == later
            with pytest.raises(LeaseLost):
                await lease.append(RUN, 1, [C], sync=False)
            await lease.append(RUN, 2, [C], sync=False)
            with pytest.raises(StoreError):
                await lease.append(RUN, 4, [C], sync=False)
        assert await store.read("r1") == [A, B, C]

    async def test_records_are_kept_to_the_letter(self, store: Store) -> None:
        records = [
            '{"b": 1.10,  "a":1e400, "b":"\\u0000\\ud800"}',
            '"é😀\u2028 \'; -- %s ? {now} \\\\"',
            "1.0",
            json.dumps("x" * 2_000_000),
        ]
        await _save(store, RUN, records)
        assert await store.read("r1") == records

    async def test_lists_are_not_shared_with_the_caller(self, store: Store) -> None:
        records = [A]
        await _save(store, RUN, records)
        records.append(B)
        (await store.read("r1")).append(C)
        assert await store.read("r1") == [A]

    async def test_an_append_updates_the_run_but_not_when_it_was_created(
        self, store: Store
    ) -> None:
        later = replace(RUN, agent="billing", task="More", status="ok", created=5.0, updated=6.0)
        async with _holding(store) as lease:
            await lease.append(RUN, 0, [A], sync=False)
            assert await store.info("r1") == RUN
            await lease.append(later, 1, [], sync=True)
        assert await store.runs() == [replace(later, created=RUN.created)]

    @pytest.mark.parametrize("text", AWKWARD_TEXT, ids=ascii)
    async def test_any_text_names_a_run(self, store: Store, text: str) -> None:
        run = replace(RUN, run_id=text, thread=text, agent=text, task=text)
        await _save(store, replace(RUN, run_id="a", thread="a", agent="a"), [B])
        await _save(store, RUN, [C])
        await _save(store, run, [A])
        assert await store.info(text) == run
        assert await store.read(text) == [A]
        assert await store.runs(thread=text) == await store.runs(agent=text) == [run]
        await store.delete(text)
        assert await _ids(store) == ["r1", "a"]

    async def test_sending_records_again_is_harmless(self, store: Store) -> None:
        async with _holding(store) as lease:
            await lease.append(RUN, 0, [A, B], sync=False)
            await lease.append(RUN, 0, [A], sync=False)
            await lease.append(RUN, 1, [B, C], sync=True)
        assert await store.read("r1") == [A, B, C]

    async def test_a_different_record_refuses_the_whole_append(self, store: Store) -> None:
        await _save(store, RUN, [A, B])
        with pytest.raises(LeaseLost):
            await _save(store, replace(RUN, status="ok"), [A, C, C])
        assert await store.read("r1") == [A, B]
        assert await store.info("r1") == RUN

    async def test_a_gap_is_refused(self, store: Store) -> None:
        async with _holding(store) as lease:
            with pytest.raises(StoreError):
                await lease.append(RUN, 1, [B], sync=False)
        assert await store.info("r1") is None

    async def test_a_cancelled_append_can_be_sent_again(self, store: Store) -> None:
        async with _holding(store) as lease:
            await _cancel_early(lease.append(RUN, 0, [A], sync=True))
            await lease.append(RUN, 0, [A, B], sync=True)
        assert await store.read("r1") == [A, B]

    async def test_one_refused_append_does_not_fail_its_neighbours(self, store: Store) -> None:
        runs = [replace(RUN, run_id=f"r{n}") for n in range(30)]
        await _save(store, runs[17], [C])
        saves = (_save(store, run, [A, B]) for run in runs)
        errors = await asyncio.gather(*saves, return_exceptions=True)
        assert isinstance(errors.pop(17), LeaseLost)
        assert errors == [None] * 29
        for run in runs:
            assert await store.read(run.run_id) == ([C] if run is runs[17] else [A, B])

    async def test_runs_are_listed_newest_first_whatever_the_clocks_say(self, store: Store) -> None:
        for run_id, time in [("b", 30.0), ("c", 20.0), ("a", 10.0)]:
            await _save(store, replace(RUN, run_id=run_id, created=time, updated=time), [A])
        await _save(store, replace(RUN, run_id="b", status="ok", updated=40.0), [A, B])
        assert await _ids(store) == ["a", "c", "b"]

    async def test_listings_are_filtered_and_then_paged(self, store: Store) -> None:
        await _save(store, replace(RUN, run_id="1", thread="t", status="ok"), [A])
        await _save(store, replace(RUN, run_id="2", thread="T", status="paused"), [A])
        await _save(store, replace(RUN, run_id="3", thread="t", agent="b", status="paused"), [A])
        await _save(store, replace(RUN, run_id="4", status="ok"), [A])
        assert await _ids(store, thread="t") == ["3", "1"]
        assert await _ids(store, agent="support") == ["4", "2", "1"]
        assert await _ids(store, status="paused") == ["3", "2"]
        assert await _ids(store, thread="t", agent="support", status="ok") == ["1"]
        assert await _ids(store, thread="t", status="running") == []
        assert await _ids(store, limit=2) == ["4", "3"]
        assert await _ids(store, limit=0) == []
        assert await _ids(store, offset=3) == ["1"]
        assert await _ids(store, agent="support", limit=1, offset=1) == ["2"]

    async def test_a_deleted_run_leaves_nothing_behind(self, store: Store) -> None:
        await _save(store, replace(RUN, run_id="other"), [C])
        await _save(store, replace(RUN, thread="t"), [A, B])
        await store.delete("r1")
        await store.delete("r1")
        assert await store.info("r1") is None
        assert await store.read("r1") == []
        assert await store.runs(thread="t") == []
        await _save(store, RUN, [B])
        assert await store.read("r1") == [B]
        assert await store.read("other") == [C]

    async def test_a_lease_has_one_holder_at_a_time(self, store: Store) -> None:
        async with _holding(store, "thread:t") as lease, _holding(store, "thread:T"):
            with pytest.raises(Busy):
                await store.lease("thread:t", _ignore)
            lease.check()
        async with _holding(store, "thread:t") as lease:
            lease.check()

    async def test_one_of_many_takers_wins(self, store: Store) -> None:
        takers = (store.lease("run:r1", _ignore) for _ in range(20))
        results = await asyncio.gather(*takers, return_exceptions=True)
        [winner] = [result for result in results if not isinstance(result, Busy)]
        assert not isinstance(winner, BaseException)
        await winner.release()

    async def test_a_released_lease_is_powerless(self, store: Store) -> None:
        async with _holding(store) as old:
            pass
        async with _holding(store) as new:
            with pytest.raises(LeaseLost):
                old.check()
            with pytest.raises(LeaseLost):
                await old.append(RUN, 0, [A], sync=False)
            await old.release()
            await new.append(RUN, 0, [B], sync=False)
        assert await store.read("r1") == [B]

    async def test_a_cancelled_taker_leaves_no_lease(self, store: Store) -> None:
        if lease := await _cancel_early(store.lease("run:r1", _ignore)):
            await lease.release()
        async with _holding(store) as lease:
            lease.check()

    async def test_a_cancel_request_reaches_only_the_present_holder(self, store: Store) -> None:
        asked, not_asked = threading.Event(), threading.Event()
        await store.request_cancel("run:later")
        async with _holding(store, "run:later"):
            await store.request_cancel("run:later")
        later = await store.lease("run:later", not_asked.set)
        lease = await store.lease("run:r1", asked.set)
        await store.request_cancel("run:r1")
        assert await asyncio.to_thread(asked.wait, 10)
        assert not await asyncio.to_thread(not_asked.wait, 0.7)
        await lease.append(RUN, 0, [A], sync=False)  # it can still record that it stopped
        await lease.release()
        await later.release()

    async def test_several_event_loops_share_the_store(self, store: Store) -> None:
        runs = [replace(RUN, run_id=f"r{n}") for n in range(8)]
        await asyncio.gather(*(asyncio.to_thread(asyncio.run, _save(store, r, [A])) for r in runs))
        assert set(await store.runs()) == set(runs)

    async def test_a_closed_store_reopens_and_keeps_its_leases(self, store: Store) -> None:
        await store.close()
        async with _holding(store) as lease:
            await lease.append(RUN, 0, [A], sync=False)
            await store.close()
            await lease.append(RUN, 1, [B], sync=False)
        await store.close()
        assert await store.read("r1") == [A, B]


@asynccontextmanager
async def _holding(store: Store, name: str = "run:r1") -> AsyncIterator[Lease]:
    lease = await store.lease(name, _ignore)
    try:
        yield lease
    finally:
        await lease.release()


async def _save(store: Store, run: RunInfo, records: Sequence[str]) -> None:
    async with _holding(store, lease_name(run.run_id, run.thread, run.user)) as lease:
        await lease.append(run, 0, records, sync=False)


async def _ids(store: Store, **filters: Any) -> list[str]:
    return [run.run_id for run in await store.runs(**filters)]


async def _cancel_early(call: Any) -> Any:
    """Cancel a call at its first wait. One that never waits gives its result."""
    task = asyncio.ensure_future(call)
    await asyncio.sleep(0)
    task.cancel()
    with suppress(asyncio.CancelledError):
        return await task
    return None


def _ignore() -> None:
    pass
