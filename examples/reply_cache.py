"""A cache of model replies: a request that was answered before costs nothing. Tools still run."""

import os

from ponder import Agent
from ponder.packs import Pack


def reply_cache(replies: dict) -> Pack:
    async def look_up(ctx, ask, proceed):
        if ask.temperature:  # samples are meant to differ
            return await proceed(ask)
        if (key := ask.fingerprint) in replies:
            return replies[key]
        reply = await proceed(ask)
        if not reply.problem:
            replies[key] = reply
        return reply

    return Pack("reply_cache", around_ask=look_up, streams=True)


agent = Agent(os.environ.get("PONDER_MODEL", "local")).use(reply_cache({}))

if __name__ == "__main__":
    for _ in range(2):
        outcome = agent.run_sync("Name a prime number.").raise_for_status()
        print(outcome.output, f"(model calls: {outcome.usage.turns})")
