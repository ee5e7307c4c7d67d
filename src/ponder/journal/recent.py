"""The histories of the threads that this process served last, so that a turn reads only one run.

A history is used again only while the store has as many runs in its thread as it should. So a
run that any process has deleted is never served from here.
"""

from __future__ import annotations

import threading
import time
import weakref
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeAlias

from ponder.core.prompts import Prompts
from ponder.core.store import ConversationStore, Store, holds_conversations
from ponder.journal.history import History, load_history
from ponder.journal.log import Journal, link
from ponder.journal.records import Link

MAX_BYTES = 64_000_000  # for all threads together, by estimate
MAX_IDLE = 3600.0  # seconds

_Key: TypeAlias = tuple[int, str | None, str]  # the store's id, the user and the thread


@dataclass(frozen=True, slots=True)
class _Past:
    """The history of one run."""

    of: Link
    earlier: int
    """How many runs the thread had before it."""
    history: History


@dataclass(frozen=True, slots=True)
class _Thread:
    store: weakref.ref[Store]
    prompts: Prompts
    pasts: list[_Past]
    """Of the latest run, for the next; and of the run before, for when the latest is resumed."""
    size: int
    used: float


class _Recent:
    """Threads by their keys, the longest idle first. Every event loop of the process shares it."""

    def __init__(self) -> None:
        self._threads: dict[_Key, _Thread] = {}
        self._size = 0
        self._lock = threading.Lock()

    def take(self, key: _Key) -> _Thread | None:
        with self._lock:
            return self._pop(key)

    def put(self, key: _Key, thread: _Thread) -> None:
        with self._lock:
            self._pop(key)
            self._threads[key], self._size = thread, self._size + thread.size
            while self._threads:
                key, oldest = next(iter(self._threads.items()))
                is_idle = thread.used - oldest.used > MAX_IDLE or oldest.store() is None
                if self._size <= MAX_BYTES and not is_idle:
                    break
                self._pop(key)

    def drop(self, user: str) -> None:
        with self._lock:
            for key in [key for key in self._threads if key[1] == user]:
                self._pop(key)

    def _pop(self, key: _Key) -> _Thread | None:
        thread = self._threads.pop(key, None)
        self._size -= thread.size if thread else 0
        return thread


_recent = _Recent()


async def recall_history(store: Store, journal: Journal, prompts: Prompts) -> History:
    """As `load_history`, for a caller that holds the lease of the run's thread."""
    start = journal.start
    if not (start.thread and start.follows and holds_conversations(store)):
        return await load_history(store, journal, prompts)
    # The count comes first, so a run that is deleted during the read shows on the next turn.
    if (earlier := await _count_earlier(store, journal, start.thread)) is None:
        return await load_history(store, journal, prompts)
    key = id(store), start.user, start.thread
    thread = _recent.take(key)
    is_same = thread and thread.store() is store and thread.prompts == prompts
    pasts = [
        past
        for past in (thread.pasts if thread and is_same else ())
        if past.earlier == earlier - 1 and past.of.items() <= start.follows.items()
    ]
    history = await load_history(store, journal, prompts, pasts[0].history if pasts else None)
    if history.is_final and (size := history.size) <= MAX_BYTES:
        own = replace(history, runs=[*history.runs], waiting=[])  # a summary edits the caller's
        pasts = [_Past(link(journal.info()), earlier, own), *pasts]
        with suppress(TypeError):  # the store's class has no weak references
            _recent.put(key, _Thread(weakref.ref(store), prompts, pasts, size, time.monotonic()))
    return history


def forget_histories(user: str) -> None:
    """Drop what this process holds of a user's threads."""
    _recent.drop(user)


async def _count_earlier(store: ConversationStore, journal: Journal, thread: str) -> int | None:
    """How many runs the thread has before this one. None unless this is its latest."""
    user = journal.start.user
    if not journal.saved:
        return await store.count(thread, user)
    last = await store.runs(user=user, thread=thread, limit=1)
    is_latest = last and last[0].run_id == journal.run_id
    return await store.count(thread, user) - 1 if is_latest else None
