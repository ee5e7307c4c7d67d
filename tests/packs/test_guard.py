"""What a guard redacts or blocks reaches no model, store, stream, span or later turn."""

import asyncio
from datetime import date
from decimal import Decimal

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel
from support.scenarios import TASK, Mortal, Shop, agent_for

from ponder import (
    Agent,
    Approve,
    Call,
    Image,
    Limits,
    Message,
    ModelCall,
    Reject,
    Respond,
    ToolError,
    UsageError,
    tool,
)
from ponder.core.messages import Attachment
from ponder.engines import Supervisor, engine_names
from ponder.interop import OpenTelemetry
from ponder.packs import Block, Guard, Remember, Review
from ponder.stores import MemoryStore
from ponder.testing import Say, ScriptedModel
from ponder.toolkits import ask_human

BAD = "s3cret"


def mask(text):
    return text.replace(BAD, "***")


def block(text):
    return Block("No.") if BAD in text else None


async def review(text):
    return Review() if BAD in text else text


def boom(text):
    if BAD in str(text):
        raise ValueError(f"Found {text}")


def lookup(note: str = "") -> dict:
    """Look it up."""
    return {"body": f"It is\n{BAD}", f"{BAD}@x": 1, "on": date(2030, 1, 31)}


def chatty(*replies):
    left = list(replies)
    return ScriptedModel(lambda _: left.pop(0) if left else "Fine.")


def sent(model):
    return repr([(m, [f.text for f in m.files]) for r in model.requests for m in r.messages])


async def stored(agent):
    runs = await agent.store.runs()
    return repr([runs, *[await agent.store.read(run.run_id) for run in runs]])


class Watch:
    """All that a listener and a tracer are given."""

    def __init__(self):
        self.events, self._spans, provider = [], InMemorySpanExporter(), TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(self._spans))
        self._tracer = OpenTelemetry(provider, content=True)

    def __call__(self, event):
        self._tracer(event)
        self.events += [event] if hasattr(event, "key") else []
        self.events += [event.request] if isinstance(event, ModelCall) else []

    def __repr__(self):
        return repr([self.events, [span.to_json() for span in self._spans.get_finished_spans()]])


async def decide(agent, outcome, answer, **options):
    (pause,) = outcome.pauses
    return await agent.resume(outcome.run_id, {pause.id: answer}, **options)


# Input

FILE = Attachment(f"a {BAD}".encode(), "text/plain", "a.txt", f"a {BAD}")
INPUTS = {
    "text": (f"It is {BAD}", {}),
    "list": ([{"role": "user", "content": BAD}, {"role": "user", "content": "Hi"}], {}),
    "context": ("Hi", {"context": {"notes": [f"a\n{BAD}"]}}),
    "documents": ("Hi", {"documents": ["a", {"text": BAD}]}),
    "file": ([Message("user", "Hi", files=(FILE,))], {}),
}


@pytest.mark.parametrize("guard", [mask, block, boom])
@pytest.mark.parametrize("given", INPUTS)
async def test_input_is_checked_before_it_is_stored(given, guard):
    (task, options), model, watch = INPUTS[given], chatty(), Watch()
    plain = Agent(model, on_event=watch)
    outcome = await plain.use(Guard(input=guard)).run(task, thread="t", **options)
    ended = {mask: (None, "Fine."), block: ("blocked", "No."), boom: ("hook_error", None)}
    assert (outcome.stop_reason, outcome.output) == ended[guard]
    assert len(model.requests) == (guard is mask)
    await plain.run("Again", thread="t")
    everything = sent(model), await stored(plain), await plain.transcript("t"), watch, outcome.error
    assert BAD not in repr(everything)


async def test_a_blocked_message_that_a_client_sends_as_history_blocks_nothing_more():
    model, said = chatty(), [("user", BAD), ("assistant", "No."), ("user", "Hi")]
    outcome = await Agent(model).use(Guard(input=block)).run([Message(*each) for each in said])
    assert outcome.status == "ok"
    assert BAD not in sent(model)


@pytest.mark.parametrize("allow", [False, True])
async def test_an_image_needs_leave_to_pass_unread(allow):
    task = [Message("user", "Look", images=(Image("https://example.com/a.png"),))]
    outcome = await Agent(chatty()).use(Guard(input=mask, allow_images=allow)).run(task)
    assert outcome.stop_reason == (None if allow else "blocked")


