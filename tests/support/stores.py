"""Aids for the store tests, and the child processes that they start."""

import asyncio
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

from ponder.core.errors import Busy
from ponder.core.store import RunInfo, lease_name
from ponder.stores import PostgresStore, SQLiteStore


def store_at(where, **options):
    kind = PostgresStore if where.startswith("postgresql:") else SQLiteStore
    return kind(where, **options)


def info(run_id="r", thread=None, status="ok", age=0.0):
    when = time.time() - age
    return RunInfo(run_id, thread, "agent", "task", status, when, when)


async def take(store, name="run:r"):
    return await store.lease(name, lambda: None)


async def take_when_free(store, name="run:r"):
    async with asyncio.timeout(30):
        while True:
            try:
                return await take(store, name)
            except Busy:
                await asyncio.sleep(0.02)


async def save(store, run, records=("1",)):
    lease = await take(store, lease_name(run.run_id, run.thread))
    try:
        await lease.append(run, 0, records, sync=False)
    finally:
        await lease.release()


async def ids(store, **filters):
    return [run.run_id for run in await store.runs(**filters)]


_SCRIPT = """
import asyncio, os, signal, sys, threading, time
sys.path.insert(0, {tests!r})
from ponder.core.errors import *
from support.stores import *
where = sys.argv[1]
async def main():
{body}
asyncio.run(main())
"""


class Child(subprocess.Popen):
    def hear(self):
        return self.stdout.readline().strip()

    def tell(self):
        self.stdin.write("\n")
        self.stdin.flush()

    def finish(self):
        """The words that it went on to print. It must end well, and without a warning."""
        self.stdin.close()
        said, complaints = self.stdout.read(), self.stderr.read()
        assert (self.wait(), complaints) == (0, "")
        return said.split()


@contextmanager
def child(body, where, under=()):
    """A process that runs `body` as a coroutine, with `where` and this module's names."""
    body = textwrap.indent(textwrap.dedent(body), "    ")
    script = _SCRIPT.format(tests=str(Path(__file__).parents[1]), body=body)
    warnings = ["-W", "error", "-W", "ignore:This process:DeprecationWarning"]  # about fork
    command = [*under, sys.executable, "-u", *warnings, "-c", script, str(where)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with Child(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()
