"""`backtest`: what it gives a new agent, what it finds, and that nothing really happens."""

import asyncio
import hashlib
import sqlite3
import threading
from contextlib import closing
from contextvars import ContextVar
from dataclasses import replace
from datetime import date, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel
from support.postgres import postgres_server
from support.scenarios import NESTED_TASK, TASK, Shop, agent_for, effects_of, nested_agent

from ponder import (
    Agent,
    Approve,
    Call,
    ModelError,
    Reject,
    Respond,
    ToolContext,
    ToolError,
    Usage,
    UsageError,
    tool,
)
from ponder.engines import registry
from ponder.evals import Change, Judge, backtest, backtest_sync, cases_from, compare, import_chats
from ponder.packs import HumanGate, Memory, Pack, Remember
from ponder.stores import MemoryStore, delete, open_store
from ponder.testing import Say, ScriptedModel
from ponder.toolkits import HumanToolkit

LOOK, REFUND = Call("order", {"id": 7}), Call("refund", {"id": 7, "euros": 40})
EMAIL = Call("email", {"text": "Sorry"})


class Desk:
    """An agent with a store, and tools that note each time that they really run."""

    def __init__(self, store=None):
        self.ran, self.state = [], "paid"
        tools = [tool(self.order, repeatable=True), self.refund, self.email]
        self.agent = Agent(tools=tools, store=store or MemoryStore())

    def order(self, id: int) -> str:
        self.ran.append("order")
        return f"Order {id} is {self.state}."

    def refund(self, id: int, euros: float, notify: bool = True) -> str:
        self.ran.append("refund")
        self.state = "refunded"
        return f"Refunded {euros:g}."

    def email(self, text: str) -> str:
        self.ran.append("email")
        return "Sent."

    def saying(self, *script):
        self.model = ScriptedModel(script)
        return self.agent.replace(model=self.model)

    async def record(self, *script, task="Refund order 7", **options):
        outcome = await self.saying(*script).run(task, **options)
        self.ran.clear()
        return outcome

    async def turn(self, *script, **options):
        (turn,) = (await backtest(self.saying(*script), **options)).turns
        assert options.get("live_reads") or not self.ran
        return turn

    @property
    def told(self):
        return [m.content for m in self.model.requests[-1].messages if m.role == "tool"]


@pytest.fixture
def desk():
    return Desk()


def found(turn):
    return [f"{change.kind} {change}" for change in turn.differences]


async def contents(store, user=None):
    runs = [(run, await store.read(run.run_id)) for run in await store.runs()]
    return runs, await store.items(user, "memory:remember")


# Writes and reads


async def test_calls_get_their_recorded_results_in_any_order_and_spelling(desk):
    await desk.record(LOOK, REFUND, EMAIL, "Done.")
    spelt = Call("refund", {"euros": "40.0", "id": 7, "notify": True})
    turn = await desk.turn([EMAIL, spelt], LOOK, "Done.")
    assert (turn.verdict, turn.score, len(turn.writes)) == ("same", 1, 2)
    assert desk.told == ["Sent.", "Refunded 40.", "Order 7 is paid."]


async def test_new_missing_and_changed_writes_are_named(desk):
    await desk.record(REFUND, Call("refund", {"id": 8, "euros": 5}), "Done.")
    turn = await desk.turn(Call("refund", {"id": 8, "euros": 6}), EMAIL, "Partly done.")
    assert (turn.verdict, turn.score) == ("changed", 0)
    assert found(turn) == [
        "changed refund(id=8, euros=5 → 6)",
        'new email(text="Sorry")',
        "missing refund(id=7, euros=40)",
    ]


def test_a_change_deep_in_long_arguments_is_shown_by_its_path():
    old = {"user": "ana", "note": "x" * 50, "pay": [{"card": 1, "euros": 250}], "bags": 1}
    new = old | {"pay": [{"card": 1, "euros": 25}, {"card": 2}], "seat": "4A"}
    assert str(Change("changed", "book", old, new)) == (
        'book(user="ana", …, pay[0].euros=250 → 25, pay[1]=(none) → {"card": 2}, '
        'seat=(none) → "4A")'
    )


