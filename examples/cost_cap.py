"""A cost cap: once a run has spent its budget, it makes no more model calls."""

import os
from decimal import Decimal

from ponder import Agent
from ponder.packs import Pack


def cost_cap(dollars: str) -> Pack:
    async def check(ctx, ask, proceed):
        spent = ctx.usage  # from the journal, so it includes sub-agents and survives a resume
        if spent.turns and spent.cost is None:
            ctx.stop("cost_unknown", notice="The model has no price, so the cap can't be kept.")
        if (spent.cost or 0) >= Decimal(dollars):
            ctx.stop("cost_cap", notice="The budget is spent.")
        return await proceed(ask)

    return Pack("cost_cap", around_ask=check, streams=True)


agent = Agent(os.environ.get("PONDER_MODEL", "local")).use(cost_cap("0.50"))

if __name__ == "__main__":
    outcome = agent.run_sync("Name a prime number.")
    print(outcome.output, f"({outcome.status}, cost: {outcome.usage.cost})")
