"""Finding a stored run, and what a writer does for the run whose lease it takes."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from ponder.core.errors import Busy, InputUnchecked, NewerFormat, StoreError, UnknownRun, UsageError
from ponder.core.outcome import Diagnostic, Outcome
from ponder.core.pauses import Respond
from ponder.core.store import Lease, RunInfo, Store, lease_name
from ponder.journal.codec import effect_of, stable_id
from ponder.journal.log import Journal, link, unknown_run
from ponder.journal.records import Cancel, End, Result
from ponder.runtime.halts import uninterrupted
from ponder.runtime.pauses import TOOL_ITSELF, decline_all
from ponder.runtime.spec import Spec

LEASE_TERM = 45.0  # seconds; longer than a dead writer's lease lasts by default


@dataclass(eq=False)
class _Unsaved:
    store: Store  # held so that its id is not used again
    run: RunInfo
    results: list[Result]
    retry: asyncio.Task[None]


_unsaved: dict[tuple[int, str], _Unsaved] = {}
"""The results of side effects that a failing store did not take, by store and run."""


class ThreadPaused(Busy):
    """A run of the thread waits for an answer."""


_REFUSALS: dict[type, tuple[str, str]] = {
    InputUnchecked: ("hook_error", "Nothing was stored, so send it again."),
    Busy: ("busy", "Make the same call again once the other writer has finished."),
    ThreadPaused: ("thread_paused", "Answer the pending pauses, then send the task again."),
    NewerFormat: ("store_error", "Upgrade Ponder."),
    StoreError: ("store_error", "Make the same call again once the store works."),
}


async def refusal(
    spec: Spec, store: Store, run_id: str, thread: str | None, user: str | None, error: Exception
) -> Outcome[Any]:
    """The outcome of a call that met a busy thread, or a failing store or hook, and ran nothing."""
    reason, remedy = _REFUSALS.get(type(error), _REFUSALS[StoreError])
    if isinstance(error, Busy) and thread is None:
        with suppress(StoreError):
            info = await store.info(run_id)
            thread = info.thread if info and user in (None, info.user) else None
    return Outcome(
        status="error",
        stop_reason=reason,
        error=str(error),
        run_id=run_id,
        thread=thread,
        user=user,
        agent=spec.name,
        engine=spec.engine_name,
        diagnostics=[Diagnostic(reason, "error", "This call ran no model and no tool.", remedy)],
        exception=error,
    )


async def find(store: Store, run_id: str, user: str | None = None) -> RunInfo:
    """How a run is listed. Raises `UnknownRun` if it is not, or if it is not `user`'s."""
    info = await store.info(await stored_id(store, run_id, user))
    if info and user in (None, info.user):
        return info
    raise unknown_run(run_id)


async def stored_id(store: Store, run_id: str, user: str | None) -> str:
    """The store's id for a run that a user names, so that two users can choose the same one."""
    if user is None:
        return run_id
    check_user(user)
    suffix = "~" + stable_id(user, size=8)
    if run_id.endswith(suffix) or ((info := await store.info(run_id)) and info.user == user):
        return run_id
    return run_id + suffix


def check_user(user: object) -> None:
    if not (user is None or (isinstance(user, str) and user)):
        raise UsageError(f"A user's name is text that is not empty, not {user!r}.")


@asynccontextmanager
async def briefly(store: Store, run: RunInfo) -> AsyncIterator[Journal]:
    """A run's journal under its lease, for a write that is over before a cancel could matter."""
    lease = await store.lease(lease_name(run.run_id, run.thread, run.user), lambda: None)
    try:
        yield await load_for_writing(store, run.run_id, lease)
    finally:
        await uninterrupted(lease.release())


def close(journal: Journal, reason: str, by: str | None = None) -> None:
    """End a run that nobody is advancing, and decline whatever it waits for. Flush it next."""
    journal.add(Cancel(reason=reason, by=by))
    decline_all(journal, "", reason, by)
    journal.add(End(status="stopped", stop_reason="cancelled"))


# Results that outlast an outage of the store


def keep_unsaved(store: Store, journal: Journal) -> None:
    """Hold on to the results of side effects that could not be stored, and keep trying."""
    results = [each for each in journal.records[journal.saved :] if isinstance(each, Result)]
    results = [each for each in results if journal.call(effect_of(each.key)).starts]
    if results:
        run = journal.info()
        retry = asyncio.create_task(_keep_trying(store, run), name="ponder-unsaved-results")
        _unsaved[id(store), run.run_id] = _Unsaved(store, run, results, retry)


async def load_for_writing(store: Store, run_id: str, lease: Lease) -> Journal:
    """Load a run under its lease, after storing any results that this process still holds."""
    journal = await Journal.load(store, run_id, lease)
    if held := _unsaved.get((id(store), run_id)):
        if link(held.run) == link(journal.info()):  # or it was deleted, and its id used again
            _add_results(journal, held.results)
            await journal.flush(sync=True)
        _forget(store, run_id)
    return journal


def _add_results(journal: Journal, results: list[Result]) -> None:
    end, in_doubt = journal.end, {call.called.key: call for call in journal.doubts()}
    last = journal.records[-1].at
    for result in results:
        if call := in_doubt.get(effect_of(result.key)):
            for pause in journal.open_pauses():  # another process has asked a person
                if journal.call_of(pause) is call:
                    journal.add_answer(pause, Respond(None, by=TOOL_ITSELF))
            journal.add(replace(result), call.called.key)
    # A run that waited only for these results is left unfinished, for any resume to take up.
    if end and not journal.end and (end.status != "paused" or journal.open_pauses()):
        journal.add(replace(end))
    for record in journal.records[journal.saved :]:
        record.at = last  # the outage is not running time


async def _keep_trying(store: Store, run: RunInfo) -> None:
    pause = 1.0
    while (id(store), run.run_id) in _unsaved:
        await asyncio.sleep(pause)
        pause = min(pause * 2, 15)
        try:
            async with briefly(store, run):
                pass
        except UnknownRun:
            _forget(store, run.run_id)
        except StoreError:
            pass


def _forget(store: Store, run_id: str) -> None:
    held = _unsaved.pop((id(store), run_id), None)
    retry = held and held.retry
    if retry and retry is not asyncio.current_task() and not retry.get_loop().is_closed():
        retry.get_loop().call_soon_threadsafe(retry.cancel)