async def test_a_repeat_is_refused_as_it_would_be_in_production(desk):
    await desk.record(REFUND, "Done.")
    assert (await desk.turn(REFUND, REFUND, "Done.")).verdict == "same"
    desk.agent = desk.agent.replace(tools=tool(desk.refund, on_repeat="run"))
    assert found(await desk.turn(REFUND, REFUND, "Done.")) == ["new refund(id=7, euros=40)"]


async def test_a_read_gets_the_result_from_before_or_after_the_write(desk):
    await desk.record(LOOK, REFUND, LOOK, "Done.")
    await desk.turn(REFUND, LOOK, "Done.")
    assert desk.told[-1] == "Order 7 is refunded."
    await desk.turn(LOOK, LOOK, REFUND, "Done.")
    assert desk.told[:2] == ["Order 7 is paid."] * 2


async def test_an_unrecorded_read_ends_the_turn_unless_reads_are_live(desk):
    await desk.record(REFUND, "Done.")
    report = await backtest(desk.saying(LOOK))
    assert report.counts == {"same": 0, "changed": 0, "unfollowed": 1}
    assert report.turns[0].note == "The recording has no result for order(id=7)."
    assert not (report.writes_differ)
    assert not (report.conclusive)
    assert not (desk.ran)
    turn = await desk.turn(LOOK, REFUND, EMAIL, "Done.", live_reads=True)
    assert (desk.ran, found(turn)) == (["order"], ['new email(text="Sorry")'])


async def test_a_new_write_counts_even_if_its_turn_is_not_followed(desk):
    await desk.record(REFUND, "Done.")
    report = await backtest(desk.saying(EMAIL, LOOK))
    assert (report.turns[0].verdict, report.writes_differ) == ("unfollowed", True)
    assert found(report.turns[0]) == ['new email(text="Sorry")']


async def test_turns_lend_each_other_reads_but_not_across_a_write(desk):
    scripts = [["Hello."], [LOOK, "Paid."], [REFUND, "Done."], ["Bye."]]
    ids = [(await desk.record(*script, thread="t")).run_id for script in scripts]
    verdicts = [(await desk.turn(LOOK, *scripts[n][-2:], runs=[ids[n]])).verdict for n in (0, 2, 3)]
    assert verdicts == ["same", "same", "unfollowed"]


async def test_a_repeatable_write_is_still_a_write(desk):
    desk.agent = desk.agent.replace(tools=tool(desk.refund, repeatable=True, writes=True))
    await desk.record(REFUND, "Done.")
    turn = await desk.turn(Call("refund", {"id": 7, "euros": 4}), "Done.", live_reads=True)
    assert (found(turn), desk.ran) == (["changed refund(id=7, euros=40 → 4)"], [])


async def test_the_write_of_a_tool_that_is_gone_is_missing(desk):
    await desk.record(LOOK, REFUND, "Done.")
    desk.agent = desk.agent.replace(tools=[])
    assert found(await desk.turn(REFUND, "Done.")) == ["missing refund(id=7, euros=40)"]


async def test_errors_and_typed_results_come_back_as_they_were():
    class Order(BaseModel):
        total: Decimal

    def order() -> Order:
        return Order(total=Decimal("9.50"))

    def refund() -> str:
        raise ToolError("Too late.")

    async def engine(run):
        typed, failed = await run.act([Call("order"), Call("refund")])
        return f"{typed.value.total!r} {failed.error}"

    agent = Agent(ScriptedModel([]), engine=engine, tools=[order, refund], store=MemoryStore())
    await agent.run("Go")
    (turn,) = (await backtest(agent)).turns
    assert (turn.verdict, turn.new.output) == ("same", "Decimal('9.50') Too late.")


