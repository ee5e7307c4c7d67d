"""ReAct (Yao et al., 2022): think, act, observe, and repeat."""

from dataclasses import dataclass
from typing import ClassVar

from ponder.runtime import Run

PROMPT = "Use the tools to solve the task. Each thought is a few words: what you need next."


@dataclass(frozen=True)
class ReAct:
    """The default engine: the model thinks, calls tools and reads the results until it answers."""

    name: ClassVar[str] = "react"

    max_steps: int = 100
    """The most model calls, after which the run stops with its best answer."""
    prompt: str = PROMPT
    """The start of the system prompt, before the agent's goal and instructions."""

    async def __call__(self, run: Run) -> object:
        """Work on the task of `run`, and return the answer. An `Agent` calls this."""
        chat = run.chat(self.prompt)
        for _ in run.steps(self.max_steps):
            reply = await run.ask(chat, tools=run.tools, thought=True)
            if not reply.calls:
                return reply.answer
            chat.add(await run.act(reply.calls))
