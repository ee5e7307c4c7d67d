"""`HumanGate`: a person approves tool calls, or reviews the final answer."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from ponder.core.codec import as_text
from ponder.core.controls import ToolNames
from ponder.core.errors import UsageError
from ponder.core.messages import Json, Message
from ponder.core.pauses import Approve, Reject, Respond
from ponder.core.prompts import fill
from ponder.packs.pack import Pack
from ponder.runtime import Run
from ponder.runtime.hooks import TURNED_DOWN
from ponder.tools import Tool

REWRITE = "A reviewer turned that answer down: $reason\nWrite it again."


class HumanGate(Pack):
    """A pack that pauses a run until a person approves a tool call, or reviews the answer.

    A call needs approval if it matches `tools`, `categories` or `when`, in sub-agents too. With
    none of these and no `review`, every call does.

    Args:
        tools: Tools, toolkits, agents or names. A toolkit also covers tools that it gains later.
            An agent is covered as a tool, as a worker, and as the target of a handoff.
        categories: The categories of tools, such as "sql".
        when: Takes the tool and the call's arguments, and returns whether to ask.
        review: Pause on the final answer too. `Respond` replaces it, `Reject` with a reason has
            it rewritten, up to `max_rewrites` times, and `Reject` alone stops the run.
        prompt: Asks the model for a rewrite. `$reason` is the reviewer's.
    """

    def __init__(
        self,
        tools: Any = (),
        *,
        categories: str | Iterable[str] = (),
        when: Callable[[Tool, Json], bool] | None = None,
        review: bool = False,
        max_rewrites: int = 2,
        prompt: str = REWRITE,
        name: str = "human_gate",
    ) -> None:
        names = ToolNames.of(tools or ())  # tools, toolkits and agents stand for their names
        kinds = {categories} if isinstance(categories, str) else set(categories)
        if inspect.iscoroutinefunction(when):
            raise UsageError("when= must be a plain function, not an async one.")
        if max_rewrites < 0:
            raise UsageError("max_rewrites must be at least 0.")
        everything = not (names or kinds or when or review)

        def gate(tool: Tool, arguments: Json) -> bool:
            if names.covers(tool) or tool.category in kinds:
                return True
            if tool.role:
                return False
            return everything or bool(when and when(tool, arguments))

        after = partial(_review, name, prompt, max_rewrites) if review else None
        super().__init__(name, gate=gate, after=after, gated_agents=names, requires=names)


async def _review(stage: str, prompt: str, max_rewrites: int, run: Run, answer: Any) -> object:
    chat, answer = run.chat(), await run.conform(answer)  # what is approved is what is returned
    chat.add(Message("assistant", as_text(answer)))
    for rewrites in range(max_rewrites + 1):
        match await run.ask_human(as_text(answer), kind="review"):
            case Approve():
                return answer
            case Respond(value):
                return value
            case Reject(reason) if reason and rewrites < max_rewrites:
                chat.add(fill(prompt, reason=reason))
                answer = await run.guard((await run.ask(chat, stage=stage)).answer)
            case _:
                break
    run.stop("rejected", notice=TURNED_DOWN)
