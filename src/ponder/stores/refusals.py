"""The errors that the built-in stores raise, so that all word them alike."""

from ponder.core.errors import Busy, LeaseLost, StoreError, UsageError


def busy(name: str) -> Busy:
    return Busy(f"Another writer is working on {name!r}. Try again when it has finished.")


def lost(name: str) -> LeaseLost:
    return LeaseLost(f"The lease on {name!r} has ended, and another writer may have taken over.")


def conflict(run_id: str) -> LeaseLost:
    return LeaseLost(f"Another writer has added different records to run {run_id!r}.")


def foreign(run_id: str) -> LeaseLost:
    return LeaseLost(f"The run id {run_id!r} is in use for a different user.")


def gap(run_id: str, seq: int) -> StoreError:
    return StoreError(f"Run {run_id!r} lacks the record before position {seq}. Was it deleted?")


def check_page(limit: int | None, offset: int) -> None:
    if min(offset, limit or 0) < 0:
        raise UsageError(f"limit and offset can't be negative; they are {limit} and {offset}.")
