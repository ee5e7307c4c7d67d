"""`check` says what a real resume then does, under random changes to an agent's code."""

import json
import random
import re
from collections import Counter
from dataclasses import replace

import pytest
from support.scenarios import NESTED_TASK, TASK, Mortal, Shop, agent_for, nested_agent

from ponder import Agent, Approve, Call, Policy, Prompts, Respond, UsageError, tool
from ponder.engines import engine_names
from ponder.packs import HumanGate, Pack
from ponder.stores import MemoryStore, export

SEEDS = 60

pytestmark = pytest.mark.slow


def with_step(point, kind):
    async def step(run, *value):
        if kind == "once":
            await run.once(lambda: "Monday", name="today")
        elif kind == "ask":
            await run.ask(run.chat(task=TASK), output=str, stage="triage")
        elif kind == "question":
            await run.ask_human("Go on?")
        else:
            audit = tool(lambda: "ok", name="audit", repeatable=True)
            await run.act([Call("audit")], tools=[audit])
        return value[0] if value else None

    return lambda agent: agent.use(Pack(f"{point}-{kind}", **{point: step}))


def with_tool(name, change):
    return lambda tools: [change(each) if each.name == name else each for each in tools]


def refund_for_a_reason(order: int, reason: str) -> str:
    return f"REFUNDED-{order}"


def refund_in_euros(order: int, currency: str = "EUR") -> str:
    return f"REFUNDED-{order}"


def with_options(**options):
    def change(agent):
        engine = agent.spec.engine
        fitting = {name: value for name, value in options.items() if hasattr(engine, name)}
        return agent.replace(engine=replace(engine, **fitting)) if fitting else agent

    return change


OF_TOOLS = {
    "refund is renamed": with_tool("refund", lambda t: t.replace(name="repay")),
    "log is renamed": with_tool("log", lambda t: t.replace(name="note")),
    "a new argument": with_tool(
        "refund", lambda _: tool(refund_for_a_reason, name="refund", approval=True)
    ),
    "an optional one": with_tool(
        "refund", lambda _: tool(refund_in_euros, name="refund", approval=True)
    ),
    "no approval": with_tool("refund", lambda t: t.replace(approval=False)),
    "more approval": with_tool("log", lambda t: t.replace(approval=True)),
    "a description": with_tool("lookup", lambda t: t.replace(description="Find it.")),
}
OF_AGENTS = {
    "instructions": lambda agent: agent.replace(instructions="Be brief."),
    "prompts": lambda agent: agent.replace(prompts=Prompts(goal="Aim: $goal"), goal="Help."),
    "a policy": lambda agent: agent.replace(policy=Policy(deny=["refund"])),
    "a gate": lambda agent: agent.use(HumanGate()),
    "a name": lambda agent: agent.replace(name="other"),
    "one step": with_options(max_steps=1),
    "in order": with_options(parallel=False),
    "an approved plan": with_options(approve_plan=True),
    "another executor": with_options(executor="functions", generator="functions"),
    **{
        f"{kind} {point}": with_step(point, kind)
        for point in ("before", "after")
        for kind in ("once", "ask", "question", "call")
    },
}


def build(engine, shop, store, changes):
    usual = shop.tools
    for name in (each for each in changes if each in OF_TOOLS):
        shop.tools = OF_TOOLS[name](shop.tools)
    agent = nested_agent(shop, store) if engine == "nested" else agent_for(engine, shop, store)
    shop.tools = usual
    for name in (each for each in changes if each in OF_AGENTS):
        agent = OF_AGENTS[name](agent)
    return agent


def answers(outcome):
    given = {"question": Respond("Yes."), "unknown_outcome": Respond("It ran.")}
    return {pause.id: given.get(pause.kind, Approve()) for pause in outcome.pauses}


