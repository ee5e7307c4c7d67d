"""`ponder worker` processes: killed, frozen, drained, and left without their servers."""

import asyncio
import itertools
import os
import signal
import subprocess
import sys
from collections import Counter
from uuid import uuid4

import pytest
from support.temporal import temporal_server
from workers import warehouse
from workers.warehouse import ACTIONS, Ledger

from ponder import AgentFinished, Approve, Respond, Retry
from ponder.workers import Client

DONE = " ".join(ACTIONS)


class Fleet:
    """Worker processes on one task queue. A later option replaces an earlier one."""

    def __init__(self, folder, temporal, url):
        self.task_queue = uuid4().hex
        self.processes = {}
        self._folder, self._temporal = folder, temporal
        self._environment = os.environ | {"PONDER_STORE": url}

    def start(self, *options):
        command = [sys.executable, "-m", "ponder", "worker", f"--agent={warehouse.__file__}"]
        command += [f"--deps={warehouse.__file__}:Ledger", f"--temporal={self._temporal.address}"]
        command += [f"--task-queue={self.task_queue}", *options]
        with (self._folder / "log").open("a") as log:
            process = subprocess.Popen(command, cwd=self._folder, env=self._environment, stderr=log)
        self.processes[process.pid] = process
        return process

    def kill(self, pid):
        process = self.processes.pop(pid)
        process.kill()
        return process.wait()

    def kill_all(self):
        for pid in list(self.processes):
            self.kill(pid)

    def log(self):
        return (self._folder / "log").read_text()


@pytest.fixture
def fleet(tmp_path, temporal, url):
    fleet = Fleet(tmp_path, temporal, url)
    yield fleet
    fleet.kill_all()
    print(fleet.log())


@pytest.fixture
def client(fleet, temporal, store):
    agent = warehouse.agent.replace(store=store)
    return Client(agent, temporal.address, task_queue=fleet.task_queue)


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path)


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.01)


def effects_of(*orders):
    return Counter(f"{action} {order}" for order in orders for action in ACTIONS)


def endings(outcome):
    return [event.stop_reason for event in outcome.trace if isinstance(event, AgentFinished)]


@pytest.mark.timeout(600)
async def test_200_runs_outlive_their_workers_and_do_nothing_twice(fleet, client, ledger, capsys):
    orders, seen = [str(number) for number in range(200)], Counter()

    def answer(pause):
        """As a person would, who looks up whether a call in doubt took effect."""
        if pause.kind == "approval":
            return Approve()
        assert pause.kind == "unknown_outcome"
        happened = "{action} {order}".format(**pause.arguments) in ledger.effects()
        seen["unknown and done" if happened else "unknown and not done"] += 1
        return Respond(pause.arguments["action"]) if happened else Retry()

    async def see_through(order):
        await client.submit(order, run_id=order, thread=order if int(order) % 3 else None)
        while (outcome := await client.outcome(order)).status == "paused":
            await client.resume(order, {pause.id: answer(pause) for pause in outcome.pauses})
        return outcome

    async def kill_throughout():
        """Going by progress, not by the clock, a slow machine sees as many kills as a fast one."""
        for mark in range(20, len(orders) * len(ACTIONS), 40):
            await until(lambda mark=mark: len(ledger.entries()) >= mark)
            latest = (pid for pid, _ in reversed(ledger.entries()))
            victim = next(
                pid for pid in itertools.chain(latest, fleet.processes) if pid in fleet.processes
            )
            assert fleet.kill(victim) == -signal.SIGKILL
            fleet.start("--concurrency=8")
            seen["kills"] += 1

    for _ in range(3):
        fleet.start("--concurrency=8")
    async with asyncio.TaskGroup() as group:
        group.create_task(kill_throughout())
        runs = [group.create_task(see_through(order)) for order in orders]

    assert [(run.result().status, run.result().output) for run in runs] == [("ok", DONE)] * 200
    assert Counter(ledger.effects()) == effects_of(*orders)
    assert len(await client.agent.store.runs(status="ok")) == 200
    assert seen["unknown and done"] + seen["unknown and not done"] > 0
    assert "Traceback" not in fleet.log()
    with capsys.disabled():
        print(dict(seen))


