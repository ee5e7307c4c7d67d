"""How a scope ends early.

These derive from BaseException, so that an engine's `except Exception` can't swallow one. None
is recorded as an effect's result: a resumed run comes to the same place and tries again.
"""

from __future__ import annotations

from collections.abc import Iterable


class Halt(BaseException):
    pass


class Stopped(Halt):
    """A limit or stop condition ends the work of `frame`."""

    def __init__(self, reason: str, frame: object) -> None:
        super().__init__(reason)
        self.reason, self.frame = reason, frame


class Paused(Halt):
    """The scope waits on a pause, which is already in the journal."""


class Sealed(Halt):
    """A scope that may only replay has come to the end of what was recorded."""


class Failed(Halt):
    """Something outside the engine broke, such as the provider or the store."""

    def __init__(self, reason: str, error: Exception) -> None:
        super().__init__(reason)
        self.reason, self.error = reason, error


_RANKS: dict[type, int] = {Stopped: 0, Sealed: 1, Paused: 2, Failed: 3}


def gravest(errors: Iterable[BaseException]) -> BaseException:
    """The one to raise for several branches.

    A pause outranks a stop, which will come up again. What is no halt at all outranks everything.
    """
    return max(errors, key=lambda error: _RANKS.get(type(error), len(_RANKS)))
