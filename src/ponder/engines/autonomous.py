"""Autonomous: each step the model chooses to think, to act or to finish, and keeps a to-do list."""

from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar

from ponder.runtime import Run
from ponder.tools import Tool, tool

PROMPT = (
    "Work on your own until the task is done. At each step, think, use a tool or finish. "
    "Each thought is a few words. For a long task, keep a to-do list."
)
GO_ON = "Go on: use a tool, or finish."


@dataclass(frozen=True)
class Autonomous:
    """For open-ended goals: at each step the model thinks, calls a tool or calls `finish`.

    It also gets a `todo` tool, in which it can keep a list of what is left.
    """

    name: ClassVar[str] = "autonomous"

    max_steps: int = 100
    """The most model calls, after which the run stops with its best answer."""
    parallel: bool = False
    """Whether tools may run at the same time."""
    prompt: str = PROMPT
    """The start of the system prompt, before the agent's goal and instructions."""
    go_on: str = GO_ON
    """What the model is told after a thought with no tool call."""

    async def __call__(self, run: Run) -> object:
        """Work on the task of `run`, and return the answer. An `Agent` calls this."""
        chat = run.chat(self.prompt)
        own = [todo_tool()] if all(tool.name != "todo" for tool in run.tools) else []
        for _ in run.steps(self.max_steps):
            reply = await run.ask(
                chat, tools=[*run.tools, *own], thought=True, finish=True, parallel=self.parallel
            )
            if reply.done:
                return reply.answer
            if reply.calls:
                chat.add(await run.act(reply.calls, tools=own, parallel=self.parallel))
            else:
                chat.add(self.go_on)


@cache
def todo_tool() -> Tool:
    """The `todo` tool. It keeps no state: the list is its latest result in the conversation."""

    async def todo(open: list[str], done: tuple[str, ...] = ()) -> str:
        """Write down your to-do list."""
        lines = [f"[x] {item}" for item in done] + [f"[ ] {item}" for item in open]
        return "\n".join(lines) or "The list is empty."

    return replace(tool(todo, repeatable=True), role="engine")