@pytest.mark.parametrize(
    ("answer", "seen"), [(Approve(), BAD), (Respond("Polite"), "Polite"), (Reject(), None)]
)
async def test_input_under_review_is_hidden_until_it_passes(answer, seen):
    model, watch = chatty(), Watch()
    plain = Agent(model, on_event=watch)
    agent = plain.use(Guard(input=review))
    paused = await agent.run(BAD, thread="t")
    assert (paused.pauses[0].kind, paused.pauses[0].prompt) == ("review", BAD)
    await plain.run("Meanwhile", thread="t", on_pending="keep")
    assert BAD not in repr([sent(model), watch, await agent.store.runs()])
    outcome = await decide(plain, paused, answer)  # the verdict holds without the guard too
    assert outcome.stop_reason == (None if seen else "rejected")
    await plain.run("Later", thread="t")
    assert (BAD in repr([sent(model), watch])) == (seen == BAD)
    assert not seen or seen in [m.content for m in model.requests[-1].messages]


@pytest.mark.parametrize("allow", [False, True])
async def test_a_pdf_is_sent_as_the_text_that_was_checked_and_a_scan_not_at_all(allow):
    def pdf(text):
        return [
            Message("user", "Read", files=(Attachment(b"%PDF-", "application/pdf", "a", text),))
        ]

    agent = Agent(chatty()).use(Guard(input=mask, allow_images=allow))
    for text, whole in [("Clean", allow), (BAD, False)]:
        (file,) = (await agent.run(pdf(text))).messages[0].files
        assert (file.text, bool(file.data)) == (mask(text), whole)
    assert ((await agent.run(pdf(""))).stop_reason == "blocked") != allow


async def test_neither_a_fork_nor_a_memory_has_what_was_redacted():
    def reply(request):
        last = request.messages[-1]
        return (
            "Noted."
            if last.role == "tool"
            else Call("remember", {"topic": "it", "fact": last.content})
        )

    memory = Remember()
    agent = Agent(ScriptedModel(reply)).use(memory, Guard(input=mask))
    outcome = await agent.run(f"It is {BAD}", user="ada", thread="t")
    await agent.fork(outcome.run_id, 0, user="ada")
    assert [fact.text for fact in await memory.of(agent.store, "ada").all()] == ["It is ***"]
    assert BAD not in await stored(agent)


async def test_a_repeated_run_id_goes_by_what_was_sent():
    marks = iter(range(9))
    agent = Agent(ScriptedModel(["One."])).use(Guard(input=lambda _: f"token {next(marks)}"))
    assert [(await agent.run("a", run_id="r")).output for _ in range(2)] == ["One."] * 2
    alike = Agent(chatty()).use(Guard(input=lambda _: "[email]"))
    await alike.run("ada", run_id="r")
    with pytest.raises(UsageError, match="another task"):
        await alike.run("bob", run_id="r")


async def test_the_answer_to_a_question_is_input():
    model = chatty(Call("ask_human", {"question": "Which?"}))
    agent = Agent(model, tools=[ask_human]).use(Guard(input=mask))
    outcome = await decide(agent, await agent.run("Hi", thread="t"), Respond(f"a {BAD}"))
    assert outcome.results("ask_human") == ["a ***"]
    assert BAD not in await stored(agent)


async def test_a_guard_gets_the_context_and_guards_add_up():
    seen = []
    first = Guard(input=[str.upper, lambda ctx, text: seen.append((ctx, text))])
    agent = Agent(chatty()).use(first, Guard(input=lambda text: seen.append(text)))
    await agent.run("hi", user="ada", thread="t", deps=7)
    (ctx, text), second = seen
    assert (ctx.user, ctx.thread, ctx.deps, ctx.source) == ("ada", "t", 7, "message")
    assert text == second == "HI"


async def test_a_guard_that_returns_a_bool_is_a_mistake():
    with pytest.raises(UsageError, match="must return None"):
        await Agent(chatty()).use(Guard(input=lambda text: BAD in text)).run("Hi")
    with pytest.raises(UsageError, match="takes functions"):
        Guard(input="email")


