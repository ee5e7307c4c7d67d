"""Late turns of a thread: the history that a process keeps, and the summaries of small windows."""

import asyncio
import gc
import random
from contextlib import suppress

import pytest

from ponder import Agent, Approve, Call, Message, ModelError, UsageError, tool
from ponder.engines import Supervisor
from ponder.journal import recent
from ponder.journal.history import load_history
from ponder.journal.recent import recall_history
from ponder.stores import MemoryStore
from ponder.testing import ScriptedModel


async def log(text: str) -> str:
    return "Logged."


@tool(approval=True)
async def refund(text: str) -> str:
    return "Refunded."


def clerk(request):
    last = request.messages[-1]
    if not request.tools:
        return f"A summary of {len(last.content)} characters."
    verb = last.content.split()[0] if last.role == "user" else ""
    if verb in ("refused", "down"):
        return ModelError("No.", status=400 if verb == "refused" else 503)
    return Call(verb, {"text": last.content[:20]}) if verb in ("log", "refund") else "Done."


def sent(model):
    return "\n".join(message.content for message in model.requests[-1].messages)


class Counting(MemoryStore):
    runs_read = 0

    async def read(self, run_id, start=0):
        self.runs_read += 1
        return await super().read(run_id, start)

    async def read_many(self, run_ids):
        return {each: await self.read(each) for each in run_ids}


def laid_out(history):
    runs = [(r.link, r.messages, [m.ref for m in r.messages], r.done) for r in history.runs]
    return runs, history.summary, history.side_effects(), history.window, history.through


@pytest.mark.parametrize("seed", range(12))
async def test_a_kept_history_is_the_one_that_the_store_has(seed, monkeypatch):
    dice, store, differing, spared = random.Random(seed), Counting(), [], []

    async def compared(store, journal, prompts):
        before = store.runs_read
        kept = await recall_history(store, journal, prompts)
        between = store.runs_read
        if laid_out(kept) != laid_out(await load_history(store, journal, prompts)):
            differing.append(journal.run_id)
        spared.append(between - before < store.runs_read - between)
        return kept

    monkeypatch.setattr(recent, "recall_history", compared)
    model = ScriptedModel(clerk, context=dice.choice([1200, 3000, 100_000]))
    agent, threads = Agent(model, engine="functions", tools=[log, refund], store=store), ["main"]
    verbs = ["hello"] * 10 + ["log"] * 5 + ["refund", "refund", "refused", "refused", "down"]
    for step in range(90):
        user, thread, roll = dice.choice(["ada", "ada", "bob"]), dice.choice(threads), dice.random()
        runs = await store.runs(user=user, thread=thread)
        with suppress(UsageError):
            if roll < 0.04 and runs:
                await store.delete(dice.choice(runs[: dice.choice([1, 2, 99])]).run_id)
            elif roll < 0.05:
                await store.erase(user)  # as another process would
            elif roll < 0.07 and runs:
                await agent.fork(dice.choice(runs).run_id, 0, thread=f"fork {step}")
                threads[1:] = ["main", f"fork {step}"]
            elif roll < 0.18 and (pauses := await agent.pending(user=user)):
                pause = dice.choice(pauses)
                await agent.resume(pause.run_id, {pause.id: Approve()})
            elif roll < 0.22 and runs:
                await agent.resume(runs[0].run_id)
            else:
                text = f"{dice.choice(verbs)} {step} " + "word " * dice.randrange(60)
                pending = dice.choice(["keep", "keep", "keep", "reject"])
                await agent.run(text, thread=thread, user=user, on_pending=pending)
    assert differing == []
    assert any(spared)


@pytest.mark.parametrize("context", [2000, 100_000])
async def test_a_late_turn_reads_no_more_than_an_early_one(context):
    store, reads = Counting(), []
    agent = Agent(ScriptedModel(clerk, context=context), tools=[log], store=store)
    for turn in range(40):
        store.runs_read = 0
        await agent.run(f"log {turn} " + "word " * 30, thread="main")
        reads.append(store.runs_read)
    assert max(reads) == reads[1]


async def test_a_deleted_turn_is_gone_from_the_next(any_store):
    model = ScriptedModel(clerk)
    agent = Agent(model, tools=[log], store=any_store)
    turns = [await agent.run(text, thread="main") for text in ("a", "my PIN", "b", "c", "d")]
    assert "my PIN" in sent(model)
    await any_store.delete(turns[1].run_id)
    await agent.run("e", thread="main")
    assert "my PIN" not in sent(model)


async def in_memory(text):
    await asyncio.sleep(0)  # the loop still holds the last outcome
    gc.collect()
    return any(type(each) is Message and each.content == text for each in gc.get_objects())


@pytest.mark.parametrize("how", ["forgotten", "crowded out", "idle"])
async def test_the_process_lets_go_of_a_history(how, monkeypatch):
    model = ScriptedModel(lambda request: "Done.")
    agent = Agent(model)
    for text in (f"My PIN is {how}.", "a", "b"):
        await agent.run(text, thread="main", user="ada")
    model.requests.clear()
    assert await in_memory(f"My PIN is {how}.")
    if how == "forgotten":
        await agent.forget(user="ada")
    else:
        monkeypatch.setattr(recent, *(("MAX_IDLE", 0) if how == "idle" else ("MAX_BYTES", 5000)))
        for text in "ab":
            await agent.run(text, thread="main", user="bob")
    assert not await in_memory(f"My PIN is {how}.")


@pytest.mark.parametrize("team", ["no model", "larger window", "handoff", "long instructions"])
async def test_a_summary_for_a_small_window_serves_later_turns(team):
    model, large = ScriptedModel(clerk, context=4000), ScriptedModel(clerk, context=200_000)
    worker = Agent(model, name="worker", tools=[log])
    supervisor = Supervisor([worker], routing="round_robin", pass_through=True)
    triage = ScriptedModel([Call("transfer_to_worker")], context=200_000)
    agent = {
        "no model": Agent(engine=supervisor),
        "larger window": Agent(large, engine=supervisor),
        "handoff": Agent(triage, handoffs=[worker]),
        "long instructions": worker.replace(instructions="Be kind. " * 600),
    }[team]
    turns = [await agent.run(f"t{n} " + "word " * 30, thread="main") for n in range(70)]
    summaries = [c for turn in turns[-20:] for c in turn.model_calls if c.stage == "summary"]
    assert len(summaries) <= 4
    assert "A summary of" in sent(model)
    assert "t68 " in sent(model)
    assert turns[-1].model_calls[-1].request.messages == model.requests[-1].messages


async def test_an_agent_with_room_is_not_given_another_agents_summary():
    small, large = ScriptedModel(clerk, context=2000), ScriptedModel(clerk, context=200_000)
    team = [Agent(m, name=name, tools=[log]) for name, m in (("small", small), ("large", large))]

    async def both(run):
        return [(await run.delegate(each, history=True)).output for each in team][-1]

    agent = Agent(engine=both)
    for turn in range(30):
        await agent.run(f"t{turn} " + "word " * 40, thread="main")
    assert ("t0 " in sent(small), "t0 " in sent(large)) == (False, True)
