"""Which failures a worker waits out, and for how long."""

from __future__ import annotations

from ponder.core.errors import ContextOverflow, ModelError
from ponder.runtime.journal import Journal

SHORTEST, LONGEST = 1.0, 60.0  # seconds between two tries


def may_pass(error: BaseException | None) -> bool:
    """Whether a model's failure is the provider's, not the request's."""
    if isinstance(error, ModelError) and not isinstance(error, ContextOverflow):
        return error.status is None or error.status in (408, 409, 429) or error.status >= 500
    return isinstance(error, ConnectionError | TimeoutError)  # from another framework's model


def failing_since(journal: Journal) -> float | None:
    """When the outage began that the run is queued for, unless a model has answered since."""
    for record in reversed(journal.records):
        if record["kind"] == "ask" or "queued" in record:
            return record.get("failing_since")
    return None


def delay(lasted: float) -> float:
    """As long again as the outage has lasted, so the wait doubles."""
    return min(max(lasted, SHORTEST), LONGEST)
