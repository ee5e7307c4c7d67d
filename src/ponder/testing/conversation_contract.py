"""The further tests for a store that has users and items. They need pytest and pytest-asyncio."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from typing import Any

import pytest

from ponder.core.errors import LeaseLost
from ponder.core.store import ConversationStore, RunInfo, lease_name
from ponder.testing.store_contract import (
    AWKWARD_TEXT,
    RUN,
    A,
    B,
    StoreContract,
    _holding,
    _ids,
    _save,
)


class ConversationStoreContract(StoreContract):
    """A pytest suite for an implementation of `ConversationStore`, used like `StoreContract`."""

    async def test_an_empty_store_knows_no_user(self, store: ConversationStore) -> None:
        assert isinstance(store, ConversationStore)
        await store.erase("ada")
        await store.remove("ada", "notes", ["a"])
        assert await store.runs(user="ada") == await store.threads() == []
        assert await store.count("main") == 0
        assert await store.items("ada", "notes") == {}

    async def test_a_thread_is_known_by_its_user_and_name(self, store: ConversationStore) -> None:
        for run_id, user in enumerate(["ada", "bob", None, "ada"]):
            await _add(store, str(run_id), user, "main")
        await _add(store, "4", "ada", None, status="paused")
        await _add(store, "5", "bob", None, status="paused")
        assert await _ids(store) == ["5", "4", "3", "2", "1", "0"]
        assert await _ids(store, thread="main") == ["2"]
        assert await _ids(store, thread="main", user="ada") == ["3", "0"]
        assert await _ids(store, user="ada") == ["4", "3", "0"]
        assert await _ids(store, user="ada", status="paused") == ["4"]
        assert await _ids(store, user="ada", limit=1, offset=1) == ["3"]
        assert await _ids(store, user="Ada") == []
        assert [await store.count("main", user) for user in ("ada", None, "cy")] == [2, 1, 0]
        await store.delete("0")
        assert await store.count("main", "ada") == 1

    async def test_a_run_never_changes_hands(self, store: ConversationStore) -> None:
        for owner, other in [("ada", "bob"), ("ada", None), (None, ""), (None, "bob")]:
            run = await _add(store, "r1", owner, "main")
            with pytest.raises(LeaseLost):
                await _save(store, replace(run, user=other), [A, B])
            assert await store.runs() == [run]
            assert await store.read("r1") == [A]
            await store.delete("r1")

    async def test_threads_are_listed_by_their_latest_runs(self, store: ConversationStore) -> None:
        await _add(store, "1", "ada", "main")
        other = await _add(store, "2", "ada", "other")
        await _add(store, "3", None, "main")
        nobodys = await _add(store, "4", None, "main")
        main = await _add(store, "5", "ada", "main", agent="billing")
        bobs = await _add(store, "6", "bob", "main")
        await _add(store, "7", "ada", None)
        assert await store.threads() == [bobs, main, nobodys, other]
        assert await store.threads(user="ada") == [main, other]
        assert await store.threads(user="ada", agent="support") == [other]
        assert await store.threads(limit=2, offset=1) == [main, nobodys]
        await store.delete("5")
        assert [run.run_id for run in await store.threads(user="ada")] == ["2", "1"]

    async def test_items_keep_the_place_they_first_had(self, store: ConversationStore) -> None:
        for key, value in zip("bcab", "1234", strict=True):
            await store.put("ada", "notes", key, value)
        items = await store.items("ada", "notes")
        assert [*items.items()] == [("b", "4"), ("c", "2"), ("a", "3")]
        assert [*await store.items("ada", "notes", iter("axba"))] == ["b", "a"]
        assert await store.items("ada", "notes", []) == {}
        await store.remove("ada", "notes", iter("bx"))
        await store.put("ada", "notes", "b", "5")
        (await store.items("ada", "notes")).clear()
        assert [*await store.items("ada", "notes")] == ["c", "a", "b"]

    async def test_a_space_holds_thousands_of_items(self, store: ConversationStore) -> None:
        keys = [str(n) for n in range(2100)]
        await asyncio.gather(*(store.put("ada", "notes", key, key) for key in keys))
        everything = await store.items("ada", "notes")
        assert everything == dict(zip(keys, keys, strict=True))
        assert [*await store.items("ada", "notes", keys[::-1])] == [*everything]
        await store.remove("ada", "notes", keys[1:])
        assert await store.items("ada", "notes") == {"0": "0"}

    async def test_any_text_names_a_user_or_an_item(self, store: ConversationStore) -> None:
        texts = [*AWKWARD_TEXT, "\\", "a"]
        for text in texts:
            await _add(store, text, text, "main")
            await store.put(text, text, text, text)
            await store.put(None, text, text, "nobody's")
        for text in texts:
            assert await store.items(text, text) == {text: text}
            assert await store.items(text, text, [text]) == {text: text}
            assert [run.user for run in await store.runs(user=text)] == [text]
            assert [run.user for run in await store.threads(user=text)] == [text]
            await store.erase(text)
            assert await store.items(None, text) == {text: "nobody's"}
        assert await store.runs() == []

    async def test_steered_items_go_with_their_run(self, store: ConversationStore) -> None:
        for run_id, user in [("1", "ada"), ("2", None)]:
            await _add(store, run_id, user, "main")
            for owner, space in [(user, "steered"), (user, "notes"), ("bob", "steered")]:
                await store.put(owner, space, "taken", run_id)
            await store.put(user, "steered", "other", "3")
            await store.delete(run_id)
            assert await store.items(user, "steered") == {"other": "3"}
            assert await store.items(user, "notes") == {"taken": run_id}
            assert await store.items("bob", "steered") == {"taken": run_id}

    async def test_erasing_removes_one_user_whole(self, store: ConversationStore) -> None:
        for user in ["ada", "adam", None]:
            await _add(store, f"{user} 1", user, "main")
            await _add(store, f"{user} 2", user, None, status="paused")
            await store.put(user, "notes", "a", "1")
        await store.erase("ada")
        assert await _ids(store) == ["None 2", "None 1", "adam 2", "adam 1"]
        assert await store.read("ada 1") == []
        assert await store.threads(user="ada") == []
        assert await store.items("ada", "notes") == {}
        assert await store.items("adam", "notes") == await store.items(None, "notes") == {"a": "1"}

    @pytest.mark.parametrize("thread", ["main", None])
    async def test_a_writer_cannot_bring_an_erased_user_back(
        self, store: ConversationStore, thread: str | None
    ) -> None:
        run = await _add(store, "r1", "ada", thread)
        async with (
            _holding(store, lease_name("r1", thread, "ada")) as lease,
            _holding(store, lease_name("r2", thread, "adam")) as other,
        ):
            await store.erase("ada")
            with pytest.raises(LeaseLost):
                await lease.append(run, 0, [A], sync=False)
            await other.append(replace(run, run_id="r2", user="adam"), 0, [A], sync=False)
        assert await _ids(store) == ["r2"]


async def _add(
    store: ConversationStore, run_id: str, user: str | None, thread: str | None, **fields: Any
) -> RunInfo:
    run = replace(RUN, run_id=run_id, user=user, thread=thread, **fields)
    await _save(store, run, [A])
    return run
