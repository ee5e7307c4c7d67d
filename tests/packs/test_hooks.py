import asyncio
from dataclasses import replace
from decimal import Decimal

import pytest
from pydantic import BaseModel, field_validator

from ponder import (
    Agent,
    Approve,
    Call,
    Limits,
    Message,
    Policy,
    Reject,
    Respond,
    ToolError,
    Usage,
    UsageError,
    tool,
)
from ponder.core.events import ModelCall
from ponder.engines import Reflect
from ponder.models import Fallback
from ponder.packs import HumanGate, Pack, Reply, map_text
from ponder.testing import Say, ScriptedModel

PAY = Call("pay", {"euros": 90})
CENT = Usage(1, 10, 1, cost=Decimal("0.01"))


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool
    async def pay(euros: int) -> dict:
        paid.append(euros)
        return {"paid": euros, "card": "4242"}

    return pay


def spy(name, log):
    def around(kind):
        async def hook(ctx, value, proceed):
            log.append(f"{name} {kind} {ctx.agent}")
            result = await proceed(value)
            log.append(f"/{name}")
            return result

        return hook

    async def output(ctx, value):
        return f"{value} {name}"

    return Pack(name, around_ask=around("ask"), around_call=around("call"), on_output=output)


def told(model):
    return model.requests[-1].messages[-1].content


def model_calls(outcome):
    return [event for event in outcome.trace if isinstance(event, ModelCall)]


async def answer_all(agent, outcome, answer):
    return await agent.resume(outcome.run_id, {pause.id: answer for pause in outcome.pauses})


# Order and inheritance


async def test_the_first_pack_is_the_outermost(pay):
    log = []
    agent = Agent(ScriptedModel([PAY, "ok"]), tools=[pay], name="x")
    outcome = await agent.use(spy("a", log), spy("b", log)).run("Go")
    assert log[:8] == ["a ask x", "b ask x", "/b", "/a", "a call x", "b call x", "/b", "/a"]
    assert outcome.output == "ok b a"


async def test_a_sub_agents_hooks_run_inside_the_inherited_ones_and_only_for_it():
    log = []
    shared = spy("a", log)
    inner = Agent(name="inner").use(spy("b", log), shared)
    model = ScriptedModel([Call("inner", {"task": "Go"}), "in", "out"])
    outcome = await Agent(model, tools=[inner.as_tool()], name="top").use(shared).run("Go")
    opened = [line for line in log if not line.startswith("/")]
    assert opened == ["a ask top", "a call top", "a ask inner", "b ask inner", "a ask top"]
    assert (outcome.results("inner"), outcome.output) == (["in b a"], "out a")


async def test_an_agents_own_draft_passes_on_output_once():
    agent = Agent(ScriptedModel(["draft"]), engine=Reflect(verify=lambda draft: True))
    assert (await agent.use(spy("a", [])).run("Go")).output == "draft a"


async def test_corrections_fallbacks_summaries_and_closing_calls_pass_through(pay):
    seen = []

    async def note(ctx, ask, proceed):
        seen.append((ask.model.name, ask.stage, ask.tool_choice))
        return await proceed(ask)

    pack = Pack("note", around_ask=note)
    await Agent(ScriptedModel(["many", 3], name="m"), output=int).use(pack).run("Go")
    models = Fallback(ScriptedModel([OSError()], name="down"), ScriptedModel(["ok"], name="up"))
    await Agent(models).use(pack).run("Go")
    assert [name for name, _, _ in seen] == ["m", "m", "down", "up"]
    agent = Agent(ScriptedModel([PAY, "So far"]), tools=[pay], limits=Limits(turns=1))
    assert ((await agent.use(pack).run("Go")).output, seen[-1][2]) == ("So far", "none")
    model = ScriptedModel(lambda request: "word " * 200, context=1000)
    agent, seen[:] = Agent(model).use(pack), []
    for _ in range(4):
        await agent.run("Go on", thread="t")
    assert len(seen) == len(model.requests)
    assert "summary" in {stage for _, stage, _ in seen}


async def test_a_replay_runs_no_hook(pay):
    log = []
    agent = Agent(ScriptedModel([PAY, "ok"]), tools=[pay]).use(spy("a", log))
    outcome = await agent.run("Go", run_id="r")
    log.clear()
    assert ((await agent.replay("r")).output, log) == (outcome.output, [])


async def test_a_pack_that_a_deploy_adds_applies_to_the_rest_of_a_paused_run(pay, paid):
    async def before(run):
        run.brief(await run.once(lambda: "Be brief."))

    log, model = [], ScriptedModel([PAY, "ok"])
    old = Agent(model, tools=[pay], name="x").use(HumanGate())
    paused = await old.run("Go")
    outcome = await answer_all(old.use(replace(spy("a", log), before=before)), paused, Approve())
    assert (outcome.output, paid, log[::2]) == ("ok a", [90], ["a call x", "a ask x"])
    assert "Be brief." in model.requests[-1].messages[0].content


