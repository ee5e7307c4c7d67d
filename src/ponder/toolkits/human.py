"""A tool with which a model asks a person. The run pauses until there is an answer."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ponder.core.errors import ToolError, UsageError
from ponder.core.pauses import Reject, Respond
from ponder.tools import Toolkit, tool


class HumanToolkit(Toolkit):
    """`ask_human`, with a deadline: a resume after `timeout` seconds goes on with `default`."""

    def __init__(self, *, timeout: float | None = None, default: Any = None, prefix: str = ""):
        if default is not None and timeout is None:
            raise UsageError("A default needs a timeout, after which it applies.")
        if timeout is not None and not timeout > 0:
            raise UsageError(f"timeout is a number of seconds above 0, or None; not {timeout!r}.")
        fallback = None if default is None else Respond(default)

        async def ask(run: Any, question: str, options: tuple[str, ...] = ()) -> object:
            """Ask the user for something that only they know. Options are suggested answers."""
            answer = await run.ask_human(
                question, options=options, timeout=timeout, default=fallback
            )
            if isinstance(answer, Reject):
                raise ToolError(f"There is no answer. {answer.reason or ''}".strip())
            return answer.value

        asking = tool(ask, name="ask_human", category="human", scoped=True)
        super().__init__([replace(asking, role="question")], prefix=prefix)


ask_human = HumanToolkit().tools[0]
