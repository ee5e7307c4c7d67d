import asyncio
import json
import shutil
import sqlite3
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
import pytest_asyncio
from support.stores import child, ids, info, take

from ponder.core.errors import Busy, UnknownRun, UsageError
from ponder.core.store import lease_name
from ponder.stores import MemoryStore, delete, export, import_run, prune
from ponder.testing.store_contract import StoreContract

HOUR, OLD = timedelta(hours=1), 7200
RELEASED = Path(__file__).parents[1] / "durability/fixtures/format-1"


async def add(store, run_id, user, thread="main", status="ok", first='{"at":1}'):
    run = replace(info(run_id, thread, status, age=OLD), user=user)
    lease = await take(store, lease_name(run_id, thread, user))
    await lease.append(run, 0, [first], sync=False)
    await lease.release()
    return run


async def test_pruning_takes_each_users_thread_by_itself(store):
    for run_id, user in [("a", "ada"), ("b", "bob"), ("c", "cy"), ("n", None)]:
        await add(store, f"{run_id}1", user)
        await add(store, f"{run_id}2", user, status="paused" if user == "cy" else "ok")
        await store.put(user, "steered", "first", f"{run_id}1")
        await store.put(user, "steered", "second", f"{run_id}2")
    assert await prune(store, HOUR, thread="main") == ["n1"]
    assert await prune(store, HOUR, thread="main", user="dee") == []
    assert await prune(store, HOUR, user="ada") == ["a1"]
    assert await prune(store, HOUR) == ["b1"]
    assert await ids(store) == ["n2", "c2", "c1", "b2", "a2"]
    assert await store.items("ada", "steered") == {"second": "a2"}


async def test_deleting_for_a_user_sees_only_their_runs_and_forks(store):
    fork = '{"at":1,"fork":{"of":"a"}}'
    await add(store, "a", "ada")
    await add(store, "a-fork", "ada", "copy", first=fork)
    await add(store, "b", "bob", "copy", first=fork)
    await add(store, "n", None, "copy", first=fork)
    for run_id in ["a", "n", "missing"]:
        with pytest.raises(UnknownRun, match=f"^The store has no run '{run_id}'.$"):
            await delete(store, run_id, user="bob")
    lease = await take(store, lease_name("", "main", "ada"))
    with pytest.raises(Busy):
        await delete(store, "a", user="ada")
    await lease.release()
    assert await delete(store, "a", user="ada") == ["a-fork", "a"]
    assert await delete(store, "b") == ["b"]
    assert await ids(store) == ["n"]


async def test_an_export_names_a_user_only_if_there_is_one(store):
    source = MemoryStore()
    runs = [await add(source, "a", "ada"), await add(source, "n", None)]
    texts = [await export(source, run.run_id) for run in runs]
    head = json.loads(texts[1].split("\n")[0])
    assert [*head] == ["run_id", "thread", "agent", "task", "status", "created", "updated"]
    assert [await import_run(store, text) for text in texts] == runs
    assert await store.runs(thread="main", user="ada") == runs[:1]


async def test_a_released_export_imports_and_exports_unchanged(store):
    text = (RELEASED / "react.jsonl").read_text(encoding="utf-8")
    run = await import_run(store, text)
    assert await export(store, run.run_id) == text


async def test_keep_spares_only_the_paused_users_thread():
    store = MemoryStore(keep=1)
    await add(store, "a1", "ada")
    await add(store, "a2", "ada", status="paused")
    await add(store, "b1", "bob")
    await store.put("bob", "steered", "message", "b1")
    await add(store, "b2", "bob")
    assert await ids(store) == ["b2", "a2", "a1"]
    assert await ids(store, user="bob") == ["b2"]
    assert await store.items("bob", "steered") == {}


class PlainStore:
    """Only what `Store` asks for."""

    def __init__(self):
        self._inner = inner = MemoryStore()
        self.lease, self.request_cancel, self.info = inner.lease, inner.request_cancel, inner.info
        self.read, self.delete, self.close = inner.read, inner.delete, inner.close

    async def runs(self, *, thread=None, agent=None, status=None, limit=None, offset=0):
        return await self._inner.runs(
            thread=thread, agent=agent, status=status, limit=limit, offset=offset
        )


