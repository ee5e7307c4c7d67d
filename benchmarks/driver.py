"""Ponder's driver for ``peers/compare.py``: the public API, with validation, journal and trace on.

``lookup`` is not declared repeatable, so with ``--db`` each call's start is synced to disk first.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from drivers.harness import MODEL, Config, Run, main

from ponder import Agent
from ponder.engines import ReAct
from ponder.models import OpenAIChat


@asynccontextmanager
async def build(config: Config) -> AsyncIterator[Run]:
    """Yield a runner that shares one agent."""

    async def lookup(key: str) -> str:
        """Look up a key."""
        return config.lookup(key)

    # With "auto" it would first ask what the model can do, which the server counts as an error.
    model = OpenAIChat(MODEL, base_url=config.base_url, tool_calls="native")
    agent = Agent(model, tools=[lookup], engine=ReAct(config.max_turns), store=config.db)

    async def run(prompt: str, run_id: str) -> str:
        outcome = await agent.run(prompt)
        return str(outcome.raise_for_status().output)

    yield run
    await agent.store.close()


if __name__ == "__main__":
    main(build)
