"""What a user has is theirs alone: threads, run ids, pauses and cached results."""

import asyncio

import pytest
from support.scripts import sent

from ponder import Agent, Approve, Call, ToolContext, UnknownRun, UsageError, tool
from ponder.packs import HumanGate
from ponder.stores import MemoryStore
from ponder.testing import ScriptedModel
from ponder.tools import cached


def echo(request):
    return " / ".join(m.content for m in request.messages if m.role == "user")


def paying(store, paid):
    @tool(approval=True)
    async def pay(ctx: ToolContext) -> str:
        paid.append((ctx.user, ctx.idempotency_key))
        return "Paid."

    model = ScriptedModel(lambda r: "Done." if r.messages[-1].role == "tool" else Call("pay"))
    return Agent(model, tools=[pay], store=store)


async def test_threads_of_one_name_are_separate_conversations(any_store):
    agent = Agent(ScriptedModel(echo), store=any_store)
    for user in ("ada", "bob", None):
        await agent.run(f"I am {user}", thread="main", user=user)
    for user in ("ada", "bob", None):
        outcome = await agent.run("Who?", thread="main", user=user)
        assert (outcome.output, outcome.user) == (f"I am {user} / Who?", user)


async def test_names_that_would_join_alike_stay_apart():
    agent = Agent(ScriptedModel(echo))
    await agent.run("one", user="a:b", thread="c")
    assert (await agent.run("two", user="a", thread="b:c")).output == "two"


async def test_two_users_can_choose_the_same_run_id(any_store):
    agent = paying(any_store, paid := [])
    ada, bob = [await agent.run("Pay", run_id="order-7", user=user) for user in ("ada", "bob")]
    assert ada.pauses[0].id != bob.pauses[0].id
    assert [pause.user for pause in await agent.pending()] == ["ada", "bob"]
    await agent.resume("order-7", {ada.pauses[0].id: Approve()}, user="ada")
    await agent.resume(bob.run_id, {bob.pauses[0].id: Approve()})  # staff name no user
    assert [user for user, _ in paid] == ["ada", "bob"]
    assert len({key for _, key in paid}) == 2
    for run_id in ("order-7", ada.run_id):
        assert (await agent.run("Pay", run_id=run_id, user="ada")).run_id == ada.run_id
    assert len(paid) == 2


async def test_a_user_reaches_nothing_of_anothers(any_store):
    agent = paying(any_store, paid := [])
    for owner in ("ada", None):
        (pause,) = (await agent.run("Pay", thread="main", user=owner)).pauses
        for attempt in (
            agent.resume(pause.run_id, {pause.id: Approve()}, user="bob"),
            agent.cancel(pause.run_id, user="bob"),
            agent.fork(pause.run_id, 0, user="bob"),
            agent.replay(pause.run_id, user="bob"),
        ):
            with pytest.raises(UnknownRun):
                await attempt
        assert (await agent.run("Pay", run_id=pause.run_id, user="eve")).run_id != pause.run_id
    assert await agent.pending(user="bob") == await agent.pending("main", user="bob") == []
    assert await agent.threads(user="bob") == await agent.transcript("main", user="bob") == []
    assert await any_store.runs(user="bob") == paid == []
    assert len(await agent.pending(user="ada")) == 1


async def test_a_fork_belongs_to_the_user_of_its_source():
    agent = Agent(ScriptedModel(echo))
    first = await agent.run("Hi", thread="main", user="ada")
    assert (await agent.fork(first.run_id, 0, thread="other")).user == "ada"
    assert [each.thread for each in await agent.threads(user="ada")] == ["other", "main"]


def annotated(amount, who: ToolContext):
    return who.user != "vip"


@pytest.mark.parametrize("predicate", [annotated, lambda ctx, **_: ctx.user != "vip"])
async def test_an_approval_predicate_reads_the_user(predicate):
    pay = tool(lambda amount: "Paid.", name="pay", approval=predicate)
    for user, status in (("vip", "ok"), ("ada", "paused")):
        agent = Agent(ScriptedModel([Call("pay", {"amount": 5}), "Done."]), tools=[pay])
        outcome = await agent.run("Pay", user=user)
        assert (outcome.status, outcome.diagnostics) == (status, [])


async def test_cached_results_are_not_shared_between_users():
    looked_up = []
    balance = cached(tool(lambda: looked_up.append(1), name="balance", repeatable=True))
    for user in ("ada", "bob", "ada", None):
        await Agent(ScriptedModel([Call("balance"), "Done."]), tools=[balance]).run("?", user=user)
    assert len(looked_up) == 3