class TestAStoreWithoutUsers(StoreContract):
    @pytest_asyncio.fixture
    async def store(self):
        return PlainStore()

    async def test_upkeep_works_until_a_user_is_named(self, store):
        await add(store, "1", None)
        await add(store, "2", None)
        text = await export(store, "2")
        assert await prune(store, HOUR, thread="main") == ["1"]
        assert await delete(store, "2") == ["2"]
        with pytest.raises(UsageError, match="ConversationStore"):
            await prune(store, HOUR, user="ada")
        with pytest.raises(UsageError, match="ConversationStore"):
            await import_run(store, text.replace("{", '{"user": "ada", ', 1))
        assert (await import_run(store, text)).run_id == "2"


def released_rows():
    with closing(
        sqlite3.connect(f"{(RELEASED / 'runs.sqlite').as_uri()}?immutable=1", uri=True)
    ) as db:
        return [
            db.execute(f"SELECT * FROM ponder_{table} ORDER BY 1, 2").fetchall()
            for table in ("runs", "records")
        ]


async def lay_out_as_released(where, connect, monkeypatch):
    if not where.startswith("postgresql:"):
        shutil.copy(RELEASED / "runs.sqlite", where)
        return
    import psycopg

    from ponder.stores.migrations import MIGRATIONS

    with monkeypatch.context() as patch:
        patch.setattr("ponder.stores.migrations.MIGRATIONS", MIGRATIONS[:1])
        await connect(where).read("r")
    runs, records = released_rows()
    with psycopg.connect(where) as db, db.cursor() as cursor:
        marks = ", ".join(["%s"] * 8)
        cursor.executemany(
            f"INSERT INTO ponder_runs OVERRIDING SYSTEM VALUE VALUES ({marks})", runs
        )
        cursor.executemany("INSERT INTO ponder_records VALUES (%s, %s, %s)", records)
        cursor.execute("SELECT setval('ponder_runs_number_seq', 1000)")


@pytest.mark.slow
async def test_processes_that_upgrade_a_released_database_at_once_lose_nothing(
    where, connect, monkeypatch
):
    await lay_out_as_released(where, connect, monkeypatch)
    body = """
        store = store_at(where)
        print("ready")
        input()
        await asyncio.gather(store.runs(), store.put("ada", "notes", str(os.getpid()), ""))
    """
    with ExitStack() as stack:
        processes = [stack.enter_context(child(body, where)) for _ in range(3)]
        for step in ("hear", "tell", "finish"):
            for process in processes:
                getattr(process, step)()
    store, (runs, records) = connect(where), released_rows()
    assert len(await store.items("ada", "notes")) == 3
    assert await ids(store) == [row[1] for row in reversed(runs)]
    for number, run_id, thread, *_ in runs:
        assert await store.read(run_id) == [text for run, _, text in records if run == number]
        assert run_id in await ids(store, thread=thread)


async def test_sqlite_does_no_more_work_for_one_user_as_others_arrive(
    tmp_path, connect, monkeypatch
):
    steps, real = [], sqlite3.connect

    def counting(*args, **kwargs):
        db = real(*args, **kwargs)
        db.set_progress_handler(lambda: steps.append(1), 1)
        return db

    async def work():
        monkeypatch.setattr(sqlite3, "connect", counting)
        store = connect(tmp_path / "runs.db")
        await store.runs(limit=0)
        monkeypatch.undo()
        steps.clear()
        for user in ("ada", None):
            await store.runs(thread="main", user=user, limit=1)
            await store.runs(thread="main", user=user, status="paused")
            await store.count("main", user)
            await store.items(user, "notes")
            await store.items(user, "notes", ["a"])
        await store.runs(user="ada", status="paused")
        await store.threads(user="ada", agent="agent")
        return len(steps)

    async def arrive(user):
        await add(writer, str(user), user, status="paused")
        await writer.put(user, "notes", "a", "1")

    writer = connect(tmp_path / "runs.db")
    await asyncio.gather(*map(arrive, ["ada", None, "bob"]))
    before = await work()
    await asyncio.gather(*(arrive(f"user {n}") for n in range(300)))
    assert 0 < await work() < before * 1.1