async def resumes(agent, run_id, pauses):
    """Whether the run goes on, with a person who agrees to all, and settles the calls it began."""
    records = [json.loads(line) for line in await agent.store.read(run_id)]
    asked = {each["key"].split(":")[0] for each in records if each["kind"] in ("pause", "started")}
    calls = {each["key"] for each in records if each["kind"] == "call"}
    try:
        outcome = await agent.resume(run_id, pauses)
        for _ in range(30):
            if outcome.status == "paused":
                outcome = await agent.resume(run_id, answers(outcome))
    except UsageError:
        return False
    for step in (each for each in outcome.steps if each.type == "tool_result"):
        if not (step.key in asked and re.search("Invalid arguments|not exist", step.error or "")):
            calls.discard(step.key)
    return outcome.stop_reason != "engine_error" and not (calls or outcome.pauses)


async def open_run(agent, task, chance):
    """A run that waits for a person, or whose process died. None if it came to its end."""
    agent = agent.replace(store=Mortal(agent.store, chance.choice([999, chance.randrange(1, 30)])))
    outcome = await agent.run(task, run_id="r")
    while outcome.status == "paused" and chance.random() < 0.4:
        outcome = await agent.resume("r", answers(outcome))
    return outcome if (await agent.store.info("r")).status in ("paused", "running") else None


@pytest.mark.parametrize("engine", [*engine_names(), "nested"])
async def test_for_the_engines_that_ship(engine):
    verdicts, every = Counter(), [*OF_TOOLS, *OF_AGENTS]
    for seed in range(SEEDS):
        chance, shop, store = random.Random(f"{engine} {seed}"), Shop(), MemoryStore()
        old = chance.sample(list(OF_AGENTS)[-8:], chance.randrange(3))
        new = [each for each in old if chance.random() < 0.8]
        new += chance.sample([each for each in every if each not in old], chance.randrange(1, 3))
        chance.shuffle(new)
        task = NESTED_TASK if engine == "nested" else TASK
        if not await open_run(build(engine, shop, store, old), task, chance):
            continue
        agent = build(engine, shop, store, new)
        before = await export(store, "r"), shop.effects, shop.model_calls
        (found,) = await agent.check("r")
        assert (await export(store, "r"), shop.effects, shop.model_calls) == before
        verdicts[found.verdict] += 1
        assert found.ok == await resumes(agent, "r", answers(found)), (seed, old, new, found)
    assert min(verdicts["resumes"], verdicts["breaks"]) >= 2, verdicts
    print(engine, verdicts)


STEPS = ["once:a", "once:b", "ask:a", "ask:b", "ask:", "question:a", "question:b", "log:1", "log:2"]


def program(steps, nesting, store):
    async def body(run):
        for step in steps:
            verb, _, name = step.partition(":")
            if verb == "once":
                await run.once(int, name=name)
            elif verb == "ask":
                await run.ask(run.chat(task=TASK), stage=name)
            elif verb == "question":
                await run.ask_human(name)
            else:
                await run.act([Call(verb, {"order": int(name)})])

    async def in_a_branch(run):
        await run.gather(body)

    async def in_a_sub_agent(run):
        await run.delegate(body)

    async def engine(run):
        await [body, in_a_branch, in_a_sub_agent][nesting](run)
        await run.ask_human("Close?", kind="review")

    shop = Shop()
    return Agent(shop.model(), engine=engine, tools=shop.tools, store=store)


@pytest.mark.parametrize("nesting", range(3))
async def test_for_an_engine_whose_steps_are_added_removed_and_moved(nesting):
    verdicts = Counter()
    for seed in range(5 * SEEDS):
        chance, store = random.Random(seed), MemoryStore()
        old = [*chance.choices(STEPS, k=chance.randrange(6)), "refund:7"]
        new = old.copy()
        for _ in range(chance.randrange(1, 3)):
            taken = new.pop(chance.randrange(len(new))) if new and chance.random() < 0.6 else None
            for step in chance.choice(
                [[], [taken or chance.choice(STEPS)], [chance.choice(STEPS)]]
            ):
                new.insert(chance.randrange(len(new) + 1), step)
        if await open_run(program(old, nesting, store), TASK, chance):
            agent = program(new, nesting, store)
            (found,) = await agent.check()
            verdicts[found.verdict] += 1
            assert found.ok == await resumes(agent, "r", answers(found)), (seed, old, new, found)
    assert min(verdicts["resumes"], verdicts["breaks"]) >= 20, verdicts
    print(nesting, verdicts)
