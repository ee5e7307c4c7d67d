"""The interface between Ponder and whatever keeps its journals.

A store treats a record as one line of text, and never looks inside it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias, runtime_checkable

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


def lease_name(run_id: str, thread: str | None) -> str:
    """The lease that a run's writer holds. The runs of a thread share one."""
    return f"run:{run_id}" if thread is None else f"thread:{thread}"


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
