"""Pages of a listing that keep their place while runs come and go."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Annotated, Protocol

from fastapi import Query

from ponder.core.store import RunInfo

Limit = Annotated[int, Query(ge=1, le=500, description="The most runs on a page.")]
Offset = Annotated[int, Query(ge=0, le=2**31, description="How many runs to skip.")]
Before = Annotated[
    str | None,
    Query(description="Only runs older than the one with this id."),
]

_BATCH = 500


class Listing(Protocol):
    def __call__(self, *, limit: int, offset: int) -> Awaitable[list[RunInfo]]: ...


async def page(
    listing: Listing,
    shown: Callable[[RunInfo], Awaitable[bool]],
    limit: int,
    offset: int = 0,
    before: RunInfo | None = None,
) -> tuple[list[RunInfo], int | None]:
    """The next `limit` runs that are `shown`, and the offset of those after them, if any."""
    runs: list[RunInfo] = []
    async with aclosing(_numbered(listing, offset, _BATCH if before else limit + 1)) as listed:
        async for position, run in listed:
            # The run itself may have left the listing, as when its status has changed.
            if before and run.created >= before.created:
                before = None if run.run_id == before.run_id else before
            elif await shown(run):
                if len(runs) == limit:
                    return runs, position
                runs.append(run)
    return runs, None


async def _numbered(
    listing: Listing, offset: int, size: int
) -> AsyncGenerator[tuple[int, RunInfo], None]:
    seen: set[str] = set()  # a run that begins between two reads moves the rest along
    while True:
        batch = await listing(limit=size, offset=offset)
        for position, run in enumerate(batch, offset):
            if run.run_id not in seen:
                seen.add(run.run_id)
                yield position, run
        if len(batch) < size:
            return
        offset, size = offset + size, _BATCH
