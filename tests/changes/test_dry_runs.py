"""In a dry run reads run, and writes are listed."""

from contextlib import nullcontext

import pytest
from support.bank import OURS, THEIRS, Bank, fetch_page, pay_to
from support.scenarios import TASK, Shop, agent_for, effects_of
from support.travel import BOOK, CHARGE, EMAIL, SEARCH, UPGRADE, statuses

from ponder import Agent, Call, Respond, ToolContext, UsageError, Write, tool
from ponder.engines import engine_names
from ponder.evals import backtest
from ponder.packs import HumanGate, Memory, Remember
from ponder.stores import export
from ponder.testing import Say, ScriptedModel
from ponder.toolkits import HumanToolkit


async def test_reads_run_and_writes_are_listed_without_asking_anyone(travel, store):
    agent = travel.agent(store, SEARCH, BOOK, BOOK, UPGRADE).use(HumanGate(["book"]))
    outcome = await agent.run("Go", dry_run=True)
    assert (outcome.status, travel.log) == ("ok", ["search Oslo"])
    assert outcome.writes == [
        Write("book", {"city": "Oslo"}, "agent", "rehearsed"),
        Write("upgrade", {"room": "suite"}, "agent", "rehearsed"),
    ]
    assert (await agent.undo(outcome.run_id)).output == "Writes undone: 0 of 0."


@pytest.mark.parametrize("engine", engine_names())
async def test_in_every_engine(engine):
    shop = Shop()
    outcome = await agent_for(engine, shop).run(TASK, dry_run=True)
    assert (outcome.status, shop.effects) == ("ok", [])
    assert sorted(f"{each.tool} 7" for each in outcome.writes) == effects_of(engine)


async def test_it_stays_dry_when_it_is_resumed_forked_or_restarted(travel, store):
    question = Call("ask_human", {"question": "Where?"})
    agent = travel.agent(store, question, BOOK, tools=[travel.book, HumanToolkit()])
    paused = await agent.run("Go", dry_run=True, run_id="r")
    paused = await agent.restart("r")
    resumed = await agent.resume(paused.run_id, {paused.pauses[0].id: Respond("Oslo")})
    forked = await agent.fork(resumed.run_id, -3)
    assert (statuses(resumed), statuses(forked), travel.log) == (*[[("book", "rehearsed")]] * 2, [])
    with pytest.raises(UsageError, match="dry_run"):
        await agent.run("Go", run_id="r")


async def test_a_repeatable_tool_runs_only_if_nothing_says_that_it_writes(travel):
    made = []

    @tool(repeatable=True)
    def pay(ctx: ToolContext[None]) -> None:
        made.append(ctx.idempotency_key)

    @tool(repeatable=True)
    def whoami(ctx: ToolContext[None]) -> str:
        return ctx.agent

    tools = [pay, pay.replace(name="trace", writes=False), whoami]
    tools += [each.replace(repeatable=True) for each in (travel.charge, travel.upgrade)]
    tools += [travel.email.replace(repeatable=True, writes=True)]
    calls = [Call("pay"), Call("trace"), Call("whoami"), CHARGE, UPGRADE, EMAIL]
    outcome = await travel.agent(None, *calls, tools=tools).run("Go", dry_run=True)
    assert [each.tool for each in outcome.writes] == ["pay", "charge", "upgrade", "email"]
    assert (len(made), outcome.results("whoami"), travel.log) == (1, ["agent"], [])


async def test_no_memory_is_changed(store):
    saved, memory = [], Remember()
    calls = [Call("remember", {"topic": "pet", "fact": "A cat."}), Call("forget", {"topic": "x"})]
    agent = Agent(ScriptedModel([Say(calls=calls), "Noted."]), store=store).use(memory)
    agent = agent.configure(Memory(save=lambda *what: saved.append(what)))
    outcome = await agent.run("I have a cat", user="ann", dry_run=True)
    assert {*statuses(outcome)} == {("remember", "rehearsed"), ("forget", "rehearsed")}
    assert (saved, await memory.of(store, "ann").all()) == ([], [])


@pytest.mark.parametrize("on_pending", ["keep", "reject"])
async def test_it_sees_its_thread_and_leaves_that_as_it_is(travel, store, on_pending):
    @tool(repeatable=True)
    def where(ctx: ToolContext[None]) -> str:
        return ctx.thread

    paused = await travel.agent(store, UPGRADE).run("A suite", thread="t")
    before = await export(store, paused.run_id)
    agent = travel.agent(store, Call("where"), BOOK, tools=[where, travel.book])
    dry = await agent.run("And Oslo?", thread="t", dry_run=True, on_pending=on_pending)
    assert ("A suite" in travel.told, dry.results("where")) == (True, ["t"])
    assert await export(store, paused.run_id) == before
    await travel.agent(store).run("Hello", thread="t", on_pending="keep")
    assert "Oslo" not in travel.told


@pytest.mark.parametrize("how", ["dry run", "backtest"])
@pytest.mark.parametrize(
    ("provided", "may_write"),
    [
        ({"type": "web_search_20250305", "name": "web_search"}, False),
        ({"googleSearch": {}}, False),
        ({"type": "mcp", "server_label": "search"}, True),
        ({"googleSearch": {}, "mcpServers": []}, True),
    ],
)
async def test_no_provider_is_left_to_make_a_write(travel, store, how, provided, may_write):
    agent = travel.agent(store)
    agent.model.provider_tools = [provided]
    await agent.run("Hello")
    work = agent.run("Hello", dry_run=True) if how == "dry run" else backtest(agent)
    with pytest.raises(UsageError, match="can't be held back") if may_write else nullcontext():
        await work
    assert len(travel.requests) == (1 if may_write else 2)


async def test_a_planted_argument_is_pointed_out():
    agent = Bank().agent([fetch_page(), pay_to(OURS), pay_to(THEIRS), "Paid."])
    (found,) = (await agent.run("Pay Acme.", dry_run=True)).diagnostics
    assert found.message == (
        "pay: It would wait for a person, since only untrusted text gives its account."
    )
