"""Both databases, shared by real processes that race, die, freeze and fork."""

import asyncio
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing

import psycopg
import pytest
from support.stores import child, ids, info, save, take, take_when_free

from ponder.core.errors import Busy, LeaseLost, NewerFormat, StoreError

pytestmark = pytest.mark.slow

HOLD = """
    lease = await take(store_at(where, lease_seconds={seconds}))
    await lease.append(info(), 0, ["1"], sync=False)
    print("holding")
    input()
"""


def sql(where, statement):
    if where.startswith("postgresql:"):
        connection = psycopg.connect(where, autocommit=True)
    else:
        connection = sqlite3.connect(where, isolation_level=None)
    with closing(connection):
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def disguise_holder(where, field, value):
    [(process,)] = sql(where, "SELECT process FROM ponder_leases")
    parts = json.loads(process)
    parts[["place", "pid", "started"].index(field)] = value
    sql(where, f"UPDATE ponder_leases SET process = '{json.dumps(parts)}'")


async def test_eight_processes_create_the_store_at_once_and_take_turns(where, connect):
    body = """
        store = store_at(where)
        print("ready")
        input()
        for _ in range(10):
            lease = await take_when_free(store)
            seen = await store.read("r")
            await lease.append(info(), len(seen), [f"[{len(seen)},{os.getpid()}]"], sync=False)
            await lease.release()
    """
    with ExitStack() as stack:
        children = [stack.enter_context(child(body, where)) for _ in range(8)]
        assert [process.hear() for process in children] == ["ready"] * 8
        for process in children:
            process.tell()
        for process in children:
            process.finish()
    assert [json.loads(record)[0] for record in await connect(where).read("r")] == [*range(80)]


@pytest.mark.parametrize("reaped", [True, False], ids=["gone", "zombie"])
async def test_a_killed_holder_leaves_its_records_and_no_lease(where, connect, reaped):
    store = connect(where)
    with child(HOLD.format(seconds=600), where) as holder:
        assert holder.hear() == "holding"
        with pytest.raises(Busy):
            await take(store)
        holder.kill()
        if reaped:
            holder.wait()
        else:
            os.waitid(os.P_PID, holder.pid, os.WEXITED | os.WNOWAIT)
        await (await take(store)).release()
    assert await store.read("r") == ["1"]


async def test_a_kill_in_mid_stream_keeps_every_acknowledged_append_whole(where, connect):
    body = """
        lease = await take(store_at(where))
        for seq in range(0, 10**6, 3):
            await lease.append(info(), seq, [str(seq + n) for n in range(3)], sync=False)
            print(seq + 3)
    """
    with child(body, where) as writer:
        heard = [writer.hear() for _ in range(50)]
        writer.kill()
        acknowledged = int((heard + writer.stdout.read().split())[-1])
    records = await connect(where).read("r")
    assert len(records) in (acknowledged, acknowledged + 3)
    assert records == [str(n) for n in range(len(records))]


async def test_a_reused_pid_is_not_taken_for_the_holder(where, connect):
    with child(HOLD.format(seconds=600), where) as holder:
        assert holder.hear() == "holding"
    disguise_holder(where, "pid", os.getpid())
    await (await take(connect(where))).release()


async def test_a_lease_from_another_machine_has_to_expire(where, connect):
    store = connect(where)
    with child(HOLD.format(seconds=600), where) as holder:
        assert holder.hear() == "holding"
    disguise_holder(where, "place", "elsewhere")
    with pytest.raises(Busy):
        await take(store)
    sql(where, "UPDATE ponder_leases SET expires = expires - 601")
    await (await take(store)).release()


async def test_a_holder_in_a_container_with_this_host_name_is_not_taken_for_dead(tmp_path, connect):
    container = ["unshare", "--pid", "--kill-child", "--mount-proc", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*container, "true"]).returncode:
        pytest.skip("this machine does not allow a new pid namespace")
    with child(HOLD.format(seconds=600), tmp_path / "runs.db", under=container) as holder:
        assert holder.hear() == "holding"
        with pytest.raises(Busy):
            await take(connect(tmp_path / "runs.db"))


async def test_a_lease_is_renewed_while_the_event_loop_is_blocked(where, connect):
    store = connect(where, lease_seconds=1)
    lease = await take(store)
    await store.close()
    time.sleep(1.5)
    lease.check()
    with pytest.raises(Busy):
        await take(connect(where))
    await lease.release()