def nest(how, inner):
    if how == "itself":
        return inner
    if how == "worker":
        return Agent(engine=Supervisor([inner], routing="round_robin", pass_through=True))

    def route(request):
        if request.messages[-1].role == "tool":
            return request.messages[-1].content
        return Call("inner", {"task": "Go"}) if how == "tool" else Call("transfer_to_inner")

    parts = {"tools": [inner.as_tool()]} if how == "tool" else {"handoffs": [inner]}
    return Agent(ScriptedModel(route), **parts)


@pytest.mark.parametrize("guard", [mask, block])
@pytest.mark.parametrize("how", ["itself", "worker", "specialist"])
async def test_a_steering_message_is_checked(how, guard):
    working, done = asyncio.Event(), asyncio.Event()

    async def work() -> str:
        """Work."""
        working.set()
        await done.wait()
        return "Worked."

    model = chatty(Call("work"))
    agent = nest(how, Agent(model, name="inner", tools=[work]).use(Guard(input=guard)))
    first = asyncio.create_task(agent.run("Hi", thread="t"))
    await working.wait()
    second = asyncio.create_task(agent.run(f"Also {BAD}", thread="t", on_busy="steer"))
    while len(await agent.transcript("t")) < 2:
        await asyncio.sleep(0.005)
    done.set()
    await asyncio.gather(first, second)
    assert BAD not in sent(model)
    assert ("Also ***" in sent(model)) == (guard is mask)


@pytest.mark.parametrize("guard", [mask, block, review])
@pytest.mark.parametrize("how", ["worker", "specialist"])
async def test_a_sub_agents_guard_holds_for_all_that_it_is_shown(how, guard):
    model = chatty()
    agent = nest(how, Agent(model, name="inner").use(Guard(input=guard)))
    before = Agent(chatty(Call("lookup", {"note": BAD}), BAD), tools=[lookup], store=agent.store)
    await before.run(f"Earlier {BAD}", thread="t")
    assert (await agent.run("Hi", thread="t")).output == "Fine."
    await agent.run(f"Now {BAD}", thread="t", context={"a": BAD})
    last = await agent.run("Hi", thread="t", on_pending="reject")
    assert last.output == (await agent.replay(last.run_id)).output == "Fine."
    assert BAD not in sent(model)


@pytest.mark.parametrize("guard", [mask, block, review])
async def test_later_turns_see_a_message_as_a_specialists_guard_left_it(guard):
    agent, model = (
        nest("specialist", Agent(chatty(), name="inner").use(Guard(input=guard))),
        chatty(),
    )
    if (outcome := await agent.run(f"It is {BAD}", thread="t")).pauses:
        await decide(agent, outcome, Respond("It is ***"))
    await Agent(model, store=agent.store).run("Hi", thread="t")
    assert BAD not in sent(model)
    assert ("It is ***" in sent(model)) == (guard is not block)


@pytest.mark.parametrize("guard", [mask, block, review])
@pytest.mark.parametrize("how", ["tool", "worker", "specialist"])
async def test_a_sub_agents_guard_checks_the_answer_to_its_question(how, guard):
    model = chatty(Call("ask_human", {"question": "Which?"}))
    agent = nest(how, Agent(model, name="inner", tools=[ask_human]).use(Guard(input=guard)))
    outcome = await decide(agent, await agent.run("Hi", thread="t"), Respond(f"a {BAD}"))
    assert outcome.output == (await agent.replay(outcome.run_id)).output == "Fine."
    assert BAD not in repr([sent(model), outcome.messages])
    assert ("a ***" in sent(model)) == (guard is mask)


@pytest.mark.parametrize("how", ["itself", "specialist"])
@pytest.mark.parametrize("given", INPUTS)
async def test_a_reviewers_text_replaces_what_was_doubted_and_nothing_else(given, how):
    (task, options), model = INPUTS[given], chatty()
    agent = nest(how, Agent(model, name="inner").use(Guard(input=review)))
    note = Attachment(b"Gate 4711", name="note.txt")
    paused = await agent.run(task, thread="t", attachments=[note], **options)
    outcome = await decide(agent, paused, Respond("Clean"))
    assert (await agent.replay(outcome.run_id)).status == "ok"
    await Agent(model, store=agent.store).run("Later", thread="t")
    assert BAD not in sent(model)
    for request in model.requests:
        said = "".join(message.content for message in request.messages[1:])
        assert "Clean" in said
        assert "Gate 4711" in said
        assert ("Hi" in said) == (given != "text")


