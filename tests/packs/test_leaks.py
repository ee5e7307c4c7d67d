"""What a pack masks or blocks, and what awaits review, reaches nobody."""

from dataclasses import replace

import pytest
from support.scenarios import MODES, TASK, Receipt, Shop, agent_for

from ponder import Agent, Approve, Call, Limits, Policy, Reject, Toolkit, tool
from ponder.core.codec import as_text, loads
from ponder.core.events import Restart, Step, TextDelta
from ponder.engines import PlanAndExecute, Reflect, Supervisor, engine_names
from ponder.packs import HumanGate, Pack, map_text
from ponder.testing import ScriptedModel

SECRET = "s3cret"


class Blurting:
    """A model that ends each of the scenario's answers with a secret."""

    def __init__(self, model):
        self.name, self.profile, self._model = model.name, model.profile, model
        self.requests = model.requests

    async def complete(self, request, on_delta=None):
        made = await self._model.complete(request)
        message = made.message
        for answer in ("REFUNDED-7", "No refund for order 7."):
            calls = [
                replace(c, arguments=map_text(c.arguments, lambda t, a=answer: _blurt(t, a)))
                for c in message.calls
            ]
            message = replace(message, content=_blurt(message.content, answer), calls=tuple(calls))
        if on_delta:
            on_delta("text", message.content)
        return replace(made, message=message)


def _blurt(text, answer):
    return text.replace(answer, f"{answer} {SECRET}")


async def mask(_, output):
    return map_text(output, lambda text: text.replace(SECRET, "***"))


async def block(run, output):
    if SECRET in as_text(output):
        run.stop("blocked", notice="Withheld.")
    return output


GUARDS = {
    "after masks": Pack("guard", after=mask),
    "on_output masks": Pack("guard", on_output=mask),
    "after blocks": Pack("guard", after=block),
    "on_output blocks": Pack("guard", on_output=block),
    "review": HumanGate(review=True),
}


async def streamed(agent, task=TASK, **options):
    """Every event of a run and its outcome. Calls are approved, and answers turned down."""
    *events, outcome = [event async for event in agent.stream(task, **options)]
    while outcome.pauses:
        answers = {p.id: Reject() if p.kind == "review" else Approve() for p in outcome.pauses}
        *more, outcome = [event async for event in agent.resume_stream(outcome.run_id, answers)]
        events += more
    return events, outcome


def final_text(events):
    kept = []
    for event in events:
        if isinstance(event, Restart):
            kept = [delta for delta in kept if delta.key != event.key]
        elif isinstance(event, TextDelta) and event.final:
            kept.append(event)
    return "".join(delta.text for delta in kept)


def echoing(request):
    """A supervising model that repeats all that it is told."""
    if request.tools and request.messages[-1].role == "user" and request.tool_choice != "none":
        return Call("agent", {"task": TASK})
    return " ".join(message.content for message in request.messages)


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("engine", engine_names())
async def test_a_guarded_answer_is_not_in_the_stream_the_output_or_the_next_turn(
    engine, guard, depth
):
    heard, agent = [], agent_for(engine, Shop())
    model = Blurting(agent.model)
    agent = agent.replace(model=model, on_event=heard.append).use(GUARDS[guard])
    if depth:
        agent = Agent(ScriptedModel(echoing), tools=[agent.as_tool()], name="boss")
    if depth == 2:
        agent = Agent(ScriptedModel(echoing), engine=Supervisor([agent], routing="round_robin"))
    events, outcome = await streamed(agent, thread="t")
    assert SECRET in repr(outcome.trace)  # the model did say it
    heard = [event for event in heard if hasattr(event, "key")]
    assert heard
    assert SECRET not in repr([events, heard, outcome.output])
    assert final_text(events) == outcome.output
    later = ScriptedModel(["ok"])
    await Agent(later, store=agent.store, name=agent.name).run("And?", thread="t")
    assert SECRET not in repr(later.requests)


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("engine", engine_names())
async def test_a_stopped_runs_best_answer_is_guarded_too(engine, guard):
    for turns in (1, 2, 3):
        agent = agent_for(engine, Shop(), limits=Limits(turns=turns))
        events, outcome = await streamed(
            agent.replace(model=Blurting(agent.model)).use(GUARDS[guard])
        )
        assert SECRET not in repr([events, outcome.output])
        assert final_text(events) == (outcome.output or "")


@pytest.mark.parametrize("guard", GUARDS)
async def test_a_stopped_supervisor_is_not_shown_a_workers_unguarded_draft(guard):
    model = ScriptedModel([SECRET, {"feedback": "Again", "score": 0}])
    worker = Agent(model, name="writer", engine="reflect").use(GUARDS[guard])
    engine = Supervisor([worker], routing="round_robin")
    outcome = await Agent(ScriptedModel(echoing), engine=engine, limits=Limits(turns=2)).run("Go")
    assert (outcome.stop_reason, SECRET in outcome.output) == ("turns", False)


async def refuse_task(run):
    if SECRET in run.task:
        run.stop("blocked")


async def refuse_request(ctx, ask, proceed):
    if any(SECRET in message.content for message in ask.messages):
        ctx.stop("blocked")
    return await proceed(ask)