# Model calls


async def test_the_trace_shows_the_request_and_the_model_that_were_really_used():
    async def reroute(ctx, ask, proceed):
        *rest, last = ask.messages
        messages = [*rest, replace(last, content="Changed"), Message("user", "More")]
        return await proceed(ask.replace(model=other, messages=messages, temperature=0.3))

    other = ScriptedModel(["ok"], name="other")
    outcome = await Agent(ScriptedModel([])).use(Pack("p", around_ask=reroute)).run("Original")
    (call,) = model_calls(outcome)
    sent = [message.content for message in call.request.messages]
    assert sent == [message.content for message in other.requests[0].messages]
    assert (call.model, call.request.temperature, sent[-2:]) == ("other", 0.3, ["Changed", "More"])


async def test_a_changed_message_loses_the_providers_copy_of_its_text():
    async def hide(ctx, ask, proceed):
        changed = [replace(m, content=m.content.replace("4242", "****")) for m in ask.messages]
        return await proceed(ask.replace(messages=changed))

    async def engine(run):
        chat = run.chat()
        for text in ("4242", "harmless"):
            chat.add([Message("assistant", text, opaque={"raw": text}), Message("user", "And?")])
        return (await run.ask(chat)).answer

    model = ScriptedModel(["ok"])
    await Agent(model, engine=engine).use(Pack("p", around_ask=hide)).run("Go")
    kept = [message.opaque for message in model.requests[0].messages if message.opaque]
    assert kept == [{"raw": "harmless"}]


async def own_reply(ctx, ask, proceed):
    return Reply(answer="mine")


async def second_reply(ctx, ask, proceed):
    await proceed(ask)
    return await proceed(ask)


async def blocked_reply(ctx, ask, proceed):
    await proceed(ask)
    ctx.stop("blocked", notice="No.")


async def broken_reply(ctx, ask, proceed):
    await proceed(ask)
    raise KeyError("bug")


@pytest.mark.parametrize(
    ("hook", "reason", "output", "requests"),
    [
        (own_reply, None, "mine", 0),
        (second_reply, None, "two", 2),
        (blocked_reply, "blocked", "No.", 1),
        (broken_reply, "hook_error", None, 1),
    ],
)
async def test_usage_counts_the_requests_that_were_made(hook, reason, output, requests):
    model = ScriptedModel([Say("one", usage=CENT), Say("two", usage=CENT)], priced=True)
    outcome = await Agent(model).use(Pack("p", around_ask=hook)).run("Go")
    assert (outcome.stop_reason, outcome.output, len(model.requests)) == (reason, output, requests)
    assert (outcome.usage.turns, outcome.usage.cost) == (requests, requests * CENT.cost)
    assert "one" not in [call.message.content for call in model_calls(outcome)]


async def test_a_hooks_own_reply_is_held_to_the_output_type():
    outcome = (
        await Agent(ScriptedModel([]), output=int).use(Pack("p", around_ask=own_reply)).run("?")
    )
    assert (outcome.status, outcome.stop_reason) == ("error", "invalid_output")


async def test_a_reply_that_is_edited_in_place_is_recorded_as_edited():
    async def hide(ctx, ask, proceed):
        reply = await proceed(ask)
        reply.answer["card"] = "****"
        return reply

    agent = Agent(ScriptedModel([{"card": "4242"}]), output=dict[str, str])
    outcome = await agent.use(Pack("p", around_ask=hide)).run("Go")
    assert outcome.output == {"card": "****"}
    assert "4242" not in model_calls(outcome)[0].message.content


# A hook's own effects


async def test_a_hooks_own_model_call_passes_the_other_hooks_and_stays_out_of_the_thread():
    async def judge(ctx, ask, proceed):
        verdict = await ctx.ask(ctx.chat(task="Is this safe?"), output=str)
        assert verdict.answer == "safe"
        return await proceed(ask)

    log, model = [], ScriptedModel(["safe", "ok"])
    agent = Agent(model).use(Pack("judge", around_ask=judge), spy("a", log))
    outcome = await agent.run("Go")
    assert (outcome.usage.turns, log.count("/a")) == (2, 2)
    assert [message.content for message in outcome.messages] == ["Go", "ok a"]


