import asyncio
import json
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel
from support.scenarios import TASK, Mortal, agent_for

from ponder import (
    Agent,
    AgentStarted,
    Approve,
    Call,
    Limits,
    ModelError,
    Reject,
    ReplayMismatch,
    Respond,
    Retry,
    Step,
    StoreError,
    ToolContext,
    UnknownRun,
    UsageError,
    tool,
)
from ponder.packs import Tooling
from ponder.stores import MemoryStore, export, import_run
from ponder.testing import ScriptedModel


def calls_then_echoes(*calls, name="scripted"):
    def reply(request):
        last = request.messages[-1]
        return last.content if last.role == "tool" else list(calls)

    return ScriptedModel(reply, name=name)


@pytest.fixture
def keys():
    return []


@pytest.fixture
def interrupted(store, keys):
    """Gives an agent whose run "r" died inside its tool."""

    async def crash(**options):
        process = Mortal(store, 100)

        async def pay(context: ToolContext[None], amount: int) -> str:
            keys.append(context.idempotency_key)
            process.dead = True
            return "paid"

        model = calls_then_echoes(Call("pay", {"amount": 9}))
        agent = Agent(model, tools=[tool(pay, **options)], store=process)
        for pause in (await agent.run("Pay", run_id="r")).pauses:
            await agent.resume("r", {pause.id: Approve({"amount": 4})})
        return agent.replace(store=store)

    return crash


@pytest.mark.parametrize(
    ("answer", "runs", "heard"),
    [(Retry(), 2, "paid"), (Respond("It went."), 1, "It went."), (Reject(), 1, "unknown")],
)
async def test_a_tool_that_was_in_flight_waits_for_a_person(answer, runs, heard, interrupted, keys):
    agent = await interrupted()
    (pause,) = (await agent.resume("r")).pauses
    assert (pause.kind, pause.tool, pause.arguments) == ("unknown_outcome", "pay", {"amount": 9})
    assert len(keys) == 1
    done = await agent.resume("r", {pause.id: answer})
    assert heard in done.output
    assert keys == keys[:1] * runs
    assert (done.status, done.diagnostics, len(agent.model.requests)) == ("ok", [], 2)


async def test_a_repeatable_tool_is_run_again_with_the_same_key(interrupted, keys):
    agent = await interrupted(repeatable=True)
    assert ((await agent.resume("r")).output, keys) == ("paid", keys[:1] * 2)


async def test_a_tool_that_has_become_repeatable_since_still_waits(interrupted, keys):
    agent = await interrupted()
    changed = agent.replace(tools=[agent.tools[0].replace(repeatable=True, approval=True)])
    (pause,) = (await changed.resume("r")).pauses
    assert (pause.kind, len(keys)) == ("unknown_outcome", 1)
    assert (await changed.resume("r", {pause.id: Retry()})).output == "paid"


async def test_a_tool_that_has_gone_since_can_be_settled_but_not_retried(interrupted):
    agent = await interrupted()
    with pytest.raises(UsageError, match="tools= with pay"):
        await agent.replace(tools=[]).resume("r")
    (pause,) = (await agent.resume("r", tools=[])).pauses
    with pytest.raises(UsageError, match="needs the tool pay"):
        await agent.resume("r", {pause.id: Retry()}, tools=[])
    assert (await agent.resume("r", {pause.id: Respond("paid")}, tools=[])).output == "paid"


async def test_an_edit_outlasts_a_crash(interrupted):
    agent = await interrupted(approval=True)
    (pause,) = (await agent.resume("r")).pauses
    assert (pause.kind, pause.arguments) == ("unknown_outcome", {"amount": 4})
    done = await agent.resume("r", {pause.id: Respond("paid")})
    assert 'changed the arguments to {"amount": 4}' in done.output


async def test_each_timeout_of_a_side_effect_is_a_pause_of_its_own(store):
    @tool(timeout=0.01)
    async def pay() -> None:
        await asyncio.Event().wait()

    agent = Agent(calls_then_echoes(Call("pay")), tools=[pay], store=store)
    (first,) = (await agent.run("Pay")).pauses
    (second,) = (await agent.resume(first.run_id, {first.id: Retry()})).pauses
    assert (second.kind, second.id != first.id) == ("unknown_outcome", True)
    assert (await agent.resume(first.run_id, {first.id: Retry()})).pauses == [second]