async def test_an_argument_can_be_ignored(desk):
    await desk.record(EMAIL, "Done.")
    reworded = Call("email", {"text": "Apologies"}), "Done."
    assert (await desk.turn(*reworded)).verdict == "changed"
    for name in ("text", "email.text"):
        assert (await desk.turn(*reworded, ignore=[name])).verdict == "same"
        assert desk.told == ["Sent."]
    with pytest.raises(UsageError, match="No tool has an argument"):
        await desk.turn(*reworded, ignore=["refund.text"])


# History


async def test_each_turn_gets_its_recorded_history_and_input(desk):
    await desk.record(LOOK, "It is paid.", task="Order 7?", thread="t", user="ana")
    await desk.record("Fine.", task="Thanks", thread="t", user="ana", context={"tier": "gold"})
    await desk.record("Later.", task="More", thread="t", user="ana")
    old = ScriptedModel(lambda request: "Another answer.")
    report = await backtest(desk.agent.replace(model=old, instructions="Be new."), concurrency=1)
    system, *said = old.requests[1].messages
    assert [m.content for m in said] == [
        "Order 7?",
        "",
        "Order 7 is paid.",
        "It is paid.",
        "Thanks",
    ]
    assert "Be new." in system.content
    assert "gold" in system.content
    assert [turn.name for turn in report.turns] == ["ana/t #1", "ana/t #2", "ana/t #3"]
    assert report.turns[1].replies_to == "It is paid."


async def test_history_reaches_past_a_deleted_run(desk):
    ids = [(await desk.record(n, task=n, thread="t")).run_id for n in ("1", "2", "3", "4")]
    await delete(desk.agent.store, ids[1])
    await desk.turn("3", runs=[ids[2]])
    assert [m.content for m in desk.model.requests[0].messages[1:]] == ["1", "1", "3"]


async def test_a_turn_is_not_told_what_a_waiting_run_did_later(desk):
    desk.agent = desk.agent.use(HumanGate(["refund"]))
    paused = await desk.record(REFUND, thread="t")
    aside = await desk.record("Soon.", task="When?", thread="t", on_pending="keep")
    sent = desk.model.requests[0].messages
    await desk.saying("Done.").resume(paused.run_id, {paused.pauses[0].id: Approve()})
    desk.ran.clear()
    assert (await desk.turn("Soon.", runs=[aside.run_id])).verdict == "same"
    assert desk.model.requests[0].messages == sent


async def test_a_message_that_steered_the_old_run_reaches_the_new_one(desk):
    async def steer(request):
        waiting.append(asyncio.create_task(agent.run("And 8", thread="t", on_busy="steer")))
        while not await agent.store.items(None, "inbox:t"):
            await asyncio.sleep(0)
        return LOOK

    waiting, agent = [], desk.saying(steer, "Both.")
    await agent.run("Order 7", thread="t")
    await waiting[0]
    desk.ran.clear()
    await desk.turn("Both.")
    assert [m.content for m in desk.model.requests[0].messages[1:]] == ["Order 7", "And 8"]


# Every engine, sub-agents and packs


@pytest.mark.parametrize("engine", [*sorted(registry._ENGINES), "nested"])
async def test_nothing_runs_and_nothing_is_stored_in_any_engine(engine):
    shop, store = Shop(), MemoryStore()
    make = nested_agent if engine == "nested" else lambda *given: agent_for(engine, *given)
    agent = make(shop, store)
    await shop.finish(agent, await agent.run(NESTED_TASK if engine == "nested" else TASK))
    before, ran = await contents(store), []

    async def note(name):
        ran.append(name)

    (turn,) = (await backtest(make(Shop(during=note), store))).turns
    assert (turn.verdict, turn.score, {*ran}) == ("same", 1, {"model"})
    assert sorted(f"{c.tool} {c.new['order']}" for c in turn.writes) == shop.effects

    other = MemoryStore()  # a recording without any of these calls
    await Agent(ScriptedModel(["No."]), name=agent.name, store=other).run(turn.task)
    (turn,) = (await backtest(make(fresh := Shop(), store), other, live_reads=True)).turns
    assert {change.kind for change in turn.writes} <= {"new"}
    assert bool(turn.writes) == bool(effects_of(engine))
    assert (fresh.effects, await contents(store)) == ([], before)


