"""The hooks in examples/, in every engine, nested, streamed and after a crash."""

import runpy
from dataclasses import replace
from decimal import Decimal
from itertools import count
from pathlib import Path

import pytest
from support.scenarios import (
    MODES,
    NESTED_TASK,
    TASK,
    Mortal,
    Receipt,
    Shop,
    agent_for,
    effects_of,
    nested_agent,
)

from ponder import Agent, Call
from ponder.engines import engine_names
from ponder.packs import Pack, map_text
from ponder.stores import MemoryStore
from ponder.testing import ScriptedModel

EXAMPLES = Path(__file__).parents[2] / "examples"
ENGINES = [*engine_names(), "nested"]
ADDRESS = "ada@example.com"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))[name]


def build(engine, shop, store=None, **options):
    """An agent, its task, and what a whole run does to the shop."""
    if engine == "nested":
        return nested_agent(shop, store), NESTED_TASK, ["log 7", "log 8", "refund 7", "refund 8"]
    return agent_for(engine, shop, store, **options), TASK, effects_of(engine)


class Priced:
    """A model whose every call costs a cent."""

    def __init__(self, model):
        self.name, self.profile, self._model = model.name, model.profile, model

    async def complete(self, request, on_delta=None):
        made = await self._model.complete(request, on_delta)
        return replace(made, usage=replace(made.usage, cost=Decimal("0.01")))


class Indiscreet(Shop):
    async def lookup(self, order: int) -> str:
        """Look an order up."""
        return f"{await super().lookup(order)} by bob@example.com"


@pytest.mark.parametrize("name", ["redactor", "cost_cap", "reply_cache"])
def test_an_example_is_short(name):
    assert len((EXAMPLES / f"{name}.py").read_text().splitlines()) < 30


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("engine", ENGINES)
async def test_the_redactor_keeps_addresses_from_the_model_and_the_stream(engine, mode):
    shop, events = Indiscreet(), []
    agent, task, effects = build(engine, shop, mode=mode)
    agent = agent.use(example("redactor")).replace(on_event=events.append)
    outcome = await shop.finish(agent, await agent.run(f"For {ADDRESS}: {task}"))
    assert (outcome.status, shop.effects) == ("ok", effects)
    sent = repr([request.messages for request in agent.model.requests])
    assert ("[email]" in sent, "@example" in sent, "bob@" in repr(events)) == (True, False, False)
    traced = [e.request.messages for e in outcome.trace if hasattr(e, "request")]
    assert (len(traced), "@example" in repr(traced)) == (shop.model_calls, False)


async def test_the_redactor_masks_what_the_model_writes():
    def send(to: str) -> str:
        return to.replace("@", " at ")

    script = [Call("send", {"to": ADDRESS}), {"refunded": True, "note": ADDRESS}]
    agent = Agent(ScriptedModel(script), tools=[send], output=Receipt).use(example("redactor"))
    *events, outcome = [event async for event in agent.stream("Go")]
    assert outcome.output == Receipt(refunded=True, note="[email]")
    assert "ada" not in repr([events, outcome.trace, outcome.messages])


@pytest.mark.parametrize("engine", ENGINES)
async def test_the_cost_cap_stops_a_run_and_holds_after_a_resume(engine):
    shop = Shop()
    agent, task, effects = build(engine, shop)
    agent = agent.replace(model=Priced(agent.model))
    if engine == "cot":  # its samples would all begin before any has been paid for
        agent = agent.replace(engine=replace(agent.engine, max_parallel=1))
    capped = agent.use(example("cost_cap")("0.01"))
    stopped = await shop.finish(capped, await capped.run(task))
    for outcome in (stopped, await capped.resume(stopped.run_id)):
        assert outcome.stop_reason == "cost_cap"
        assert (outcome.usage.cost, shop.model_calls) == (Decimal("0.01"), 1)
    raised = agent.use(example("cost_cap")("5"))
    outcome = await shop.finish(raised, await raised.resume(stopped.run_id))
    assert (outcome.status, shop.effects) == ("ok", effects)


async def test_the_cost_cap_does_not_take_an_unknown_cost_for_none():
    agent = agent_for("react", Shop()).use(example("cost_cap")("5"))
    assert (await agent.run(TASK)).stop_reason == "cost_unknown"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("engine", engine_names())
async def test_the_cache_answers_a_second_run_without_the_model(engine, mode):
    pack, outcomes = example("reply_cache")({}), []
    for shop in (Shop(), Shop()):
        agent, task, effects = build(engine, shop, mode=mode)
        if engine == "cot":
            agent = agent.replace(engine=replace(agent.engine, temperature=0))
        agent = agent.use(pack)
        outcomes.append(await shop.finish(agent, await agent.run(task)))
        assert shop.effects == effects
    first, second = outcomes
    assert (second.status, second.output, shop.model_calls) == ("ok", first.output, 0)
    assert (second.usage.turns, second.usage.total_tokens, second.usage.cost) == (0, 0, 0)


async def test_the_cache_tells_requests_apart():
    pack, model = example("reply_cache")({}), ScriptedModel(lambda request: "1")
    agent = Agent(model).use(pack)
    others = [agent.replace(instructions="Shout."), agent.replace(output=int)]
    for each in [agent, *others, agent.replace(tools=Shop().tools)] * 2:
        await each.run("One")
    await agent.run("Two")
    assert len(model.requests) == 5


def busy_pack():
    """It has effects of its own on both sides of `proceed`, and changes what passes."""

    async def around_ask(ctx, ask, proceed):
        await ctx.once(lambda: "before")
        reply = await proceed(ask.map_text(lambda text: text.replace("Handle", "Do")))
        await ctx.once(lambda: "after")
        return reply

    async def around_call(ctx, call, proceed):
        await ctx.once(lambda: "before")
        result = await proceed(call)
        await ctx.once(lambda: "after")
        return result.map_text(lambda text: text.replace("bob@", "someone at "))

    async def on_output(ctx, output):
        mark = await ctx.once(lambda: "!")
        return map_text(output, lambda text: text + mark) if ctx.agent == "agent" else output

    return Pack("busy", around_ask=around_ask, around_call=around_call, on_output=on_output)


@pytest.mark.parametrize(
    "engine",
    [pytest.param(e, marks=[] if e == "react" else pytest.mark.slow) for e in engine_names()],
)
async def test_a_crash_at_any_record_changes_nothing(engine):
    outputs = set()
    for lives in count(1):
        shop, store = Indiscreet(), MemoryStore()
        dying = Mortal(store, lives)
        agent = agent_for(engine, shop, dying).use(busy_pack())
        outcome = await shop.finish(agent, await agent.run(TASK, run_id="r"))
        if dying.dead:
            agent = agent.replace(store=Mortal(store, 10**6))
            outcome = await shop.finish(agent, await agent.resume("r"))
        assert (lives, outcome.status, shop.effects) == (lives, "ok", effects_of(engine))
        assert "bob@" not in repr([agent.model.requests, outcome.trace])
        outputs.add(outcome.output)
        if not dying.dead:
            break
    assert [output.count("!") for output in outputs] == [1]
