"""Pruning, deleting and moving runs, in any store."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from datetime import timedelta

from ponder.core.errors import Busy, UnknownRun, UsageError
from ponder.core.store import Lease, RunInfo, Store, lease_name

_AT_ONCE = 100  # enough for the deletions to share their commits


async def prune(store: Store, older_than: timedelta, *, thread: str | None = None) -> list[str]:
    """Delete the runs last written more than `older_than` ago, and return their ids.

    These stay, however old: a paused run and the runs before it in its thread, whatever is
    leased, and a thread's latest run. A thread goes on from what remains.
    """
    if older_than < timedelta(0):
        raise UsageError(f"older_than is an age, so it can't be negative: {older_than}")
    cutoff = time.time() - older_than.total_seconds()
    groups: dict[str, list[RunInfo]] = {}
    for run in await store.runs(thread=thread):
        groups.setdefault(lease_name(run.run_id, run.thread), []).append(run)
    due = [runs[0] for runs in reversed(groups.values()) if _prunable(runs, cutoff)]
    deleted = []
    for start in range(0, len(due), _AT_ONCE):
        batch = (_prune_with(store, run, cutoff) for run in due[start : start + _AT_ONCE])
        for ids in await asyncio.gather(*batch, return_exceptions=True):
            if isinstance(ids, BaseException):
                raise ids
            deleted += ids
    return deleted


async def delete(store: Store, run_id: str) -> None:
    """Delete a run, paused or not. Raises `Busy` while it or its thread is being written."""
    async with _holding(store, await _find(store, run_id)):
        await store.delete(run_id)


async def export(store: Store, run_id: str) -> str:
    """A run as JSON Lines: its `RunInfo`, then its records exactly as they are stored."""
    run = await _find(store, run_id)
    return "\n".join([json.dumps(asdict(run)), *await store.read(run_id), ""])


async def import_run(store: Store, text: str) -> RunInfo:
    """Store what `export` gave, as the latest run of its thread. Its id must not be in use."""
    run, records = _parse(text)
    async with _holding(store, run) as lease:
        if await store.info(run.run_id):
            raise UsageError(f"The store already has a run {run.run_id!r}. Delete that first.")
        await lease.append(run, 0, records, sync=True)
    return run


async def _prune_with(store: Store, run: RunInfo, cutoff: float) -> list[str]:
    """Prune `run` and the rest of its thread, looking again now that nobody can resume them."""
    ids = []
    with suppress(Busy):
        async with _holding(store, run):
            if run.thread is not None:
                runs = await store.runs(thread=run.thread)
            else:
                runs = [fresh] if (fresh := await store.info(run.run_id)) else []
            ids = _prunable(runs, cutoff)
            for run_id in ids:
                await store.delete(run_id)
    return ids


def _prunable(newest_first: list[RunInfo], cutoff: float) -> list[str]:
    """The ids that may go, oldest first, from one thread or one run that has none."""
    ids = []
    for position, run in enumerate(newest_first):
        if run.status == "paused":
            break
        if run.updated < cutoff and (position > 0 or run.thread is None):
            ids.append(run.run_id)
    return ids[::-1]


def _parse(text: str) -> tuple[RunInfo, list[str]]:
    from pydantic import TypeAdapter, ValidationError

    lines = []
    # Not `splitlines`, which also cuts at characters that JSON allows inside a string.
    for number, line in enumerate(text.removeprefix("\ufeff").split("\n"), start=1):
        if line.strip():
            try:
                json.loads(line)
            except (ValueError, RecursionError) as error:
                raise UsageError(f"Line {number} of the export is not JSON: {error}") from None
            lines.append(line.removesuffix("\r"))
    try:
        run = TypeAdapter(RunInfo).validate_python(json.loads(lines[0]))
    except (IndexError, ValidationError):
        raise UsageError("This is not an export: its first line does not describe a run.") from None
    return run, lines[1:]


async def _find(store: Store, run_id: str) -> RunInfo:
    if run := await store.info(run_id):
        return run
    raise UnknownRun(f"The store has no run {run_id!r}.")


@asynccontextmanager
async def _holding(store: Store, run: RunInfo) -> AsyncIterator[Lease]:
    lease = await store.lease(lease_name(run.run_id, run.thread), lambda: None)
    try:
        yield lease
    finally:
        await lease.release()