@pytest.mark.parametrize("engine", ["plan", "code", "supervisor"])
async def test_another_engine_can_make_the_same_writes(engine):
    shop, store = Shop(), MemoryStore()
    old = agent_for("react", shop, store)
    await shop.finish(old, await old.run(TASK))
    (turn,) = (await backtest(agent_for(engine, fresh := Shop(), store))).turns
    assert (turn.verdict, len(turn.writes), fresh.effects) == ("same", 2, [])


async def test_a_thread_stays_with_the_agent_that_it_was_handed_to(desk):
    heard = []
    billing = Agent(name="billing", tools=desk.agent.tools, on_event=heard.append)
    desk.agent = desk.agent.replace(tools=[], handoffs=[billing])
    await desk.record(Call("transfer_to_billing"), REFUND, "Done.", thread="t")
    await desk.record(EMAIL, "Sent.", thread="t")
    heard.clear()
    new = desk.saying(Call("transfer_to_billing"), REFUND, "Done.", EMAIL, REFUND, "Sent.")
    first, second = (await backtest(new.replace(on_event=heard.append), concurrency=1)).turns
    assert (first.verdict, found(second)) == ("same", ["new refund(id=7, euros=40)"])
    assert (second.new.agent, desk.ran, heard) == ("billing", [], [])


async def test_the_hooks_of_a_sub_agent_apply_and_their_own_calls_do_not_run(desk):
    async def cap(ctx, call, proceed):
        await ctx.act([EMAIL])
        return await proceed(replace(call, arguments={"id": 7, "euros": 25}))

    clerk = Agent(name="clerk", tools=desk.agent.tools)
    script = Call("clerk", {"task": "Refund"}), REFUND, "Done.", "Done."
    desk.agent = desk.agent.replace(tools=clerk.as_tool())
    await desk.record(*script)
    desk.agent = desk.agent.replace(tools=clerk.use(Pack("cap", around_call=cap)).as_tool())
    assert found(await desk.turn(*script)) == [
        "changed refund(id=7, euros=40 → 25)",
        'new email(text="Sorry")',
    ]


@pytest.mark.parametrize("live_reads", [False, True])
async def test_memory_is_as_it_was_and_is_not_written(desk, live_reads):
    def home(city):
        return Call("remember", {"topic": "home", "fact": city})

    desk.agent = desk.agent.use(Remember())
    await desk.record(home("Paris"), "Noted.", user="ana")
    moved = await desk.record(home("Rome"), "Noted.", user="ana")
    before = await contents(desk.agent.store, "ana")
    script = home("Oslo"), Call("forget", {"topic": "home"}), "Noted."
    turn = await desk.turn(*script, runs=[moved.run_id], live_reads=live_reads)
    assert [change.kind for change in turn.differences] == ["changed", "new"]
    system = desk.model.requests[0].messages[0].content
    assert "Paris" in system
    assert "Rome" not in system
    assert await contents(desk.agent.store, "ana") == before


async def test_a_history_of_your_own_is_as_it_was_and_is_not_saved(desk):
    kept = []
    desk.agent = desk.agent.configure(Memory(load=lambda _: kept, save=lambda _, m: kept.extend(m)))
    _, second, _ = [await desk.record(n, task=n, thread="t") for n in "123"]
    turn = await desk.turn("2", runs=[second.run_id])
    assert [m.content for m in desk.model.requests[0].messages[1:]] == ["1", "1", "2"]
    assert (turn.verdict, turn.writes, len(kept)) == ("same", [], 6)