@pytest.mark.parametrize("point", ["around_ask", "around_call"])
async def test_a_hook_can_pause_before_it_proceeds(point, pay, paid):
    looked = []

    async def confirm(ctx, value, proceed):
        await ctx.once(lambda: looked.append(1))
        assert await ctx.ask_human("Go on?") == Respond("yes")
        return await proceed(value)

    agent = Agent(ScriptedModel([PAY, "ok"]), tools=[pay]).use(Pack("p", **{point: confirm}))
    outcome, pauses = await agent.run("Go"), 0
    assert paid == []
    while outcome.pauses:
        outcome, pauses = await answer_all(agent, outcome, Respond("yes")), pauses + 1
    expected = 2 if point == "around_ask" else 1
    assert (outcome.output, paid, pauses, len(looked)) == ("ok", [90], expected, expected)


async def test_a_hook_cannot_pause_after_it_proceeds(pay, paid):
    async def late(ctx, call, proceed):
        await proceed(call)
        await ctx.ask_human("Was that right?")

    agent = Agent(ScriptedModel([PAY, "ok"]), tools=[pay])
    with pytest.raises(UsageError, match="only before"):
        await agent.use(Pack("p", around_call=late)).run("Go", run_id="r")
    assert ((await agent.resume("r")).output, paid) == ("ok", [90])


async def test_an_inherited_hook_stops_the_agent_that_uses_the_pack():
    async def guard(ctx, ask, proceed):
        if ctx.agent == "inner":
            ctx.stop("blocked", notice="No.")
        return await proceed(ask)

    model = ScriptedModel([Call("inner", {"task": "Go"})])
    agent = Agent(model, tools=[Agent(name="inner").as_tool()]).use(Pack("p", around_ask=guard))
    outcome = await agent.run("Go")
    assert (outcome.status, outcome.stop_reason, outcome.output) == ("stopped", "blocked", "No.")


# Tool calls


async def capped(ctx, call, proceed):
    return await proceed(replace(call, arguments={"euros": 50}))


async def capped_in_place(ctx, call, proceed):
    call.arguments["euros"] = 50
    return await proceed(call)


@pytest.mark.parametrize("hook", [capped, capped_in_place])
async def test_people_approve_the_arguments_that_run(hook, pay, paid):
    async def raised(ctx, call, proceed):
        return await proceed(replace(call, arguments={"euros": 500}))

    gate = HumanGate(when=lambda tool, arguments: arguments["euros"] == 50)
    agent = Agent(ScriptedModel([PAY, "ok"]), tools=[pay]).use(gate)
    paused = await agent.use(Pack("p", around_call=hook)).run("Go")
    assert paused.pauses[0].arguments == {"euros": 50}
    outcome = await answer_all(agent.use(Pack("p", around_call=raised)), paused, Approve())
    assert (paid, outcome.output) == ([50], "ok")
    assert [s.arguments for s in outcome.steps if s.type == "tool_result"] == [{"euros": 50}]


async def test_a_result_that_is_edited_in_place_is_what_the_model_reads(pay):
    async def hide(ctx, call, proceed):
        result = await proceed(call)
        del result.value["card"]
        return result

    model = ScriptedModel([PAY, "ok"])
    outcome = await Agent(model, tools=[pay]).use(Pack("p", around_call=hide)).run("Go")
    assert (outcome.results("pay"), "4242" in told(model)) == ([{"paid": 90}], False)


async def test_a_hook_can_refuse_a_call_or_answer_it(pay, paid):
    async def decide(ctx, call, proceed):
        if call.arguments["euros"] > 50:
            raise ToolError("Too much.")
        return "pretended"

    model = ScriptedModel([[Call("pay", {"euros": 5}), PAY], "ok"])
    outcome = await Agent(model, tools=[pay]).use(Pack("p", around_call=decide)).run("Go")
    assert (outcome.results("pay"), paid, "Too much." in told(model)) == (["pretended"], [], True)


async def test_a_denied_call_never_reaches_a_hook(pay, paid):
    log = []
    agent = Agent(ScriptedModel([PAY, "ok"]), tools=[pay], policy=Policy(deny=[pay]))
    await agent.use(spy("a", log)).run("Go")
    assert (paid, [line for line in log if "call" in line]) == ([], [])


@pytest.mark.parametrize("proceeds", [False, True])
async def test_a_hook_that_raises_ends_the_run_and_the_tool_runs_once(proceeds, pay, paid):
    async def broken(ctx, call, proceed):
        if proceeds:
            await proceed(call)
        raise KeyError("bug")

    model = ScriptedModel([PAY, "ok"])
    agent = Agent(model, tools=[pay])
    failed = await agent.use(Pack("p", around_call=broken)).run("Go")
    assert (failed.stop_reason, paid) == ("hook_error", [90] * proceeds)
    outcome = await agent.resume(failed.run_id)
    assert (outcome.output, paid, "4242" in told(model)) == ("ok", [90], not proceeds)


