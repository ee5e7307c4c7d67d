"""A hand-written tool loop on the bare ``openai`` SDK. Option: ``aiohttp``."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from drivers.harness import LOOKUP_SCHEMA, MODEL, Config, Run, main, openai_client


@asynccontextmanager
async def build(config: Config) -> AsyncIterator[Run]:
    """Yield a runner that shares one client."""
    async with openai_client(config) as client:

        async def run(prompt: str, run_id: str) -> str:
            messages: list[dict[str, Any]] = [{"role": "user", "content": prompt}]
            for _ in range(config.max_turns):
                reply = await client.chat.completions.create(
                    model=MODEL, messages=messages, tools=[LOOKUP_SCHEMA]
                )
                message = reply.choices[0].message
                if not message.tool_calls:
                    return str(message.content)
                messages.append(message.to_dict())
                for call in message.tool_calls:
                    result = config.lookup(**json.loads(call.function.arguments))
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
            raise RuntimeError("too many turns")

        yield run


if __name__ == "__main__":
    main(build)