async def test_the_history_is_kept_when_only_one_agent_loads_its_own(desk):
    kept, plain = [], desk.agent
    own = plain.configure(Memory(load=lambda _: kept, save=lambda _, m: kept.extend(m)))
    for thread, old, new in (("a", own, plain), ("b", plain, own)):
        desk.agent = old
        _, second, _ = [await desk.record(n, task=n, thread=thread) for n in "123"]
        desk.agent = new
        await desk.turn("2", runs=[second.run_id])
        assert [m.content for m in desk.model.requests[0].messages[1:]] == ["1", "1", "2"]


async def test_a_search_of_memory_finds_only_what_was_known(desk):
    desk.agent = desk.agent.use(pack := Remember(shown_chars=0))
    await pack.of(desk.agent.store, "ana").set("old car", "A red car")
    await asyncio.sleep(0.002)  # journals keep milliseconds
    await desk.record("Hello.", user="ana")
    await pack.of(desk.agent.store, "ana").set("new car", "A blue car")
    await desk.turn(Call("recall", {"query": "car"}), "Red.")
    assert desk.told == ['"old car": "A red car"']


async def test_an_engine_that_waits_for_ever_is_not_followed(desk):
    async def patient(run):
        while True:
            await run.sleep(60)

    await desk.record("Done.")
    desk.agent = desk.agent.replace(engine=patient)
    assert (await desk.turn()).verdict == "unfollowed"


@pytest.mark.parametrize("live_reads", [False, True])
async def test_a_remote_agent_is_sent_nothing(desk, wire, live_reads):
    from ponder.interop import a2a_agent

    remote = a2a_agent(wire.url, name="billing", description="Refunds.")
    await desk.record("No.")
    desk.agent = desk.agent.replace(tools=remote.as_tool())
    turn = await desk.turn(Call("billing", {"task": "Refund 7"}), "Done.", live_reads=live_reads)
    assert found(turn) == ['new send_to_billing(task="Refund 7")']
    assert (wire.requests, wire.probes) == ([], [])


@pytest.mark.parametrize("live_reads", [False, True])
async def test_a_repeatable_tool_that_passes_on_an_idempotency_key_is_a_write(desk, live_reads):
    def charge(ctx: ToolContext, euros: int) -> str:
        desk.ran.append(ctx.idempotency_key)
        return "Charged."

    def pay(ctx: ToolContext, euros: int) -> str:
        return charge(ctx, euros)

    desk.agent = desk.agent.replace(tools=[tool(each, repeatable=True) for each in (charge, pay)])
    await desk.record(Call("charge", {"euros": 5}), "Done.")
    turn = await desk.turn(Call("pay", {"euros": 5}), "Done.", live_reads=live_reads)
    assert (desk.ran, turn.verdict) == ([], "changed" if live_reads else "unfollowed")
    assert found(await desk.turn("No.")) == ["missing charge(euros=5)"]


async def test_a_live_read_can_not_write_to_the_store(desk):
    async def peek(ctx: ToolContext) -> str:
        await ctx.store.put(None, "memory:remember", "key", "value")
        await ctx.store.delete(old.run_id)
        return ctx.deps

    old = await desk.record("Done.")
    before = await contents(desk.agent.store)
    desk.agent = desk.agent.replace(tools=tool(peek, repeatable=True))
    await desk.turn(Call("peek"), "Done.", live_reads=True, deps="live")
    assert (desk.told, await contents(desk.agent.store)) == (["live"], before)


# Pauses


