"""What is left in a database's files, read byte by byte."""

import asyncio
import hashlib
import random
import re
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
from support.stores import child, ids, info, take

from ponder.core.errors import StoreError, UsageError
from ponder.core.store import lease_name
from ponder.stores import PostgresStore, delete, prune


@contextmanager
def connection(where):
    if where.startswith("postgresql:"):
        import psycopg

        opened = psycopg.connect(where, autocommit=True)
    else:
        opened = sqlite3.connect(where, isolation_level=None)
    with closing(opened):
        yield opened


def files(where):
    if not where.startswith("postgresql:"):
        return list(Path(where).parent.iterdir())
    with connection(where) as db:
        db.execute("CHECKPOINT")
        [folder] = db.execute(
            """SELECT current_setting('data_directory') || '/base/' || oid
            FROM pg_database WHERE datname = current_database()"""
        ).fetchone()
    return list(Path(folder).iterdir())


def traces(where, user):
    """The kinds of a user's text that are on disk."""
    # In another process, as closing a SQLite file here would drop this one's locks on it.
    script = "import sys\nfor p in sys.argv[1:]: sys.stdout.buffer.write(open(p, 'rb').read())"
    data = subprocess.check_output([sys.executable, "-S", "-c", script, *files(where)])
    return {kind.decode() for kind in re.findall(rb"<%b ([a-z]+)>" % user.encode(), data)}


KINDS = {"name", "id", "thread", "task", "text", "long", "space", "key", "value"}


async def write(store, user, n=0, size=1):
    run = info(f"<{user} id>{n}", f"<{user} thread>{n % 7}", age=100)
    run = replace(run, user=f"<{user} name>", task=f"<{user} task>" * (1 + size % 5))
    records = [f'"{f"<{user} text>" * size}"']
    if n < 20:  # too varied to be compressed, so it gets overflow or TOAST pages
        noise = hashlib.shake_128(b"%d" % n).digest(9000).hex()
        records.append(f'"{noise[:9000]}<{user} long>{noise[9000:]}"')
    lease = await take(store, lease_name(run.run_id, run.thread, run.user))
    await lease.append(run, 0, records, sync=False)
    await lease.release()
    await store.put(run.user, f"<{user} space>", f"<{user} key>{n % 30}", f"<{user} value>" * size)
    return run


async def test_an_erased_user_is_in_no_file_while_others_have_it_open(where, connect):
    store, other = connect(where), connect(where)
    await write(store, "ada")
    await write(other, "bob")
    await take(other, lease_name("", "<ada thread>9", "<ada name>"))
    with connection(where) as db:
        db.execute("ANALYZE")
        assert traces(where, "ada") == KINDS
        await store.erase("<ada name>")
        assert traces(where, "ada") == set()
    assert traces(where, "bob") == KINDS
    assert await ids(other) == ["<bob id>0"]


@pytest.mark.slow
async def test_no_copy_stays_in_pages_that_were_split_merged_or_sampled(where, connect):
    store, dice = connect(where), random.Random(1)
    users = [f"u{n}" for n in range(12)]

    async def converse(user):
        for n in range(150):
            await write(store, user, n, dice.randrange(1, 60))

    await asyncio.gather(*map(converse, users))
    with connection(where) as db:
        db.execute("ANALYZE")
    await prune(store, timedelta(0), user="<u0 name>")
    for user in users[:-1]:
        await store.erase(f"<{user} name>")
        assert traces(where, user) == set()
    assert len(await store.runs()) == 150


async def test_the_leases_of_a_dead_process_are_erased_too(where, connect):
    body = """
        store = store_at(where)
        await take(store, lease_name("<ada id>", None))
        await take(store, lease_name("", "<ada thread>", "<ada name>"))
        os._exit(0)
    """
    with child(body, where) as process:
        process.finish()
    assert traces(where, "ada") == {"id", "thread", "name"}
    await connect(where).erase("<ada name>")
    assert traces(where, "ada") == set()


@pytest.mark.slow
async def test_another_process_writes_on_while_users_are_erased(where, connect):
    body = """
        store, seq = store_at(where), 0
        lease, stop = await take(store), asyncio.ensure_future(asyncio.to_thread(input))
        print("ready")
        while not stop.done():
            await lease.append(info(), seq, ["1"], sync=False)
            seq += 1
            assert len(await store.read("r")) == seq
        print(seq)
    """
    store, users = connect(where), ["ada", "bob", "cy"]
    with child(body, where) as writer:
        writer.hear()
        for user in users:
            await write(store, user)
        await asyncio.gather(*(store.erase(f"<{user} name>") for user in users))
        writer.tell()
        [written] = writer.finish()
    assert len(await store.read("r")) == int(written)
    assert [traces(where, user) for user in users] == [set()] * 3


