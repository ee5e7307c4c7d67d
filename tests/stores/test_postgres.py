import asyncio
import os
import signal
import traceback

import psycopg
import pytest
from support.stores import child, ids, info, save, take, take_when_free

from ponder.core.errors import Busy, StoreError


@pytest.fixture
def url(server):
    return server.new_database()


@pytest.mark.parametrize("mode", ["fast", "immediate"], ids=["shutdown", "crash"])
async def test_a_writer_rides_out_a_restart(server, url, connect, mode):
    store = connect(url)
    lease = await take(store)
    await lease.append(info(), 0, ["0"], sync=False)
    restart = asyncio.create_task(asyncio.to_thread(server.restart, mode))
    count = 1
    while not restart.done() or count < 10:
        await lease.append(info(), count, [str(count)], sync=False)
        count += 1
    await restart
    assert await store.read("r") == [str(n) for n in range(count)]
    with pytest.raises(Busy):
        await take(connect(url))
    await lease.release()


async def test_a_long_outage_is_an_error_and_the_run_goes_on_afterwards(server, url, connect):
    store = connect(url, retry_seconds=0.3, lease_seconds=600)
    lease = await take(store)
    await lease.append(info(), 0, ["0"], sync=False)
    server.stop()
    try:
        with pytest.raises(StoreError, match=f"127.0.0.1:{server.port}") as caught:
            await lease.append(info(), 1, ["1"], sync=False)
        await lease.release()
    finally:
        server.start()
    assert server.password not in "".join(traceback.format_exception(caught.value))
    await save(store, info(), ["0", "1"])
    assert await store.read("r") == ["0", "1"]


async def test_a_server_that_hangs_is_an_error(url, connect):
    store = connect(url, retry_seconds=0)
    await store.runs()
    with psycopg.connect(url) as other:
        [(backend,)] = other.execute(
            """SELECT pid FROM pg_stat_activity
            WHERE application_name = 'ponder' AND datname = current_database()"""
        )
    os.kill(backend, signal.SIGSTOP)
    try:
        with pytest.raises(StoreError, match="did not answer"):
            await store.runs()
        assert await store.runs() == []
    finally:
        os.kill(backend, signal.SIGCONT)


async def test_a_wrong_password_is_named_but_not_shown(server, url, connect):
    store = connect(url.replace(server.password, "hunter2"), retry_seconds=600)
    with pytest.raises(StoreError, match="password authentication failed") as caught:
        await take(store)
    assert "hunter2" not in repr(store) + "".join(traceback.format_exception(caught.value))


async def test_a_writer_frozen_in_mid_transaction_blocks_nobody_for_long(url, connect):
    body = """
        import psycopg
        lease = await take(store_at(where, lease_seconds=1))
        execute = psycopg.ClientCursor.execute
        def freeze_before_commit(cursor, sql):
            if sql == "COMMIT":
                psycopg.ClientCursor.execute = execute
                signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)
            return execute(cursor, sql)
        psycopg.ClientCursor.execute = freeze_before_commit
        try:
            await lease.append(info(), 0, ["1"], sync=True)
        except LeaseLost:
            print("refused")
    """
    store = connect(url)
    with child(body, url) as frozen:
        os.waitid(os.P_PID, frozen.pid, os.WSTOPPED)
        lease = await take_when_free(store)
        await lease.append(info(), 0, ["2"], sync=True)
        frozen.send_signal(signal.SIGCONT)
        assert frozen.finish() == ["refused"]
    await lease.release()
    assert await store.read("r") == ["2"]


@pytest.mark.parametrize("skew", [-86400, 86400])
async def test_a_clients_clock_has_no_say_in_expiry(url, connect, skew):
    body = f"""
        true_time = time.time
        time.time = lambda: true_time() + {skew}
        store = store_at(where)
        await take(store)
        try:
            await take(store, "run:theirs")
        except Busy:
            print("busy")
        input()
    """
    store = connect(url)
    lease = await take(store, "run:theirs")
    with child(body, url) as skewed:
        assert skewed.hear() == "busy"
        with pytest.raises(Busy):
            await take(store)
    await lease.release()


async def test_text_that_the_database_cannot_hold_is_refused_whole(server, connect):
    store = connect(server.new_database("TEMPLATE template0 ENCODING 'LATIN1'"))
    with pytest.raises(StoreError, match="LATIN1"):
        await save(store, info(), ['"é"', '"😀"'])
    with pytest.raises(StoreError, match="index row"):
        await save(store, info(os.urandom(4000).hex()))
    assert await ids(store) == []
