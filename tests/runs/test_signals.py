"""The system may give a process's signal to any of its threads."""

import asyncio
import signal
import threading

import pytest

from ponder import Agent
from ponder.testing import ScriptedModel


def test_a_signal_on_another_thread_interrupts_a_blocking_run():
    finished = []

    async def engine(run):
        await asyncio.sleep(0.2)  # until the caller waits
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
        await asyncio.sleep(30)
        finished.append(True)

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            Agent(ScriptedModel([]), engine=engine).run_sync("Wait")
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert finished == []
