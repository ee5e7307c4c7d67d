"""What can be done with a stored run without its agent: reading, cancelling and erasing."""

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
from ponder.core.store import RunInfo, Store, conversations, lease_name, list_runs
from ponder.journal import views
from ponder.journal.conversation import TranscriptEntry, conversation
from ponder.journal.history import load_history
from ponder.journal.log import Journal
from ponder.runner import leases, threads
from ponder.runtime.inbox import Inbox
from ponder.tools.signature import USER

MAX_SWEEPS = 5


async def inspect(store: Store, run_id: str) -> Outcome[Any]:
    """A stored run as it stands. Its results are plain data, since no agent gives them types."""
    journal, prompts = await Journal.load(store, run_id), Prompts()
    past = await load_history(store, journal, prompts)
    return views.outcome(journal, prompts, past.messages(prompts), work=past.work())


async def pending(
    store: Store, agent: str | None, thread: str | None, user: str | None = None
) -> list[Pause]:
    """The open pauses of the matching runs, the oldest first."""
    leases.check_user(user)
    found = []
    for info in reversed(await list_runs(store, user, agent=agent, thread=thread, status="paused")):
        with suppress(UnknownRun):  # deleted since it was listed
            found += views.open_pauses(await Journal.load(store, info.run_id))
    return found


async def read_thread(
    store: Store, thread: str, user: str | None, limit: int | None
) -> list[TranscriptEntry]:
    """What the person saw of a thread's latest runs, and their messages that still wait."""
    leases.check_user(user)
    inbox = Inbox.of(store, thread, user)
    waiting = await inbox.read() if inbox else []  # first, so that one which leaves is in a run
    journals = []
    for info in reversed(await list_runs(store, user, thread=thread, limit=limit)):
        with suppress(UnknownRun):
            journals.append(await Journal.load(store, info.run_id))
    return conversation(journals, [(mail.id, mail.start) for mail in waiting])


async def forget(store: Store, user: str) -> None:
    """Stop a user's runs, and erase everything of theirs."""
    from ponder.journal.recent import forget_histories

    leases.check_user(user or "")
    known = conversations(store)
    for _ in range(MAX_SWEEPS):
        for info in await known.runs(user=user, status="running"):
            if inbox := Inbox.of(store, info.thread, user):  # or these would begin next
                for mail in await inbox.read():
                    await inbox.remove(mail.id)
            with suppress(UnknownRun):
                if USER.get() != user:  # or their own tool calls this, and would wait for itself
                    await cancel(store, info.run_id, None)
        await known.erase(user)
        forget_histories(user)
        if not await known.runs(user=user, limit=1):  # a message that waited may have just begun
            return
    raise Busy(f"New runs of user {user!r} keep beginning, so they can't be forgotten yet.")


async def cancel(
    store: Store, run_id: str, by: str | None, user: str | None = None
) -> Outcome[Any]:
    """Stop a run, in whichever process it is, and decline what it waits for."""
    run_id = (await leases.find(store, run_id, user)).run_id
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
                leases.close(journal, "The run was cancelled.", by)
                await journal.flush()
        return True
    except Busy:
        if await threads.moved_on(store, info):
            return True
        # Until the store shows this run going, the holder may be a new run on its thread.
        last = await threads.latest(store, info.thread, info.user)
        is_other = last and last.run_id != info.run_id and last.status == "running"
        if (info.status == "running" and not is_other) or info.thread is None:
            await store.request_cancel(lease_name(info.run_id, info.thread, info.user))
        return False
