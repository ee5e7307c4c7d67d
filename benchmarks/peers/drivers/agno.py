"""Agno's ``Agent``; with ``--db``, ``SqliteDb`` written after every tool batch.

Options: ``aiohttp``; ``end-only`` (Agno's default: write only when the run ends).
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from drivers.harness import MODEL, Config, Run, main, openai_client

from agno.agent import Agent
from agno.models.openai import OpenAIChat


@asynccontextmanager
async def build(config: Config) -> AsyncIterator[Run]:
    """Yield a runner that shares one agent."""

    async def lookup(key: str) -> str:
        """Look up a key."""
        return config.lookup(key)

    storage: dict[str, Any] = {}
    if config.db:
        from agno.db.sqlite import SqliteDb

        checkpoint = "runs" if "end-only" in config.option else "tool-batch"
        storage = {"db": SqliteDb(db_file=config.db), "checkpoint": checkpoint}

    async with openai_client(config) as client:
        model = OpenAIChat(id=MODEL, base_url=config.base_url, async_client=client)
        limit = config.max_turns * config.width
        agent = Agent(
            model=model, tools=[lookup], tool_call_limit=limit, telemetry=False, **storage
        )

        async def run(prompt: str, run_id: str) -> str:
            return str((await agent.arun(prompt, session_id=run_id)).content)

        yield run
    if config.db:
        storage["db"].close()


if __name__ == "__main__":
    main(build)
