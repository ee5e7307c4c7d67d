"""Pruning, deleting and moving runs, in any store."""

from __future__ import annotations

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import asdict
from datetime import timedelta

from ponder.core.codec import loads
from ponder.core.errors import Busy, UnknownRun, UsageError
from ponder.core.messages import Json
from ponder.core.store import Lease, RunInfo, Store, conversations, lease_name, list_runs

_AT_ONCE = 100  # enough for the deletions to share their commits


async def prune(
    store: Store, older_than: timedelta, *, thread: str | None = None, user: str | None = None
) -> list[str]:
    """Delete the runs last written more than `older_than` ago, and return their ids.

    These stay, however old: a paused run and the runs before it in its thread, whatever is being
    written, a thread's latest run, a run whose fork stays, and the undo or restart of a run that
    stays. A thread goes on from what remains.
    With `user`, only their runs are pruned. A `thread` without a `user` is one that has no user.
    """
    if older_than < timedelta(0):
        raise UsageError(f"older_than is an age, so it can't be negative: {older_than}")
    cutoff = time.time() - older_than.total_seconds()
    groups: dict[str, list[RunInfo]] = {}
    everything = await list_runs(store, user, thread=thread)
    for run in everything:
        groups.setdefault(_lease_of(run), []).append(run)
    due = [runs[0] for runs in reversed(groups.values()) if _prunable(runs, cutoff)]
    old = {run_id for runs in groups.values() for run_id in _prunable(runs, cutoff)}
    old -= await _forked(store, everything if thread is None else await list_runs(store, user), old)
    staying = {run.run_id for run in everything} - old
    old -= {run_id for run_id in old if not staying.isdisjoint(_predecessors(run_id))}
    deleted = []
    for start in range(0, len(due), _AT_ONCE):
        batch = (_prune_with(store, run, cutoff, old) for run in due[start : start + _AT_ONCE])
        for ids in await asyncio.gather(*batch, return_exceptions=True):
            if isinstance(ids, BaseException):
                raise ids
            deleted += ids
    return deleted


async def delete(store: Store, run_id: str, *, user: str | None = None) -> list[str]:
    """Delete a run, paused or not, with its forks, and return the ids of all that were deleted.

    A fork holds a copy of the run's text, so it can't stay. Nothing is deleted if this raises:
    `UsageError` if a fork's own thread has later runs, `Busy` while one of the runs or their
    threads is being written, or `UnknownRun`, which with `user` is also the answer for any run
    that is not theirs.
    """
    run, held = await _find(store, run_id, user), set[str]()
    for earlier in _predecessors(run_id)[:1]:
        marks = (loads(line) for line in await store.read(earlier) if '"superseded"' in line)
        if any(mark.get("run_id") == run_id for mark in marks):
            raise UsageError(
                f"Only run {run_id!r} keeps its calls from being made again for {earlier!r}. "
                "Delete that run first."
            )
    async with AsyncExitStack() as leases:
        doomed = [run]
        # A fork can be made until its source is gone, so look again after each lease is taken.
        while new := {name: r for r in doomed if (name := _lease_of(r)) not in held}:
            for each in new.values():
                await leases.enter_async_context(_holding(store, each))
            held |= new.keys()
            doomed = [*_forks_of(run_id, await _starts(store, run)), run]
        ids = [each.run_id for each in doomed]
        for fork in doomed[:-1]:
            others = await _thread_of(store, fork)
            if later := [other.run_id for other in others if other.run_id not in ids]:
                raise UsageError(
                    f"Run {run_id!r} was forked as {fork.run_id!r}, and the thread {fork.thread!r} "
                    f"has gone on from that fork. Delete its later runs first: {', '.join(later)}"
                )
        for each_id in ids:  # the source goes last, so that an interrupted call can be repeated
            await store.delete(each_id)
    return ids


async def export(store: Store, run_id: str) -> str:
    """Return a run as JSON Lines: its `RunInfo`, then its records exactly as they are stored."""
    run = await _find(store, run_id)
    head = asdict(run)
    if run.user is None:
        del head["user"]
    return "\n".join([json.dumps(head), *await store.read(run_id), ""])


