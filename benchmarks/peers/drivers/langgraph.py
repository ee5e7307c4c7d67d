"""LangChain's ``create_agent`` on LangGraph, with the default ("async") durability.

Options: ``aiohttp``; ``sync`` (``invoke`` and ``SqliteSaver``, sequential runs only);
``delta`` (messages kept in the beta ``DeltaChannel`` instead of a full copy per checkpoint).
"""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Annotated, Any

from drivers.harness import MODEL, Config, Run, main

import openai
from langchain.agents import AgentState, create_agent
from langchain.tools import tool
from langchain_openai import ChatOpenAI


def delta_state() -> Any:
    """Return an agent state whose checkpoints store only the new messages."""
    from langgraph.channels.delta import DeltaChannel

    def extend(messages: list[Any], writes: Any) -> list[Any]:
        return [*messages, *(message for write in writes for message in write)]

    class DeltaState(AgentState):
        messages: Annotated[list[Any], DeltaChannel(extend)]

    return DeltaState


@asynccontextmanager
async def build(config: Config) -> AsyncIterator[Run]:
    """Yield a runner that shares one compiled graph."""
    sync = "sync" in config.option

    def lookup(key: str) -> str:
        """Look up a key."""
        return config.lookup(key)

    async def alookup(key: str) -> str:
        """Look up a key."""
        return config.lookup(key)

    async with AsyncExitStack() as stack:
        saver: Any = None
        if config.db and sync:
            from langgraph.checkpoint.sqlite import SqliteSaver

            saver = stack.enter_context(SqliteSaver.from_conn_string(config.db))
        elif config.db:
            from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

            saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(config.db))
        http = (
            await stack.enter_async_context(openai.DefaultAioHttpClient())
            if "aiohttp" in config.option
            else None
        )
        agent = create_agent(
            ChatOpenAI(
                model=MODEL, base_url=config.base_url, max_retries=0, http_async_client=http
            ),
            [tool("lookup")(lookup if sync else alookup)],
            checkpointer=saver,
            state_schema=delta_state() if "delta" in config.option else None,
        )

        async def run(prompt: str, run_id: str) -> str:
            start = {"messages": [{"role": "user", "content": prompt}]}
            settings = {
                "recursion_limit": 2 * config.max_turns,
                "configurable": {"thread_id": run_id},
            }
            state = agent.invoke(start, settings) if sync else await agent.ainvoke(start, settings)
            return str(state["messages"][-1].content)

        yield run


if __name__ == "__main__":
    main(build)
