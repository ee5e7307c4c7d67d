"""What every store refuses, in the same words."""

from ponder.core.errors import Busy, LeaseLost, StoreError, UsageError


def busy(name: str) -> Busy:
    return Busy(f"Another writer is working on {name!r}. Try again when it has finished.")


def lost(name: str) -> LeaseLost:
    return LeaseLost(f"The lease on {name!r} has ended, and another writer may have taken over.")


def conflict(run_id: str) -> LeaseLost:
    return LeaseLost(f"Another writer has added different records to run {run_id!r}.")


def gap(run_id: str, seq: int) -> StoreError:
    return StoreError(f"Run {run_id!r} lacks the record before position {seq}. Was it deleted?")


def check_page(limit: int | None, offset: int) -> None:
    if offset < 0 or (limit is not None and limit < 0):
        raise UsageError(f"limit and offset can't be negative; they are {limit} and {offset}.")