@pytest.mark.parametrize("how", ["worker", "specialist"])
async def test_a_file_is_stored_once_though_a_sub_agents_guard_changes_its_message(how):
    model, note = chatty(), Attachment(b"Gate 4711", name="note.txt")
    agent = nest(how, Agent(model, name="inner").use(Guard(input=mask)))
    first = await agent.run(f"It is {BAD}", thread="t", attachments=[note])
    later = await agent.run("And now?", thread="t")
    assert (await stored(agent)).count("Gate 4711") == 1
    assert BAD not in sent(model)
    for outcome, request in zip([first, later], model.requests, strict=True):
        traced = [each.request for each in outcome.trace if isinstance(each, ModelCall)][-1]
        assert repr(request.messages).count("Gate 4711") == 1
        assert [m.content for m in traced.messages] == [m.content for m in request.messages]


# Output

SAYING = {
    "answer": ([Say(thought=BAD, calls=[Call("lookup")]), f"It is {BAD}"], None),
    "stopped": ([Call("lookup"), f"It is {BAD}"], Limits(turns=1)),
    "question": ([Call("ask_human", {"question": f"{BAD}?", "options": [BAD]})], None),
}


@pytest.mark.parametrize("guard", [mask, block, boom])
@pytest.mark.parametrize("where", ["inner", "outer"])
@pytest.mark.parametrize("how", ["itself", "tool", "worker", "specialist"])
@pytest.mark.parametrize("saying", SAYING)
async def test_no_text_reaches_the_user_unchecked(saying, how, where, guard):
    (replies, limits), pack, watch = SAYING[saying], Guard(output=guard), Watch()
    tools = [tool(lambda: "Found.", name="lookup", description="Look."), ask_human]
    inner = Agent(chatty(*replies), name="inner", tools=tools, limits=limits or Limits())
    agent = nest(how, inner.use(pack)) if where == "inner" else nest(how, inner).use(pack)
    outcome = await agent.run("Hi", thread="t", on_event=watch)
    assert BAD not in repr([outcome, watch, await agent.transcript("t"), outcome.messages])
    assert ("***" in repr([outcome.output, outcome.pauses])) == (guard is mask)
    later = chatty()
    await Agent(later, store=agent.store).run("Again", thread="t", on_pending="keep")
    assert BAD not in sent(later)


@pytest.mark.parametrize(
    ("answer", "output"),
    [(Approve(), BAD), (Respond("Better."), "Better."), (Reject(), "A reviewer turned")],
)
async def test_an_output_under_review_is_checked_once(answer, output):
    verdicts, watch = [Review()], Watch()
    agent = Agent(chatty(BAD), on_event=watch).use(Guard(output=lambda _: verdicts.pop()))
    paused = await agent.run("Hi", thread="t")
    assert BAD not in repr([watch, await agent.transcript("t")])
    assert (await decide(agent, paused, answer)).output.startswith(output)


class Receipt(BaseModel):
    note: str
    amount: Decimal


async def test_a_typed_output_keeps_its_type_or_is_blocked():
    agent = Agent(
        ScriptedModel(lambda _: {"note": f'"a"\n{BAD}', "amount": "1.10"}), output=Receipt
    )
    masked = await agent.use(Guard(output=mask)).run("Hi")
    assert masked.output == Receipt(note='"a"\n***', amount=Decimal("1.10"))
    broken = await agent.use(Guard(output=lambda _: "No JSON")).run("Hi")
    assert (broken.stop_reason, broken.output) == ("blocked", None)


# Calls and results