async def import_run(store: Store, text: str) -> RunInfo:
    """Store a run from `export` as the latest of its thread. Its id must not be in use."""
    run, records = _parse(text)
    if run.user is not None:
        conversations(store)  # any other store would file it under nobody
    async with _holding(store, run) as lease:
        if await store.info(run.run_id):
            raise UsageError(f"The store already has a run {run.run_id!r}. Delete that first.")
        await lease.append(run, 0, records, sync=True)
    return run


async def _prune_with(store: Store, run: RunInfo, cutoff: float, old: set[str]) -> list[str]:
    """Prune `run` and the rest of its thread, looking again now that nobody can resume them."""
    ids = []
    with suppress(Busy):
        async with _holding(store, run):
            runs = await _thread_of(store, run)
            ids = [run_id for run_id in _prunable(runs, cutoff) if run_id in old]
            for run_id in ids:
                await store.delete(run_id)
    return ids


async def _thread_of(store: Store, run: RunInfo) -> list[RunInfo]:
    """The runs that now share a run's lease, newest first: its thread, or the run alone."""
    if run.thread is not None:
        return await list_runs(store, run.user, thread=run.thread)
    return [fresh] if (fresh := await store.info(run.run_id)) else []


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


async def _starts(store: Store, run: RunInfo) -> list[tuple[RunInfo, Json]]:
    """The runs with this one's user, agent and task, as its forks have, and their first records."""
    if query := getattr(store, "_alike", None):
        lines = await query(run)
    else:
        runs = await list_runs(store, run.user, agent=run.agent)
        alike = [each for each in runs if each.task == run.task]
        lines = [(each, line) for each in alike for line in (await store.read(each.run_id))[:1]]
    starts = []
    for each, line in lines:
        if each.user != run.user:
            continue
        with suppress(ValueError):  # a damaged run must not keep others from being deleted
            starts += [(each, start)] if isinstance(start := loads(line), dict) else []
    return starts


def _forks_of(run_id: str, starts: list[tuple[RunInfo, Json]]) -> list[RunInfo]:
    """A run's forks and theirs, each before the run that it was forked from."""
    own = next((start for run, start in starts if run.run_id == run_id), {})
    # A fork keeps its source's time, which tells that from another run that has had the same id.
    family = {run.run_id: (run, start) for run, start in starts if start.get("at") == own.get("at")}
    children: dict[str, list[RunInfo]] = {}
    for run, start in family.values():
        if "fork" in start and run.run_id != run_id:
            source = start["fork"]["of"]
            orphan = source not in family and "fork" not in own  # the fork between is gone
            children.setdefault(run_id if orphan else source, []).append(run)
    found = children.pop(run_id, [])
    for fork in found:
        found += children.pop(fork.run_id, [])
    return found[::-1]


async def _forked(store: Store, runs: list[RunInfo], old: set[str]) -> set[str]:
    """Those of the old runs that have a fork which is to stay."""
    staying = {(run.user, run.agent, run.task) for run in runs if run.run_id not in old}
    suspects = {(run.user, run.agent, run.task): run for run in runs if run.run_id in old}
    spared = set()
    for kind in staying & suspects.keys():
        starts = await _starts(store, suspects[kind])
        sources = {run.run_id: start["fork"]["of"] for run, start in starts if "fork" in start}
        for run_id in sources.keys() - old:
            while run_id in sources and (run_id := sources[run_id]) not in spared:
                spared.add(run_id)
    return spared


def _predecessors(run_id: str) -> list[str]:
    """The run that this id undoes or restarts, and those before that, which all rely on it."""
    found = re.fullmatch(r"(?s)(.+)\.(?:undo|restart)\d*", run_id)
    return [found[1], *_predecessors(found[1])] if found else []


def _lease_of(run: RunInfo) -> str:
    return lease_name(run.run_id, run.thread, run.user)


async def _find(store: Store, run_id: str, user: str | None = None) -> RunInfo:
    if (run := await store.info(run_id)) and user in (None, run.user):
        return run
    raise UnknownRun(f"The store has no run {run_id!r}.")


@asynccontextmanager
async def _holding(store: Store, run: RunInfo) -> AsyncIterator[Lease]:
    lease = await store.lease(_lease_of(run), lambda: None)
    try:
        yield lease
    finally:
        await lease.release()