@pytest.mark.parametrize("user", ["", 7])
async def test_a_name_that_could_mean_everyone_is_refused(user):
    agent = Agent(ScriptedModel(echo))
    for call in (
        agent.run("Hi", user=user),
        agent.pending(user=user),
        agent.threads(user=user),
        agent.transcript("t", user=user),
        agent.forget(user),
    ):
        with pytest.raises(UsageError, match="user's name"):
            await call


async def test_a_store_without_users_says_so():
    class Plain:
        lease = MemoryStore().lease

    with pytest.raises(UsageError, match="ConversationStore"):
        await Agent(ScriptedModel(echo), store=Plain()).run("Hi", user="ada")


async def test_a_transcript_has_what_the_person_saw(any_store):
    agent = paying(any_store, [])
    first = await agent.run("Pay", thread="t", user="ada")
    await agent.resume(first.run_id, {first.pauses[0].id: Approve()})
    second = await agent.run("Again", thread="t", user="ada")
    entries = await agent.transcript("t", user="ada")
    assert [(e.role, e.text, e.run_id, e.status) for e in entries] == [
        ("user", "Pay", first.run_id, "ok"),
        ("assistant", "Done.", first.run_id, "ok"),
        ("user", "Again", second.run_id, "paused"),
    ]
    assert [list(e.pauses) for e in entries] == [[], [], second.pauses]
    assert [e.time for e in entries] == sorted(e.time for e in entries)
    assert await agent.transcript("t", user="ada", limit=1) == entries[2:]


async def test_a_transcript_has_no_draft_that_waits_for_review():
    agent = Agent(ScriptedModel(["A rude draft"])).use(HumanGate(review=True))
    await agent.run("Hi", thread="t")
    assert "rude" not in repr(await agent.transcript("t"))


async def test_threads_are_listed_newest_first_in_pages(any_store):
    agent = Agent(ScriptedModel(echo), store=any_store)
    for thread in "abca":
        await agent.run(thread, thread=thread, user="ada")
    await agent.run("No thread", user="ada")
    pages = [await agent.threads(user="ada", limit=2, offset=at) for at in (0, 2)]
    assert [[each.thread for each in page] for page in pages] == [["a", "c"], ["b"]]


async def test_forgetting_a_user_leaves_none_of_their_text(tmp_path, connect):
    agent = Agent(ScriptedModel(echo), store=connect(tmp_path / "runs.db"))
    first = await agent.run("My hamster is Quibble", thread="main", user="ada")
    await agent.fork(first.run_id, 0)
    await agent.run("I am Bob", thread="main", user="bob")
    await agent.forget(user="ada")
    assert not any(b"Quibble" in path.read_bytes() for path in tmp_path.iterdir())
    assert (await agent.run("Hi", thread="main", user="ada")).output == "Hi"
    assert (await agent.run("Hi", thread="main", user="bob")).output == "I am Bob / Hi"


async def test_forgetting_stops_a_run_and_drops_the_messages_behind_it(any_store):
    asked = asyncio.Event()

    async def hang(request):
        asked.set()
        await asyncio.Future()

    agent = Agent(model := ScriptedModel(hang), store=any_store)
    going = asyncio.create_task(agent.run("One", thread="t", user="ada"))
    await asked.wait()
    behind = asyncio.create_task(agent.run("Two", thread="t", user="ada", on_busy="queue"))
    while len(await agent.transcript("t", user="ada")) < 2:
        await asyncio.sleep(0.01)
    await agent.forget("ada")
    assert (await going).stop_reason == "cancelled"
    with pytest.raises(UnknownRun):
        await behind
    assert await any_store.runs() == await agent.transcript("t", user="ada") == []
    assert "Two" not in "".join(map(sent, model.requests))


async def test_a_users_own_tool_can_forget_them(any_store):
    async def close_account(ctx: ToolContext) -> str:
        await agent.forget(ctx.user)
        return "Closed."

    model = ScriptedModel([Call("close_account")])
    agent = Agent(model, tools=[close_account], store=any_store)
    outcome = await asyncio.wait_for(agent.run("Erase me", thread="t", user="ada"), 30)
    assert (outcome.stop_reason, await any_store.runs()) == ("store_error", [])


async def test_a_notice_is_in_the_transcript_once_however_often_its_run_is_resumed():
    async def refuse(run):
        run.stop("no", notice="No.")

    agent = Agent(engine=refuse)
    await agent.resume((await agent.run("Hi", thread="t")).run_id)
    assert [entry.text for entry in await agent.transcript("t")] == ["Hi", "No."]