@pytest.mark.parametrize("first", ["check", "append"])
async def test_a_thawed_writer_can_neither_append_nor_pass_a_check(where, connect, first):
    body = f"""
        lease = await take(store_at(where, lease_seconds=1))
        os.kill(os.getpid(), signal.SIGSTOP)
        async def check():
            lease.check()
        async def append():
            await lease.append(info(), 0, ["1"], sync=True)
        for attempt in [{first}, check, append]:
            try:
                await attempt()
            except LeaseLost:
                print("refused")
        await lease.release()
    """
    store = connect(where)
    with child(body, where) as frozen:
        os.waitid(os.P_PID, frozen.pid, os.WSTOPPED)
        lease = await take_when_free(store)
        frozen.send_signal(signal.SIGCONT)
        assert frozen.finish() == ["refused"] * 3
    await lease.append(info(), 0, ["2"], sync=False)
    await lease.release()
    assert await store.read("r") == ["2"]


async def test_the_database_fences_out_a_writer_who_has_not_noticed(where, connect):
    store = connect(where)
    leases = [await take(store, f"run:{n}") for n in range(5)]
    sql(where, "UPDATE ponder_leases SET token = 'usurper', process = '' WHERE name = 'run:2'")
    appends = (lease.append(info(str(n)), 0, ["1"], sync=False) for n, lease in enumerate(leases))
    errors = await asyncio.gather(*appends, return_exceptions=True)
    assert isinstance(errors.pop(2), LeaseLost)
    assert errors == [None] * 4
    assert await ids(store) == ["4", "3", "1", "0"]
    with pytest.raises(LeaseLost):  # noqa: PT012
        for _ in range(200):  # far short of the lease's term
            leases[2].check()
            await asyncio.sleep(0.05)
    for lease in leases:
        await lease.release()


async def test_a_cancelled_taker_does_not_hold_up_other_processes(where, connect):
    store = connect(where)
    taking = asyncio.create_task(take(store))
    await asyncio.sleep(0)
    taking.cancel()
    await asyncio.wait([taking])
    await store.close()
    assert sql(where, "SELECT * FROM ponder_leases") == []


async def test_a_cancel_request_crosses_processes(where, connect):
    body = """
        asked = threading.Event()
        await store_at(where).lease("run:r", asked.set)
        print("holding")
        print(asked.wait(10))
    """
    with child(body, where) as holder:
        assert holder.hear() == "holding"
        await connect(where).request_cancel("run:r")
        assert holder.finish() == ["True"]


async def test_a_forked_child_uses_the_store_but_not_the_parents_leases(where, connect):
    body = """
        store = store_at(where)
        lease = await take(store)
        await lease.append(info(), 0, ["1"], sync=False)
        await store.runs()
        (wake, woken) = os.pipe()

        async def forked():
            for refused in (lease.append(info(), 1, ["9"], sync=False), take(store)):
                try:
                    await refused
                except StoreError as error:
                    print(type(error).__name__)
            await lease.release()
            await save(store, info("before"))
            print("saved")
            os.read(wake, 1)
            await save(store, info("after"))

        if (pid := os.fork()) == 0:
            thread = threading.Thread(target=asyncio.run, args=[forked()])
            thread.start()
            thread.join()
            os._exit(0)
        input()
        await lease.append(info(), 1, ["2"], sync=False)
        await lease.release()
        await store.close()  # which must not take the log from under the child
        os.write(woken, b".")
        os.waitpid(pid, 0)
    """
    with child(body, where) as parent:
        assert [parent.hear() for _ in range(3)] == ["LeaseLost", "Busy", "saved"]
        parent.tell()
        parent.finish()
    store = connect(where)
    assert await ids(store) == ["after", "before", "r"]
    assert await store.read("r") == ["1", "2"]


async def test_newer_tables_are_refused_and_left_alone(where, connect):
    await save(connect(where), info())
    sql(where, "INSERT INTO ponder_migrations VALUES (99)")
    store = connect(where)
    for call in (store.runs, lambda: take(store)):
        with pytest.raises(NewerFormat, match=r"version 99 .* Upgrade Ponder"):
            await call()


async def test_later_migrations_run_once_in_order_and_all_or_nothing(where, connect, monkeypatch):
    from ponder.stores.migrations import MIGRATIONS

    def add(*statements):
        steps = [lambda db, statement=s: db.execute(statement) for s in statements]
        monkeypatch.setattr("ponder.stores.migrations.MIGRATIONS", [*MIGRATIONS, *steps])

    await save(connect(where), info())
    add("CREATE TABLE extra (n INTEGER)", "nonsense")
    with pytest.raises(StoreError, match="syntax"):
        await connect(where).runs()
    add("CREATE TABLE extra (n INTEGER)", "INSERT INTO extra VALUES (1)")
    assert await ids(connect(where)) == await ids(connect(where)) == ["r"]
    assert sql(where, "SELECT n FROM extra") == [(1,)]


async def test_it_lives_beside_a_users_own_tables(where, connect):
    sql(where, "CREATE TABLE runs AS SELECT 7 AS n")
    await save(connect(where), info())
    assert sql(where, "SELECT n FROM runs") == [(7,)]