async def test_paused_runs_outlive_every_worker_and_both_servers(
    fleet, client, ledger, temporal, postgres
):
    fleet.start(), fleet.start(), fleet.start()
    await client.submit("10", run_id="approved")
    (pause,) = (await client.outcome("approved")).pauses
    await client.submit("later", run_id="asleep")
    await until(lambda: "Run asleep is paused" in fleet.log())
    fleet.kill_all()
    temporal.kill()
    postgres.restart("immediate")
    temporal.start()

    assert pause in await client.pending()
    await client.resume("approved", {pause.id: Approve()})
    fleet.start()
    for run_id in ("approved", "asleep"):
        assert (await client.outcome(run_id, past_pauses=True)).output == DONE
    assert Counter(ledger.effects()) == effects_of("10", "later")


async def test_a_worker_and_its_run_go_on_while_the_servers_restart(
    fleet, client, ledger, temporal, postgres
):
    worker = fleet.start()
    run_id = await client.submit("gated")
    await until(ledger.effects)
    temporal.kill()
    postgres.restart("immediate")
    ledger.gate.touch()
    assert (await client.outcome(run_id)).output == DONE
    temporal.start()
    assert (await client.outcome(await client.submit("1"))).output == DONE
    assert (worker.poll(), Counter(ledger.effects())) == (None, effects_of("gated", "1"))


async def test_runs_are_taken_up_again_when_temporal_has_lost_them(fleet, client, store):
    await client.submit("1", run_id="queued")
    with temporal_server() as empty:
        fleet.start(f"--temporal={empty.address}")
        anew = Client(client.agent, empty.address, task_queue=fleet.task_queue)
        await anew.resume("queued")
        assert (await anew.outcome("queued")).output == DONE


async def test_a_frozen_worker_is_replaced_and_does_nothing_when_it_thaws(fleet, client, ledger):
    short = f"--agent={warehouse.__file__}:with_short_leases"
    frozen = fleet.start(short)
    run_id = await client.submit("gated")
    await until(ledger.effects)
    frozen.send_signal(signal.SIGSTOP)
    ledger.gate.touch()
    fleet.start()
    (pause,) = (await client.outcome(run_id)).pauses
    assert pause.kind == "unknown_outcome"
    await client.resume(run_id, {pause.id: Respond("reserve")})
    assert (await client.outcome(run_id)).output == DONE

    records = await client.agent.store.read(run_id)
    frozen.send_signal(signal.SIGCONT)
    frozen.terminate()
    assert frozen.wait(120) == 0
    assert await client.agent.store.read(run_id) == records
    assert Counter(ledger.effects()) == effects_of("gated")


@pytest.mark.parametrize(("seconds", "ended"), [(100, [None]), (0, ["interrupted", None])])
async def test_sigterm_drains(fleet, client, ledger, seconds, ended):
    worker = fleet.start(f"--drain-seconds={seconds}")
    run_id = await client.submit("gated")
    await until(ledger.effects)
    worker.terminate()
    await until(lambda: "Draining" in fleet.log())
    await asyncio.sleep(1)
    ledger.gate.touch()
    assert worker.wait(120) == 0
    fleet.start()
    outcome = await client.outcome(run_id)
    assert (outcome.output, endings(outcome)) == (DONE, ended)
    assert Counter(ledger.effects()) == effects_of("gated")


async def test_a_second_signal_ends_a_drain(fleet, client, ledger):
    worker = fleet.start()
    await client.submit("gated")
    await until(ledger.effects)
    worker.send_signal(signal.SIGINT)
    await until(lambda: "Draining" in fleet.log())
    worker.terminate()
    assert worker.wait(120) == -signal.SIGTERM


@pytest.mark.parametrize(
    ("option", "named"),
    [
        ("--concurrency=0", "--concurrency takes"),
        ("--store=memory", "can't be in memory"),
        ("--namespace=unheard-of", "unheard-of"),
    ],
)
def test_a_wrong_setting_stops_the_worker_by_name(fleet, option, named):
    assert fleet.start(option).wait(120) != 0
    assert named in fleet.log()
    assert "Traceback" not in fleet.log()
