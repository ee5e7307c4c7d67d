"""Noticing that a model is going round in circles."""

from __future__ import annotations

from collections import deque

LONGEST_CYCLE = 4


class LoopWatch:
    """Compares whole steps, results included: a call whose result changes is progress."""

    def __init__(self) -> None:
        self._steps: deque[object] = deque(maxlen=2 * LONGEST_CYCLE)
        self.repeated = False
        """The last step succeeded, and repeated the one before it or closed a cycle."""
        self.strikes = 0
        """How many steps in a row have ended in a loop. One earns a warning, two a stop."""

    def see(self, step: object, *, failed: bool) -> None:
        is_new = step not in self._steps
        self._steps.append(step)
        if is_new:
            self.strikes, self.repeated = 0, False
            return
        last = list(self._steps)
        cycles = (last[-2 * n : -n] == last[-n:] for n in range(2, len(last) // 2 + 1))
        looping = last[-3:] == [step] * 3 or (len(last) > 3 and any(cycles))
        self.strikes = self.strikes + 1 if looping else 0
        self.repeated = (looping or last[-2:] == [step, step]) and not failed
