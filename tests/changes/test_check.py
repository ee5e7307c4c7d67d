"""`Agent.check` says whether new code will resume each open run, and why not."""

import pytest
from support.travel import BOOK, CHARGE, SEARCH, UPGRADE

from ponder import Agent, Call, UnknownRun, tool
from ponder.engines import ReAct
from ponder.stores import export, import_run


def scripted(travel, store, body):
    async def engine(run):
        await body(run)
        await run.act([UPGRADE])

    return Agent(engine=engine, tools=travel.tools, store=store)


async def test_each_open_run_is_checked_and_nothing_is_called_or_stored(travel, any_store):
    agent = travel.agent(any_store, SEARCH, BOOK, UPGRADE)
    for name in "ab":
        await agent.run("Go", run_id=name, user=name)
    await travel.agent(any_store).run("It has ended")
    await agent.replace(name="other").run("Not ours")

    async def state():
        stored = [await export(any_store, run.run_id) for run in await any_store.runs()]
        return stored, travel.log.copy(), len(travel.requests)

    before = await state()
    found = await agent.replace(instructions="Be brief.").check()
    assert [(each.run.user, each.ok, each.pauses[0].tool) for each in found] == [
        ("a", True, "upgrade"),
        ("b", True, "upgrade"),
    ]
    assert [each.run.user for each in await agent.check(user="b")] == ["b"]
    assert await state() == before
    with pytest.raises(UnknownRun):
        await agent.check(found[0].run.run_id, user="b")


def with_a_floor(room: str, floor: int) -> None: ...


@pytest.mark.parametrize(
    ("change", "problem", "key"),
    [
        (lambda t: {"engine": "plan"}, "the engine 'react', not of 'agent' with 'plan'", None),
        (lambda t: {"name": "desk"}, "a run of 'agent'", None),
        (lambda t: {"tools": t.tools[1:]}, "no longer has search", None),
        (lambda t: {"engine": ReAct(max_steps=1)}, "stops (max_steps) before upgrade(", "#4"),
        (
            lambda t: {"tools": [*t.tools[:-1], tool(with_a_floor, name="upgrade")]},
            "floor: Field required",
            "#4",
        ),
    ],
)
async def test_a_break_says_where_and_what_to_do(travel, store, change, problem, key):
    agent = travel.agent(store, BOOK, UPGRADE)
    await agent.run("Go")
    (found,) = await agent.replace(**change(travel)).check()
    assert (found.verdict, found.key) == ("breaks", key)
    assert problem in found.problem
    assert "restart" in found.remedy


async def test_a_call_with_other_arguments(travel, store):
    await scripted(travel, store, lambda run: run.act([CHARGE])).run("Go")
    dearer = Call("charge", {"amount": 95})
    (found,) = await scripted(travel, store, lambda run: run.act([dearer])).check()
    said = 'The run did charge({"amount": 90}), but the code now does charge({"amount": 95}).'
    assert (found.verdict, found.key, found.problem) == ("breaks", "#1", said)


@pytest.mark.parametrize(
    ("amount", "verdict"),
    [
        (lambda rate: 90, "resumes"),
        (lambda rate: rate, "unsure"),
        (lambda rate: rate / 2, "unsure"),
    ],
)
async def test_it_looks_past_a_new_step_without_doing_it(travel, store, amount, verdict):
    async def body(run):
        rate = await run.once(lambda: travel.log.append("asked"), name="rate")
        await run.act([Call("charge", {"amount": amount(rate)})])

    await scripted(travel, store, lambda run: run.act([CHARGE])).run("Go")
    (found,) = await scripted(travel, store, body).check()
    assert (found.verdict, travel.log) == (verdict, ["charge 90"])
    assert "new once 'rate'" in (found.problem or found.notes[0])


async def test_an_engine_that_asks_for_ever_does_not_hang_it(travel, store):
    async def insist(run):
        while (await run.ask_human("Sure?")).value != "yes":
            pass

    await scripted(travel, store, lambda run: run.act([])).run("Go")
    assert [each.verdict for each in await scripted(travel, store, insist).check()] == ["unsure"]


async def test_deps_are_needed_only_if_the_engine_reads_them(travel, store):
    agent = scripted(travel, store, lambda run: run.act([Call("charge", run.deps or {})]))
    await agent.run("Go", deps={"amount": 90})
    assert [each.remedy for each in await agent.check()] == ["Give the check deps=."]
    assert [each.ok for each in await agent.check(deps={"amount": 90})] == [True]
    plain = travel.agent(store, UPGRADE, name="plain")
    await plain.run("Go", deps="db")
    (found,) = await plain.check()
    assert (found.ok, "deps=" in found.notes[0]) == (True, True)


async def test_a_run_that_cannot_be_read_does_not_hide_the_others(travel, store):
    agent = travel.agent(store, UPGRADE)
    await agent.run("Go", run_id="r")
    text = (await export(store, "r")).replace('"r"', '"newer"').replace('"format":', '"format":9')
    await import_run(store, text)
    found = {each.run.run_id: each for each in await agent.check()}
    assert (found["r"].ok, "Upgrade Ponder" in found["newer"].problem) == (True, True)
