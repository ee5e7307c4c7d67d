"""Structured chat: every turn, the answer too, is one JSON object with at most one action."""

from dataclasses import dataclass
from typing import ClassVar

from ponder.runtime import Run

PROMPT = "Solve the task, one action at a time. Each thought is a few words: what you need next."


@dataclass(frozen=True)
class StructuredChat:
    """Like `ReAct`, but every reply is one JSON object with at most one tool call.

    That holds for the answer too, and whatever the model's calling mode.
    """

    name: ClassVar[str] = "structured"

    max_steps: int = 100
    """The most model calls, after which the run stops with its best answer."""
    prompt: str = PROMPT
    """The start of the system prompt, before the agent's goal and instructions."""

    async def __call__(self, run: Run) -> object:
        """Work on the task of `run`, and return the answer. An `Agent` calls this."""
        chat = run.chat(self.prompt)
        for _ in run.steps(self.max_steps):
            reply = await run.ask(chat, tools=run.tools, as_json=True, thought=True, parallel=False)
            if not reply.calls:
                return reply.answer
            chat.add(await run.act(reply.calls, parallel=False))
