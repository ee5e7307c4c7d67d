"""Pydantic AI's ``Agent``; with ``--db``, its DBOS integration on SQLite. Option: ``aiohttp``."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from drivers.harness import MODEL, Config, Run, main, openai_client

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


@asynccontextmanager
async def build(config: Config) -> AsyncIterator[Run]:
    """Yield a runner that shares one agent."""

    async def lookup(key: str) -> str:
        """Look up a key."""
        return config.lookup(key)

    async def run(prompt: str, run_id: str) -> str:
        result = await agent.run(prompt, usage_limits=UsageLimits(request_limit=config.max_turns))
        return str(result.output)

    async with openai_client(config) as client:
        model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=client))
        if not config.db:
            agent = Agent(model, name="bench", tools=[lookup])
            yield run
            return

        from dbos import DBOS
        from pydantic_ai.durable_exec.dbos import DBOSDurability

        url = f"sqlite:///{config.db}"
        DBOS(
            config={
                "name": "bench",
                "system_database_url": url,
                "enable_otlp": False,
                "log_level": "ERROR",
            }
        )
        agent = Agent(
            model, name="bench", tools=[DBOS.step()(lookup)], capabilities=[DBOSDurability()]
        )
        workflow = DBOS.workflow()(run)
        DBOS.launch()
        try:
            yield workflow
        finally:
            DBOS.destroy()


if __name__ == "__main__":
    main(build)
