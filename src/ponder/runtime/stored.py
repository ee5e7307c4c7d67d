"""What can be done with a stored run without its agent: reading, listing and cancelling."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ponder.core.errors import Busy, UnknownRun
from ponder.core.outcome import Diagnostic, Outcome
from ponder.core.pauses import Pause
from ponder.core.prompts import Prompts
from ponder.core.store import RunInfo, Store, lease_name
from ponder.journal import views
from ponder.journal.history import load_history
from ponder.journal.log import Journal
from ponder.runtime import leases


async def inspect(store: Store, run_id: str) -> Outcome[Any]:
    """A stored run as it stands. Its results are plain data, since no agent gives them types."""
    journal, prompts = await Journal.load(store, run_id), Prompts()
    past = await load_history(store, journal, prompts)
    return views.outcome(journal, prompts, past.messages(prompts))


async def pending(store: Store, agent: str | None, thread: str | None) -> list[Pause]:
    """The open pauses of the matching runs, the oldest first."""
    found = []
    for info in reversed(await store.runs(agent=agent, thread=thread, status="paused")):
        with suppress(UnknownRun):  # deleted since it was listed
            found += views.open_pauses(await Journal.load(store, info.run_id))
    return found


async def cancel(store: Store, run_id: str, by: str | None) -> Outcome[Any]:
    """Stop a run, in whichever process it is, and decline what it waits for."""
    deadline = time.monotonic() + leases.LEASE_TERM
    while not await _try_to_cancel(store, await leases.find(store, run_id), by):
        if time.monotonic() > deadline:
            why = f"The run's writer did not stop within {leases.LEASE_TERM:g} seconds."
            late = Diagnostic("not_cancelled", "error", why, "Cancel it again.")
            outcome = await inspect(store, run_id)
            return replace(outcome, diagnostics=[*outcome.diagnostics, late])
        await asyncio.sleep(0.05)
    return await inspect(store, run_id)


async def _try_to_cancel(store: Store, info: RunInfo, by: str | None) -> bool:
    if info.status == "ok":
        return True
    try:
        async with leases.briefly(store, info) as journal:
            if journal.info().status in ("running", "paused"):
                await leases.close(journal, "The run was cancelled.", by)
        return True
    except Busy:
        if await leases.moved_on(store, info):
            return True
        # Until the store shows this run going, the holder may be a new run on its thread.
        if info.status == "running" or info.thread is None:
            await store.request_cancel(lease_name(info.run_id, info.thread))
        return False
