"""Holding work to its limits."""

from __future__ import annotations

import time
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
        self._deadline: float | None = None
        if limits.seconds:
            began = journal[scope.rpartition("/")[0]] if scope else journal.start
            self._deadline = time.monotonic() + limits.seconds - journal.seconds(since=began["at"])
        # By its digits, since the float 0.02 is a little more than two cents.
        counted = (("cost", limits.cost), ("tokens", limits.tokens), ("turns", limits.turns))
        self._caps = {name: Decimal(str(limit)) for name, limit in counted if limit}
        if self._caps:
            for record in journal.of_kind("ask", scope):
                self.turns += 1
                self.charge(record)

    @property
    def seconds_left(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    def charge(self, ask: Record) -> None:
        """Turns are counted as calls begin, so that concurrent branches can't overshoot."""
        if self._caps:
            usage = read_usage(ask["usage"])
            self.tokens += usage.total_tokens or ask.get("estimate", 0)
            self.cost += usage.cost or 0

    def exhausted(self) -> str | None:
        """The name of a limit that leaves no room for another model call."""
        for name, cap in self._caps.items():
            if getattr(self, name) >= cap:
                return name
        return None
