"""The `on_input` hooks, which see a task before it is stored."""

from __future__ import annotations

from typing import Any

from ponder.journal.records import Start
from ponder.runtime.spec import Spec


async def screen(spec: Spec, start: Start, deps: Any) -> Start:
    return start