@pytest.mark.parametrize(
    ("answer", "ungated"),
    [
        (Approve(), []),
        (Approve({"euros": 10}), ["changed refund(id=7, euros=10 → 40)"]),
        (Reject("No."), ["changed refund(id=7, euros=40), which a person declined"]),
        (Respond("By hand."), ["changed refund(id=7, euros=40), which a person declined"]),
    ],
)
async def test_people_decide_as_they_did(desk, answer, ungated):
    plain, desk.agent = desk.agent, desk.agent.use(HumanGate())
    paused = await desk.record(REFUND)
    await desk.saying("Done.").resume(paused.run_id, {paused.pauses[0].id: answer})
    told, desk.ran = desk.told, []
    assert ((await desk.turn(REFUND, "Done.")).verdict, desk.told) == ("same", told)
    assert found(await desk.turn(REFUND, EMAIL, "Done.")) == ['new email(text="Sorry")']
    desk.agent = plain
    assert found(await desk.turn(REFUND, "Done.")) == ungated


async def test_only_the_same_question_gets_the_recorded_answer(desk):
    desk.agent = desk.agent.replace(tools=HumanToolkit())
    paused = await desk.record(Call("ask_human", {"question": "Which order?"}))
    assert (await desk.turn()).note == "The recorded turn still waits for a person."
    await desk.saying("Done.").resume(paused.run_id, {paused.pauses[0].id: Respond("7")})
    turn = await desk.turn(Call("ask_human", {"question": "which  order?"}), "Done.")
    assert (turn.verdict, desk.told) == ("same", ["7"])
    turn = await desk.turn(Call("ask_human", {"question": "Sure?"}))
    assert (turn.verdict, turn.note) == ("unfollowed", "The recording has no answer to: Sure?")


async def test_an_undone_turn_is_compared_as_it_was_and_its_undo_is_no_turn(desk):
    undoable = tool(desk.refund, undo=lambda **_: desk.ran.append("undo"))
    desk.agent = desk.agent.replace(tools=undoable)
    done = await desk.record(REFUND, "Done.", thread="t")
    await desk.saying().undo(done.run_id)
    desk.ran.remove("undo")
    assert (await desk.turn(REFUND, "Done.")).verdict == "same"


# Choosing turns, scoring and going on


async def test_filters(desk):
    for number in range(12):
        await desk.record("Hi.", user="ana" if number < 4 else "bo", thread=f"t{number % 2}")
    await desk.saying("Hi.").replace(name="other").run("Hi")
    await desk.saying("Hi.").run("Hi", dry_run=True)
    await desk.saying("Hi.").fork((await desk.record("Hi.")).run_id, 0)
    agent, today = desk.agent.replace(model=ScriptedModel(lambda _: "Hi.")), date.today()

    async def ids(**filters):
        return [turn.old.run_id for turn in (await backtest(agent, **filters)).turns]

    assert len(await ids()) == len(await ids(since=today - timedelta(1), until=today)) == 13
    assert [len(await ids(user="ana")), len(await ids(user="bo", thread="t0"))] == [4, 4]
    assert len(await ids(agent_name="other")) == 1
    sample = await ids(sample=5)
    assert len(sample) == 5
    assert {*sample} < {*await ids(sample=6)}
    assert any([await ids(sample=5, seed=seed) != sample for seed in range(1, 9)])
    for filters, why in [
        ({"since": datetime.now() + timedelta(1)}, "matches the filters"),
        ({"until": today - timedelta(2)}, "matches the filters"),
        ({"agent_name": "x"}, "only of: agent, other"),
        ({"runs": ["x"]}, "no run 'x'"),
        ({"sample": 0}, "at least 1"),
        ({"since": "monday"}, "a date"),
    ]:
        with pytest.raises(UsageError, match=why):
            await ids(**filters)


async def test_answers_are_scored_against_the_old_ones_and_costs_are_summed(desk):
    await desk.record(Say("It is paid.", usage=Usage(1, 90, 10, cost=Decimal("0.004"))))
    judge = ScriptedModel([{"reason": "Alike.", "correct": True}], name="wise")
    new = desk.saying(Say("Paid in full.", usage=Usage(1, 40, 10, cost=Decimal("0.001"))))
    report = await backtest(new, scorer=Judge(judge))
    assert '"expected": "It is paid."' in judge.requests[0].messages[-1].content
    assert str(report).splitlines()[-3:] == [
        "answers  1 of 1 the same (model-judged by wise)",
        "tokens   100 → 50 (-50%)",
        "cost     $0.0040 → $0.0010 (-75%)",
    ]


