"""Random engines, made of every verb, go through random crashes."""

import asyncio
import random
import zlib
from functools import partial
from itertools import count

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from support.scenarios import Mortal, bury_the_dead

from ponder import Agent, Approve, Call, Limits, Reject, Respond, Retry, tool
from ponder.stores import MemoryStore
from ponder.testing import ScriptedModel

VERBS = ["change", "gated", "several", "ask", "once", "question", "sleep", "dawdle", "stop", "fail"]
PROGRAMS = st.recursive(
    st.lists(st.sampled_from(VERBS[:-2] * 2 + VERBS), min_size=1, max_size=3),
    lambda inner: st.lists(
        st.sampled_from(VERBS[:-2])
        | st.tuples(st.just("delegate"), inner, st.sampled_from([None, 0.01]))
        | st.tuples(st.just("gather"), st.lists(inner, min_size=2, max_size=3))
        | st.tuples(
            st.just("race"),
            st.lists(inner, min_size=2, max_size=3),
            st.integers(1, 3),
            st.sampled_from([None, 0.01]),
            st.sampled_from([None, 1, 2]),
            st.lists(st.sampled_from(VERBS), max_size=1),
        ),
        min_size=1,
        max_size=3,
    ),
    max_leaves=8,
)


async def perform(program, path, run):
    """Returns all that it saw. Each call's arguments depend on that, so replay checks it too."""
    seen = []
    for number, step in enumerate(program):
        name, *details = [step] if isinstance(step, str) else step
        label = f"{path}.{number}"
        arguments = {"label": label, "seen": zlib.crc32(repr(seen).encode())}
        match name, details:
            case (("change" | "gated" | "dawdle"), _):
                seen += [result.text for result in await run.act([Call(name, arguments)])]
            case "several", _:
                names = enumerate(["change", "gated", "change"])
                calls = [Call(n, arguments | {"label": f"{label}-{i}"}) for i, n in names]
                seen += [result.text for result in await run.act(calls)]
            case "ask", _:
                seen.append((await run.ask(run.chat())).answer)
            case "once", _:
                seen.append(await run.once(draw))
            case "question", _:
                seen.append(repr(await run.ask_human(label)))
            case "sleep", _:
                await run.sleep(3600)
            case "stop", _:
                run.stop("enough", repr(seen))
            case "fail", _:
                raise ValueError(label)
            case "delegate", [inner, seconds]:
                engine, limits = partial(perform, inner, label), Limits(seconds=seconds)
                clerk = Agent(engine=engine, name="clerk", tools=run.tools, limits=limits)
                seen.append((await run.delegate(clerk)).text)
            case "gather", [inners]:
                try:
                    seen += await run.gather(*bodies(inners, label).values())
                except ValueError as error:
                    seen.append(str(error))
            case "race", _:
                seen += await race(run, label, *details)
    return seen


async def race(run, label, inners, wanted, timeout, limit, between):
    seen = []
    async with run.as_completed(bodies(inners, label), timeout=timeout, limit=limit) as branches:
        async for branch in branches:
            reaction = await perform(between, f"{label}+{len(seen)}", run)
            seen.append([branch.name, branch.value, repr(branch.error), reaction])
            if len(seen) == wanted:
                break
    return seen


def bodies(programs, label):
    return {f"#{i}/:": partial(perform, each, f"{label}/{i}") for i, each in enumerate(programs)}


async def draw():
    return random.random()


class World:
    def __init__(self, seed):
        self.chance, self.changes, self.approved = random.Random(seed), [], set()

    def agent(self, program, store):
        async def change(label: str, seen: int) -> str:
            await self.take_a_while()
            self.changes.append(label)
            await self.take_a_while()
            return label

        async def gated(label: str, seen: int) -> str:
            assert label in self.approved
            return await change(label, seen)

        async def dawdle(label: str, seen: int) -> float:
            await asyncio.sleep(0.015)
            return self.chance.random()

        async def reply(_):
            await self.take_a_while()
            return str(self.chance.random())

        async def engine(run):
            report = await run.delegate(Agent(engine=partial(perform, program, ""), tools=tools))
            return report.text

        tools = [change, tool(gated, approval=True), tool(dawdle, repeatable=True)]
        return Agent(ScriptedModel(reply), engine=engine, store=store)

    async def take_a_while(self):
        for _ in range(self.chance.randrange(8)):
            await asyncio.sleep(0.012 if self.chance.random() < 0.02 else 0)

    def answer(self, pause):
        label = (pause.arguments or {}).get("label")
        if pause.kind == "unknown_outcome":
            return Respond(label) if label in self.changes else Retry()
        if pause.kind == "question":
            return Respond(self.chance.random())
        if pause.kind == "approval" and self.chance.random() < 0.2:
            return Reject()
        self.approved.add(label)
        return Approve()


async def live_through_crashes(program, seed):
    world, store = World(seed), MemoryStore()
    chance, outcome = world.chance, None
    for attempt in count():
        assert attempt < 300
        agent = world.agent(program, Mortal(store, chance.choice([chance.randrange(12), 10**6])))
        if await store.info("r"):
            pauses = [pause for pause in outcome.pauses if chance.random() < 0.7]
            outcome = await agent.resume("r", {pause.id: world.answer(pause) for pause in pauses})
        else:
            outcome = await agent.run("Go", run_id="r")
        await bury_the_dead()
        assert len(world.changes) == len(set(world.changes))
        if outcome.status == "ok":
            break
        assert outcome.stop_reason in ("store_error", "unfinished") or outcome.pauses, outcome

    results = outcome.results("change") + outcome.results("gated")
    assert (outcome.pauses, sorted(results)) == ([], sorted(world.changes))
    assert not [step for step in outcome.steps if "AssertionError" in (step.error or "")]
    assert (await world.agent(program, store).replay("r")).output == outcome.output


# Timeouts make a failure hard to repeat, so shrinking one would only take time.
@settings(
    max_examples=100,
    derandomize=True,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(PROGRAMS, st.integers(0, 1000))
def test_no_side_effect_is_repeated_or_lost_and_the_run_replays(program, seed):
    asyncio.run(live_through_crashes(program, seed))
