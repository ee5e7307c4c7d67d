"""Everything that is printed passes through here, as text that can't command a terminal."""

from __future__ import annotations

import json
from typing import Any

from rich.console import Console
from rich.text import Text

from ponder.runtime.console import printable


def say(text: str | Text, style: str = "") -> None:
    """Print what the command was asked for, on standard output."""
    _print(text, style, stderr=False)


def note(text: str | Text, style: str = "") -> None:
    """Print anything else, on standard error."""
    _print(text, style, stderr=True)


def say_json(data: Any) -> None:
    print(json.dumps(data, indent=2), flush=True)


def _print(text: str | Text, style: str, *, stderr: bool) -> None:
    line = Text(printable(text), style) if isinstance(text, str) else text
    Console(stderr=stderr, highlight=False, soft_wrap=True).print(line)