async def test_different_calls_have_different_keys_even_under_a_reused_run_id(store, keys):
    async def pay(context: ToolContext[None], amount: int) -> None:
        keys.append(context.idempotency_key)

    for run_id, amount in [("a", 1), ("b", 1), ("a", 2)]:
        await store.delete(run_id)
        model = calls_then_echoes(*[Call("pay", {"amount": amount}, "call_0")] * 2)
        await Agent(model, tools=[tool(pay, on_repeat="run")], store=store).run(
            "Pay", run_id=run_id
        )
    assert len(set(keys)) == 6


class Watched(MemoryStore):
    """Calls `before` with the kinds of record in each append, and whether it is flushed."""

    def __init__(self, before):
        super().__init__()
        self.before = before

    async def lease(self, name, on_cancel):
        lease = await super().lease(name, on_cancel)
        append = lease.append

        async def watched(run, seq, records, *, sync):
            self.before([json.loads(record)["kind"] for record in records], sync)
            await append(run, seq, records, sync=sync)

        lease.append = watched
        return lease


async def test_an_approval_and_a_start_are_on_disk_before_the_tool_runs(shop):
    appends = []
    store = Watched(lambda kinds, sync: appends.append((kinds, sync, shop.effects)))
    agent = agent_for("react", shop, store)
    await shop.finish(agent, await agent.run(TASK))
    starts = [(sync, effects) for kinds, sync, effects in appends if "started" in kinds]
    assert starts == [(True, []), (True, ["log 7"])]
    assert all(sync for kinds, sync, _ in appends if {"answer", "end"} & {*kinds})


async def test_a_tool_whose_start_could_not_be_stored_is_known_not_to_have_run(shop):
    failures = [StoreError("The disk is full.")]

    def fail_once(kinds, _):
        if "started" in kinds and failures:
            raise failures.pop()

    agent = agent_for("react", shop, Watched(fail_once))
    failed = await agent.run(TASK)
    assert (failed.stop_reason, shop.effects, failed.diagnostics) == ("store_error", [], [])
    paused = await agent.resume(failed.run_id)
    assert ([pause.kind for pause in paused.pauses], shop.effects) == (["approval"], ["log 7"])


async def test_an_outcome_that_was_not_stored_shows_the_pauses_that_are(shop, store):
    paused = await agent_for("react", shop, store).run(TASK)
    failed = await agent_for("react", shop, Mortal(store, 0)).resume(
        paused.run_id, shop.answers(paused)
    )
    assert (failed.stop_reason, failed.pauses) == ("store_error", paused.pauses)
    assert shop.effects == ["log 7"]


async def test_a_run_goes_on_after_an_outage_and_after_a_limit(shop, store):
    log = Call("log", {"order": 7})
    script = [log, ModelError("Down."), Call("lookup", {"order": 7}), "So far.", "All done."]
    agent = Agent(ScriptedModel(script), tools=shop.tools, store=store)
    failed = await agent.run(TASK, limits=Limits(turns=2))
    assert (failed.status, failed.stop_reason) == ("error", "model_error")
    for _ in range(2):
        stopped = await agent.resume(failed.run_id)
        assert (stopped.stop_reason, stopped.output) == ("turns", "So far.")
    done = await agent.resume(failed.run_id, limits=Limits(turns=10))
    assert (done.status, done.output, shop.effects) == ("ok", "All done.", ["log 7"])
    assert [step.content for step in done.steps if step.type == "response"] == ["All done."]


async def questions(run):
    for _ in range(3):
        await run.ask_human("Go on?")
    return [(await run.ask(run.chat())).answer for _ in range(3)]


async def answer_next(agent, outcome, **options):
    return await agent.resume(outcome.run_id, {outcome.pauses[0].id: Respond("Yes")}, **options)


async def test_limits_that_were_given_hold_until_others_are_even_on_a_mere_poll(store):
    agent = Agent(ScriptedModel(lambda _: "Hi"), engine=questions, store=store)
    outcome = await answer_next(agent, await agent.run("Go", limits=Limits(turns=50)))
    await agent.resume(outcome.run_id, limits=Limits(turns=1))
    outcome = await answer_next(agent, await answer_next(agent, outcome))
    assert outcome.stop_reason == "turns"
    assert (await agent.resume(outcome.run_id, limits=Limits())).status == "ok"


