import asyncio
import os
import shutil
import sqlite3
import subprocess
import threading
from contextlib import closing, contextmanager

import pytest
from support.stores import child, ids, info, save, take

from ponder.core.errors import LeaseLost, StoreError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def size_after(steps, path):
    """Of everything on disk, once a process that never closed its store has ended."""
    body = f"""
        store, run = store_at(where), info("0123456789abcdef" * 2)
        lease = await take(store)
        for step in range({steps}):
            await lease.append(run, 4 * step, ["1" * n for n in (380, 150, 70, 1150)], sync=False)
        await store.runs()
    """
    with child(body, path) as writer:
        writer.finish()
    assert list(path.parent.iterdir()) == [path]
    return path.stat().st_size


@pytest.mark.slow
def test_the_file_is_small_and_grows_in_step(tmp_path):
    small = size_after(200, tmp_path / "small/runs.db")
    assert small < 500_000
    assert size_after(2000, tmp_path / "large/runs.db") < 10 * small


def count_flushes(body, path):
    trace = path.with_name("trace")
    strace = ["strace", "-f", "-e", "trace=fsync,fdatasync", "-o", trace]
    if not shutil.which("strace") or subprocess.run([*strace, "true"]).returncode:
        pytest.skip("strace is not available")
    with child(body, path, under=strace) as writer:
        writer.finish()
    return trace.read_text().count("sync(")


@pytest.mark.slow
def test_the_disk_is_flushed_when_asked_even_for_a_record_sent_again(tmp_path):
    body = """
        lease, run = await take(store_at(where)), info()
        for seq in range(20):
            await lease.append(run, seq, ["1"], sync=False)
            await lease.append(run, seq, ["1"], sync={})
    """
    never = count_flushes(body.format(False), tmp_path / "never.db")
    assert never < 20
    assert count_flushes(body.format(True), tmp_path / "asked.db") == never + 20


def test_concurrent_appends_share_their_flushes(path):
    body = """
        store = store_at(where)
        leases = {str(n): await take(store, f"run:{n}") for n in range(100)}
        await asyncio.gather(*(v.append(info(k), 0, ["1"], sync=True) for k, v in leases.items()))
    """
    assert count_flushes(body, path) < 60


async def test_a_full_disk_is_an_error_and_the_same_process_goes_on_afterwards(path, connect):
    body = """
        import resource
        store = store_at(where, lease_seconds=600)
        lease = await take(store)
        await lease.append(info(), 0, ["0"], sync=True)
        _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, hard))
        try:
            await lease.append(info(), 1, ["1", "2"], sync=True)
        except StoreError as error:
            print(type(error).__name__, where in str(error))
        await lease.release()
        resource.setrlimit(resource.RLIMIT_FSIZE, (hard, hard))
        import sqlite3
        other = sqlite3.connect(where)
        print(*other.execute("SELECT name FROM ponder_leases").fetchone(), *await store.read("r"))
        other.close()
        await (await take(store)).append(info(), 1, ["1", "2"], sync=True)
    """
    with child(body, path) as writer:
        assert writer.finish() == ["StoreError", "True", "run:r", "0"]
    assert await connect(path).read("r") == ["0", "1", "2"]


async def test_a_locked_file_holds_up_neither_the_event_loop_nor_reading(path, connect):
    store = connect(path)
    await save(store, info("first"))
    with locked(path):
        saving = asyncio.create_task(save(store, info("second")))
        await asyncio.sleep(1.2)
        assert await ids(store) == ["first"]
        assert not saving.done()
    await saving
    assert await ids(store) == ["second", "first"]


async def test_a_file_that_stays_locked_is_an_error(path, connect):
    store = connect(path, retry_seconds=0)
    await save(store, info())
    with locked(path), pytest.raises(StoreError, match="locked"):
        await store.delete("r")
    await store.delete("r")


async def test_another_kind_of_file_is_refused_and_left_alone(path, connect):
    path.write_text("name,salary\n" * 100)
    with pytest.raises(StoreError, match=r"runs\.db is not a SQLite database"):
        await take(connect(path))
    assert path.read_text() == "name,salary\n" * 100
    assert list(path.parent.iterdir()) == [path]


async def test_a_path_that_cannot_be_a_file_is_named_in_the_error(path, connect):
    path.touch()
    for impossible in (path.parent, path / "below.db"):
        with pytest.raises(StoreError, match=impossible.name):
            await connect(impossible).runs()


async def test_nothing_is_written_to_a_file_that_was_removed(path, connect):
    store = connect(path)
    await save(store, info("old"))
    assert await ids(store) == ["old"]
    path.unlink()
    await save(store, info("new"))
    assert await ids(store) == await ids(connect(path)) == ["new"]


async def test_an_idle_store_lets_go_of_its_threads_and_its_log(path, connect, monkeypatch):
    monkeypatch.setattr("ponder.stores.session.IDLE_SECONDS", 0.1)
    before, store = set(threading.enumerate()), connect(path)
    await save(store, info())
    await store.runs()
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()
    assert list(path.parent.iterdir()) == [path]
    assert await ids(store) == ["r"]


async def test_only_its_owner_can_read_a_new_store(tmp_path, connect):
    tmp_path.chmod(0o755)
    (tmp_path / "link.db").symlink_to(tmp_path / "target.db")
    usual = os.umask(0)
    try:
        for path in (tmp_path / "new/folders/runs.db", tmp_path / "link.db"):
            await save(connect(path), info())
    finally:
        os.umask(usual)
    modes = {each.name: each.stat().st_mode & 0o777 for each in [tmp_path, *tmp_path.rglob("*")]}
    assert {"runs.db-wal", "runs.db-shm", "target.db", "folders"} <= modes.keys()
    assert {name: mode for name, mode in modes.items() if mode & 0o077} == {tmp_path.name: 0o755}


async def test_a_file_that_its_owner_has_shared_stays_shared(path, connect):
    path.touch()
    path.chmod(0o660)
    await save(connect(path), info())
    assert path.stat().st_mode & 0o777 == 0o660


async def test_a_deleted_runs_text_is_not_left_in_the_file(path, connect):
    store = connect(path)
    await save(store, info(), ['"4111 1111"' * 2000])
    await store.close()
    await store.delete("r")
    await store.close()
    assert b"4111" not in path.read_bytes()


async def test_an_append_in_mid_run_waits_for_a_lock_off_the_event_loop(path, connect):
    store = connect(path)
    lease = await take(store)
    await lease.append(info(), 0, ["0"], sync=False)
    with locked(path):
        appending = asyncio.create_task(lease.append(info(), 1, ["1"], sync=False))
        await asyncio.sleep(0.05)
        assert not appending.done()
    await appending
    await lease.release()
    assert await store.read("r") == ["0", "1"]


async def test_a_lone_writer_in_mid_run_is_fenced_out(path, connect):
    store = connect(path)
    lease = await take(store)
    await lease.append(info(), 0, ["0"], sync=False)
    with closing(sqlite3.connect(path)) as other, other:
        other.execute("UPDATE ponder_leases SET token = 'usurper'")
    with pytest.raises(LeaseLost):
        await lease.append(info(), 1, ["1"], sync=False)
    await lease.release()
    assert await store.read("r") == ["0"]


async def test_the_log_stays_small_in_a_run_that_never_asks_for_a_flush(path, connect):
    lease, run = await take(connect(path)), info()
    for seq in range(3000):
        await lease.append(run, seq, ["1"], sync=False)
    assert path.with_name("runs.db-wal").stat().st_size < 8_000_000
    await lease.release()
