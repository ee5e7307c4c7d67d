"""The OpenAI Agents SDK on Chat Completions; with ``--db``, ``SQLiteSession``.

Option: ``aiohttp``.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from drivers.harness import MODEL, Config, Run, main, openai_client

from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    Runner,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)


@asynccontextmanager
async def build(config: Config) -> AsyncIterator[Run]:
    """Yield a runner that shares one agent."""
    set_tracing_disabled(True)

    async def lookup(key: str) -> str:
        """Look up a key."""
        return config.lookup(key)

    async with openai_client(config) as client:
        agent = Agent(
            name="bench",
            model=OpenAIChatCompletionsModel(MODEL, client),
            tools=[function_tool(lookup)],
        )

        async def run(prompt: str, run_id: str) -> str:
            session = SQLiteSession(run_id, config.db) if config.db else None
            result = await Runner.run(agent, prompt, max_turns=config.max_turns, session=session)
            if session:
                session.close()
            return str(result.final_output)

        yield run


if __name__ == "__main__":
    main(build)
