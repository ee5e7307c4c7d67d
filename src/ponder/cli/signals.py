"""Stopping a command that runs until it is told to."""

from __future__ import annotations

import signal
from collections.abc import Callable

_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def on_first_signal(stop: Callable[[], None]) -> None:
    """A second one ends the process at once, which its runs survive as they do a crash."""

    def heard(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        stop()

    for number in _SIGNALS:
        signal.signal(number, heard)
