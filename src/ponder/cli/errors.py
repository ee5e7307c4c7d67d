"""Exit statuses, and the library's messages in the words of the command line."""

from __future__ import annotations

import re

EXIT = {"ok": 0, "error": 1, "paused": 3, "stopped": 4}
BAD_INPUT = 2
INTERRUPTED = 130


def in_flags(message: str) -> str:
    """A message that names keyword arguments, with the options that stand for them."""
    return re.sub(r"\b(separator|encoding)=", r"--\1 ", message)
