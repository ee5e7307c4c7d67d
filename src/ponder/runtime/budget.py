"""Holding work to its limits."""

from __future__ import annotations

from decimal import Decimal

from ponder.core.controls import Limits
from ponder.runtime.journal import Journal
from ponder.runtime.records import Record, read_usage


class Budget:
    """What has been spent in one scope and below it, in earlier attempts too."""

    def __init__(self, limits: Limits, journal: Journal, scope: str) -> None:
        self.limits = limits
        self.turns = self.tokens = 0
        self.cost = Decimal(0)
        self.seconds_left = limits.seconds
        if limits.seconds:
            began = journal[scope.rpartition("/")[0]] if scope else journal.start
            self.seconds_left = limits.seconds - journal.seconds(since=began["at"])
        if limits.turns or limits.tokens or limits.cost:
            for record in journal.of_kind("ask", scope):
                self.turns += 1
                self.charge(record)

    def charge(self, ask: Record) -> None:
        """Turns are counted as calls begin, so that concurrent branches can't overshoot."""
        usage = read_usage(ask["usage"])
        self.tokens += usage.total_tokens or ask.get("estimate", 0)
        self.cost += usage.cost or 0

    def exhausted(self) -> str | None:
        """The name of a limit that leaves no room for another model call."""
        for name in ("cost", "tokens", "turns"):
            limit = getattr(self.limits, name)
            if limit is not None and getattr(self, name) >= limit:
                return name
        return None