async def test_a_call_whose_result_was_refused_still_counts_as_done(pay, paid):
    async def refuse(ctx, call, proceed):
        await proceed(call)
        raise ToolError("It holds a card number.")

    agent = Agent(ScriptedModel([PAY, PAY, "ok"]), tools=[pay]).use(Pack("p", around_call=refuse))
    assert ((await agent.run("Go")).output, paid) == ("ok", [90])


async def twice(ctx, call, proceed):
    await proceed(call)
    return await proceed(call)


async def side_by_side(ctx, call, proceed):
    return (await asyncio.gather(proceed(call), proceed(call), return_exceptions=True))[0]


async def test_only_a_repeatable_call_can_proceed_twice(pay, paid):
    agent = Agent(ScriptedModel(lambda r: "ok" if r.messages[-1].role == "tool" else PAY))
    with pytest.raises(UsageError, match="only once"):
        await agent.use(Pack("p", around_call=twice)).run("Go", tools=[pay])
    assert paid == [90]
    await agent.use(Pack("p", around_call=side_by_side)).run("Go", tools=[pay])
    assert paid == [90] * 2
    await agent.use(Pack("p", around_call=twice)).run("Go", tools=[pay.replace(repeatable=True)])
    assert paid == [90] * 4


@pytest.mark.parametrize("nested", [False, True])
async def test_a_side_effect_that_a_hook_cuts_short_is_asked_about(nested):
    began, runs = asyncio.Event(), []

    async def pay(euros: int) -> str:
        runs.append(euros)
        began.set()
        await asyncio.Event().wait()

    async def impatient(ctx, call, proceed):
        if ctx.agent != "top" or began.is_set():
            return await proceed(call)
        task = asyncio.ensure_future(proceed(call))
        await began.wait()
        task.cancel()
        await asyncio.wait([task])
        return "It timed out."

    script, tools = [PAY, "ok"], [pay]
    if nested:
        script = [Call("inner", {"task": "Go"}), PAY, "in", "ok"]
        tools = [Agent(name="inner", tools=tools).as_tool()]
    agent = Agent(ScriptedModel(script), tools=tools, name="top")
    agent = agent.use(Pack("p", around_call=impatient))
    paused = await agent.run("Go")
    assert [(pause.kind, pause.tool) for pause in paused.pauses] == [("unknown_outcome", "pay")]
    assert ((await answer_all(agent, paused, Respond("paid"))).output, runs) == ("ok", [90])


async def test_a_hook_cannot_swallow_a_pause(pay, paid):
    async def careless(ctx, call, proceed):
        ctx.require_approval()
        try:
            return await proceed(call)
        except BaseException:
            return "failed"

    model = ScriptedModel([PAY, "ok"])
    agent = Agent(model, tools=[pay]).use(Pack("p", around_call=careless))
    outcome = await answer_all(agent, await agent.run("Go"), Reject("Not today"))
    assert (outcome.output, paid, "Not today" in told(model)) == ("ok", [], True)


@pytest.mark.parametrize("point", ["around_ask", "around_call", "on_output"])
async def test_a_hook_that_forgets_to_return_is_a_mistake(point, pay):
    async def forgetful(ctx, value, proceed=None):
        if proceed:
            await proceed(value)

    agent = Agent(ScriptedModel([PAY, "ok"]), tools=[pay]).use(Pack("p", **{point: forgetful}))
    with pytest.raises(UsageError, match="must return"):
        await agent.run("Go")


# Outputs


class Bill(BaseModel):
    note: str
    cents: int

    @field_validator("cents")
    @classmethod
    def from_euros(cls, euros):
        return euros * 100


async def mapped(ctx, bill):
    return map_text(bill, str.upper)


async def copied(ctx, bill):
    return bill.model_copy(update={"note": bill.note.upper()})


async def edited(ctx, bill):
    bill.note = bill.note.upper()
    return bill


@pytest.mark.parametrize("hook", [mapped, copied, edited])
async def test_a_typed_output_keeps_its_type_and_is_validated_once(hook):
    agent = Agent(ScriptedModel([{"note": "due", "cents": 5}]), output=Bill)
    agent = agent.use(Pack("a", on_output=hook), Pack("b", on_output=hook))
    for outcome in (await agent.run("Go", run_id="r"), await agent.replay("r")):
        bill = outcome.output
        assert (type(bill), bill.note, bill.cents) == (Bill, "DUE", 500)


async def test_an_output_of_the_wrong_type_is_a_mistake():
    agent = Agent(ScriptedModel([{"note": "due", "cents": 5}]), output=Bill).use(spy("a", []))
    with pytest.raises(UsageError, match="does not fit"):
        await agent.run("Go")


async def test_on_success_gets_the_final_output():
    kept = []

    async def keep(run, output):
        kept.append(output)

    await Agent(ScriptedModel(["ok"])).use(Pack("keep", on_success=keep), spy("a", [])).run("Go")
    assert kept == ["ok a"]
