"""What a model is sent of a long run or thread."""

import random
import re

import pytest
from support.desks import is_summary
from support.scenarios import Mortal
from support.scripts import MODES, sent

from ponder import Agent, Call, ContextPolicy, Limits, ModelError, Usage, UsageError, tool
from ponder.core.errors import ContextOverflow
from ponder.engines import ReAct
from ponder.stores import MemoryStore, open_store
from ponder.testing import Say, ScriptedModel


@tool(repeatable=True)
async def read(page: int, size: int = 500, letter: str = "x") -> str:
    return f"<{page}>".ljust(size, letter)


def size_of(request):
    """In tokens, at three bytes each."""
    calls = "".join(str(call.arguments) for m in request.messages for call in m.calls)
    return len((sent(request) + calls).encode()) // 3


def reader(pages, summary=lambda request: "Gist.", **options):
    """A model that reads the page after the last one that it is shown."""

    def respond(request):
        if is_summary(request):
            return summary(request)
        page = 1 + max(map(int, re.findall(r"<(\d+)>", sent(request))), default=0)
        return Call("read", {"page": page}) if page <= pages else "Done."

    return ScriptedModel(respond, **{"context": 2000} | options)


def summaries(model):
    return [request for request in model.requests if is_summary(request)]


@pytest.mark.parametrize("seed", range(40))
async def test_any_conversation_is_sent_paired_within_the_window_and_with_its_task(seed):
    rng = random.Random(seed)
    window, stated = rng.choice([2000, 5000, 40_000]), rng.random() < 0.6
    mode, numbers, steps, accepted = rng.choice(["native", *MODES]), iter(range(9999)), [], []
    policy = ContextPolicy(summarise_at=rng.choice([None, 0.3, 0.5]))

    def call():
        size = rng.choice([10, 10, window // 5, window // 2, window * 5])
        arguments = {"page": next(numbers), "size": size, "letter": rng.choice("xxx語")}
        return Call(rng.choice(["read", "read", "write", "missing"]), arguments)

    def provider(request):
        if size_of(request) > window:
            assert not stated
            return ContextOverflow("too long", status=400)
        accepted.append(request)
        if is_summary(request):
            return "gist " * rng.choice([1, window])
        return steps.pop() if steps else "Done."

    model = ScriptedModel(provider, context=window if stated else None, tool_calls=mode)
    tools = [read, read.replace(name="write", repeatable=False)]
    agent = Agent(model, tools=tools, context_policy=policy, goal="Be exact.")
    for turn in range(4):
        steps += [[call() for _ in range(rng.randint(1, 3))] for _ in range(rng.randint(0, 8))]
        task = f"Task {turn}. " + "word " * rng.choice([0, window // 20])
        accepted.clear()
        outcome = await agent.run(task, thread="t")
        assert (outcome.status, outcome.error) == ("ok", None)
        assert [each.request for each in outcome.model_calls] == accepted
        for request in (each for each in accepted if not is_summary(each)):
            assert "Be exact." in request.messages[0].content
            assert sent(request).count(task.strip()) == 1
            waiting = []
            for message in request.messages:
                if message.role == "tool":
                    assert message.call_id == waiting.pop(0)
                else:
                    assert waiting == []
                    waiting = [each.id for each in message.calls]
            assert waiting == []


async def test_a_long_run_summarises_each_exchange_once_and_shows_the_summary():
    model = reader(30, lambda request: f"Gist {len(summaries(model))}.")
    outcome = await Agent(model, tools=[read]).run("Read")
    count = len(summaries(model))
    assert [call.stage for call in outcome.model_calls].count("summary") == count > 2
    everything = "".join(map(sent, [*summaries(model), model.requests[-1]]))
    assert re.findall(r"<(\d+)>", everything) == [str(page) for page in range(1, 31)]
    assert re.findall(r"Gist (\d+)", everything) == [str(n + 1) for n in range(count)]


async def test_no_summary_is_written_again_wherever_a_run_is_cut():
    whole = await Agent(reader(14), tools=[read]).run("Read")
    for lives in range(1, 200):
        store, model = MemoryStore(), reader(14)
        first = await Agent(model, tools=[read], store=Mortal(store, lives)).run("Read", run_id="r")
        outcome = await Agent(model, tools=[read], store=store).run("Read", run_id="r")
        texts = [[sent(call.request) for call in each.model_calls] for each in (outcome, whole)]
        assert texts[0] == texts[1], lives
        assert len(model.requests) <= whole.usage.turns + 1  # the reply that was being stored
        if first.status == "ok":
            return
    raise AssertionError("The first run never finished.")


async def test_what_a_failed_summary_left_out_is_counted_and_goes_into_the_next():
    replies = iter(["First.", ModelError("down", status=503)])
    model = reader(30, lambda request: next(replies, "Later."))
    outcome = await Agent(model, tools=[read]).run("Read")
    assert (outcome.status, outcome.diagnostics[-1].code) == ("ok", "summary_failed")
    _, failed, third, *_ = summaries(model)
    following = model.requests[model.requests.index(failed) + 1]
    assert re.search(r"First\.\n\[\d+ earlier messages", sent(following))
    assert re.findall(r"<\d+>", sent(failed))[0] in sent(third)


async def test_a_summary_is_written_by_the_model_that_the_engine_asked():
    model = reader(20)

    async def engine(run):
        chat = run.chat()
        while (reply := await run.ask(chat, tools=run.tools, model=model)).calls:
            chat.add(await run.act(reply.calls))
        return reply.answer

    assert (await Agent(tools=[read], engine=engine).run("Read")).output == "Done."
    assert summaries(model)


async def test_a_summary_that_spends_the_budget_buys_no_further_call():
    model = reader(30, lambda request: Say("Gist.", usage=Usage(1, 10**6, 0)))
    outcome = await Agent(model, tools=[read], limits=Limits(tokens=10**6)).run("Read")
    assert (outcome.stop_reason, is_summary(model.requests[-1])) == ("tokens", True)


async def test_long_instructions_leave_a_summary_less_room():
    model = ScriptedModel(lambda request: "Noted.", context=3000)
    agent = Agent(model, instructions="rule " * 800)
    for _ in range(12):
        await agent.run("word " * 200, thread="t")
    assert summaries(model)
    assert max(map(size_of, model.requests)) <= 3000 * 0.75


@pytest.mark.parametrize(
    ("context", "size"), [(None, 50_000), (8000, 4000), (32_000, 60_000), (200_000, 400_000)]
)
async def test_a_result_that_fits_is_sent_whole(context, size):
    model = ScriptedModel([Call("read", {"page": 1, "size": size}), "Done."], context=context)
    outcome = await Agent(model, tools=[read]).run("Read")
    assert model.requests[-1].messages[-1].content == outcome.results("read")[0]
    assert ([each.name for each in model.requests[-1].tools], outcome.diagnostics) == (["read"], [])


async def test_pages_that_had_to_shrink_grow_again():
    many = [Call("read", {"page": page, "size": 50_000}) for page in range(8)]
    script = [many, Call("read", {"page": 9, "size": 50_000}), "Done."]
    model = ScriptedModel(script, context=32_000)
    await Agent(model, tools=[read], context_policy=ContextPolicy(summarise_at=None)).run("Read")
    crowded, alone = (len(request.messages[-1].content) for request in model.requests[1:])
    assert (crowded < 10_000, alone) == (True, 50_000)


@pytest.mark.parametrize("fill", [0.3, 0.6, 1])
async def test_fill_is_the_share_of_the_window_that_a_request_may_use(fill):
    model = reader(60, context=6000)
    await Agent(model, tools=[read], context_policy=ContextPolicy(fill=fill)).run("Read")
    assert 0.75 * fill < max(map(size_of, model.requests)) / 6000 <= fill


@pytest.mark.parametrize(("share", "turn"), [(0.2, 4), (0.6, 8), (None, None)])
async def test_summarise_at_is_the_share_at_which_a_thread_is_summarised(share, turn):
    model = ScriptedModel(lambda request: "Noted.", context=10_000)
    agent = Agent(model, context_policy=ContextPolicy(summarise_at=share))
    calls = [(await agent.run("x" * 2700, thread="t")).usage.turns for _ in range(12)]
    assert next((n for n, count in enumerate(calls, 1) if count > 1), None) == turn


@pytest.mark.parametrize("size", [50, 5000])
async def test_result_chars_is_how_much_of_a_result_is_shown(size):
    model = ScriptedModel([Call("read", {"page": 1, "size": 9000}), "Done."], context=6000)
    policy = ContextPolicy(result_chars=size)
    await Agent(model, tools=[read], engine=ReAct(2), context_policy=policy).run("Read")
    assert len(model.requests[-1].messages[-1].content.splitlines()[0]) == size


@pytest.mark.parametrize(
    "wrong", [{"fill": 0}, {"fill": None}, {"summarise_at": 2}, {"result_chars": 0.5}]
)
def test_a_policy_that_makes_no_sense_is_refused(wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        ContextPolicy(**wrong)


async def test_a_long_thread_seldom_overflows_a_model_that_does_not_state_its_window():
    def provider(request):
        return ContextOverflow("too long") if size_of(request) > 8000 else "Noted."

    model = ScriptedModel(provider)
    agent = Agent(model)
    for turn in range(60):
        assert (await agent.run(f"{turn} " + "word " * 300, thread="t")).output == "Noted."
    assert len(model.requests) < 60 * 1.5


@pytest.mark.parametrize("kind", ["memory", "sqlite"])
async def test_a_late_turn_makes_a_handful_of_reads(kind, tmp_path):
    store, reads = MemoryStore() if kind == "memory" else open_store(tmp_path / "runs.db"), []

    class Counted:
        def __getattr__(self, name):
            reads.extend([name] if name in ("read", "read_many", "runs", "info") else [])
            return getattr(store, name)

    agent = Agent(ScriptedModel(lambda request: "Noted."), store=Counted())
    for turn in range(70):
        reads.clear()
        outcome = await agent.run(f"Note {turn}", thread="t")
    await store.close()
    assert (len(outcome.messages), len(reads) <= 14) == (140, True), reads