async def test_what_a_run_was_given_is_asked_for_on_every_resume(shop, store):
    own, other = (ScriptedModel(lambda _, n=name: n, name=name) for name in ("own", "other"))
    agent = Agent(own, engine=questions, tools=shop.tools, store=store)
    given = {"model": other, "tools": shop.tools[:1], "deps": object()}
    given["overrides"] = Tooling(timeout=5)
    outcome = await agent.run("Go", **given)
    for _ in range(3):
        before = await store.read(outcome.run_id)
        for name in given:
            with pytest.raises(UsageError, match=f"needs.* {name}="):
                await answer_next(agent, outcome, **given | {name: None})
        with pytest.raises(UsageError, match="needs the agent 'agent'"):
            await answer_next(agent.replace(name="stranger"), outcome, **given)
        assert await store.read(outcome.run_id) == before
        outcome = await answer_next(agent, outcome, **given)
    assert (outcome.output, own.requests) == (["other"] * 3, [])


async def test_the_task_context_and_documents_come_back_but_deps_are_never_stored(store):
    agent = Agent(ScriptedModel(lambda _: "Hi"), engine=questions, store=store)
    secret = {"password": "hunter2"}
    outcome = await agent.run("Go north", context={"tier": "gold"}, documents=["Map"], deps=secret)
    for _ in range(3):
        outcome = await answer_next(agent, outcome, deps=secret)
    sent = "".join(message.content for message in agent.model.requests[0].messages)
    assert all(part in sent for part in ("Go north", "gold", "Map"))
    assert "hunter2" not in await export(store, outcome.run_id)


async def test_a_run_id_that_exists_gives_that_run(shop, any_store):
    agent = agent_for("react", shop, any_store)
    paused = await agent.run(TASK, run_id="r", thread="t")
    assert (await agent.run(TASK, run_id="r", thread="t")).pauses == paused.pauses
    done, asked = await shop.finish(agent, paused), shop.model_calls
    again = await agent.run(TASK, run_id="r", thread="t")
    assert (again.output, again.thread, again.steps) == (done.output, "t", done.steps)
    assert (shop.effects, shop.model_calls) == (["log 7", "refund 7"], asked)


@pytest.mark.parametrize("state", ["paused", "ok", "crashed"])
@pytest.mark.parametrize(
    ("what", "other"),
    [
        ("task", "Handle order 8."),
        ("thread", "bo"),
        ("thread", None),
        ("context", {"customer": "bo"}),
        ("documents", ["Bo's contract."]),
        ("agent", "other"),
    ],
)
async def test_a_run_id_is_refused_for_any_other_request(state, what, other, shop, store):
    request = {"task": TASK, "run_id": "r", "thread": "ada", "context": {"customer": "ada"}}
    agent = agent_for("react", shop, store)
    first = await agent.replace(store=Mortal(store, 2 if state == "crashed" else 99)).run(**request)
    if state == "ok":
        await shop.finish(agent, first)
    before = await export(store, "r"), shop.model_calls
    request |= {"agent": "agent", what: other}
    with pytest.raises(UsageError, match=f"another {what}"):
        await agent.replace(name=request.pop("agent")).run(**request)
    assert (await export(store, "r"), shop.model_calls) == before


@pytest.mark.parametrize("threads", ["aa", "ab", [None, None]])
async def test_one_run_id_started_twice_at_once_runs_once(threads, shop, any_store):
    agent = agent_for("react", shop, any_store)
    runs = (agent.run(TASK, run_id="r", thread=name) for name in threads)
    both = await asyncio.gather(*runs, return_exceptions=True)
    ends = sorted("error" if isinstance(each, UsageError) else each.status for each in both)
    assert (ends, shop.effects) == (["error", "paused"], ["log 7"])


async def test_an_unknown_run_or_an_id_that_is_not_text_raises(shop, any_store):
    agent = agent_for("react", shop, any_store)
    for call in (agent.resume, agent.cancel, agent.replay, lambda id: agent.fork(id, 0)):
        with pytest.raises(UnknownRun, match="nowhere"):
            await call("nowhere")
    with pytest.raises(UsageError, match="run id is text"):
        await agent.run(TASK, run_id=7)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [('"format":3', '"format":4', "Upgrade Ponder"), ('"key":"#1"', '"k":1', "damaged")],
)
async def test_a_newer_or_damaged_journal_is_refused_and_left_alone(
    old, new, complaint, shop, store
):
    agent = agent_for("react", shop, store)
    paused = await agent.run(TASK)
    text = (await export(store, paused.run_id)).replace(old, new)
    await store.delete(paused.run_id)
    await import_run(store, text)
    refused = await agent.resume(paused.run_id, shop.answers(paused))
    assert (refused.status, complaint in refused.error) == ("error", True)
    assert await export(store, paused.run_id) == text