@pytest.mark.parametrize("reads", ["ponder_runs", "ponder_migrations"])
async def test_a_reader_that_never_ends_is_reported_and_the_call_can_be_repeated(
    where, connect, reads
):
    store = connect(where, retry_seconds=0.2)
    await write(store, "ada")
    with connection(where) as reader:
        snapshot = " ISOLATION LEVEL REPEATABLE READ" * where.startswith("postgresql:")
        reader.execute("BEGIN" + snapshot)
        reader.execute(f"SELECT * FROM {reads}").fetchall()
        with pytest.raises(StoreError, match=r"may still be in its files.*Repeat the call"):
            await store.erase("<ada name>")
        await write(store, "bob")
        assert await ids(store) == ["<bob id>0"]
        assert traces(where, "ada")
        reader.execute("COMMIT")
        await connect(where).erase("<ada name>")
        assert traces(where, "ada") == set()


@pytest.mark.parametrize("where", ["postgres"], indirect=True)
async def test_a_table_too_large_to_lock_is_named_with_the_cure(where, connect, caplog):
    store = connect(where, rewrite_bytes=0)
    await write(store, "bob")
    await write(store, "ada")
    await write(store, "cy")
    await store.erase("<ada name>")
    assert await store.runs(user="<ada name>") == []
    with connection(where) as db:
        db.execute("VACUUM")
        assert traces(where, "ada")
        for cure in re.findall(r"VACUUM FULL \w+", caplog.text):
            db.execute(cure)
    assert traces(where, "ada") == set()
    with pytest.raises(UsageError, match="rewrite_bytes"):
        PostgresStore(where, rewrite_bytes=-1)


@pytest.mark.parametrize("where", ["postgres"], indirect=True)
async def test_the_manuals_way_to_clear_the_servers_log_works(where, connect):
    def is_logged():
        [folder] = db.execute("SHOW data_directory").fetchone()
        segments = Path(folder, "pg_wal").glob("0*")
        return any(b"<eve text>" in segment.read_bytes() for segment in segments)

    store = connect(where)
    await write(store, "eve")
    await store.erase("<eve name>")
    with connection(where) as db:
        assert is_logged()
        db.execute("ALTER SYSTEM SET wal_recycle = off")
        db.execute("SELECT pg_reload_conf()")
        await asyncio.sleep(0.2)  # the checkpointer reads its settings in its own time
        db.execute("SELECT pg_switch_wal()")
        db.execute("CHECKPOINT")
        assert not is_logged()


@pytest.mark.parametrize("where", ["postgres"], indirect=True)
async def test_a_role_that_does_not_own_the_tables_still_erases(where, connect, caplog, server):
    await write(connect(where), "ada")
    with connection(where) as db:
        db.execute(f"CREATE ROLE clerk LOGIN PASSWORD '{server.password}'")
        db.execute("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO clerk")
    store = connect(where.replace("//postgres:", "//clerk:"))
    await store.erase("<ada name>")
    assert await store.runs() == []
    assert "ponder_records, which belongs to another role" in caplog.text


@pytest.mark.parametrize("where", ["sqlite"], indirect=True)
async def test_sqlites_index_samples_are_erased(where, connect):
    store = connect(where)
    await write(store, "ada")
    with connection(where) as db:  # only some builds gather them, but any can meet such a file
        db.executescript(
            """PRAGMA writable_schema = ON;
            CREATE TABLE sqlite_stat4 (tbl, idx, neq, nlt, ndlt, sample);
            INSERT INTO sqlite_stat4
            VALUES ('ponder_runs', 'ponder_runs_user', 1, 0, 0, '<ada name>')"""
        )
    await store.erase("<ada name>")
    assert traces(where, "ada") == set()


@pytest.mark.parametrize("where", ["sqlite"], indirect=True)
async def test_a_deleted_run_leaves_sqlites_log_once_its_readers_have_ended(where, connect):
    store = connect(where)
    run = await write(store, "ada")
    with connection(where) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM ponder_runs").fetchall()
        await delete(store, run.run_id)
        assert "text" in traces(where, "ada")
        reader.execute("COMMIT")
        async with asyncio.timeout(30):
            while traces(where, "ada") & {"id", "task", "text", "long"}:
                await asyncio.sleep(0.1)


@pytest.mark.parametrize("where", ["sqlite"], indirect=True)
async def test_a_program_that_prunes_and_exits_clears_sqlites_log(where, connect):
    store = connect(where)
    await write(store, "ada", 0)
    await write(store, "ada", 7)
    body = """
        from datetime import timedelta
        from ponder.stores import prune
        await prune(store_at(where), timedelta(0))
    """
    with child(body, where) as process:
        process.finish()
    assert Path(f"{where}-wal").stat().st_size == 0
    assert await ids(store) == ["<ada id>7"]
