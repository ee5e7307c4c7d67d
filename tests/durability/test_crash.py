"""Every registered engine is cut off at every position in its journal, in every store."""

import asyncio
import random

import pytest
from support.scenarios import (
    NESTED_TASK,
    TASK,
    Mortal,
    Shop,
    agent_for,
    effects_of,
    essence,
    nested_agent,
)

from ponder.engines import engine_names

pytestmark = pytest.mark.slow


def uneven_shop(seed):
    chance = random.Random(seed)

    async def dawdle(_):
        for _ in range(chance.randrange(12)):
            await asyncio.sleep(0)

    return Shop(during=dawdle)


async def survives_every_cut(build, task, store, effects):
    shop = Shop()
    agent = build(shop, store)
    whole = await shop.finish(agent, await agent.run(task))
    assert (whole.status, shop.effects) == ("ok", effects)

    for position in range(len(await store.read(whole.run_id))):
        shop, run_id = uneven_shop(position), f"cut-{position}"
        doomed = build(shop, Mortal(store, position))
        died = await doomed.run(task, run_id=run_id)
        if died.status == "paused":
            died = await shop.finish(doomed, died)
        assert (died.stop_reason, len(await store.read(run_id))) == ("store_error", position)

        agent, asked = build(shop, store), shop.model_calls
        recorded = (await agent.replay(run_id)).usage.turns if position else 0
        outcome = await (agent.resume(run_id) if position % 2 else agent.run(task, run_id=run_id))
        outcome = await shop.finish(agent, outcome)
        assert essence(outcome) == essence(whole), position
        assert shop.effects == effects, position
        assert shop.model_calls - asked == whole.usage.turns - recorded, position


@pytest.mark.parametrize("engine", engine_names())
async def test_a_run_cut_anywhere_ends_the_same_with_no_side_effect_twice(engine, any_store):
    def build(shop, store):
        return agent_for(engine, shop, store)

    await survives_every_cut(build, TASK, any_store, effects_of(engine))


async def test_so_do_four_patterns_inside_each_other(store):
    effects = ["log 7", "log 8", "refund 7", "refund 8"]
    await survives_every_cut(nested_agent, NESTED_TASK, store, effects)