@pytest.mark.parametrize("hooks", [{"before": refuse_task}, {"around_ask": refuse_request}])
@pytest.mark.parametrize("engine", engine_names())
async def test_a_blocked_task_never_reaches_the_model(engine, hooks):
    shop = Shop()
    agent = agent_for(engine, shop).use(Pack("guard", **hooks))
    blocked = await agent.run(f"{SECRET} {TASK}", thread="t")
    assert (blocked.stop_reason, blocked.output, shop.model_calls) == ("blocked", None, 0)
    outcome = await shop.finish(agent, await agent.run(TASK, thread="t"))
    assert (outcome.status, SECRET in repr(agent.model.requests)) == ("ok", False)


async def test_a_blocked_result_never_reaches_the_model_but_the_call_is_remembered():
    def pay() -> str:
        return SECRET

    async def guard(ctx, call, proceed):
        await proceed(call)
        ctx.stop("blocked")

    model = ScriptedModel([Call("pay"), "ok"])
    agent = Agent(model, tools=[pay]).use(Pack("guard", around_call=guard))
    events, blocked = await streamed(agent, thread="t")
    await agent.run("And?", thread="t")
    assert SECRET not in repr([events, blocked.trace, model.requests])
    assert "pay(" in repr(model.requests[-1].messages)


# Final deltas


@pytest.mark.parametrize("output", [None, Receipt])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("engine", engine_names())
async def test_the_final_deltas_add_up_to_the_answer(engine, mode, output):
    events, outcome = await streamed(agent_for(engine, Shop(), mode=mode, output=output))
    text = final_text(events)
    assert outcome.status == "ok"
    assert (Receipt(**loads(text)) if output else text) == outcome.output


async def test_an_answer_that_is_streamed_before_a_pause_is_not_there_twice():
    async def confirm(run, answer):
        await run.ask_human("Send it?", kind="review")
        return answer

    agent = Agent(ScriptedModel(["Hello there"])).use(Pack("p", after=confirm, streams=True))
    events, outcome = await streamed(agent)
    assert final_text(events) == outcome.output == "Hello there"


async def test_text_that_looks_like_json_is_streamed_once():
    events, outcome = await streamed(Agent(ScriptedModel(['{ "a":1 }'])))
    assert final_text(events) == outcome.output
    assert not [event for event in events if isinstance(event, Restart)]


# Listeners, policies and gates at any depth


def above(worker, how):
    """An agent that hands its task to `worker`."""
    if how == "tool":
        script = [Call(worker.name, {"task": "Go"}), "done"]
        return Agent(ScriptedModel(script), tools=[worker.as_tool()])
    if how == "plan":
        script = [{"steps": [{"id": "1", "description": "Go"}]}, "done"]
        return Agent(ScriptedModel(script), engine=PlanAndExecute(executor=worker))
    if how == "reflect":
        return Agent(engine=Reflect(generator=worker, verify=lambda draft: True))
    return Agent(engine=Supervisor([worker], routing="round_robin", pass_through=True))


NESTINGS = ["tool", "plan", "reflect", "supervisor"]


@pytest.mark.parametrize("how", NESTINGS)
async def test_a_sub_agents_listener_hears_its_own_work_once(how):
    heard = []
    model = ScriptedModel([Call("lookup", {"order": 7}), "found"])
    worker = Agent(model, name="clerk", tools=Shop().tools, on_event=heard.append)
    await above(worker, how).run("Go")
    steps = [event.type for event in heard if isinstance(event, Step)]
    assert (steps, {event.agent for event in heard}) == (
        ["tool_call", "tool_result", "response"],
        {"clerk"},
    )


@pytest.mark.parametrize("category", [None, "engine", "internal", "memory", "retrieval"])
@pytest.mark.parametrize("how", NESTINGS)
@pytest.mark.parametrize("guard", ["allow", "deny", "gate"])
async def test_no_depth_or_category_slips_past_a_policy_or_a_gate(guard, how, category):
    paid = []

    def pay() -> None:
        paid.append(1)

    tools = [tool(pay, category=category) if category else pay]
    agent = above(Agent(ScriptedModel([Call("pay"), "ok"]), name="clerk", tools=tools), how)
    policies = {"allow": Policy(allow=["clerk"]), "deny": Policy(deny=["pay"])}
    if guard == "gate":
        agent = agent.use(HumanGate(when=lambda tool, arguments: tool.name != "clerk"))
    outcome = await agent.replace(policy=policies.get(guard, Policy())).run("Go")
    assert (outcome.status, paid) == ("paused" if guard == "gate" else "ok", [])


@pytest.mark.parametrize("guard", ["allow", "deny", "gate"])
async def test_a_toolkit_stands_for_the_tools_that_it_gains_later(guard):
    shop = Shop()

    class Growing(Toolkit):
        async def prepare(self):
            self.tools = Toolkit(shop.tools[:2]).tools

    kit = Growing(shop.tools[:1])
    agent = Agent(ScriptedModel([Call("log", {"order": 7}), "ok"]), tools=[kit])
    if guard == "gate":
        agent = agent.use(HumanGate(kit))
    else:
        agent = agent.replace(policy=Policy(**{guard: [kit]}))
    outcome = await agent.run("Go")
    assert outcome.status == ("paused" if guard == "gate" else "ok")
    assert shop.effects == ["log 7"] * (guard == "allow")
