"""smolagents' ``ToolCallingAgent``. It is blocking and stateful: one agent and thread per run."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import ClassVar

from drivers.harness import MODEL, Config, Run, main

from smolagents import LogLevel, OpenAIModel, Tool, ToolCallingAgent


@asynccontextmanager
async def build(config: Config) -> AsyncIterator[Run]:
    """Yield a runner that shares one model, and one agent when runs are sequential."""
    if config.db:
        raise SystemExit("smolagents has no SQLite persistence")

    class Lookup(Tool):
        name = "lookup"
        description = "Look up a key."
        inputs: ClassVar = {"key": {"type": "string", "description": "The key."}}
        output_type = "string"

        def forward(self, key: str) -> str:
            return config.lookup(key)

    model = OpenAIModel(
        MODEL, api_base=config.base_url, api_key="unused", client_kwargs={"max_retries": 0}
    )
    first = ToolCallingAgent(
        [Lookup()], model, max_steps=config.max_turns, verbosity_level=LogLevel.OFF
    )

    def run_alone(prompt: str) -> str:
        # Reusing the parsed templates saves reading a YAML file for every agent.
        templates = first.prompt_templates
        agent = ToolCallingAgent(
            [Lookup()], model, templates, max_steps=config.max_turns, verbosity_level=LogLevel.OFF
        )
        return str(agent.run(prompt))

    with ThreadPoolExecutor(config.runs) as threads:

        async def run(prompt: str, run_id: str) -> str:
            if config.concurrent:
                return await asyncio.get_running_loop().run_in_executor(threads, run_alone, prompt)
            return str(first.run(prompt))

        yield run


if __name__ == "__main__":
    main(build)
