"""The order of a thread's runs: only its latest may go on, and a new one waits for that."""

from __future__ import annotations

from ponder.core.errors import Busy
from ponder.core.store import Lease, RunInfo, Store
from ponder.runtime import attempts
from ponder.runtime.journal import Journal
from ponder.runtime.refusals import ThreadPaused


async def latest(store: Store, thread: str | None) -> RunInfo | None:
    runs = await store.runs(thread=thread, limit=1) if thread is not None else []
    return runs[0] if runs else None


async def moved_on(store: Store, run: RunInfo) -> bool:
    """Whether a later run has followed this one."""
    last = await latest(store, run.thread)
    return last is not None and last.run_id != run.run_id


async def make_way(store: Store, last: RunInfo, lease: Lease, on_pending: str) -> None:
    """Close a thread's latest run, if it is unfinished, for a new one to follow."""
    if last.status not in ("paused", "running"):
        return
    journal = await Journal.load(store, last.run_id, lease)
    if not journal.end and "queued" in journal.records[journal.openings()[-1]]:
        raise Busy(f"Thread {last.thread!r} is busy: run {last.run_id} waits for a worker.")
    if journal.open_pauses() and on_pending != "reject":
        raise ThreadPaused(
            f"Thread {last.thread!r} is waiting on run {last.run_id}. Resume or cancel that "
            'run, or pass on_pending="reject" to decline what it waits for.'
        )
    await attempts.close(journal, "The conversation moved on.")
