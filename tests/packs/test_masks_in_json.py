"""A mask finds its text inside JSON, where a line break is an escape."""

import json
import re
from functools import partial

import pytest

from ponder import Agent, Call
from ponder.packs import Pack
from ponder.testing import ScriptedModel

hide = partial(re.compile(r"\b\d{4}\b").sub, "[pin]")


def ticket() -> dict:
    return {"body": "My PIN:\n7311"}


async def in_ask(ctx, ask, proceed):
    return await proceed(ask.map_text(hide))


async def in_call(ctx, call, proceed):
    return (await proceed(call)).map_text(hide)


@pytest.mark.parametrize("hook", [{"around_ask": in_ask}, {"around_call": in_call}])
async def test_text_at_the_start_of_a_line_is_masked(hook):
    model = ScriptedModel([Call("ticket"), "Read."])
    await Agent(model, tools=[ticket]).use(Pack("pins", **hook)).run("Read it")
    assert json.loads(model.requests[-1].messages[-1].content) == {"body": "My PIN:\n[pin]"}