async def test_kept_turns_are_not_run_again_but_failed_ones_are(desk):
    for task in "abc":
        await desk.record(REFUND, "Done.", task=task, user="ana")
    keep, asked, down = MemoryStore(), ContextVar("asked"), ContextVar("down")
    asked.set([]), down.set("b")  # a fingerprint does not see these

    async def reply(request):
        asked.get().append(task := request.messages[1].content)
        return ModelError("down") if task == down.get() else "No."

    agent = desk.agent.replace(model=ScriptedModel(reply))
    first = await backtest(agent, keep=keep)
    assert [t.failed for t in first.turns] == [False, True, False]
    assert not first.conclusive
    asked.set([]), down.set(None)
    second = await backtest(agent, keep=keep)
    assert (asked.get(), second.counts["changed"]) == (["b"], 3)
    assert second.turns[0].to_dict() == first.turns[0].to_dict() | {"reused": True}
    assert not any(t.reused for t in (await backtest(agent.replace(goal="New"), keep=keep)).turns)
    await keep.erase("ana")
    assert not any(t.reused for t in (await backtest(agent, keep=keep)).turns)


# The store


def test_a_sqlite_file_is_left_byte_for_byte(tmp_path):
    path = tmp_path / "runs.db"
    desk = Desk(path)
    desk.saying(REFUND, "Done.").run_sync("Refund", thread="t")
    asyncio.run(open_store(path).close())
    before = hashlib.sha256(path.read_bytes()).digest()
    assert backtest_sync(desk.saying(EMAIL, "Done.")).writes_differ
    assert hashlib.sha256(path.read_bytes()).digest() == before
    assert not sum(wal.stat().st_size for wal in tmp_path.glob("*-wal"))
    with pytest.raises(UsageError, match="can't be kept in the store"):
        backtest_sync(desk.saying(), keep=path)


async def test_the_stores_that_a_call_opens_leave_no_thread_behind(tmp_path):
    agent = Agent(ScriptedModel(lambda request: "Hello."), store=tmp_path / "runs.db")
    await agent.run("Hi")
    before = {*threading.enumerate()}
    await backtest(agent, keep=tmp_path / "kept.db")
    await compare({"agent": agent}, await cases_from(agent), store=tmp_path / "trials.db")
    chat = [{"role": role, "content": "Hi"} for role in ("user", "assistant")]
    await import_chats(agent, [chat], tmp_path / "logs.db")
    for thread in {*threading.enumerate()} - before:
        if not thread.name.startswith(("asyncio", "ponder-tool")):  # the pools that all share
            thread.join(10)
            assert not thread.is_alive(), thread
    await agent.store.close()


async def test_no_store_is_made_or_upgraded(tmp_path, desk):
    path = tmp_path / "runs.db"
    with pytest.raises(UsageError, match="There is no store at"):
        await backtest(desk.saying(), path)
    assert not path.exists()
    await open_store(path).runs()
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("DELETE FROM ponder_migrations WHERE version > 1")
    with pytest.raises(UsageError, match="earlier release"):
        await backtest(desk.saying(), path)


@pytest.fixture
def postgres():
    with postgres_server() as server:
        yield server.new_database()


async def test_postgres_is_only_read(postgres):
    desk = Desk(open_store(postgres))
    await desk.record("Hello.", thread="t")
    await desk.record(REFUND, "Done.", thread="t")
    before = await contents(desk.agent.store)
    report = await backtest(desk.saying("Hello.", EMAIL, "Done."), concurrency=1)
    assert (report.counts["changed"], await contents(desk.agent.store)) == (1, before)
