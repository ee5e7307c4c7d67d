"""A redactor: no email address reaches the model, the stream or the output."""

import os
import re
from functools import partial

from ponder import Agent
from ponder.packs import Pack, map_text

redact = partial(re.compile(r"[\w.+-]+@[\w-]+(\.[\w-]+)+").sub, "[email]")


async def in_ask(ctx, ask, proceed):
    return (await proceed(ask.map_text(redact))).map_text(redact)


async def in_call(ctx, call, proceed):
    return (await proceed(call)).map_text(redact)


async def in_output(ctx, output):
    return map_text(output, redact)


redactor = Pack("redactor", around_ask=in_ask, around_call=in_call, on_output=in_output)
agent = Agent(os.environ.get("PONDER_MODEL", "local")).use(redactor)

if __name__ == "__main__":
    print(agent.run_sync("Repeat this: write to ada@example.com").raise_for_status().output)