@pytest.mark.parametrize(
    ("verdict", "paid"), [(None, [90]), ({"euros": 50}, [50]), (Block("Less."), []), (Review, [90])]
)
async def test_a_call_guard_sees_what_the_tool_would_get(verdict, paid):
    made, seen = [], []

    def pay(euros: int, to: str = "card") -> str:
        """Pay."""
        made.append(euros)
        return "Paid."

    def check(call):
        seen.append(call.arguments)
        return verdict

    agent = Agent(chatty(Call("pay", {"euros": "90"})), tools=[pay]).use(Guard(call=check))
    outcome = await agent.run("Pay")
    if verdict is Review:
        assert not made
        outcome = await decide(agent, outcome, Approve())
    assert (outcome.status, made, seen[0]) == ("ok", paid, {"euros": 90, "to": "card"})


def fails() -> str:
    """Fail."""
    raise ToolError(f"No {BAD}")


def crashes() -> str:
    """Crash."""
    raise OSError(f"No {BAD}")


class Rows(list):
    def for_model(self):
        return f"Rows of {BAD}"


def rows() -> Rows:
    """Rows."""
    return Rows([BAD])


@pytest.mark.parametrize("guard", [mask, block, boom])
@pytest.mark.parametrize("function", [lookup, fails, crashes, rows])
@pytest.mark.parametrize("how", ["itself", "specialist"])
async def test_a_result_is_checked_before_it_is_stored(how, function, guard):
    model, watch = chatty(Call(function.__name__)), Watch()
    agent = nest(how, Agent(model, name="inner", tools=[function])).use(Guard(result=guard))
    outcome = await agent.run("Hi", thread="t", on_event=watch)
    assert outcome.stop_reason == ("hook_error" if guard is boom else None)
    assert BAD not in repr([sent(model), await stored(agent), watch, outcome.trace])
    if (function, guard) == (lookup, mask):
        masked = {"body": "It is\n***", "***@x": 1, "on": date(2030, 1, 31)}
        assert outcome.results("lookup") == [masked]


@pytest.mark.parametrize("answer", [Approve(), Respond("Clean."), Reject()])
async def test_a_result_under_review_is_held_and_its_tool_runs_once(answer):
    runs = []

    def fetch() -> str:
        """Fetch."""
        runs.append(1)
        return BAD

    model, watch = chatty(Call("fetch")), Watch()
    agent = Agent(model, tools=[fetch], on_event=watch).use(Guard(result=review))
    paused = await agent.run("Hi", thread="t")
    assert (paused.pauses[0].prompt, paused.pauses[0].tool) == (BAD, "fetch")
    await agent.run("Meanwhile", thread="t", on_pending="keep")
    assert BAD not in repr([sent(model), watch, await agent.transcript("t")])
    outcome = await decide(agent, paused, answer)
    await agent.run("Later", thread="t")
    assert (outcome.status, runs) == ("ok", [1])
    assert (BAD in repr([sent(model), watch])) == (answer == Approve())


@pytest.mark.parametrize("engine", engine_names())
async def test_every_engine_works_under_a_guard(engine):
    sources = set()

    def note(ctx, _):
        sources.add(ctx.source)

    agent = agent_for(engine, Shop()).use(Guard(input=note, output=note, call=note, result=note))
    outcome = await agent.run(TASK)
    while outcome.pauses:
        outcome = await decide(agent, outcome, Approve())
    assert outcome.status == "ok"
    assert {"message", "output"} <= sources


@pytest.mark.parametrize("how", ["itself", "worker", "specialist"])
async def test_a_crash_anywhere_lets_nothing_past_a_review(how):
    @tool(repeatable=True)
    def fetch() -> str:
        """Fetch."""
        return BAD

    def reply(request):
        return f"It is {BAD}" if request.messages[-1].role == "tool" else Call("fetch")

    async def answer_all(agent, outcome):
        while outcome.pauses and outcome.status == "paused":
            outcome = await decide(agent, outcome, Respond("Clean."))
        return outcome

    lives, died = 0, True
    while died:
        lives, store, model = lives + 1, MemoryStore(), ScriptedModel(reply)
        inner = Agent(model, name="inner", tools=[fetch])
        agent = nest(how, inner.use(Guard(input=review, result=review, output=review)))
        dying = agent.replace(store=Mortal(store, lives))
        await answer_all(dying, await dying.run(BAD, run_id="r"))
        agent, died = agent.replace(store=store), dying.store.dead
        assert (await answer_all(agent, await agent.resume("r"))).output == "Clean."
        assert BAD not in sent(model)
    assert lives > 10
