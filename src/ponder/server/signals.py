"""Hearing that the process is to stop. ASGI tells an app only after its last stream has ended."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any


@contextmanager
def on_exit_signal(callback: Callable[[], None]) -> Iterator[None]:
    """Call back before the ASGI server's own handlers. Without those, do nothing."""

    def handle(theirs: Callable[..., object], *arguments: Any) -> None:
        callback()
        theirs(*arguments)

    with ExitStack() as restoring:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(theirs := signal.getsignal(number)):
                    signal.signal(number, partial(handle, theirs))
                    restoring.callback(signal.signal, number, theirs)
        yield