class Parcel(BaseModel):
    price: Decimal
    sent: date


class Scalar:
    def tolist(self):
        return 3


PARCEL = Parcel(price=Decimal("1.10"), sent=date(2026, 1, 2))


@pytest.mark.parametrize(
    ("returned", "seen"),
    [
        *[(v, v) for v in (Decimal("1.10"), date(2026, 1, 2), {1}, b"\0\xff", float("nan"), None)],
        *[(v, v) for v in ("\0\ud800\u2028", {"$": "decimal"}, {1: 2}, 2**70)],
        ((1, 2), [1, 2]),
        (Scalar(), 3),
        (PARCEL, dict(PARCEL)),
    ],
    ids=ascii,
)
async def test_an_engine_gets_the_same_value_live_and_from_the_store(
    returned, seen, tmp_path, connect
):
    got = []

    async def engine(run):
        got.append((await run.act([Call("fetch")]))[0].value)
        await run.ask_human("Go on?")

    fetch = tool(lambda: returned, name="fetch")
    agent = Agent(engine=engine, tools=[fetch], store=connect(tmp_path / "runs.db"))
    assert (await answer_next(agent, await agent.run("Go"))).status == "ok"
    assert len(got) > 1
    assert set(map(repr, got)) == {repr(seen)}


async def test_listeners_and_later_outcomes_get_results_in_their_own_types(store):
    async def track() -> Parcel:
        return PARCEL

    async def engine(run):
        await run.delegate(clerk)
        await run.ask_human("Go on?")
        return PARCEL

    clerk = Agent(
        ScriptedModel([Call("track"), PARCEL]), name="clerk", tools=[track], output=Parcel
    )
    heard = []
    agent = Agent(engine=engine, output=Parcel, store=store, on_event=heard.append)
    done = await answer_next(agent, await agent.run("Go"))
    for events in (heard, done.trace, (await agent.resume(done.run_id)).trace):
        assert [e.result for e in events if isinstance(e, Step) and e.result] == [PARCEL] * 3
    assert [e.agent for e in heard if isinstance(e, AgentStarted)] == ["agent", "clerk", "agent"]


def act(name, order):
    return lambda run: run.act([Call(name, {"order": order})])


def engine_of(first, careless=False):
    async def second(run):
        await asyncio.sleep(0.01)
        try:
            await first(run)
        except Exception:
            if not careless:
                raise
        await act("refund", 8)(run)

    async def engine(run):
        await run.gather(act("refund", 7), second)

    return engine


async def fails(run):
    raise KeyError("a new bug")


@pytest.mark.parametrize(
    ("now", "complaint"),
    [
        (act("log", 2), r'has log\(\{"order": 1\}\), but .* log\(\{"order": 2\}\)'),
        (act("lookup", 1), r"has log\(.*but .* lookup\("),
        (lambda run: run.gather(), r"has log\(.*but .* 'branches'"),
    ],
)
@pytest.mark.parametrize("careless", [False, True])
async def test_a_mismatch_names_both_sides_and_changes_nothing(
    now, complaint, careless, shop, store
):
    agent = Agent(engine=engine_of(act("log", 1)), tools=shop.tools, store=store)
    paused = await agent.run("Go")
    before = await export(store, paused.run_id)
    with pytest.raises(ReplayMismatch, match=f"{paused.run_id} .* at #1/1#1 .*{complaint}"):
        await agent.replace(engine=engine_of(now, careless)).resume(
            paused.run_id, shop.answers(paused)
        )
    assert (await export(store, paused.run_id), shop.effects) == (before, ["log 1"])
    assert (await shop.finish(agent, paused)).status == "ok"


async def test_an_engine_that_now_fails_early_is_a_mismatch_too(shop, store):
    agent = Agent(engine=engine_of(act("log", 1)), tools=shop.tools, store=store)
    paused = await agent.run("Go")
    with pytest.raises(ReplayMismatch, match="a new bug"):
        await agent.replace(engine=engine_of(fails)).resume(paused.run_id, shop.answers(paused))
    assert await agent.pending() == paused.pauses


async def test_new_wording_does_not_strand_a_paused_run(shop, store):
    paused = await agent_for("react", shop, store).run(TASK)
    reworded = agent_for("react", shop, store, goal="Be brief", mode="text")
    assert (await shop.finish(reworded, paused)).output == "REFUNDED-7"
