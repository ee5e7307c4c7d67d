"""The interface between Ponder and whatever keeps its journals.

A store treats a record as one line of text, and never looks inside it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias, TypeGuard, runtime_checkable

from ponder.core.errors import UsageError

RunStatus: TypeAlias = Literal["running", "ok", "paused", "stopped", "error"]


@dataclass(frozen=True, slots=True)
class RunInfo:
    """A run as a listing shows it. A run whose process died is still `running`."""

    run_id: str
    thread: str | None
    agent: str
    task: str
    """The start of the task."""
    status: RunStatus
    created: float
    updated: float
    user: str | None = None
    """Whom the run belongs to."""


def lease_name(run_id: str, thread: str | None, user: str | None = None) -> str:
    """The lease that a run's writer holds. The runs of a thread share one."""
    if thread is None:
        return f"run:{run_id}"
    return f"thread:{thread}" if user is None else f"user:{len(user)}:{user}:{thread}"


class Lease(Protocol):
    """The sole right to write to one run or thread. It renews itself, off the event loop."""

    async def append(self, run: RunInfo, seq: int, records: Sequence[str], *, sync: bool) -> None:
        """Store `run` and its records from position `seq` (0 is the first) on, all or nothing.

        Once this returns they survive the death of the process; with `sync`, a power cut too.
        It raises `LeaseLost` if another writer has taken over, or if a position already holds a
        different record. Sending a record again is harmless: a writer whose append failed or
        was cancelled can't know whether it landed. Leaving a gap raises `StoreError`.
        A run that is already stored keeps its `created`.
        """

    def check(self) -> None:
        """Raise `LeaseLost` if the lease is known to be lost or has outlived its term. No I/O."""

    async def release(self) -> None:
        """Give the lease up. Never raises: a lease that can't be released expires."""


@runtime_checkable
class Store(Protocol):
    """Journals, and leases on them. A failure of the storage is raised as `StoreError`."""

    async def lease(self, name: str, on_cancel: Callable[[], None]) -> Lease:
        """Take the lease called `name`, or raise `Busy` at once.

        `on_cancel` is called, from any thread, soon after `request_cancel(name)`.
        """

    async def request_cancel(self, name: str) -> None:
        """Ask the present holder of a lease, if there is one, to stop."""

    async def info(self, run_id: str) -> RunInfo | None:
        """How a run is listed, or None for an unknown run."""

    async def read(self, run_id: str, start: int = 0) -> list[str]:
        """A run's records in order, from position `start`. Empty for an unknown run."""

    async def runs(
        self,
        *,
        thread: str | None = None,
        agent: str | None = None,
        status: RunStatus | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[RunInfo]:
        """Matching runs, newest first: by when each was first stored, not by the clocks."""

    async def delete(self, run_id: str) -> None:
        """Remove a run and its records, if it exists."""

    async def close(self) -> None:
        """Let go of connections and threads. The store reopens when it is next used.

        Leases that are still held stay held, since other agents may share the store.
        """


@runtime_checkable
class ConversationStore(Store, Protocol):
    """A store that also has users, and items for queued messages and memories. Ponder's all are.

    A thread is known by its user and its name together, so a `thread` without a `user` is one of
    the threads that belong to nobody. An item is a text under a key, in a named space of one user.
    `delete` also removes those of the run's user's items in the space "steered" whose value is the
    run's id.
    """

    async def runs(
        self,
        *,
        thread: str | None = None,
        agent: str | None = None,
        status: RunStatus | None = None,
        limit: int | None = None,
        offset: int = 0,
        user: str | None = None,
    ) -> list[RunInfo]:
        """As for any store. With `user`, only that user's runs."""

    async def threads(
        self,
        *,
        user: str | None = None,
        agent: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[RunInfo]:
        """The latest run of each thread, newest first, if that run matches the filters."""

    async def count(self, thread: str, user: str | None = None) -> int:
        """How many runs a thread has."""

    async def items(
        self, user: str | None, space: str, keys: Iterable[str] | None = None
    ) -> dict[str, str]:
        """A space's items, or those with `keys`, in the order in which they were first stored."""

    async def put(self, user: str | None, space: str, key: str, value: str) -> None:
        """Store an item so that it survives a power cut. It replaces one with the same key."""

    async def remove(self, user: str | None, space: str, keys: Iterable[str]) -> None:
        """Remove items, if they exist."""

    async def erase(self, user: str) -> None:
        """Remove a user's runs and items, all or nothing, and clear the room that they took.

        It also ends the leases on their runs and threads. After a `StoreError`, call it again.
        """


def holds_conversations(store: Store) -> TypeGuard[ConversationStore]:
    """Whether a store has users and items."""
    return hasattr(store, "items")


def conversations(store: Store) -> ConversationStore:
    """A store as one with users and items. Raises `UsageError` if it has none."""
    if not holds_conversations(store):
        raise UsageError(
            f"Users, queued messages and memories need a ConversationStore, which "
            f"{type(store).__name__} is not. Give it those methods, or use one of Ponder's stores."
        )
    return store


async def list_runs(store: Store, user: str | None, **filters: Any) -> list[RunInfo]:
    """`store.runs`, for any store as long as there is no user."""
    if user is None:
        return await store.runs(**filters)
    return await conversations(store).runs(user=user, **filters)
